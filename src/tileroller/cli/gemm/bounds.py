"""Judging each element of a result against float64.

An element may be off by one rounding to D's type and by what its sum can lose. No partial sum is taken to reach
beyond the whole sum plus four times the root of the sum of the terms' squares.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tileroller.cli.gemm.inputs import Filled
from tileroller.cli.gemm.problem import GemmProblem
from tileroller.cli.gemm.translation import accumulation
from tileroller.numerics.types import as_dtype

Part = tuple[slice, slice]
_ALL = slice(None)
_F32_ROUNDOFF = 2.0**-23  # twice the usual, since matrix units may truncate
_SHORT_SUMS = 2.0**-8  # for tf32, and for a matrix unit that adds up fp8 in 14 bits


@dataclass(frozen=True)
class Tally:
    checked: int = 0
    wrong: int = 0
    worst: float = 0  # error over bound
    squared_error: float = 0
    squared_norm: float = 0
    first_wrong: str = ""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.checked + other.checked,
            self.wrong + other.wrong,
            max(self.worst, other.worst),
            self.squared_error + other.squared_error,
            self.squared_norm + other.squared_norm,
            self.first_wrong or other.first_wrong,
        )

    @property
    def relative_norm(self) -> float:
        """What rocRoller judges by. Here it is only reported."""
        return float(np.sqrt(self.squared_error / (self.squared_norm or 1)))


def compare(problem: GemmProblem, matrices: Sequence[Filled], parts: Iterable[Part]) -> Tally:
    """`matrices` are A, B, C and the result."""
    with np.errstate(all="ignore"):
        return sum((_compare(problem, matrices, *part) for part in parts), Tally())


def _compare(problem: GemmProblem, matrices: Sequence[Filled], rows: slice, columns: slice) -> Tally:
    a, b, c, d = matrices
    (alpha, beta), stored = problem.factors, d.matrix.dtype
    left, right = a.values(rows, _ALL), b.values(_ALL, columns)
    product, added = alpha * (left @ right), beta * c.values(rows, columns)
    reach = abs(product) + 4 * abs(alpha) * np.sqrt(np.square(left) @ np.square(right))
    summing = _summing_roundoff(problem) * reach + 2 * _F32_ROUNDOFF * (abs(product) + abs(added))
    expected, got = (np.clip(x, -stored.largest, stored.largest) for x in (product + added, d.values(rows, columns)))
    rounding = 2.0 ** -(stored.mantissa_bits + 1) * np.maximum(abs(expected) + summing, 2.0**stored.least_exponent)
    ratios = np.nan_to_num(abs(got - expected) / (summing + rounding), nan=np.inf, posinf=np.inf)
    wrong, first = np.argwhere(ratios > 1), ""
    for i, j in wrong[:1]:
        first = f"D[{rows.start + i}, {columns.start + j}] is {got[i, j]:.7g}, and should be {expected[i, j]:.7g}"
    error, norm = (float(np.square(x).sum()) for x in (got - expected, expected))
    return Tally(ratios.size, len(wrong), float(ratios.max(initial=0)), error, norm, first)


def _summing_roundoff(problem: GemmProblem) -> float:
    """For sums in f32 the worst case, in any order. For narrow ones that would pass anything, so errors cancel."""
    depth, kind = problem.sizes[2], accumulation(problem.settings, problem.target)
    if kind in ("f16", "bf16"):
        return 2.0 ** -(as_dtype(kind).mantissa_bits + 1) * float(np.sqrt(depth / 8 + 4))
    types = {problem.matrix(name).dtype for name in "AB"}
    is_short = any(row.sums_narrowly and set(row.inputs) == types for row in problem.target.instructions)
    return (depth + 2) * _F32_ROUNDOFF + _SHORT_SUMS * (is_short or kind == "tf32")
