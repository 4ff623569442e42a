"""Where each row has picked its own group's result, the adjoint has a mask that says so. Sums make use of it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from tileroller.expr import ONE, ZERO, Expr, convert
from tileroller.numerics.types import i32, index
from tileroller.program.gradients.adjoint import Adjoint
from tileroller.program.stages import Map, RowGroup, Shape, at, position, positions, read


class Membership(NamedTuple):
    """The `test` that a row's group is the one at `variable`."""

    test: Expr
    own: Expr  # a read of a `RowGroup`
    variable: Expr


def membership(test: Expr) -> Membership | None:
    if test.op != "eq" or not isinstance(test.args[0].value, RowGroup):
        return None
    own, group = test.args
    return Membership(test, own, group.args[0] if group.op == "convert" else ZERO)


def summed_over(mask: Iterable[Expr], free: Mapping[Expr, Expr]) -> Membership | None:
    """A sum over all groups for one row has just one term."""
    found = (x for x in map(membership, mask) if x and x.variable in free and x.own.variables.isdisjoint(free))
    return next(found, None)


def as_range(test: Expr) -> Expr:
    """A sum over one group's rows can then leave out the others."""
    if not (found := membership(test)):
        return test
    row = convert(found.own.args[1], i32)
    return (_start(found, found.variable) <= row) & (row < _start(found, found.variable + 1))


def _start(found: Membership, group: Expr) -> Expr:
    return read(found.own.value.table, [ZERO, group])


class Picker:
    def __init__(self) -> None:
        self._uses = count(-1, -1)  # those of the forward pass count upwards

    def picked(self, each: Adjoint, found: Membership, shape: Shape) -> Adjoint:
        """Of an adjoint that has a first dimension for the groups. Rows that are in none have nothing."""
        stage, row = found.own.value, found.own.args[1]
        is_inside = convert(row, i32) < _start(found, stage.length + ONE)
        turned = len(shape) == 2 and row is position(-1)  # groups run along a launch's rows
        own_shape = shape[::-1] if turned else shape
        places = positions(own_shape)[:: -1 if turned else 1]
        own = convert(read(replace(stage, use=next(self._uses)), [at(row, places)]), index)
        picker = Map(own_shape, at(each.whole, [own, *places]))
        return Adjoint(read(picker, positions(shape)[:: -1 if turned else 1]), (is_inside,))
