"""Pipeline each K loop in which the waves fetch their own operands: later tiles arrive while this one is multiplied.

    for k: { load k; store; multiply }     becomes     load the last tile; store; Barrier
                                                       for k: { load k, unless the last; multiply; store; Barrier }

Only the last tile can overhang K, unless a user's pass has moved it. Taking it first leaves no test of K in the loop.
Copies straight into LDS run as many turns ahead as there are spare stages. A chain's turns are in a good order
already, and keep it.

A small tile is multiplied in less time than a load takes. So its loads start as soon as their registers are free:

    for k: { multiply; store k + 1; load k + 2; Barrier }
"""

from dataclasses import replace
from itertools import takewhile

from tileroller.expr import TRUE, ZERO, Expr, ceil_div, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, Space
from tileroller.graph.edges import Flatten
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.memory.rings import make_ring
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import Plan

_LARGEST_BRIEF_AREA = 64 * 128
_FAR = 16  # turns


def prefetch(graph: KernelGraph, plan: Plan) -> None:
    c, control = graph.coordinates, graph.control
    is_small = plan.extent("m") * plan.extent("n") <= _LARGEST_BRIEF_AREA
    for loop in product_loops(graph):
        if plan.chain:
            if not plan.uses_engine:
                _rotate(graph, plan, loop, _fetching(graph, loop))
            continue
        loads = [
            tag for tag in control.descendants(loop, ops.LoadTile) if not c.is_lds(graph.mapper.one(tag, "source"))
        ]
        readers = {tag: graph.readers(graph.writes(tag)[0]) for tag in loads}
        for_lanes = [
            tag for tag in loads if any(control.enclosing(x, ops.Unroll) is not None for x in readers[tag][:1])
        ]
        handovers = [carry_load(graph, tag) for tag in for_lanes]
        if not plan.uses_engine:
            fetching = [tag for tag in graph.body(loop) if tag not in control.find(ops.LoadTile)] + loads
            is_brief = is_small and plan.stages > 1
            _rotate(graph, plan, loop, fetching, carries=is_brief and not (for_lanes or plan.matrix.is_outer_product))
        elif for_lanes:
            _one_ahead(graph, loop, for_lanes)
            if plan.scales_sums and is_small:
                _far_ahead(graph, loop, for_lanes)
        control.insert_before(graph.body(loop)[0], *handovers)


def _fetching(graph: KernelGraph, loop: Tag) -> list[Tag]:
    """What comes before a chain's first multiply fills LDS."""
    control = graph.control
    before = takewhile(lambda tag: not isinstance(control[tag], ops.Multiply | ops.Unroll), graph.body(loop))
    return [tag for tag in before if not any(_is_accumulator(graph, written) for written in graph.writes(tag))]


def _is_accumulator(graph: KernelGraph, tag: Tag) -> bool:
    return isinstance(node := graph.coordinates[tag], MacroTile) and node.space is Space.ACCUMULATOR


def carry_load(graph: KernelGraph, load: Tag) -> Tag:
    """Keep a tile that bypasses LDS until the next turn. Returns what hands it over to that turn's multiplies."""
    c, tile = graph.coordinates, graph.mapper.one(load, "dest")
    carried = c.tile(replace(c.get(tile, MacroTile), space=Space.CARRIED), c.shape(tile))
    c.set_registers(carried, c.registers(tile))
    graph.connect(load, dest=carried)
    return graph.add(ops.Assign(c.value(carried)), dest=tile)


def _goes_only_to(graph: KernelGraph, load: Tag, stores: list[Tag]) -> bool:
    """No address depends on it, and its elements fit words."""
    readers = graph.readers(tile := graph.mapper.one(load, "dest"))
    if graph.coordinates.get(tile, MacroTile).dtype.bits > 32:
        return False
    return any(tag in stores for tag in readers) and not any(
        isinstance(graph.control[x], ops.LoadTile) for x in readers
    )


def _carry_to_stores(graph: KernelGraph, load: Tag, stores: list[Tag]) -> list[Tag]:
    """Returns the handover, unless the tile is stored just as it is."""
    readers = [tag for tag in graph.readers(graph.mapper.one(load, "dest")) if tag in stores]
    handover = carry_load(graph, load)
    if not all(graph.control[tag] == ops.StoreTile() for tag in readers):
        return [handover]
    for tag in readers:
        graph.connect(tag, source=graph.mapper.one(load, "dest"))
    graph.remove(handover)
    return []


def _at(graph: KernelGraph, operations: list[Tag], guard: Expr, values: dict[Tag, Expr]) -> Tag:
    """Moves the operations into a SetCoordinate. The guard, which is for those that fetch, is read inside it."""
    for tag in operations:
        if isinstance(operation := graph.control[tag], ops.LoadTile | ops.CopyTile):
            graph.replace(tag, replace(operation, guard=operation.guard & guard))
        elif isinstance(operation, ops.Assign) and _is_carried(graph, dest := graph.mapper.one(tag, "dest")):
            graph.replace(tag, ops.Assign(select(guard, operation.value, graph.coordinates.value(dest))))
        elif isinstance(operation, ops.Assert):
            graph.replace(tag, replace(operation, condition=operation.condition | ~guard))
    return graph.add(ops.SetCoordinate(tuple(values.values())), *operations, bound=values)


def _is_carried(graph: KernelGraph, tile: Tag) -> bool:
    return graph.coordinates.get(tile, MacroTile).space is Space.CARRIED


