"""Loading and launching through the CUDA driver."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from threading import Lock
from typing import Any

from tileroller.codegen import Code
from tileroller.codegen.arguments import TENSOR_MAP_BYTES, Slot
from tileroller.codegen.lane.statements import TensorMap
from tileroller.errors import Error
from tileroller.runtime.captures import Capture, Captures
from tileroller.runtime.device import LaunchValues
from tileroller.runtime.driver import Properties, StreamLaunch
from tileroller.runtime.identity import cache_by_identity
from tileroller.runtime.packing import ArgumentBlock
from tileroller.runtime.workspace import Borrow, Counters, with_workspace
from tileroller.targets import Capability, find_target

try:
    from cuda.bindings import driver
except ImportError as error:
    raise Error("running on an NVIDIA GPU needs cuda-bindings; install tileroller[cuda]") from error

_NOWHERE = 256  # for the map of an empty tensor, which is never followed but must be valid


def checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise Error(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


@cache
def properties(ordinal: int) -> Properties:
    major, minor, units = (
        _attribute(ordinal, name)
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    )
    name = checked(driver.cuDeviceGetName(256, _device(ordinal))).partition(b"\0")[0].decode()
    return Properties(name, f"sm_{major}{minor}", units)


def _attribute(ordinal: int, name: str) -> int:
    attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(checked(driver.cuDeviceGetAttribute(attribute, _device(ordinal))))


def capacity(ordinal: int, code: Code) -> int:
    return _capacity(code, ordinal)


@cache_by_identity
def _capacity(code: Code, ordinal: int) -> int:
    """A cluster must lie within one group of compute units, and those come in pairs. So larger ones leave some idle."""
    if (size := code.cluster) <= 2:
        return properties(ordinal).compute_units * code.occupancy()
    with _current(_context(ordinal)):
        loaded = _loaded(code, ordinal)
        return size * int(checked(driver.cuOccupancyMaxActiveClusters(loaded.function, loaded.configuration(size))))


def prepare(ordinal: int, code: Code, fixed: LaunchValues, borrow: Borrow) -> StreamLaunch:
    captures().release_finished()
    return CudaLaunch(ordinal, code, fixed, borrow).launch


def is_capturing(stream: int) -> bool:
    return bool(checked(driver.cuStreamIsCapturing(stream)))


@cache
def captures() -> Captures:
    return Captures(_capture_of, _on_destroy)


def _capture_of(stream: int) -> Capture:
    checked(info := driver.cuStreamGetCaptureInfo(stream))
    return Capture(int(info[2]), info[3])


def _on_destroy(graph: Any, function: int, argument: int) -> None:
    no_sync = driver.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    user_object = checked(driver.cuUserObjectCreate(argument, function, 1, no_sync))
    move = driver.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    # If a graph takes no user objects, the reference stays ours, and what it guards is held for good.
    driver.cuGraphRetainUserObject(graph, user_object, 1, move)


def synchronize(ordinal: int, stream: int) -> None:
    with _current(_context(ordinal)):
        checked(driver.cuStreamSynchronize(stream))


def _device(ordinal: int) -> Any:
    checked(driver.cuInit(0))
    return checked(driver.cuDeviceGet(ordinal))


@cache
def _context(ordinal: int) -> Any:
    return checked(driver.cuDevicePrimaryCtxRetain(_device(ordinal)))


@contextmanager
def _current(context: Any) -> Iterator[None]:
    checked(driver.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


@cache
def _function(ordinal: int, code: Code) -> Any:
    """Modules stay loaded for good: a captured graph may still launch them."""
    gpu, room = properties(ordinal), _attribute(ordinal, "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    if code.launch.lds_bytes > room:
        raise Error(
            f"this kernel for {code.target} needs {code.launch.lds_bytes} bytes of shared memory, and {gpu.name} has "
            f"{room}; compile it for {find_target(gpu.target)}"
        )
    # A cubin serves one major generation. For a later one, the driver compiles the PTX.
    is_native = code.target.name.rstrip("a")[:-1] == gpu.target[:-1]
    module = checked(driver.cuModuleLoadData(code.binary() if is_native else code.assembly.encode() + b"\0"))
    function = checked(driver.cuModuleGetFunction(module, code.launch.symbol.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, code.launch.lds_bytes))
    return function


@cache
def _counters(ordinal: int) -> Counters:
    return Counters(is_capturing, lambda stream: checked(driver.cuStreamGetId(stream)), _zeros, captures())


def _zeros(size: int) -> int:
    """Made beside any capture that is under way, not in it."""
    mode = checked(driver.cuThreadExchangeStreamCaptureMode(driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    try:
        address = checked(driver.cuMemAlloc(size))
        stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        checked(driver.cuMemsetD8Async(address, 0, size, stream))
        checked(driver.cuStreamSynchronize(stream))
        checked(driver.cuStreamDestroy(stream))
    finally:
        driver.cuThreadExchangeStreamCaptureMode(mode)
    return int(address)


class CudaLaunch:
    """A kernel, and any copies that go before it, with their sizes and strides filled in."""

    __slots__ = ("_borrow", "_context", "_counters", "_kernels", "_lock", "_scratch", "_shared")

    def __init__(self, ordinal: int, code: Code, fixed: LaunchValues, borrow: Borrow) -> None:
        self._borrow, self._counters = borrow, _counters(ordinal)
        self._context, self._lock = _context(ordinal), Lock()
        if driver.cuCtxGetCurrent()[1] == self._context:
            self._prepare(ordinal, code, fixed)
        else:
            with _current(self._context):
                self._prepare(ordinal, code, fixed)

    def _prepare(self, ordinal: int, code: Code, fixed: LaunchValues) -> None:
        self._kernels = []
        for part in (*code.copies, code):
            if (kernel := _Kernel(ordinal, part, fixed)).block.grid:
                self._kernels.append(kernel)
        self._scratch = kernel.block.scratch
        self._shared: Mapping[str, int] | None = {} if code.copies else None  # scratch on the null stream, once known

    def launch(self, changing: LaunchValues, stream: int) -> object:
        if driver.cuCtxGetCurrent()[1] != self._context:
            with _current(self._context):
                return self.launch(changing, stream)
        borrowed = None
        if self._scratch and not stream and self._shared is None:
            self._shared = self._counters.shared_on_null_stream(self._scratch)
        if self._shared and not stream:
            changing = {**changing, **self._shared}
        elif self._scratch:
            changing, borrowed = with_workspace(changing, self._scratch, stream, self._counters, self._borrow)
        with self._lock:  # the driver has copied the arguments when it returns
            for kernel in self._kernels:
                kernel.launch(changing, stream)
        return borrowed


class _MapForm:
    """Of one tensor map, for any sizes."""

    def __init__(self, tensor: TensorMap, slot: Slot) -> None:
        kind = "FLOAT64" if tensor.element_bytes == 8 else f"UINT{8 * tensor.element_bytes}"
        kind, width = "TFLOAT32" if tensor.to_tf32 else kind, tensor.swizzle
        self.tensor, self.place, self._box = tensor.address.value, slice(slot.offset, sum(slot)), tensor.box
        self._kind = getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{kind}")
        self._options = (
            [driver.cuuint32_t(1)] * len(tensor.box),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{'NONE' if width == 16 else f'{width}B'}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        self.encoded = lru_cache(maxsize=16)(self._encode)  # a weight's stays the same while the rows change

    def _encode(self, numbers: tuple[int, ...]) -> bytes:
        box, rank = self._box, len(self._box)
        encoded = checked(
            driver.cuTensorMapEncodeTiled(
                self._kind,
                rank,
                _NOWHERE,
                [_as_64_bits(size if size > 1 else 1) for size in numbers[1 : 1 + rank]],
                [_as_64_bits(stride if stride > 16 else 16) for stride in numbers[1 + rank :]],
                _as_box(box[0], max(numbers[0], 1), *box[2:]),
                *self._options,
            )
        )
        return ctypes.string_at(encoded.getPtr(), TENSOR_MAP_BYTES)


_as_64_bits = lru_cache(maxsize=256)(driver.cuuint64_t)


@cache
def _as_box(*extents: int) -> list[Any]:
    return [driver.cuuint32_t(extent) for extent in extents]


class _Loaded:
    """What all launches of some code on one GPU have in common."""

    def __init__(self, ordinal: int, code: Code) -> None:
        launch, self.function = code.launch, _function(ordinal, code)
        self.maps = [_MapForm(x.value, x.slot) for x in launch.arguments if isinstance(x.value, TensorMap)]
        self._threads, self._lds_bytes = launch.threads, launch.lds_bytes
        self._starts_early = code.target.has(Capability.EARLY_START)
        self._early = driver.CUlaunchAttribute()
        self._early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        self._early.value.programmaticStreamSerializationAllowed = 1

    def configuration(self, grid: int) -> Any:
        """Code that starts while the kernel before it is ending waits for that one before it touches memory."""
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self._threads, 1, 1
        config.sharedMemBytes, config.attrs, config.numAttrs = self._lds_bytes, [self._early], int(self._starts_early)
        return config


_loaded_once = cache(_Loaded)


@cache_by_identity
def _loaded(code: Code, ordinal: int) -> _Loaded:
    return _loaded_once(ordinal, code)


@dataclass(slots=True)
class _Map:
    map: Any  # inside the block of arguments
    tensor: str
    address: int | None = None  # where it points now


class _Kernel:
    __slots__ = ("_arguments", "_config", "_function", "_maps", "_pointer", "_stream", "block")

    def __init__(self, ordinal: int, code: Code, fixed: LaunchValues) -> None:
        self.block = block = ArgumentBlock(code.launch, fixed)
        loaded = _loaded(code, ordinal)
        self._function, self._config, self._stream = loaded.function, loaded.configuration(block.grid), 0
        self._pointer = ctypes.c_void_p(block.address)
        self._arguments = ctypes.addressof(self._pointer)
        self._maps: list[_Map] = []
        for form, numbers in zip(loaded.maps, block.maps, strict=True):
            block.data[form.place] = form.encoded(numbers)
            if numbers[0]:  # its box has rows
                self._maps.append(_Map(driver.CUtensorMap(_ptr=block.address + form.place.start), form.tensor))

    def launch(self, changing: LaunchValues, stream: int) -> None:
        """Every warm call comes here, so `checked` is called only after a failure."""
        self.block.update(changing)
        for each in self._maps:
            if (address := changing[each.tensor]) != each.address:
                if (returned := driver.cuTensorMapReplaceAddress(each.map, address or _NOWHERE))[0]:
                    checked(returned)
                each.address = address
        if stream != self._stream:
            self._config.hStream = self._stream = stream
        if (returned := driver.cuLaunchKernelEx(self._config, self._function, self._arguments, 0))[0]:
            checked(returned)
