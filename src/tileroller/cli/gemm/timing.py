"""Timing a product on the local GPU."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from math import prod
from statistics import median
from typing import Any

from tileroller.cli.gemm.inputs import filled
from tileroller.cli.gemm.problem import GemmProblem


def launch_times(problem: GemmProblem, kernel: Callable[..., Any]) -> list[int]:
    """Nanoseconds for one launch, from each sample. A sample is replayed as a graph, so that Python is not timed."""
    from tileroller.autotune.timing import Sample  # these need PyTorch
    from tileroller.runtime.pytorch import upload

    settings, inputs = problem.settings, [filled(problem, name) for name in "ABC"]
    size = sum(prod(x.matrix.shape) * x.matrix.dtype.bits // 8 for x in inputs)
    copies = min(max(-(-settings["rotating_buff_size"] // max(size, 1)), 1), settings["numInner"])
    sets, d = [[x.argument(upload) for x in inputs] for _ in range(copies)], filled(problem, "D").argument(upload)

    launches = [partial(problem.call, kernel, a, b, c, d) for a, b, c in sets]
    for launch in islice(cycle(launches), max(settings["numWarmUp"], 1)):  # the first one loads the kernel
        launch()
    sample = Sample(launches, settings["numInner"])
    return [round(1000 * sample.time_rested()) for _ in range(settings["numOuter"])]


def summary(problem: GemmProblem, times: list[int]) -> str:
    middle = max(median(times), 1)
    spread = f"the median of {len(times)} samples, from {min(times) / 1000:.1f} to {max(times) / 1000:.1f}"
    tflops = 2 * prod(problem.sizes) / middle / 1000
    return f"time       {middle / 1000:.1f} µs, {spread}\nspeed      {tflops:.1f} TFLOPS"
