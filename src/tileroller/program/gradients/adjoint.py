"""A gradient on its way back."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import add, and_
from typing import NamedTuple

from tileroller.expr import TRUE, Expr, Stage, conjuncts, select
from tileroller.expr.algebra import READ
from tileroller.program.stages import Computed, Map, Shape, position, read_whole, used_shape

Twins = dict[Computed, Expr]  # for some stages, a formula with the same value to differentiate instead
_MOST_TESTS = 8  # in a mask; the oldest then go into the value


class Adjoint(NamedTuple):
    """`value` where all of `mask` holds, and elsewhere exactly 0.

    The mask stays apart for as long as it can, so that no NaN or infinity of a position that was not chosen meets it.
    """

    value: Expr
    mask: tuple[Expr, ...] = ()

    @property
    def whole(self) -> Expr:
        return select(all_of(self.mask), self.value, 0)

    def where(self, condition: Expr) -> "Adjoint":
        mask = tuple(dict.fromkeys([*self.mask, *conjuncts(condition)]))
        return Adjoint(Adjoint(self.value, mask[:-_MOST_TESTS]).whole, mask[-_MOST_TESTS:])


def all_of(tests: Iterable[Expr]) -> Expr:
    return reduce(and_, tests, TRUE)


def added(parts: Sequence[Adjoint], name: Callable[[Expr], Expr] = lambda same: same) -> Adjoint:
    """`name` sees each part, with the tests that it does not have in common with all others."""
    common = tuple(test for test in parts[0].mask if all(test in set(part.mask) for part in parts))
    values = (Adjoint(value, tuple(x for x in mask if x not in set(common))).whole for value, mask in parts)
    return Adjoint(reduce(add, map(name, values)), common)


def extents_of(shape: Shape) -> dict[Expr, Expr]:
    return {position(d): size for d, size in enumerate(shape, -len(shape))}


def staged(shape: Shape, element: Expr) -> Expr:
    """As a stage of its own, at which the program can be cut."""
    source = element.args[0] if element.op == "convert" and element.dtype.bits >= 32 else element
    is_plain = source.op == READ or element.stage <= Stage.LAUNCH
    return element if is_plain else read_whole(Map(used_shape(shape, element), element))
