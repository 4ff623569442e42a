"""The scalar ALU, on Python integers."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from tileroller.emulator.hardware.registers import EXEC, SCC, SCC_SET, WORD, bit_field, lowest, scalars, signed
from tileroller.emulator.hardware.targets import Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Operand, Statement, constant
from tileroller.emulator.wave import Wave

Reader = Callable[[Wave], int]

_IMMEDIATES = ("i16", "u16")
_IMPLIED = ("scc", "old")  # sources that are not written as operands


class Scc(Enum):
    """What an operation leaves in SCC."""

    KEPT = auto()
    NONZERO = auto()
    CARRY = auto()  # the exact result is outside the unsigned range
    OVERFLOW = auto()  # the exact result is outside the signed range
    RETURNED = auto()  # the function returns the result and SCC


# From what the function returns, and the ones that fill the result, to the result and SCC.
_WITH_SCC: dict[Scc, Callable[[Any, int], tuple[int, bool]]] = {
    Scc.NONZERO: lambda value, ones: (value, value & ones != 0),
    Scc.CARRY: lambda value, ones: (value, not 0 <= value <= WORD),
    Scc.OVERFLOW: lambda value, ones: (value, not -(1 << 31) <= value < 1 << 31),
    Scc.RETURNED: lambda both, ones: both,
}


@dataclass(frozen=True)
class Operation:
    """`kinds` lists the result ("-" for none) and then the sources.

    Besides u32, i32, u64 and i64, a source is a 16-bit immediate (u16, i16), SCC, or the result's old value.
    """

    kinds: str
    compute: Callable[..., Any]
    scc: Scc = Scc.KEPT


def _extract(bits: int, sign: bool, value: int, field: int) -> int:
    width = min(field >> 16 & 127, bits)
    part = bit_field(value, field % bits, width)
    return signed(part, width) if sign and width else part


def _shift(direction: Callable[[int, int], int], bits: int, value: int, amount: int) -> int:
    return direction(value, amount % bits)


def _test_bit(wanted: int, bits: int, value: int, bit: int) -> bool:
    return value >> bit % bits & 1 == wanted


def _shift_add(amount: int, a: int, b: int) -> int:
    return (a << amount) + b


def _leading_zeros(bits: int, value: int) -> int:
    return bits - value.bit_length() if value else -1


_LOGIC: dict[str, Callable[[int, int], int]] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}
_COMPARISONS = {
    "eq": operator.eq,
    "lg": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _operations() -> dict[str, Operation]:
    table = {
        "s_movk_i32": Operation("i32 i16", int),
        "s_addk_i32": Operation("i32 old i16", operator.add, Scc.OVERFLOW),
        "s_mulk_i32": Operation("i32 old i16", operator.mul),
        "s_add_u32": Operation("u32 u32 u32", operator.add, Scc.CARRY),
        "s_sub_u32": Operation("u32 u32 u32", operator.sub, Scc.CARRY),
        "s_add_i32": Operation("i32 i32 i32", operator.add, Scc.OVERFLOW),
        "s_sub_i32": Operation("i32 i32 i32", operator.sub, Scc.OVERFLOW),
        "s_addc_u32": Operation("u32 u32 u32 scc", lambda a, b, carry: a + b + carry, Scc.CARRY),
        "s_subb_u32": Operation("u32 u32 u32 scc", lambda a, b, borrow: a - b - borrow, Scc.CARRY),
        "s_mul_i32": Operation("u32 u32 u32", operator.mul),
        "s_abs_i32": Operation("i32 i32", abs, Scc.NONZERO),
        "s_sext_i32_i8": Operation("i32 u32", lambda a: signed(a & 0xFF, 8)),
        "s_sext_i32_i16": Operation("i32 u32", lambda a: signed(a & 0xFFFF, 16)),
        "s_brev_b32": Operation("u32 u32", lambda a: int(f"{a:032b}"[::-1], 2)),
        "s_bfm_b32": Operation("u32 u32 u32", lambda width, at: (1 << width % 32) - 1 << at % 32),
        "s_bfm_b64": Operation("u64 u32 u32", lambda width, at: (1 << width % 64) - 1 << at % 64),
        "s_bitset0_b32": Operation("u32 old u32", lambda old, bit: old & ~(1 << bit % 32)),
        "s_bitset1_b32": Operation("u32 old u32", lambda old, bit: old | 1 << bit % 32),
        "s_pack_ll_b32_b16": Operation("u32 u32 u32", lambda a, b: a & 0xFFFF | b << 16),
        "s_pack_lh_b32_b16": Operation("u32 u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000),
        "s_pack_hh_b32_b16": Operation("u32 u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000),
        "s_flbit_i32": Operation("u32 i32", lambda a: _leading_zeros(32, max(a, ~a))),
        "s_cmp_eq_u64": Operation("- u64 u64", operator.eq),
        "s_cmp_lg_u64": Operation("- u64 u64", operator.ne),
    }
    for amount in range(1, 5):
        table[f"s_lshl{amount}_add_u32"] = Operation("u32 u32 u32", partial(_shift_add, amount), Scc.CARRY)
    for kind in ("i32", "u32"):
        binary = f"{kind} {kind} {kind}"
        table[f"s_mul_hi_{kind}"] = Operation(binary, lambda a, b: a * b >> 32)
        table[f"s_min_{kind}"] = Operation(binary, lambda a, b: (min(a, b), a < b), Scc.RETURNED)
        table[f"s_max_{kind}"] = Operation(binary, lambda a, b: (max(a, b), a >= b), Scc.RETURNED)
        for name, compare in _COMPARISONS.items():
            table[f"s_cmp_{name}_{kind}"] = Operation(f"- {kind} {kind}", compare)
            table[f"s_cmpk_{name}_{kind}"] = Operation(f"- {kind} {kind[0]}16", compare)
    for bits in (32, 64):
        u, i = f"u{bits}", f"i{bits}"
        table |= {f"s_{name}_b{bits}": Operation(f"{u} {u} {u}", logic, Scc.NONZERO) for name, logic in _LOGIC.items()}
        table |= {
            f"s_mov_b{bits}": Operation(f"{u} {u}", int),
            f"s_not_b{bits}": Operation(f"{u} {u}", operator.invert, Scc.NONZERO),
            f"s_cselect_b{bits}": Operation(f"{u} {u} {u} scc", lambda a, b, scc: a if scc else b),
            f"s_lshl_b{bits}": Operation(f"{u} {u} u32", partial(_shift, operator.lshift, bits), Scc.NONZERO),
            f"s_lshr_b{bits}": Operation(f"{u} {u} u32", partial(_shift, operator.rshift, bits), Scc.NONZERO),
            f"s_ashr_{i}": Operation(f"{i} {i} u32", partial(_shift, operator.rshift, bits), Scc.NONZERO),
            f"s_bfe_{u}": Operation(f"{u} {u} u32", partial(_extract, bits, False), Scc.NONZERO),
            f"s_bfe_{i}": Operation(f"{i} {i} u32", partial(_extract, bits, True), Scc.NONZERO),
            f"s_bitcmp0_b{bits}": Operation(f"- {u} u32", partial(_test_bit, 0, bits)),
            f"s_bitcmp1_b{bits}": Operation(f"- {u} u32", partial(_test_bit, 1, bits)),
            f"s_bcnt1_i32_b{bits}": Operation(f"u32 {u}", int.bit_count, Scc.NONZERO),
            f"s_ff1_i32_b{bits}": Operation(f"u32 {u}", lowest),
            f"s_flbit_i32_b{bits}": Operation(f"u32 {u}", partial(_leading_zeros, bits)),
        }
    return table


def scalar_reader(operand: Operand, kind: str) -> Reader:
    first, bits = operand.first, int(kind[1:])
    if operand.file == "c":
        pattern = constant(operand, kind).bits
        value = signed(pattern, bits) if kind[0] == "i" else pattern
        return lambda wave: value
    if kind[0] == "i":
        return lambda wave: signed(wave.pair(first) if bits == 64 else wave.s[first], bits)
    return (lambda wave: wave.pair(first)) if bits == 64 else (lambda wave: wave.s[first])


def _readers(statement: Statement, result: str, sources: list[str]) -> list[Reader]:
    index = 0 if result == "-" else 1
    statement.expect(index + sum(kind not in _IMPLIED for kind in sources))
    files = "s" if sources[-1] in _IMMEDIATES else "sc"  # the encoding with an immediate has no constants
    readers: list[Reader] = []
    literals = set()
    for kind in sources:
        if kind == "scc":
            statement.reads |= SCC_SET
            readers.append(lambda wave: wave.s[SCC])
        elif kind == "old":
            readers.append(scalar_reader(statement.source(0, "s"), result))
        elif kind in _IMMEDIATES:
            statement.immediate(index, -0x8000 if kind == "i16" else 0, 0xFFFF)
            readers.append(scalar_reader(statement.operands[index], kind))
        else:
            operand = statement.source(index, files, statement.width(kind))
            readers.append(scalar_reader(operand, kind))
            if operand.file == "c" and (number := constant(operand, kind)).is_literal:
                literals.add(number.bits)
        index += kind not in _IMPLIED
    if len(literals) > 1:
        raise Objection("an instruction has room for one literal")
    return readers


def _compare(operation: Operation, statement: Statement) -> Instruction:
    left, right = _readers(statement, "-", operation.kinds.split()[1:])
    statement.writes |= SCC_SET

    def run(wave: Wave) -> None:
        wave.s[SCC] = int(operation.compute(left(wave), right(wave)))

    return statement.finish(Unit.SALU, run)


def _evaluator(compute: Callable[..., Any], readers: list[Reader]) -> Callable[[Wave], Any]:
    match readers:  # the common shapes are spelled out for speed
        case [a]:
            return lambda wave: compute(a(wave))
        case [a, b]:
            return lambda wave: compute(a(wave), b(wave))
        case [a, b, c]:
            return lambda wave: compute(a(wave), b(wave), c(wave))
    return lambda wave: compute(*[read(wave) for read in readers])


def _calculate(operation: Operation, statement: Statement) -> Instruction:
    result, *sources = operation.kinds.split()
    readers, compute, scc = _readers(statement, result, sources), operation.compute, operation.scc
    if scc is not Scc.KEPT:
        statement.writes |= SCC_SET
    count = statement.width(result)
    first, ones = statement.result(0, "s", count).first, (1 << 32 * count) - 1
    write = Wave.set_pair if count == 2 else Wave.set_scalar
    evaluate, with_scc = _evaluator(compute, readers), _WITH_SCC.get(scc)
    if with_scc is None:
        return statement.finish(Unit.SALU, lambda wave: write(wave, first, evaluate(wave)))

    def run(wave: Wave) -> None:
        value, flag = with_scc(evaluate(wave), ones)
        wave.s[SCC] = 1 if flag else 0
        write(wave, first, value)

    return statement.finish(Unit.SALU, run)


def _save_exec(logic: Callable[[int, int], int], statement: Statement) -> Instruction:
    statement.expect(2)
    count = statement.width("mask")
    saved = statement.result(0, "s", count).first
    read = scalar_reader(statement.source(1, "sc", count), f"u{32 * count}")
    statement.reads |= scalars(EXEC, count)
    statement.writes |= scalars(EXEC, count) | SCC_SET

    def run(wave: Wave) -> None:
        lanes = logic(read(wave), wave.exec) & wave.all_lanes
        wave.set_mask(saved, wave.exec)
        wave.set_mask(EXEC, lanes)
        wave.s[SCC] = int(wave.exec != 0)

    return statement.finish(Unit.SALU, run, trait=Trait.SAVES_EXEC)


def decoders(target: Target) -> dict[str, Decoder]:
    operations = _operations()
    if target.generation >= 11:
        operations["s_pack_hl_b32_b16"] = Operation("u32 u32 u32", lambda a, b: a >> 16 | b << 16)
    if target.generation == 12:
        for name, compute in (("add_nc", operator.add), ("sub_nc", operator.sub), ("mul", operator.mul)):
            operations[f"s_{name}_u64"] = Operation("u64 u64 u64", compute)
    table: dict[str, Decoder] = {
        name: partial(_compare if operation.kinds.startswith("-") else _calculate, operation)
        for name, operation in operations.items()
    }
    saving = _LOGIC | {"andn1": lambda a, b: ~a & b, "orn1": lambda a, b: ~a | b}
    return table | {f"s_{name}_saveexec_b{target.lanes}": partial(_save_exec, logic) for name, logic in saving.items()}
