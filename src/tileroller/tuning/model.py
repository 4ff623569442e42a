"""How long each candidate takes, in nanoseconds.

Tiles are computed in rounds. A round lasts as long as the slowest of the matrix units, the copy engine, the cache
and memory need for it, and then for its epilogue, unless another team hides that. The overheads were fitted to
the times of some 800 kernels and shapes on an H100.

Arrays have a row for each candidate and a column for each value of M.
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


# The loop over K
_START = 1800  # from the launch to the first operands
_STEP = 87  # the least for a turn round the ring
_CLOSE = 0.2  # what two equal limits lose
_BUSY, _POWER = 0.21, 0.00015  # what the clock loses when all compute units draw power, and for each byte they load
_REREAD, _UNEVEN = 0.23, 0.22  # what memory loses on an operand that many read, and when few workgroups read at all
_SETTING_OUT, _ODD_WIDTH = 4.1, 0.047  # columns that an instruction loses, and more if its width is no multiple of 16
_CLIPPED = 2.1  # how much longer the engine takes for a row that ends in zeros
_CLUSTER, _IN_STEP = 410, 0.01  # to start and to end one, and the part of each turn that it loses waiting
_DECODING, _DECODING_COLUMN, _FEW_DECODERS = 1.5, 0.0092, 0.091  # for 64 rows of one k

# An epilogue that two consumers share
_BLOCK = 62  # to hand one block of the result to the engine
_OPERATION, _RAGGED_ELEMENT = 0.0049, 0.08  # for each element, and if the lanes must store it
_SUMMING = 1600  # where waves share out K
_SWAPPED_RANDOM = 2.4  # how much longer it takes to draw random words with the operands swapped
_UNHIDDEN, _UNHIDDEN_RANDOM = 0.15, 1.1  # how far it holds the other team up, and how much further those words do

# Stream-K
_STREAMING = 330  # to find a workgroup's pieces
_MEETING, _RECEIVED_BYTE = 1900, 0.0048  # at each level of the tree
_SENT_BYTE = 0.00046  # of all the chip's partial sums
_TWO_ENDS = 1.1  # fix-ups, where a workgroup's share starts and ends inside tiles


def estimate(traits: Traits, target: Target, options: Sequence[Candidate], sizes: Sizes) -> Array:
    c: Any = Candidate(*np.array(options, np.float32).T[:, :, None])
    loop, units = _Loop(traits, target, c, sizes), target.compute_units
    tiles, steps, (epilogue, drawing) = loop.tiles, loop.steps, _epilogue(traits, c)
    rounds, whole = _up(tiles, units), np.floor(tiles / units)

    step = loop.step(tiles / rounds)
    hidden = steps * step + _UNHIDDEN * epilogue + _UNHIDDEN_RANDOM * drawing
    times = steps * step + epilogue + (rounds - 1) * np.where(c.teams > 1, hidden, steps * step + epilogue)

    rest = tiles - whole * units
    pieces = np.minimum(np.floor(units / np.maximum(rest, 1)), steps)
    last = _up(steps, pieces) * loop.step(rest * pieces) + _fix_up(traits, c, pieces, rest * pieces) + epilogue
    split = whole * (steps * loop.step(units) + epilogue) + (rest > 0) * last
    streamed = _up(tiles * steps, units) * loop.step(units, apart=True) + rounds * epilogue
    streamed += _TWO_ENDS * _fix_up(traits, c, _up(units, tiles) + 1, units + np.minimum(tiles, units))
    times = np.where(c.splits + c.streams, np.where(c.splits, split, streamed) + _STREAMING, times)
    total: Array = times + _START + _CLUSTER * (c.cluster - 1)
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
        loaded = [np.minimum(tile[i], extents[i]) * row_bytes[i] for i in _BOTH]
        copying = sum(loaded[i] * _narrowness(traits, c, i, extents[i]) for i in _BOTH) / speeds.copy_bytes
        self._own = _slowest(_multiplying(traits, speeds.products, c), np.maximum(copying, _STEP))
        self._own *= 1 + _IN_STEP * (c.cluster - 1)

        # What follows is for each workgroup that is active.
        self._power = (_BUSY * self._own + _POWER * (loaded[0] + loaded[1])) / target.compute_units
        self._cache = (loaded[0] / paired[1] + loaded[1] / paired[0]) / speeds.cache_bytes
        stored = [sizes.batch * extents[i] * row_bytes[i] / self.tiles for i in _BOTH]
        readers = [self.counts[1 - i] / paired[1 - i] for i in _BOTH]
        written = sizes.batch * extents[0] * extents[1] * traits.result_bytes / (self.tiles * self.steps)
        read = sum(stored[i] * (1 + _REREAD * (1 - 1 / readers[i])) for i in _BOTH)
        self._memory = (read + written) / speeds.memory_bytes
        again = np.where(stored[1] > stored[0], *(stored[i] * (readers[i] - 1) for i in (1, 0)))
        self._memory_apart = self._memory + again / speeds.memory_bytes
        self._units, self._uneven = target.compute_units, _UNEVEN * (c.cluster == 1)

    def step(self, active: Array | int, *, apart: bool = False) -> Array:
        """One turn round the ring. Workgroups that are far `apart` along K find nothing in the cache."""
        memory = (self._memory_apart if apart else self._memory) * (1 + self._uneven * (1 - active / self._units))
        supply = active * _slowest(self._cache, memory)
        return _slowest(self._own + active * self._power, supply)


def _slowest(a: Array, b: Array) -> Array:
    """Limits overlap less than perfectly where they are close."""
    larger = np.maximum(a, b)
    return larger + _CLOSE * np.square(np.square(np.minimum(a, b) / larger)) * larger


def _up(a: Any, b: Any) -> Array:
    return np.asarray(np.ceil(a / b))


def _narrowness(traits: Traits, c: Any, side: int, extent: Any) -> Array | int:
    """The engine takes as long for a short row as for a whole panel's. Across k, rows must divide an instruction."""
    if traits.runs_along_k[side]:
        return 1
    panel = int(PANEL_BYTES / traits.element_bytes[side])
    width = np.where(c.swapped == side, panel, np.gcd(c.columns.astype(int), panel))
    return np.where(extent < width, _CLIPPED * panel / extent, panel / width).astype(np.float32)


