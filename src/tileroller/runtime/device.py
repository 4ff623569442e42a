"""What the rest of the library needs from a place where kernels run."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from numpy.typing import NDArray

from tileroller.codegen import Code
from tileroller.errors import Error
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import DType
from tileroller.targets import Target

# An array of NumPy, PyTorch, CuPy or JAX. They have no type in common, and none but NumPy may be imported.
FrameworkArray: TypeAlias = Any
Allocator = Callable[[], tuple[FrameworkArray, int]]  # gives an array and its address
Key = tuple[Any, ...]  # of an argument: its shape, its strides, and then all else that picks a kernel
LaunchValues = Mapping[str, Any]
Launcher = Callable[[LaunchValues, Iterable[FrameworkArray]], object]  # takes the values that change, and the arrays


class NeedsGradient(Error):
    """An array is being differentiated. A caller that knows the gradient catches this."""


class Launchable(Protocol):
    @property
    def code(self) -> Code: ...

    @property
    def graphs(self) -> Sequence[KernelGraph]:
        """What the code was generated from, in the order of its launches. A saved kernel has none."""


class Lazy(NamedTuple):
    """The way to an array whose memory does not hold its values."""

    read: Callable[[], FrameworkArray]  # gives a plain array of the values
    # Gives a plain array to fill, and what to call afterwards
    write: Callable[[], tuple[FrameworkArray, Callable[[], object]]]


@runtime_checkable
class HostMemory(Protocol):
    """The device of a framework's arrays that NumPy can reach."""

    def to_numpy(self, array: FrameworkArray) -> NDArray[Any]: ...

    def from_numpy(self, array: NDArray[Any]) -> FrameworkArray: ...


class Device(Protocol):
    @property
    def default_target(self) -> Target: ...

    def capacity(self, code: Code) -> int:
        """How many of its workgroups run at once."""

    def check(self, target: Target) -> None:
        """Raise an `Error` unless code for `target` runs here."""

    def allocator(self, shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Allocator:
        """Makes row-major arrays, aligned to 16 bytes at least."""

    def launcher(self, kernel: Launchable, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        """The launcher's arrays have the names `tensors`, and the last `written` of them are results."""
