"""Send results out through LDS and the copy engine, a block at a time, while the next block is computed.

    store block     becomes     Wait until this buffer's last copy has left; Barrier
                                store block to LDS; Barrier; CopyTile

Where the engine cannot write the tensor, the lanes read the block back row by row, and store that.
Each wave has one or two buffers for each result, and uses them in turn. Narrow blocks go several to a buffer.
"""

from tileroller.expr import TRUE, ZERO, Expr, const, substitute
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.memory.staging import Staging, add_slots, add_staging
from tileroller.passes.queries import matrix_stores, widest_result
from tileroller.plan.plan import Plan


def stage_stores(graph: KernelGraph, plan: Plan) -> None:
    if plan.store == "registers":
        return
    c, control, stores = graph.coordinates, graph.control, matrix_stores(graph)
    branch = control.enclosing(stores[0], ops.Waves) or graph.kernel
    together = plan.blocks_in_buffer(widest_result(graph))
    slot = c.dimension(Kind.STEP, slots := plan.store_buffers * together, "slot")
    results = {graph.mapper.one(tag, "dest"): graph.mapper.one(tag, "source") for tag in stores}
    # Results that have guards are pieces of the tile, and just one of them has each block.
    are_pieces = control.get(stores[0], ops.StoreTile).guard is not TRUE
    stagings: dict[Tag, Staging] = {}
    for view, tile in results.items():
        shared = c.storage(next(iter(stagings.values())).for_lanes) if are_pieces and stagings else None
        stagings[view] = add_staging(graph, plan, tile, view, shared)
    add_slots(graph, branch, (c.storage(staging.for_lanes) for staging in stagings.values()), slot)
    blocks, copies = len(stores) // len(results), 1 if are_pieces else len(results)

    for number, store in enumerate(stores):
        view, block = graph.mapper.one(store, "dest"), number // len(results)
        if are_pieces:
            control.wrap(graph.add(ops.Conditional(_for_the_block(graph, store))), store)
            graph.replace(store, ops.StoreTile())
        staging = stagings[view]
        graph.connect(store, dest=staging.for_lanes)
        control.wrap(graph.add(ops.SetCoordinate((const(block % slots),)), bound=slot), store)
        # Unless the blocks make whole laps, the next tile starts in a slot that was used lately.
        is_reused, is_first = block == 0 and blocks % slots > 0, block % together == 0
        is_first = is_first and (are_pieces or number % len(results) == 0)
        before: list[ops.Operation] = []
        if plan.store == "tma":
            if is_first:
                pending = 0 if is_reused else (slots - together) * copies
                before = [ops.Wait("store", pending), ops.Barrier(within_wave=True)]
            after = [graph.add(ops.CopyTile(), source=staging.for_tensor, tile=staging.tile, dest=view)]
        else:
            before = [ops.Barrier(within_wave=True)] * (is_reused and is_first)
            after = [
                graph.add(ops.LoadTile(), source=staging.for_tensor, dest=staging.tile),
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
