"""Give the copies to a wave of their own, which runs ahead of the multiplies through a ring of LDS stages.

    producer                                   consumers
    for k:                                     for k:
        Await empty[stage]                         Await full[stage]
        Arrive full[stage], expecting bytes        Multiply; Wait for the one before
        CopyTile, paying to full[stage]            Arrive empty[the stage before]

Both count their turns round the ring, and carry the count from tile to tile.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from tileroller.errors import Unfit
from tileroller.expr import ZERO, equal, select
from tileroller.graph import operations as ops
from tileroller.graph.control import Link
from tileroller.graph.coordinates import Kind, MacroTile, referenced
from tileroller.graph.dominance import uses
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph, expressions
from tileroller.passes.pipelining.barriers import barrier, initialise
from tileroller.passes.pipelining.buffer_rings import Ring, add_ring, advance, consume_buffer
from tileroller.passes.queries import frame_tiles, product_loops, sharers_of
from tileroller.passes.tiling.loop_over_tiles import work
from tileroller.plan.plan import Plan
from tileroller.targets import Capability

_FEWEST_PRODUCER_REGISTERS, _PRODUCER_REGISTERS, _COPYING_PRODUCER_REGISTERS = 32, 40, 72


def specialise_waves(graph: KernelGraph, plan: Plan) -> None:
    if not plan.uses_engine:
        return
    control, loops = graph.control, product_loops(graph)
    _check_cluster(graph, loops)
    rings = list(_rings(graph, plan, loops))
    registers = consumer_registers(plan)
    consumers = graph.add(ops.Waves(0, plan.wave_count, registers=registers))
    control.wrap(consumers, *work(graph))
    control.insert_before(graph.body(consumers)[0], *(graph.add(ops.Assign(ZERO), dest=ring.turn) for ring in rings))

    producer = graph.clone(consumers)
    graph.replace(
        producer, ops.Waves(plan.wave_count, 1, not plan.producer_has_lanes, registers and _producer_registers(plan))
    )
    _keep_copies(graph, producer, {ring.turn for ring in rings})
    for tag in _for_copies(graph, consumers):
        graph.remove(tag)
    arrivals = []
    for number, ring in enumerate(rings):
        for sites in _sites(graph, producer, ring):
            count = _produce(graph, plan, sites, ring)
        arrivals.append(count)
        if plan.chain:
            consume_buffer(graph, plan, consumers, ring)
        else:
            _consume(graph, plan, loops[number], ring)
        if plan.cluster > 1:
            control.append(producer, _drain(graph, plan, ring))

    # Every hardware wave reports for itself that it has finished reading.
    readers = plan.hardware_waves * (sum(plan.cluster_shape) - 1)
    setup = [
        initialise(graph, *pair)
        for ring, count in zip(rings, arrivals, strict=True)
        for pair in ((ring.full, count), (ring.empty, readers))
    ]
    control.insert_before(consumers, *setup, graph.add(ops.Barrier(publish=True, whole_cluster=plan.cluster > 1)))
    control.insert_beside(consumers, producer)
    if plan.chain and plan.chain.box_rows:
        _share_out_rings(graph, plan, producer, rings)
    graph.replace(graph.kernel, ops.Kernel(plan.wave_count + 1, plan.lanes, plan.cluster))


def _check_cluster(graph: KernelGraph, loops: list[Tag]) -> None:
    """Its workgroups wait for each other's copies."""
    around = (tag for loop in loops for tag in (loop, *graph.control.ancestors(loop)[:-1]))
    deciding = graph.coordinates.reachable(referenced(*(x for tag in around for x in expressions(graph.control[tag]))))
    if not set(graph.mapper.all(graph.kernel, "places")).isdisjoint(deciding):
        raise Unfit("all workgroups of a cluster must take the same turns; leave cluster out")


def _peers(plan: Plan) -> tuple[ops.Ranks, ...]:
    """Those that write into this workgroup's ring. Any other may be a lap ahead, and must not be told."""
    return tuple(ranks for side in "mn" if (ranks := sharers_of(plan, side)).size > 1)


