"""Where a group of rows ends before a wave's share of the tile begins, that wave only keeps up with the ring.

for k: { Await; Multiply; Arrive }     becomes     if it has rows: the same;  else: for k: { Await; Arrive }
"""

from tileroller.expr import ZERO, substitute
from tileroller.graph import operations as ops
from tileroller.graph.control import Link
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops, result_tile
from tileroller.plan.plan import Plan


def skip_idle_waves(graph: KernelGraph, plan: Plan) -> None:
    if not (plan.has_groups and plan.uses_engine) or plan.waves_along("m") == 1 or plan.matrix.decodes_late:
        return
    c, control = graph.coordinates, graph.control
    first_row, end = map(c.value, graph.mapper.all(graph.kernel, "group"))
    result = result_tile(graph)
    in_wave = map(c.value, (*c.registers(result), graph.mapper.one(graph.kernel, "lane")))
    has_rows = first_row + substitute(Indexer(c).index(c.along(result)["m"]), dict.fromkeys(in_wave, ZERO)) < end
    for loop in product_loops(graph):
        if any(True for _ in control.descendants(loop, ops.LoadTile)):
            continue
        idle = graph.clone(loop)
        for tag in [tag for tag in graph.body(idle) if isinstance(control[tag], ops.Multiply | ops.Wait | ops.Unroll)]:
            graph.remove(tag)
        waits = [tag for tag in control.successors(loop) if isinstance(control[tag], ops.Wait)]
        control.wrap(choice := graph.add(ops.Conditional(has_rows, only_saves_work=True)), loop, *waits)
        control.append(choice, idle, link=Link.ELSE)
