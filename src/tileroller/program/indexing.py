"""Tensors whose elements are not stored at their own indices: shared scales, and shuffled layouts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tileroller.numerics.mx import BLOCK


class Part(NamedTuple):
    """`index // divisor % modulus * weight`, of the index along a dimension that is counted from the end."""

    dimension: int
    divisor: int = 1
    modulus: int | None = None
    weight: int = 1


# For each of the last stored dimensions, the parts that add up to its index. The first is of the same dimension.
Indexing = tuple[tuple[Part, ...], ...]

ALONG_ROWS: Indexing = ((Part(-1, BLOCK),),)
# Element 8j + 2t + i of a block is stored at 8t + 4i + j: a word for each Hopper lane, with pairs 16 bits apart.
LANE_WORDS: Indexing = ((Part(-1, BLOCK, None, BLOCK), Part(-1, 2, 4, 8), Part(-1, 1, 2, 4), Part(-1, 8, 4)),)


def in_blocks(rows: int, columns: int) -> Indexing:
    """One element for each such block."""
    return ((Part(-2, rows),),) * (rows > 1) + ((Part(-1, columns),),) * (rows * columns > 1)


def scale_tiles(block: int) -> Indexing:
    """32 rows by 8 scales fill 256 bytes: a word for each gfx950 lane, with its scales for 2×2 instructions."""
    columns = Part(-1, 8 * block, None, 256), Part(-1, 2 * block, 4, 64), Part(-1, block, 2)
    return (Part(-2, 32),), (*columns, Part(-2, 1, 16, 4), Part(-2, 16, 2, 2))


def preswizzled_scales(block: int) -> Indexing:
    """The same tiles as rocRoller and AITER order them: a lane's word has the scales of blocks b and b + 4."""
    columns = Part(-1, 8 * block, None, 256), Part(-1, block, 4, 64), Part(-1, 4 * block, 2, 2)
    return (Part(-2, 32),), (*columns, Part(-2, 1, 16, 4), Part(-2, 16, 2))


def stored_indices(indexing: Indexing, indices: Sequence[Any]) -> list[Any]:
    """For numbers, NumPy arrays or expressions."""

    def digit(part: Part) -> Any:
        whole = indices[part.dimension] // part.divisor
        return (whole if part.modulus is None else whole % part.modulus) * part.weight

    return [*indices[: len(indices) - len(indexing)], *(sum(map(digit, parts)) for parts in indexing)]


def stored_shape(indexing: Indexing, shape: Sequence[Any]) -> tuple[Any, ...]:
    sizes = ((shape[first.dimension] + (first.divisor - 1)) // first.divisor * first.weight for first, *_ in indexing)
    return (*shape[: len(shape) - len(indexing)], *sizes)


def block_length(indexing: Indexing, dimension: int) -> int:
    """How many neighbours along a dimension share one stored element."""
    return min((part.divisor for parts in indexing for part in parts if part.dimension == dimension), default=1)
