"""The vector ALU's moves between lanes and between register files."""

from functools import partial

import numpy as np

from tileroller.emulator.decoders.scalar import scalar_reader
from tileroller.emulator.decoders.vector.halves import half_use, within_short_reach
from tileroller.emulator.decoders.vector.operands import (
    Field,
    check_long_encoding,
    check_scalar_sources,
    field_reader,
    field_writer,
    reader,
    writer,
)
from tileroller.emulator.hardware.registers import LANE, M0, VECTOR_SET, lowest
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave


def _accumulator_move(result_files: str, source_files: str, trait: Trait, statement: Statement) -> Instruction:
    statement.expect(2)
    write, source = writer(statement.result(0, result_files), "u32"), statement.source(1, source_files)
    check_scalar_sources([(source, "u32")], literal_allowed=False)
    read = reader(source, "u32")
    return statement.finish(Unit.VALU, lambda wave: write(wave, read(wave)), trait=trait)


def _read_lane(has_select: bool, statement: Statement) -> Instruction:
    statement.expect(3 if has_select else 2)
    result, source = statement.result(0, "s"), statement.source(1, "v")
    if result.first == M0:
        raise Objection(f"{statement.mnemonic} cannot write m0")
    select = statement.source(2, "sc") if has_select else None
    check_scalar_sources([(select, "u32")] if select else [], literal_allowed=False)
    read_select = scalar_reader(select, "u32") if select else lambda wave: max(lowest(wave.exec), 0)

    def run(wave: Wave) -> None:
        lane = read_select(wave) % wave.lanes
        wave.require(source.registers, 1 << lane)
        wave.set_scalar(result.first, int(wave.v[source.first, lane]))

    lane_select = select.registers if select else 0
    return statement.finish(Unit.VALU, run, run_requires=VECTOR_SET, trait=Trait.READ_LANE, lane_select=lane_select)


def _write_lane(statement: Statement) -> Instruction:
    statement.expect(3)
    result, value, select = statement.result(0, "v"), statement.source(1, "sc"), statement.source(2, "sc")
    statement.merges = result.registers
    check_scalar_sources([(select, "u32")], literal_allowed=False)
    on_bus = [value] if select.text == "m0" else [value, select]
    check_long_encoding([(operand, "u32") for operand in on_bus], statement.mode)
    read_value, read_select = scalar_reader(value, "u32"), scalar_reader(select, "u32")

    def run(wave: Wave) -> None:
        lane = read_select(wave) % wave.lanes
        wave.v[result.first, lane] = read_value(wave)
        wave.define(result.registers, 1 << lane)

    return statement.finish(
        Unit.VALU, run, run_defines=VECTOR_SET, trait=Trait.WRITE_LANE, lane_select=select.registers
    )


def _swap_rows(row: int, statement: Statement) -> Instruction:
    """Trades the odd rows of lanes in the first register for the even rows of the second."""
    statement.expect(2)
    first, second = statement.result(0, "v").first, statement.result(1, "v").first
    statement.reads = statement.writes
    odd = np.flatnonzero(LANE[: statement.mode.target.lanes] & row)
    even = odd - row

    def run(wave: Wave) -> None:
        if wave.active is not None:
            raise Objection("a lane swap is emulated only with every lane active")
        wave.v[first, odd], wave.v[second, even] = wave.v[second, even], wave.v[first, odd]

    return statement.finish(Unit.VALU, run, trait=Trait.PERMLANE)


def _swap_registers(statement: Statement) -> Instruction:
    statement.expect(2)
    first, second = statement.result(0, "v").first, statement.result(1, "v").first
    statement.reads = statement.writes

    def run(wave: Wave) -> None:
        old = wave.v[[first, second]]
        wave.write(first, old[1:])
        wave.write(second, old[:1])

    return statement.finish(Unit.VALU, run)


def _swap_halves(statement: Statement) -> Instruction:
    statement.expect(2)
    operands = [statement.result(index, "v", half=True) for index in range(2)]
    statement.reads = statement.writes
    fields = [Field(16 * operand.half, 16) for operand in operands if operand.half is not None]
    if len(fields) != 2 or not within_short_reach(operands, ["u16", "u16"]):
        raise Objection("v_swap_b16 takes two halves of v0 to v127")
    readers = [field_reader(operand, "u16", field) for operand, field in zip(operands, fields, strict=True)]
    writers = [field_writer(operand, "u16", field, keep=True) for operand, field in zip(operands, fields, strict=True)]

    def run(wave: Wave) -> None:
        for write, values in zip(writers, [read(wave) for read in reversed(readers)], strict=True):
            write(wave, values)

    return statement.finish(Unit.VALU, run, halves=half_use(operands, operands))


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {
        "v_readfirstlane_b32": partial(_read_lane, False),
        "v_readlane_b32": partial(_read_lane, True),
        "v_writelane_b32": _write_lane,
        "v_swap_b32": _swap_registers,
    }
    if target.has(Feature.TRUE16):
        table["v_swap_b16"] = _swap_halves
    unified = target.has(Feature.UNIFIED_REGISTERS)
    if unified:
        table["v_accvgpr_mov_b32"] = partial(_accumulator_move, "a", "a", Trait.NONE)
    if target.has(Feature.MFMA):
        read = partial(_accumulator_move, "v", "a", Trait.ACCUMULATOR_READ)
        write = partial(_accumulator_move, "a", "vsc" if unified else "vc", Trait.ACCUMULATOR_WRITE)
        for suffix in ("", "_b32"):
            table |= {f"v_accvgpr_read{suffix}": read, f"v_accvgpr_write{suffix}": write}
    if target.has(Feature.PERMLANE_SWAP):
        for row in (16, 32) if target.lanes == 64 else (16,):
            table |= {f"v_permlane{row}_swap_b32{suffix}": partial(_swap_rows, row) for suffix in ("", "_e32", "_e64")}
    return table
