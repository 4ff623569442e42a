"""Send results out through LDS and the copy engine, a block at a time, while the next block is computed.

    store block     becomes     Wait until this buffer's last copy has left; Barrier
                                store block to LDS; Barrier; CopyTile

Where the engine cannot write the tensor, the lanes read the block back row by row, and store that. So they do with a
block in which a group of rows ends.
Each wave has two buffers for each result, and uses them in turn. Narrow blocks go several to a buffer.
"""

from dataclasses import dataclass

from tileroller.expr import TRUE, ZERO, Expr, const, substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile
from tileroller.graph.edges import Flatten, IndexEdge, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.layout.layouts import blocked
from tileroller.passes.memory.add_tensor_copies import cut_into_boxes
from tileroller.passes.memory.rings import make_ring
from tileroller.passes.memory.swizzle_lds import panel_width, swizzle
from tileroller.passes.queries import contiguous_axis, matrix_stores, vector_length, widest_result
from tileroller.passes.tiling.cut_at_groups import at_most
from tileroller.plan.plan import STORE_BUFFERS, Plan


@dataclass(frozen=True)
class _Staging:
    write: Tag
    read: Tag
    tile: Tag
    dest: Tag


def stage_stores(graph: KernelGraph, plan: Plan) -> None:
    if plan.store == "registers":
        return
    c, control, stores = graph.coordinates, graph.control, matrix_stores(graph)
    branch = control.enclosing(stores[0], ops.Waves) or graph.kernel
    extents = {axis: plan.block_extent(axis, widest_result(graph)) for axis in "mn"}
    together = plan.blocks_in_buffer(widest_result(graph))
    slot = c.dimension(Kind.STEP, slots := STORE_BUFFERS * together, "slot")
    owners = (*graph.mapper.all(branch, "team"), graph.mapper.one(graph.kernel, "wave"), slot)
    c.define(own := c.dimension(Kind.LINEAR, c.count(owners), "wave's slot"), Tile(), owners)
    results = {graph.mapper.one(tag, "dest"): graph.mapper.one(tag, "source") for tag in stores}
    # Results that have guards are pieces of the tile, and just one of them has each block.
    are_pieces = control.get(stores[0], ops.StoreTile).guard is not TRUE
    stagings: dict[Tag, _Staging] = {}
    for_lanes: dict[Tag, _Staging] = {}
    for view, tile in results.items():
        shared = c.storage(next(iter(stagings.values())).write) if are_pieces and stagings else None
        if plan.has_groups and plan.store == "tma":
            for_lanes[view] = _staging(graph, plan, tile, _without_end(graph, view), extents, None, by_engine=False)
            shared = c.storage(for_lanes[view].write)
        stagings[view] = _staging(graph, plan, tile, view, extents, shared, by_engine=plan.store == "tma")
    for buffer in dict.fromkeys(c.storage(staging.write) for staging in stagings.values()):
        make_ring(c, buffer, own)
    blocks, copies = len(stores) // len(results), 1 if are_pieces else len(results)

    for number, store in enumerate(stores):
        view, block = graph.mapper.one(store, "dest"), number // len(results)
        if are_pieces:
            control.wrap(graph.add(ops.Conditional(_for_the_block(graph, store))), store)
            graph.replace(store, ops.StoreTile())
        staging = stagings[view]
        graph.connect(store, dest=staging.write)
        control.wrap(graph.add(ops.SetCoordinate((const(block % slots),)), bound=slot), store)
        # Unless the blocks make whole laps, the next tile starts in a slot that was used lately.
        is_reused, is_first = block == 0 and blocks % slots > 0, block % together == 0
        is_first = is_first and (are_pieces or number % len(results) == 0)
        before: list[ops.Operation] = []
        if plan.store == "tma":
            if is_first:
                before = [ops.Wait("store", 0 if is_reused else together * copies), ops.Barrier(within_wave=True)]
            is_whole = _is_inside(graph, staging) if for_lanes else TRUE
            after = [graph.add(ops.CopyTile(guard=is_whole), source=staging.read, tile=staging.tile, dest=view)]
            if for_lanes:
                by_lanes = _by_lanes(graph, for_lanes[view], ~is_whole)
                after.append(graph.add(ops.Conditional(~is_whole, only_saves_work=True), *by_lanes))
        else:
            before = [ops.Barrier(within_wave=True)] * (is_reused and is_first)
            after = _by_lanes(graph, staging)
        control.insert_before(store, *map(graph.add, before))
        control.insert_after(store, graph.add(ops.Barrier(within_wave=True, publish=plan.store == "tma")), *after)
    if plan.store == "tma":
        control.append(branch, graph.add(ops.Wait("store")))  # LDS must outlive them


