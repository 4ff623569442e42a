"""The gradient of a gather: for each place, the sum of the values that have its key. No atomic addition is used.

The keys are sorted, by counting for each how many come before it. Equal ones then follow each other in a run, and a
tree adds them up: at each level, every so many values of a run become one. A run goes only as far up as it needs.
"""

from typing import NamedTuple

from tileroller.expr import ONE, TRUE, ZERO, Expr, ceil_div, const, convert, equal, select, substitute
from tileroller.expr.algebra import READ
from tileroller.numerics.types import i32, index
from tileroller.program.gradients.adjoint import Adjoint
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import (
    DEPTH,
    Map,
    Memory,
    Reduce,
    Scatter,
    Shape,
    Update,
    position,
    positions,
    read_whole,
    used_shape,
    zero_unless,
)

_FEW_VALUES, _FEW_PLACES = 32, 8  # each place can then look through all values
_FAN_IN = 16


def summed_by_key(value: Expr, key: Expr, shape: Shape, axis: int, wanted: Expr, places: Expr, sizes: Sizes) -> Adjoint:
    """Both arrays have `shape`, and are summed along `axis`. A negative key has no place.

    Of so many `places`, each position of the result has the one that is `wanted`.
    """
    length, here = shape[axis], position(axis - len(shape))
    keys, values = _Arrays(used_shape(shape, key), axis, length), _Arrays(used_shape(shape, value, key), axis, length)
    other = keys.at(key, DEPTH)
    is_quicker_than_sorting = places * count(values.shape(ONE)) <= count(keys.shape(length))
    if sizes.holds((length <= _FEW_VALUES) | (places <= _FEW_PLACES) | is_quicker_than_sorting):
        term = zero_unless(values.at(value, DEPTH), equal(other, convert(here, key.dtype)))
        return Adjoint(values.at(read_whole(Reduce(values.shape(places), term, "add", length)), wanted))

    def counted(condition: Expr) -> Expr:
        return keys.stored(read_whole(Reduce(keys.shape(length), convert(condition, i32), "add", length)), length)

    start, run, offset = map(counted, (other < key, equal(other, key), equal(other, key) & (here > DEPTH)))
    rank, is_valid = start + offset, key >= 0
    is_first = is_valid & equal(offset, 0)
    first, terms = (keys.at(keys.scattered(x, convert(key, index), places, is_first), wanted) for x in (start, run))
    value = value if _is_in_memory(value) else values.stored(value, length)
    order = keys.scattered(convert(here, i32), convert(rank, index), length)
    sums, total, stride = values.at(value, convert(order, index)), const(0, value.dtype), 1
    while sizes.holds(length > stride):
        reach, shortest = min(stride * _FAN_IN, int(i32.largest)), stride if stride > 1 else 0
        leads = is_valid & (run > shortest) & equal(offset % reach, 0)
        slots = length if stride == 1 else 2 * ceil_div(length, stride)
        slot = _slot(convert(rank, index), equal(offset, 0), stride)
        own_rank, parts = (keys.scattered(x, slot, slots, leads) for x in (rank, (run - offset - 1) // stride + 1))
        below = _slot(convert(own_rank, index) + stride * DEPTH, equal(here % 2, 1) & (DEPTH < 1), stride // _FAN_IN)
        term = zero_unless(values.at(sums, below), convert(DEPTH, i32) < parts)
        sums = values.stored(read_whole(Reduce(values.shape(slots), term, "add", const(_FAN_IN))), slots, parts > 0)
        is_last = (terms > shortest) & (terms <= reach)
        total += zero_unless(values.at(sums, _slot(convert(first, index), TRUE, stride)), is_last)
        stride *= _FAN_IN
    return Adjoint(total, (terms > 0,))


class _Arrays(NamedTuple):
    """Those that differ only in their length along an axis."""

    like: Shape
    axis: int
    length: Expr

    def shape(self, length: Expr) -> Shape:
        return (*self.like[: self.axis], length, *self.like[self.axis + 1 :])

    def at(self, formula: Expr, place: Expr) -> Expr:
        return substitute(formula, {position(self.axis - len(self.like)): place})

    def stored(self, element: Expr, length: Expr, guard: Expr = TRUE) -> Expr:
        """It is read only where `guard` holds."""
        update = Update(shape := self.shape(length), positions(shape), element, guard)
        return read_whole(Scatter(shape, const(0, element.dtype), update, replaces_all=True))

    def scattered(self, element: Expr, place: Expr, places: Expr, guard: Expr = TRUE) -> Expr:
        """Among zeros. With no guard, every place gets one."""
        indices = tuple(place if d == self.axis else x for d, x in enumerate(positions(self.like)))
        update = Update(self.shape(self.length), indices, element, guard)
        return read_whole(Scatter(self.shape(places), const(0, element.dtype), update, replaces_all=guard is TRUE))


def _slot(rank: Expr, is_first: Expr, stride: int) -> Expr:
    """Of a sum, among those of runs longer than `stride`. In so many ranks one such run may end, and one begin."""
    return rank if stride <= 1 else 2 * (rank // stride) + select(is_first, ONE, ZERO)


def _is_in_memory(x: Expr) -> bool:
    if x.op == READ and isinstance(x.value, Map):
        return _is_in_memory(x.value.element)
    return _is_in_memory(x.args[0]) if x.op == "convert" else isinstance(x.value, Memory)
