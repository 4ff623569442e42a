"""How `quantize` chooses scales, zeros and codes. Kernels and NumPy both follow these formulas, so their bits agree."""

from math import inf, nan
from typing import Protocol

from tileroller.expr import Expr, apply, bitcast, convert, equal, maximum, minimum, select
from tileroller.numerics.formats import MATRIX, Block, Format
from tileroller.numerics.mx import largest_exponent
from tileroller.numerics.recipes import Recipe
from tileroller.numerics.types import DType, e8m0, f32, i8, i32

ELEMENT: Block = 1, 1


class Blocks(Protocol):
    """The array that is being quantized. A formula gives a value for each of its elements, or for each block."""

    def largest(self, of_elements: Expr, block: Block) -> Expr:
        """In each block. It is NaN if an element is."""

    def kept(self, of_blocks: Expr, block: Block) -> Expr:
        """The same values, computed only once."""

    def spread(self, of_blocks: Expr, block: Block) -> Expr:
        """For each element, its block's."""


def encoded(x: Expr, source: DType, recipe: Recipe, blocks: Blocks) -> dict[str, Expr]:
    """For each of the recipe's arrays. `x` is an element as an f32. The codes are not yet packed."""
    if recipe.format.scales == (e8m0,):
        return _by_powers_of_two(x, recipe, blocks)
    return _by_quotients(x, recipe.scale_type(source), recipe, blocks)


def _by_powers_of_two(x: Expr, recipe: Recipe, blocks: Blocks) -> dict[str, Expr]:
    """The OCP MX rule: a block's largest exponent is scaled to the type's, and what overflows saturates."""
    codes, block = recipe.format.codes, recipe.block
    field = blocks.largest(bitcast(x, i32) >> 23 & 0xFF, block)
    scale = blocks.kept(select(equal(field, 0xFF), 0xFF, maximum(field - largest_exponent(codes), 0)), block)
    byte = blocks.spread(scale, block)
    code = convert(select(equal(byte, 0xFF), 0, x * bitcast(254 - byte << 23, f32)), codes)
    return {"data": blocks.kept(code, ELEMENT), "scales": bitcast(scale, e8m0)}


def _by_quotients(x: Expr, scale_type: DType, recipe: Recipe, blocks: Blocks) -> dict[str, Expr]:
    """A block's largest size becomes the largest code. With zero points, its range, 0 included, spans all codes."""
    format, block, codes, arrays = recipe.format, recipe.block, recipe.format.codes, {}
    if recipe.zero_points:
        above, below = (maximum(blocks.largest(side, block), 0) for side in (x, apply("neg", x)))
        reach = select(maximum(above, below) < inf, minimum(above + below, f32.largest), nan)
    else:
        reach = blocks.largest(apply("abs", x), block)
    steps = codes.largest - codes.least if recipe.zero_points else codes.largest
    if format.has_outer_scale:  # which makes the largest scale of a matrix the largest of its type
        largest = blocks.largest(apply("abs", x), MATRIX)
        outer = arrays["outer_scale"] = blocks.kept(_scale(largest, steps * scale_type.largest, f32), MATRIX)
        arrays["scales"] = blocks.kept(_scale(reach, steps * outer, scale_type), block)
        step = convert(arrays["scales"], f32) * outer
    else:
        arrays["scales"] = blocks.kept(_scale(reach, steps, scale_type), block)
        step = convert(arrays["scales"], f32)
    own_step = blocks.spread(step, block)
    code = apply("rint", x / own_step) if codes.is_integer else x / own_step
    if recipe.zero_points:
        arrays["zeros"] = blocks.kept(_zero(below, step, format), block)
        code += convert(blocks.spread(arrays["zeros"], block), f32)
    return arrays | {"data": blocks.kept(convert(select(own_step < inf, code, 0), codes), ELEMENT)}


def _scale(reach: Expr, steps: Expr | float, dtype: DType) -> Expr:
    """It is 1 for a block of zeros, NaN for one with an infinity or a NaN, and never rounds to 0."""
    least = max(2.0 ** (dtype.least_exponent - dtype.mantissa_bits), 2.0**f32.least_exponent)
    return convert(select(reach < inf, select(reach > 0, maximum(reach / steps, least), 1), nan), dtype)


def _zero(below: Expr, step: Expr, format: Format) -> Expr:
    code = minimum(apply("rint", below / step) + format.codes.least, format.codes.largest)
    return convert(select(step < inf, code, 0), i8)
