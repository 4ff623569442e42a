"""The dense single-block MFMA instructions."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from tileroller.emulator.decoders.matrix.product import (
    FORMAT_CODES,
    SCALE_BLOCK,
    Fragment,
    Product,
    Scales,
    multiply,
    width_of,
)
from tileroller.emulator.hardware.registers import Array
from tileroller.emulator.hardware.targets import Family, Feature, Target
from tileroller.emulator.instruction import Instruction, Pipe
from tileroller.emulator.text.statement import Decoder, Statement

_LANES = 64


def _factor(element: str, size: int, depth: int) -> Fragment:
    run = depth * size // _LANES
    if width_of(element) == 8:
        run = min(run, 16)  # a lane with 32 bytes holds two separate runs of k
    return Fragment(element, size, depth, _LANES, run)


def _product(size: int, depth: int, a: str, b: str, passes: int, pipe: Pipe = Pipe.XDL) -> Product:
    result = {"f64": "f64", "i8": "i32"}.get(a, "f32")
    d = Fragment(result, size, size, _LANES, 1 if result == "f64" else 4)
    return Product(_factor(a, size, depth), _factor(b, size, depth), d, pipe, passes)


def _before_cdna3(target: Target, size: int) -> list[tuple[str, Product]]:
    """Each with the type in its name. All of these run in one pipeline."""
    slots = {"f32": 1, "f16": 4, "bf16": 2, "i8": 4} | ({"bf16_1k": 4} if target.family is Family.CDNA2 else {})
    named = []
    for name, count in slots.items():
        element = name.removesuffix("_1k")
        product = _product(size, count * _LANES // size, element, element, passes=size // 2)
        named.append((name, replace(product, flushes=target.family is Family.CDNA2 and width_of(element) == 16)))
    return named


def _since_cdna3(target: Target, size: int) -> list[tuple[str, Product]]:
    passes, groups = size // 4, _LANES // size
    named = [("f32", _product(size, groups, "f32", "f32", 2 * passes, Pipe.SGEMM))]
    if target.has(Feature.XF32):
        named.append(("xf32", _product(size, 2 * groups, "xf32", "xf32", passes)))
    for rate in (1, 2) if target.has(Feature.DOUBLE_RATE_MATRIX) else (1,):
        for element, slots in (("f16", 4), ("bf16", 4), ("i8", 8)):
            named.append((element, _product(size, rate * slots * groups, element, element, passes)))
    formats = {"fp8": target.fp8, "bf8": target.bf8}
    return named + [
        (f"{a}_{b}", _product(size, 8 * groups, formats[a], formats[b], passes)) for a in formats for b in formats
    ]


def _stem(product: Product) -> str:
    return f"v_mfma_{product.d.element}_{product.a.size}x{product.a.size}x{product.a.depth}"


def _products(target: Target) -> dict[str, Product]:
    """The instructions whose name gives their types."""
    f64 = _product(16, 4, "f64", "f64", 8, Pipe.DGEMM)
    if target.family is not Family.CDNA3:
        named = _before_cdna3(target, 16) + _before_cdna3(target, 32)
        named += [("f64", f64)] if target.family is Family.CDNA2 else []
        return {_stem(product) + name: product for name, product in named}
    table = {}
    for name, product in [("f64", f64), *_since_cdna3(target, 16), *_since_cdna3(target, 32)]:
        table[f"{_stem(product)}_{name}"] = product
        if "_" not in name:  # the assembler also takes the older spelling
            older = "bf16_1k" if name == "bf16" and product.a.registers == 2 else name
            table[_stem(product) + older] = product
    return table


@cache
def _scale_bytes(size: int, depth: int, byte: int) -> Array:
    i, k = np.indices((size, depth))
    places: Array = 4 * (i + size * (k // SCALE_BLOCK)) + byte
    return places


def _decode_mixed_formats(size: int, depth: int, scaled: bool, statement: Statement) -> Instruction:
    a, b = (FORMAT_CODES[statement.number(name, 0, len(FORMAT_CODES) - 1)] for name in ("cbsz", "blgp"))
    product = _product(size, depth, a, b, passes=size // 2 if 8 in (width_of(a), width_of(b)) else size // 4)
    if not scaled:
        return multiply(statement, product)
    low, high = statement.bits("op_sel", 2), statement.bits("op_sel_hi", 2)
    for_a, for_b = (Scales("e8m0", _scale_bytes(size, depth, low[n] + 2 * high[n])) for n in range(2))
    return multiply(statement, product, (for_a, for_b))


def decoders(target: Target) -> dict[str, Decoder]:
    if not target.has(Feature.MFMA):
        return {}
    table: dict[str, Decoder] = {
        name: partial(multiply, product=product) for name, product in _products(target).items()
    }
    if target.has(Feature.SCALED_MATRIX):
        for size, depth in ((16, 128), (32, 64)):
            table[f"v_mfma_f32_{size}x{size}x{depth}_f8f6f4"] = partial(_decode_mixed_formats, size, depth, False)
            table[f"v_mfma_scale_f32_{size}x{size}x{depth}_f8f6f4"] = partial(_decode_mixed_formats, size, depth, True)
    return table
