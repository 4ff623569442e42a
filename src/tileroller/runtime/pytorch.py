"""PyTorch's tensors: on their own GPU and the current stream, or in host memory. Imported when one is first met."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.autograd import forward_ad

from tileroller.codegen import Code
from tileroller.errors import Error
from tileroller.numerics.types import DType, as_dtype
from tileroller.program.tensor import Strided
from tileroller.runtime.device import Allocator, Key, Launchable, Launcher, LaunchValues, Lazy, NeedsGradient
from tileroller.runtime.emulated import Emulator
from tileroller.runtime.gpu import Gpu
from tileroller.targets import Target

_IS_AMD = torch.version.hip is not None
# A tensor without memory gives its offset for an address. Real memory is seldom this low, so few calls pay for a check.
_LOW_ADDRESS = 2**40


def key_and_address(tensor: torch.Tensor) -> tuple[Key, int]:
    """Every warm call runs this for each tensor, and each question to PyTorch takes about 0.1 µs."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise NeedsGradient(
            "a tensor requires a gradient, which this kernel does not have; detach it, or use torch.no_grad()"
        )
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise Error("a tensor has a tangent, and kernels have no forward-mode gradient; use backward()")
    try:
        address = tensor.data_ptr()
        key = tensor.shape, tensor.stride(), tensor.__class__, tensor.dtype, tensor.get_device(), address & 15
    except (RuntimeError, ValueError):
        raise _is_not_plain(tensor) from None
    if (address < _LOW_ADDRESS and _is_zero_tensor(tensor, address)) or tensor.is_neg():
        return ((), (), Lazy), address  # no call is prepared under this key, so the caller goes on to ask `lazy`
    return key, address


def _is_zero_tensor(tensor: torch.Tensor, address: int) -> bool:
    """Refuses every other tensor whose elements have no memory."""
    if tensor._is_zerotensor():
        return True
    if tensor.is_meta:
        raise Error("a tensor is on the meta device, where it has no values; it can only be an example for compile")
    if tensor.numel() and address == tensor.storage_offset() * tensor.element_size():
        raise _is_not_plain(tensor)
    return False


def _is_not_plain(tensor: torch.Tensor) -> Error:
    if tensor.is_nested:
        return Error("a nested tensor has no single shape; pass the tensors of its unbind(), or pad it")
    if tensor.layout != torch.strided:
        return Error(f"a tensor has the layout {tensor.layout}; pass its to_dense()")
    return Error(
        f"a {type(tensor).__name__} has no memory of its own, as when it is sharded, freed or not yet initialised, or "
        "under torch.vmap or torch.export; pass a plain tensor"
    )


def lazy(tensor: torch.Tensor) -> Lazy | None:
    """PyTorch puts off negating a view such as `z.conj().imag`, and filling a gradient that it knows to be zero."""
    if tensor._is_zerotensor():
        return Lazy(read=tensor.clone, write=_refuse_to_write)
    if tensor.is_neg():
        memory = torch._neg_view(tensor)
        return Lazy(read=tensor.resolve_neg, write=lambda: (memory, memory.neg_))
    return None


def _refuse_to_write() -> Any:
    raise Error("out= is a ZeroTensor, which has no memory and never changes; give its clone()")


def describe(tensor: torch.Tensor) -> Strided:
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.is_nested or tensor.layout != torch.strided:
        raise _is_not_plain(tensor)
    try:
        shape, strides, address = tuple(tensor.shape), tensor.stride(), tensor.data_ptr()
    except (RuntimeError, ValueError):
        raise _is_not_plain(tensor) from None
    bits = 8 * tensor.element_size()
    return Strided(shape, as_dtype(tensor.dtype), tuple(stride * bits for stride in strides), address)


def stride_bits(tensor: torch.Tensor) -> int:
    return 8 * int(tensor.element_size())


def device(tensor: torch.Tensor) -> "TorchGpu | TorchCpu | None":
    """A meta tensor is nowhere, like a `Tensor`."""
    if tensor.is_cuda:
        return TorchGpu(tensor.get_device(), _IS_AMD)
    if tensor.is_cpu:
        return TorchCpu()
    if tensor.is_meta:
        return None
    raise Error(f"a tensor is on {tensor.device}; move it to an AMD or NVIDIA GPU, or to the CPU")


def is_capturing() -> bool:
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def current_gpu() -> "TorchGpu | None":
    return TorchGpu(torch.cuda.current_device(), _IS_AMD) if torch.cuda.is_available() else None


