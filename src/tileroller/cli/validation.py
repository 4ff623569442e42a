"""Running a product once and judging every element of it."""

from dataclasses import dataclass
from math import prod
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tileroller.api.kernel import run_on
from tileroller.cli.problem import GemmProblem, local_gpu
from tileroller.errors import Error
from tileroller.runtime.emulated import Emulator
from tileroller.targets import find_target

_SEED = 31415
_EMULATED_PRODUCTS = 2**28  # multiplications: about ten seconds' worth
_F32_ROUNDOFF = 2.0**-23  # twice the usual, since matrix units may truncate


@dataclass(frozen=True)
class Verdict:
    device: str
    checked: int
    wrong: int
    worst: float  # error over bound
    sample: str = ""

    def __str__(self) -> str:
        outcome = f"WRONG in {self.wrong} of" if self.wrong else "correct in all"
        summary = f"{outcome} {self.checked} elements{self.sample}; the largest error is {self.worst:.2g} of its bound"
        return f"device     {self.device}\nverdict    {summary}"


def validate(problem: GemmProblem) -> Verdict:
    a, b, c, d = arrays = [_array(problem, name) for name in "abcd"]
    d[...] = np.nan
    if find_target(problem.target).language == "amdgpu":
        return _emulate(problem, a, b, c, d)
    if (gpu := local_gpu()) is None:
        raise Error(f"validating for {problem.target} needs a GPU and PyTorch; AMD targets run on the emulator")
    from tileroller.runtime.pytorch import download, upload

    *inputs, out = map(upload, arrays)
    problem.kernel(*inputs, *problem.factors, None, out=out)
    return Verdict(str(gpu), d.size, *_compare(problem, a, b, c, download(out)))


def _array(problem: GemmProblem, name: str) -> NDArray[Any]:
    tensor = problem.tensor(name)
    values = 2 * np.random.default_rng([_SEED, ord(name)]).random(tensor.shape, np.float32) - 1
    return values.astype(tensor.dtype.numpy, order="C" if name in problem.row_major else "F")


def _emulate(problem: GemmProblem, a: NDArray[Any], b: NDArray[Any], c: NDArray[Any], d: NDArray[Any]) -> Verdict:
    """A large problem runs only some workgroups, spread from the first to the last."""
    grid, chosen = 0, []

    def sample(workgroups: int) -> list[int]:
        nonlocal grid, chosen
        count = min(max(workgroups * _EMULATED_PRODUCTS // max(prod(problem.sizes), 1), 2), workgroups)
        grid, chosen = workgroups, [i * (workgroups - 1) // max(count - 1, 1) for i in range(count)]
        return chosen

    run_on(Emulator(sample), problem.kernel, (a, b, c, *problem.factors, None), d)
    if len(chosen) == grid:
        return Verdict("emulator", d.size, *_compare(problem, a, b, c, d))
    height, width, *_ = problem.kernel.report.schedule.tile or ()
    corners = np.unique(np.argwhere(~np.isnan(d)) // (height, width), axis=0) * (height, width)
    tiles = [(slice(row, row + height), slice(column, column + width)) for row, column in corners]
    results = [_compare(problem, a[rows], b[:, columns], c[rows, columns], d[rows, columns]) for rows, columns in tiles]
    missing = max(len(chosen) - len(tiles), 0) * height * width
    checked, wrong = sum(d[tile].size for tile in tiles) + missing, sum(count for count, _ in results) + missing
    note = f" of a sample of {len(chosen)} workgroups out of {grid}"
    return Verdict("emulator", checked, wrong, max((worst for _, worst in results), default=np.inf), note)


def _compare(problem: GemmProblem, *arrays: NDArray[Any]) -> tuple[int, float]:
    """The bound allows one rounding to D's type, and the worst case of f32 sums in any order."""
    (a, b, c, d), (alpha, beta) = (array.astype(np.float64) for array in arrays), problem.factors
    expected = alpha * (a @ b) + beta * c
    magnitude = abs(alpha) * (abs(a) @ abs(b)) + abs(beta * c)
    stored = ml_dtypes.finfo(arrays[-1].dtype)  # type: ignore[no-untyped-call]
    summing = (a.shape[1] + 4) * _F32_ROUNDOFF * magnitude
    ratios = abs(d - expected) / (
        summing + float(stored.eps) / 2 * (abs(expected) + summing) + float(stored.smallest_subnormal)
    )
    return int(np.count_nonzero(~(ratios <= 1))), float(np.nan_to_num(ratios, nan=np.inf).max(initial=0))
