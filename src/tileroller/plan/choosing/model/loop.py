"""How long one turn of the loop over K takes."""

from typing import Any, NamedTuple

import numpy as np

from tileroller.plan.choosing.candidates import ROWS, Array, Traits
from tileroller.plan.choosing.model import engine
from tileroller.plan.choosing.model.fit import Fit
from tileroller.plan.plan import LARGEST_NEIGHBOURLY_AREA, PANEL_BYTES, SHORT_K

BOTH = (0, 1)
_WINDOW_USES = 9  # of each element


class Sizes(NamedTuple):
    """Numbers, or arrays of them."""

    m: Any
    n: Any
    k: Any
    batch: Any


class Loop:
    """Pairs are for m and n. Bytes and times are those of one workgroup in one turn."""

    def __init__(self, traits: Traits, fit: Fit, c: Any, sizes: Sizes) -> None:
        self._traits, self._fitted, self._c = traits, fit.constants, c
        self._all_units, self._batch = fit.units[0], np.float32(sizes.batch)
        self.extents = extents = np.float32(sizes.m), np.float32(sizes.n)
        self.tile = tile = np.where(c.swapped, c.columns, c.rows), np.where(c.swapped, c.rows, c.columns)
        cluster, self.doublings = (c.cluster_m, c.cluster_n), np.log2(c.cluster_m * c.cluster_n)
        self.units = np.array(fit.units, np.float32)[np.ceil(self.doublings).astype(int)]
        self.counts = counts = [up(extents[i], tile[i] * cluster[i]) * cluster[i] for i in BOTH]
        self.tiles, self.steps = self._batch * counts[0] * counts[1], up(np.float32(sizes.k), c.depth)
        self.in_a_row = counts[1] if traits.owns_rows else 1  # tiles that one workgroup takes together

        keeps_places = (self.doublings == 0) & (c.rows * c.columns <= LARGEST_NEIGHBOURLY_AREA) & (sizes.k > SHORT_K)
        self.merges = keeps_places & (counts[0] > 1) & (counts[1] > 1)
        self._row_bytes = [traits.operands[i] * traits.element_bytes[i] * c.depth for i in BOTH]
        loaded = [np.minimum(tile[i], extents[i]) * self._row_bytes[i] for i in BOTH]
        fetched = [loaded[i] / cluster[1 - i] for i in BOTH]
        self.straddling = [engine.straddling(traits, i, extents[i], sizes.k) for i in BOTH]

        fitted = self._fitted
        self._widths = [engine.box_width(traits, c, i) for i in BOTH]
        clipping = [engine.clipping(traits, fitted, i, self._widths[i], extents[i]) for i in BOTH]
        self._clipped = [clipping[i] * traits.operands[i] * c.depth * PANEL_BYTES / cluster[1 - i] for i in BOTH]
        multiplying, feeding, copying = self._multiplying(), self._feeding(loaded), self._copying(loaded)
        waiting = fitted.latency / np.maximum(c.stages - 2, 0.5)
        own = self._slowest(np.maximum(multiplying, feeding), copying)
        self._own = self._slowest(own, waiting)
        # Each workgroup that is active adds so much to what all take.
        self._power = (fitted.busy * multiplying + fitted.power * sum(fetched)) / self._all_units
        shares = self._unmerged()
        requested = sum(fetched[i] * shares[i] * (1 + fitted.straddling_cache * self.straddling[i]) for i in BOTH)
        requested += fitted.clipped_cache * sum(self._clipped[i] / counts[i] for i in BOTH)
        self.cache = requested / fitted.cache_bytes
        self.memory, self._memory_apart = self._streaming([counts[1 - i] / cluster[1 - i] for i in BOTH])

    def step(self, active: Array, *, apart: bool = False) -> Array:
        """With so many workgroups at work. If they are far `apart` along K, they find nothing in the cache."""
        fitted, idle = self._fitted, 1 - active / self._all_units
        # Memory serves pairs of compute units alike, whether one is active or both. Large clusters fill whole pairs.
        has_lone_units = (self.doublings < 2) & (idle < 0.5)
        uneven = _either(self.doublings == 0, fitted.uneven, 0) + _either(has_lone_units, fitted.lone, 0)
        memory = (self._memory_apart if apart else self.memory) * (1 + uneven * idle)
        all_else = self._slowest(self._own + active * self._power, active * memory)
        return _overlapped(all_else, active * self.cache, fitted.close_cache)

    def _unmerged(self) -> tuple[Array, Array]:
        """The part of each operand's requests that reach the cache.

        Those of neighbouring compute units merge. Consecutive workgroups lie side by side along m, unless they are in
        clusters, which are dealt round the chip. Of those, only such as ask at the same time gain a little.
        """
        fitted, (along_m, along_n) = self._fitted, self.counts
        neighbours = _either(self.doublings == 0, fitted.neighbours, 0)
        neighbours = neighbours / (1 + fitted.parting * (up(self.tiles, self.units) - 1))
        rows, columns = np.minimum(along_m, 1 + neighbours), 1 + neighbours / along_m
        columns = columns / (1 + _either(self.doublings > 0, fitted.clustered, 0) * (1 - self._c.cluster_m / along_m))
        return np.maximum(rows / (1 + neighbours), 1 / along_n), columns / (1 + neighbours)

    def _multiplying(self) -> Any:
        """A narrow instruction waits for LDS, and a wide one reads less of it."""
        traits, fitted, c = self._traits, self._fitted, self._c
        columns = np.maximum(c.columns, (ROWS + c.columns) / 2) + fitted.setting_out
        each = ROWS * columns / fitted.products * 16 / traits.depth * _either(c.width % 16 > 0, 1 + fitted.odd_width, 1)
        if traits.decoded is not None:
            few = _either(c.waves * c.k_waves < 3, fitted.few_decoders, 0)
            decoding, width = (
                fitted.decoding + fitted.decoding_column * c.columns + few,
                traits.element_bytes[traits.decoded],
            )
            each = np.maximum((1 + fitted.decoded) * each, decoding * (max(2 * width, 1) ** 0.5 if width < 2 else 1))
        alone = _either(c.waves == 1, 1 + fitted.lone_promotion * traits.promotes, 1)
        streamed = 1 + (c.splits + c.streams) * (fitted.streamed + fitted.streamed_promotion * traits.promotes)
        turn = fitted.decoding_turn * c.waves * c.k_waves * (traits.decoded is not None)
        return (traits.products * c.rows / ROWS * c.depth * each + turn) * alone * streamed

    def _feeding(self, loaded: list[Array]) -> Any:
        """The instructions wait for LDS, which the engine fills meanwhile, or for each other."""
        traits, fitted, c = self._traits, self._fitted, self._c
        instructions = traits.products * c.rows / ROWS * c.columns / c.width
        read = instructions * (ROWS + c.width) * c.depth * traits.element_bytes[0]
        in_lds = fitted.lds_read * read * (traits.decoded is None) + fitted.lds_write * sum(loaded)
        return np.maximum(in_lds, fitted.chain * c.depth / c.k_waves / traits.depth)

    def _copying(self, loaded: list[Array]) -> Any:
        traits, fitted, c, widths = self._traits, self._fitted, self._c, self._widths
        lengths = [c.depth if traits.runs_along_k[i] else self.tile[i] for i in BOTH]
        boxes = [traits.operands[i] * lengths[i] / widths[i] for i in BOTH]
        slowness = [engine.slowness(traits, fitted, i, widths[i]) for i in BOTH]
        work = sum(loaded[i] * slowness[i] * (1 + fitted.straddling * self.straddling[i]) for i in BOTH)
        # Only the last tile has clipped rows. If there are few rounds, all wait for that one.
        rounds = up(self.tiles, self.units)
        clipped = fitted.clipped * sum(self._clipped[i] / np.minimum(self.counts[i], rounds) for i in BOTH)
        rows = sum(self.tile[i] for i in BOTH if traits.by_lanes[i])
        addressing = (fitted.window_step + fitted.window_row * rows * c.depth / 64) * traits.has_windows
        issuing = fitted.step + fitted.box * sum(boxes)
        return np.maximum(np.maximum((work + clipped) / fitted.copy_bytes, issuing), addressing)

    def _streaming(self, readers: list[Array]) -> tuple[Array, Array]:
        """Memory's time if an operand's readers keep in step, and if they are apart."""
        traits, fitted, (m, n) = self._traits, self._fitted, self.extents
        stored = [self._batch * self.extents[i] * self._row_bytes[i] / self.tiles for i in BOTH]
        stored = [
            x / _WINDOW_USES if traits.has_windows and own else x
            for x, own in zip(stored, traits.by_lanes, strict=True)
        ]
        written = self._batch * m * n * traits.result_bytes / (self.tiles * self.steps)
        shared = sum(stored[i] * (1 - 1 / readers[i]) for i in BOTH)
        across = [i for i in BOTH if not traits.runs_along_k[i]]
        scattered = sum(stored[i] * (self.tile[i] * traits.element_bytes[i] <= PANEL_BYTES) for i in across)
        reread = _either(self.merges, fitted.merged_reread, fitted.reread) * shared
        moved = sum(stored) + written + reread + fitted.short_runs * scattered
        totals = [x * self.tiles * self.steps / self._batch for x in stored]
        again = sum(stored[i] * (readers[i] - 1) * totals[i] / (totals[i] + fitted.kept_bytes) for i in BOTH)
        return (moved + fitted.drift * again) / fitted.memory_bytes, (
            moved + fitted.apart * again
        ) / fitted.memory_bytes

    def _slowest(self, a: Array, b: Array) -> Array:
        return _overlapped(a, b, self._fitted.close)


def _overlapped(a: Array, b: Array, loss: float) -> Array:
    """Limits overlap less than perfectly where they are close."""
    larger = np.maximum(a, b)
    return larger + loss * np.square(np.square(np.minimum(a, b) / larger)) * larger


def up(a: Any, b: Any) -> Array:
    return np.asarray(np.ceil(a / b))


def _either(condition: Array, a: float, b: float) -> Array:
    """In single precision, which is faster."""
    return np.where(condition, np.float32(a), np.float32(b))
