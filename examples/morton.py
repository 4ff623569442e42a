"""Tiles in Morton order: each run of 4, 16 or 64 tiles is a square, which has the fewest operands to keep in a cache.

    0 1 4 5
    2 3 6 7

That order needs a square whose side is a power of two. So it serves whole blocks of 8×8 tiles, and the tiles that are
left at the right and at the bottom follow row by row.
"""

import numpy as np

import tileroller as tr
from tileroller.graph import maximum, select

BITS = 3
SIDE = 1 << BITS


def even_bits(number):
    return sum((number >> 2 * bit & 1) << bit for bit in range(BITS))


def morton(graph):
    c = graph.coordinates
    *_, m, n = graph.mapper.all(graph.kernel, "tiles")
    rows, columns = c.size(m), c.size(n)
    tile = c.value(graph.mapper.one(graph.kernel, "tile")) % (rows * columns)
    height, width = rows & -SIDE, columns & -SIDE  # of the part that has whole blocks

    # Both sides of a select are computed, so no divisor may be 0.
    block_row, block_column = divmod(tile >> 2 * BITS, maximum(width >> BITS, 1))
    in_block = block_row << BITS | even_bits(tile >> 1), block_column << BITS | even_bits(tile)
    row, column = divmod(maximum(tile - height * width, 0), maximum(columns - width, 1))
    at_right, at_bottom = (row, width + column), divmod(tile, columns)

    for axis, *places in zip((m, n), in_block, at_right, at_bottom, strict=True):
        c.define_as(axis, select(tile < height * width, places[0], select(tile < height * columns, *places[1:])))


@tr.kernel
def product(a, b):
    return a @ b


if __name__ == "__main__":
    a = np.random.default_rng(0).integers(-3, 4, (300, 16)).astype(np.float16)
    k = product.compile(a, a.T, schedule=tr.Schedule(tile=(32, 32, 16)), passes={"remap_output_tiles": morton})
    print("right" if np.array_equal(k(a, a.T), a.astype(np.float32) @ a.T) else "wrong")
