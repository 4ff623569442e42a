"""Values of fewer than 32 bits. On the machine each is a word whose other bits are undefined."""

from collections.abc import Callable, Sequence

from tileroller.codegen import minifloat, wide
from tileroller.codegen.lane.words import byte_source
from tileroller.codegen.packed_decode import decode_pair, multiply_pair, scale_pair
from tileroller.expr import Expr, apply, bitcast, const, convert, maximum, minimum, node, select
from tileroller.expr.random import round_stochastically
from tileroller.numerics.types import DType, bf16, boolean, f16, f32, f64, i32, i64, u32
from tileroller.targets import Capability, Target

Lower = Callable[[Expr], Expr]
_IDENTITY = (0, 1, 2, 3)
_NOTHING = const(0, f32)


def is_narrow(dtype: DType) -> bool:
    return dtype.bits < 32 and dtype is not boolean


def lower(x: Expr, lowered: Lower, target: Target) -> Expr:
    """A `pack`, or a conversion or bit cast with a narrow type on either side."""
    source = x.args[0]
    if x.op == "pack":
        for as_pair in (decode_pair, multiply_pair, scale_pair) if target.has(Capability.PACKED_BF16) else ():
            if (pair := as_pair(x.args, lowered)) is not None:
                return pair
        return _pack([lowered(convert(e, u32) if e.dtype is boolean else e) for e in x.args], source.dtype.bits)
    word = lowered(source)
    if x.op == "bitcast":
        word = bitcast(word, u32) & (2**source.dtype.bits - 1) if source.dtype.bits < x.dtype.bits else word
        return bitcast(word, u32 if is_narrow(x.dtype) else x.dtype)
    value = _widen(word, source.dtype, target) if is_narrow(source.dtype) else word
    if not is_narrow(x.dtype):
        return lowered(convert(value, x.dtype))
    if x.dtype.is_float:
        single = convert(value, f32) if _is_exact_in_f32(source, x.dtype) else _odd_f32(value)
        return _round(lowered(single), x.dtype, lowered, target)
    whole = lowered(convert(value, i32))
    return bitcast(minimum(maximum(whole, x.dtype.least), x.dtype.largest) if value.dtype.is_float else whole, u32)


def stochastic(x: Expr, noise: Expr, dtype: DType, lowered: Lower, target: Target) -> Expr:
    if dtype.bits == 8 and dtype in target.paired_conversions and target.has(Capability.STOCHASTIC_FP8):
        return node("round_randomly", (lowered(_saturated(x, dtype)), lowered(noise)), u32, dtype)
    return lowered(convert(round_stochastically(x, noise, dtype), dtype))


def _is_exact_in_f32(x: Expr, dtype: DType) -> bool:
    """For all its values that `dtype` has room for."""
    if x.op == "convert" and x.args[0].dtype.bits < 32:
        return True
    return x.dtype is f32 or x.dtype.bits < 32 or (x.dtype.is_integer and dtype.largest < 2**24)


def _odd_f32(x: Expr) -> Expr:
    """Hardware makes narrow floats only from an f32. With one that is rounded to odd, that is like rounding once."""
    if x.dtype.bits == 32:
        return convert(select(apply("abs", convert(x, f32)) < 2**24, x, wide.rounded_to_odd(x, 8)), f32)
    exact = wide.odd_f64(x) if x.dtype is i64 else x
    bits, nearest = bitcast(convert(exact, f32), u32), convert(convert(exact, f32), f64)
    toward_zero = select(apply("abs", nearest) > apply("abs", exact), bits - 1, bits)
    return bitcast(select(apply("eq", nearest, exact), bits, toward_zero | 1), f32)


def _saturated(x: Expr, dtype: DType) -> Expr:
    return minimum(maximum(x, -dtype.largest), dtype.largest)


def _widen(word: Expr, dtype: DType, target: Target) -> Expr:
    if dtype.is_integer:
        if dtype.kind == "u":
            return bitcast(word & int(dtype.largest), i32)
        spare = 32 - dtype.bits
        return bitcast(word << spare, i32) >> spare
    if dtype is bf16:
        whole, byte = byte_source(word)
        return bitcast(whole & 0xFFFF0000 if byte == 2 else word << 16, f32)
    if dtype is f16 or dtype in target.paired_conversions:
        return node("widen", (word,), f32, dtype)
    return minifloat.decode(word, dtype)


def _round(x: Expr, dtype: DType, lowered: Lower, target: Target) -> Expr:
    if dtype in target.paired_conversions:
        if dtype.bits == 8 and not target.has(Capability.SATURATION):
            x = lowered(_saturated(x, dtype))
        return node("round_pair", (x, _NOTHING), u32, dtype)
    if dtype is f16:
        return node("round", (x,), u32, dtype)
    if dtype is not bf16:
        return lowered(minifloat.encode(x, dtype))
    bits = bitcast(x, u32)  # to nearest even, in integers, which could carry a NaN round to zero
    is_odd = node("bit_field", (bits, const(16, u32), const(1, u32)), u32)
    return select(apply("eq", x, x), node("add3", (bits, is_odd, const(0x7FFF, u32)), u32), 0x7FFF0000) >> 16


def _pack(words: Sequence[Expr], bits: int) -> Expr:
    if len(words) == 1:
        return words[0]
    if all(word.op == "round_pair" and word.args[1] is _NOTHING for word in words) and words[0].value.bits == bits:
        pairs = zip(words[::2], words[1::2], strict=True)
        return _pack([node("round_pair", (a.args[0], b.args[0]), u32, a.value) for a, b in pairs], 2 * bits)
    return _gather([(whole, byte + i) for whole, byte in map(byte_source, words) for i in range(bits // 8)])


def _gather(sources: Sequence[tuple[Expr, int]]) -> Expr:
    """A word from some bytes of others. A `permute` picks each of its bytes from the eight of two words."""
    words = list(dict.fromkeys(word for word, _ in sources))
    picks = tuple(4 * words.index(word) + byte for word, byte in sources)
    if picks == _IDENTITY[: len(picks)]:
        return words[0]
    if len(words) > 2:
        low, high = _gather(sources[:2]), _gather(sources[2:])
        return _gather([(low, 0), (low, 1), (high, 0), (high, 1)])
    return node("permute", (words[0], words[-1]), u32, picks)
