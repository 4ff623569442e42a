"""Keep the next kernel from starting early, where the places of workgroups matter more than the head start.

An idle GPU puts consecutive workgroups side by side, and there their requests for a shared operand merge. Those of a
kernel that starts early go wherever one has ended. With small tiles and a long K that costs up to a fifth of the time.
Clusters are dealt round the chip either way. A kernel cannot see the next one, and expects one like itself.
"""

from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import LARGEST_NEIGHBOURLY_AREA, SHORT_K, Plan


def keep_neighbours(graph: KernelGraph, plan: Plan) -> None:
    is_large = plan.extent("m") * plan.extent("n") > LARGEST_NEIGHBOURLY_AREA
    if not plan.uses_engine or plan.cluster > 1 or plan.chain or plan.has_groups or is_large:
        return
    c = graph.coordinates
    *_, m_tiles, n_tiles = map(c.size, graph.mapper.all(graph.kernel, "tiles"))
    steps = c.size(graph.mapper.one(product_loops(graph)[0], "counter"))
    holds = (m_tiles > 1) & (n_tiles > 1) & (steps > SHORT_K // plan.extent("k"))
    graph.control.update(graph.kernel, holds_next=holds)
