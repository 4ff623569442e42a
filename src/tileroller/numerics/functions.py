"""The functions that NumPy lacks, good to about an ulp. Callers silence NumPy's warnings."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tileroller.numerics.types import NumpyValue

_PI = 4 * np.arctan(np.longdouble(1))
_CUBIC = np.longdouble(44715) / 10**6


def rounded_once(function: Callable[..., NumpyValue], for_f64: type = np.float64) -> Callable[..., NumpyValue]:
    """`function` in f64, and its result in the type of its arguments. For f64 itself it is done in `for_f64`."""

    def rounded(*args: NumpyValue) -> NumpyValue:
        dtype = np.result_type(*args)
        wide = for_f64 if dtype == np.float64 else np.float64
        return np.asarray(function(*(np.asarray(x, wide) for x in args))).astype(dtype)[()]

    return rounded


def fma(a: NumpyValue, b: NumpyValue, c: NumpyValue) -> NumpyValue:
    """An f64 is rounded once, slowly. An f32 is rounded to f64 first, where its product is exact."""
    if a.dtype == np.float64:
        return np.vectorize(_exact_fma, otypes=[np.float64])(a, b, c)[()]
    return (np.float64(a) * b + c).astype(a.dtype)


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def power(x: NumpyValue, y: NumpyValue) -> NumpyValue:
    """C's `pow` for floats. Integers wrap around, and for them a negative power is 1 / x^-y, truncated."""
    if x.dtype.kind == "f":
        return np.float_power(x, y).astype(x.dtype)  # `np.power` takes x ** 0.5 for a square root, even at -inf
    return np.where((y >= 0) | (abs(x) == 1), np.power(x, np.where(y < 0, y & 1, y)), 0).astype(x.dtype)[()]


def sigmoid(x: NumpyValue) -> NumpyValue:
    return 1 / (1 + np.exp(-x))


def silu(x: NumpyValue) -> NumpyValue:
    return x * sigmoid(x)


def gelu_by_tanh(x: NumpyValue) -> NumpyValue:
    return x * sigmoid(np.sqrt(8 / _PI).astype(x.dtype) * (x + _CUBIC.astype(x.dtype) * x * x * x))


def gelu(x: NumpyValue) -> NumpyValue:
    return np.maximum(x, -50) / 2 * _erfc(np.clip(-x / np.sqrt(x.dtype.type(2)), -40, 40))


def _erfc(z: NumpyValue) -> NumpyValue:
    """Python's has an f64's precision and range. Its slope extends the one, and a continued fraction the other."""
    rounded, density = z.astype(np.float64), np.exp(-z * z) / np.sqrt(_PI).astype(z.dtype)
    near = np.vectorize(math.erfc, otypes=[np.float64])(rounded) - 2 * density * (z - rounded)
    denominator = z
    for k in range(8, 0, -1):
        denominator = z + k / 2 / denominator
    return np.where(z < 25, near, density / denominator)
