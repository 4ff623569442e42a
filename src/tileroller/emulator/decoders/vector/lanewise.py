"""Decodes the vector ALU's lane-by-lane instructions in their e32, e64, SDWA and DPP encodings."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tileroller.emulator.decoders.spelling import respelled
from tileroller.emulator.decoders.vector import halves
from tileroller.emulator.decoders.vector.dpp import CONTROLS, in_written_lanes, read_dpp, takes_dpp
from tileroller.emulator.decoders.vector.float_operations import float_operations
from tileroller.emulator.decoders.vector.integer_operations import bitop3, integer_operations
from tileroller.emulator.decoders.vector.operands import (
    BITS,
    WHOLE,
    Field,
    Reader,
    Writer,
    check_scalar_sources,
    field_reader,
    field_writer,
    flushes_results,
    flushes_sources,
    reader,
    with_modifiers,
    with_result_modifiers,
    writer,
)
from tileroller.emulator.decoders.vector.operation import Operation, same_kind
from tileroller.emulator.decoders.vector.wide_mad import tracking_high_word
from tileroller.emulator.hardware.floats import fma
from tileroller.emulator.hardware.registers import EXEC, EXEC_SET, VCC, VECTOR_SET, Array
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Operand, Statement, parse_operand
from tileroller.emulator.wave import Wave

_FIELDS = {
    "DWORD": WHOLE,
    **{f"WORD_{n}": Field(16 * n, 16) for n in range(2)},
    **{f"BYTE_{n}": Field(8 * n, 8) for n in range(4)},
}
_UNUSED = {"UNUSED_PAD": {}, "UNUSED_SEXT": {"extend": True}, "UNUSED_PRESERVE": {"keep": True}}
_SDWA_MODIFIERS = frozenset({"dst_sel", "dst_unused", "src0_sel", "src1_sel"})
_LONG_SINCE_GFX10 = r"v_(?!cmp|cvt|frexp|mov|not)\w+_[uib]16|v_(add|sub|subrev)_co_u32"

# Its sources are f32 so that they may take neg and abs.
_SELECT = Operation("f32 = f32 f32 mask", lambda a, b, mask: np.where(mask, b, a), short=True, exact_bits=True)
_SELECT_HALF = replace(
    _SELECT, signature="f16 = f16 f16 mask", short=False, only_integer_constants=True, feature=Feature.TRUE16
)


class _Access(NamedTuple):
    """How an encoding reaches the sources and the first result."""

    readers: list[Reader]
    write: Writer
    writes_part: bool = False


def _operands(operation: Operation, statement: Statement) -> tuple[list[Operand], list[Operand]]:
    """The results and the sources, with those that the text leaves out."""
    reads_vcc = operation.trait is Trait.DIV_FMAS
    only_exec = operation.writes_exec and statement.mode.target.generation > 9
    implied = sum((only_exec, operation.accumulates, reads_vcc))
    statement.expect(len(operation.results) + len(operation.sources) - implied)
    if only_exec:
        statement.operands.insert(0, parse_operand("exec_lo"))
    if operation.accumulates:
        statement.operands.append(statement.operands[0])
    if reads_vcc:
        statement.operands.append(parse_operand("vcc" if statement.width("mask") == 2 else "vcc_lo"))
    results = [
        statement.result(index, "s" if kind == "mask" else "v", statement.width(kind), half=BITS[kind] == 16)
        for index, kind in enumerate(operation.results)
    ]
    sources = [
        statement.source(
            index, "s" if kind == "mask" else "vsc", statement.width(kind), modified=True, half=BITS[kind] == 16
        )
        for index, kind in enumerate(operation.sources, len(results))
    ]
    halves.check_all_or_none(statement.operands, operation.kinds)
    return results, sources


def _within_short_reach(operation: Operation, statement: Statement) -> bool:
    has_halves = statement.mode.target.has(Feature.TRUE16)
    return not has_halves or halves.within_short_reach(statement.operands, operation.kinds)


def _masks_implied(operation: Operation, statement: Statement) -> bool:
    """The e32 encoding, and SDWA and DPP which extend it, have no field for a mask."""
    implied_mask = EXEC if operation.writes_exec and statement.mode.target.generation > 9 else VCC
    operands = zip(statement.operands, operation.kinds, strict=True)
    return all(operand.first == implied_mask for operand, kind in operands if kind == "mask")


def _encoding(operation: Operation, suffix: str, statement: Statement) -> str:
    """Without a suffix, the modifiers choose the encoding."""
    if suffix:
        return suffix
    if not _SDWA_MODIFIERS.isdisjoint(statement.modifiers) and _has_sdwa(operation, statement.mode.target):
        return "_sdwa"
    if not CONTROLS.isdisjoint(statement.modifiers) and operation.takes_dpp:
        return "_e64_dpp" if statement.mode.target.generation >= 11 else "_dpp"
    return ""


def _check_dpp_encoding(operation: Operation, suffix: str, statement: Statement, sources: list[Operand]) -> None:
    if sources[0].file != "v":
        raise Objection("DPP needs a VGPR as first source")
    if "op_sel" in statement.modifiers and not (suffix == "_e64_dpp" and halves.names_halves(statement.operands)):
        raise Objection("DPP is not emulated with op_sel")
    if suffix == "_e64_dpp":
        if len(sources) > 1 and sources[1].file != "v" and not statement.mode.target.has(Feature.DPP_SCALAR_SOURCE):
            raise Objection(f"on {statement.mode.target.name} DPP needs a VGPR as second source too")
        return
    vgprs = all(operand.file == "v" or kind == "mask" for operand, kind in zip(sources, operation.sources, strict=True))
    if not vgprs or not _masks_implied(operation, statement) or "clamp" in statement.modifiers:
        raise Objection("this DPP encoding takes only VGPRs, only VCC as a mask, and no clamp")
    if "dpp8" in statement.modifiers and any(operand.modified for operand in sources):
        raise Objection("this DPP encoding has no room for neg or abs beside dpp8")


def _check_encoding(operation: Operation, suffix: str, statement: Statement, sources: list[Operand]) -> None:
    since_gfx10, masks_implied = statement.mode.target.generation > 9, _masks_implied(operation, statement)
    if suffix.endswith("_dpp"):
        _check_dpp_encoding(operation, suffix, statement, sources)
    typed_sources = list(zip(sources, operation.sources, strict=True))
    within_reach = _within_short_reach(operation, statement)
    if not within_reach and (suffix in ("_e32", "_dpp") or operation.literal_at is not None):
        raise Objection("the 32-bit encoding reaches 16-bit operands only in v0 to v127")
    fits_e32 = (
        operation.short
        and within_reach
        and masks_implied
        and not statement.modifiers
        and not any(operand.modified and operand.file != "c" for operand in sources)
        and all(
            operand.file == "v" or kind == "mask" or n in (0, operation.literal_at)
            for n, (operand, kind) in enumerate(typed_sources)
        )
    )
    if operation.literal_at is not None:
        statement.operand(1 + operation.literal_at, "c", 1)
    if (suffix == "_e32" or operation.literal_at is not None) and not fits_e32:
        raise Objection("the 32-bit encoding takes no modifiers, only VCC as a mask, and a VGPR as second source")
    if suffix == "_sdwa" and not masks_implied and operation.results != ["mask"]:  # a compare does name its result
        raise Objection("the SDWA encoding takes only VCC as a mask")
    for operand, kind in typed_sources:
        unsuitable = operand.sign_extend if kind[0] == "f" else operand.negate or operand.absolute
        if unsuitable:
            raise Objection(f"{operand.text} has a modifier that a source of type {kind} cannot take")
        if operation.only_integer_constants and isinstance(operand.value, float):
            raise Objection(f"{operand.text} must be an integer")
        if operand.absolute and len(operation.results) > 1:
            raise Objection("an instruction with two results has no room for abs")
        if operand.sign_extend and suffix != "_sdwa":
            raise Objection("sext() needs the SDWA encoding")
    is_e32 = fits_e32 and suffix in ("", "_e32")
    literal_allowed = is_e32 or (since_gfx10 and suffix in ("", "_e64"))
    room = 2 if since_gfx10 and not operation.narrow_bus else 1
    check_scalar_sources(typed_sources, literal_allowed=literal_allowed, room=room, literal_at=operation.literal_at)


def _plain_access(operation: Operation, statement: Statement, result: Operand, sources: list[Operand]) -> _Access:
    kind, readers = operation.results[0], list(map(reader, sources, operation.sources))
    if BITS[kind] == 16 and statement.mode.target.generation > 9:  # gfx9 clears the high half
        return _Access(readers, field_writer(result, kind, Field(0, 16), keep=True))
    return _Access(readers, writer(result, kind))


def _sdwa_access(operation: Operation, statement: Statement, result: Operand, sources: list[Operand]) -> _Access:
    readers = [
        reader(operand, kind)
        if kind == "mask"
        else field_reader(operand, kind, statement.choice(f"src{n}_sel", _FIELDS, "DWORD"))
        for n, (operand, kind) in enumerate(zip(sources, operation.sources, strict=True))
    ]
    kind = operation.results[0]
    if kind in ("mask", "u64") or operation.sources == ["u8"]:  # compares and conversions from fp8 have no dst_sel
        return _Access(readers, writer(result, kind))
    field = statement.choice("dst_sel", _FIELDS, "DWORD")
    unused = statement.choice("dst_unused", _UNUSED, "UNUSED_PRESERVE")
    return _Access(readers, field_writer(result, kind, field, **unused), writes_part=field != WHOLE)


def _byte_sel_access(operation: Operation, statement: Statement, result: Operand, sources: list[Operand]) -> _Access:
    kind, byte = operation.results[0], Field(8 * statement.number("byte_sel", 0, 3), 8)
    if kind == "u8":
        return _Access(list(map(reader, sources, operation.sources)), field_writer(result, kind, byte, keep=True))
    return _Access([field_reader(sources[0], "u8", byte)], writer(result, kind))


def _op_sel_access(operation: Operation, statement: Statement, result: Operand, sources: list[Operand]) -> _Access:
    """op_sel has a bit for each source, and after them the number of the result's half or byte."""
    kind, count = operation.results[0], len(sources)
    result_bits = {16: 1, 8: 2}.get(BITS[kind], 0)
    select = statement.bits("op_sel", count + result_bits)
    readers = []
    for operand, source_kind, bit in zip(sources, operation.sources, select, strict=False):
        high = halves.selected(operand, bit)
        if high and BITS[source_kind] != 16:
            raise Objection(f"op_sel cannot select half of the 32-bit source {operand.text}")
        readers.append(field_reader(operand, source_kind, Field(16, 16)) if high else reader(operand, source_kind))
    if not result_bits:
        return _Access(readers, writer(result, kind))
    if operation.sources[0] == "f32" and result.half is None:  # LLVM has only these conversions read their result
        statement.merges = result.registers
    place = halves.selected(result, sum(bit << n for n, bit in enumerate(select[count:])))
    field = Field(place * BITS[kind], BITS[kind])
    return _Access(readers, field_writer(result, kind, field, keep=True), writes_part=place != 0)


