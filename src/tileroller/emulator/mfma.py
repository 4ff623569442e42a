"""The dense single-block MFMA instructions."""

from functools import cache, partial

import numpy as np

from tileroller.emulator.instruction import Instruction, Pipe
from tileroller.emulator.matrix import FORMAT_CODES, SCALE_BLOCK, Fragment, Product, multiply, width_of
from tileroller.emulator.registers import Array
from tileroller.emulator.statement import Decoder, Statement
from tileroller.emulator.targets import Family, Feature, Target

_LANES = 64


def _factor(element: str, size: int, depth: int) -> Fragment:
    run = depth * size // _LANES
    if width_of(element) == 8:
        run = min(run, 16)  # a lane with 32 bytes holds two separate runs of k
    return Fragment(element, size, depth, _LANES, run)


def product(size: int, depth: int, a: str, b: str, passes: int, pipe: Pipe = Pipe.XDL) -> Product:
    result = {"f64": "f64", "i8": "i32"}.get(a, "f32")
    d = Fragment(result, size, size, _LANES, 1 if result == "f64" else 4)
    return Product(_factor(a, size, depth), _factor(b, size, depth), d, pipe, passes)


def _before_cdna3(target: Target, size: int) -> dict[str, Product]:
    """By the end of the name. All of these run in one pipeline."""
    slots = {"f32": 1, "f16": 4, "bf16": 2, "i8": 4} | ({"bf16_1k": 4} if target.family is Family.CDNA2 else {})
    elements = {name: name.removesuffix("_1k") for name in slots}
    return {name: product(size, slots[name] * _LANES // size, x, x, size // 2) for name, x in elements.items()}


def _since_cdna3(target: Target, size: int) -> list[tuple[str, Product]]:
    passes, groups = size // 4, _LANES // size
    named = [("f32", product(size, groups, "f32", "f32", 2 * passes, Pipe.SGEMM))]
    if target.has(Feature.XF32):
        named.append(("xf32", product(size, 2 * groups, "xf32", "xf32", passes)))
    for rate in (1, 2) if target.has(Feature.DOUBLE_RATE_MATRIX) else (1,):
        for element, slots in (("f16", 4), ("bf16", 4), ("i8", 8)):
            named.append((element, product(size, rate * slots * groups, element, element, passes)))
    formats = {"fp8": target.fp8, "bf8": target.bf8}
    return named + [
        (f"{a}_{b}", product(size, 8 * groups, formats[a], formats[b], passes)) for a in formats for b in formats
    ]


def _stem(row: Product) -> str:
    return f"v_mfma_{row.d.element}_{row.a.size}x{row.a.size}x{row.a.depth}"


def products(target: Target) -> dict[str, Product]:
    """The instructions whose name gives their types."""
    if not target.has(Feature.MFMA):
        return {}
    f64 = product(16, 4, "f64", "f64", 8, Pipe.DGEMM)
    if target.family is not Family.CDNA3:
        table = {_stem(row) + name: row for size in (16, 32) for name, row in _before_cdna3(target, size).items()}
        return table | ({_stem(f64) + "f64": f64} if target.family is Family.CDNA2 else {})
    table = {}
    for name, row in [("f64", f64), *_since_cdna3(target, 16), *_since_cdna3(target, 32)]:
        table[f"{_stem(row)}_{name}"] = row
        if "_" not in name:  # the assembler also takes the older spelling
            table[_stem(row) + name + "_1k" * (name == "bf16" and row.a.registers == 2)] = row
    return table


def _decode(row: Product, statement: Statement) -> Instruction:
    return multiply(statement, row, "vac" if statement.mode.target.has(Feature.UNIFIED_REGISTERS) else "a")


@cache
def _scale_bytes(size: int, depth: int, byte: int) -> Array:
    i, k = np.indices((size, depth))
    places: Array = 4 * (i + size * (k // SCALE_BLOCK)) + byte
    return places


def _decode_mixed_formats(size: int, depth: int, scaled: bool, statement: Statement) -> Instruction:
    a, b = (FORMAT_CODES[statement.number(name, 0, len(FORMAT_CODES) - 1)] for name in ("cbsz", "blgp"))
    row = product(size, depth, a, b, size // (2 if 8 in (width_of(a), width_of(b)) else 4))
    if not scaled:
        return multiply(statement, row, "vac")
    low, high = statement.bits("op_sel", 2), statement.bits("op_sel_hi", 2)
    for_a, for_b = (_scale_bytes(size, depth, low[n] + 2 * high[n]) for n in range(2))
    return multiply(statement, row, "vac", (for_a, for_b))


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {name: partial(_decode, row) for name, row in products(target).items()}
    if table and target.has(Feature.SCALED_MATRIX):
        for size, depth in ((16, 128), (32, 64)):
            table[f"v_mfma_f32_{size}x{size}x{depth}_f8f6f4"] = partial(_decode_mixed_formats, size, depth, False)
            table[f"v_mfma_scale_f32_{size}x{size}x{depth}_f8f6f4"] = partial(_decode_mixed_formats, size, depth, True)
    return table
