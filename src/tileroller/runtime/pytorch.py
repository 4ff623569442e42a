"""PyTorch's tensors, on their own GPU and the current stream. Nothing imports this until it meets one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray

from tileroller.codegen import Code
from tileroller.command.tensor import Strided
from tileroller.errors import Error
from tileroller.numerics.types import DType, as_dtype
from tileroller.runtime.device import Launcher, LaunchValues
from tileroller.targets import TARGETS, Target


def glance(tensor: Any) -> tuple[Hashable, int]:
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error("a tensor requires a gradient, which this kernel does not have; detach it, or use torch.no_grad()")
    address = tensor.data_ptr()
    return (tensor.shape, tensor.stride(), tensor.dtype, tensor.get_device(), address % 16), address


def describe(tensor: Any) -> Strided:
    size = 8 * tensor.element_size()
    return Strided(
        tuple(tensor.shape), as_dtype(tensor.dtype), tuple(s * size for s in tensor.stride()), tensor.data_ptr()
    )


def device(tensor: Any) -> "Gpu":
    if not tensor.is_cuda:
        raise Error(f"a tensor is on {tensor.device}; move it to a GPU, or pass NumPy arrays to use the emulator")
    return Gpu(tensor.get_device())


def current_gpu() -> "Gpu | None":
    return Gpu(torch.cuda.current_device()) if torch.cuda.is_available() else None


def upload(array: NDArray[Any]) -> Any:
    """By way of integers, since PyTorch does not know the types of `ml_dtypes`."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).cuda().view(getattr(torch, array.dtype.name))


def download(tensor: Any) -> NDArray[Any]:
    bits: NDArray[Any] = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).cpu().numpy()
    return bits.view(as_dtype(tensor.dtype).numpy)


@dataclass(frozen=True)
class Gpu:
    ordinal: int

    def __str__(self) -> str:
        return f"cuda:{self.ordinal} ({torch.cuda.get_device_name(self.ordinal)})"

    @property
    def default_target(self) -> Target:
        name = "sm_{}{}a".format(*torch.cuda.get_device_capability(self.ordinal))
        if name not in TARGETS:
            raise Error(f"{self} is not supported; kernels run on Hopper GPUs, and NumPy arrays on the emulator")
        return TARGETS[name]

    def compute_units(self, target: Target) -> int:
        return int(torch.cuda.get_device_properties(self.ordinal).multi_processor_count)

    def check(self, target: Target) -> None:
        if target is not self.default_target:
            raise Error(
                f"code for {target} cannot run on {self}; use {self.default_target}, or NumPy arrays for the emulator"
            )

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        if not hasattr(torch, dtype.numpy.name):
            raise Error(f"PyTorch has no tensors of {dtype}; convert the result with astype, or use quantize")
        return partial(
            torch.empty, shape, dtype=getattr(torch, dtype.numpy.name), device=torch.device("cuda", self.ordinal)
        )

    def launcher(self, code: Code, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        from tileroller.runtime.cuda import CudaLaunch

        def borrow(size: int) -> tuple[object, int]:
            memory = torch.empty(size, dtype=torch.uint8, device=self.ordinal)
            return memory, memory.data_ptr()

        launch = CudaLaunch(self.ordinal, code, fixed, borrow)
        return lambda changing, arrays: launch(changing, torch._C._cuda_getCurrentRawStream(self.ordinal))
