"""Elements as bits of 32-bit words."""

from collections.abc import Sequence
from typing import NamedTuple

from tileroller.expr import Expr, bitcast, const, node
from tileroller.numerics.types import DType, i64, u32


class Word(NamedTuple):
    """Names one register of a group that must be consecutive."""

    group: int
    position: int
    group_size: int
    is_accumulator: bool


def join(low: Expr, high: Expr) -> Expr:
    if low.op == high.op == "const":
        return const(low.value | high.value << 32, i64)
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
    """One element of densely packed words."""
    word, bit = divmod(number * dtype.bits, 32)
    return bitcast(join(words[word], words[word + 1]) if dtype.bits == 64 else words[word] >> bit, dtype)


def pack(elements: Sequence[Expr]) -> tuple[Expr, ...]:
    """Elements of one type, densely. What they leave of a word is undefined."""
    bits = elements[0].dtype.bits
    if bits >= 32:
        return tuple(word for x in elements for word in (halves(x) if bits == 64 else (bitcast(x, u32),)))
    count = 32 // bits
    return tuple(node("pack", tuple(elements[i : i + count]), u32) for i in range(0, len(elements), count))
