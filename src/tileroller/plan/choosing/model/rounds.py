"""From the time of one turn to that of a kernel: its rounds of tiles, their epilogues, and Stream-K's fix-up."""

from typing import Any

import numpy as np

from tileroller.plan.choosing.candidates import ROWS, Array, Traits
from tileroller.plan.choosing.model.fit import Fit
from tileroller.plan.choosing.model.loop import Loop, Sizes, up
from tileroller.plan.plan import PANEL_BYTES, fan_in


class Rounds:
    def __init__(self, traits: Traits, fit: Fit, c: Any, sizes: Sizes) -> None:
        self.traits, self.c, self.sizes, self._fitted = traits, c, sizes, fit.constants
        self.loop = loop = Loop(traits, fit, c, sizes)
        units, fitted, (epilogue, unhidden) = loop.units, fit.constants, self._epilogue()
        tiles, steps, epilogue = loop.tiles / loop.in_a_row, loop.steps * loop.in_a_row, epilogue * loop.in_a_row
        rounds, whole = up(tiles, units), np.floor(tiles / units)

        step = loop.step(tiles / rounds)
        hidden = steps * step + fitted.unhidden * epilogue + unhidden
        hidden = np.maximum(hidden, (steps * step + epilogue) / 2)
        plain = steps * step + epilogue + (rounds - 1) * np.where(c.teams > 1, hidden, steps * step + epilogue)

        rest = tiles - whole * units
        pieces = np.minimum(np.floor(units / np.maximum(rest, 1)), steps)
        last = up(steps, pieces) * loop.step(rest * pieces) + self._fix_up(pieces, rest * pieces) + epilogue
        split = whole * (steps * loop.step(units) + epilogue) + (rest > 0) * last

        streamed = up(tiles * steps, units) * loop.step(units, apart=True) + rounds * epilogue
        streamed += fitted.two_ends * self._fix_up(up(units, tiles) + 1, units + np.minimum(tiles, units))

        is_shared = c.splits + c.streams > 0
        times = np.where(is_shared, np.where(c.splits, split, streamed) + fitted.streaming, plain)
        self.time: Array = times + fitted.start + fitted.cluster * loop.doublings

    def _epilogue(self) -> tuple[Array, Array]:
        """All of it; and how far its random numbers and its loads hold another team up."""
        traits, fitted, c = self.traits, self._fitted, self.c
        blocks = c.rows / c.waves / ROWS * c.columns / np.gcd(c.width.astype(int), PANEL_BYTES // traits.widest_result)
        waits = (c.fetch_buffers > 0) * np.maximum(blocks / np.maximum(c.fetch_buffers, 1) - 1, 0)
        blocks *= 1 + fitted.swapped_bytes * c.swapped * (traits.widest_result == 1)
        blocks *= 1 + fitted.one_buffer * (c.store_buffers == 1)
        elements = c.rows * c.columns * 2 / np.minimum(c.waves, 2)
        each = fitted.operation * traits.work + fitted.ragged_element * traits.is_ragged
        fetched = traits.fetched_bytes * (c.fetch_buffers > 0)
        loading = (traits.loaded_bytes - fetched) * fitted.loaded_byte * (1 + fitted.swapped_loads * c.swapped)
        each += loading + fetched * fitted.fetched_byte
        drawing = elements * fitted.operation * traits.random_work * (1 + (fitted.swapped_random - 1) * c.swapped)
        whole = (
            fitted.block * blocks
            + fitted.fetching * waits
            + elements * each
            + drawing
            + fitted.summing * np.log2(c.k_waves)
        )
        return whole.astype(np.float32), fitted.unhidden_random * drawing + fitted.unhidden_loads * elements * loading

    def _fix_up(self, pieces: Array, senders: Array) -> Array:
        fitted, c = self._fitted, self.c
        words = self.traits.products * c.rows * c.columns
        in_lane = words / (c.waves * 2 * ROWS)
        distinct, which = np.unique(in_lane, return_inverse=True)
        width = np.array([fan_in(int(count)) for count in distinct], np.float32)[which].reshape(in_lane.shape)
        levels, size = np.ceil(np.log2(pieces) / np.log2(width) - 1e-3), 4 * words * c.k_waves
        received = (width - 1) * np.maximum(levels - 1, 0) + np.ceil(pieces / width ** np.maximum(levels - 1, 0)) - 1
        moving = size * (fitted.received_byte * received + fitted.sent_byte * senders * (pieces > 1))
        return np.asarray(levels * fitted.meeting + moving)
