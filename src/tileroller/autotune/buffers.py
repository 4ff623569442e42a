"""Arrays of the tuner's own, laid out like the caller's, with poison around and between their elements."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.numerics import packing
from tileroller.program.tensor import Strided

POISON = 0xFF  # NaN in the wider floats
_MARGIN = 256


@dataclass(frozen=True)
class GuardedBuffer:
    tensor: Strided
    data: NDArray[np.uint8]
    offset: int  # of the tensor's address

    @staticmethod
    def like(tensor: Strided) -> "GuardedBuffer":
        first, end = tensor.extent()
        offset = _MARGIN - first // _MARGIN * _MARGIN + tensor.address % 16
        return GuardedBuffer(tensor, np.full(offset + end + _MARGIN, POISON, np.uint8), offset)

    def read(self) -> NDArray[Any]:
        return packing.unpack(self.view(), self.tensor.dtype) if self._is_packed else self.view()

    def write(self, elements: NDArray[Any]) -> None:
        self.view()[...] = packing.pack(elements, self.tensor.dtype) if self._is_packed else elements

    def has_only_poison_around(self) -> bool:
        rest = replace(self, data=self.data.copy())
        view = rest.view()
        view.view(f"u{view.itemsize}")[...] = np.iinfo(f"u{view.itemsize}").max
        return bool((rest.data == POISON).all())

    @property
    def _is_packed(self) -> bool:
        return self.tensor.dtype.bits < 8 and self.tensor.strides[-1:] == (self.tensor.dtype.bits,)

    def view(self) -> NDArray[Any]:
        shape, dtype = list(self.tensor.shape), self.tensor.dtype.numpy
        strides = [stride // 8 for stride in self.tensor.strides]
        if self._is_packed:
            shape[-1], strides[-1], dtype = shape[-1] * self.tensor.dtype.bits // 8, 1, np.dtype(np.uint8)
        return np.ndarray(shape, dtype, self.data, self.offset, strides)
