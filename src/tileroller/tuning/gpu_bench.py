"""Measuring on a GPU, through PyTorch.

After some 50 ms of load a GPU lowers its clock, so whoever runs first looks faster. Each sample here is about 1 ms
of launches, replayed as a graph after 20 ms of rest, and the candidates take shuffled turns.
"""

import random
import time
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tileroller.runtime.pytorch import TorchGpu
from tileroller.schedule import Schedule
from tileroller.tuning.bench import Crashed, Launch
from tileroller.tuning.buffers import POISON

_REST_SECONDS = 0.02
_SAMPLE_MICROSECONDS = 1000
_SPIN_CYCLES = 1_000_000  # keeps the GPU busy until the replay is queued, so that its launch is not timed


class GpuBench:
    def __init__(self, gpu: TorchGpu) -> None:
        self.device, self.name = gpu, gpu.driver.properties(gpu.ordinal).name
        self.cache_bytes: int = torch.cuda.get_device_properties(gpu.ordinal).L2_cache_size

    def upload(self, data: NDArray[np.uint8]) -> tuple[Any, int]:
        array = torch.from_numpy(data).cuda(self.device.ordinal)
        return array, array.data_ptr()

    def run(self, launch: Launch, results: Sequence[Any]) -> list[NDArray[np.uint8]]:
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

    def times(self, candidates: dict[Schedule, list[Launch]], rounds: int) -> dict[Schedule, float]:
        with torch.cuda.device(self.device.ordinal):
            torch.cuda.empty_cache()  # of the scratch memory of earlier graphs, which no capture can free
            graphs = {schedule: _Graph.of_a_sample(launches) for schedule, launches in candidates.items()}
            samples: dict[Schedule, list[float]] = {schedule: [] for schedule in graphs}
            for _ in range(rounds):
                for schedule in random.Random().sample(list(graphs), len(graphs)):
                    samples[schedule].append(graphs[schedule].time())
        return {schedule: median(times) for schedule, times in samples.items()}


class _Graph:
    def __init__(self, launches: list[Launch], count: int) -> None:
        self._graph, self._count = torch.cuda.CUDAGraph(), count
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # torch.cuda.graph may collect garbage each time
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                for launch in islice(cycle(launches), count):
                    launch()
            finally:
                self._graph.capture_end()
        self._graph.replay()

    @staticmethod
    def of_a_sample(launches: list[Launch]) -> "_Graph":
        once = _Graph(launches, len(launches))
        repeats = round(_SAMPLE_MICROSECONDS / (once.time() * len(launches)))
        return _Graph(launches, repeats * len(launches)) if repeats > 1 else once

    def time(self) -> float:
        """Microseconds for each launch."""
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        time.sleep(_REST_SECONDS)
        torch.cuda._sleep(_SPIN_CYCLES)
        before.record()
        self._graph.replay()
        after.record()
        after.synchronize()
        return float(before.elapsed_time(after)) * 1000 / self._count
