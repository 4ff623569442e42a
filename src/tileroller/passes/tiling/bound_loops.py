"""Leave out the turns that a mask hides, and take first those that it cuts through.

    tiles along k:    hidden | cut | whole | cut | hidden
    turns:                     2 3 | 4 5 6 | 0 1

So the tiles are only rotated, and the turns that need no test come last, in one run.
"""

from functools import partial

from tileroller.expr import ZERO, Expr, assume, ceil_div, maximum, minimum, select, substitute, variable
from tileroller.expr.intervals import Solver
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.tiling.counters import counter_before
from tileroller.plan.nest import is_batch
from tileroller.plan.plan import Plan


def bound_loops(graph: KernelGraph, plan: Plan) -> None:
    for tag in graph.control.find(ops.Mask):
        if _is_as_built(graph, loop := graph.control.ancestors(tag)[0], tag):
            _bound(graph, plan, loop, tag)
        graph.remove(tag)


def _is_as_built(graph: KernelGraph, loop: Tag, mask: Tag) -> bool:
    """If a user's pass has changed which elements a turn has, all turns run, with their masks."""
    c, bounds = graph.coordinates, graph.control.get(loop, ops.ForLoop)
    edited = c.edited(graph.mapper.one(mask, role) for role in ("row", "column"))
    is_whole = bounds.start is ZERO and bounds.stop is c.size(graph.mapper.one(loop, "counter"))
    return is_whole and set(edited) <= set(c.reachable(graph.mapper.all(graph.kernel, "tiles")))


def _bound(graph: KernelGraph, plan: Plan, loop: Tag, tag: Tag) -> None:
    c, control, number = graph.coordinates, graph.control, graph.mapper.one(loop, "counter")
    row, column = (graph.mapper.one(tag, role) for role in ("row", "column"))
    mask, tiles = control.get(tag, ops.Mask), c.size(number)
    step = 1 if is_batch(str(c.axis(number))) else plan.extent("k")

    kept = partial(counter_before, graph, loop, tiles.hi)
    first_row = c.value(graph.mapper.all(graph.kernel, "tiles")[-2]) * plan.extent("m")
    last_row = minimum(first_row + plan.extent("m"), c.size(row)) - 1
    names = {row: variable("row"), column: variable("column")}
    solver = Solver(names[column], c.size(column), names[row], first_row, last_row)

    def named(condition: Expr) -> Expr:
        return substitute(condition, {var: names[var.value] for var in condition.variables if var.value in names})

    needed = solver.solve(named(mask.needed), surely=False)
    start = kept("first tile", needed.start // step)
    stop = kept("end of tiles", select(needed.start < needed.stop, ceil_div(needed.stop, step), start))
    turn = c.dimension(Kind.LOOP, tiles, "turn", c.axis(number))
    graph.replace(loop, ops.ForLoop(ZERO, assume(stop - start, 0, tiles.hi)), counter=turn)
    # Which turns are plain depends on the other rows, and those round in another way.
    if plan.is_batch_invariant or not graph.mapper.all(tag, "plain"):
        c.define_as(number, start + c.value(turn))
        return

    whole = solver.solve(named(mask.unmasked), surely=True)
    first, last = maximum(ceil_div(whole.start, step), start), minimum(whole.stop // step, stop)
    after = kept("tiles after the whole ones", select(first < last, stop - last, 0))
    first_plain = kept("first plain turn", stop - start - maximum(last - first, 0))
    c.define_as(number, select(c.value(turn) < after, stop, start) + c.value(turn) - after)
    graph.connect(loop, plain=graph.mapper.one(tag, "plain"), first_plain=first_plain.value)
