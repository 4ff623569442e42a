"""Let the copy engine fetch the matrices that an epilogue loads, some blocks ahead of their use.

    for k: Multiply                               CopyTile blocks 0 and 1;  for k: Multiply
    block 0: load c; use it       becomes         block 0: Await it; load c from LDS; Barrier; CopyTile block 2; use it
    block 1: load c; use it                       block 1: Await it; load c from LDS; Barrier; CopyTile block 3; use it

A lane's own loads would take a few bytes of many rows each, and every block would wait for memory several times.
"""

from itertools import groupby

from tileroller.expr import ZERO, const
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, Tensor
from tileroller.graph.edges import Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.memory.staging import add_slots, add_staging
from tileroller.passes.pipelining.barriers import add_barriers, barrier, initialise
from tileroller.passes.queries import is_matrix_view, product_loops, widest_result
from tileroller.plan.plan import Plan


def fetch_ahead(graph: KernelGraph, plan: Plan) -> None:
    blocks = _loads_by_block(graph, plan)
    if not blocks:
        return
    c, control, first_loop = graph.coordinates, graph.control, product_loops(graph)[0]
    consumers, views = control.enclosing(first_loop, ops.Waves), [graph.mapper.one(x, "source") for x in blocks[0]]
    assert consumers is not None
    slots = min(plan.fetch_buffers * plan.blocks_in_buffer(widest_result(graph)), len(blocks))
    slot = c.dimension(Kind.STEP, slots, "slot")
    stagings = {
        view: add_staging(graph, plan, graph.writes(x)[0], view) for view, x in zip(views, blocks[0], strict=True)
    }
    buffers = [c.storage(staging.for_lanes) for staging in stagings.values()]
    size = sum(c.get(buffer, Buffer).size for buffer in buffers)
    add_slots(graph, consumers, buffers, slot)
    landed, laps = _add_barriers(graph, plan, consumers, slot), c.dimension(Kind.COUNTER, 2, "parity of tiles")

    def in_slot(number: int, *steps: Tag) -> Tag:
        return graph.add(ops.SetCoordinate((const(number % slots),)), *steps, bound=slot)

    def fetch(number: int) -> Tag:
        expect = graph.add(ops.Arrive(plan.lanes, size), barrier=landed)
        copies = [
            graph.add(ops.CopyTile(), source=view, tile=staging.tile, dest=staging.for_tensor, barrier=landed)
            for view, staging in stagings.items()
        ]
        steps = in_slot(number, expect, *copies)
        if (block := places[number]) is None:
            return steps
        return graph.add(control[block], steps, bound=graph.mapper.all(block, "bound"))

    places = [_block_of(graph, loads[0]) for loads in blocks]
    control.insert_before(graph.body(consumers)[0], graph.add(ops.Assign(ZERO), dest=laps))
    control.insert_before(first_loop, graph.add(ops.Assign(1 - c.value(laps)), dest=laps), *map(fetch, range(slots)))
    for number, loads in enumerate(blocks):
        uses = len(range(number % slots, len(blocks), slots))  # of this slot, in each tile
        parity = ((1 - c.value(laps)) * uses + number // slots) % 2
        reads = [
            graph.add(ops.LoadTile(), source=stagings[graph.mapper.one(x, "source")].for_lanes, dest=graph.writes(x)[0])
            for x in loads
        ]
        control.insert_before(loads[0], in_slot(number, graph.add(ops.Await(parity), barrier=landed), *reads))
        if number + slots < len(blocks):
            control.insert_before(loads[0], graph.add(ops.Barrier(within_wave=True)), fetch(number + slots))
        for load in loads:
            graph.remove(load)


def _loads_by_block(graph: KernelGraph, plan: Plan) -> list[list[Tag]]:
    """In the order in which they run."""
    if not plan.fetched:
        return []
    c, control = graph.coordinates, graph.control
    later = {tag for each in control.later(product_loops(graph)[-1]) for tag in (each, *control.descendants(each))}
    views = {x: graph.mapper.one(x, "source") for x in control.descendants(graph.kernel, ops.LoadTile) if x in later}
    tensors = {load: c.memory(view) for load, view in views.items() if is_matrix_view(graph, view)}
    loads = [load for load, tensor in tensors.items() if isinstance(tensor, Tensor) and tensor.name in plan.fetched]
    return [list(own) for _, own in groupby(loads, lambda load: _block_of(graph, load))]


def _block_of(graph: KernelGraph, load: Tag) -> Tag | None:
    """None if a wave's share of the tile is one block."""
    found = graph.control.enclosing(load, ops.SetCoordinate)
    is_block = found is not None and graph.coordinates.kind(graph.mapper.all(found, "bound")[0]) is Kind.BLOCK
    return found if is_block else None


def _add_barriers(graph: KernelGraph, plan: Plan, consumers: Tag, slot: Tag) -> Tag:
    """The waves of a team have one for each slot in common."""
    c, owners = graph.coordinates, (*graph.mapper.all(consumers, "team"), slot)
    c.define(own := c.dimension(Kind.LINEAR, c.count(owners), "team's slot"), Tile(), owners)
    landed = add_barriers(graph, "landed", c.count(owners))
    graph.control.insert_before(graph.control.find(ops.InitBarrier)[0], initialise(graph, landed, plan.wave_count))
    return barrier(graph, landed, own)
