"""The local GPU, through PyTorch."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tileroller.autotune.bench import Run
from tileroller.autotune.buffers import POISON, GuardedBuffer
from tileroller.autotune.timing import Sample, side_by_side
from tileroller.errors import Error
from tileroller.runtime.device import Device
from tileroller.runtime.gpu import Gpu
from tileroller.runtime.pytorch import current_gpu, element_type, upload

_ROUNDS = 15
_DRIVERS = {"amdgpu": "/sys/module/amdgpu/version", "NVIDIA": "/proc/driver/nvidia/version"}
# Which of these PyTorch knows depends on its release and on the vendor.
_LIMITS = (
    *("total_memory", "L2_cache_size", "multi_processor_count", "warp_size", "max_threads_per_multi_processor"),
    *("regs_per_multiprocessor", "shared_memory_per_block", "shared_memory_per_block_optin"),
)


def software() -> dict[str, str]:
    versions = {"PyTorch": str(torch.__version__), "ROCm's HIP": torch.version.hip, "CUDA": torch.version.cuda}
    for name, path in _DRIVERS.items():
        with suppress(OSError):  # only the number, since the rest may name the machine that built it
            found = re.search(r"\d+(\.\d+)+", Path(path).read_text(errors="replace"))
            versions[f"{name} driver"] = found and found[0]
    return {name: version for name, version in versions.items() if version}


class TorchMachine:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._properties = gpu, torch.cuda.get_device_properties(gpu.ordinal)
        self.device: Device = gpu  # type: ignore[assignment]
        self.cache_bytes: int = getattr(self._properties, "L2_cache_size", 0)

    @staticmethod
    def current() -> "TorchMachine":
        if gpu := current_gpu():
            return TorchMachine(gpu)
        if torch.version.hip or torch.version.cuda:
            raise Error(f"PyTorch, in its build for {'ROCm' if torch.version.hip else 'CUDA'}, finds no GPU")
        raise Error("this PyTorch is built for the CPU alone; to reach a GPU, install its build for ROCm or CUDA")

    def limits(self) -> dict[str, str]:
        name, target, units = self._gpu.driver.properties(self._gpu.ordinal)[:3]
        known = (f"{limit} {getattr(self._properties, limit)}" for limit in _LIMITS if hasattr(self._properties, limit))
        return {"device": f"{name}, {target}, {units} compute units", "device limits": ", ".join(known)}

    def upload(self, buffer: GuardedBuffer) -> tuple[torch.Tensor, int]:
        with _as_memory_error():
            copy = torch.from_numpy(buffer.data).cuda()
        return copy, copy.data_ptr() + buffer.offset

    def download(self, copy: torch.Tensor) -> NDArray[np.uint8]:
        torch.cuda.synchronize()
        return np.asarray(copy.cpu().numpy())

    def as_array(self, copy: torch.Tensor, buffer: GuardedBuffer) -> torch.Tensor:
        shape, dtype, strides, *_ = buffer.tensor
        steps = [bits // dtype.bits for bits in strides]
        return copy.view(element_type(dtype)).as_strided(shape, steps, buffer.offset // dtype.itemsize)

    def upload_rows(self, array: NDArray[Any]) -> torch.Tensor:
        dense, steps = upload(array.copy()), [stride // array.itemsize for stride in array.strides]
        with _as_memory_error():
            rows = dense.new_empty_strided(array.shape, steps)
        for row, values in zip(rows, dense, strict=True):
            row.copy_(values)
        return rows

    def replayer(self, launch: Run) -> Callable[[torch.Tensor], object]:
        graph = Sample([launch], 1)

        def replay(copy: torch.Tensor) -> None:
            copy.fill_(POISON)
            graph.time()

        return replay

    def times(self, candidates: Mapping[str, Sequence[Run]]) -> dict[str, float]:
        for launches in candidates.values():
            for launch in launches:  # a first call may load code, which cannot be captured
                launch()
        return side_by_side(candidates, _ROUNDS)


@contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except torch.cuda.OutOfMemoryError:
        raise MemoryError from None
