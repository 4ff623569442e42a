"""What a search needs from the place where it measures."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error
from tileroller.runtime.device import Device, FrameworkArray
from tileroller.schedule import Schedule

Run = Callable[[], object]  # makes a launch
_MOST_SETS = 64


def sets_to_rotate(input_bytes: int, cache_bytes: int) -> int:
    """So many sets of inputs that none is still in the cache when its turn comes again."""
    return min(2 * cache_bytes // input_bytes + 1, _MOST_SETS) if input_bytes else 1


class Crashed(Error):
    """A kernel has left the GPU unusable for this process."""


class Bench(Protocol):
    @property
    def name(self) -> str:
        """Of the GPU's model."""

    @property
    def device(self) -> Device: ...

    @property
    def cache_bytes(self) -> int: ...

    def upload(self, data: NDArray[np.uint8]) -> tuple[FrameworkArray, int]:
        """A copy on the device, and its address."""

    def run(self, launch: Run, results: Sequence[FrameworkArray]) -> list[NDArray[np.uint8]]:
        """Poison `results`, launch, and give what they hold then."""

    def times(self, candidates: dict[Schedule, list[Run]], rounds: int) -> dict[Schedule, float]:
        """Microseconds for one launch. Each candidate has a launch for each set of arrays."""
