"""The gradient of a gather: for each place, the sum of the values that have its key. No atomic addition is used.

The keys are sorted, by counting for each how many come before it. Equal ones then follow each other, and a tree adds
them up: at each level, a value takes in so many later ones, each a stride further, as long as they have its key.
"""

from tileroller.expr import Expr, const, convert, equal, select
from tileroller.numerics.types import i32, index
from tileroller.program.gradients.adjoint import Adjoint, used_shape
from tileroller.program.sizes import Sizes
from tileroller.program.stages import (
    DEPTH,
    Reduce,
    Scatter,
    Shape,
    Update,
    at,
    guarded,
    position,
    positions,
    read_whole,
    zero_unless,
)

_FEW = 32  # values, which each place can look through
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
    if sizes.holds(length <= _FEW):
        is_same = equal(moved(key, DEPTH), convert(here, key.dtype))
        total = Reduce(with_length(values_shape, places), zero_unless(moved(value, DEPTH), is_same), "add", length)
        return Adjoint(moved(read_whole(total), wanted))

    other = moved(key, DEPTH)
    comes_before = select(here > DEPTH, other <= key, other < key)
    rank = convert(read_whole(Reduce(keys_shape, convert(comes_before, i32), "add", length)), index)
    indices = [rank if d == axis else x for d, x in enumerate(positions(keys_shape))]

    def in_order(element: Expr) -> Expr:
        update = Update(keys_shape, tuple(indices), element)
        return read_whole(Scatter(keys_shape, const(0, element.dtype), update, replaces_all=True))

    key, sums, stride = in_order(key), moved(value, convert(in_order(convert(here, i32)), index)), 1
    while sizes.holds(length > stride):
        later = here + stride * DEPTH
        is_same = (later < length) & equal(guarded(moved(key, later), later < length), key) & (key >= 0)
        sums = read_whole(Reduce(values_shape, zero_unless(moved(sums, later), is_same), "add", const(_FAN_IN)))
        stride *= _FAN_IN

    is_first = (key >= 0) & ((here < 1) | ~equal(guarded(moved(key, here - 1), here >= 1), key))
    indices[axis] = convert(key, index)
    update = Update(keys_shape, tuple(indices), convert(here, i32), is_first)
    firsts = read_whole(Scatter(with_length(keys_shape, places), const(-1, i32), update))
    first = moved(firsts, wanted)
    return Adjoint(guarded(moved(sums, convert(first, index)), first >= 0), (first >= 0,))
