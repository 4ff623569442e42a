"""Memory as the interpreter sees it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import GraphError
from tileroller.numerics.types import DType


@dataclass(frozen=True)
class Bytes:
    """A tensor's or buffer's bytes. Offset 0 is at `origin`, which negative strides put after the start."""

    data: NDArray[np.uint8]
    origin: int = 0

    def gather(self, bits: NDArray[np.int64], dtype: DType) -> NDArray[Any]:
        if dtype.bits >= 8:
            return self.data[self._bytes(bits, dtype)].view(dtype.numpy)[..., 0]
        low, high = (self.data[self._bytes(at, dtype)[..., 0]].astype(np.int64) for at in (bits, bits + dtype.bits - 1))
        return np.asarray((low | high << 8) >> bits % 8 & 2**dtype.bits - 1, np.uint8).view(dtype.numpy)

    def scatter(self, bits: NDArray[np.int64], dtype: DType, values: NDArray[Any]) -> None:
        codes = np.ascontiguousarray(values, dtype.numpy)[..., None].view(np.uint8)
        if dtype.bits >= 8:
            self.data[self._bytes(bits, dtype)] = codes
            return
        for i in range(dtype.bits):
            where, place = self._bytes(bits + i, dtype)[..., 0], ((bits + i) % 8).astype(np.uint8)
            np.bitwise_and.at(self.data, where, ~(1 << place))
            np.bitwise_or.at(self.data, where, (codes[..., 0] >> i & 1) << place)

    def _bytes(self, bits: NDArray[np.int64], dtype: DType) -> NDArray[np.int64]:
        where = (self.origin + bits // 8)[..., None] + np.arange(dtype.numpy.itemsize)
        if where.size and (where.min() < 0 or where.max() >= len(self.data)):
            raise GraphError(f"it reaches bytes {where.min()} to {where.max()} of {len(self.data)}")
        return where


@dataclass
class PhaseBarrier:
    """An mbarrier: its phase ends when all arrivals and all expected bytes are in."""

    arrivals: int
    arrived: int = 0
    owed_bytes: int = 0
    parity: int = 0

    def update(self, arrivals: int, expected_bytes: int) -> None:
        self.arrived += arrivals
        self.owed_bytes += expected_bytes
        if self.arrived > self.arrivals:
            raise GraphError(f"{self.arrived} arrivals at a barrier that expects {self.arrivals}")
        if self.arrived == self.arrivals and not self.owed_bytes:
            self.arrived, self.parity = 0, self.parity ^ 1
