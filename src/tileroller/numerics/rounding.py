"""Conversions between element types, in NumPy, as kernels do them."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tileroller.numerics.types import DType, NumpyValue, e5m3, i4

_SIDES: tuple[Literal["left", "right"], ...] = "left", "right"
_EXPONENTS, _MANTISSAS = np.divmod(np.arange(255), 8)
_E5M3 = np.append(np.ldexp((_EXPONENTS > 0) + _MANTISSAS / 8, np.maximum(_EXPONENTS, 1) - 15), np.nan)


def converted(values: NumpyValue, dtype: DType) -> NumpyValue:
    """Rounded once, to nearest even. Floats saturate in integer types and in floats of 8 bits or fewer."""
    x = np.asarray(values)
    if x.dtype == e5m3.numpy:
        x = np.asarray(_E5M3[x.view(np.uint8)])
    if dtype is e5m3:
        return _nearest_e5m3(x.astype(np.float64))[()]
    if dtype.is_integer and x.dtype.kind not in "iubO" and x.dtype != i4.numpy:
        return _truncated(x.astype(np.float64), dtype)[()]
    if dtype.is_float and dtype.bits < 32:
        x = _odd_f32(x)
    if dtype.is_float and dtype.bits <= 8:
        x = np.clip(x if dtype.nan_code else np.nan_to_num(x), -dtype.largest, dtype.largest)
    return x.astype(dtype.numpy)[()]


def rounded_to_tf32(values: NumpyValue) -> NumpyValue:
    """f32 with 10 bits of mantissa, to nearest even. A NaN becomes one that those bits show."""
    bits = np.asarray(values).view(np.uint32)
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000
    return np.where(np.isnan(values), np.float32(np.nan), rounded.view(np.float32))[()]


def _nearest_e5m3(x: NDArray[np.float64]) -> NDArray[Any]:
    halfway = (_E5M3[:-2] + _E5M3[1:-1]) / 2
    down, up = (np.searchsorted(halfway, abs(x), side) for side in _SIDES)
    return np.where(np.isnan(x), e5m3.nan_code or 0, np.where(down % 2, up, down)).astype(np.uint8).view(e5m3.numpy)


def _truncated(x: NDArray[np.float64], dtype: DType) -> NDArray[Any]:
    is_too_large = x >= dtype.largest + 1.0  # the largest i64 is no f64
    inside = np.where(is_too_large | np.isnan(x), 0, np.maximum(x, dtype.least)).astype(dtype.numpy)
    return np.where(is_too_large, dtype.numpy.type(dtype.largest), inside)


def _odd_f32(x: NDArray[Any]) -> NDArray[np.float32]:
    """Truncated, and with its last bit set if that lost anything. Rounding it further is like rounding `x` itself."""
    if x.itemsize < 4 or x.dtype == np.float32:
        return x.astype(np.float32)
    if x.dtype.kind in "iu":  # likewise, to what an f64 holds
        x = np.where(abs(x.astype(np.float64)) < 2**53, x, (x >> 11 | (x & 0x7FF != 0)) << 11)
    exact = x.astype(np.float64)
    nearest = exact.astype(np.float32)
    return np.asarray(nearest.view(np.uint32) - (abs(nearest) > abs(exact)) | (nearest != exact)).view(np.float32)
