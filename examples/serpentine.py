"""A tile order of your own: along the first row of tiles, back along the second, and so on.

A pass edits the kernel graph. This one redefines two coordinates, and every address and bounds test follows.
"""

import numpy as np

import tileroller as tr
from tileroller.graph import equal, select


def serpentine(graph):
    c = graph.coordinates
    *_, m, n = graph.mapper.all(graph.kernel, "tiles")  # where a tile is, along each axis
    tile = graph.mapper.one(graph.kernel, "tile")  # when it is computed
    row, step = c.value(tile) // c.size(n) % c.size(m), c.value(tile) % c.size(n)
    c.define_as(m, row)
    c.define_as(n, select(equal(row % 2, 0), step, c.size(n) - 1 - step))


@tr.kernel
def product(a, b):
    return a @ b


if __name__ == "__main__":
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 200, 200)).astype(np.float16)
    k = product.compile(a, b, passes={"remap_output_tiles": serpentine})
    print(k.graph.passes)
    print("right" if np.array_equal(k(a, b), a.astype(np.float32) @ b) else "wrong")