def _access(
    operation: Operation, suffix: str, statement: Statement, result: Operand, sources: list[Operand]
) -> _Access:
    if suffix == "_sdwa":
        return _sdwa_access(operation, statement, result, sources)
    if not (operation.selects_halves or halves.names_halves(statement.operands)):
        return _plain_access(operation, statement, result, sources)
    if statement.mode.target.generation == 12 and "u8" in (operation.results[0], operation.sources[0]):
        return _byte_sel_access(operation, statement, result, sources)
    return _op_sel_access(operation, statement, result, sources)


def _runner(compute: Callable[..., Any], readers: list[Reader], writers: list[Writer]) -> Callable[[Wave], None]:
    match writers, readers:  # the common shapes are spelled out for speed
        case [write], [a]:
            return lambda wave: write(wave, compute(a(wave)))
        case [write], [a, b]:
            return lambda wave: write(wave, compute(a(wave), b(wave)))
        case [write], [a, b, c]:
            return lambda wave: write(wave, compute(a(wave), b(wave), c(wave)))
        case [write], _:
            return lambda wave: write(wave, compute(*[read(wave) for read in readers]))

    def run(wave: Wave) -> None:
        for write, values in zip(writers, compute(*[read(wave) for read in readers]), strict=True):
            write(wave, values)

    return run


