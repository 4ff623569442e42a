"""How long each candidate takes, in nanoseconds.

Tiles are computed in rounds. A round lasts as long as the slowest of the matrix units, the copy engine, the cache
and memory need for it, and then for its epilogue, unless another team hides that. The overheads were measured on
an H100. Arrays have a row for each candidate and a column for each value of M.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tileroller.passes.fix_up import fan_in
from tileroller.passes.plan import PANEL_BYTES
from tileroller.targets import Target
from tileroller.tuning.candidates import ROWS, Candidate, Traits

Array = NDArray[Any]
_BOTH = (0, 1)


class Sizes(NamedTuple):
    m: Array
    n: int
    k: int
    batch: int


_START = 1800  # from the launch to the first operands
_STEP = 110  # the least for a turn round the ring
_CLOSE = 0.07  # what two equal limits lose
_POWER = 0.0012  # for each byte that a busy chip loads: its clock is held down by the power that it draws
_OUTSIDE_ROW = 3.3  # zeros for a row outside the tensor take this many times as long as fetching one
_REREAD = 0.1  # of what neighbouring tiles share, the part that the second fetches from memory again
_CLUSTER, _IN_STEP = 150, 0.02  # to start and to end one; and the part of each turn that it loses waiting
_BLOCK = 60  # to hand one block of the result to the engine
_ELEMENT, _OPERATION, _RAGGED_ELEMENT = 0.02, 0.0052, 0.08  # in an epilogue that two consumers share
_UNHIDDEN, _BESIDE = 0.3, 2.0  # of an epilogue, the part that holds the other team up; and how much longer it takes
_MEETING, _FIX_UP_BYTE = 1700, 0.009  # at each level of Stream-K's tree
_DECODING, _DECODING_COLUMN, _FEW_DECODERS = 1.9, 0.008, 0.5  # for 64 rows of one k


def estimate(traits: Traits, target: Target, options: Sequence[Candidate], sizes: Sizes) -> Array:
    c: Any = Candidate(*np.array(options, np.float32).T[:, :, None])
    loop, units = _Loop(traits, target, c, sizes), target.compute_units
    tiles, steps, epilogue = loop.tiles, loop.steps, _epilogue(traits, c)
    rounds, whole = _up(tiles, units), np.floor(tiles / units)

    step = loop.step(tiles / rounds)
    hidden = np.maximum(steps * step + _UNHIDDEN * epilogue, (steps * step + _BESIDE * epilogue) / 2)
    times = steps * step + epilogue + (rounds - 1) * np.where(c.teams > 1, hidden, steps * step + epilogue)

    rest = tiles - whole * units
    pieces = np.minimum(np.floor(units / np.maximum(rest, 1)), steps)
    last = _up(steps, pieces) * loop.step(rest * pieces) + _fix_up(traits, c, pieces) + epilogue
    split = whole * (steps * loop.step(units) + epilogue) + (rest > 0) * last
    streamed = _up(tiles * steps, units) * loop.step(units, apart=True) + rounds * epilogue
    streamed += 1.5 * _fix_up(traits, c, _up(units, tiles) + 1)
    times = np.where(c.splits, split + _MEETING / 4, np.where(c.streams, streamed, times))

    edges = np.maximum(rounds / np.minimum(*loop.counts), 1)  # that the unluckiest workgroup has
    edges *= np.where(c.splits + c.streams, np.minimum(tiles / units, 1), 1)
    total: Array = times + np.maximum(loop.at_edge - step, 0) * steps * edges + _START + _CLUSTER * (c.cluster - 1)
    return total


class _Loop:
    """The loop over K. Pairs are for m and n."""

    def __init__(self, traits: Traits, target: Target, c: Any, sizes: Sizes) -> None:
        assert target.speeds is not None
        speeds, extents = target.speeds, (sizes.m.astype(np.float32), np.float32(sizes.n))
        tile = np.where(c.swapped, c.columns, c.rows), np.where(c.swapped, c.rows, c.columns)
        paired = np.where(tile[1] >= tile[0], c.cluster, 1), np.where(tile[1] >= tile[0], 1, c.cluster)
        self.counts = [_up(extents[i], tile[i] * paired[i]) * paired[i] for i in _BOTH]
        self.tiles, self.steps = sizes.batch * self.counts[0] * self.counts[1], _up(np.float32(sizes.k), c.depth)

        row_bytes = [traits.operands[i] * traits.element_bytes[i] * c.depth for i in _BOTH]  # in one turn
        row_time = [row_bytes[i] / speeds.copy_bytes * _narrowness(traits, c, i) for i in _BOTH]
        outside = [np.minimum(self.counts[i] * tile[i] - extents[i], tile[i]) * row_time[i] for i in _BOTH]
        copying = tile[0] * row_time[0] + tile[1] * row_time[1]
        self.at_edge = copying + (_OUTSIDE_ROW - 1) * np.maximum(*outside)
        self._own = _slowest(_multiplying(traits, speeds.products, c), np.maximum(copying, _STEP))
        self._own *= 1 + _IN_STEP * (c.cluster - 1)

        # What follows is for each workgroup that is active.
        loaded = [np.minimum(tile[i], extents[i]) * row_bytes[i] for i in _BOTH]
        self._power = _POWER * (loaded[0] + loaded[1]) / target.compute_units
        self._cache = (loaded[0] / paired[1] + loaded[1] / paired[0]) / speeds.cache_bytes
        stored = [sizes.batch * extents[i] * row_bytes[i] / self.tiles for i in _BOTH]
        larger, readers = (
            np.maximum(*stored),
            np.where(stored[1] > stored[0], *(self.counts[i] / paired[i] for i in _BOTH)),
        )
        written = sizes.batch * extents[0] * extents[1] * traits.result_bytes / (self.tiles * self.steps)
        self._memory = (stored[0] + stored[1] + written + _REREAD * larger * (readers > 1)) / speeds.memory_bytes
        self._memory_apart = self._memory + larger * (readers - 1) / speeds.memory_bytes

    def step(self, active: Array | int, *, apart: bool = False) -> Array:
        """One turn round the ring. Workgroups that are far `apart` along K find nothing in the cache."""
        supply = active * np.maximum(self._cache, self._memory_apart if apart else self._memory)
        return _slowest(self._own + active * self._power, supply)


def _slowest(a: Array, b: Array) -> Array:
    """Limits overlap less than perfectly where they are close."""
    larger = np.maximum(a, b)
    return larger + _CLOSE * np.square(np.square(np.minimum(a, b) / larger)) * larger


def _up(a: Any, b: Any) -> Array:
    return np.asarray(np.ceil(a / b))


def _narrowness(traits: Traits, c: Any, side: int) -> Array | int:
    """The engine takes as long for a short row as for a whole panel's. Across k, rows must divide an instruction."""
    if traits.runs_along_k[side]:
        return 1
    panel = int(PANEL_BYTES / traits.element_bytes[side])
    return np.where(c.swapped == side, 1, panel / np.gcd(c.columns.astype(int), panel)).astype(np.float32)


