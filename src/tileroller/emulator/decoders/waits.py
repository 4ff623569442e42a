"""The instructions that wait for a counter."""

import re
from functools import partial

from tileroller.emulator.hardware.registers import bit_field
from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.hardware.units import Counter, Unit
from tileroller.emulator.instruction import Instruction
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement, integer

# The fields of s_wait_alu: lowest bit and width. Only those in _ALU_COUNTERS settle a hazard that is checked.
_ALU_FIELDS = {
    "depctr_sa_sdst": (0, 1),
    "depctr_va_vcc": (1, 1),
    "depctr_vm_vsrc": (2, 3),
    "depctr_hold_cnt": (7, 1),
    "depctr_va_ssrc": (8, 1),
    "depctr_va_sdst": (9, 3),
    "depctr_va_vdst": (12, 4),
}
_ALU_COUNTERS = {
    "depctr_sa_sdst": Counter.SALU_SGPR_WRITE,
    "depctr_va_vcc": Counter.VALU_VCC_WRITE,
    "depctr_va_sdst": Counter.VALU_SGPR_WRITE,
    "depctr_va_vdst": Counter.VALU_VGPR_WRITE,
    "depctr_vm_vsrc": Counter.MEMORY_SOURCE_READ,
}
_SPLIT_COUNTERS = {
    "loadcnt": Counter.LOAD,
    "storecnt": Counter.STORE,
    "dscnt": Counter.LDS,
    "kmcnt": Counter.SCALAR,
    "tensorcnt": Counter.TENSOR,
    "xcnt": Counter.TRANSLATION,
}


def _waiting(statement: Statement, counts: dict[Counter, int]) -> Instruction:
    return statement.finish(Unit.CONTROL, lambda wave: wave.wait(counts), waits=counts)


def _named_counts(text: str, limits: dict[str, int]) -> dict[str, int]:
    """Reads a list such as `vmcnt(0) & lgkmcnt(1)`."""
    counts = {}
    for part in re.split(r"(?<=\))[\s&,]*(?=\w)", text):
        found = re.fullmatch(r"(\w+)\(\s*(\w+)\s*\)", part)
        if not found or found[1] not in limits:
            raise Objection(f"`{part}` is no counter")
        counts[found[1]] = integer(found[2])
        if counts[found[1]] > limits[found[1]]:
            raise Objection(f"{found[1]} counts only to {limits[found[1]]}")
    return counts


def _word(statement: Statement) -> int:
    statement.expect(1)
    return statement.immediate(0, 0, 0xFFFF)


def _waitcnt_fields(word: int, generation: int) -> dict[str, int]:
    if generation == 11:
        return {"vmcnt": bit_field(word, 10, 6), "expcnt": bit_field(word, 0, 3), "lgkmcnt": bit_field(word, 4, 6)}
    return {
        "vmcnt": bit_field(word, 0, 4) | bit_field(word, 14, 2) << 4,
        "expcnt": bit_field(word, 4, 3),
        "lgkmcnt": bit_field(word, 8, 4 if generation == 9 else 6),
    }


def _waitcnt(statement: Statement) -> Instruction:
    generation = statement.mode.target.generation
    limits = _waitcnt_fields(0xFFFF, generation)
    if statement.rest[:1].isdigit():
        fields = _waitcnt_fields(_word(statement), generation)
        named = {name: count for name, count in fields.items() if count < limits[name]}
    else:
        named = _named_counts(statement.rest, limits)
    meanings = {Counter.LOAD: "vmcnt", Counter.LDS: "lgkmcnt", Counter.SCALAR: "lgkmcnt"}
    counts = {counter: named[name] for counter, name in meanings.items() if name in named}
    if named == dict.fromkeys(limits, 0):  # LLVM lets a wait for everything stand in for depctr_vm_vsrc(0)
        counts[Counter.MEMORY_SOURCE_READ] = 0
    return _waiting(statement, counts)


def _wait_for_stores(statement: Statement) -> Instruction:
    statement.expect(2)
    if statement.operands[0].text != "null":
        raise Objection("a count from a register is not emulated; the first operand must be null")
    return _waiting(statement, {Counter.STORE: statement.immediate(1, 0, 63)})


def _wait_for_one(counter: Counter, statement: Statement) -> Instruction:
    statement.expect(1)
    return _waiting(statement, {counter: statement.immediate(0, 0, 31 if counter is Counter.SCALAR else 63)})


def _wait_with_lds(counter: Counter, statement: Statement) -> Instruction:
    word = _word(statement)
    return _waiting(statement, {counter: bit_field(word, 8, 6), Counter.LDS: bit_field(word, 0, 6)})


def _wait_for_alu(statement: Statement) -> Instruction:
    if statement.rest[:1].isdigit():
        word = _word(statement)
        named = {name: bit_field(word, *field) for name, field in _ALU_FIELDS.items()}
    else:
        named = _named_counts(statement.rest, {name: (1 << width) - 1 for name, (_, width) in _ALU_FIELDS.items()})
    return _waiting(statement, {counter: 0 for name, counter in _ALU_COUNTERS.items() if named.get(name) == 0})


def decoders(target: Target) -> dict[str, Decoder]:
    if target.generation == 9:
        return {"s_waitcnt": _waitcnt}
    if target.generation < 12:
        return {"s_waitcnt": _waitcnt, "s_waitcnt_vscnt": _wait_for_stores, "s_waitcnt_depctr": _wait_for_alu}
    table: dict[str, Decoder] = {
        "s_wait_alu": _wait_for_alu,
        "s_waitcnt_depctr": _wait_for_alu,
        "s_wait_loadcnt_dscnt": partial(_wait_with_lds, Counter.LOAD),
        "s_wait_storecnt_dscnt": partial(_wait_with_lds, Counter.STORE),
    }
    for name, counter in _SPLIT_COUNTERS.items():
        if target.family is Family.CDNA5 or counter not in (Counter.TENSOR, Counter.TRANSLATION):
            table[f"s_wait_{name}"] = partial(_wait_for_one, counter)
    return table
