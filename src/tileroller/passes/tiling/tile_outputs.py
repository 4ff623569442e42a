"""Cut the results into tiles, one for each workgroup; and cut the axes that a workgroup loops along.

subdimension --Tile-> the one tile, position    becomes    subdimension --Tile-> its own tile number, position
                                                           its own tile number --PassThrough-> the shared tile number
"""

from tileroller.expr import ZERO, ceil_div, const
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import CoordinateGraph, Kind, MacroTile
from tileroller.graph.edges import PassThrough, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops, result_tile
from tileroller.plan.plan import Plan


def tile_outputs(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    *batch, _, _ = c.along(result_tile(graph))
    matrix = graph.mapper.all(graph.kernel, "grid")
    for number in matrix:
        cut(c, number, plan)
    loops = sorted(set(graph.control.find(ops.ForLoop)) - set(product_loops(graph)))
    for loop in loops:
        cut_loop(graph, loop, plan)
    for axis in "mnr":
        resize(c, axis, plan)
    numbers = {axis: _pick_batch(c, axis) for axis in batch}
    for loop in loops:  # a batch axis that is reduced is not shared out
        if (axis := str(c.axis(counter := graph.mapper.one(loop, "counter")))) in numbers:
            c.update(counter, size=c.size(numbers[axis]))
            c.define(numbers.pop(axis), PassThrough(), counter)
            graph.replace(loop, ops.ForLoop(ZERO, c.size(counter)))
    grid = [*numbers.values(), *matrix]
    graph.connect(graph.kernel, grid=grid, tiles=grid)


def cut(c: CoordinateGraph, number: Tag, plan: Plan) -> None:
    """Let a tile number, which has had one value, count the tiles along its axis."""
    users = [edge for edge in c.incoming[number] if isinstance(edge.kind, Tile)]
    if users:
        c.update(number, size=ceil_div(c.size(users[0].inputs[0]), plan.extent(str(c.axis(number)))))
    for edge in users:
        own = c.dimension(Kind.TILE_NUMBER, c.size(number), f"{c[edge.inputs[0]].name} tile", c.axis(number))
        c.define(edge.inputs, Tile(), (own, edge.outputs[1]))
        c.define(own, PassThrough(), number)


def cut_loop(graph: KernelGraph, loop: Tag, plan: Plan) -> None:
    cut(graph.coordinates, counter := graph.mapper.one(loop, "counter"), plan)
    graph.replace(loop, ops.ForLoop(ZERO, graph.coordinates.size(counter)))


def resize(c: CoordinateGraph, axis: str, plan: Plan) -> None:
    """Shrink every tile along an axis."""
    for position in _positions(c, axis):
        c.update(position, size=const(plan.extent(axis)))


def _pick_batch(c: CoordinateGraph, axis: str) -> Tag:
    """A tile is one matrix deep, so it loses this dimension, and cannot overhang along it."""
    positions = _positions(c, axis)
    shared = c.dimension(Kind.TILE_NUMBER, c.size(positions[0]), axis, axis)
    for position in positions:
        for user in [edge.inputs[0] for edge in c.incoming[position] if isinstance(edge.kind, PassThrough)]:
            c.update(user, kind=Kind.TILE_NUMBER)
            c.define(user, PassThrough(), shared)
    for tile in c.find(MacroTile):
        c.reshape(tile, [tag for tag in c.shape(tile) if tag not in positions])
    return shared


def _positions(c: CoordinateGraph, axis: str) -> list[Tag]:
    return [tag for tag in c.dimensions(Kind.TILE_INDEX) if c.axis(tag) == axis]
