"""Decoding two codes at once, where 16-bit arithmetic works on pairs.

With its sign at bit 15 and its other bits in their places, a float code is too small by a power of two. One
multiplication puts that right, and a second applies the scale. One for both would overflow for large scales.
An integer code goes into the mantissa of a power of two, and one exact addition takes away that and the zero.
"""

from collections.abc import Callable, Sequence

from tileroller.codegen.lane.words import byte_source, pack
from tileroller.expr import Expr, apply, bitcast, const, convert, node, select
from tileroller.numerics.types import DType, bf16, e4m3, e8m0, f16, f32, u32

_BOTH = 0x10001
Lower = Callable[[Expr], Expr]


def decode_pair(elements: Sequence[Expr], lowered: Lower) -> Expr | None:
    """Two f16 or bf16 in a word, if they are conversions of 4- or 6-bit fields of one word, with one scale."""
    dtype = elements[0].dtype
    if len(elements) != 2 or dtype not in (bf16, f16) or any(x.op != "convert" for x in elements):
        return None
    (first, *coding), (second, *other) = (x.args[0].args if x.args[0].op == "scaled" else x.args for x in elements)
    alike = first.op == second.op == "field" and first.args == second.args and coding == other
    if not alike or first.dtype.bits >= 8 or len(first.args) > 1 or not 0 < second.value - first.value <= 16:
        return None
    if coding and coding[0].dtype not in ((f16, e4m3) if dtype is f16 else (bf16, e8m0, f16, e4m3)):
        return None
    word, places = lowered(first.args[0]), (first.value, second.value)
    if first.dtype.is_integer:
        pair = _integers(word, *places, coding[1:], dtype, lowered)
    else:
        gap = first.dtype.least_exponent - dtype.least_exponent
        pair = _multiply(_placed(word, *places, first.dtype, dtype), _both(2.0**gap, dtype), dtype)
    return _scaled(pair, coding[0], dtype, lowered) if coding else pair


def _integers(word: Expr, first: int, second: int, zeros: Sequence[Expr], dtype: DType, lowered: Lower) -> Expr:
    """Of four bits. Beside a zero they go one bit higher, so that a bf16 holds the sum that is taken away."""
    place = len(zeros)
    if word.op == "byte" and (first, second) == (0, 4):
        codes = word * (0x1001 << place)
    else:
        codes = word >> (first - place) if first >= place else word << place
        codes = codes if second - first == 16 else (codes & 0xFFFF) | (codes << (16 - second + first) & 0xFFFF0000)
    base = 2.0 ** (dtype.mantissa_bits - place) + 8  # flipping the sign bit adds 8
    raised = (codes & (0xF << place) * _BOTH) ^ _both(base, dtype)
    taken = _twice(const(-base, f32) - convert(zeros[0], f32), dtype, lowered) if zeros else _both(-base, dtype)
    return node("fma_pair", (raised, _both(1, dtype), taken), u32, dtype)


def _scaled(pair: Expr, scale: Expr, dtype: DType, lowered: Lower) -> Expr:
    if scale.dtype is e8m0:
        return _multiply(pair, _scale_pair(lowered(scale)), dtype)
    if scale.dtype is dtype:
        return _multiply(pair, lowered(pack([scale, scale])[0]), dtype)
    whole = convert(scale, f32)
    high = _twice(whole, dtype, lowered)
    if scale.dtype is not f16:
        return _multiply(pair, high, dtype)
    # An f16 is the sum of two bf16. The product with the second is exact, so the result is rounded only once.
    rest = select(apply("abs", whole) <= f16.largest, whole - convert(convert(whole, bf16), f32), 0)
    return node("fma_pair", (pair, high, _multiply(pair, _twice(rest, dtype, lowered), dtype)), u32, dtype)


def _twice(value: Expr, dtype: DType, lowered: Lower) -> Expr:
    return node("round_pair", (lowered(value),) * 2, u32, dtype)


def multiply_pair(elements: Sequence[Expr], lowered: Lower) -> Expr | None:
    """Two bf16 in a word, if they are the products of those in two words. f32 holds them exactly too."""
    if len(elements) != 2 or any(x.op != "convert" or x.dtype is not bf16 or x.args[0].op != "mul" for x in elements):
        return None
    words = []
    for factors in zip(*(x.args[0].args for x in elements), strict=True):
        low, high = (x.args[0] if x.op == "convert" else x for x in factors)
        if not (low.op == high.op == "field" and low.dtype is high.dtype is bf16 and low.args == high.args):
            return None
        if (low.value, high.value) != (0, 16):
            return None
        words.append(lowered(low.args[0]))
    return _multiply(words[0], words[1], bf16)


def _placed(word: Expr, first: int, second: int, dtype: DType, wide: DType) -> Expr:
    """The codes that start at two bits of a word, as a pair of `wide`. Each is copied once for its sign."""
    width, ones = dtype.bits, (1 << dtype.bits) - 1
    to_size, to_sign = wide.mantissa_bits - dtype.mantissa_bits, 16 - width
    size_mask, sign_mask = ((ones >> 1) << to_size) * _BOTH, 0x8000 * _BOTH
    if word.op == "byte" and (first, second) == (0, 4):  # nothing above it, so a product makes both copies
        return (word * (0x1001 << to_size) & size_mask) | (word * (0x1001 << to_sign) & sign_mask)
    apart = second - first
    ahead = first % 8 if apart == 16 and first % 8 <= to_size else 0  # the product can absorb this shift
    low = word >> (first - ahead)
    codes = low & ((ones << ahead) * _BOTH) if apart == 16 else (low & ones) | ((low << (16 - apart)) & (ones << 16))
    if to_size + width <= to_sign:  # the copies do not meet
        return codes * (((1 << to_size) + (1 << to_sign)) >> ahead) & (size_mask | sign_mask)
    return ((codes << (to_size - ahead)) & size_mask) | ((codes << (to_sign - ahead)) & sign_mask)


def _scale_pair(word: Expr) -> Expr:
    """Byte 0 is a subnormal. Byte 255 comes out as infinity, which `0·x + x` turns into NaN."""
    whole, byte = byte_source(word)
    twice = node("permute", (whole, const(0, u32)), u32, (byte, 4, byte, 4))
    pair = apply("max", twice << 7, 0x40 * _BOTH)
    return node("fma_pair", (pair, const(0, u32), pair), u32, bf16)


def _both(value: float, dtype: DType) -> Expr:
    return bitcast(const(value, dtype), u32) * _BOTH


def _multiply(a: Expr, b: Expr, dtype: DType) -> Expr:
    return node("mul_pair", (a, b), u32, dtype)
