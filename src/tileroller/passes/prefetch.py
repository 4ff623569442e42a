"""Pipeline each K loop that fills LDS through registers: the next tile is fetched while this one is multiplied.

    for k: { load k; store; multiply }     becomes     load the last tile
                                                       for k: { store; Barrier; load k, unless the last; multiply }

Only the last tile can overhang K. Taking it first leaves no test of K in the loop.
"""

from dataclasses import replace

from tileroller.expr import ceil_div
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, Space
from tileroller.graph.edges import Flatten
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.plan import Plan
from tileroller.passes.queries import product_loops
from tileroller.passes.rings import make_ring


def prefetch(graph: KernelGraph, plan: Plan) -> None:
    if plan.load != "registers":
        return
    c, control = graph.coordinates, graph.control
    for loop in product_loops(graph):
        bounds, counter = control.get(loop, ops.ForLoop), graph.mapper.one(loop, "counter")
        stores = list(control.descendants(loop, ops.StoreTile))
        loads = [
            tag for tag in control.descendants(loop, ops.LoadTile) if not c.is_lds(graph.mapper.one(tag, "source"))
        ]

        first_loads = [graph.clone(tag) for tag in loads]
        control.insert_before(loop, graph.add(ops.SetCoordinate((bounds.stop - 1,)), *first_loads, bound=counter))
        for first, tag in zip(first_loads, loads, strict=True):
            load = control.get(tag, ops.LoadTile)
            graph.replace(first, replace(load, guard=load.guard & (bounds.start < bounds.stop)))
            guard = load.guard & (c.value(counter) + 1 < bounds.stop)
            graph.replace(tag, replace(load, guard=guard), inside=_along(graph, tag, c.axis(counter)))
            c.update(graph.mapper.one(tag, "dest"), space=Space.CARRIED)

        control.insert_after(stores[-1], graph.add(ops.Barrier(publish=plan.matrix.reads_lds)), *loads)
        if plan.stages == 1:  # with more, the one barrier of the turn between keeps writers off the readers
            control.insert_before(graph.body(loop)[0], graph.add(ops.Barrier()))
        control.insert_after(loop, graph.add(ops.Barrier()))

        lap = c.dimension(Kind.LINEAR, ceil_div(c.size(counter), plan.stages), "lap")
        stage = c.dimension(Kind.LINEAR, plan.stages, "stage")
        c.define((lap, stage), Flatten(), counter)
        for store in stores:
            make_ring(c, graph.writes(store)[0], stage)


def _along(graph: KernelGraph, load: Tag, axis: str | None) -> list[Tag]:
    c = graph.coordinates
    return [tag for tag in c.strides(graph.mapper.one(load, "source")) if c.axis(tag) == axis]
