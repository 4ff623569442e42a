"""Keeping to a few dozen kernels while M varies, as it does from one call of a layer to the next.

For given N and K, a menu is chosen that loses least over some hundreds of M. The best on the menu is then found for
every multiple of 16, since a tile may be any such multiple high. So a new M costs one look into a table.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MENU_LENGTH = 40
_TALLEST = 8192  # of the table
_SHORT = 256  # up to which the engine's speed on a transposed operand depends on each vector
_HEIGHTS = (*range(8, _SHORT, 8), *range(_SHORT, _TALLEST + 1, 16))
# Steps that are odd multiples of 16 favour no height of tile.
_SAMPLES = (*(m for m in _HEIGHTS if m < 2048), *range(2048, 4096, 48), *range(4096, _TALLEST, 112), _TALLEST)
_RUNGS_TO_DOUBLE = 32
_USUAL_WEIGHT = 4  # of a power of two
_LARGE_LOSS = 0.05  # which counts double
_WORTH_A_KERNEL = 0.015  # what it must gain, summed over the samples

Times = NDArray[Any]  # for each candidate, its time at each M
Estimate = Callable[[Sequence[int], NDArray[Any]], Times]  # for the candidates with these numbers, at these M


def rung(m: int) -> int:
    """M, rounded up by a few percent."""
    step = 8 if m < 32 else max((1 << (m - 1).bit_length()) // (2 * _RUNGS_TO_DOUBLE), 16)
    return -(-m // step) * step


def height(m: int) -> int:
    """All that a menu knows of M."""
    return _HEIGHTS[bisect_left(_HEIGHTS, m)] if m <= _TALLEST else rung(m)


class Menu:
    def __init__(self, estimate: Estimate, count: int) -> None:
        self._estimate, self._all = estimate, range(count)
        self._entries = _least_loss(estimate(self._all, np.array(_SAMPLES)))
        self._best = self._best_at(_HEIGHTS)

    def best(self, m: int) -> int:
        if (rows := height(m)) not in self._best:
            self._best |= self._best_at([rows])
        return self._best[rows]

    def ranking(self, m: int) -> Iterator[int]:
        """The best on the menu, and then all others, best first."""
        yield (first := self.best(m))
        times = self._estimate(self._all, np.array([height(m)]))[:, 0]
        yield from (number for number in np.argsort(times, kind="stable").tolist() if number != first)

    def _best_at(self, heights: Sequence[int]) -> dict[int, int]:
        places = self._estimate(self._entries, np.array(heights)).argmin(0)
        return {rows: self._entries[place] for rows, place in zip(heights, places.tolist(), strict=True)}


def _least_loss(times: Times) -> list[int]:
    useful = np.unique(np.argsort(times, 0, kind="stable")[:3])
    losses = times[useful] / times.min(0) - 1
    losses *= (1 + losses / _LARGE_LOSS) * np.where(np.bitwise_count(_SAMPLES) == 1, _USUAL_WEIGHT, 1)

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
