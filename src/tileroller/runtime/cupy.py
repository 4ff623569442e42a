"""CuPy's arrays, on their own GPU and the current stream. Nothing imports this until it meets one."""

from collections.abc import Sequence

import cupy

from tileroller.errors import Error
from tileroller.numerics.types import DType, as_dtype
from tileroller.program.tensor import Strided
from tileroller.runtime.device import Allocator, Key, Launchable, Launcher, LaunchValues
from tileroller.runtime.gpu import Gpu


def key_and_address(array: cupy.ndarray) -> tuple[Key, int]:
    memory = array.data
    return (array.shape, array.strides, "cupy", array.dtype, memory.device_id, memory.ptr % 16), memory.ptr


def describe(array: cupy.ndarray) -> Strided:
    return Strided(array.shape, as_dtype(array.dtype), tuple(8 * stride for stride in array.strides), array.data.ptr)


def device(array: cupy.ndarray) -> "CupyGpu":
    return CupyGpu(array.data.device_id, cupy.cuda.runtime.is_hip)


def is_capturing() -> bool:
    """The null stream cannot capture. CuPy cannot ask HIP, and does not capture there."""
    stream = cupy.cuda.get_current_stream()
    return bool(stream.ptr and not cupy.cuda.runtime.is_hip and stream.is_capturing())


class CupyGpu(Gpu):
    framework = "CuPy"

    def allocator(self, shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Allocator:
        if dtype.is_float and dtype.bits <= 8:
            raise Error(f"CuPy has no arrays of {dtype}; convert the result with astype, or use quantize")

        def allocate() -> tuple[cupy.ndarray, int]:
            with cupy.cuda.Device(self.ordinal):
                array = (cupy.zeros if zeroed else cupy.empty)(shape, dtype.numpy)
                stream = int(cupy.cuda.get_current_stream().ptr)
                if self.driver.is_capturing(stream):  # CuPy's pool would hand out again what the graph still uses
                    self.driver.captures().hold(stream, lambda: array)
            return array, array.data.ptr

        return allocate

    def launcher(self, kernel: Launchable, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        driver = self.driver

        def stream() -> int:
            return int(cupy.cuda.get_current_stream(self.ordinal).ptr)

        def borrow(size: int) -> tuple[object, int]:
            """The launch has made this GPU the current one."""
            if driver.is_capturing(stream()):  # CuPy's pool would hand out again what the graph still uses
                memory = driver.captures().hold(stream(), lambda: cupy.cuda.alloc(size))
            else:
                memory = cupy.cuda.alloc(size)
            return memory, memory.ptr

        launch = driver.prepare(self.ordinal, kernel.code, fixed, borrow)
        return lambda changing, arrays: launch(changing, stream())
