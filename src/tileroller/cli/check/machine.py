"""Where the checks run: on the GPU if it runs the target's code, and otherwise on the emulator or the interpreter."""

import platform
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tileroller.autotune.bench import Run
from tileroller.autotune.buffers import GuardedBuffer
from tileroller.errors import Error
from tileroller.runtime import cache
from tileroller.runtime.device import Device, FrameworkArray
from tileroller.runtime.emulated import Emulator
from tileroller.targets import Target

_PACKAGES = "numpy", "ziglang", "rocm-bindings-hip", "cuda-bindings", "nvidia-cuda-nvcc", "nvidia-cuda-nvcc-cu12"


class CheckMemory(Protocol):
    def upload(self, buffer: GuardedBuffer) -> tuple[FrameworkArray, int]:
        """A copy of it, and the address of its tensor there."""

    def download(self, copy: FrameworkArray) -> NDArray[np.uint8]:
        """All its bytes, once every launch has ended."""

    def as_array(self, copy: FrameworkArray, buffer: GuardedBuffer) -> FrameworkArray:
        """Its tensor, as a user would pass it."""

    def upload_rows(self, array: NDArray[Any]) -> FrameworkArray:
        """An array with the same strides. What lies between its rows is never touched."""


class TimedGpu(CheckMemory, Protocol):
    device: Device
    cache_bytes: int

    def replayer(self, launch: Run) -> Callable[[FrameworkArray], object]:
        """Captures it in a graph. The function poisons the copy that it is given, and replays the graph."""

    def times(self, candidates: Mapping[str, Sequence[Run]]) -> dict[str, float]:
        """Microseconds for one launch. Each candidate has a launch for each set of arrays."""


class NumpyMemory:
    def upload(self, buffer: GuardedBuffer) -> tuple[FrameworkArray, int]:
        view = replace(buffer, data=buffer.data.copy()).view()
        return view, view.ctypes.data

    def download(self, copy: FrameworkArray) -> NDArray[np.uint8]:
        return np.asarray(copy.base)

    def as_array(self, copy: FrameworkArray, buffer: GuardedBuffer) -> FrameworkArray:
        return copy

    def upload_rows(self, array: NDArray[Any]) -> FrameworkArray:
        return array


class CheckMachine(NamedTuple):
    target: Target
    gpu: TimedGpu | None
    where: str
    versions: dict[str, str]

    @property
    def memory(self) -> CheckMemory:
        return self.gpu or NumpyMemory()

    @property
    def device(self) -> Device:
        return self.gpu.device if self.gpu else Emulator()


def find_machine(target: Target | None) -> CheckMachine:
    """For the GPU's own target, if none is given."""
    versions = _versions()
    try:
        gpu = _local_gpu(versions)
        target = target or gpu.device.default_target
        gpu.device.check(target)
    except Error as error:
        target = target or Emulator().default_target
        stand_in = "the emulator" if target.language == "amdgpu" else "the interpreter, which runs graphs and not PTX"
        return CheckMachine(target, None, f"{stand_in}. No GPU is used, and nothing is timed: {error}", versions)
    return CheckMachine(target, gpu, f"the GPU, {gpu.device}", versions)


def _local_gpu(versions: dict[str, str]) -> TimedGpu:
    """Adds to `versions` as far as it gets."""
    advice = "a GPU is reached only through it; install its build for ROCm or CUDA"
    try:
        from tileroller.cli.check import gpu
    except (ImportError, OSError) as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        raise Error(
            f"PyTorch {'is not installed' if is_absent else f'does not load ({error})'}, and {advice}"
        ) from None
    versions |= gpu.software()
    found = gpu.TorchMachine.current()
    versions |= found.limits()
    return found


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("tileroller", *_PACKAGES):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    release = f"{versions.pop('tileroller', 'not installed')}, source {cache.SOURCE_DIGEST[:12]}"
    system = f"{platform.system()} {platform.release()}, {platform.machine()}"
    return {"tileroller": release, "system": system, "Python": platform.python_version(), **versions}