def _multiplying(traits: Traits, products: float, c: Any) -> Array:
    """One turn. A narrow instruction waits for LDS, and a wide one reads less of it."""
    columns = np.maximum(c.columns, (ROWS + c.columns) / 2) + _SETTING_OUT
    each = ROWS * columns / products * 16 / traits.depth * (1 + _ODD_WIDTH * (c.columns % 16 > 0))
    if traits.decoded is not None:
        decoding = _DECODING + _DECODING_COLUMN * c.columns + _FEW_DECODERS * (c.waves * c.k_waves < 4)
        each = np.maximum(1.03 * each, decoding * max(2 * traits.element_bytes[traits.decoded], 1) ** 0.5)
    alone = 1 + 0.45 * traits.promotes * (c.waves == 1)  # nothing overlaps with its promotions
    return traits.products * c.rows / ROWS * c.depth * each * alone  # type: ignore[no-any-return]


def _epilogue(traits: Traits, c: Any) -> tuple[Array, Array]:
    """All of it, and the part that draws random numbers."""
    blocks = c.rows / c.waves / ROWS * c.columns / np.gcd(c.columns.astype(int), PANEL_BYTES // traits.widest_result)
    elements = c.rows * c.columns * 2 / np.minimum(c.waves, 2)
    each = _OPERATION * traits.work + _RAGGED_ELEMENT * traits.is_ragged
    drawing = elements * _OPERATION * traits.random_work * np.where(c.swapped, _SWAPPED_RANDOM, 1)
    return (_BLOCK * blocks + elements * each + drawing + _SUMMING * (c.k_waves > 1)).astype(np.float32), drawing


def _fix_up(traits: Traits, c: Any, pieces: Array, senders: Array) -> Array:
    words = traits.products * c.rows * c.columns
    in_lane = words / (c.waves * 2 * ROWS)
    width = np.array([[fan_in(int(count))] for count in in_lane[:, 0]], np.float32)
    levels, size = np.ceil(np.log2(pieces) / np.log2(width) - 1e-3), 4 * words * c.k_waves
    received = (width - 1) * np.maximum(levels - 1, 0) + np.ceil(pieces / width ** np.maximum(levels - 1, 0)) - 1
    return np.asarray(levels * _MEETING + size * (_RECEIVED_BYTE * received + _SENT_BYTE * senders * (pieces > 1)))
