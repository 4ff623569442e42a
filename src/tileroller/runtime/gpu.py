"""A GPU, whichever vendor made it and whichever framework holds its arrays."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from tileroller.codegen import Code
from tileroller.errors import Error
from tileroller.runtime.driver import Driver, Properties
from tileroller.targets import Target, find_target, runs_on


@cache
def _driver(is_amd: bool) -> Driver:
    """Each needs its vendor's bindings, so only the one in use is imported."""
    if is_amd:
        from tileroller.runtime import hip

        return hip
    from tileroller.runtime import cuda

    return cuda


@dataclass(frozen=True)
class Gpu:
    """Each framework adds `allocator` and `launcher`, which make this a `Device`."""

    ordinal: int
    is_amd: bool
    framework: ClassVar[str]

    def __str__(self) -> str:
        return f"{'hip' if self.is_amd else 'cuda'}:{self.ordinal} ({self._properties.name}, {self.framework})"

    @property
    def driver(self) -> Driver:
        return _driver(self.is_amd)

    @property
    def _properties(self) -> Properties:
        return self.driver.properties(self.ordinal)

    @property
    def default_target(self) -> Target:
        """Without the GPU's modes, so that code which was built ahead for its plain name is found in the cache."""
        try:
            return find_target(self._properties.target.partition(":")[0])
        except Error as error:
            raise Error(f"{self} is not supported, though NumPy arrays run on the emulator: {error}") from None

    def capacity(self, code: Code) -> int:
        return self.driver.capacity(self.ordinal, code)

    def check(self, target: Target) -> None:
        if not runs_on(target, self._properties.target):
            raise Error(
                f"code for {target} cannot run on {self}; use {self.default_target}, or NumPy arrays for the emulator"
            )
