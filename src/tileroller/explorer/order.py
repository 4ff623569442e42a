"""The order in which workgroups visit tiles, by running the graph's outer loops on numbers."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from tileroller.errors import Error
from tileroller.explorer.tables import Table
from tileroller.expr import Expr, evaluate, substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Dimension, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph

MOST_TILES = 2**16
_WORKGROUP = object()  # the key of the hardware's number, which a graph with clusters has only in parts


@dataclass(frozen=True)
class Order:
    shape: tuple[int, int, int]  # in tiles: matrices, rows, columns
    workgroups: int
    visits: Table  # rows of turn, workgroup, matrix, row, column, first k tile, end of k tiles; in that order


def tile_order(graph: KernelGraph, launch: Mapping[str, int]) -> Order:
    c, control, mapper = graph.coordinates, graph.control, graph.mapper
    indexer, grid, numbers = Indexer(c), mapper.one(graph.kernel, "grid"), mapper.all(graph.kernel, "tiles")
    if mapper.all(graph.kernel, "row_tiles"):
        raise Error("it depends on the groups' ends, which are in memory")
    counts = [int(evaluate(c.size(tag), launch)) for tag in numbers]
    cluster = control.get(graph.kernel, ops.Kernel).cluster
    workgroups = int(evaluate(c.size(grid), launch)) * cluster  # the grid counts clusters
    if not 0 < prod(counts) <= MOST_TILES or workgroups > MOST_TILES:
        raise Error(
            f"these sizes make {prod(counts)} tiles for {workgroups} workgroups; the page shows 1 to {MOST_TILES}"
        )
    # The coordinates that all others follow from, with a value for each visit. Each loop multiplies the visits.
    leaves: dict[Hashable, Table] = {grid: np.arange(workgroups) // cluster, _WORKGROUP: np.arange(workgroups)}
    leaves |= dict.fromkeys(mapper.all(graph.kernel, "rank"), np.arange(workgroups) % cluster)

    assigned = {
        mapper.one(tag, "dest"): control.get(tag, ops.Assign).value
        for tag in control.descendants(graph.kernel, ops.Assign)
        if isinstance(c[mapper.one(tag, "dest")], Dimension)
    }

    @cache
    def resolved(value: Expr) -> Expr:
        value = indexer.resolve(value)
        return substitute(value, {x: resolved(assigned[x.value]) for x in value.variables if x.value in assigned})

    def is_known(value: Expr) -> bool:
        return all(x.value in launch or x.value in leaves for x in resolved(value).variables)

    def at_visits(value: Expr) -> Table:
        if not is_known(value):
            raise Error("it depends on values in memory")
        return np.broadcast_to(evaluate(resolved(value), {**launch, **leaves}), len(leaves[grid]))

    # Where waves are specialised, each branch has the same loop over tiles, with the same counter.
    # Teams of consumers each take only some of its turns, but the producer takes them all.
    needed = referenced(*map(indexer.index, numbers))
    loops = {
        mapper.one(tag, "counter"): tag
        for tag in control.descendants(graph.kernel, ops.ForLoop)
        if not any(mapper.all(around, "team") for around in control.ancestors(tag))
    }
    for counter in filter(needed.__contains__, loops):
        loop = control.get(loops[counter], ops.ForLoop)
        turns = [np.arange(*limits) for limits in zip(*map(at_visits, (loop.start, loop.stop, loop.step)), strict=True)]
        leaves = {tag: np.repeat(values, list(map(len, turns))) for tag, values in leaves.items()}
        leaves[counter] = np.concatenate(turns)

    workgroup = leaves[_WORKGROUP]
    first = stop = matrix = np.zeros_like(workgroup)
    *batch, row, column = (at_visits(c.value(tag)) for tag in numbers)
    for index, count in zip(batch, counts, strict=False):
        matrix = matrix * count + index
    around = (control.enclosing(tag, ops.ForLoop) for tag in control.descendants(graph.kernel, ops.Multiply))
    k_loops = [tag for tag in around if tag is not None and mapper.one(tag, "counter") not in needed]
    if k_loops:
        starts, stops = _ends(graph, mapper.one(k_loops[0], "counter"))
        if all(map(is_known, stops)):
            first = np.min([at_visits(x) for x in starts if is_known(x)], axis=0).clip(0)
            stop = np.max([at_visits(x) for x in stops], axis=0)
    turn = np.arange(len(workgroup)) - np.searchsorted(workgroup, workgroup)  # since the workgroup's first visit
    visits = np.stack([turn, workgroup, matrix, row, column, first, stop], axis=1).astype(np.int64)
    visits = visits[(row < counts[-2]) & (column < counts[-1])]  # a cluster may reach past the edge
    by_turn = np.lexsort((visits[:, 1], visits[:, 0]))
    return Order((prod(counts[:-2]), counts[-2], counts[-1]), workgroups, visits[by_turn])


def _ends(graph: KernelGraph, counter: Tag) -> tuple[list[Expr], list[Expr]]:
    """Of the parts of a loop. Passes may have cut it into several, and peeled its first turn off."""
    control, mapper = graph.control, graph.mapper
    loops = [control.get(x, ops.ForLoop) for x in control.find(ops.ForLoop) if mapper.one(x, "counter") == counter]
    peeled = (x for x in control.find(ops.SetCoordinate) if [*mapper.all(x, "bound")] == [counter])
    starts = [loop.start for loop in loops] + [control.get(x, ops.SetCoordinate).values[0] for x in peeled]
    return starts, [loop.stop for loop in loops]
