"""Running a product once, on the local GPU or else on the emulator."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from math import prod
from typing import Any

import numpy as np

from tileroller.cli.gemm.bounds import Part, Tally, compare
from tileroller.cli.gemm.inputs import Filled, filled
from tileroller.cli.gemm.problem import GemmProblem
from tileroller.errors import Error
from tileroller.runtime.device import Device
from tileroller.runtime.emulated import Emulator
from tileroller.schedule import Schedule

Run = Callable[[Device], Callable[..., Any]]  # gives the kernel as it is called on a device

_EMULATED_PRODUCTS = 2**28  # multiplications: about ten seconds' worth
_KEPT_MULTIPLE = 512  # a size that changes by this stays in its alignment class
_PANEL = 2048  # rows and columns of D to check at a time


@dataclass(frozen=True)
class Verdict:
    device: str
    tally: Tally
    extent: str = ""  # what was run, if not the whole problem

    def __str__(self) -> str:
        tally = self.tally
        outcome = f"WRONG in {tally.wrong} of" if tally.wrong else "correct in all"
        error = f"the largest error is {tally.worst:.2g} of its bound"
        lines = [f"device     {self.device}", f"verdict    {outcome} {tally.checked} elements{self.extent}; {error}"]
        if tally.wrong:
            lines.append(f"first      {tally.first_wrong}")
        return "\n".join(lines)


def local_gpu(ordinal: int) -> Device | None:
    if not find_spec("torch"):
        return None
    import torch

    from tileroller.runtime.pytorch import current_gpu

    if not torch.cuda.is_available():
        return None
    if ordinal >= torch.cuda.device_count():
        raise Error(f"device is {ordinal}, and the GPUs are numbered up to {torch.cuda.device_count() - 1}")
    torch.cuda.set_device(ordinal)
    return current_gpu()


def on_gpu(problem: GemmProblem, run: Run, gpu: Device) -> Verdict:
    from tileroller.runtime.pytorch import download, upload

    a, b, c, d = (filled(problem, name) for name in "ABCD")
    stored = upload(d.elements)
    problem.call(run(gpu), a.argument(upload), b.argument(upload), c.argument(upload), d.matrix.argument(stored))
    return Verdict(str(gpu), compare(problem, (a, b, c, replace(d, elements=download(stored))), _panels(problem)))


def on_emulator(problem: GemmProblem, run: Run, schedule: Schedule) -> Verdict:
    """Of a large problem only some workgroups run, spread from the first to the last.

    Those of a persistent kernel share their tiles, so the same kernel runs whole on a smaller problem instead.
    """
    asked, problem = problem, _reduced(problem) if schedule.persistent else problem
    matrices = [filled(problem, name) for name in "ABCD"]
    grid, chosen = 0, []

    def sample(workgroups: int) -> list[int]:
        nonlocal grid, chosen
        count = min(max(workgroups * _EMULATED_PRODUCTS // _work(problem.sizes), 2), workgroups)
        grid, chosen = workgroups, [i * (workgroups - 1) // max(count - 1, 1) for i in range(count)]
        return chosen

    problem.call(run(Emulator(None if schedule.persistent else sample)), *(matrix.argument() for matrix in matrices))
    if len(chosen) == grid:
        extent = "" if problem is asked else f" of the smaller problem {'×'.join(map(str, problem.sizes))}"
        return Verdict("emulator", compare(problem, matrices, _panels(problem)), extent)
    height, width, *_ = schedule.tile or ()
    tiles = _written_tiles(matrices[-1], height, width)
    tally = compare(problem, matrices, tiles)
    if (missing := (len(chosen) - len(tiles)) * height * width) > 0:
        tally += Tally(missing, missing, np.inf, np.inf, first_wrong="a workgroup has written nothing")
    return Verdict("emulator", tally, f" of a sample of {len(chosen)} workgroups out of {grid}")


def _work(sizes: tuple[int, int, int]) -> int:
    """An element of the result costs about as much as 64 steps of its sum."""
    return max(prod(sizes[:2]) * max(sizes[2], 64), 1)


def _reduced(problem: GemmProblem) -> GemmProblem:
    while _work(problem.sizes) > _EMULATED_PRODUCTS and max(problem.sizes) > _KEPT_MULTIPLE:
        axis = max("MNK", key=problem.settings.__getitem__)
        size = problem.settings[axis]
        cut = max(size // (2 * _KEPT_MULTIPLE), 1) * _KEPT_MULTIPLE
        problem = replace(problem, settings=problem.settings | {axis: size - cut})
    return problem


def _panels(problem: GemmProblem) -> list[Part]:
    m, n, _ = problem.sizes
    return [(slice(i, i + _PANEL), slice(j, j + _PANEL)) for i in range(0, m, _PANEL) for j in range(0, n, _PANEL)]


def _written_tiles(d: Filled, height: int, width: int) -> list[Part]:
    corners = np.unique(np.argwhere(~np.isnan(d.elements.T)) // (height, width), axis=0) * (height, width)
    return [(slice(row, row + height), slice(column, column + width)) for row, column in corners]
