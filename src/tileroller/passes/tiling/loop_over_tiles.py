"""A persistent grid: each of W workgroups takes every W-th tile.

body(tile)     becomes     for tile in workgroup, workgroup + W, ...: body(tile)
"""

from tileroller.expr import Expr, Stage, assume, ceil_div, maximum, minimum, variable
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import Plan

# The schedule's number of workgroups or, failing that, as many as the device holds at once.
WORKGROUPS = variable("workgroups", stage=Stage.LAUNCH, lo=1, hi=2**20)


def loop_over_tiles(graph: KernelGraph, plan: Plan) -> None:
    if not plan.persistent:
        return
    c, tile = graph.coordinates, graph.mapper.one(graph.kernel, "grid")
    most = maximum(WORKGROUPS // plan.cluster, 1)
    count = most if plan.fixed_grid else _balanced(c.size(tile), most)
    is_uneven = plan.has_groups or (plan.chain and plan.chain.is_uneven)
    if is_uneven and not plan.fixed_grid:  # `balance` counts on all of them, and groups may need them
        count = minimum(maximum(c.at_most(c.size(tile)), 1), most)
    if plan.least_turns:
        turns = c.size(graph.mapper.one(product_loops(graph)[0], "counter"))
        wanted = minimum(c.size(tile), most) * minimum(maximum(turns // plan.least_turns, 1), most)
        count = assume(minimum(maximum(wanted, 1), most), 1, WORKGROUPS.hi)
    workgroup = c.dimension(Kind.TILE_NUMBER, count, "first tile")
    graph.control.wrap(graph.add(ops.ForLoop(c.value(workgroup), c.size(tile), count), counter=tile), *work(graph))
    graph.connect(graph.kernel, grid=workgroup)


def work(graph: KernelGraph) -> list[Tag]:
    """The kernel's body, apart from the assertions that the host checks, and from any counting of its tiles."""
    writers = (tag for count in graph.mapper.all(graph.kernel, "row_tiles") for tag in graph.writers(count))
    counting = {graph.control.ancestors(tag)[0] for tag in writers}
    operations = ((tag, graph.control[tag]) for tag in graph.body() if tag not in counting)
    return [tag for tag, op in operations if not (isinstance(op, ops.Assert) and op.condition.stage <= Stage.LAUNCH)]


def _balanced(tiles: Expr, most: Expr) -> Expr:
    """The fewest workgroups that need no more rounds. The rest of the chip idles, and leaves them its power."""
    rounds = maximum(ceil_div(tiles, most), 1)
    return assume(maximum(ceil_div(tiles, rounds), 1), 1, WORKGROUPS.hi)
