"""Reads and writes the vector ALU's operands as arrays with one element a lane."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tileroller.emulator.hardware.floats import bits_of, flush, saturate
from tileroller.emulator.hardware.registers import Array, pack_flags, unpack_lanes
from tileroller.emulator.instruction import Mode
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Operand, constant, whole_constant
from tileroller.emulator.wave import Wave

Reader = Callable[[Wave], Array]
Writer = Callable[[Wave, Array], None]

DTYPES = {
    kind: np.dtype(f"{kind[0]}{int(kind[1:]) // 8}")
    for kind in ("u8", "u16", "i16", "f16", "u32", "i32", "f32", "u64", "i64", "f64")
}
BITS = {kind: 8 * dtype.itemsize for kind, dtype in DTYPES.items()} | {"mask": 64}
_KEEPS_DENORMAL_SOURCES, _KEEPS_DENORMAL_RESULTS = 1, 2  # the bits of a denormal mode


class Field(NamedTuple):
    """Some bits of a register."""

    offset: int
    width: int


WHOLE = Field(0, 32)


@lru_cache(maxsize=8192)
def splat(pattern: int, kind: str, count: int) -> Array:
    lanes = np.full(count, pattern & (1 << BITS[kind]) - 1, f"u{BITS[kind] // 8}").view(DTYPES[kind])
    lanes.flags.writeable = False
    return lanes


def _in_every_lane(pattern: int, kind: str) -> Reader:
    return lambda wave: splat(pattern, kind, wave.lanes)


def reader(operand: Operand, kind: str) -> Reader:
    """Reads the low bits of an operand, without its modifiers."""
    first, bits = operand.first, BITS[kind]
    if kind == "mask":
        return lambda wave: unpack_lanes(wave.mask(first), wave.lanes)
    if operand.file == "c":
        return _in_every_lane(constant(operand, kind).bits, kind)
    if operand.file == "s":
        return lambda wave: splat(wave.pair(first) if bits == 64 else wave.s[first], kind, wave.lanes)
    if bits == 32:
        return lambda wave: wave.views[kind][first]
    dtype = DTYPES[kind]
    if bits == 64:
        return lambda wave: wave.v[first : first + 2].T.copy().view(dtype)[:, 0]
    return lambda wave: wave.v[first].view(dtype)[:: 32 // bits]


def field_reader(operand: Operand, kind: str, field: Field) -> Reader:
    """Reads a field, widened with zeros or, under sext(), with its sign."""
    whole = _in_every_lane(whole_constant(operand, kind), "u32") if operand.file == "c" else reader(operand, "u32")
    shifting = np.int32 if operand.sign_extend else np.uint32
    above, spare = 32 - field.offset - field.width, 32 - field.width
    dtype, unsigned = DTYPES[kind], DTYPES[f"u{BITS[kind]}"]
    return lambda wave: (whole(wave).view(shifting) << above >> spare).astype(unsigned).view(dtype)


def reading_through(read: Reader, function: Callable[[Array], Array]) -> Reader:
    return lambda wave: function(read(wave))


def writing_through(write: Writer, function: Callable[[Array], Array]) -> Writer:
    return lambda wave, values: write(wave, function(values))


def _denormal_mode(kind: str, mode: Mode) -> int:
    return mode.denormals_32 if kind == "f32" else mode.denormals_16_64


def flushes_sources(kind: str, mode: Mode) -> bool:
    return kind[0] == "f" and not _denormal_mode(kind, mode) & _KEEPS_DENORMAL_SOURCES


def flushes_results(kind: str, mode: Mode) -> bool:
    return kind[0] == "f" and not _denormal_mode(kind, mode) & _KEEPS_DENORMAL_RESULTS


def with_modifiers(read: Reader, *, absolute: bool = False, negate: bool, flushed: bool) -> Reader:
    for wanted, function in ((absolute, np.abs), (negate, np.negative), (flushed, flush)):
        if wanted:
            read = reading_through(read, function)
    return read


def with_result_modifiers(write: Writer, *, clamped: bool, flushed: bool) -> Writer:
    if flushed:
        write = writing_through(write, flush)
    return writing_through(write, saturate) if clamped else write


def writer(operand: Operand, kind: str) -> Writer:
    """Writes the active lanes. A narrow result clears the rest of its register, and a mask its inactive lanes."""
    first = operand.first
    if kind == "mask":
        return lambda wave, flags: wave.set_mask(first, pack_flags(flags) & wave.exec)
    if BITS[kind] == 64:
        return lambda wave, values: wave.write(first, np.ascontiguousarray(values).view(np.uint32).reshape(-1, 2).T)
    if BITS[kind] < 32:
        return field_writer(operand, kind, WHOLE)

    def write(wave: Wave, values: Array) -> None:
        if wave.active is None:
            wave.views[kind][first] = values
        else:
            np.copyto(wave.views[kind][first], values, "unsafe", wave.active)

    return write


def field_writer(operand: Operand, kind: str, field: Field, *, keep: bool = False, extend: bool = False) -> Writer:
    """Writes a field. The other bits are kept or cleared, or those above it take its sign."""
    first, dtype, spare = operand.first, DTYPES[kind], 32 - field.width
    others = ~np.uint32((1 << field.width) - 1 << field.offset)

    def write(wave: Wave, values: Array) -> None:
        top = bits_of(values.astype(dtype, copy=False)).astype(np.uint32) << spare
        placed = (top.view(np.int32 if extend else np.uint32) >> spare - field.offset).view(np.uint32)
        wave.write(first, (placed | wave.v[first] & others if keep else placed)[None])

    return write


def check_scalar_sources(
    sources: Iterable[tuple[Operand, str]], *, literal_allowed: bool, room: int = 1, literal_at: int | None = None
) -> None:
    """The SGPRs and the literal of an instruction share one bus, which has `room` for one value or two.

    The source at index `literal_at` is a literal even if its value is that of an inline constant.
    """
    sgprs, literals = set(), set()
    for index, (operand, kind) in enumerate(sources):
        if operand.file == "s" and operand.count:
            sgprs.add((operand.first, operand.count))
        elif operand.file == "c" and ((number := constant(operand, kind)).is_literal or index == literal_at):
            if not literal_allowed:
                raise Objection(f"this encoding has no room for the literal {operand.text} there")
            literals.add(number.bits)
    if len(sgprs) + len(literals) > room:
        raise Objection(f"the constant bus carries only {room} of the SGPRs and literals of a vector instruction")
    if len(literals) > 1:
        raise Objection("an instruction has room for one literal")


def check_long_encoding(sources: Iterable[tuple[Operand, str]], mode: Mode) -> None:
    """Since gfx10 a 64-bit encoding can take a literal, and the bus carries two values."""
    newer = mode.target.generation > 9
    check_scalar_sources(sources, literal_allowed=newer, room=2 if newer else 1)
