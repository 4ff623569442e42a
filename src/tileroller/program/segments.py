"""Sums of the values that have one key, in a fixed order and with no atomic addition.

Once the keys are sorted, equal ones follow each other in a run, and a tree adds their values up: at each level, every
so many values of a run become one. A run goes only as far up as it needs.
"""

from typing import NamedTuple

from tileroller.expr import ONE, TRUE, ZERO, Expr, ceil_div, const, convert, equal, select
from tileroller.expr.algebra import READ
from tileroller.numerics.types import i32, index
from tileroller.program.sizes import Sizes
from tileroller.program.sorting import Along, Sorted
from tileroller.program.stages import DEPTH, Map, Memory, Reduce, read_whole, zero_unless

_FAN_IN = 16


class Run(NamedTuple):
    start: Expr
    length: Expr


def sum_of_run(value: Expr, values: Along, ordered: Sorted, own: Run, wanted: Run, sizes: Sizes) -> Expr:
    """Of the run that is `wanted`. Each sorted key has its `own`, which is empty if it is not to be summed."""
    keys, length, here = ordered.arrays, values.length, values.here
    rank, (first, terms) = convert(here, i32), wanted
    run, offset = own.length, rank - own.start
    value = value if _is_in_memory(value) else values.stored(value, length)
    sums, total, stride = values.at(value, ordered.origin), const(0, value.dtype), 1
    while sizes.holds(length > stride):
        reach, shortest = min(stride * _FAN_IN, int(i32.largest)), stride if stride > 1 else 0
        leads = (run > shortest) & equal(offset % reach, 0)
        parts = (run - offset - 1) // stride + 1
        if stride == 1:
            slots, own_rank, parts = length, here, keys.stored(select(leads, parts, 0), length)
        else:
            slots, slot = 2 * ceil_div(length, stride), _slot(here, equal(offset, 0), stride)
            own_rank, parts = (keys.scattered(x, slot, slots, leads) for x in (rank, parts))
        below = _slot(convert(own_rank, index) + stride * DEPTH, equal(here % 2, 1) & (DEPTH < 1), stride // _FAN_IN)
        term = zero_unless(values.at(sums, below), convert(DEPTH, i32) < parts)
        sums = values.stored(read_whole(Reduce(values.shape(slots), term, "add", const(_FAN_IN))), slots, parts > 0)
        is_last = (terms > shortest) & (terms <= reach)
        total += zero_unless(values.at(sums, _slot(convert(first, index), TRUE, stride)), is_last)
        stride *= _FAN_IN
    return total


def _slot(rank: Expr, is_first: Expr, stride: int) -> Expr:
    """Of a sum, among those of runs longer than `stride`. In so many ranks one such run may end, and one begin."""
    return rank if stride <= 1 else 2 * (rank // stride) + select(is_first, ONE, ZERO)


def _is_in_memory(x: Expr) -> bool:
    if x.op == READ and isinstance(x.value, Map):
        return _is_in_memory(x.value.element)
    return _is_in_memory(x.args[0]) if x.op == "convert" else isinstance(x.value, Memory)
