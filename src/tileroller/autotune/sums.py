"""Bounds on sums of floats, in whatever order a schedule takes them.

If all terms are multiples of one power of two, and few enough bits hold the sum of their sizes, no order rounds, and
the sum has one right value. Other sums get an allowance for rounding.
"""

from collections.abc import Callable
from math import inf, isfinite, sqrt

import numpy as np

from tileroller.autotune.bounds import Bounds
from tileroller.numerics.types import DType
from tileroller.program.tables import Table, contracted

_STEPS_OF_COARSE_TERMS = 16  # of their grain, in the largest term of a product that is exact on any matrix unit
_COARSE_ERROR = 2.0**-9  # of tf32's operands, and of a sum of fp8 products between promotions
_UNPROMOTED_ERROR = 2.0**-18  # for each term: every 32 are cut off at 14 bits


def _largest(values: Table) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


def _grain(values: Table) -> float:
    """The largest power of two that divides them all; or 0, if they need more than 30 bits."""
    if not isfinite(largest := _largest(values)):
        return 0
    exponent = int(np.frexp(largest)[1]) - 30
    whole = (scaled := np.ldexp(values, -exponent)).astype(np.int32)
    bits = int(np.bitwise_or.reduce(whole, None))
    return 0 if (whole != scaled).any() else float(np.ldexp(float(bits & -bits), exponent)) if bits else 1


def _rounding(dtype: DType, terms: int) -> float:
    """As a share of the terms' sizes. Errors mostly cancel, so they grow with the root of their number."""
    return (16 + 4 * sqrt(terms)) * 2.0**-dtype.mantissa_bits


def _bounds(low: Table, high: Table, error: Table, lost: Table, dtype: DType) -> Bounds:
    error = np.where(np.isfinite(error), error, 0)
    if low is high and not error.any():
        return Bounds(exact := low.astype(dtype.numpy), exact, lost)
    # Equal bounds stand for equal values, so sums that were rounded apart must not get them.
    error = error * np.random.default_rng(0).uniform(1, 1.25, error.shape)
    low, high = np.asarray(low - error, dtype.numpy), np.asarray(high + error, dtype.numpy)
    return Bounds(low, high, lost | (np.isnan(low) != np.isnan(high)))


def summed(terms: Bounds, add: Callable[[Table], Table], count: int, dtype: DType, *, may_be_exact: bool) -> Bounds:
    """`add` gives sums of up to `count` elements."""
    ends = [end.astype(np.float64) for end in terms.ends]
    sums, size = list(map(add, ends)), add(np.maximum(abs(ends[0]), abs(ends[-1])))
    grain = _grain(ends[0]) if may_be_exact and terms.is_exact.all() else 0
    error = np.where(size <= grain * 2.0 ** (dtype.mantissa_bits + 1), 0, size * _rounding(dtype, count))
    lost = add(np.broadcast_to(terms.lost, ends[0].shape)) > 0 if terms.lost.any() else np.False_
    return _bounds(sums[0], sums[-1], error, np.asarray(lost), dtype)


def multiplied(a: Bounds, b: Bounds, dtype: DType, *, is_coarse: bool, is_promoted: bool) -> Bounds:
    """Along the last dimension. Matrix units keep fewer bits of a product that `is_coarse`."""
    depth, lost = a.low.shape[-1], np.array(False)
    for side in (a, b):
        lost = lost | np.broadcast_to(side.lost, side.low.shape).any(-1) if side.lost.any() else lost
    (x, x_radius), (y, y_radius) = _centred(a, dtype), _centred(b, dtype)
    grain = _grain(x) * _grain(y) if x_radius is None and y_radius is None else 0
    steps = _largest(x) * _largest(y) / grain if grain else inf
    is_fine = not is_coarse or steps <= _STEPS_OF_COARSE_TERMS
    room = 2.0 ** (dtype.mantissa_bits + 1) if is_fine else 0
    if steps * depth <= room:
        return Bounds(sums := contracted(x, y), sums, lost)

    x, y = x.astype(np.float64), y.astype(np.float64)
    share = _rounding(dtype, depth) + depth / 32 * 2.0**-dtype.mantissa_bits  # matrix units round towards zero
    share += 0 if is_fine else _COARSE_ERROR + (0 if is_promoted else depth * _UNPROMOTED_ERROR)
    sums, size = contracted(x, y), contracted(abs(x), abs(y))
    error = np.where(size <= grain * room, 0, size * share)
    if x_radius is not None:
        error += contracted(x_radius, abs(y) if y_radius is None else abs(y) + y_radius)
    if y_radius is not None:
        error += contracted(abs(x), y_radius)
    return _bounds(sums, sums, error, lost, dtype)


def rounded_elsewhere(sums: Bounds, a: Bounds, b: Bounds, narrow: DType, dtype: DType, roundings: float = 1) -> Bounds:
    """The kernel rounds a multiple of each element of `a` to `narrow`, so the two errors are unrelated.

    They cancel as the terms' signs do. The last part is for what falls below the type's normal numbers.
    """
    x, y = (np.maximum(abs(side.low), abs(side.high)).astype(np.float64) for side in (a, b))
    low, high = (end.astype(np.float64) for end in (sums.low, sums.high))
    error = 2.0**-narrow.mantissa_bits * (np.maximum(abs(low), abs(high)) + 4 * np.sqrt(contracted(x * x, y * y)))
    error += 2.0 ** (narrow.least_exponent - narrow.mantissa_bits) * contracted(np.ones_like(x), y)
    return _bounds(low, high, roundings * error, np.asarray(sums.lost), dtype)


def summed_narrowly(sums: Bounds, a: Bounds, b: Bounds, narrow: DType, dtype: DType) -> Bounds:
    """The accumulator is rounded to `narrow` after every 8 terms at most, and those errors mostly cancel."""
    return rounded_elsewhere(sums, a, b, narrow, dtype, roundings=sqrt(a.low.shape[-1] / 8 + 4))


def _centred(operand: Bounds, dtype: DType) -> tuple[Table, Table | None]:
    """The middle, and how far the ends are from it, if at all."""
    if operand.is_exact.all():
        return operand.low.astype(dtype.numpy), None
    low, high = operand.low.astype(np.float64), operand.high.astype(np.float64)
    return (low + high) / 2, np.where(operand.is_exact, 0, (high - low) / 2)
