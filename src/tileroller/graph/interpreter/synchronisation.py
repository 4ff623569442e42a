"""The steps that order others: barriers, arrivals and waits."""

from collections.abc import Callable, Iterator

import numpy as np

from tileroller.errors import GraphError
from tileroller.expr import Expr
from tileroller.graph import operations as ops
from tileroller.graph.interpreter.phase_barriers import PhaseBarrier, Visit
from tileroller.graph.interpreter.races import Access
from tileroller.graph.interpreter.state import Branch, Workgroup
from tileroller.graph.interpreter.steps import Placed, Step
from tileroller.graph.interpreter.sweeps import Bindings
from tileroller.graph.text import show_buffer, show_operation

Waiting = Callable[[Branch, Bindings], Iterator[None]]  # yields for as long as it cannot go on


def barrier(operation: ops.Barrier) -> Step:
    def step(branch: Branch, bound: Bindings) -> None:
        for warps in map(np.array, branch.waves) if operation.within_wave else [branch.warps]:
            branch.cluster.clocks.synchronise(warps, publish=operation.publish)

    return step


def cluster_barrier(branch: Branch, bound: Bindings) -> Iterator[None]:
    cluster = branch.cluster
    everyone = sum(len(workgroup.warps) for workgroup in cluster.workgroups)
    opens_at = (cluster.arrivals // everyone + 1) * everyone
    cluster.arrivals += len(branch.warps)
    cluster.steps += 1
    if cluster.arrivals == opens_at:
        cluster.clocks.share_set_up()
        for workgroup in cluster.workgroups:
            for phase_barrier in workgroup.barriers.values():
                phase_barrier.forget_visits()
    while cluster.arrivals < opens_at:
        yield


def enqueue(branch: Branch, queue: ops.Queue, group: list[Access]) -> None:
    for warps in branch.waves:
        branch.workgroup.queues[warps.start, queue].append(group)


def wait(operation: ops.Wait) -> Step:
    def step(branch: Branch, bound: Bindings) -> None:
        now = branch.cluster.clocks.tick()
        for warps in branch.waves:
            groups = branch.workgroup.queues[warps.start, operation.queue]
            while len(groups) > operation.pending:
                for access in groups.popleft():
                    access.finish(warps, now)
        if operation.queue == "multiply":
            branch.registers.finish(operation.pending)

    return step


def initialise(placed: Placed, arrivals: int) -> Step:
    graph, view = placed.graph, placed.one("barrier")
    buffer, sweep = graph.coordinates.storage(view), placed.sweep([placed.site.indexer.index(view)])

    def step(branch: Branch, bound: Bindings) -> None:
        workgroup, clocks = branch.workgroup, branch.cluster.clocks
        if workgroup.warps.start not in branch.warps:  # the workgroup's first lane does it
            return
        visit = Visit(placed.tag, np.array([workgroup.warps.start]), clocks.tick())
        for offset in branch.evaluate(sweep, bound)[0].tolist():
            if (buffer, offset) in workgroup.barriers:
                raise GraphError(f"{show_buffer(graph, buffer)} is set up twice")
            workgroup.barriers[buffer, offset] = PhaseBarrier(graph, buffer, clocks, visit, arrivals)

    return step


def barrier_finder(placed: Placed) -> Callable[[Branch, Bindings, Workgroup], PhaseBarrier]:
    """Gives an operation's barrier in any workgroup of the cluster."""
    graph, view = placed.graph, placed.one("barrier")
    buffer, sweep = graph.coordinates.storage(view), placed.sweep([placed.site.indexer.index(view)])

    def find(branch: Branch, bound: Bindings, owner: Workgroup) -> PhaseBarrier:
        (offset,) = branch.scalar(sweep, bound)
        if (buffer, offset) in owner.barriers:
            return owner.barriers[buffer, offset]
        for tag in graph.control.find(ops.InitBarrier):
            if graph.coordinates.storage(graph.mapper.one(tag, "barrier")) == buffer:
                raise GraphError(f"race on {show_buffer(graph, buffer)}: it comes before {show_operation(graph, tag)}")
        raise GraphError(f"nothing sets up {show_buffer(graph, buffer)}")

    return find


def arrive(placed: Placed, operation: ops.Arrive) -> Step:
    find, warps_for_each = barrier_finder(placed), max(operation.every // placed.machine.wave_size, 1)

    def step(branch: Branch, bound: Bindings) -> None:
        # A lane arrives for its own warp, and cannot speak for the others.
        visit = Visit(placed.tag, branch.warps[::warps_for_each], branch.cluster.clocks.tick())
        lanes = -(-branch.threads // operation.every)
        own = (workgroups := branch.cluster.workgroups).index(branch.workgroup)
        for each in (workgroups[rank] for rank in sorted({own}.union(*(x.around(own) for x in operation.peers)))):
            is_remote = each is not branch.workgroup
            find(branch, bound, each).arrive(visit, lanes, lanes * operation.expected_bytes, is_remote=is_remote)

    return step


def await_phase(placed: Placed, parity: Expr) -> Waiting:
    find, sweep = barrier_finder(placed), placed.sweep([parity])

    def waiting(branch: Branch, bound: Bindings) -> Iterator[None]:
        phase_barrier, (value,) = find(branch, bound, branch.workgroup), branch.scalar(sweep, bound)
        while not phase_barrier.try_wait(Visit(placed.tag, branch.warps, branch.cluster.clocks.tick()), value):
            yield

    return waiting


def meet(placed: Placed, operation: ops.Meet) -> Step:
    """Workgroups run one after another, so all waves of the last one are the last to arrive."""
    c, view, counter = placed.graph.coordinates, placed.one("source"), placed.one("dest")
    storage, dtype = c.storage(view), c.memory(view).dtype
    addresses, amounts = placed.sweep([placed.site.indexer.index(view)]), placed.sweep([operation.amount])

    def step(branch: Branch, bound: Bindings) -> None:
        (bits,), (amount,) = branch.evaluate(addresses, bound), branch.scalar(amounts, bound)
        memory, everywhere = branch.workgroup.memory(storage), np.ones(len(bits), bool)
        counts = memory.gather(bits, everywhere, dtype) + amount
        memory.scatter(bits, everywhere, dtype, counts)
        branch.counters[counter] = int(counts[0] % operation.whole == 0)

    return step