def _also_to_exec(write: Writer, mask: Operand) -> Writer:
    def write_both(wave: Wave, flags: Array) -> None:
        write(wave, flags)
        wave.set_mask(EXEC, wave.mask(mask.first))

    return write_both


def _checking_chosen(run: Callable[[Wave], None], sources: list[Operand]) -> Callable[[Wave], None]:
    """In each lane of v_cndmask, only the source that is chosen must hold a value."""
    if_clear, if_set, mask = sources
    either = if_clear.registers | if_set.registers

    def select(wave: Wave) -> None:
        if either & wave.undefined:
            wave.require(if_clear.registers, wave.exec & ~wave.mask(mask.first))
            wave.require(if_set.registers, wave.exec & wave.mask(mask.first))
        run(wave)

    return select


def _has_sdwa(operation: Operation, target: Target) -> bool:
    narrow = all(BITS[kind] <= 32 or kind == "mask" for kind in operation.sources)
    plain = not operation.accumulates and operation.literal_at is None
    return target.generation < 11 and operation.short and plain and narrow and operation.results[0] != "f64"


def _carry_in(operation: Operation, sources: list[Operand]) -> int:
    """The registers that are read as a carry and as nothing else."""
    if operation.results[-1] == operation.sources[-1] == "mask":
        a, b, carry = sources
        return carry.registers & ~(a.registers | b.registers)
    return 0


