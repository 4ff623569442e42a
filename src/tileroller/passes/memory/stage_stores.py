"""Send results out through LDS and the copy engine, a block at a time, while the next block is computed.

    store block     becomes     Wait until this buffer's last copy has left; Barrier
                                store block to LDS; Barrier; CopyTile

Where the engine cannot write the tensor, the lanes read the block back row by row, and store that.
Each wave has one or two buffers for each result, and uses them in turn. Narrow blocks go several to a buffer.
"""

from dataclasses import dataclass

from tileroller.expr import TRUE, ZERO, Expr, const, substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile
from tileroller.graph.edges import Flatten, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.layout.layouts import blocked
from tileroller.passes.memory.add_tensor_copies import cut_into_boxes
from tileroller.passes.memory.rings import make_ring
from tileroller.passes.memory.swizzle_lds import panel_width, swizzle
from tileroller.passes.queries import contiguous_axis, matrix_stores, vector_length, widest_result
from tileroller.plan.plan import Plan


@dataclass(frozen=True)
class _Staging:
    write: Tag
    read: Tag
    tile: Tag


def stage_stores(graph: KernelGraph, plan: Plan) -> None:
    if plan.store == "registers":
        return
    c, control, stores = graph.coordinates, graph.control, matrix_stores(graph)
    branch = control.enclosing(stores[0], ops.Waves) or graph.kernel
    extents = {axis: plan.block_extent(axis, widest_result(graph)) for axis in "mn"}
    together = plan.blocks_in_buffer(widest_result(graph))
    slot = c.dimension(Kind.STEP, slots := plan.store_buffers * together, "slot")
    owners = (*graph.mapper.all(branch, "team"), graph.mapper.one(graph.kernel, "wave"), slot)
    c.define(own := c.dimension(Kind.LINEAR, c.count(owners), "wave's slot"), Tile(), owners)
    results = {graph.mapper.one(tag, "dest"): graph.mapper.one(tag, "source") for tag in stores}
    # Results that have guards are pieces of the tile, and just one of them has each block.
    are_pieces = control.get(stores[0], ops.StoreTile).guard is not TRUE
    stagings: dict[Tag, _Staging] = {}
    for view, tile in results.items():
        shared = c.storage(next(iter(stagings.values())).write) if are_pieces and stagings else None
        stagings[view] = _staging(graph, plan, tile, view, extents, shared)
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
                pending = 0 if is_reused else (slots - together) * copies
                before = [ops.Wait("store", pending), ops.Barrier(within_wave=True)]
            after = [graph.add(ops.CopyTile(), source=staging.read, tile=staging.tile, dest=view)]
        else:
            before = [ops.Barrier(within_wave=True)] * (is_reused and is_first)
            after = [
                graph.add(ops.LoadTile(), source=staging.read, dest=staging.tile),
                graph.add(ops.StoreTile(), source=staging.tile, dest=view),
            ]
        control.insert_before(store, *map(graph.add, before))
        control.insert_after(store, graph.add(ops.Barrier(within_wave=True, publish=plan.store == "tma")), *after)
    if plan.store == "tma":
        control.append(branch, graph.add(ops.Wait("store")))  # LDS must outlive them


def _for_the_block(graph: KernelGraph, store: Tag) -> Expr:
    """Its guard, which is the same for all lanes and registers."""
    c, guard = graph.coordinates, Indexer(graph.coordinates).resolve(graph.control.get(store, ops.StoreTile).guard)
    inner = (
        var for var in guard.variables if isinstance(var.value, Tag) and c.kind(var.value) in (Kind.LANE, Kind.ELEMENT)
    )
    return substitute(guard, dict.fromkeys(inner, ZERO))


def _staging(
    graph: KernelGraph, plan: Plan, tile: Tag, view: Tag, extents: dict[str, int], buffer: Tag | None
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
    staging = _Staging(c.view(buffer, (), ()), c.view(buffer, (), ()), c.tile(node, read.values()))
    width = panel_width(extents[inner], node.dtype.bits)
    for lds_view, positions in ((staging.write, written), (staging.read, read)):
        swizzle(c, lds_view, positions[outer], positions[inner], width, plan.target.bank_row_bytes)
    if plan.store == "tma":
        cut_into_boxes(c, staging.tile, staging.read)
    else:
        rows = blocked(
            {axis: extents[axis] for axis in (outer, inner)}, {inner: vector_length(graph, view)}, {}, plan.lanes
        )
        c.reshape(staging.tile, moved.values())
        c.set_registers(staging.tile, rows.attach(c, read, graph.mapper.one(graph.kernel, "lane"), {})[1])
    return staging
