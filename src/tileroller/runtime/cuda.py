"""Loading and launching through the CUDA driver."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from tileroller.codegen import Code
from tileroller.codegen.lane.statements import TensorMap
from tileroller.errors import Error
from tileroller.expr import evaluate
from tileroller.runtime.device import LaunchValues
from tileroller.runtime.packing import ArgumentBlock

try:
    from cuda.bindings import driver
except ImportError as error:
    raise Error("running on an NVIDIA GPU needs cuda-bindings; install tileroller[cuda]") from error

Borrow = Callable[[int], tuple[object, int]]  # some bytes for the current stream: their owner, and their address
_SLAB_BYTES = 2**20
_NOWHERE = 256  # for the map of an empty tensor, which is never followed but must be valid


def checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise Error(f"the CUDA driver reports {returned[0].name}")
    return returned[-1]


@cache
def _context(ordinal: int) -> Any:
    checked(driver.cuInit(0))
    return checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(ordinal))))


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
    module = checked(driver.cuModuleLoadData(code.binary()))
    function = checked(driver.cuModuleGetFunction(module, code.launch.symbol.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    checked(driver.cuFuncSetAttribute(function, limit, code.launch.lds_bytes))
    return function


class _Counters:
    """Zeroed memory for counters that each launch leaves ready for the next.

    Launches on one stream follow one another, so they share theirs. A captured launch may be replayed on any
    stream, beside any other, so it gets its own for good.
    """

    def __init__(self) -> None:
        self._of_streams: dict[tuple[int, int], int] = {}
        self._next = self._end = 0
        self._lock = Lock()

    def address(self, stream: int, size: int) -> int:
        with self._lock:
            if checked(driver.cuStreamIsCapturing(stream)):
                return self._take(size)
            key = checked(driver.cuStreamGetId(stream)), size
            if key not in self._of_streams:
                self._of_streams[key] = self._take(size)
            return self._of_streams[key]

    def _take(self, size: int) -> int:
        size += -size % 16
        if self._next + size > self._end:
            self._next = _zeros(slab := max(size, _SLAB_BYTES))
            self._end = self._next + slab
        self._next += size
        return self._next - size


@cache
def _counters(ordinal: int) -> _Counters:
    return _Counters()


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
    """A kernel with its sizes and strides filled in."""

    def __init__(self, ordinal: int, code: Code, fixed: LaunchValues, borrow: Borrow) -> None:
        self._borrow, self._counters = borrow, _counters(ordinal)
        self._context, self._block, self._lock = _context(ordinal), ArgumentBlock(code.launch, fixed), Lock()
        self._pointers = (ctypes.c_void_p * 1)(self._block.address)
        self._maps: list[tuple[Any, str]] = []
        with _current(self._context):
            function = _function(ordinal, code)
            for argument in code.launch.arguments:
                if isinstance(argument.value, TensorMap):
                    place, encoded = self._block.address + argument.slot.offset, _encode(argument.value, fixed)
                    ctypes.memmove(place, encoded.getPtr(), argument.slot.size)
                    self._maps.append((driver.CUtensorMap(_ptr=place), argument.value.address.value))
        self._shape = (function, self._block.grid, 1, 1, code.launch.threads, 1, 1, code.launch.lds_bytes)

    def __call__(self, changing: LaunchValues, stream: int) -> None:
        if driver.cuCtxGetCurrent()[1] != self._context:
            with _current(self._context):
                return self(changing, stream)
        borrowed = []  # held until the launch is queued
        for name, size, is_kept in self._block.scratch:
            if is_kept:
                changing = {**changing, name: self._counters.address(stream, size)}
            else:
                borrowed.append(self._borrow(size))
                changing = {**changing, name: borrowed[-1][1]}
        with self._lock:  # the driver has copied the arguments when it returns
            self._block.update(changing)
            for tensor_map, name in self._maps:
                checked(driver.cuTensorMapReplaceAddress(tensor_map, changing[name] or _NOWHERE))
            checked(driver.cuLaunchKernel(*self._shape, stream, ctypes.addressof(self._pointers), 0))
        return None


def _encode(tensor: TensorMap, fixed: LaunchValues) -> Any:
    kinds, swizzles = driver.CUtensorMapDataType, driver.CUtensorMapSwizzle
    width = tensor.swizzle
    kind = "FLOAT64" if tensor.element_bytes == 8 else f"UINT{8 * tensor.element_bytes}"
    return checked(
        driver.cuTensorMapEncodeTiled(
            getattr(kinds, f"CU_TENSOR_MAP_DATA_TYPE_{kind}"),
            len(tensor.box),
            _NOWHERE,
            [driver.cuuint64_t(max(int(evaluate(size, fixed)), 1)) for size in tensor.sizes],
            [driver.cuuint64_t(max(int(evaluate(stride, fixed)), 16)) for stride in tensor.strides],
            [driver.cuuint32_t(extent) for extent in tensor.box],
            [driver.cuuint32_t(1)] * len(tensor.box),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(swizzles, f"CU_TENSOR_MAP_SWIZZLE_{'NONE' if width == 16 else f'{width}B'}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )
