"""Floating-point formats, and the arithmetic that NumPy lacks."""

from collections.abc import Callable
from fractions import Fraction
from functools import cache, reduce
from typing import Any

import ml_dtypes
import numpy as np

from tileroller.emulator.hardware.registers import Array

FORMATS: dict[str, Any] = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "e8m0": ml_dtypes.float8_e8m0fnu,
}
_UNSIGNED = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}


def bits_of(x: Array) -> Array:
    return x.view(_UNSIGNED[x.itemsize])


@cache
def format_info(name: str) -> Any:
    return ml_dtypes.finfo(FORMATS[name])  # type: ignore[no-untyped-call, unused-ignore]


@cache
def values_of(name: str) -> Array:
    """The value of every code of a narrow format."""
    codes = np.arange(1 << format_info(name).bits).astype(_UNSIGNED[np.dtype(FORMATS[name]).itemsize])
    with np.errstate(invalid="ignore"):
        values: Array = codes.view(FORMATS[name]).astype(np.float64)
    return values


@cache
def scale_values(name: str) -> Array:
    """The value of every code of a block scale. None has a sign, so E4M3 has only 128 codes."""
    if name != "e5m3":
        return values_of(name)[: 128 if name == "e4m3" else 256]
    exponent, mantissa = np.divmod(np.arange(255), 8)  # ml_dtypes has no E5M3
    significand = (exponent > 0) + mantissa / 8
    return np.append(np.ldexp(significand, np.maximum(exponent, 1) - 15), np.nan)


def encode(name: str, x: Array) -> Array:
    """The nearest codes, ties to even. Overflow gives infinity, or NaN where the format has none."""
    return bits_of(x.astype(FORMATS[name]))


def encode_stochastic(name: str, x: Array, noise: Array) -> Array:
    """Adds the top bits of the noise below the last bit that is kept, and truncates."""
    info = format_info(name)
    magnitude = np.abs(x).astype(np.float64)
    step = np.ldexp(1.0, np.maximum(np.frexp(magnitude)[1] - 1, info.minexp) - info.nmant)
    rounded = np.floor(magnitude / step + noise / 2.0**32) * step
    return encode(name, np.copysign(rounded, x).astype(np.float32))


def is_denormal(x: Array) -> Array:
    denormal: Array = (np.abs(x) < np.finfo(x.dtype).smallest_normal) & (x != 0)
    return denormal


def flush(x: Array) -> Array:
    return np.where(np.abs(x) < np.finfo(x.dtype).smallest_normal, x * 0, x)


def saturate(x: Array) -> Array:
    """The clamp modifier: into [0, 1], with NaN going to zero."""
    return np.where(x > 0, np.minimum(x, 1), 0)


def is_signalling(x: Array) -> Array:
    signalling: Array = np.isnan(x) & (bits_of(x) >> np.finfo(x.dtype).nmant - 1 & 1 == 0)
    return signalling


def maximum(a: Array, b: Array) -> Array:
    """Ranks -0 below +0. A quiet NaN loses to a number and a signalling one wins."""
    result = np.where(a == b, (bits_of(a) & bits_of(b)).view(a.dtype), np.where((a > b) | (b != b), a, b))
    if np.isnan(a + b).any():
        result[is_signalling(a) | is_signalling(b)] = np.nan
    return result


def minimum(a: Array, b: Array) -> Array:
    return -maximum(-a, -b)


def ignoring_signals(choose: Callable[..., Array], *sources: Array) -> Array:
    """gfx12's minimum and maximum, in which a signalling NaN loses to a number too."""
    return choose(*(np.where(np.isnan(x), np.nan, x) for x in sources))


