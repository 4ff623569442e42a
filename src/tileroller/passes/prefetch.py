"""Pipeline each K loop in which the waves fetch their own operands: later tiles arrive while this one is multiplied.

    for k: { load k; store; multiply }     becomes     load the last tile
                                                       for k: { store; Barrier; load k, unless the last; multiply }

Only the last tile can overhang K. Taking it first leaves no test of K in the loop. Loads straight into LDS run as
many turns ahead as there are spare stages.
"""

from dataclasses import replace

from tileroller.expr import TRUE, Expr, ceil_div
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, Space
from tileroller.graph.edges import Flatten
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.plan import Plan
from tileroller.passes.queries import product_loops
from tileroller.passes.rings import make_ring


def prefetch(graph: KernelGraph, plan: Plan) -> None:
    for loop in product_loops(graph):
        c, control = graph.coordinates, graph.control
        loads = [
            tag for tag in control.descendants(loop, ops.LoadTile) if not c.is_lds(graph.mapper.one(tag, "source"))
        ]
        handovers = [handover for tag in loads if (handover := _carry(graph, loop, tag)) is not None]
        if plan.uses_engine:
            _one_ahead(graph, loop, loads, handovers)
        else:
            _rotate(graph, plan, loop, loads, handovers)


def _carry(graph: KernelGraph, loop: Tag, load: Tag) -> Tag | None:
    """Keep a load's tile from turn to turn. If the multiplies use it, they get a copy, which this returns."""
    c, tile = graph.coordinates, graph.mapper.one(load, "dest")
    if all(graph.control.ancestors(tag)[0] == loop for tag in graph.readers(tile)):
        c.update(tile, space=Space.CARRIED)
        return None
    carried = c.tile(replace(c.get(tile, MacroTile), space=Space.CARRIED), c.shape(tile))
    c.set_registers(carried, c.registers(tile))
    graph.connect(load, dest=carried)
    return graph.add(ops.Assign(c.value(carried)), dest=tile)


def _at(graph: KernelGraph, operations: list[Tag], guard: Expr, values: dict[Tag, Expr]) -> Tag:
    """Moves the operations into a SetCoordinate. The guard is read inside it."""
    for tag in operations:
        operation = graph.control[tag]
        assert isinstance(operation, ops.LoadTile | ops.CopyTile)
        graph.replace(tag, replace(operation, guard=operation.guard & guard))
    return graph.add(ops.SetCoordinate(tuple(values.values())), *operations, bound=values)


def _one_ahead(graph: KernelGraph, loop: Tag, loads: list[Tag], handovers: list[Tag]) -> None:
    """Beside the copy engine, which takes the tiles in order. The tensors' bounds stop the last load."""
    if not loads:
        return
    counter, start = graph.mapper.one(loop, "counter"), graph.control.get(loop, ops.ForLoop).start
    graph.control.insert_before(loop, _at(graph, list(map(graph.clone, loads)), TRUE, {counter: start}))
    following = _at(graph, loads, TRUE, {counter: graph.coordinates.value(counter) + 1})
    graph.control.insert_before(graph.body(loop)[0], *handovers, following)


def _rotate(graph: KernelGraph, plan: Plan, loop: Tag, loads: list[Tag], handovers: list[Tag]) -> None:
    c, control, stages = graph.coordinates, graph.control, plan.stages
    bounds, counter = control.get(loop, ops.ForLoop), graph.mapper.one(loop, "counter")
    stores, copies = (list(control.descendants(loop, kind)) for kind in (ops.StoreTile, ops.CopyTile))
    for wait in [tag for tag in graph.body(loop) if control[tag] == ops.Wait("load")]:
        graph.remove(wait)
    k, filled = c.value(counter), c.dimension(Kind.TILE_NUMBER, stages, "stage to fill")
    lap, stage = (
        c.dimension(Kind.LINEAR, ceil_div(c.size(counter), stages), "lap"),
        c.dimension(Kind.LINEAR, stages, "stage"),
    )
    c.define((lap, stage), Flatten(), counter)
    for tag in stores + copies:
        make_ring(c, graph.writes(tag)[0], stage, {graph.mapper.one(tag, "dest"): filled} if tag in copies else {})

    def fetch(operations: list[Tag], turn: Expr) -> Tag:
        """For a turn after the first."""
        return _at(graph, operations, k + 1 < bounds.stop, {counter: turn - 1, filled: turn % stages})

    first = {counter: bounds.stop - 1, filled: bounds.start % stages}
    control.insert_before(loop, _at(graph, list(map(graph.clone, copies + loads)), bounds.start < bounds.stop, first))
    for tag in loads + copies:
        graph.connect(
            tag, inside=[d for d in c.strides(graph.mapper.one(tag, "source")) if c.axis(d) == c.axis(counter)]
        )
    for turn in range(1, stages - 1) if copies else ():
        control.insert_before(loop, fetch(list(map(graph.clone, copies)), bounds.start + turn))

    barrier = graph.add(ops.Barrier(publish=plan.matrix.reads_lds))
    control.insert_after([tag for tag in graph.body(loop) if tag in stores + copies][-1], barrier)
    control.insert_after(barrier, *handovers, fetch(loads, k + 1), fetch(copies, k + stages - 1))
    if stages == 1:  # with more, the one barrier of the turn between keeps writers off the readers
        control.insert_before(graph.body(loop)[0], graph.add(ops.Barrier()))
    control.insert_after(loop, graph.add(ops.Barrier()))
    if copies:
        control.insert_before(barrier, graph.add(ops.Wait("load", (stages - 2) * len(copies))))
        control.insert_after(loop, graph.add(ops.Wait("load")))
