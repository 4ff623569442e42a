"""Looking up the schedule that `tune` has stored for a launch."""

from collections.abc import Mapping
from math import inf
from time import monotonic
from typing import Protocol

from tileroller.api.building import COMPILING
from tileroller.autotune.keys import key_of, spelled_sizes
from tileroller.autotune.results import TuningResult, all_results, best_schedule
from tileroller.plan.problem import Problem
from tileroller.runtime.device import Device
from tileroller.runtime.gpu import Gpu
from tileroller.schedule import Schedule
from tileroller.targets import Target

_index: tuple[list[TuningResult], int, set[str]] = [], 0, set()  # some results, how many they were, and their sizes
_looked = -inf, False  # when, and whether there were any results
_FRESH_SECONDS = 0.1


class SizedProblem(Protocol):
    @property
    def problem(self) -> Problem: ...

    @property
    def sizes(self) -> Mapping[str, int]: ...


def tuned_schedule(launch: SizedProblem, device: Device | None, target: Target, given: Schedule) -> Schedule | None:
    """Every new size comes here, and nearly none has been tuned. So the sizes are compared before a key is made."""
    if not (results := all_results()) or spelled_sizes(launch.sizes) not in _sizes_in(results):
        return None
    gpu = device.driver.properties(device.ordinal).name if isinstance(device, Gpu) else None
    with COMPILING:
        return best_schedule(results, gpu, key_of(launch.problem, launch.sizes, target, given))


def _sizes_in(results: list[TuningResult]) -> set[str]:
    global _index
    indexed, count, sizes = _index
    if indexed is not results or count != len(results):
        count, sizes = len(results), {str(result.kernel.get("sizes")) for result in results}
        _index = results, count, sizes
    return sizes


def has_results() -> bool:
    """As of a moment ago. Looking for the file would take a tenth of a call on new sizes."""
    global _looked
    if (now := monotonic()) - _looked[0] > _FRESH_SECONDS:
        _looked = now, bool(all_results())
    return _looked[1]


def look_again() -> None:
    global _looked
    _looked = -inf, False
