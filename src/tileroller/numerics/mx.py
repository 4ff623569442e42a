"""The OCP microscaling formats, in NumPy: 32 narrow elements share a power of two."""

from math import frexp
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error
from tileroller.numerics.types import DType, e2m1, e2m3, e3m2, e4m3, e5m2, e8m0

BLOCK = 32
FORMATS = {"mxfp4": e2m1, "mxfp6_e2m3": e2m3, "mxfp6_e3m2": e3m2, "mxfp8_e4m3": e4m3, "mxfp8_e5m2": e5m2}


def element_type(name: object) -> DType:
    if isinstance(name, str) and name.lower() in FORMATS:
        return FORMATS[name.lower()]
    raise Error(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")


def largest_exponent(dtype: DType) -> int:
    return frexp(dtype.largest)[1] - 1


def quantize(values: NDArray[Any], dtype: DType) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    """Elements and scale bytes. A block's largest exponent is scaled to the type's, and what overflows saturates.

    A block with an infinity or a NaN gets the scale that means NaN, and zeros.
    """
    with np.errstate(all="ignore"):
        blocks = values.astype(np.float32).reshape(*values.shape[:-1], values.shape[-1] // BLOCK, BLOCK)
        exponents = (blocks.view(np.int32) >> 23 & 0xFF).max(-1, keepdims=True)
        scales = np.where(exponents == 0xFF, 0xFF, np.maximum(exponents - largest_exponent(dtype), 0))
        scaled = np.where(scales == 0xFF, 0, np.ldexp(blocks, 127 - scales))
    elements = np.clip(scaled, -dtype.largest, dtype.largest).astype(dtype.numpy)
    return elements.reshape(values.shape), scales[..., 0].astype(np.uint8)


def dequantize(elements: NDArray[Any], scales: NDArray[np.uint8]) -> NDArray[np.float32]:
    """`scales` has a byte for each element."""
    with np.errstate(all="ignore"):
        return elements.astype(np.float32) * scales.view(e8m0.numpy).astype(np.float32)
