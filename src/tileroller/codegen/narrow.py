"""Values of fewer than 32 bits. On the machine each is a word whose other bits are undefined."""

from collections.abc import Callable, Sequence

from tileroller.expr import Expr, apply, bitcast, const, convert, node, select
from tileroller.numerics.types import DType, bf16, boolean, f32, u32
from tileroller.targets import Target

Lower = Callable[[Expr], Expr]
_IDENTITY = (0, 1, 2, 3)


def is_narrow(dtype: DType) -> bool:
    return dtype.bits < 32 and dtype is not boolean


def lower(x: Expr, lowered: Lower, target: Target) -> Expr:
    """A `pack`, or a conversion or bit cast with a narrow type on either side."""
    source = x.args[0]
    if x.op == "pack":
        return _pack(x.args, lowered)
    if x.op == "bitcast":
        word = bitcast(lowered(source), u32)
        word = word & 2**source.dtype.bits - 1 if source.dtype.bits < x.dtype.bits else word
        return word if is_narrow(x.dtype) else bitcast(word, x.dtype)
    single = _widen(lowered(source), source.dtype) if is_narrow(source.dtype) else convert(lowered(source), f32)
    return _round(single, x.dtype, target) if is_narrow(x.dtype) else convert(single, x.dtype)


def _source(word: Expr) -> tuple[Expr, int]:
    """The word and byte that a value comes from."""
    if word.op == "shr" and word.args[1].op == "const" and word.args[1].value % 8 == 0:
        return word.args[0], word.args[1].value // 8
    return word, 0


def _widen(word: Expr, dtype: DType) -> Expr:
    if dtype is not bf16:
        return node("widen", (word,), f32, dtype)
    whole, byte = _source(word)
    return bitcast(whole & 0xFFFF0000 if byte == 2 else word << 16, f32)


def _round(x: Expr, dtype: DType, target: Target) -> Expr:
    if dtype in target.paired_conversions:
        return node("round_pair", (x, const(0, f32)), u32, dtype)
    if dtype is not bf16:
        return node("round", (x,), u32, dtype)
    bits = bitcast(x, u32)  # to nearest even, in integers, which could carry a NaN round to zero
    return select(apply("eq", x, x), bits + 0x7FFF + (bits >> 16 & 1), 0x7FFF0000) >> 16


def _pack(elements: Sequence[Expr], lowered: Lower) -> Expr:
    words = [lowered(x) for x in elements]
    if len(words) == 1:
        return words[0]
    if len(words) == 2 and all(word.op == "round_pair" and word.args[1] is const(0, f32) for word in words):
        return node("round_pair", (words[0].args[0], words[1].args[0]), u32, words[0].value)
    size = elements[0].dtype.bits // 8
    return _gather([(whole, byte + i) for whole, byte in map(_source, words) for i in range(size)])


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
