"""Decoding two codes at once, where 16-bit arithmetic works on pairs.

With its sign at bit 15 and its other bits in their places, a float code is too small by a power of two. One
multiplication puts that right, and a second applies the scale. One does for both if the scale is known to be small.
An integer code goes into the mantissa of a power of two, and one exact addition takes away that and the zero.
"""

from collections.abc import Callable, Sequence

from tileroller.codegen.lane.words import byte_source, masked_field, pack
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
        placed = _placed(word, *places, first.dtype, dtype)
        if coding and (small := _small_scale(coding[0], lowered)) is not None:
            one = 1 << dtype.mantissa_bits
            return _multiply(placed, small * one + gap * one * _BOTH, dtype)
        pair = _multiply(placed, _both(2.0**gap, dtype), dtype)
    return _scaled(pair, coding[0], dtype, lowered) if coding else pair


def _small_scale(scale: Expr, lowered: Lower) -> Expr | None:
    """If its top bit has been cleared: its byte, in both halves of a word."""
    found = masked_field(scale.args[0]) if scale.dtype is e8m0 and scale.op == "bitcast" else None
    if found is None or found[2] > 0x7F:
        return None
    word, bit, mask = found
    return _in_both_halves(lowered(word) & mask * 0x01010101, bit // 8)


def _in_both_halves(word: Expr, byte: int) -> Expr:
    return node("permute", (word, const(0, u32)), u32, (byte, 4, byte, 4))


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


def scale_pair(elements: Sequence[Expr], lowered: Lower) -> Expr | None:
    """Two bf16 in a word, if they are those of another word with one scale."""
    if len(elements) != 2 or any(
        x.op != "convert" or x.dtype is not bf16 or x.args[0].op != "scaled" for x in elements
    ):
        return None
    (low, *coding), (high, *other) = (x.args[0].args for x in elements)
    if coding != other or [x.dtype for x in coding] != [e8m0]:
        return None
    word = lowered(low.args[0]) if _are_one_word(low, high) else scale_pair((low, high), lowered)
    return None if word is None else _scaled(word, coding[0], bf16, lowered)


def _are_one_word(low: Expr, high: Expr) -> bool:
    are_fields = low.op == high.op == "field" and low.dtype is high.dtype is bf16
    return are_fields and low.args == high.args and (low.value, high.value) == (0, 16)


def multiply_pair(elements: Sequence[Expr], lowered: Lower) -> Expr | None:
    """Two bf16 in a word, if they are the products of those in two words. f32 holds them exactly too."""
    if len(elements) != 2 or any(x.op != "convert" or x.dtype is not bf16 or x.args[0].op != "mul" for x in elements):
        return None
    words = []
    for factors in zip(*(x.args[0].args for x in elements), strict=True):
        low, high = (x.args[0] if x.op == "convert" else x for x in factors)
        if not _are_one_word(low, high):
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
    pair = apply("max", _in_both_halves(*byte_source(word)) << 7, 0x40 * _BOTH)
    return node("fma_pair", (pair, const(0, u32), pair), u32, bf16)


def _both(value: float, dtype: DType) -> Expr:
    return bitcast(const(value, dtype), u32) * _BOTH


def _multiply(a: Expr, b: Expr, dtype: DType) -> Expr:
    return node("mul_pair", (a, b), u32, dtype)
