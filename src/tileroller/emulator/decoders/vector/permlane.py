"""The v_permlane instructions that gather from other lanes. Those that swap two registers are in `lanes.py`."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tileroller.emulator.decoders.scalar import scalar_reader
from tileroller.emulator.decoders.vector.gather import Gather
from tileroller.emulator.decoders.vector.operands import check_long_encoding, reader, writer
from tileroller.emulator.hardware.registers import LANE, VECTOR_SET, Array
from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave

_LANE = LANE[:32]  # all of these targets run waves of 32
# From a lane's place in its group and the instruction's operand, the place that it reads.
_WITHIN_GROUPS: dict[str, Callable[[Array, int], Array]] = {
    "bcast": lambda place, lane: np.full_like(place, lane),
    "up": np.subtract,
    "down": np.add,
    "xor": np.bitwise_xor,
}


def _scalars(statement: Statement, count: int) -> list[Callable[[Wave], int]]:
    """The operands after the result and the data."""
    statement.expect(2 + count)
    operands = [statement.source(2 + n, "sc") for n in range(count)]
    check_long_encoding([(operand, "u32") for operand in operands], statement.mode)
    return [scalar_reader(operand, "u32") for operand in operands]


def _gathering(statement: Statement, gather: Gather) -> Instruction:
    selectors = statement.reads
    result, data = statement.result(0, "v"), statement.source(1, "v")
    read, write = gather.reader(reader(data, "u32")), writer(result, "u32")

    def run(wave: Wave) -> None:
        written = gather.written(wave)
        gather.require(wave, data.registers, written)
        values = read(wave)
        with wave.narrowed_to(written):
            write(wave, values)
        wave.define(result.registers, written)

    return statement.finish(
        Unit.VALU, run, run_requires=data.registers & ~selectors, run_defines=VECTOR_SET, trait=Trait.PERMLANE
    )


def _from_row(crosses: bool, columns: Callable[[Wave], Array], statement: Statement) -> Instruction:
    """op_sel holds DPP's fi and bound_ctrl."""
    fetches_inactive, zero_fills = map(bool, statement.bits("op_sel", 2))
    row = _LANE & 16 ^ 16 * crosses
    statement.merges = statement.operand(0, "v", 1).registers
    return _gathering(statement, Gather(lambda wave: row | columns(wave) & 15, zero_fills, fetches_inactive))


def _by_scalars(crosses: bool, statement: Statement) -> Instruction:
    """Two scalars hold four bits for each lane of a row."""
    low, high = _scalars(statement, 2)
    return _from_row(crosses, lambda wave: np.where(_LANE & 8, high(wave), low(wave)) >> 4 * (_LANE & 7), statement)


def _by_vector(crosses: bool, statement: Statement) -> Instruction:
    statement.expect(3)
    return _from_row(crosses, reader(statement.source(2, "v"), "u32"), statement)


def _within_groups(place_read: Callable[[Array, int], Array], statement: Statement) -> Instruction:
    """A lane that would read beyond its group reads itself."""
    read_operand, read_size = _scalars(statement, 2)

    def origins(wave: Wave) -> Array:
        operand, size = read_operand(wave), read_size(wave)
        if size.bit_count() != 1 or not operand < size <= wave.lanes:
            raise Objection(f"a group of {size} lanes must be a power of two up to 32, and above the operand {operand}")
        place = place_read(_LANE % size, operand)
        lanes = np.where((place >= 0) & (place < size), _LANE // size * size + place, _LANE)
        if wave.active is not None and not wave.active[lanes[wave.active]].all():
            raise Objection(f"{statement.mnemonic} is not emulated where it reads an inactive lane")
        return lanes

    return _gathering(statement, Gather(origins, zero_fills=True))


def _swap_halves_of_64(statement: Statement) -> Instruction:
    """A wave of 32 has no other half, so this does nothing: it neither reads its source nor writes its result."""
    statement.expect(2)
    statement.result(0, "v")
    statement.source(1, "v")
    return statement.finish(
        Unit.VALU, lambda wave: None, run_requires=VECTOR_SET, run_defines=VECTOR_SET, trait=Trait.PERMLANE
    )


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {}
    for stem, crosses in (("v_permlane16", False), ("v_permlanex16", True)):
        if target.generation >= 10:
            table[f"{stem}_b32"] = partial(_by_scalars, crosses)
        if target.generation >= 12:
            table[f"{stem}_var_b32"] = partial(_by_vector, crosses)
    if target.family is Family.CDNA5:
        table |= {f"v_permlane_{name}_b32": partial(_within_groups, rule) for name, rule in _WITHIN_GROUPS.items()}
    table |= {f"{name}_e64": decoder for name, decoder in table.items()}
    if target.generation >= 11:
        table["v_permlane64_b32"] = _swap_halves_of_64
    return table
