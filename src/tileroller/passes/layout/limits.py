"""Limits on one turn of a K loop, which is unrolled whole.

Past them a loop outgrows the registers or the instruction cache, and finding that out would take many seconds.
"""

from tileroller.errors import Unfit
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import is_inner, product_loops, staging_stores, vector_length
from tileroller.plan.plan import Plan

MOST_MULTIPLIES = 4096  # instructions
MOST_STAGED = 256  # values that a lane takes through its registers into LDS


def check_turns(graph: KernelGraph, plan: Plan) -> None:
    """Once the tiles are shared out among lanes."""
    staged = [store for store, path in staging_stores(graph, plan).items() if path == "registers"]
    for loop in product_loops(graph):
        products = sum(not is_inner(graph, x) for x in graph.control.descendants(loop, ops.Multiply))
        multiplies = products * _instructions(plan)
        values = sum(_values(graph, tag) for tag in graph.control.descendants(loop, ops.StoreTile) if tag in staged)
        for count, most, what in ((multiplies, MOST_MULTIPLIES, "multiplies"), (values, MOST_STAGED, "values to load")):
            if count > most:
                raise Unfit(
                    f"tile {plan.tile} on waves {plan.waves} gives a lane {count} {what} for each tile of K, and the "
                    f"limit is {most}; use a smaller tile or more waves"
                )


def _instructions(plan: Plan) -> int:
    """For one product. An outer product takes one for each of a lane's results."""
    count = plan.matrix.result.per_thread if plan.matrix.is_outer_product else 1
    for axis in "mnk":
        count *= plan.extent(axis) // (plan.instruction_extent(axis) * plan.waves_along(axis))
    return count


def _values(graph: KernelGraph, store: Tag) -> int:
    """Whole words, but single elements where each is converted or is loaded alone."""
    c, tile = graph.coordinates, graph.mapper.one(store, "source")
    dtype, elements, writer = c.get(tile, MacroTile).dtype, c.count(c.registers(tile)), graph.writers(tile)[0]
    if c.get(tile, MacroTile).block > 1:
        return 0
    if not isinstance(graph.control[writer], ops.LoadTile):
        return elements
    return max(elements * dtype.bits // 32, elements // vector_length(graph, graph.mapper.one(writer, "source")))
