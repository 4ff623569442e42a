"""The gradient of a gather: for each place, the sum of the values that have its key."""

from tileroller.expr import Expr, const, convert, equal
from tileroller.numerics.types import i32, index
from tileroller.program.gradients.adjoint import Adjoint, Twins
from tileroller.program.segments import Run, sum_of_run
from tileroller.program.sizes import Sizes, count
from tileroller.program.sorting import FEW_KEYS, Along, Sorted
from tileroller.program.stages import (
    DEPTH,
    Map,
    Reduce,
    Scatter,
    Update,
    positions,
    read_whole,
    used_shape,
    zero_unless,
)

_FEW_VALUES, _FEW_PLACES = 32, 8  # each place can then look through all values


def summed_by_key(value: Expr, key: Expr, whole: Along, places: Expr, twins: Twins, sizes: Sizes) -> Adjoint:
    """The result has so many `places` along the axis. A negative key has none."""
    length, here = whole.length, whole.here
    keys, values = (_varying(whole, *formulas) for formulas in ([key], [key, value]))
    is_quicker_than_sorting = places * count(values.like) <= FEW_KEYS * count(keys.like)
    if sizes.holds((length <= _FEW_VALUES) | (places <= _FEW_PLACES) | is_quicker_than_sorting):
        term = zero_unless(values.at(value, DEPTH), equal(keys.at(key, DEPTH), convert(here, key.dtype)))
        return Adjoint(read_whole(Reduce(values.shape(places), term, "add", length)))

    ordered = Sorted.of(key, keys, sizes)
    rank, has_place = convert(here, i32), ordered.key >= 0
    start = keys.scattered(rank, ordered.key, places, has_place & ordered.starts_a_run)
    end = keys.scattered(rank + 1, ordered.key, places, has_place & ordered.ends_a_run)
    wanted = Run(start, end - start)
    own = Run(*(zero_unless(keys.at(x, ordered.key), has_place) for x in wanted))
    sums = Map(values.shape(places), sum_of_run(value, values, ordered, own, wanted, sizes))
    indices = tuple(convert(key, index) if x is here else x for x in positions(values.like))
    update = Update(values.like, indices, value, key >= 0)  # with repeats, so it serves only for its derivative
    twins[sums] = read_whole(Scatter(sums.shape, const(0, value.dtype), update, replaces_all=True))
    return Adjoint(read_whole(sums), (wanted.length > 0,))


def _varying(whole: Along, *formulas: Expr) -> Along:
    return whole._replace(like=used_shape(whole.like, whole.here, *formulas))
