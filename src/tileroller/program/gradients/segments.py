"""The gradient of a gather: for each place, the sum of the values that have its key. No atomic addition is used.

The keys are sorted, by counting for each how many come before it. Equal ones then follow each other in a run, and a
tree adds them up: at each level, every so many values of a run become one. A run goes only as far up as it needs.
"""

from functools import reduce
from operator import add

from tileroller.expr import ONE, TRUE, ZERO, Expr, ceil_div, const, convert, equal, select
from tileroller.expr.algebra import READ
from tileroller.numerics.types import i32, index
from tileroller.program.gradients.adjoint import Adjoint, used_shape
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import (
    DEPTH,
    Map,
    Memory,
    Reduce,
    Scatter,
    Shape,
    Update,
    at,
    position,
    positions,
    read_whole,
    zero_unless,
)

_FEW_VALUES, _FEW_PLACES = 32, 8  # each place can then look through all values
_FAN_IN = 16


def summed_by_key(value: Expr, key: Expr, shape: Shape, axis: int, wanted: Expr, places: Expr, sizes: Sizes) -> Adjoint:
    """Both arrays have `shape`, and are summed along `axis`. A negative key has no place.

    Of so many `places`, each position of the result has the one that is `wanted`.
    """
    length, here = shape[axis], position(axis - len(shape))

    def moved(formula: Expr, place: Expr) -> Expr:
        return at(formula, [place if d == axis else position(d - len(shape)) for d in range(len(shape))])

    def with_length(own: Shape, size: Expr) -> Shape:
        return (*own[:axis], size, *own[axis + 1 :])

    keys_shape, values_shape = (
        with_length(used_shape(shape, key), length),
        with_length(used_shape(shape, value, key), length),
    )
    is_quicker_than_sorting = places * count(with_length(values_shape, ONE)) <= count(keys_shape)
    if sizes.holds((length <= _FEW_VALUES) | (places <= _FEW_PLACES) | is_quicker_than_sorting):
        is_same = equal(moved(key, DEPTH), convert(here, key.dtype))
        each = Reduce(with_length(values_shape, places), zero_unless(moved(value, DEPTH), is_same), "add", length)
        return Adjoint(moved(read_whole(each), wanted))

    def placed(own: Shape, element: Expr, place: Expr, guard: Expr = TRUE) -> Update:
        return Update(own, tuple(place if d == axis else x for d, x in enumerate(positions(own))), element, guard)

    def stored(update: Update, slots: Expr = length) -> Expr:
        """No other place is read."""
        nothing = const(0, update.value.dtype)
        return read_whole(Scatter(with_length(update.shape, slots), nothing, update, replaces_all=True))

    def counted(condition: Expr) -> Expr:
        total = read_whole(Reduce(keys_shape, convert(condition, i32), "add", length))
        return stored(Update.whole(keys_shape, total))

    other = moved(key, DEPTH)
    start, run, offset = map(counted, (other < key, equal(other, key), equal(other, key) & (here > DEPTH)))
    rank, is_valid = convert(start + offset, index), key >= 0
    order = stored(placed(keys_shape, convert(here, i32), rank))

    def by_key(element: Expr) -> Expr:
        update = placed(keys_shape, element, convert(key, index), is_valid & equal(offset, 0))
        return moved(read_whole(Scatter(with_length(keys_shape, places), const(0, i32), update)), wanted)

    first, terms = convert(by_key(start), index), by_key(run)
    value = value if _is_in_memory(value) else stored(Update.whole(values_shape, value))
    sums, total, stride = moved(value, convert(order, index)), const(0, value.dtype), 1
    while sizes.holds(length > stride):
        reach = min(stride * _FAN_IN, int(i32.largest))
        shortest = stride if stride > 1 else 0  # runs that are no longer have been finished
        leads = is_valid & (run > shortest) & equal(offset % reach, 0)
        parts = (
            zero_unless(
                moved(sums, _slot(rank + step, offset + step, stride // _FAN_IN)), select(leads, run - offset, 0) > step
            )
            for step in range(0, reach, stride)
        )
        update = placed(values_shape, reduce(add, parts), _slot(rank, offset, stride), leads)
        sums = stored(update, length if stride == 1 else 2 * ceil_div(length, stride))
        is_last = (terms > shortest) & (terms <= reach)
        total += zero_unless(moved(sums, _slot(first, const(0, i32), stride)), is_last)
        stride *= _FAN_IN
    return Adjoint(total, (terms > 0,))


def _slot(rank: Expr, offset: Expr, stride: int) -> Expr:
    """Of a sum, among those of runs longer than `stride`. In so many ranks one such run may end, and one begin."""
    return rank if stride <= 1 else 2 * (rank // stride) + select(equal(offset, 0), ONE, ZERO)


def _is_in_memory(x: Expr) -> bool:
    if x.op == READ and isinstance(x.value, Map):
        return _is_in_memory(x.value.element)
    return _is_in_memory(x.args[0]) if x.op == "convert" else isinstance(x.value, Memory)
