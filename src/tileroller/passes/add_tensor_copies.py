"""Let the copy engine fill LDS, with no registers in between.

load tile; store tile to LDS     becomes     CopyTile, one box for each panel
"""

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import CoordinateGraph, Kind, Space
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.plan import Plan
from tileroller.passes.queries import product_loops

MAX_BOX = 256


def add_tensor_copies(graph: KernelGraph, plan: Plan) -> None:
    if not plan.uses_engine:
        return
    for loop in product_loops(graph):
        for store in list(graph.control.descendants(loop, ops.StoreTile)):
            tile, view = graph.mapper.one(store, "source"), graph.mapper.one(store, "dest")
            (load,) = graph.writers(tile)
            graph.replace(store, ops.CopyTile(), source=graph.mapper.one(load, "source"), tile=tile)
            graph.remove(load)
            cut_into_boxes(graph.coordinates, tile, view)


def cut_into_boxes(c: CoordinateGraph, tile: Tag, lds_view: Tag) -> None:
    """Make `tile` one that the engine moves to or from a swizzled view."""
    _, row, chunk, element = c.strides(lds_view)
    rows, along = c.count([row]), c.along(tile)
    height = next(size for size in range(min(rows, MAX_BOX), 0, -8) if rows % size == 0)
    steps, insides = [], []
    for axis, extent in ((str(c.axis(row)), height), (str(c.axis(chunk)), c.count([chunk, element]))):
        steps.append(c.dimension(Kind.STEP, c.count([along[axis]]) // extent, "box", axis))
        insides.append(c.dimension(Kind.ELEMENT, extent, "in box", axis))
        c.define(along[axis], Tile(), (steps[-1], insides[-1]))
    c.update(tile, space=Space.MEMORY)
    c.set_registers(tile, (*steps, *insides))
