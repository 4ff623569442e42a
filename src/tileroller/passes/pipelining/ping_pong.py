"""Let two teams of consumers take tiles in turn, so that one's epilogue runs beside the other's multiplies.

    for tile: { K loops; epilogue }
    becomes
    for every other tile: { Await my go; K loops; Arrive at their go; epilogue }

They share the producer's rings, and each skips the other's turns there.

The waves of a chain share one tile, and take turns to start their multiplies. One computes terms while another's run.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from tileroller.errors import Unfit
from tileroller.expr import ZERO, Expr, Stage
from tileroller.graph import operations as ops
from tileroller.graph.control import Link
from tileroller.graph.coordinates import Kind
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.pipelining.barriers import add_barriers, barrier, initialise
from tileroller.passes.queries import is_inner, product_loops
from tileroller.plan.plan import Plan


def ping_pong(graph: KernelGraph, plan: Plan) -> None:
    if plan.chain and plan.chain.takes_turns:
        _take_turns(graph, plan.chain.overlaps)
    if plan.teams == 1:
        return
    c, control, loops = graph.coordinates, graph.control, product_loops(graph)
    if any(x.start is not ZERO or x.stop.stage > Stage.LAUNCH for x in (control.get(y, ops.ForLoop) for y in loops)):
        raise Unfit("a team can skip the other's turns only if all tiles have the same; leave ping_pong out")
    tiles, consumers, *_ = control.ancestors(loops[0])
    team, other = c.dimension(Kind.WAVE, 2, "team"), c.dimension(Kind.LINEAR, 2, "other team")
    c.define_as(other, 1 - c.value(team))
    _make_room(graph, plan, consumers, team)
    every = control.get(tiles, ops.ForLoop)
    graph.replace(tiles, ops.ForLoop(every.start + c.value(team) * every.step, every.stop, 2 * every.step))

    for loop in loops:
        control.insert_before(tiles, _skip(graph, loop, c.value(team)))
        control.append(tiles, _skip(graph, loop, 1))

    go, parity = add_barriers(graph, "go", 2), c.dimension(Kind.COUNTER, 2, "parity of go")
    control.insert_before(control.find(ops.InitBarrier)[0], initialise(graph, go, plan.hardware_waves))
    control.insert_before(tiles, graph.add(ops.Assign(c.value(other)), dest=parity))  # so team 0 starts at once
    wait = graph.add(ops.Await(c.value(parity)), barrier=barrier(graph, go, team))
    control.insert_before(loops[0], wait, graph.add(ops.Assign(1 - c.value(parity)), dest=parity))
    control.insert_after(loops[-1], graph.add(ops.Arrive(plan.target.wave_size), barrier=barrier(graph, go, other)))


def _take_turns(graph: KernelGraph, overlaps: bool) -> None:
    """Multiplies that start together take one turn: all in a loop's body, or else its inner and its outer ones."""
    control = graph.control
    multiplies = list(control.descendants(graph.kernel, ops.Multiply))
    consumers = control.enclosing(multiplies[0], ops.Waves)
    control.insert_before(graph.body(consumers)[0], graph.add(ops.GiveWay(at_start=True)))
    starters = [tag for tag in multiplies if is_inner(graph, tag) or not overlaps]
    for (parent, _), group in groupby(starters, lambda tag: (control.ancestors(tag)[0], is_inner(graph, tag))):
        own = list(group)
        *_, last = control.descendants(parent, ops.Multiply) if overlaps else own
        control.insert_before(own[0], graph.add(ops.TakeWay()))
        control.insert_after(last, graph.add(ops.GiveWay()))
    graph.constraints += (way_is_given_back,)


def way_is_given_back(graph: KernelGraph) -> Iterator[str]:
    """The interpreter runs a branch's waves as one, so it cannot see them wait for each other."""
    has_way = False
    for tag in graph.control.descendants(graph.kernel, ops.TakeWay, ops.GiveWay, ops.Barrier, ops.ForLoop):
        if has_way and not isinstance(graph.control[tag], ops.GiveWay):
            yield f"#{tag} comes while one wave has the way, and the others wait for it"
        has_way = isinstance(graph.control[tag], ops.TakeWay)
    if has_way:
        yield "a wave takes the way and never gives it back"


def _make_room(graph: KernelGraph, plan: Plan, consumers: Tag, team: Tag) -> None:
    """The second team comes between the first and the producer."""
    control = graph.control
    for tag in control.find(ops.Waves):
        waves = control.get(tag, ops.Waves)
        if tag == consumers:
            graph.replace(tag, waves, team=team)
        else:
            graph.replace(tag, replace(waves, first=waves.first + plan.wave_count))
    kernel = control.get(graph.kernel, ops.Kernel)
    graph.replace(graph.kernel, replace(kernel, waves=kernel.waves + plan.wave_count))


def _skip(graph: KernelGraph, loop: Tag, tiles: Expr | int) -> Tag:
    """Moves the count of turns round a loop's ring past as many as these tiles take."""
    c, control = graph.coordinates, graph.control
    turn = graph.mapper.one(control.children(loop, Link.INCREMENT)[0], "dest")
    turns = control.get(loop, ops.ForLoop).stop % c.size(turn)
    return graph.add(ops.Assign((c.value(turn) + tiles * turns) % c.size(turn)), dest=turn)
