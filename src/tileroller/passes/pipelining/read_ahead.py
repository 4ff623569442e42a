"""Read each step's operands from LDS one step early, across the barrier too, so that the matrix unit never waits.

    for k: { copy; for step: { read; multiply }; Barrier }
    becomes
    read 0;  for k: { read 1; multiply 0; copy; ...; Barrier; read 0 of the next turn; multiply the last }

The copies move in among the multiplies, which hide the time that it takes to start them.
"""

from tileroller.expr import Expr, const
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Space
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import Plan


def read_ahead(graph: KernelGraph, plan: Plan) -> None:
    if plan.instruction is None or plan.chain or plan.matrix.reads_lds or plan.matrix.is_outer_product:
        return
    if not plan.target.reads_fragments(16):  # elsewhere our own scheduler moves the reads
        return
    for loop in product_loops(graph):
        unroll = next(tag for tag in graph.body(loop) if isinstance(graph.control[tag], ops.Unroll))
        if graph.coordinates.count(graph.mapper.all(unroll, "counter")) > 1:
            _shift(graph, plan, loop, unroll)


def _shift(graph: KernelGraph, plan: Plan, loop: Tag, unroll: Tag) -> None:
    c, control = graph.coordinates, graph.control
    step, counter = graph.mapper.one(unroll, "counter"), graph.mapper.one(loop, "counter")
    reads = [tag for tag in graph.body(unroll) if isinstance(control[tag], ops.LoadTile)]
    multiplies, last = [tag for tag in graph.body(unroll) if tag not in reads], c.count([step]) - 1
    for tag in reads:
        c.update(graph.mapper.one(tag, "dest"), space=Space.CARRIED)

    def at(operations: list[Tag], number: int, turn: Expr | None = None) -> Tag:
        values = {step: const(number)} | ({} if turn is None else {counter: turn})
        return graph.add(ops.SetCoordinate(tuple(values.values())), *map(graph.clone, operations), bound=values)

    earlier = graph.body(loop)[: graph.body(loop).index(unroll)]
    copying = [tag for tag in earlier if plan.stages > 2 and any(True for _ in control.descendants(tag, ops.CopyTile))]
    control.insert_before(loop, at(reads, 0, control.get(loop, ops.ForLoop).start))
    for number in range(last):
        control.insert_before(unroll, at(reads, number + 1), at(multiplies, number), *copying * (number == 0))
    control.append(loop, at(reads, 0, c.value(counter) + 1), at(multiplies, last))
    graph.remove(unroll)