def _by_lanes(graph: KernelGraph, staging: _Staging, guard: Expr = TRUE) -> list[Tag]:
    return [
        graph.add(ops.LoadTile(guard), source=staging.read, dest=staging.tile),
        graph.add(ops.StoreTile(guard), source=staging.tile, dest=staging.dest),
    ]


def _without_end(graph: KernelGraph, view: Tag) -> Tag:
    """The engine stops only at the end of a tensor. Returns a copy of the view that still stops at that of a group."""
    c, strides = graph.coordinates, graph.coordinates.strides(view)
    copies = [c.add(c[tag]) for tag in strides]
    for tag, copy in zip(strides, copies, strict=True):
        edge = c.definition(tag)
        assert edge is not None and isinstance(edge.kind, IndexEdge)
        c.define(copy, edge.kind, edge.outputs)
        c.update(tag, size=at_most(graph, c.size(tag)))
    return c.view(c.storage(view), copies, strides.values())


def _is_inside(graph: KernelGraph, staging: _Staging) -> Expr:
    """Whether a block's last row is in the group."""
    c, (_, end) = graph.coordinates, graph.mapper.all(graph.kernel, "group")
    row = next(Indexer(c).index(tag) for tag in c.strides(staging.dest) if c.axis(tag) == "m")
    return substitute(row, {c.value(tag): c.size(tag) - 1 for tag in c.registers(staging.tile)}) < c.value(end)


def _for_the_block(graph: KernelGraph, store: Tag) -> Expr:
    """Its guard, which is the same for all lanes and registers."""
    c, guard = graph.coordinates, Indexer(graph.coordinates).resolve(graph.control.get(store, ops.StoreTile).guard)
    inner = (
        var for var in guard.variables if isinstance(var.value, Tag) and c.kind(var.value) in (Kind.LANE, Kind.ELEMENT)
    )
    return substitute(guard, dict.fromkeys(inner, ZERO))


def _staging(
    graph: KernelGraph,
    plan: Plan,
    tile: Tag,
    view: Tag,
    extents: dict[str, int],
    buffer: Tag | None,
    *,
    by_engine: bool,
) -> _Staging:
    """Make a buffer unless one is given, and turn the tensor's view over to a tile that is one block.

    (block, in block) --Flatten-> the lanes' position        the engine's position --Tile-> block, its own index
    """
    c = graph.coordinates
    node, written, read, moved = c.get(tile, MacroTile), {}, {}, {}
    for axis, position in c.along(tile).items():
        block = c.dimension(Kind.LINEAR, c.count([position]) // extents[axis], "block", axis)
        written[axis], read[axis] = (c.dimension(Kind.LINEAR, extents[axis], "in block", axis) for _ in range(2))
        c.define((block, written[axis]), Flatten(), position)
        moved[axis] = c.add(c[position])
        c.define(moved[axis], Tile(), (block, read[axis]))
        c.redirect(view, {position: moved[axis]})

    outer, inner = sorted(extents, key=lambda axis: axis == contiguous_axis(graph, view))
    if buffer is None:
        buffer = c.add(Buffer(f"{node.name} in LDS", node.dtype, extents["m"] * extents["n"] * node.dtype.bits // 8))
    staging = _Staging(c.view(buffer, (), ()), c.view(buffer, (), ()), c.tile(node, read.values()), view)
    width = panel_width(extents[inner], node.dtype.bits)
    for lds_view, positions in ((staging.write, written), (staging.read, read)):
        swizzle(c, lds_view, positions[outer], positions[inner], width, plan.target.bank_row_bytes)
    if by_engine:
        cut_into_boxes(c, staging.tile, staging.read)
    else:
        rows = blocked(
            {axis: extents[axis] for axis in (outer, inner)}, {inner: vector_length(graph, view)}, {}, plan.lanes
        )
        c.reshape(staging.tile, moved.values())
        c.set_registers(staging.tile, rows.attach(c, read, graph.mapper.one(graph.kernel, "lane"), {})[1])
    return staging
