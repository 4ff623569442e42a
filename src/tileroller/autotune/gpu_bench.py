"""Measuring on a GPU, through PyTorch."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from tileroller.autotune.bench import Crashed, Run
from tileroller.autotune.buffers import POISON
from tileroller.autotune.timing import side_by_side
from tileroller.runtime.pytorch import TorchGpu
from tileroller.schedule import Schedule


class GpuBench:
    def __init__(self, gpu: TorchGpu) -> None:
        self.device, self.name = gpu, gpu.driver.properties(gpu.ordinal).name
        self.cache_bytes: int = torch.cuda.get_device_properties(gpu.ordinal).L2_cache_size

    def upload(self, data: NDArray[np.uint8]) -> tuple[torch.Tensor, int]:
        array = torch.from_numpy(data).cuda(self.device.ordinal)
        return array, array.data_ptr()

    def run(self, launch: Run, results: Sequence[torch.Tensor]) -> list[NDArray[np.uint8]]:
        with torch.cuda.device(self.device.ordinal):
            for result in results:
                result.fill_(POISON)
            torch.cuda.synchronize()
            launch()
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                raise Crashed(str(error).splitlines()[0]) from None
            return [result.cpu().numpy() for result in results]

    def times(self, candidates: dict[Schedule, list[Run]], rounds: int) -> dict[Schedule, float]:
        with torch.cuda.device(self.device.ordinal):
            return side_by_side(candidates, rounds)
