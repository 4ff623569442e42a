"""Keeping to a few dozen kernels while M varies, as it does from one call of a layer to the next.

M is rounded up to a rung of a ladder. For given N and K, a menu is chosen that loses least over all the rungs, and each
rung takes the best on the menu. So a new M costs one look into a table.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

MENU_LENGTH = 40
_LADDER = (
    *range(8, 32, 8),
    *range(32, 320, 16),
    *range(320, 1024, 32),
    *range(1024, 4096, 64),
    *range(4096, 8192 + 1, 128),
)
_RUNGS_TO_DOUBLE = 32  # above the ladder
_USUAL_WEIGHT = 4  # of a power of two
_LARGE_LOSS = 0.05  # which counts double
_WORTH_A_KERNEL = 0.015  # what it must gain, summed over the rungs

Times = NDArray[Any]  # for each candidate, its time at each M
Estimate = Callable[[NDArray[Any]], Times]


def rung(m: int) -> int:
    """All that the choice of a product's schedule knows of M."""
    if m <= _LADDER[-1]:
        return int(_LADDER[bisect_left(_LADDER, m)])
    step = (1 << (m - 1).bit_length()) // (2 * _RUNGS_TO_DOUBLE)
    return -(-m // step) * step


class Menu:
    def __init__(self, estimate: Estimate) -> None:
        times = estimate(np.array(_LADDER))
        self._estimate, self._entries = estimate, np.array(_least_loss(times))
        self._best = dict(zip(_LADDER, self._entries[times[self._entries].argmin(0)].tolist(), strict=True))

    def ranking(self, m: int) -> Iterator[int]:
        """The best on the menu, and then all others, best first."""
        if (rows := rung(m)) not in self._best:
            self._best[rows] = int(self._entries[self._times(rows)[self._entries].argmin()])
        yield (first := self._best[rows])
        yield from (number for number in np.argsort(self._times(rows), kind="stable").tolist() if number != first)

    def _times(self, rows: int) -> Times:
        return self._estimate(np.array([rows]))[:, 0]


def _least_loss(times: Times) -> list[int]:
    useful = np.unique(np.argsort(times, 0, kind="stable")[:3])
    losses = times[useful] / times.min(0) - 1
    losses *= (1 + losses / _LARGE_LOSS) * np.where(np.bitwise_count(_LADDER) == 1, _USUAL_WEIGHT, 1)

    def best_beside(others: list[int]) -> tuple[int, float]:
        """And what it gains."""
        before = losses[others].min(0, initial=losses.max() + 1)
        gains = np.maximum(before - losses, 0).sum(1)
        return int(gains.argmax()), gains.max()

    chosen: list[int] = []
    for _ in range(2 * MENU_LENGTH):
        entry, gain = best_beside(chosen)
        if gain < _WORTH_A_KERNEL:
            break
        chosen.append(entry)
    while len(chosen) > 1:  # the first were compromises, which later ones may have made needless
        order = np.argsort(own := losses[chosen], 0, kind="stable")[:2]
        least, second = np.take_along_axis(own, order, 0)
        worth = np.bincount(order[0], second - least, len(chosen))
        if len(chosen) <= MENU_LENGTH and worth.min() >= _WORTH_A_KERNEL:
            break
        del chosen[worth.argmin()]
    return list(useful[chosen].tolist())
