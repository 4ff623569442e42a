"""Layouts of your own for the operands in LDS, and the bank conflicts that the emulator counts for each.

The lanes of a matrix instruction read one column of many rows. If a row is as long as all banks together, those reads
all fall into the same few banks, and wait for each other.
"""

import numpy as np

import tileroller as tr
from tileroller.graph import Buffer, Kind

CHUNK = 8  # elements of f16 that a lane moves at once


def with_layout(place):
    """A pass. `place` gives an element's offset, from its row, its column and the length of a row."""

    def lay_out(graph):
        c = graph.coordinates
        for buffer in c.find(Buffer):
            for view in c.views(buffer):  # one writes the buffer, and one reads it
                (row, _), (column, bits) = c.strides(view).items()
                height, width = int(c.size(row)), int(c.size(column))
                elements = 1 + max(place(height - 1, last, width) for last in range(width))
                offset = c.dimension(Kind.LINEAR, elements, "offset", c.axis(column))
                c.define_as(offset, place(c.value(row), c.value(column), width))
                c.set_strides(view, {offset: bits})
                c.update(buffer, size=elements * int(bits) // 8)

    return lay_out


LAYOUTS = {
    "row by row": lambda row, column, width: row * width + column,
    "padded": lambda row, column, width: row * (width + CHUNK) + column,
    "swizzled": lambda row, column, width: row * width + (column // CHUNK ^ row % 8) * CHUNK + column % CHUNK,
}


@tr.kernel
def product(a, b):
    return a @ b.T


def conflicts(layout, target="gfx942"):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 128)).astype(np.float16)
    passes = {"add_lds": with_layout(LAYOUTS[layout])}
    k = product.compile(a, b, target=target, schedule=tr.Schedule(tile=(64, 64, 64)), passes=passes)
    assert np.array_equal(k(a, b), a.astype(np.float32) @ b.T)
    return k.statistics(a, b).lds_bank_conflicts


if __name__ == "__main__":
    for name in LAYOUTS:
        print(f"{name}: {conflicts(name)} cycles lost")
