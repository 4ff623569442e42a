"""What each operator means, on Python integers (indices) and NumPy values (all other types)."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tileroller.numerics import functions
from tileroller.numerics.functions import rounded_once
from tileroller.numerics.random import lfsr_step
from tileroller.numerics.rounding import converted, rounded_to_tf32
from tileroller.numerics.types import DType, f32, index


def _bitcast(x: Any, dtype: DType) -> Any:
    x = np.asarray(x)
    code = x.view(f"u{x.itemsize}").astype(f"u{dtype.numpy.itemsize}")
    return (code & (2**dtype.bits - 1)).view(dtype.numpy)[()]


def _high_product(a: Any, b: Any) -> Any:
    return np.uint32(np.uint64(a) * np.uint64(b) >> np.uint64(32))


def _magic(divisor: int) -> int:
    """The multiplier that stands in for a division: see `division.divide`."""
    return -(-(1 << 31 + (divisor - 1).bit_length()) // divisor)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "min": np.minimum,
    "max": np.maximum,
    "fast_min": np.fmin,  # of floats. Beside a NaN, a GPU may give either operand
    "fast_max": np.fmax,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": np.invert,
    "shl": operator.lshift,  # by 0 to bits - 1; an i64 only by a constant
    "shr": operator.rshift,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "select": lambda condition, a, b: np.asarray(np.where(condition, a, b))[()],
    "fma": functions.fma,
    "mulhi": _high_product,
    # The hardware's estimates, of an f32. They take a subnormal for zero. `rsqrt` also gives 20 bits of an f64.
    "rcp": np.reciprocal,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
    "exp2": np.exp2,
    # What the compiler needs for its own work.
    "scaled": lambda x, scale, zero=0: (np.float32(x) - np.float32(zero)) * converted(scale, f32),
    "tf32": rounded_to_tf32,
    "prng": lfsr_step,
    "magic": lambda divisor: _magic(int(divisor)),
    "ceil_log2": lambda x: (int(x) - 1).bit_length(),
    "assume": lambda x: x,
    "uniform": lambda x: x,
}
# These stay whole until code is generated, and `functions.spelled_out` then writes them in the operators above.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": rounded_once(np.exp),
    "power_of_two": rounded_once(np.exp2),
    "log": rounded_once(np.log),
    "binary_log": rounded_once(np.log2),
    "log1p": rounded_once(np.log1p),
    "power": functions.power,
    "square_root": np.sqrt,
    "reciprocal_square_root": rounded_once(lambda x: 1 / np.sqrt(x)),
    "sin": rounded_once(np.sin, np.longdouble),  # next to a zero, glibc loses 8 ulp in an f64
    "cos": rounded_once(np.cos, np.longdouble),
    "erf": rounded_once(np.vectorize(math.erf, otypes=[np.float64])),
    "tanh": rounded_once(np.tanh),
    "sigmoid": rounded_once(functions.sigmoid, np.longdouble),
    "silu": rounded_once(functions.silu, np.longdouble),
    "gelu": rounded_once(functions.gelu, np.longdouble),
    "gelu_by_tanh": rounded_once(functions.gelu_by_tanh, np.longdouble),
    "floordiv": operator.floordiv,  # those of indices have rules and code of their own
    "mod": operator.mod,
    "left_shift": np.left_shift,
    "right_shift": np.right_shift,
}
_OPERATORS |= FUNCTIONS
OPERATORS = frozenset(_OPERATORS) | {"convert", "bitcast"}


def compute(op: str, dtype: DType, args: list[Any]) -> Any:
    """Apply one operator. Callers silence NumPy's warnings: overflow and NaN are results here."""
    if op == "convert":
        return converted(args[0], dtype)
    if op == "bitcast":
        return _bitcast(args[0], dtype)
    return _OPERATORS[op](*args)


def typed(value: Any, dtype: DType) -> Any:
    """A Python number as `compute` wants it."""
    if dtype is index:
        return int(value)
    if dtype.is_integer and isinstance(value, int):
        return np.array(value % 2**dtype.bits, f"u{dtype.itemsize}").view(dtype.numpy)[()]
    return converted(value, dtype)
