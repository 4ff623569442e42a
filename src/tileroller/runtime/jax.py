"""JAX's arrays, on their own GPU. Nothing imports this until it meets one.

JAX has no current stream, and takes an array for finished once its own work on it is. So a launch waits for its
inputs, fills arrays that nobody else has seen yet, and waits for the kernel.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from weakref import WeakValueDictionary

import jax

from tileroller.errors import Error
from tileroller.numerics.types import DType, as_dtype, u8
from tileroller.program.tensor import Strided
from tileroller.runtime.device import Allocator, Key, Launchable, Launcher, LaunchValues
from tileroller.runtime.gpu import Gpu

if jax.__version_info__ < (0, 7):  # the first whose arrays tell their layout as `format.layout`
    raise Error(f"JAX {jax.__version__} is too old; install 0.7 or later")

_DEFAULT_STREAM = 0
_unseen: WeakValueDictionary[int, jax.Array] = WeakValueDictionary()  # by id: the only arrays that may be written


def key_and_address(array: jax.Array) -> tuple[Key, int]:
    address = _address(array)
    return (array.shape, _strides(array), "jax", array.dtype, array.format, address % 16), address


def describe(array: jax.Array) -> Strided:
    address, dtype = _address(array), _checked(as_dtype(array.dtype))
    return Strided(array.shape, dtype, tuple(8 * stride for stride in _strides(array)), address)


def _strides(array: jax.Array) -> tuple[int, ...]:
    """In bytes."""
    strides, step = [0] * array.ndim, array.dtype.itemsize
    for dimension in reversed(array.format.layout.major_to_minor):
        strides[dimension], step = step, step * array.shape[dimension]
    return tuple(strides)


def device(array: jax.Array) -> "JaxGpu":
    (place,) = array.devices()
    if place.platform != "gpu" or array.sharding.memory_kind != "device":
        raise Error("a JAX array is in host memory; move it to a GPU, or pass NumPy arrays to use the emulator")
    return JaxGpu(place.local_hardware_id, "rocm" in place.client.platform_version)


def offer(array: jax.Array) -> None:
    if isinstance(array, jax.Array):
        _unseen[id(array)] = array


def claim(out: Sequence[jax.Array]) -> None:
    if any(_unseen.pop(id(array), None) is None for array in out if isinstance(array, jax.Array)):
        raise Error("out= is a JAX array, and those never change; leave out= out, and take the result")


def _address(array: jax.Array) -> int:
    if isinstance(array, jax.core.Tracer):
        raise Error("a kernel cannot run under jax.jit, jax.grad or jax.vmap; call it outside them")
    if array.is_deleted():
        raise Error("a JAX array was deleted, or donated to a jitted function; pass one that still has its memory")
    if len(array.devices()) > 1:
        raise Error(f"a JAX array is spread over {len(array.devices())} devices; pass one of its shards")
    return int(array.unsafe_buffer_pointer())


def _checked(dtype: DType) -> DType:
    if dtype.bits < 8:
        raise Error(f"JAX arrays of {dtype} are not supported; use a wider type, or bytes in a Quantized")
    return dtype


@lru_cache(maxsize=4096)
def _zeros(ordinal: int, shape: tuple[int, ...], dtype: DType) -> jax.Array:
    """Compiled, so that each call gives a buffer of its own."""
    place = next(place for place in jax.local_devices(backend="gpu") if place.local_hardware_id == ordinal)
    return jax.jit(partial(jax.numpy.zeros, shape, dtype.numpy), out_shardings=jax.sharding.SingleDeviceSharding(place))


class JaxGpu(Gpu):
    framework = "JAX"

    def allocator(self, shape: tuple[int, ...], dtype: DType, *, zeroed: bool = False) -> Allocator:
        zeros = _zeros(self.ordinal, shape, _checked(dtype))

        def allocate() -> tuple[jax.Array, int]:
            if jax.dtypes.canonicalize_dtype(dtype.numpy) != dtype.numpy:
                raise Error(f"JAX makes no arrays of {dtype} unless jax_enable_x64 is set; set it, or use astype")
            array = zeros()
            return array, _address(array)

        return allocate

    def launcher(self, kernel: Launchable, fixed: LaunchValues, tensors: Sequence[str], written: int) -> Launcher:
        def borrow(size: int) -> tuple[object, int]:
            memory = _zeros(self.ordinal, (size,), u8)().block_until_ready()
            return memory, _address(memory)

        driver = self.driver
        launch = driver.prepare(self.ordinal, kernel.code, fixed, borrow)

        def run(changing: LaunchValues, arrays: Iterable[jax.Array]) -> object:
            plain = [getattr(array, "array", array) for array in arrays]
            jax.block_until_ready(plain)
            borrowed = launch(changing, _DEFAULT_STREAM)
            driver.synchronize(self.ordinal, _DEFAULT_STREAM)
            return borrowed

        return run
