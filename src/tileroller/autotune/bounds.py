"""Interval arithmetic: the least and the greatest value that a correct GPU can give an expression.

Most operators are monotonic in each argument, so their extremes lie at the corners of their arguments' bounds.
Wherever that is not certain, the element is `lost`, and any value passes.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from tileroller.expr import Expr
from tileroller.expr.semantics import FUNCTIONS
from tileroller.numerics.types import NumpyValue
from tileroller.program.arithmetic import computed

# In units of the last place. The other operators round in one way only. NumPy's fma rounds twice.
_ERRORS = {"fma": 1, "div": 4, "rcp": 4, "rsqrt": 4, "sqrt": 4, "exp2": 8}
_ERRORS |= dict.fromkeys(FUNCTIONS.keys() - {"floordiv", "mod", "left_shift", "right_shift"}, 8)
_MONOTONIC = {"min", "max", "fast_min", "fast_max", "lt", "le", "not", "select", "assume", "rsqrt", "sqrt", "exp2"}
_MONOTONIC |= {"floor", "ceil", "rint", "exp", "power_of_two", "log", "binary_log", "log1p"}
_MONOTONIC |= {"square_root", "reciprocal_square_root", "erf", "tanh", "sigmoid"}
# At most, of the functions that turn round
_SLOPES = {"sin": 1, "cos": 1, "silu": 1.2, "gelu": 1.2, "gelu_by_tanh": 1.2}


class Bounds(NamedTuple):
    low: NumpyValue
    high: NumpyValue  # the same object, if the value is exact
    lost: NumpyValue = np.False_

    @staticmethod
    def exactly(value: NumpyValue) -> "Bounds":
        return Bounds(value, value)

    @property
    def ends(self) -> tuple[NumpyValue, ...]:
        return (self.low,) if self.low is self.high else (self.low, self.high)

    @property
    def is_exact(self) -> NumpyValue:
        return np.True_ if self.low is self.high else ~(self.low < self.high)

    def allow(self, values: NumpyValue) -> NumpyValue:
        inside = (self.low <= values) & (values <= self.high)
        return self.lost | inside | ((values != values) & (self.low != self.low))


def applied(x: Expr, args: list[Bounds]) -> Bounds:
    if x.op == "draw":  # a generator's numbers depend on the schedule
        return Bounds(np.array(0, np.uint32), np.array(2**32 - 1, np.uint32))
    if x.op in ("eq", "ne") and x.args[0] is x.args[1]:  # asks only whether it is NaN
        args = [args[0]._replace(high=args[0].low)] * 2
    corners = [computed(x, corner) for corner in product(*(arg.ends for arg in args))]
    result = Bounds(reduce(np.minimum, corners), reduce(np.maximum, corners), _lost(x, args))
    if len(corners) > 1:
        if x.op in _SLOPES:
            slack = np.where(args[0].is_exact, 0, _SLOPES[x.op] * (args[0].high - args[0].low))
            result = result._replace(low=result.low - slack, high=result.high + slack)
        is_sure = _is_monotonic(x, args, result) | reduce(np.logical_and, (arg.is_exact for arg in args))
        if x.dtype.is_float:  # NaN must be at all corners, or at none
            is_sure = is_sure & (np.isnan(reduce(np.fmin, corners)) == np.isnan(result.low))
        result = result._replace(lost=result.lost | ~is_sure)
    return _widened(result, _ERRORS[x.op]) if x.op in _ERRORS and x.dtype.is_float else result


def _lost(x: Expr, args: list[Bounds]) -> NumpyValue:
    if x.op == "select":
        condition, if_true, if_false = args
        return condition.lost | (condition.high & if_true.lost) | (~condition.low & if_false.lost)
    lost = reduce(np.logical_or, (arg.lost for arg in args))
    return lost | np.isnan(args[0].low) | np.isnan(args[1].low) if x.op in ("fast_min", "fast_max") else lost


def _is_monotonic(x: Expr, args: list[Bounds], result: Bounds) -> NumpyValue:
    first, last, source = args[0], args[-1], x.args[0].dtype
    match x.op:
        case "add" | "sub" if not x.dtype.is_float:  # unless it wraps around
            return _width(result) == _width(first) + _width(last)
        case "add" | "sub" | "mul" | "fma" | "scaled" | "neg" | "convert":
            return np.bool_(x.dtype.is_float or source.is_float)
        case "rcp" | "div" | "abs" | "bitcast":
            keeps_sign = _sign(last.low) == _sign(last.high)
            return keeps_sign & (x.op != "bitcast" or source.bits == x.dtype.bits >= 32)
        case "eq" | "ne":
            return (first.high < last.low) | (last.high < first.low)
        case "and" | "or" if not x.dtype.is_integer:
            return np.True_
        case "and":  # with a mask of the highest bits
            return last.is_exact & (last.low != 0) & (~(last.low | (last.low - 1)) == 0)
        case "or":  # with a sign bit
            return last.is_exact & (last.low + last.low == 0) & (_sign(first.low) == _sign(first.high))
        case "xor" if x.dtype.kind == "i":  # with all bits but the sign
            return (last.low == x.dtype.largest) & last.is_exact & (_sign(first.low) == _sign(first.high))
        case "power" if x.dtype.is_float:
            return (first.low > 0) | (last.is_exact & (_sign(first.low) == _sign(first.high)))
        case "floordiv":
            return last.is_exact & (x.dtype.is_float | (last.low > 0))
        case "mod":  # within one period
            return last.is_exact & (first.low // last.low == first.high // last.low) & (_width(first) < abs(last.low))
        case "shr" | "right_shift":
            return last.is_exact
    return np.bool_(x.op in _MONOTONIC or x.op in _SLOPES)


def _sign(values: NumpyValue) -> NumpyValue:
    return values.view(f"i{values.itemsize}") < 0


def _width(bounds: Bounds) -> NumpyValue:
    return bounds.high.astype(np.float64) - bounds.low.astype(np.float64)


def _widened(bounds: Bounds, units: int) -> Bounds:
    """Hardware may take a subnormal for zero."""
    limits = np.finfo(bounds.low.dtype)

    def moved(values: NumpyValue, direction: int) -> NumpyValue:
        further = values * (1 + np.sign(values) * (direction * units * limits.eps))
        outer = np.where(values * direction > 0, np.copysign(limits.tiny, values), values * 0)
        return np.where((abs(values) < limits.tiny) & (values != 0), outer, further)

    return Bounds(moved(bounds.low, -1), moved(bounds.high, 1), bounds.lost)