def _share_out_rings(graph: KernelGraph, plan: Plan, producer: Tag, rings: list[Ring]) -> None:
    """Where boxes are many and small, a lane of each of the producer's hardware waves fills some of the rings."""
    c, control, count = graph.coordinates, graph.control, plan.lanes // plan.target.wave_size
    whole = control.get(producer, ops.Waves)
    graph.replace(producer, replace(whole, registers=None))
    lanes = [producer, *(graph.clone(producer) for _ in rings[1:count])]
    control.wrap(graph.add(replace(whole, single_lane=False)), producer)
    for part, lane in enumerate(lanes):
        graph.replace(lane, replace(whole, registers=None, part=part))
        others = {
            x
            for ring in rings
            if ring not in rings[part::count]
            for x in (*ring.buffers, ring.turn, ring.full, ring.empty)
        }
        steps = control.descendants(lane, ops.CopyTile, ops.Await, ops.Arrive, ops.Assign)
        for tag in [tag for tag in steps if not others.isdisjoint(map(c.storage, graph.mentions(tag)))]:
            graph.remove(tag)
        _keep_copies(graph, lane, {ring.turn for ring in rings[part::count]})
        if part:
            control.insert_beside(producer, lane)


def _producer_registers(plan: Plan) -> int:
    is_busy = plan.producer_has_lanes or (plan.chain and plan.chain.box_rows)
    is_tight = plan.wave_count == 3 if plan.chain else plan.teams * plan.wave_count == 4 and plan.stream_k == "none"
    if is_tight and not is_busy:  # that gives each consumer 8 more
        return _FEWEST_PRODUCER_REGISTERS
    return _COPYING_PRODUCER_REGISTERS if is_busy else _PRODUCER_REGISTERS


def consumer_registers(plan: Plan) -> int | None:
    """What each consumer lane has after the producer has given up its own, if they need that."""
    target, waves = plan.target, plan.teams * plan.wave_count + 1
    even_share = target.unit_registers // (waves * plan.lanes) // 8 * 8
    columns = plan.extent("n") + plan.extent("k") * bool(plan.chain)
    accumulators = plan.extent("m") * columns * plan.waves_along("k") // (plan.wave_count * plan.lanes)
    if not target.has(Capability.REGISTER_TRADING) or even_share >= target.lane_registers or accumulators < 64:
        return None
    return (even_share * waves - _producer_registers(plan)) // (waves - 1) // 8 * 8


def _rings(graph: KernelGraph, plan: Plan, loops: list[Tag]) -> Iterator[Ring]:
    """One for each loop. But a chain uses up its buffers at different times, so each of those has its own."""
    if plan.chain:
        tiles = {graph.writes(tag)[0]: graph.mapper.one(tag, "tile") for tag in _copies(graph, graph.kernel)}
        groups: list[list[Tag]] = []
        for buffer, tile in tiles.items():
            is_table = len(graph.coordinates.shape(tile)) == 1  # which goes with the operand before it
            groups.append([*groups.pop(), buffer] if is_table else [buffer])
        for buffers in groups:
            is_held = "m" in graph.coordinates.along(tiles[buffers[0]])
            yield add_ring(graph, plan.chain.held_stages if is_held else plan.stages, buffers)
        return
    for loop in loops:
        yield (ring := add_ring(graph, plan.stages, [graph.writes(tag)[0] for tag in _copies(graph, loop)]))
        graph.control.append(loop, advance(graph, ring), link=Link.INCREMENT)


def _sites(graph: KernelGraph, branch: Tag, ring: Ring) -> list[list[Tag]]:
    """The copies into a ring, by the turn that they belong to."""
    own = (tag for tag in _copies(graph, branch) if graph.writes(tag)[0] in ring.buffers)
    return [list(copies) for _, copies in groupby(own, lambda tag: graph.control.ancestors(tag)[0])]


def _await_empty(graph: KernelGraph, ring: Ring) -> Tag:
    """The first lap does not wait."""
    parity = 1 - graph.coordinates.value(ring.phase)
    return graph.add(ops.Await(parity), barrier=barrier(graph, ring.empty, ring.stage))


def _drain(graph: KernelGraph, plan: Plan, ring: Ring) -> Tag:
    """A workgroup must not end while others in its cluster have yet to arrive at its barriers."""
    counter = graph.coordinates.dimension(Kind.LOOP, plan.stages, "last lap")
    lap = ops.ForLoop(ZERO, graph.coordinates.size(counter))
    return graph.add(lap, _await_empty(graph, ring), advance(graph, ring), counter=counter)


def _copies(graph: KernelGraph, branch: Tag) -> list[Tag]:
    copies = graph.control.descendants(branch, ops.CopyTile)
    return [tag for tag in copies if graph.coordinates.is_lds(graph.mapper.one(tag, "dest"))]


