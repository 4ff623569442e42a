"""A tile's elements: how they are numbered, and where they are in memory."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from tileroller.explorer.tables import Table, tabulate
from tileroller.expr import ZERO, Expr
from tileroller.graph.coordinates import CoordinateGraph, MacroTile, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph

Extent = tuple[str, int]  # a name and a size
Grain = tuple[int, int]  # how many rows and columns share one stored value, as a block shares its scale

ABSENT = -1


def axes(c: CoordinateGraph, tile: Tag, grain: Grain = (1, 1)) -> tuple[Extent, Extent]:
    """Rows and columns. A vector is one row, and a stack of matrices is one tall matrix."""

    def extent(tags: tuple[Tag, ...], run: int) -> Extent:
        name = ", ".join(str(c.axis(tag)) for tag in tags)
        return name if run == 1 else f"{name} / {run}", c.count(tags) // run

    return extent(c.shape(tile)[:-1], grain[0]), extent(c.shape(tile)[-1:], grain[1])


def element_number(c: CoordinateGraph, tile: Tag) -> Expr:
    """In row-major order."""
    indexer, number = Indexer(c), ZERO
    for tag in c.shape(tile):
        number = number * c.size(tag) + indexer.index(tag)
    return number


def transfers(graph: KernelGraph) -> Iterator[tuple[Tag, Tag]]:
    """Each view, with each tile that is moved to or from it."""
    c = graph.coordinates
    for roles in graph.mapper.roles.values():
        ends = [tag for role in ("source", "dest", "tile") for tag in roles.get(role, ())]
        views, tiles = [x for x in ends if c.storage(x) != x], [x for x in ends if isinstance(c[x], MacroTile)]
        yield from product(views, tiles)


def offsets(c: CoordinateGraph, view: Tag, tile: Tag) -> Table:
    """Of each element in bits, by row and column."""
    values = [element_number(c, tile), Indexer(c).index(view)]
    element, offset = tabulate(values, {tag: c.count([tag]) for tag in referenced(values[0])})
    (_, rows), (_, columns) = axes(c, tile)
    table = np.full(rows * columns, ABSENT, np.int64)
    table[element] = offset
    return table.reshape(rows, columns)


def grain(table: Table) -> Grain:
    """Of a table of offsets."""

    def run(lines: Table) -> int:
        changes = np.flatnonzero((lines[1:] != lines[:-1]).any(axis=1)) + 1
        return int(np.gcd.reduce([len(lines), *changes]))

    return run(table), run(table.T)