def upload(array: NDArray[Any]) -> torch.Tensor:
    """By way of integers, since PyTorch does not know the types of `ml_dtypes`."""
    return torch.from_numpy(array.view(f"i{array.itemsize}")).cuda().view(getattr(torch, array.dtype.name))


def download(tensor: torch.Tensor) -> NDArray[Any]:
    bits: NDArray[Any] = tensor.view(getattr(torch, f"int{8 * tensor.element_size()}")).cpu().numpy()
    return bits.view(as_dtype(tensor.dtype).numpy)


@cache
def element_type(dtype: DType) -> torch.dtype:
    if not hasattr(torch, dtype.numpy.name):
        raise Error(f"PyTorch has no tensors of {dtype}; convert the result with astype, or use quantize")
    return getattr(torch, dtype.numpy.name)


@dataclass(frozen=True)
class TorchCpu:
    """NumPy's device, working on the tensors' own memory."""

    def __str__(self) -> str:
        return "cpu (PyTorch)"

    @property
    def default_target(self) -> Target:
        raise Error("a tensor is on the CPU; move it to a GPU, or name a target= to emulate, such as gfx942 or sm_90a")

    def capacity(self, code: Code) -> int:
        return Emulator().capacity(code)

    def check(self, target: Target) -> None:
        Emulator().check(target)

    def allocator(self, shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Allocator:
        kind = element_type(dtype)

        def allocate() -> tuple[torch.Tensor, int]:
            try:
                tensor = (torch.zeros if zeroed else torch.empty)(shape, dtype=kind, device="cpu")
            except RuntimeError:
                raise Error(f"a result of {dtype}{list(shape)} does not fit in memory; compute it in parts") from None
            return tensor, tensor.data_ptr()

        return allocate

    def launcher(self, kernel: Launchable, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        launch = Emulator().launcher(kernel, fixed, tensors, written)

        def run(changing: LaunchValues, arrays: Iterable[torch.Tensor]) -> object:
            return launch(changing, [_in_place(getattr(array, "array", array)) for array in arrays])

        return run

    def to_numpy(self, tensor: torch.Tensor) -> NDArray[Any]:
        key_and_address(tensor)  # for its refusals
        deferred = lazy(tensor)
        return _in_place(deferred.read() if deferred else tensor)

    def from_numpy(self, array: NDArray[Any]) -> torch.Tensor:
        tensor, _ = self.allocator(array.shape, as_dtype(array.dtype))()
        _in_place(tensor)[...] = array
        return tensor


def _in_place(tensor: torch.Tensor) -> NDArray[Any]:
    """`tensor.numpy()` lacks the types of `ml_dtypes`, and would forbid resizing the tensor from then on."""
    shape, dtype, strides, address, _ = describe(tensor)
    if 0 in shape:
        return np.empty(shape, dtype.numpy)
    interface = {
        "shape": shape,
        "strides": tuple(bits // 8 for bits in strides),
        "typestr": f"|V{tensor.element_size()}",
        "data": (address, False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtype.numpy)


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides: tuple[int, ...] = ()
    step = 1
    for size in reversed(shape):
        strides, step = (step, *strides), step * (size or 1)
    return strides


def _borrow(size: int) -> tuple[object, int]:
    """The launch has made its GPU the current one."""
    memory = torch._C._dynamo.guards._empty_strided_cuda((size,), (1,), torch.uint8)
    return memory, memory.data_ptr()


class TorchGpu(Gpu):
    framework = "PyTorch"

    def allocator(self, shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Allocator:
        kind = element_type(dtype)
        strides, ordinal = _row_major(shape), self.ordinal
        # What torch.compile allocates with. It takes a third of the time, but knows only the current GPU.
        quickly, current = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice

        def allocate() -> tuple[torch.Tensor, int]:
            if current() == ordinal and not zeroed:
                tensor = quickly(shape, strides, kind)
            else:
                tensor = (torch.zeros if zeroed else torch.empty)(shape, dtype=kind, device=f"cuda:{ordinal}")
            return tensor, tensor.data_ptr()

        return allocate

    def launcher(self, kernel: Launchable, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        launch = self.driver.prepare(self.ordinal, kernel.code, fixed, _borrow)
        ordinal, stream = self.ordinal, torch._C._cuda_getCurrentRawStream
        return lambda changing, arrays: launch(changing, stream(ordinal))
