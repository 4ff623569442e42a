"""Integers that are packed into 32-bit words, lowest bits first, each with half its range added.

Nothing here unpacks a whole weight: no temporary is larger than the packed codes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

AWQ_COLUMNS = 0, 2, 4, 6, 1, 3, 5, 7  # that the nibbles of a word hold


def unpacked(words: NDArray[Any], bits: int) -> NDArray[Any]:
    """As stored, along the last axis. For zero points, which are few."""
    octets = _bytes(words)
    fields = np.stack([octets & 15, octets >> 4], -1) if bits == 4 else octets
    return fields.reshape(*words.shape[:-1], -1).astype(np.int16)


def signed_codes(words: NDArray[Any], bits: int, order: NDArray[Any] | None) -> NDArray[Any]:
    """Two's complement, with column order[j] at j. Flipping a code's top bit subtracts half its range."""
    data: NDArray[Any] = _bytes(words) ^ np.uint8(0x88 if bits == 4 else 0x80)
    if order is None:
        return data
    if bits == 8:
        return data.take(order, -1)
    low, high = (_nibbles(data, half) for half in (order[::2], order[1::2]))
    high <<= 4
    low |= high
    return low


def awq_codes(words: NDArray[Any]) -> NDArray[Any]:
    """From [K, N / 8] words to [N, K / 2] bytes of two's complement."""
    even, odd = words[::2].T, words[1::2].T
    data = np.empty((8 * len(even), even.shape[1]), np.uint8)
    for nibble, column in enumerate(AWQ_COLUMNS):
        data[column::8] = ((even >> 4 * nibble & 15) | (odd >> 4 * nibble & 15) << 4) ^ 0x88
    return data


def _bytes(words: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(words).view(np.uint8)


def _nibbles(data: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    taken: NDArray[Any] = data.take(columns // 2, -1)
    taken >>= (columns % 2 * 4).astype(np.uint8)
    taken &= 15
    return taken
