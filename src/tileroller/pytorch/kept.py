"""A layer's quantised weight between calls."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from tileroller.api.calls import glance
from tileroller.library.quantized import Quantized
from tileroller.runtime.device import Key


class Glance(NamedTuple):
    """What `glance` gives for a weight."""

    form: Hashable  # stands for the keys, and is quicker to hash
    keys: tuple[Key, ...]
    parts: list[Any]
    addresses: list[int]
    arrays: list[tuple[Any, int, tuple[int, ...]]]  # each with its address and strides at the time


class KeptWeight:
    """Its transpose is kept while the buffers stay, since checking one takes longer than a launch."""

    def __init__(self, transposed: Quantized, buffers: list[tuple[str, Any]]) -> None:
        self.transposed, self.buffers = transposed, buffers
        self._last: Glance | None = None

    def glance(self) -> Glance:
        """The last one again, unless an array has changed in place, as offloading changes them."""
        if last := self._last:
            for array, address, strides in last.arrays:
                if array.requires_grad or array.data_ptr() != address or array.stride() != strides:
                    break
            else:
                return last
        keys, parts, addresses = glance([self.transposed])
        arrays = [(part.array, address, part.array.stride()) for part, address in zip(parts, addresses, strict=True)]
        self._last = fresh = Glance(_token(keys), keys, parts, addresses, arrays)
        return fresh


@lru_cache(maxsize=1024)
def _token(keys: tuple[Key, ...]) -> Hashable:
    """One for all weights that are alike, so that their layers share the calls that are prepared."""
    return object()
