"""Elements as bits of 32-bit words."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from tileroller.expr import Expr, apply, bitcast, const, convert, node
from tileroller.numerics.types import DType, i64, u32


class Word(NamedTuple):
    """Names one register of a group that must be consecutive."""

    group: int
    position: int
    group_size: int


def join(low: Expr, high: Expr) -> Expr:
    if low.op == high.op == "const":
        return const(low.value | (high.value << 32), i64)
    if low.op == "low" and high.op == "high" and low.args == high.args:
        return low.args[0]
    return node("join", (low, high), i64)


def halves(x: Expr) -> tuple[Expr, Expr]:
    """The low and high word of a 64-bit value."""
    x = bitcast(x, i64)
    if x.op == "const":
        return const(x.value, u32), const(x.value >> 32, u32)
    return (x.args[0], x.args[1]) if x.op == "join" else (node("low", (x,), u32), node("high", (x,), u32))


def unpack(words: Sequence[Expr], number: int, dtype: DType) -> Expr:
    """One element of densely packed words. A narrow one is a `field`: one or two words, and its first bit."""
    word, bit = divmod(number * dtype.bits, 32)
    if dtype.bits >= 32:
        return bitcast(join(words[word], words[word + 1]) if dtype.bits == 64 else words[word], dtype)
    return node("field", tuple(words[word : word + 1 + (bit + dtype.bits > 32)]), dtype, bit)


def shifted(words: Sequence[Expr], bit: int, further: Expr, length: int) -> Expr:
    """A word that starts with `length` bits from `bit + further`, where `further` differs from lane to lane."""
    word, bit = divmod(bit, 32)
    if length == 8 and bit + further.hi + length <= 32:
        return node("byte", (words[word], convert((bit + further) // 8, u32)), u32)
    return node("funnel", (words[word], words[min(word + 1, len(words) - 1)], convert(bit + further, u32)), u32)


def pack(elements: Sequence[Expr]) -> tuple[Expr, ...]:
    """Elements of one type, densely. What they leave of a word is undefined."""
    bits = elements[0].dtype.bits
    if bits >= 32:
        return tuple(word for x in elements for word in (halves(x) if bits == 64 else (bitcast(x, u32),)))
    return tuple(_word(elements, start, bits) for start in range(0, len(elements) * bits, 32))


def _word(elements: Sequence[Expr], start: int, bits: int) -> Expr:
    placed = {n * bits - start: elements[n] for n in range(start // bits, min(-(-(start + 32) // bits), len(elements)))}
    if len(elements) * bits >= 8 and all(x.op == "field" and x.value == bit % 32 for bit, x in placed.items()):
        sources = {x.args[bit < 0] for bit, x in placed.items()}
        if len(sources) == 1:
            return sources.pop()
    if bits >= 8:
        return node("pack", tuple(placed.values()), u32)
    word = const(0, u32)
    for bit, x in placed.items():
        word |= bitcast(x, u32) << bit if bit >= 0 else bitcast(x, u32) >> -bit
    return word


def any_of(tests: Sequence[Expr]) -> Expr:
    """Tests of bits in the fields of one word become one test of that word."""
    masks: dict[Expr, int] = {}
    others = []
    for test in dict.fromkeys(tests):
        if test.op == "ne" and test.args[1] is const(0, u32) and (found := masked_field(test.args[0])):
            word, bit, mask = found
            masks[word] = masks.get(word, 0) | mask << bit
        else:
            others.append(test)
    return reduce(or_, [*others, *(apply("ne", word & mask, 0) for word, mask in masks.items())])


def masked_field(x: Expr) -> tuple[Expr, int, int] | None:
    """If it is some bits of a field: the word, the field's first bit, and the mask."""
    if x.op != "and" or x.args[0].op != "bitcast" or x.args[1].op != "const":
        return None
    field, mask = x.args[0].args[0], x.args[1].value
    is_plain = field.op == "field" and len(field.args) == 1 and mask < 1 << field.dtype.bits
    return (field.args[0], field.value, mask) if is_plain else None


def byte_source(word: Expr) -> tuple[Expr, int]:
    """The word and byte that a lowered narrow value comes from."""
    if word.op == "shr" and word.args[1].op == "const" and word.args[1].value % 8 == 0:
        return word.args[0], word.args[1].value // 8
    return word, 0
