"""A block of a result's tile in LDS, between a wave's lanes and a tensor."""

from collections.abc import Iterable
from dataclasses import dataclass

from tileroller.graph.coordinates import Buffer, Kind, MacroTile
from tileroller.graph.edges import Flatten, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.layout.layouts import blocked
from tileroller.passes.memory.add_tensor_copies import cut_into_boxes
from tileroller.passes.memory.rings import make_ring
from tileroller.passes.memory.swizzle_lds import panel_width, swizzle
from tileroller.passes.queries import contiguous_axis, vector_length, widest_result
from tileroller.plan.plan import Plan


@dataclass(frozen=True)
class Staging:
    for_lanes: Tag  # the buffer, as the lanes that compute the block see it
    for_tensor: Tag  # and as `tile` does, which moves to or from the tensor
    tile: Tag


def add_slots(graph: KernelGraph, branch: Tag, buffers: Iterable[Tag], slot: Tag) -> None:
    """Repeat each buffer for every wave of the branch, and every value of `slot`."""
    c = graph.coordinates
    owners = (*graph.mapper.all(branch, "team"), graph.mapper.one(graph.kernel, "wave"), slot)
    c.define(own := c.dimension(Kind.LINEAR, c.count(owners), "wave's slot"), Tile(), owners)
    for buffer in dict.fromkeys(buffers):
        make_ring(c, buffer, own)


def add_staging(graph: KernelGraph, plan: Plan, tile: Tag, view: Tag, buffer: Tag | None = None) -> Staging:
    """Make a buffer unless one is given, and turn the tensor's view over to a tile that is one block.

    (block, in block) --Flatten-> the lanes' position        the engine's position --Tile-> block, its own index
    """
    c, extents = graph.coordinates, {axis: plan.block_extent(axis, widest_result(graph)) for axis in "mn"}
    node, of_lanes, of_tile, moved = c.get(tile, MacroTile), {}, {}, {}
    for axis, position in c.along(tile).items():
        block = c.dimension(Kind.LINEAR, c.count([position]) // extents[axis], "block", axis)
        of_lanes[axis], of_tile[axis] = (c.dimension(Kind.LINEAR, extents[axis], "in block", axis) for _ in range(2))
        c.define((block, of_lanes[axis]), Flatten(), position)
        moved[axis] = c.add(c[position])
        c.define(moved[axis], Tile(), (block, of_tile[axis]))
        c.redirect(view, {position: moved[axis]})

    outer, inner = sorted(extents, key=lambda axis: axis == contiguous_axis(graph, view))
    if buffer is None:
        buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, extents["m"] * extents["n"] * node.dtype.bits // 8))
    staging = Staging(c.view(buffer, (), ()), c.view(buffer, (), ()), c.tile(node, of_tile.values()))
    width = panel_width(extents[inner], node.dtype.bits)
    for lds_view, positions in ((staging.for_lanes, of_lanes), (staging.for_tensor, of_tile)):
        swizzle(c, lds_view, positions[outer], positions[inner], width, plan.target.bank_row_bytes)
    if plan.store == "tma":
        cut_into_boxes(c, staging.tile, staging.for_tensor)
    else:
        rows = blocked(
            {axis: extents[axis] for axis in (outer, inner)}, {inner: vector_length(graph, view)}, {}, plan.lanes
        )
        c.reshape(staging.tile, moved.values())
        c.set_registers(staging.tile, rows.attach(c, of_tile, graph.mapper.one(graph.kernel, "lane"), {})[1])
    return staging