def _multiplying(traits: Traits, products: float, c: Any) -> Array:
    """One turn. A narrow instruction waits for LDS, and a wide one reads less of it."""
    columns = np.maximum(c.columns, (ROWS + c.columns) / 2) + 3
    each = ROWS * columns / products * 16 / traits.depth
    if traits.decoded is not None:
        decoding = _DECODING + _DECODING_COLUMN * c.columns + _FEW_DECODERS * (c.waves * c.k_waves < 4)
        each = np.maximum(1.03 * each, decoding * max(2 * traits.element_bytes[traits.decoded], 1) ** 0.5)
    alone = 1 + 0.45 * traits.promotes * (c.waves == 1)  # nothing overlaps with its promotions
    return traits.products * c.rows / ROWS * c.depth * each * alone  # type: ignore[no-any-return]


def _epilogue(traits: Traits, c: Any) -> Array:
    blocks = c.rows / c.waves / ROWS * c.columns / np.gcd(c.columns.astype(int), PANEL_BYTES // traits.widest_result)
    each = _ELEMENT + _OPERATION * traits.work + _RAGGED_ELEMENT * traits.is_ragged
    slowed = 2 / np.minimum(c.waves, 2)
    return (_BLOCK * blocks + c.rows * c.columns * each * slowed + 300 * (c.k_waves > 1)).astype(np.float32)  # type: ignore[no-any-return]


def _fix_up(traits: Traits, c: Any, pieces: Array) -> Array:
    words = traits.products * c.rows * c.columns
    in_lane = words / (c.waves * 2 * ROWS)
    width = np.array([[fan_in(int(count))] for count in in_lane[:, 0]], np.float32)
    levels = np.ceil(np.log2(pieces) / np.log2(width) - 1e-3)
    return levels * (_MEETING + _FIX_UP_BYTE * 4 * words * np.minimum(width, pieces))  # type: ignore[no-any-return]
