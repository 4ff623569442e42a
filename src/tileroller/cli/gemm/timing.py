"""Timing a product on the local GPU."""

from collections.abc import Callable
from itertools import cycle, islice
from math import prod
from statistics import median
from typing import Any

from tileroller.cli.gemm.inputs import filled
from tileroller.cli.gemm.problem import GemmProblem


def launch_times(problem: GemmProblem, kernel: Callable[..., Any]) -> list[int]:
    """Nanoseconds for one launch, from each sample. A sample is replayed as a graph, so that Python is not timed."""
    import torch

    from tileroller.runtime.pytorch import upload

    settings, inputs = problem.settings, [filled(problem, name) for name in "ABC"]
    size = sum(prod(x.matrix.shape) * x.matrix.dtype.bits // 8 for x in inputs)
    copies = min(max(-(-settings["rotating_buff_size"] // max(size, 1)), 1), settings["numInner"])
    sets, d = [[x.argument(upload) for x in inputs] for _ in range(copies)], filled(problem, "D").argument(upload)

    def launch(count: int) -> None:
        for a, b, c in islice(cycle(sets), count):
            problem.call(kernel, a, b, c, d)

    launch(max(settings["numWarmUp"], 1))  # the first one loads the kernel
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        launch(settings["numInner"])
    times = []
    for _ in range(settings["numOuter"]):
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()  # keeps the GPU busy while the timed one is queued
        before.record()
        graph.replay()
        after.record()
        after.synchronize()
        times.append(round(before.elapsed_time(after) * 1e6 / settings["numInner"]))
    return times


def summary(problem: GemmProblem, times: list[int]) -> str:
    middle = max(median(times), 1)
    spread = f"the median of {len(times)} samples, from {min(times) / 1000:.1f} to {max(times) / 1000:.1f}"
    tflops = 2 * prod(problem.sizes) / middle / 1000
    return f"time       {middle / 1000:.1f} µs, {spread}\nspeed      {tflops:.1f} TFLOPS"
