"""A layer's quantised weight between calls."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from tileroller.api.calls import keys_and_values
from tileroller.library.quantized import Quantized
from tileroller.runtime.device import Key


class Snapshot(NamedTuple):
    """What `keys_and_values` gave for a weight."""

    form: Hashable  # stands for the keys, and is quicker to hash
    keys: tuple[Key, ...]
    parts: list[Any]
    addresses: list[int]
    # Each one's name, and its array, address and strides then
    buffers: list[tuple[str, torch.Tensor, int, tuple[int, ...]]]


class KeptWeight:
    """Its transpose is kept while the buffers stay, since checking one takes longer than a launch."""

    def __init__(self, transposed: Quantized, buffers: list[tuple[str, torch.Tensor]]) -> None:
        self.transposed, self.buffers = transposed, buffers
        self._last: Snapshot | None = None

    def is_of(self, buffers: Mapping[str, torch.Tensor]) -> bool:
        return all(buffers[name] is array for name, array in self.buffers)

    def snapshot(self, buffers: Mapping[str, torch.Tensor]) -> Snapshot | None:
        """The last one again, unless an array has changed in place, as by offloading. None if one was replaced."""
        if last := self._last:
            for name, array, address, strides in last.buffers:
                is_same = buffers[name] is array and array.data_ptr() == address and array.stride() == strides
                if not is_same or array.requires_grad:
                    break
            else:
                return last
        if not self.is_of(buffers):
            return None
        keys, parts, addresses = keys_and_values([self.transposed])
        states = [(name, array, array.data_ptr(), array.stride()) for name, array in self.buffers]
        self._last = fresh = Snapshot(_token(keys), keys, parts, addresses, states)
        return fresh


@lru_cache(maxsize=1024)
def _token(keys: tuple[Key, ...]) -> Hashable:
    """One for all weights that are alike, so that their layers share the calls that are prepared."""
    return object()
