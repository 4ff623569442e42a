"""Addresses and bounds tests count on each index being inside its dimension. A user's formula must keep to that."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from tileroller.expr import Expr, evaluate, maximum, minimum, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Dimension, Kind, referenced
from tileroller.graph.edges import Formula
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.text import show_buffer, show_coordinate
from tileroller.passes.own.edits import Edits
from tileroller.plan.nest import is_batch

_MOST_POINTS = 2**22
Table = NDArray[np.int64]


def faults_of_range(edits: Edits, values: Mapping[str, int]) -> Iterator[str]:
    """As far as they show with these launch-time values."""
    graph, c = edits.after, edits.after.coordinates
    for tag in (x for x in edits.redefined if c.kind(x) in (Kind.LINEAR, Kind.LOOP)):
        if tables := _tables(graph, [c.value(tag), c.size(tag)], values):
            index, size = tables
            for wrong in index[(index < 0) | (index >= size)][:1]:
                yield f"{show_coordinate(graph, tag)} becomes {wrong}; keep it from 0 up to its size"
    for buffer in c.find(Buffer):
        node = c.get(buffer, Buffer)
        for view in (view for view in c.views(buffer) if edits.under([view])):
            for offsets in _tables(graph, [c.value(view)], values):
                if offsets.min() < 0 or offsets.max() + node.dtype.bits > 8 * node.size:
                    yield f"a view leaves the {node.size} bytes of {show_buffer(graph, buffer)}; give it a larger size"
    yield from _tiles_left_out(edits, values)


def _tiles_left_out(edits: Edits, values: Mapping[str, int]) -> Iterator[str]:
    graph, c = edits.after, edits.after.coordinates
    tiles = graph.mapper.all(graph.kernel, "tiles")
    if edits.under(tiles) and (tables := _tables(graph, [*map(c.value, tiles), *map(c.size, tiles)], values)):
        indices, sizes = np.array(tables[: len(tiles)]), np.array(tables[len(tiles) :])
        is_done = np.zeros(sizes.max(1, initial=0), bool)
        is_done[tuple(indices[:, ((indices >= 0) & (indices < sizes)).all(0)])] = True
        for missing in np.argwhere(~is_done)[:1].tolist():
            grid = "×".join(map(str, is_done.shape))
            yield f"of {grid} tiles, {tuple(missing)} is never computed; an order must reach them all, for any sizes"


def _tables(graph: KernelGraph, indices: Sequence[Expr], values: Mapping[str, int]) -> list[Table]:
    """Each at all values of the leaves. There are none if those are too many, or are known only to the kernel."""
    c, indexer = graph.coordinates, Indexer(graph.coordinates)
    indices = list(map(indexer.resolve, indices))
    leaves = referenced(*indices)
    if not all(_takes_all_values(graph, leaf) for leaf in leaves):
        return []
    names = {var.value for x in (*indices, *map(c.size, leaves)) for var in x.variables}
    if not names <= {*values, *leaves} or referenced(*map(c.size, leaves)):
        return []
    sizes = [int(evaluate(c.size(leaf), values)) for leaf in leaves]
    if not 0 < prod(sizes) <= _MOST_POINTS:
        return []
    points = dict[object, object](zip(leaves, np.indices(sizes).reshape(len(sizes), prod(sizes)), strict=True))
    points.update(values.items())
    return [np.broadcast_to(evaluate(x, points), prod(sizes)) for x in indices]


def _takes_all_values(graph: KernelGraph, leaf: Tag) -> bool:
    node, loops = graph.coordinates[leaf], graph.control.find(ops.ForLoop)
    stops = [graph.control.get(tag, ops.ForLoop).stop for tag in loops if graph.mapper.one(tag, "counter") == leaf]
    return isinstance(node, Dimension) and node.kind is not Kind.COUNTER and all(x is node.size for x in stops)


def keep_in_range(edits: Edits) -> None:
    """For other sizes. A tile along an axis may lie past the end, where nothing is read or written."""
    c = edits.after.coordinates
    for tag in (x for x in edits.redefined if c.kind(x) in (Kind.TILE_NUMBER, Kind.LOOP, Kind.WORKGROUP)):
        if (edge := c.definition(tag)) and isinstance(edge.kind, Formula):
            index, size, axis = edge.kind.value, c.size(tag), c.axis(tag)
            is_tested = axis is not None and not is_batch(axis)
            c.define_as(tag, select(index < 0, size, index) if is_tested else maximum(minimum(index, size - 1), 0))
    for tag in edits.rebounded:  # any further turns would be outside the arrays, or hidden by a mask
        old, new = (graph.control.get(tag, ops.ForLoop) for graph in (edits.before, edits.after))
        edits.after.control.update(tag, start=maximum(new.start, old.start), stop=minimum(new.stop, old.stop))