def _one_ahead(graph: KernelGraph, loop: Tag, loads: list[Tag]) -> None:
    """Beside the copy engine, which takes the tiles in order. The tensors' bounds stop the last load."""
    counter, start = graph.mapper.one(loop, "counter"), graph.control.get(loop, ops.ForLoop).start
    graph.control.insert_before(loop, _at(graph, list(map(graph.clone, loads)), TRUE, {counter: start}))
    following = _at(graph, loads, TRUE, {counter: graph.coordinates.value(counter) + 1})
    graph.control.insert_before(graph.body(loop)[0], following)


def _far_ahead(graph: KernelGraph, loop: Tag, loads: list[Tag]) -> None:
    """Busy memory takes many short turns to answer, but the cache does not. Other loops lose more than they gain."""
    c, counter, touches = graph.coordinates, graph.mapper.one(loop, "counter"), list(map(graph.clone, loads))
    for tag in touches:
        tile = graph.mapper.one(tag, "dest")
        c.set_registers(unread := c.tile(c.get(tile, MacroTile), c.shape(tile)), c.registers(tile))
        graph.replace(tag, replace(graph.control.get(tag, ops.LoadTile), only_to_cache=True), dest=unread)
    early, start = c.dimension(Kind.LOOP, _FAR - 1, "early turn"), graph.control.get(loop, ops.ForLoop).start
    opening = _at(graph, list(map(graph.clone, touches)), TRUE, {counter: start + 1 + c.value(early)})
    graph.control.insert_before(loop, graph.add(ops.ForLoop(ZERO, c.size(early)), opening, counter=early))
    graph.control.insert_before(graph.body(loop)[0], _at(graph, touches, TRUE, {counter: c.value(counter) + _FAR}))


def _rotate(graph: KernelGraph, plan: Plan, loop: Tag, fetching: list[Tag], *, carries: bool = False) -> None:
    c, control, stages = graph.coordinates, graph.control, plan.stages
    bounds, counter = control.get(loop, ops.ForLoop), graph.mapper.one(loop, "counter")
    filling_kinds = ops.Assign | ops.Assert | ops.Rearrange | ops.Reduce | ops.StoreTile
    loads, stores = ([x for x in fetching if isinstance(control[x], kind)] for kind in (ops.LoadTile, filling_kinds))
    copies = list(control.descendants(loop, ops.CopyTile))
    for wait in [tag for tag in graph.body(loop) if control[tag] == ops.Wait("load")]:
        graph.remove(wait)

    k, filled = c.value(counter), c.dimension(Kind.TILE_NUMBER, stages, "stage to fill")
    lap = c.dimension(Kind.LINEAR, ceil_div(c.size(counter), stages), "lap")
    stage = c.dimension(Kind.LINEAR, stages, "stage")
    c.define((lap, stage), Flatten(), counter)
    for tag in list(control.descendants(loop, ops.StoreTile, ops.CopyTile)):
        make_ring(c, graph.writes(tag)[0], stage, {graph.mapper.one(tag, "dest"): filled})

    def later(operations: list[Tag], turn: Expr) -> Tag:
        """For a turn after the first."""
        if plan.chain:
            return _at(graph, operations, k < bounds.stop, {counter: turn, filled: turn % stages})
        return _at(graph, operations, k + 1 < bounds.stop, {counter: turn - 1, filled: turn % stages})

    def arrival(*meanwhile: Tag) -> list[Tag]:
        waits = [graph.add(ops.Wait("load", (stages - 2) * len(copies)))] if copies else []
        return [*waits, *meanwhile, graph.add(ops.Barrier(publish=plan.matrix.reads_lds))]

    first = {counter: bounds.start if plan.chain else bounds.stop - 1, filled: bounds.start % stages}
    opening = [_at(graph, list(map(graph.clone, copies + loads + stores)), bounds.start < bounds.stop, first)]
    for tag in () if plan.chain else loads + copies:
        along = (d for d in c.strides(graph.mapper.one(tag, "source")) if c.axis(d) == c.axis(counter))
        graph.connect(tag, inside=[d for d in along if not c.edited([d])])
    opening += [later(list(map(graph.clone, copies)), bounds.start + turn) for turn in range(1, stages - 1) if copies]
    carries = carries and all(_goes_only_to(graph, tag, stores) for tag in loads)
    handovers = [x for tag in loads if carries for x in _carry_to_stores(graph, tag, stores)]
    second = [later(list(map(graph.clone, loads)), bounds.start + 1)] if carries else []
    control.insert_before(loop, *opening, *arrival(*second))

    fetches = later(loads, k + 1 + carries), later(copies, k + stages - 1)
    filling = later(handovers + stores, k + 1)
    control.insert_before(graph.body(loop)[0], *fetches[carries:])
    if stages == 1:
        control.append(loop, graph.add(ops.Barrier()), filling)
    elif isinstance(control[last := graph.body(loop)[-1]], ops.Wait):  # so that it overlaps with the multiplies
        control.insert_before(last, filling)
    else:
        control.append(loop, filling)
    control.append(loop, *arrival(*fetches[:carries]))
    # With K = 0 the loop has no turn, and with spare stages some empty copies are still on their way.
    control.insert_after(loop, *[graph.add(ops.Wait("load")) for _ in copies[:1]], graph.add(ops.Barrier()))
