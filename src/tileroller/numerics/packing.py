"""Dense packing: element i of a row takes bits i·w upward, counted from the low bit of its first byte."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.numerics.types import DType


def pack(elements: NDArray[Any], dtype: DType) -> NDArray[np.uint8]:
    *outer, length = elements.shape
    bits = np.unpackbits(elements.view(np.uint8)[..., None], -1, dtype.bits, "little")
    return np.packbits(bits.reshape(*outer, length * dtype.bits), -1, "little")


def unpack(data: NDArray[np.uint8], dtype: DType) -> NDArray[Any]:
    *outer, length = data.shape
    bits = np.unpackbits(data, -1, bitorder="little").reshape(*outer, 8 * length // dtype.bits, dtype.bits)
    return np.packbits(bits, -1, "little")[..., 0].view(dtype.numpy)
