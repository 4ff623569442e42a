"""The random numbers that kernels make, in NumPy."""

from collections.abc import Sequence
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error

# Philox4x32-10: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
PHILOX_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
PHILOX_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
PHILOX_ROUNDS = 10
LFSR_TAPS = 0xC5
MOST_USES = 256  # a byte of the counter
_WORD = 2**32


def philox(counter: Sequence[Any], key: Sequence[int]) -> list[NDArray[np.uint32]]:
    a, b, c, d = np.broadcast_arrays(*(np.asarray(word, np.uint64) for word in counter))
    for turn in range(PHILOX_ROUNDS):
        first, second = ((word + turn * step) % _WORD for word, step in zip(key, PHILOX_KEY_STEPS, strict=True))
        left, right = a * PHILOX_MULTIPLIERS[0], c * PHILOX_MULTIPLIERS[1]
        a, b, c, d = right >> 32 ^ b ^ first, right % _WORD, left >> 32 ^ d ^ second, left % _WORD
    return [word.astype(np.uint32) for word in (a, b, c, d)]


def counter_of(matrix: Any, row: Any, column: Any, use: int) -> tuple[list[Any], Any]:
    """The counter for an element, and which word of the result is the element's. It works on expressions too.

    One counter serves columns 2t, 2t+1, 2t+8 and 2t+9 of every 16, which one lane holds after a product on Hopper.
    """
    block = column // 16 * 4 + column % 8 // 2
    rest = use + 2**8 * (block // _WORD) + 2**16 * (row // _WORD)
    return [block % _WORD, row % _WORD, matrix, rest], column % 2 + 2 * (column // 8 % 2)


def as_shape(given: object) -> tuple[int, ...]:
    sizes: Sequence[Any] = given if isinstance(given, tuple | list) else [given]
    if all(isinstance(size, Integral) and int(size) >= 0 for size in sizes):
        return tuple(map(int, sizes))
    raise Error(f"the shape is {given!r}; give a tuple of whole numbers, none of them negative")


def as_seed(given: object) -> int:
    """A negative one counts as its two's complement."""
    if isinstance(given, Integral) and -(2**63) <= int(given) < 2**64:
        return int(given) % 2**64
    raise Error(f"the seed is {given!r}; give an integer that fits 64 bits")


def random_words(shape: Sequence[int], seed: int, use: int = 0) -> NDArray[np.uint32]:
    """The words behind a kernel's `use`-th call of `random`, `dropout` or `stochastic_round`, counted from 0."""
    if not isinstance(use, Integral) or not 0 <= use < MOST_USES:
        raise Error(f"use is {use!r}; give a whole number from 0 to {MOST_USES - 1}")
    sizes = as_shape(shape)
    *batch, rows, columns = (1, 1, *sizes)
    matrix, row, column = np.ogrid[: prod(batch), :rows, :columns]
    counter, word = counter_of(matrix, row, column, int(use))
    words: NDArray[np.uint32] = np.choose(word, philox(counter, divmod(as_seed(seed), _WORD)[::-1]))
    return words.reshape(sizes)


def lfsr_step(state: Any) -> Any:
    """What `v_prng_b32` does. Its period is 2^32 - 1, and zero stays zero. It works on expressions too."""
    return state << 1 ^ (state >> 31) * LFSR_TAPS