def _for_copies(graph: KernelGraph, branch: Tag) -> list[Tag]:
    """What only copies need: the loads and checks of their indices."""
    c, frames = graph.coordinates, (frame_tiles(graph, graph.mapper.one(tag, "tile")) for tag in _copies(graph, branch))
    tiles = {tile for frame in frames for tile in frame if c.shape(tile)}
    found = graph.control.descendants(branch, ops.LoadTile, ops.Assign, ops.Assert)
    return [tag for tag in found if not tiles.isdisjoint(graph.mentions(tag))]


def _keep_copies(graph: KernelGraph, branch: Tag, counters: set[Tag]) -> None:
    """Remove all but the copies into LDS, what they depend on, the counters' updates, and the loops around them."""
    control, indexer, inside = graph.control, Indexer(graph.coordinates), list(graph.control.descendants(branch))
    pending = [tag for tag in inside if counters.intersection(graph.writes(tag))]
    pending += control.descendants(branch, ops.Await, ops.Arrive)
    pending += _copies(graph, branch) + _for_copies(graph, branch)
    needed: set[Tag] = set()
    while pending:
        if (tag := pending.pop()) not in needed:
            needed.add(tag)
            pending += control.ancestors(tag)[:1] if tag != branch else ()
            used = uses(graph, indexer, tag)
            pending += (writer for each in used for writer in graph.writers(each) if writer in inside)
    for tag in inside:
        if tag in control.nodes and tag not in needed:
            graph.remove(tag)


def _produce(graph: KernelGraph, plan: Plan, copies: list[Tag], ring: Ring) -> int:
    """Returns how many arrive at each turn."""
    c, full = graph.coordinates, barrier(graph, ring.full, ring.stage)
    by_engine = [tag for tag in copies if not graph.control.get(tag, ops.CopyTile).by_lanes]
    tiles = [graph.mapper.one(copy, "tile") for copy in by_engine]
    size = sum(c.count(c.shape(tile)) * c.get(tile, MacroTile).dtype.bits // 8 for tile in tiles)
    expect = graph.add(ops.Arrive(every=1, expected_bytes=size), barrier=full)
    graph.control.insert_before(copies[0], _await_empty(graph, ring), expect)
    for copy in copies:
        graph.connect(copy, barrier=full)
    if plan.chain:
        graph.control.insert_after(copies[-1], advance(graph, ring))
    if plan.producer_has_lanes:
        graph.control.insert_after(expect, *by_engine)
        graph.control.wrap(graph.add(ops.Waves(plan.wave_count, 1, single_lane=True)), expect, *by_engine)
    return 1 + plan.lanes * (len(copies) - len(by_engine))


def _consume(graph: KernelGraph, plan: Plan, loop: Tag, ring: Ring) -> None:
    c, control = graph.coordinates, graph.control
    for copy in list(control.descendants(loop, ops.CopyTile)):
        graph.remove(copy)
    ready = graph.add(
        ops.Await(c.value(ring.phase), plan.producer_has_lanes), barrier=barrier(graph, ring.full, ring.stage)
    )
    # Loads for the next turn stay ahead of the wait, or else the assembler sinks them to the end of this one.
    first_use = next(tag for tag in graph.body(loop) if not isinstance(control[tag], ops.Assign | ops.SetCoordinate))
    control.insert_before(first_use, ready)

    def release(stage: Tag) -> Tag:
        arrive = ops.Arrive(every=plan.target.wave_size, peers=_peers(plan))
        return graph.add(arrive, barrier=barrier(graph, ring.empty, stage))

    # A multiply in flight holds on to a stage, and to any registers that it reads or that must be read next.
    halves = [graph.mapper.one(tag, "counter") for tag in control.descendants(loop, ops.Unroll)]
    if plan.stages < 3 or plan.promotes or (plan.matrix.decodes_late and c.count(halves) < 2):
        control.append(loop, release(ring.stage))
        return
    bounds, counter = control.get(loop, ops.ForLoop), c.value(graph.mapper.one(loop, "counter"))
    previous = c.dimension(Kind.LINEAR, plan.stages, "previous stage")
    c.define_as(previous, select(equal(c.value(ring.stage), 0), plan.stages, c.value(ring.stage)) - 1)
    (wait,) = control.descendants(loop, ops.Wait)
    graph.replace(wait, ops.Wait("multiply", pending=len(list(control.descendants(loop, ops.Multiply)))))
    control.append(loop, graph.add(ops.Conditional(counter > bounds.start), release(previous)))
    last = graph.add(ops.Conditional(bounds.start < bounds.stop), release(previous))
    control.insert_after(loop, graph.add(ops.Wait("multiply")), last)
