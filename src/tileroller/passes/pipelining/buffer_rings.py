"""Rings of LDS stages between a producer and its consumers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tileroller.expr import equal, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind
from tileroller.graph.edges import Flatten
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.memory.rings import make_ring
from tileroller.passes.pipelining.barriers import add_barriers, barrier
from tileroller.plan.plan import Plan


@dataclass(frozen=True)
class Ring:
    buffers: tuple[Tag, ...]
    turn: Tag
    phase: Tag
    stage: Tag
    full: Tag
    empty: Tag


def add_ring(graph: KernelGraph, stages: int, buffers: Sequence[Tag]) -> Ring:
    c = graph.coordinates
    turn = c.dimension(Kind.COUNTER, 2 * stages, "turn")
    phase, stage = c.dimension(Kind.LINEAR, 2, "phase"), c.dimension(Kind.LINEAR, stages, "stage")
    c.define((phase, stage), Flatten(), turn)
    for buffer in buffers:
        make_ring(c, buffer, stage)
    full, empty = (add_barriers(graph, name, stages) for name in ("full", "empty"))
    return Ring(tuple(buffers), turn, phase, stage, full, empty)


def advance(graph: KernelGraph, ring: Ring) -> Tag:
    now, turns = graph.coordinates.value(ring.turn), graph.coordinates.size(ring.turn)
    return graph.add(ops.Assign(select(equal(now, turns - 1), 0, now + 1)), dest=ring.turn)


def consume_buffer(graph: KernelGraph, plan: Plan, consumers: Tag, ring: Ring) -> None:
    """Consumers wait where a ring's first buffer was copied, and release all once its last reader has ended."""
    c, control = graph.coordinates, graph.control
    filled = {tag: graph.writes(tag)[0] for tag in control.descendants(consumers, ops.CopyTile)}
    copies = [tag for tag, buffer in filled.items() if buffer == ring.buffers[0]]
    for tag in (tag for tag, buffer in filled.items() if buffer in ring.buffers[1:]):
        graph.remove(tag)
    for copy, end in [(copy, _end_of_use(graph, copy, copies)) for copy in copies]:
        control.insert_before(
            copy, graph.add(ops.Await(c.value(ring.phase)), barrier=barrier(graph, ring.full, ring.stage))
        )
        graph.remove(copy)
        release = graph.add(ops.Arrive(every=plan.target.wave_size), barrier=barrier(graph, ring.empty, ring.stage))
        control.insert_after(end, release, advance(graph, ring))


def _end_of_use(graph: KernelGraph, copy: Tag, copies: list[Tag]) -> Tag:
    control = graph.control
    scope = next(tag for tag in control.ancestors(copy) if not isinstance(control[tag], ops.SetCoordinate))
    steps = list(_straight(graph, scope))
    end, later = copy, None  # how many multiplies have started since the last that reads it, if that is under way
    for tag in steps[steps.index(copy) + 1 :]:
        inside, operation = [tag, *control.descendants(tag)], control[tag]
        if any(other in copies for other in inside):
            break
        if any(graph.writes(copy)[0] in graph.reads(other) for other in inside):
            end, later = tag, 0 if isinstance(operation, ops.Multiply) else None
        elif later is not None and isinstance(operation, ops.Multiply):
            later += 1
        elif later is not None and isinstance(operation, ops.Wait) and operation.pending <= later:
            end, later = tag, None
    return end


def _straight(graph: KernelGraph, parent: Tag) -> Iterator[Tag]:
    for tag in graph.body(parent):
        yield from _straight(graph, tag) if isinstance(graph.control[tag], ops.SetCoordinate) else [tag]
