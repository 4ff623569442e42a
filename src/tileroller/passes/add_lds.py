"""Pass each operand through LDS, so that it is fetched once and shared by all waves.

    load a; Multiply(a)     becomes     load a; store a to LDS; load a' from LDS; Multiply(a')

An instruction that reads LDS itself gets the view in place of the second load.
"""

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, MacroTile, Space
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.plan import Plan
from tileroller.passes.queries import contiguous_axis, origin, product_loops


def add_lds(graph: KernelGraph, plan: Plan) -> None:
    for loop in product_loops(graph):
        multiplies = list(graph.control.descendants(loop, ops.Multiply))
        operands = dict.fromkeys(graph.mapper.one(tag, role) for tag in multiplies for role in ("lhs", "rhs"))
        staged = {tile: _stage(graph, plan, tile) for tile in operands}
        if not plan.matrix.reads_lds:
            loads = [graph.add(ops.LoadTile(), source=view, dest=tile) for tile, view in staged.values()]
            graph.control.insert_before(multiplies[0], *loads)
        for tag in multiplies:
            sides = [staged[graph.mapper.one(tag, role)] for role in ("lhs", "rhs")]
            (lhs, lhs_view), (rhs, rhs_view) = reversed(sides) if plan.swapped else sides
            graph.connect(tag, lhs=lhs, rhs=rhs)
            if plan.matrix.reads_lds:
                graph.connect(tag, lhs_view=lhs_view, rhs_view=rhs_view)


def _stage(graph: KernelGraph, plan: Plan, tile: Tag) -> tuple[Tag, Tag]:
    """Store `tile` to a new buffer. Returns the tile that reads it back, and its view."""
    c = graph.coordinates
    node = c.get(tile, MacroTile)
    side, depth = c.along(tile)
    if plan.matrix.reads_lds:  # it takes either order, so the memory's is kept
        side_is_inner = contiguous_axis(graph, graph.mapper.one(origin(graph, tile), "source")) == side
    else:
        side_is_inner = plan.matrix.is_outer_product
    outer, inner = (depth, side) if side_is_inner else (side, depth)

    bits = node.dtype.bits
    buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, c.count(c.shape(tile)) * bits // 8))
    space = Space.MEMORY if plan.matrix.reads_lds else Space.VALUE
    twin = c.tile(MacroTile(f"{node.name} operand", node.dtype, space), [c.add(c[tag]) for tag in c.shape(tile)])
    write, read = (
        c.view(buffer, (c.along(t)[outer], c.along(t)[inner]), (plan.extent(inner) * bits, bits)) for t in (tile, twin)
    )
    graph.control.insert_after(graph.writers(tile)[0], graph.add(ops.StoreTile(), source=tile, dest=write))
    return twin, read
