"""The addresses of global_ and buffer_ instructions, with the range check of buffer descriptors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tileroller.emulator.instruction import Objection
from tileroller.emulator.registers import LANES, Array, unpack_lanes
from tileroller.emulator.scalar import scalar_reader
from tileroller.emulator.statement import Statement
from tileroller.emulator.vector_operands import check_scalar_sources, reader, splat
from tileroller.emulator.wave import Wave

_DATA_FORMAT = 0xF << 15
_ADD_THREAD_ID_AND_TYPE = 1 << 23 | 3 << 30


class Pieces(NamedTuple):
    """The accesses that reach memory: a lane's data whole, or dword by dword where a range check cuts it."""

    addresses: Array
    size: int
    chosen: Array | None  # at [lane, piece]; None for every lane whole

    def spread(self, data: Array) -> Array:
        """From bytes at [access, byte] to [lane, byte], with zeros for what was left out."""
        if self.chosen is None:
            return data
        lanes = np.zeros((*self.chosen.shape, self.size), np.uint8)
        lanes[self.chosen] = data
        return lanes.reshape(LANES, -1)

    def select(self, data: Array) -> Array:
        return data if self.chosen is None else data.reshape(LANES, -1, self.size)[self.chosen]


Locator = Callable[[Wave], Pieces]


def _active(wave: Wave, addresses: Array, size: int) -> Pieces:
    if wave.active is None:
        return Pieces(addresses, size, None)
    return Pieces(addresses[wave.active], size, wave.active[:, None])


def global_locator(statement: Statement, vector_at: int, scalar_at: int, size: int, offset: int) -> Locator:
    base = statement.source(scalar_at, "so", 2)
    if base.file == "o":
        read = reader(statement.source(vector_at, "v", 2), "i64")
        return lambda wave: _active(wave, read(wave) + offset, size)
    read, read_base = reader(statement.source(vector_at, "v"), "u32"), scalar_reader(base, "i64")
    return lambda wave: _active(wave, read(wave).astype(np.int64) + read_base(wave) + offset, size)


def buffer_locator(statement: Statement, at: int, size: int, offset: int) -> Locator:
    """For the operands voffset, descriptor and soffset, from index `at` on."""
    vector = statement.source(at, "v" if statement.flag("offen") else "o")
    descriptor, scalar = statement.source(at + 1, "s", 4).first, statement.source(at + 2, "sc")
    check_scalar_sources([(scalar, "u32")], literal_allowed=False)
    read_soffset, piece = scalar_reader(scalar, "u32"), min(size, 4)
    steps = np.arange(0, size, piece)

    def locate(wave: Wave) -> Pieces:
        low, high, records, flags = wave.s[descriptor : descriptor + 4]
        if high >> 16 or flags & _ADD_THREAD_ID_AND_TYPE:
            raise Objection(
                f"the descriptor in s{descriptor} has a stride, swizzle or type; only raw ones are emulated"
            )
        if not flags & _DATA_FORMAT:
            raise Objection(f"the descriptor in s{descriptor} has a data format of zero")
        soffset = read_soffset(wave)
        base = (high << 32 | low) + soffset
        voffset = wave.v[vector.first] if vector.file == "v" else splat(0, "u32")
        offsets = (voffset + offset).astype(np.int64)  # wraps at 32 bits
        if offsets.item(offsets.argmax()) + size + soffset <= records:
            return _active(wave, offsets + base, size)

        starts = offsets[:, None] + steps
        inside = (starts + piece <= records) & unpack_lanes(wave.exec)[:, None]
        if soffset and (disputed := inside & (starts + piece + soffset > records)).any():
            raise Objection(
                f"offset {starts[disputed][0]} is within num_records {records} only if soffset {soffset} "
                "is left out of the range check, and sources disagree on that"
            )
        return Pieces(starts[inside] + base, piece, inside)

    return locate
