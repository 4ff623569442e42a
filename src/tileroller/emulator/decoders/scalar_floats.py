"""Floating point on SGPRs: the scalar ALU's, from gfx11.5, and gfx12's transcendentals with a scalar result.

Each computes what the vector instruction of the same name does.
"""

import re
from functools import partial

import numpy as np

from tileroller.emulator.decoders.vector.float_operations import float_operations
from tileroller.emulator.decoders.vector.operands import (
    DTYPES,
    Reader,
    check_scalar_sources,
    flushes_results,
    flushes_sources,
    reader,
    with_modifiers,
    with_result_modifiers,
)
from tileroller.emulator.decoders.vector.operation import Operation
from tileroller.emulator.hardware.floats import bits_of, flush
from tileroller.emulator.hardware.registers import SCC, SCC_SET, Array
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave

_ON_THE_SALU = re.compile(
    r"v_((add|sub|mul|min|max|minimum|maximum|fmac|ceil|floor|trunc|rndne|cmp_(?!class)[a-z]+)_f(16|32)"
    r"|fma(ak|mk)_f32|cvt_f32_([iu]32|f16)|cvt_([iu]32|f16)_f32)"
)
_ON_THE_VALU = re.compile(r"v_((exp|log|rcp|rsq|sqrt)_f(16|32))")


def _readers(operation: Operation, unit: Unit, statement: Statement) -> list[Reader]:
    first = 0 if operation.results == ["mask"] else 1
    statement.expect(first + len(operation.sources) - operation.accumulates)
    if operation.accumulates:
        statement.operands.append(statement.operands[0])
    if operation.literal_at is not None:
        statement.operand(first + operation.literal_at, "c", 1)
    sources = [
        (statement.source(index, "sc", modified=unit is Unit.VALU), kind)
        for index, kind in enumerate(operation.sources, first)
    ]
    check_scalar_sources(sources, literal_allowed=True, room=len(sources), literal_at=operation.literal_at)
    return [
        with_modifiers(
            reader(operand, kind),
            absolute=operand.absolute,
            negate=operand.negate,
            flushed=operation.flushes or flushes_sources(kind, statement.mode),
        )
        for operand, kind in sources
    ]


def _decode(operation: Operation, unit: Unit, statement: Statement) -> Instruction:
    """A compare sets SCC. An f16 result clears the high half of its register."""
    readers, kind = _readers(operation, unit, statement), operation.results[0]
    if kind == "mask":
        place, dtype = SCC, DTYPES["u32"]
        statement.writes |= SCC_SET
    else:
        place, dtype = statement.result(0, "s").first, DTYPES[kind]

    def write_first(wave: Wave, values: Array) -> None:
        wave.set_scalar(place, int(bits_of(values.astype(dtype))[0]))

    write = with_result_modifiers(
        write_first,
        clamped=unit is Unit.VALU and statement.flag("clamp"),
        flushed=operation.flushes or flushes_results(kind, statement.mode),
    )
    return statement.finish(
        unit, lambda wave: write(wave, operation.compute(*[read(wave) for read in readers])), trait=operation.trait
    )


def _widen_high_half(statement: Statement) -> Instruction:
    flushed = flushes_sources("f16", statement.mode)

    def widen(word: Array) -> Array:
        half = (word >> 16).astype(np.uint16).view(np.float16)
        return flush(half) if flushed else half

    return _decode(Operation("f32 = u32", widen), Unit.SALU, statement)


def decoders(target: Target) -> dict[str, Decoder]:
    if not target.has(Feature.SCALAR_FLOATS):
        return {}
    operations = {name: row for name, row in float_operations(target).items() if target.has(row.feature)}
    table: dict[str, Decoder] = {
        "s_cvt_hi_f32_f16": _widen_high_half,
        "s_cvt_pk_rtz_f16_f32": partial(_decode, operations["v_cvt_pkrtz_f16_f32"], Unit.SALU),
    }
    for name, operation in operations.items():
        if found := _ON_THE_SALU.fullmatch(name):
            table[f"s_{found[1]}"] = partial(_decode, operation, Unit.SALU)
        elif target.generation == 12 and (found := _ON_THE_VALU.fullmatch(name)):
            table[f"v_s_{found[1]}"] = partial(_decode, operation, Unit.VALU)
    return table