def _decode(operation: Operation, suffix: str, statement: Statement) -> Instruction:
    kind, mode, compute = operation.results[0], statement.mode, operation.compute
    results, sources = _operands(operation, statement)
    suffix = _encoding(operation, suffix, statement)
    _check_encoding(operation, suffix, statement, sources)
    batchable = (
        compute is fma
        and kind == "f32"
        and not (statement.modifiers or flushes_sources(kind, mode) or flushes_results(kind, mode))
        and all(operand.file == "v" and not operand.modified for operand in sources)
    )
    readers, write, writes_part = _access(operation, suffix, statement, results[0], sources)
    gather = read_dpp(statement) if suffix.endswith("_dpp") else None
    if gather:
        readers[0] = gather.reader(readers[0])
        statement.merges |= results[0].registers & VECTOR_SET  # for the lanes that are not written

    for n, (operand, source_kind) in enumerate(zip(sources, operation.sources, strict=True)):
        if source_kind[0] == "f":
            flushed = operation.flushes or (flushes_sources(source_kind, mode) and not operation.exact_bits)
            readers[n] = with_modifiers(readers[n], absolute=operand.absolute, negate=operand.negate, flushed=flushed)
    if kind[0] == "f" and not operation.exact_bits:
        flushed = operation.flushes or flushes_results(kind, mode)
        write = with_result_modifiers(write, clamped=statement.flag("clamp"), flushed=flushed)
    elif operation.saturating and statement.flag("clamp"):
        compute = operation.saturating
    if operation.writes_exec:
        statement.writes |= EXEC_SET
        write = _also_to_exec(write, results[0])

    run = _runner(compute, readers, [write, *map(writer, results[1:], operation.results[1:])])
    selects = compute is _SELECT.compute
    if gather:
        run = in_written_lanes(run, gather, results, sources, selects=selects)
    elif selects:
        run = _checking_chosen(run, sources)
    elif operation.wide_addend:
        run = tracking_high_word(run, results, sources, mode.target)
    return statement.finish(
        Unit.VALU,
        run,
        run_requires=VECTOR_SET if selects or gather or operation.wide_addend else 0,
        run_defines=VECTOR_SET if gather else statement.writes if operation.wide_addend else 0,
        halves=halves.half_use(results, sources),
        dpp=gather is not None,
        trait=operation.trait,
        writes_part=writes_part,
        carry_in=_carry_in(operation, sources),
        fma_rows=tuple(operand.first for operand in results + sources) if batchable else (),
    )


def _bitop3(kind: str, statement: Statement) -> Instruction:
    compute = partial(bitop3, statement.number("bitop3", 0, 255))
    operation = Operation(same_kind(kind, 3), compute, selects_halves=kind == "u16")
    return _decode(operation, "", statement)


def _has_e32(name: str, operation: Operation, target: Target) -> bool:
    """The tables say which of gfx9's instructions have a 32-bit encoding. Later generations took some and gave some."""
    if target.generation > 9 and re.fullmatch(_LONG_SINCE_GFX10, name):
        return False
    if target.generation == 12 and re.fullmatch(r"v_(add|mul|min|max)_f64|v_lshlrev_b64", name):
        return True
    return operation.short or (target.generation > 9 and name == "v_cvt_pkrtz_f16_f32")


def decoders(target: Target) -> dict[str, Decoder]:
    operations = (
        integer_operations() | float_operations(target) | {"v_cndmask_b32": _SELECT, "v_cndmask_b16": _SELECT_HALF}
    )
    if target.generation > 9:
        operations |= {name: replace(operations[name], selects_halves=True) for name in ("v_add_u16", "v_sub_u16")}
    operations |= {
        name.replace("v_cmp_", "v_cmpx_"): replace(operation, writes_exec=True)
        for name, operation in operations.items()
        if name.startswith("v_cmp_")
    }
    operations = {
        name: replace(operation, short=_has_e32(name, operation, target))
        for name, operation in operations.items()
        if target.has(operation.feature)
    }
    operations = {
        name: replace(operation, takes_dpp=takes_dpp(name, operation, target)) for name, operation in operations.items()
    }
    table: dict[str, Decoder] = {}
    if target.has(Feature.BITOP3):
        table |= {f"v_bitop3_b{bits}": partial(_bitop3, f"u{bits}") for bits in (16, 32)}
    for name, operation in respelled(operations, target).items():
        encodings = {
            "": True,
            "_e32": operation.short,
            "_e64": operation.literal_at is None,
            "_sdwa": _has_sdwa(operation, target),
            "_dpp": operation.takes_dpp and operation.short,
            "_e64_dpp": operation.takes_dpp and target.generation >= 11,
        }
        table |= {name + suffix: partial(_decode, operation, suffix) for suffix, exists in encodings.items() if exists}
    return table
