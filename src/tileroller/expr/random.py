"""Random numbers as expressions."""

from collections.abc import Sequence

from tileroller.expr.algebra import apply, bitcast, convert, equal, select
from tileroller.expr.node import Expr, const
from tileroller.numerics.random import PHILOX_KEY_STEPS, PHILOX_MULTIPLIERS, PHILOX_ROUNDS, counter_of
from tileroller.numerics.types import DType, f32, i64, u32


def _key(seed: Expr) -> list[Expr]:
    return [convert(convert(seed, i64) >> shift, u32) for shift in (0, 32)]


def random_word(seed: Expr, matrix: Expr, row: Expr, column: Expr, use: int) -> Expr:
    """Elements that share a counter get one expression for it, so its rounds are computed once."""
    counter, which = counter_of(matrix, row, column, use)
    words = _philox([convert(part, u32) for part in counter], _key(seed))
    return select(which < 2, select(equal(which, 0), *words[:2]), select(equal(which, 2), *words[2:]))


def _philox(counter: Sequence[Expr], key: Sequence[Expr]) -> tuple[Expr, ...]:
    (a, b, c, d), (left, right) = counter, PHILOX_MULTIPLIERS
    for turn in range(PHILOX_ROUNDS):
        first, second = (word + turn * step for word, step in zip(key, PHILOX_KEY_STEPS, strict=True))
        a, b, c, d = apply("mulhi", c, right) ^ b ^ first, c * right, apply("mulhi", a, left) ^ d ^ second, a * left
    return a, b, c, d


def generator_state(seed: Expr, thread: Expr | None) -> Expr:
    """`seed + thread` modulo 2^32 - 1, written as 1 to 2^32 - 1, so that no state is zero and no two are equal.

    A step is only a shift, so threads' states are then scrambled, by MurmurHash3's one-to-one finaliser.
    """
    state, high = _key(seed)
    for term in (high, *([] if thread is None else [convert(thread, u32)])):
        state = select(state + term < term, state + term + 1, state + term)
    state = select(equal(state, 0), 2**32 - 1, state)
    if thread is None:
        return state
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * multiplier
    return state


def round_stochastically(x: Expr, word: Expr, dtype: DType) -> Expr:
    """One of the two values of `dtype` around `x`, as an f32: the word's top bits are added below the last one kept."""
    dropped, smallest_normal = 23 - dtype.mantissa_bits, 2.0**dtype.least_exponent
    size = apply("abs", x)
    # Subnormals are evenly spaced, just as the values from the smallest normal one on are.
    lift = select(size < smallest_normal, const(smallest_normal, f32), 0)
    rounded = bitcast(bitcast(size + lift, u32) + (word >> 32 - dropped) & -(2**dropped), f32) - lift
    return select(equal(x, x), bitcast(bitcast(rounded, u32) | bitcast(x, u32) & 2**31, f32), x)
