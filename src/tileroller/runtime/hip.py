"""Loading and launching through HIP."""

# mypy: allow-untyped-calls

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Lock, get_ident
from typing import Any

from tileroller.codegen import Code
from tileroller.errors import Error
from tileroller.runtime.captures import Capture, Captures
from tileroller.runtime.device import LaunchValues
from tileroller.runtime.driver import Properties, StreamLaunch
from tileroller.runtime.packing import ArgumentBlock
from tileroller.runtime.workspace import Borrow, Counters, with_workspace
from tileroller.targets import TARGETS, Capability

try:
    from rocm.bindings import hip
    from rocm.bindings.util import paths
except ImportError as error:
    raise Error("running on an AMD GPU needs rocm-bindings-hip; install tileroller[amd]") from error

_MOST_THREADS = 2**32 - 1  # a dispatch packet counts its grid in threads
_PER_THREAD = 2  # hipStreamPerThread, which is another stream in each thread
_search = paths.get_library_path


def _library_path(name: str, bundled_location: Path | None = None) -> bytes:
    """A framework's wheel brings its own HIP. A second one beside it would know none of its streams or memory."""
    loaded = re.search(rb"/.*/libamdhip64[-.][^/\n]*$", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    return loaded[0] if loaded and name == "amdhip64" else bytes(_search(name, bundled_location))


paths.get_library_path = _library_path  # the bindings ask it at their first call


def checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise Error(f"HIP reports {returned[0].name}")
    return returned[-1]


@cache
def properties(ordinal: int) -> Properties:
    found = checked(hip.hipGetDeviceProperties(ordinal))
    target = TARGETS.get(found.gcnArchName.partition(":")[0])
    is_paired = target is not None and target.has(Capability.PAIRED_UNITS)
    counts_pairs = is_paired and os.environ.get("GPU_ENABLE_WGP_MODE", "1") in ("1", "true")  # HIP's own switch
    return Properties(found.name, found.gcnArchName, found.multiProcessorCount * (2 if counts_pairs else 1))


def capacity(ordinal: int, code: Code) -> int:
    return properties(ordinal).compute_units * code.occupancy()


def prepare(ordinal: int, code: Code, fixed: LaunchValues, borrow: Borrow) -> StreamLaunch:
    captures().release_finished()
    return HipLaunch(ordinal, code, fixed, borrow)


def is_capturing(stream: int) -> bool:
    return bool(checked(hip.hipStreamIsCapturing(stream)))


@cache
def captures() -> Captures:
    return Captures(_capture_of, _on_destroy)


def _capture_of(stream: int) -> Capture:
    dependencies = ctypes.c_void_p()  # the bindings ask for their number, and HIP gives both or neither
    checked(info := hip.hipStreamGetCaptureInfo_v2(stream, ctypes.addressof(dependencies)))
    return Capture(int(info[2]), info[3])


def _on_destroy(graph: Any, function: int, argument: int) -> None:
    no_sync = hip.hipUserObjectFlags.hipUserObjectNoDestructorSync
    user_object = checked(hip.hipUserObjectCreate(argument, function, 1, no_sync))
    # If a graph takes no user objects, the reference stays ours, and what it guards is held for good.
    hip.hipGraphRetainUserObject(graph, user_object, 1, hip.hipUserObjectRetainFlags.hipGraphUserObjectMove)


def synchronize(ordinal: int, stream: int) -> None:
    with _current(ordinal):
        checked(hip.hipStreamSynchronize(stream))


@contextmanager
def _current(ordinal: int) -> Iterator[None]:
    before = checked(hip.hipGetDevice())
    checked(hip.hipSetDevice(ordinal))
    try:
        yield
    finally:
        hip.hipSetDevice(before)


@contextmanager
def _beside_any_capture() -> Iterator[None]:
    """The bindings take this function's argument for a pure result and pass it uninitialised, hence ctypes."""
    exchange = ctypes.CDLL(os.fsdecode(_library_path("amdhip64"))).hipThreadExchangeStreamCaptureMode
    mode = ctypes.c_int(hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed)
    checked((hip.hipError_t(exchange(ctypes.byref(mode))),))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


@cache
def _function(ordinal: int, code: Code) -> Any:
    """Modules stay loaded for good: a captured graph may still launch them."""
    with _current(ordinal), _beside_any_capture():
        module = checked(hip.hipModuleLoadData(code.binary()))
        return checked(hip.hipModuleGetFunction(module, code.launch.symbol.encode()))


@cache
def _counters(ordinal: int) -> Counters:
    return Counters(is_capturing, _stream_id, _zeros, captures())


def _stream_id(stream: int) -> int:
    """HIP drains a stream before it frees it, so the handle will do. `hipStreamGetId` would need ROCm 7.1."""
    return get_ident() if stream == _PER_THREAD else stream


def _zeros(size: int) -> int:
    with _beside_any_capture():
        address = int(checked(hip.hipMalloc(size)))
        stream = checked(hip.hipStreamCreateWithFlags(hip.hipStreamNonBlocking))
        checked(hip.hipMemsetAsync(address, 0, size, stream))
        checked(hip.hipStreamSynchronize(stream))
        checked(hip.hipStreamDestroy(stream))
    return address


class HipLaunch:
    """A kernel with its sizes and strides filled in."""

    def __init__(self, ordinal: int, code: Code, fixed: LaunchValues, borrow: Borrow) -> None:
        self._ordinal, self._borrow, self._counters = ordinal, borrow, _counters(ordinal)
        self._block, self._lock = ArgumentBlock(code.launch, fixed), Lock()
        grid, threads = self._block.grid, code.launch.threads
        if grid * threads > _MOST_THREADS:
            raise Error(f"{grid} workgroups of {threads} threads pass HIP's limit of 2^32 threads; use persistent=True")
        self._size = ctypes.c_size_t(code.launch.argument_bytes)
        self._extra = (ctypes.c_void_p * 5)(
            hip.HIP_LAUNCH_PARAM_BUFFER_POINTER,
            self._block.address,
            hip.HIP_LAUNCH_PARAM_BUFFER_SIZE,
            ctypes.addressof(self._size),
            hip.HIP_LAUNCH_PARAM_END,
        )
        self._shape = (_function(ordinal, code), grid, 1, 1, threads, 1, 1, 0)  # the descriptor asks for the LDS

    def __call__(self, changing: LaunchValues, stream: int) -> object:
        if checked(hip.hipGetDevice()) != self._ordinal:
            with _current(self._ordinal):
                return self(changing, stream)
        changing, borrowed = with_workspace(changing, self._block.scratch, stream, self._counters, self._borrow)
        with self._lock:  # HIP has copied the arguments when it returns
            self._block.update(changing)
            checked(hip.hipModuleLaunchKernel(*self._shape, stream, None, ctypes.addressof(self._extra)))
        return borrowed
