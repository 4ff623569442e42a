"""The vector ALU's instructions on pairs of values, and its mixed-precision FMA."""

from functools import partial

import numpy as np

from tileroller.emulator.decoders.vector.integer_operations import saturating, shift_left, shift_right
from tileroller.emulator.decoders.vector.operands import (
    BITS,
    DTYPES,
    Field,
    Reader,
    check_long_encoding,
    field_reader,
    field_writer,
    flushes_results,
    flushes_sources,
    reader,
    reading_through,
    splat,
    with_modifiers,
    with_result_modifiers,
    writer,
)
from tileroller.emulator.decoders.vector.operation import Operation, same_kind
from tileroller.emulator.hardware.floats import fma, ignoring_signals, maximum, minimum, propagating
from tileroller.emulator.hardware.registers import Array
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Operand, Statement, constant
from tileroller.emulator.wave import Wave


def _operations(target: Target) -> dict[str, Operation]:
    least, most = (partial(ignoring_signals, f) if target.generation == 12 else f for f in (minimum, maximum))
    table = {
        "v_pk_min_f16": Operation(same_kind("f16", 2), least),
        "v_pk_max_f16": Operation(same_kind("f16", 2), most),
        "v_pk_mul_lo_u16": Operation(same_kind("u16", 2), np.multiply),
        "v_pk_lshlrev_b16": Operation(same_kind("u16", 2), shift_left),
        "v_pk_lshrrev_b16": Operation(same_kind("u16", 2), shift_right),
        "v_pk_ashrrev_i16": Operation(same_kind("i16", 2), shift_right),
    }
    for name, choose in (("minimum", minimum), ("maximum", maximum)):
        if target.generation == 12:
            table[f"v_pk_{name}_f16"] = Operation(same_kind("f16", 2), partial(propagating, choose))
        if target.has(Feature.PACKED_MINIMUM3):
            table[f"v_pk_{name}3_f16"] = Operation(same_kind("f16", 3), partial(propagating, choose))
    for kind in ("f16", "f32") if target.has(Feature.PACKED_F32) else ("f16",):
        table[f"v_pk_add_{kind}"] = Operation(same_kind(kind, 2), np.add)
        table[f"v_pk_mul_{kind}"] = Operation(same_kind(kind, 2), np.multiply)
        table[f"v_pk_fma_{kind}"] = Operation(same_kind(kind, 3), fma)
    for kind in ("u16", "i16"):
        binary = same_kind(kind, 2)
        table[f"v_pk_add_{kind}"] = Operation(binary, np.add, saturating=partial(saturating, np.add))
        table[f"v_pk_sub_{kind}"] = Operation(binary, np.subtract, saturating=partial(saturating, np.subtract))
        table[f"v_pk_min_{kind}"] = Operation(binary, np.minimum)
        table[f"v_pk_max_{kind}"] = Operation(binary, np.maximum)
        table[f"v_pk_mad_{kind}"] = Operation(same_kind(kind, 3), lambda a, b, c: a * b + c)
    return table


def _is_whole_pair(operand: Operand, kind: str) -> bool:
    """The assembler reads an integer as both halves of a pair, so 0xffff is not the inline constant -1."""
    return (
        BITS[kind] == 16
        and operand.file == "c"
        and isinstance(operand.value, int)
        and not -16 <= operand.value < 0xFFF0
    )


def _half(statement: Statement, operand: Operand, kind: str, high: int) -> Reader:
    """Reads one value of a pair. Of a register pair, only the register that is selected counts as read."""
    if BITS[kind] == 16:
        statement.reads |= operand.registers
        if _is_whole_pair(operand, kind):
            word = constant(operand, "u32").bits
            return lambda wave: splat(word >> 16 * high, kind, wave.lanes)
        return field_reader(operand, kind, Field(16 * high, 16))
    if operand.file == "c":
        if high and operand.value != 0:
            raise Objection(f"the constant {operand.text} has no defined high half; clear its bit in op_sel_hi")
        return reader(operand, kind)
    if operand.file == "s" and statement.mode.target.generation == 12:
        raise Objection("a packed f32 operation is not emulated with an SGPR on this target")
    register = (operand.registers & -operand.registers) << high  # the pair's lower bit, or the next
    statement.reads |= register
    return reader(Operand(operand.text, operand.file, operand.first + high, 1, register), kind)


