"""The addresses of global_ and buffer_ instructions, with the range check of buffer descriptors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tileroller.emulator.decoders.scalar import scalar_reader
from tileroller.emulator.decoders.vector.operands import check_scalar_sources, reader, splat
from tileroller.emulator.hardware.registers import Array, bit_field
from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Statement
from tileroller.emulator.wave import Wave

# Fields of a buffer descriptor's last word.
_DATA_FORMAT = {9: 0xF << 15, 10: 0x7F << 12, 11: 0x3F << 12, 12: 0x3F << 12}  # by generation
_RESOURCE_LEVEL = 1 << 24
_RAW_RANGE_CHECK = 3 << 28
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
        lanes = np.zeros(self.chosen.shape, f"V{self.size}")  # a mask moves such elements far quicker than rows
        lanes[self.chosen] = data.view(lanes.dtype)[:, 0]
        return lanes.view(np.uint8)

    def select(self, data: Array) -> Array:
        if self.chosen is None:
            return data
        return data.view(f"V{self.size}")[self.chosen].view(np.uint8).reshape(-1, self.size)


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
    cdna5 = statement.mode.target.family is Family.CDNA5  # its offsets are signed, and may count elements
    kind = "i32" if cdna5 else "u32"
    scale = size if cdna5 and statement.flag("scale_offset") else 1
    read, read_base = reader(statement.source(vector_at, "v"), kind), scalar_reader(base, "i64")
    return lambda wave: _active(wave, read(wave).astype(np.int64) * scale + read_base(wave) + offset, size)


def _raw_buffer(target: Target, words: list[int], first: int) -> tuple[int, int]:
    """The base and the size of the buffer that a descriptor names."""
    low, high, records, flags = words
    cdna5 = target.family is Family.CDNA5
    not_raw = flags >> 12 if cdna5 else (high >> 16) | (flags & _ADD_THREAD_ID_AND_TYPE)
    if not_raw:
        raise Objection(f"the descriptor in s{first} has a stride, swizzle or type; only raw ones are emulated")
    if cdna5:
        whole = low | high << 32 | records << 64 | flags << 96
        return bit_field(whole, 0, 57), bit_field(whole, 57, 45)
    if not flags & _DATA_FORMAT[target.generation]:
        raise Objection(f"the descriptor in s{first} has a data format of zero")
    if target.generation > 9 and ~flags & _RAW_RANGE_CHECK:
        raise Objection(f"the descriptor in s{first} needs an OOB_SELECT of 3; no other range check is emulated")
    if target.generation == 10 and not flags & _RESOURCE_LEVEL:
        raise Objection(f"the descriptor in s{first} needs a RESOURCE_LEVEL of 1")
    return high << 32 | low, records


def buffer_locator(statement: Statement, at: int, size: int, offset: int) -> Locator:
    """For the operands voffset, descriptor and soffset, from index `at` on."""
    vector = statement.source(at, "v" if statement.flag("offen") else "o")
    target = statement.mode.target
    descriptor = statement.source(at + 1, "s", 4).first
    scalar = statement.source(at + 2, "s" if target.generation == 12 else "sc")
    check_scalar_sources([(scalar, "u32")], literal_allowed=False)
    cdna5 = target.family is Family.CDNA5
    read_soffset, piece = scalar_reader(scalar, "u32"), min(size, 4)
    steps = np.arange(0, size, piece)

    def locate(wave: Wave) -> Pieces:
        base, records = _raw_buffer(target, wave.s[descriptor : descriptor + 4], descriptor)
        soffset = read_soffset(wave)
        base += soffset
        voffset = wave.v[vector.first] if vector.file == "v" else splat(0, "u32", wave.lanes)
        # Before gfx1250 this sum wraps at 32 bits.
        offsets = voffset.astype(np.int64) + offset if cdna5 else (voffset + offset).astype(np.int64)
        if offsets.item(offsets.argmax()) + size + soffset <= records:
            return _active(wave, offsets + base, size)

        starts = offsets[:, None] + steps
        inside = starts <= records - piece
        if wave.active is not None:
            inside &= wave.active[:, None]
        if soffset and (disputed := inside & (starts > records - piece - soffset)).any():
            raise Objection(
                f"offset {starts[disputed][0]} is within num_records {records} only if soffset {soffset} "
                "is left out of the range check, and sources disagree on that"
            )
        if cdna5 and (cut := inside[:, 0] & ~inside[:, -1]).any():
            raise Objection(
                f"num_records {records} ends within the access at offset {offsets[cut][0]}, "
                f"and {target.name} has been seen to drop dwords that are in range then"
            )
        return Pieces(starts[inside] + base, piece, inside)

    return locate
