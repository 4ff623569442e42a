"""Arithmetic, comparisons, conversions, and arrays that are made of nothing."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tileroller.numerics.types import bf16, boolean, f16, f32, f64, i64
from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, filled, rule, typed
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array, ArrayOrNumber
from tileroller.tracing.random import random
from tileroller.tracing.recording import current, refuse


def _promoted(function: Callable[..., Array]) -> Callable[..., Array]:
    def lower(result: ResultSpec, *operands: ArrayOrNumber, **options: object) -> Array:
        return function(*(typed(x, result.operand_dtype) for x in operands), **options)

    return lower


def _of_rounded(comparison: Callable[..., Array]) -> Callable[..., Array]:
    """A 16-bit value must equal its stored copy, as where the gradient of `amax` looks for the largest element."""

    def lower(result: ResultSpec, *operands: ArrayOrNumber) -> Array:
        return comparison(*(_rounded(typed(_rounded(x), result.operand_dtype)) for x in operands))

    return lower


def _rounded(x: ArrayOrNumber) -> ArrayOrNumber:
    return x.astype(x.dtype) if isinstance(x, Array) and not x.is_number and x.dtype in (f16, bf16) else x


def _add(a: Array, b: ArrayOrNumber, alpha: ArrayOrNumber = 1) -> Array:
    return a + b if isinstance(alpha, int | float) and alpha == 1 else a + b * alpha


def _subtract(a: Array, b: ArrayOrNumber, alpha: ArrayOrNumber = 1) -> Array:
    return a - b if isinstance(alpha, int | float) and alpha == 1 else a - b * alpha


def _truncated(x: Array) -> Array:
    return tr.where(x < 0, tr.ceil(x), tr.floor(x)) if x.dtype.is_float else x


def _divide(a: Array, b: ArrayOrNumber, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return a / b
    floor = a // b
    if rounding_mode == "floor":
        return floor
    return _truncated(a / b) if floor.dtype.is_float else floor + ((floor < 0) & (a % b != 0))


def _fmod(a: Array, b: Any) -> Array:
    """With the sign of `a`."""
    magnitude = abs(a) % abs(b)
    return tr.where(a < 0, -magnitude, magnitude)


def _power(base: ArrayOrNumber, exponent: ArrayOrNumber) -> Array:
    if isinstance(exponent, float) and exponent == -0.5:
        return tr.rsqrt(base)
    if isinstance(exponent, Array) and exponent.dtype.is_integer:
        # A negative power of an integer is truncated to 0, unless that integer is 1 or -1.
        is_negative = exponent < 0
        return tr.where(is_negative & (abs(base) != 1), 0, base ** tr.where(is_negative, exponent & 1, exponent))
    return base**exponent


def _clamp(x: Array, min: ArrayOrNumber | None = None, max: ArrayOrNumber | None = None) -> Array:
    return tr.clip(x, min, max)


_CHEAP: dict[str, Callable[..., Array]] = {
    "add": _add,
    "sub": _subtract,
    "rsub": lambda a, b, alpha=1: _subtract(b, a, alpha),
    "mul": operator.mul,
    "div": _divide,
    "true_divide": operator.truediv,
    "prims::fma": lambda a, b, c: a * b + c,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": _fmod,
    "reciprocal": lambda x: 1 / x,
    "neg": operator.neg,
    "abs": tr.abs,
    "sign": lambda x: tr.where(tr.isnan(x), 0, tr.sign(x)),
    "maximum": tr.maximum,
    "minimum": tr.minimum,
    "clamp": _clamp,
    "clamp_min": tr.maximum,
    "clamp_max": tr.minimum,
    "hardtanh": lambda x, low=-1, high=1: tr.clip(x, low, high),
    "relu": tr.relu,
    "floor": tr.floor,
    "ceil": tr.ceil,
    "round.default": tr.round,
    "trunc": _truncated,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift": operator.lshift,
    "bitwise_right_shift": operator.rshift,
    "__lshift__": operator.lshift,
    "__rshift__": operator.rshift,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) ^ (b != 0),
    "logical_not": lambda x: ~x if x.dtype is boolean else x == 0,
}
_COMPARISONS: dict[str, Callable[..., Array]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "isnan": tr.isnan,
    "isinf": lambda x: tr.abs(x) == math.inf,
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
}
_FUNCTIONS = tr.exp, tr.exp2, tr.log, tr.log2, tr.log1p, tr.sqrt, tr.rsqrt, tr.sin, tr.cos, tr.tanh, tr.erf
_COSTLY: dict[str, Callable[..., Array]] = {
    **{function.__name__: function for function in (*_FUNCTIONS, tr.sigmoid, tr.silu, tr.gelu)},
    "log10": lambda x: tr.log2(x) * math.log10(2),
    "expm1": lambda x: tr.tanh(x * 0.5) * (tr.exp(x) + 1),  # in which nothing cancels
    "pow": _power,
}
for _kind, _table in ((OpKind.MAP, _CHEAP), (OpKind.FUNCTION, _COSTLY)):
    for _name, _function in _table.items():
        rule(_kind, _name)(_promoted(_function))
for _name, _function in _COMPARISONS.items():
    rule(OpKind.MAP, _name)(_of_rounded(_function))


@rule(OpKind.MAP, "where")
def _where(result: ResultSpec, condition: Array, x: ArrayOrNumber, y: ArrayOrNumber) -> Array:
    return tr.where(condition, typed(x, result.dtype), typed(y, result.dtype))


@rule(OpKind.MAP, "masked_fill")
def _masked_fill(result: ResultSpec, x: Array, mask: Array, value: ArrayOrNumber) -> Array:
    return tr.where(mask, filled(value, (), result.dtype), x)


@rule(OpKind.MAP, "clone", "lift_fresh_copy")
def _clone(result: ResultSpec, x: Array) -> Array:
    return x


@rule(OpKind.MAP, "_to_copy", "prims::convert_element_type")
def _converted(result: ResultSpec, x: Array, dtype: object = None) -> Array:
    """A cast that the model asks for rounds. One to a wider float has nothing to round."""
    is_wider = x.dtype.is_float and result.dtype is f32
    return typed(x, f32) if is_wider and x.dtype is not f64 else x.astype(result.dtype)


@rule(OpKind.MAP, "copy", "copy_", "fill")
def _copy(result: ResultSpec, destination: Array, source: ArrayOrNumber, non_blocking: bool = False) -> Array:
    return filled(source, result.shape, result.dtype)


def _constant(number: int, result: ResultSpec, *shapes: object) -> int:
    return number


_EMPTY = "empty", "empty_like", "new_empty", "empty_strided", "new_empty_strided", "empty_permuted"
rule(OpKind.MAP, "zeros", "zeros_like", "new_zeros", "zero", *_EMPTY)(partial(_constant, 0))
rule(OpKind.MAP, "ones", "ones_like", "new_ones")(partial(_constant, 1))


@rule(OpKind.MAP, "full", "full_like", "new_full", "scalar_tensor")
def _full(result: ResultSpec, *arguments: ArrayOrNumber) -> ArrayOrNumber:
    return arguments[-1]


@rule(OpKind.MAP, "arange")
def _arange(result: ResultSpec, *limits: float) -> Array:
    start, step = limits[0] if len(limits) > 1 else 0, limits[2] if len(limits) > 2 else 1
    places = tr.arange(result.shape[0], dtype=i64)
    if not result.dtype.is_float and any(isinstance(x, float) for x in limits):
        refuse("an integer range has limits that are floats")
    places = places if isinstance(step, int) and step == 1 else places * step
    return (places if isinstance(start, int) and start == 0 else places + start).astype(result.dtype)


@rule(OpKind.MAP, "tril")
def _lower_triangle(result: ResultSpec, x: Array, diagonal: int = 0) -> Array:
    return tr.where(_above_diagonal(x) <= diagonal, x, filled(0, (), x.dtype))


@rule(OpKind.MAP, "triu")
def _upper_triangle(result: ResultSpec, x: Array, diagonal: int = 0) -> Array:
    return tr.where(_above_diagonal(x) >= diagonal, x, filled(0, (), x.dtype))


def _above_diagonal(x: Array) -> Array:
    return tr.arange(x.shape[-1]) - tr.arange(x.shape[-2])[:, None]


@rule(OpKind.MAP, "tileroller::uniform")
def _uniform(result: ResultSpec, seed: Array, shape: Sequence[int]) -> Array:
    """Each has a seed of its own, and must give the same numbers in every kernel that computes it again."""
    current().uses["counter"] = 0
    return random(result.shape, seed)