def _sources(statement: Statement, kind: str, count: int) -> list[Operand]:
    statement.expect(1 + count)
    sources = [statement.operand(1 + n, "vsc", BITS[kind] // 16) for n in range(count)]
    if BITS[kind] == 32 and any(operand.file == "c" and constant(operand, kind).is_literal for operand in sources):
        raise Objection("an operation on pairs of registers is not emulated with a literal")
    check_long_encoding(
        [(operand, "u32" if _is_whole_pair(operand, kind) else kind) for operand in sources], statement.mode
    )
    return sources


def _pairwise(operation: Operation, statement: Statement) -> Instruction:
    kind, count, compute, mode = operation.results[0], len(operation.sources), operation.compute, statement.mode
    sources = _sources(statement, kind, count)
    first = statement.result(0, "v", BITS[kind] // 16).first
    select_low, select_high = statement.bits("op_sel", count), statement.bits("op_sel_hi", count, default=1)

    def readers(select: list[int], negation: str) -> list[Reader]:
        negated = statement.bits(negation, count) if kind[0] == "f" else [0] * count
        flushed = flushes_sources(kind, mode)
        return [
            with_modifiers(_half(statement, operand, kind, high), negate=bool(negate), flushed=flushed)
            for operand, high, negate in zip(sources, select, negated, strict=True)
        ]

    def write_pair(wave: Wave, pair: Array) -> None:
        wave.write(first, pair.view(np.uint32) if pair.itemsize == 4 else pair.T.copy().view(np.uint32).T)

    halves = readers(select_low, "neg_lo"), readers(select_high, "neg_hi")
    clamped = kind[0] == "f" and statement.flag("clamp")
    write = with_result_modifiers(write_pair, clamped=clamped, flushed=flushes_results(kind, mode))
    if operation.saturating and statement.flag("clamp"):
        compute = operation.saturating

    def run(wave: Wave) -> None:
        write(wave, np.array([compute(*[read(wave) for read in half]) for half in halves]))

    # LLVM keeps op_sel_hi[0] in the bit that elsewhere selects the destination, and leaves a wait state for both.
    return statement.finish(Unit.VALU, run, writes_part=bool(select_high[0]))


def _move(statement: Statement) -> Instruction:
    sources = _sources(statement, "u32", 2)
    first = statement.result(0, "v", 2).first
    select, select_high = statement.bits("op_sel", 2), statement.bits("op_sel_hi", 2, default=1)
    low, high = (_half(statement, operand, "u32", bit) for operand, bit in zip(sources, select, strict=True))
    return statement.finish(
        Unit.VALU, lambda wave: wave.write(first, np.array([low(wave), high(wave)])), writes_part=bool(select_high[0])
    )


def _mixed(field: Field | None, statement: Statement) -> Instruction:
    """An f32 FMA whose sources are f16 where op_sel_hi says so, and whose result is f16 if it has a field."""
    statement.expect(4)
    result, mode = statement.result(0, "v"), statement.mode
    sources = [statement.source(1 + n, "vsc", modified=True) for n in range(3)]
    select, narrow = statement.bits("op_sel", 3), statement.bits("op_sel_hi", 3)
    kinds = ["f16" if bit else "f32" for bit in narrow]
    check_long_encoding(zip(sources, kinds, strict=True), mode)
    readers = []
    for operand, kind, high in zip(sources, kinds, select, strict=True):
        if operand.sign_extend or (high and kind == "f32"):
            raise Objection(f"{operand.text} cannot be narrowed or extended as an f32")
        read = field_reader(operand, kind, Field(16 * high, 16)) if kind == "f16" else reader(operand, kind)
        read = with_modifiers(
            read, absolute=operand.absolute, negate=operand.negate, flushed=flushes_sources(kind, mode)
        )
        readers.append(reading_through(read, lambda x: x.astype(np.float32, copy=False)))

    kind = "f16" if field else "f32"
    statement.merges = result.registers if field else 0
    write = field_writer(result, kind, field, keep=True) if field else writer(result, kind)
    write = with_result_modifiers(write, clamped=statement.flag("clamp"), flushed=flushes_results(kind, mode))
    a, b, c = readers

    def run(wave: Wave) -> None:
        write(wave, fma(a(wave), b(wave), c(wave)).astype(DTYPES[kind], copy=False))

    return statement.finish(Unit.VALU, run, writes_part=bool(narrow[0]))


def decoders(target: Target) -> dict[str, Decoder]:
    return {
        **{name: partial(_pairwise, operation) for name, operation in _operations(target).items()},
        **({"v_pk_mov_b32": _move} if target.has(Feature.UNIFIED_REGISTERS) else {}),
        "v_fma_mix_f32": partial(_mixed, None),
        "v_fma_mixlo_f16": partial(_mixed, Field(0, 16)),
        "v_fma_mixhi_f16": partial(_mixed, Field(16, 16)),
    }