def propagating(choose: Callable[[Array, Array], Array], *sources: Array) -> Array:
    """A minimum or maximum in which any NaN wins."""
    return np.where(np.isnan(sources).any(axis=0), np.nan, reduce(choose, sources))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum, and its exact error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _add_to_odd(a: Array, b: Array) -> Array:
    """An inexact sum gets an odd last bit, so that rounding it again is the same as rounding once."""
    total, error = _two_sum(a, b)
    if not np.count_nonzero(error):
        return total
    nudge = (np.abs(error) > 0) & (bits_of(total) & 1 == 0)
    return np.where(nudge, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(x: Array) -> tuple[Array, Array]:
    """Two f64 values that sum to x, each short enough for a product of such halves to be exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fma(a: Array, b: Array, c: Array, exponent: Array | None = None) -> Array:
    """(a * b + c) * 2**exponent, rounded once."""
    if a.dtype != np.float64:
        total = _add_to_odd(a.astype(np.float64) * b, c.astype(np.float64))
        return (total if exponent is None else np.ldexp(total, exponent)).astype(a.dtype)

    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, sum_error = _two_sum(c, product)
    tail = _add_to_odd(sum_error, product_error)
    factors_finite = np.isfinite(a) & np.isfinite(b)
    finite = factors_finite & np.isfinite(c)
    result = np.where(finite & (tail != 0), total + tail, np.where(factors_finite & ~finite, c, total))

    # The error terms are exact only away from overflow and underflow.
    awkward = ~np.isfinite(result) | (np.abs(product) < 2.0**-900) & (a != 0) & (b != 0)
    if exponent is not None:
        awkward |= exponent != 0
    for lane in np.flatnonzero(awkward & finite):
        exact = Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane])
        try:
            result[lane] = float(exact * Fraction(2) ** (0 if exponent is None else int(exponent[lane])))
        except OverflowError:
            result[lane] = np.inf if exact > 0 else -np.inf
    return result


def classify(x: Array, classes: Array) -> Array:
    """Whether x is in a set of classes. Bits 0 and 1 are the NaNs; bits 2 to 9 run from -infinity to +infinity."""
    rank = np.select([np.isinf(x), x == 0, is_denormal(x)], [3, 0, 1], 2)
    bit = np.select([is_signalling(x), np.isnan(x), np.signbit(x)], [0, 1, 5 - rank], 6 + rank)
    member: Array = classes >> bit & 1 != 0
    return member


def to_integer(dtype: Any, x: Array) -> Array:
    """Truncates and saturates; NaN gives zero."""
    limits = np.iinfo(dtype)
    result: Array = np.clip(np.where(x == x, x, 0).astype(np.float64), limits.min, limits.max).astype(dtype)
    return result


def _biased_exponent(x: Array) -> Array:
    info = np.finfo(x.dtype)
    return (bits_of(x) >> info.nmant & (1 << info.nexp) - 1).astype(np.int32)


def _division_shift(x: Array) -> int:
    return 64 if x.dtype == np.float32 else 128


def division_scale(x: Array, denominator: Array, numerator: Array) -> tuple[Array, Array]:
    """Scales x, one of the two, so that a division's steps meet no denormal. Flags a quotient to be scaled back."""
    info, shift = np.finfo(x.dtype), _division_shift(x)
    huge_quotient = _biased_exponent(numerator) - _biased_exponent(denominator) >= info.maxexp * 3 // 4
    tiny_reciprocal = np.abs(denominator) > 1 / info.smallest_normal
    tiny_quotient = np.abs(numerator / denominator) < info.smallest_normal
    cases = [
        (huge_quotient, shift * (x == denominator), True),
        (is_denormal(denominator), shift, False),
        (tiny_reciprocal & tiny_quotient, -shift * (x == denominator), True),
        (tiny_reciprocal, -shift, False),
        (tiny_quotient, shift * (x == numerator), True),
        (_biased_exponent(numerator) <= info.nmant + (x.dtype == np.float64), shift, False),
    ]
    conditions, exponents, flags = zip(*cases, strict=True)
    zero = (numerator == 0) | (denominator == 0)
    scaled = np.where(zero, np.nan, np.ldexp(x, np.select(conditions, exponents, 0)))
    return scaled, np.select(conditions, flags, False) & ~zero


def division_fma(a: Array, b: Array, quotient: Array, scaled: Array) -> Array:
    shift = _division_shift(a)
    return fma(a, b, quotient, np.where(np.abs(quotient) >= 2, shift, -shift) * scaled)


def division_fixup(quotient: Array, denominator: Array, numerator: Array) -> Array:
    info = np.finfo(quotient.dtype)
    exact = numerator / denominator
    special = ~np.isfinite(numerator) | ~np.isfinite(denominator) | (numerator == 0) | (denominator == 0)
    vanishes = _biased_exponent(numerator) - _biased_exponent(denominator) < info.minexp - info.nmant - 1
    # A quotient that overflowed on the way arrives as infinity or NaN.
    magnitude = np.where(vanishes, 0, np.where(np.isfinite(quotient), quotient, np.inf))
    return np.where(special, exact, np.copysign(magnitude, exact))
