"""What a vendor's driver does for us."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from tileroller.codegen import Code
from tileroller.runtime.captures import Captures
from tileroller.runtime.device import LaunchValues
from tileroller.runtime.workspace import Borrow

StreamLaunch = Callable[[LaunchValues, int], object]  # takes a stream, and returns the owner of what it has borrowed


class Properties(NamedTuple):
    name: str
    target: str  # with the modes that the GPU is in, as in gfx90a:sramecc+:xnack-
    compute_units: int


class Driver(Protocol):
    """The modules `cuda` and `hip`."""

    def properties(self, ordinal: int) -> Properties: ...

    def capacity(self, ordinal: int, code: Code) -> int: ...

    def prepare(self, ordinal: int, code: Code, fixed: LaunchValues, borrow: Borrow) -> StreamLaunch: ...

    def is_capturing(self, stream: int) -> bool: ...

    def captures(self) -> Captures: ...

    def synchronize(self, ordinal: int, stream: int) -> None: ...
