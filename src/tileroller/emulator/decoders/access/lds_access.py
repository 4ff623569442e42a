"""The DS instructions."""

from functools import cache, partial

import numpy as np

from tileroller.emulator.decoders.access.transfer import Transfer
from tileroller.emulator.hardware.registers import Array, pack_flags
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave

_WIDE = {f"b{8 * size}": Transfer(size) for size in (4, 8, 12, 16)}
_READS = _WIDE | {
    "u8": Transfer(1),
    "i8": Transfer(1, signed=True),
    "u16": Transfer(2),
    "i16": Transfer(2, signed=True),
    **{
        f"{name}_{form}": Transfer(size, name == "i8", half)
        for name, size in (("u8", 1), ("i8", 1), ("u16", 2))
        for half, form in enumerate(("d16", "d16_hi"))
    },
}
_WRITES = _WIDE | {
    "b8": Transfer(1),
    "b16": Transfer(2),
    "b8_d16_hi": Transfer(1, half=1),
    "b16_d16_hi": Transfer(2, half=1),
}


def _offsets(statement: Statement, stride: int | None) -> list[int]:
    """One offset in bytes, or for the two-address forms, two in units of `stride`."""
    if stride is None:
        return [statement.number("offset", 0, 0xFFFF)]
    return [stride * statement.number(name, 0, 0xFF) for name in ("offset0", "offset1")]


def _read(transfer: Transfer, stride: int | None, statement: Statement) -> Instruction:
    statement.expect(2)
    offsets = _offsets(statement, stride)
    result = statement.result(0, statement.data_files, transfer.registers * len(offsets))
    address, ecc = statement.source(1, "v").first, statement.mode.ecc

    def run(wave: Wave) -> None:
        wave.lds.issue(wave, result.registers)
        parts = [wave.lds.read(wave, wave.v[address], offset, transfer.size) for offset in offsets]
        transfer.load(wave, result.first, np.hstack(parts) if stride else parts[0], ecc)

    return statement.finish(Unit.LDS, run, trait=Trait.NONE if transfer.half is None else Trait.HALF_LOAD)


def _write(transfer: Transfer, stride: int | None, statement: Statement) -> Instruction:
    statement.expect(3 if stride else 2)
    address, offsets = statement.source(0, "v").first, _offsets(statement, stride)
    file = statement.operand(1, statement.data_files, transfer.registers).file
    parts = [(statement.source(n, file, transfer.registers).first, offset) for n, offset in enumerate(offsets, 1)]

    def run(wave: Wave) -> None:
        wave.lds.issue(wave, 0)
        for first, offset in parts:
            wave.lds.write(wave, wave.v[address], offset, transfer.from_registers(wave.v, first))

    return statement.finish(Unit.LDS, run)


@cache
def _transposition(size: int, width: int) -> Array:
    """Where each unit of the result was fetched: bytes, or bits for elements narrower than a byte.

    Sixteen lanes fetch a matrix of sixteen columns row by row, and lane j of them receives column j.
    """
    elements, units = 8 * size // width, width if width < 8 else width // 8
    lane, row, unit = np.indices((64, elements, units))
    fetched: Array = ((lane // 16 * elements + row) * 16 + lane % 16) * units + unit
    return fetched.reshape(64, -1)


def _read_transposed(size: int, width: int, statement: Statement) -> Instruction:
    statement.expect(2)
    result, address = statement.result(0, "va", size // 4, aligned=size == 8), statement.source(1, "v").first
    offset, order = statement.number("offset", 0, 0xFFFF), _transposition(size, width)

    def run(wave: Wave) -> None:
        if wave.active is not None:
            raise Objection("a transposing read needs every lane active")
        wave.lds.issue(wave, result.registers)
        data = wave.lds.read(wave, wave.v[address], offset, size)
        if width < 8:
            data = np.packbits(np.unpackbits(data, bitorder="little").take(order), axis=1, bitorder="little")
        else:
            data = data.take(order)
        wave.write(result.first, data.view(np.uint32).T)

    return statement.finish(Unit.LDS, run)


def _backward_permute(statement: Statement) -> Instruction:
    statement.expect(3)
    result, address = statement.result(0, statement.data_files), statement.source(1, "v")
    data, offset = statement.source(2, result.file), statement.number("offset", 0, 0xFFFF)

    def run(wave: Wave) -> None:
        active, lanes = wave.flags(wave.exec), (wave.v[address.first] + offset) // 4 % wave.lanes
        if data.registers & wave.undefined:
            wave.require(data.registers, wave.exec & pack_flags(np.bincount(lanes[active], minlength=wave.lanes) > 0))
        wave.lds.issue(wave, result.registers)
        wave.write(result.first, np.where(active, wave.v[data.first], 0)[None, lanes])

    return statement.finish(Unit.LDS, run, run_requires=data.registers & ~address.registers)


def _forward_permute(statement: Statement) -> Instruction:
    """Each active lane sends its data. A lane that is sent nothing gets zero."""
    statement.expect(3)
    result, address = statement.result(0, statement.data_files), statement.source(1, "v")
    data, offset = statement.source(2, result.file), statement.number("offset", 0, 0xFFFF)

    def run(wave: Wave) -> None:
        active, received = wave.flags(wave.exec), np.zeros(wave.lanes, np.uint32)
        lanes, sent = (wave.v[address.first, active] + offset) // 4 % wave.lanes, wave.v[data.first, active]
        received[lanes] = sent
        if (lost := (received[lanes] != sent) & active[lanes]).any():
            raise Objection(f"lanes send different values to lane {lanes[lost][0]}")
        wave.lds.issue(wave, result.registers)
        wave.write(result.first, received[None])

    return statement.finish(Unit.LDS, run)


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {"ds_bpermute_b32": _backward_permute, "ds_permute_b32": _forward_permute}
    table |= {f"ds_read_{name}": partial(_read, transfer, None) for name, transfer in _READS.items()}
    table |= {f"ds_write_{name}": partial(_write, transfer, None) for name, transfer in _WRITES.items()}
    for size in (4, 8):
        for form, stride in (("2", size), ("2st64", 64 * size)):
            table[f"ds_read{form}_b{8 * size}"] = partial(_read, Transfer(size), stride)
            table[f"ds_write{form}_b{8 * size}"] = partial(_write, Transfer(size), stride)
    if target.has(Feature.TRANSPOSING_READS):
        for size, width in ((8, 16), (8, 8), (8, 4), (12, 6)):
            table[f"ds_read_b{8 * size}_tr_b{width}"] = partial(_read_transposed, size, width)
    return table
