"""The dense 16 × 16 WMMA instructions of gfx11 and gfx12, in waves of 32 lanes."""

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
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement

_SIZE, _LANES, _MIXED_DEPTH = 16, 32, 128
_FORMATS = dict(zip((f"MATRIX_FMT_{name}" for name in ("FP8", "BF8", "FP6", "BF6", "FP4")), FORMAT_CODES, strict=True))
_SCALE_ROWS = {"MATRIX_SCALE_ROW0": 0, "MATRIX_SCALE_ROW1": 1}
_SCALE_FORMATS = {"MATRIX_SCALE_FMT_E8": "e8m0", "MATRIX_SCALE_FMT_E5M3": "e5m3", "MATRIX_SCALE_FMT_E4M3": "e4m3"}


def _factor(element: str, depth: int) -> Fragment:
    """A run of k fills two registers where the depth is 16 or less, and four above; narrow formats run for 32."""
    width = width_of(element)
    return Fragment(element, _SIZE, depth, _LANES, SCALE_BLOCK if width < 8 else (64 if depth <= 16 else 128) // width)


def _product(result: str, depth: int, a: str, b: str, passes: int = 8) -> Product:
    pipe = Pipe.SGEMM if a == "f32" else Pipe.XDL
    return Product(_factor(a, depth), _factor(b, depth), Fragment(result, _SIZE, _SIZE, _LANES, 8), pipe, passes)


def _gfx11_product(result: str, element: str) -> Product:
    """A lane holds a whole row of A or column of B. The rows of D alternate between the halves of the wave."""
    factor = Fragment(element, _SIZE, _SIZE, lanes=_SIZE, run=_SIZE)
    half = 0 if width_of(result) == 16 else None
    return Product(factor, factor, Fragment(result, _SIZE, _SIZE, _LANES, run=1), Pipe.XDL, passes=8, half=half)


def _gfx11_products() -> list[tuple[str, Product]]:
    named = [(f"i{element}", _gfx11_product("i32", element)) for element in ("u8", "u4")]
    for element in ("f16", "bf16"):
        named += [(element, _gfx11_product(result, element)) for result in ("f32", element)]
    return named


def _gfx12_products(target: Target) -> list[tuple[str, Product]]:
    cdna5 = target.family is Family.CDNA5
    named = [("iu8", _product("i32", 64 if cdna5 else 16, "u8", "u8", passes=16))]
    for element in ("f16", "bf16"):
        named += [(element, _product(result, 32 if cdna5 else 16, element, element)) for result in ("f32", element)]
    formats = {"fp8": target.fp8, "bf8": target.bf8}
    for result, depth in [("f32", 64), ("f32", 128), ("f16", 64), ("f16", 128)] if cdna5 else [("f32", 16)]:
        named += [(f"{a}_{b}", _product(result, depth, formats[a], formats[b])) for a in formats for b in formats]
    if cdna5:
        named.append(("f32", _product("f32", 4, "f32", "f32")))
    return named


def _products(target: Target) -> dict[str, Product]:
    """The instructions whose name gives their types."""
    named = _gfx11_products() if target.generation == 11 else _gfx12_products(target)
    return {f"v_wmma_{product.d.element}_16x16x{product.a.depth}_{name}": product for name, product in named}


def _multiply(statement: Statement, product: Product, scales: tuple[Scales, Scales] | None = None) -> Instruction:
    instruction = multiply(statement, product, scales)
    if instruction.matrix and instruction.writes & instruction.matrix.factors:
        raise Objection("the result of a WMMA cannot overlap A or B")
    return instruction


def _decode(product: Product, statement: Statement) -> Instruction:
    if product.d.element == "i32":  # neg_lo says which of A and B are signed
        a, b = (f"{'i' if signed else 'u'}{width_of(product.a.element)}" for signed in statement.bits("neg_lo", 2))
        product = replace(product, a=product.a._replace(element=a), b=product.b._replace(element=b))
    if product.half is not None:
        *of_factors, half = statement.bits("op_sel", 3)
        if any(of_factors):
            raise Objection("op_sel can select only the half of C and D, with its third bit")
        product = replace(product, half=half)
    return _multiply(statement, product)


@cache
def _scale_bytes(half: int, block: int) -> Array:
    """One lane holds all the scales of a row of A or a column of B, in order of k."""
    i, k = np.indices((_SIZE, _MIXED_DEPTH))
    register, byte = np.divmod(k // block, 4)
    places: Array = 4 * (_LANES * register + _SIZE * half + i) + byte
    return places


def _scales(statement: Statement, side: str, factor: str, block: int) -> Scales:
    half = statement.choice(f"matrix_{side}_scale", _SCALE_ROWS, "MATRIX_SCALE_ROW0")
    element = statement.choice(f"matrix_{side}_scale_fmt", _SCALE_FORMATS, "MATRIX_SCALE_FMT_E8")
    if element != "e8m0" and factor != "e2m1":
        raise Objection(f"only FP4 can have {element.upper()} scales, and {side.upper()} is {factor.upper()}")
    return Scales(element, _scale_bytes(half, block), registers=_MIXED_DEPTH // block // 4)


def _decode_mixed_formats(block: int | None, statement: Statement) -> Instruction:
    a, b = (statement.choice(f"matrix_{side}_fmt", _FORMATS, "MATRIX_FMT_FP8") for side in "ab")
    product = _product("f32", _MIXED_DEPTH, a, b, passes=16 if 8 in (width_of(a), width_of(b)) else 8)
    if block is None:
        return _multiply(statement, product)
    for_a, for_b = _scales(statement, "a", a, block), _scales(statement, "b", b, block)
    if a == b and for_a.element != for_b.element:
        raise Objection(
            f"two FP4 factors must have scales of one format, not {for_a.element.upper()} and {for_b.element.upper()}"
        )
    return _multiply(statement, product, (for_a, for_b))


def decoders(target: Target) -> dict[str, Decoder]:
    if target.generation < 11:
        return {}
    table: dict[str, Decoder] = {name: partial(_decode, product) for name, product in _products(target).items()}
    if target.has(Feature.SCALED_MATRIX):
        for name, block in (("wmma", None), ("wmma_scale", SCALE_BLOCK), ("wmma_scale16", 16)):
            table[f"v_{name}_f32_16x16x128_f8f6f4"] = partial(_decode_mixed_formats, block)
    return table
