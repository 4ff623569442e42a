"""Where rows come in groups, number only the tiles that have some, and start each group on a tile of its own.

    for group, tile of m: { ...; store the rows of that group }
    becomes
    count the tiles;  for tile: { look up its group and its first row; ...; store up to the group's end }

A table has each group's first tile, so finding a tile's group is a search, with eight branches at each step.
"""

from dataclasses import replace
from functools import reduce
from operator import add, and_

from tileroller.expr import ONE, TRUE, ZERO, Expr, assume, conjuncts, const, convert, minimum, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, referenced
from tileroller.graph.edges import PassThrough, Split, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import i32, index
from tileroller.passes.queries import tensor_stores
from tileroller.passes.tiling.remap_output_tiles import MAX_TILES
from tileroller.plan.plan import Plan
from tileroller.program.stages import HEIGHT_STEP

_BRANCHES, _MOST_STEPS = 8, 10


def cut_at_groups(graph: KernelGraph, plan: Plan) -> None:
    if not (ends := graph.mapper.all(graph.kernel, "group")):
        return
    c, control, height = graph.coordinates, graph.control, plan.extent("m")
    loads = [graph.writers(tile)[0] for tile in ends]
    table = _Table(graph, graph.mapper.one(loads[0], "source"))
    *batch, number, columns = graph.mapper.all(graph.kernel, "grid")
    (axis,) = (tag for tag in batch if tag in c.reachable([graph.mapper.one(loads[0], "source")]))
    along_m = [edge.inputs[0] for edge in c.incoming[number] if isinstance(edge.kind, PassThrough)]
    tilings = [edge for own in along_m for edge in c.incoming[own] if isinstance(edge.kind, Tile)]
    groups, own_row = c.size(axis), const(height // HEIGHT_STEP)
    rows = assume(c.size(tilings[0].inputs[0]), 0, int(i32.largest))

    def counter(name: str, size: Expr | int) -> Tag:
        return c.dimension(Kind.COUNTER, size, name)

    count = counter("tiles of rows", assume(c.size(number) + groups, 0, MAX_TILES) + 1)
    group, step = counter("group", groups), counter("step of search", groups)
    first_row, end = counter("first row", rows), counter("end of group", rows + 1)

    tile, low = c.value(number), c.value(group)
    starts = [table.at(own_row, minimum(low + i * c.value(step), groups)) for i in range(1, _BRANCHES)]
    passed = reduce(add, (select(start <= tile, c.value(step), 0) for start in starts))
    narrowing = table.assigning({group: low + passed, step: c.value(step) // _BRANCHES})
    search = [
        *table.assigning({group: ZERO, step: _first_step(groups)}),
        graph.add(ops.DoWhile(c.value(step) > 0), *narrowing),
    ]
    own_first = table.at(ZERO, low) + (tile - table.at(own_row, low)) * height
    search += table.assigning({first_row: own_first, end: table.at(ZERO, low + ONE)})
    counting = graph.add(ops.Block(), *table.assigning({count: table.at(own_row, groups)}))
    control.insert_before(graph.body()[0], counting, *search)

    for store in tensor_stores(graph):
        _stop_at(graph, store, ends, c.value(end))
    for load in loads:
        graph.remove(load)
    for edge in tilings:
        c.define(edge.inputs, Split((ONE, ONE)), (first_row, edge.outputs[1]))
    c.define_as(axis, low)
    c.update(number, size=c.value(count))
    grid = [*(tag for tag in batch if tag != axis), number, columns]
    graph.connect(graph.kernel, grid=grid, tiles=grid, group=(), row_tiles=count)


class _Table:
    def __init__(self, graph: KernelGraph, view: Tag) -> None:
        self._graph, self._view = graph, view
        self._loads: list[Tag] = []

    def at(self, row: Expr, column: Expr) -> Expr:
        """The next `assigning` loads it."""
        c, strides = self._graph.coordinates, self._graph.coordinates.strides(self._view)
        dimensions = [c.add(c[tag]) for tag in strides]
        for dimension, place in zip(dimensions, (row, column), strict=True):
            c.define_as(dimension, place)
        view, entry = c.view(c.storage(self._view), dimensions, strides.values()), c.tile(MacroTile("entry", i32), ())
        self._loads.append(self._graph.add(ops.LoadTile(), source=view, dest=entry))
        return assume(convert(c.value(entry), index), 0, int(i32.largest))

    def assigning(self, values: dict[Tag, Expr]) -> list[Tag]:
        graph, loads, self._loads = self._graph, self._loads, []
        ranged = {tag: assume(x, 0, graph.coordinates.value(tag).hi) for tag, x in values.items()}
        return [*loads, *(graph.add(ops.Assign(x), dest=tag) for tag, x in ranged.items())]


def _first_step(groups: Expr) -> Expr:
    step = ONE
    for power in range(1, _MOST_STEPS):
        step = select(groups > _BRANCHES**power, _BRANCHES**power, step)
    return step


def _stop_at(graph: KernelGraph, store: Tag, ends: tuple[Tag, ...], end: Expr) -> None:
    c, operation = graph.coordinates, graph.control.get(store, ops.StoreTile)
    others = (test for test in conjuncts(operation.guard) if set(ends).isdisjoint(referenced(test)))
    graph.replace(store, replace(operation, guard=reduce(and_, others, TRUE)))
    for tag in c.strides(graph.mapper.one(store, "dest")):
        if c.kind(tag) is Kind.SUBDIMENSION and c.axis(tag) == "m" and c.size(tag) is not ONE:
            c.update(tag, size=end)
