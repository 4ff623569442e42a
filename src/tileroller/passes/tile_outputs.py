"""Cut the results into tiles, one for each workgroup.

subdimension --PassThrough-> position    becomes    subdimension --Tile-> its own tile number, position
                                                    its own tile number --PassThrough-> the shared tile number
"""

from tileroller.expr import ceil_div, const
from tileroller.graph.coordinates import CoordinateGraph, Kind, MacroTile
from tileroller.graph.edges import PassThrough, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.plan import Plan
from tileroller.passes.queries import result_tile


def tile_outputs(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    *batch, m, n = c.along(result_tile(graph))
    grid = [_pick_batch(c, axis) for axis in batch]
    grid += [cut(c, axis, plan.extent(axis), Kind.TILE_NUMBER) for axis in (m, n)]
    graph.connect(graph.kernel, grid=grid, tiles=grid)


def cut(c: CoordinateGraph, axis: str, extent: int, kind: Kind) -> Tag:
    """Shrink every tile to `extent` along an axis, and return the new leaf that says which one it is."""
    positions = _positions(c, axis)
    count = ceil_div(c.size(positions[0]), extent)
    shared = c.dimension(kind, count, f"{axis} tile", axis)
    for position in positions:
        c.update(position, size=const(extent))
        for user in _users(c, position):
            own = c.dimension(Kind.TILE_NUMBER, count, f"{c[user].name} tile", axis)
            c.define(user, Tile(), (own, position))
            c.define(own, PassThrough(), shared)
    return shared


def _pick_batch(c: CoordinateGraph, axis: str) -> Tag:
    """A tile is one matrix deep, so it loses this dimension, and cannot overhang along it."""
    positions = _positions(c, axis)
    shared = c.dimension(Kind.TILE_NUMBER, c.size(positions[0]), axis, axis)
    for position in positions:
        for user in _users(c, position):
            c.update(user, kind=Kind.TILE_NUMBER)
            c.define(user, PassThrough(), shared)
    for tile in c.find(MacroTile):
        c.reshape(tile, [tag for tag in c.shape(tile) if tag not in positions])
    return shared


def _positions(c: CoordinateGraph, axis: str) -> list[Tag]:
    return [tag for tag in c.dimensions(Kind.TILE_INDEX) if c.axis(tag) == axis]


def _users(c: CoordinateGraph, position: Tag) -> list[Tag]:
    return [edge.inputs[0] for edge in c.incoming[position] if isinstance(edge.kind, PassThrough)]
