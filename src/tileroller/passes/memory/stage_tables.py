"""Let the copy engine bring a chain's tables too, such as a number for each place along its loop.

    for k: CopyTile; Multiply; ...; load table[k]
    becomes
    for k: CopyTile; CopyTile table[k]; load it from LDS; Multiply; ...

With several inner products there are no registers to load them a turn ahead, and every turn would wait for the cache.
A table comes and goes with the first product's operand, since a barrier of its own would cost nearly as much.
"""

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, Space
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import PANEL_BYTES, Plan


def stage_tables(graph: KernelGraph, plan: Plan) -> None:
    if not (plan.chain and plan.chain.tables):
        return
    c, control = graph.coordinates, graph.control
    for loop in product_loops(graph):
        multiply = next(control.descendants(loop, ops.Multiply))
        later = graph.body(loop)[graph.body(loop).index(multiply) :]
        loads = [tag for tag in later if isinstance(control[tag], ops.LoadTile)]
        loads = [tag for tag in loads if c.memory(graph.mapper.one(tag, "source")).name in plan.chain.tables]
        copy = next(x for x in control.descendants(loop, ops.CopyTile) if graph.writes(x)[0] in graph.reads(multiply))
        control.insert_after(copy, *(_staged(graph, load) for load in loads))
        control.insert_before(multiply, *loads)


def _staged(graph: KernelGraph, load: Tag) -> Tag:
    """Returns the copy that fills what the load now reads."""
    c, view, tile = graph.coordinates, graph.mapper.one(load, "source"), graph.mapper.one(load, "dest")
    (position,), node = c.shape(tile), c.get(tile, MacroTile)
    place = c.add(c[position])
    c.define(place, Tile(), in_box := c.dimension(Kind.ELEMENT, c.size(position), "in box", c.axis(position)))
    c.redirect(view, {position: place})
    c.set_registers(moved := c.tile(node, [place]), [in_box])
    c.update(moved, space=Space.MEMORY)
    buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, c.count([place]) * node.dtype.itemsize, PANEL_BYTES))
    graph.connect(load, source=c.view(buffer, [position], [node.dtype.bits]))
    return graph.add(ops.CopyTile(), source=view, tile=moved, dest=c.view(buffer, [place], [node.dtype.bits]))
