"""`quantize` inside a kernel."""

from functools import reduce
from operator import mul

from tileroller.expr import ONE, TRUE, ZERO, Expr, bitcast, ceil_div, const, convert, equal, minimum, select
from tileroller.numerics.formats import MATRIX, WHOLE, Block, held_as
from tileroller.numerics.recipes import Assembler
from tileroller.numerics.types import e8m0, f32, u8, u32, working_type
from tileroller.program.stages import DEPTH, Map, Reduce, Shape, at, guarded, positions, reads
from tileroller.tracing.array import Array, QuantizedArray, array
from tileroller.tracing.decoding import decoded
from tileroller.tracing.encoding import encoded
from tileroller.tracing.promotion import in_type
from tileroller.tracing.recording import sizes
from tileroller.tracing.value import Value, computed, differentiated_as, named


def quantized(x: Value, assemble: Assembler) -> QuantizedArray:
    recipe, blocks = assemble.recipe, _Blocks(x.sizes)
    recipe.check(x.default_type, array(x).shape, x)
    made = encoded(in_type(x.element, x.default_type, f32), x.default_type, recipe, blocks)
    code = made.pop("data")
    codes = Value(x.sizes, code.dtype, code)
    parts, elements = [_packed(codes) if held_as(code.dtype) is u8 else _part(x.sizes, code)], {"": code}
    for role in recipe.arrays[1:]:
        block = MATRIX if role == "outer_scale" else recipe.block
        parts.append(_part(blocks.shape(block), made[role]))
        elements[role] = blocks.spread(made[role], block)
    element = decoded(x.sizes, elements)
    # The gradient passes straight through, as if nothing were rounded and the scales were constants.
    step = reduce(mul, (convert(elements[role], f32) for role in ("scales", "outer_scale") if role in elements))
    differentiated_as(code, in_type(x.element, x.default_type, f32) / select(equal(step, 0), 1, step))
    for role in recipe.arrays[1:]:
        for each in reads([made[role]]):
            differentiated_as(each, const(0, f32))
    return QuantizedArray(x.sizes, code.dtype, element, is_quantized=True, parts=tuple(parts), assemble=assemble)


class _Blocks:
    """See `encoding.Blocks`."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

    def _lengths(self, block: Block) -> dict[int, int]:
        """By dimension, from the last, wherever a block has more than one element."""
        lengths = {d: block[d] for d in (-1, -2)[: len(self._shape)] if block[d] != 1}
        return {d: WHOLE if self._is_one_ragged_block(self._shape[d], n) else n for d, n in lengths.items()}

    @staticmethod
    def _is_one_ragged_block(size: Expr, length: int) -> bool:
        return length != WHOLE and not _divides(length, size) and sizes().holds(size < length)

    def shape(self, block: Block) -> Shape:
        shape = list(self._shape)
        for d, length in self._lengths(block).items():
            shape[d] = _count(shape[d], length)
        return tuple(shape)

    def largest(self, of_elements: Expr, block: Block) -> Expr:
        shape, result = list(self._shape), of_elements
        for d, length in self._lengths(block).items():
            size, shape[d] = shape[d], _count(shape[d], length)
            places = list(positions(shape))
            places[d] = length * places[d] + DEPTH
            is_inside = TRUE if length == WHOLE or _divides(length, size) else places[d] < size
            terms = size if length == WHOLE else const(length)
            result = named(Reduce(tuple(shape), guarded(at(result, places), is_inside), "max", terms, is_inside))
        return result

    def kept(self, of_blocks: Expr, block: Block) -> Expr:
        return named(Map(self.shape(block), of_blocks))

    def spread(self, of_blocks: Expr, block: Block) -> Expr:
        places = list(positions(self._shape))
        for d, length in self._lengths(block).items():
            places[d] = ZERO if length == WHOLE else places[d] // length
        return at(of_blocks, places)


def _divides(length: int, size: Expr) -> bool:
    return sizes().holds(equal(size % length, 0))


def _count(size: Expr, length: int) -> Expr:
    return ONE if length == WHOLE else size // length if _divides(length, size) else ceil_div(size, length)


def _part(shape: Shape, element: Expr) -> Array:
    dtype = held_as(element.dtype)
    if element.dtype is e8m0:  # which was made of a whole number
        return Array(shape, dtype, element.args[0])
    return Array(shape, dtype, convert(bitcast(element, dtype), working_type(dtype)))


def _packed(codes: Value) -> Array:
    bits, (*outer, length) = codes.dtype.bits, codes.sizes
    shape = (*outer, length * bits // 8)
    *others, byte = positions(shape)
    first, word = 8 * byte // bits, const(0, u32)
    for number in range(1 + (bits < 8)):
        word |= bitcast(at(codes.element, [*others, minimum(first + number, length - 1)]), u32) << number * bits
    element = computed(shape, u8, convert(word >> convert(8 * byte % bits, u32), u8)).element
    return Array(shape, u8, element, packed_codes=codes)
