"""Let the copy engine bring a chain's tables too, such as a number for each place along its loop.

    for k: load table[k]     becomes     for k: CopyTile table[k] to LDS; load it from there

With several inner products there are no registers to load them a turn ahead, and every turn would wait for the cache.
"""

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, Space
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import PANEL_BYTES, Plan


def stage_tables(graph: KernelGraph, plan: Plan) -> None:
    for loop in product_loops(graph) if plan.chain and plan.chain.tables else ():
        for load in (tag for tag in graph.body(loop) if isinstance(graph.control[tag], ops.LoadTile)):
            if plan.chain and graph.coordinates.memory(graph.mapper.one(load, "source")).name in plan.chain.tables:
                _stage(graph, load)


def _stage(graph: KernelGraph, load: Tag) -> None:
    c, view, tile = graph.coordinates, graph.mapper.one(load, "source"), graph.mapper.one(load, "dest")
    (position,), node = c.shape(tile), c.get(tile, MacroTile)
    place = c.add(c[position])
    c.define(place, Tile(), in_box := c.dimension(Kind.ELEMENT, c.size(position), "in box", c.axis(position)))
    c.redirect(view, {position: place})
    c.set_registers(moved := c.tile(node, [place]), [in_box])
    c.update(moved, space=Space.MEMORY)
    buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, c.count([place]) * node.dtype.itemsize, PANEL_BYTES))
    copy = graph.add(ops.CopyTile(), source=view, tile=moved, dest=c.view(buffer, [place], [node.dtype.bits]))
    graph.control.insert_before(load, copy)
    graph.connect(load, source=c.view(buffer, [position], [node.dtype.bits]))
