"""Turn each product into a loop over tiles of K. Products along one axis share a loop, and so their loads.

load a; load b; Contract     becomes     accumulator = 0; for k: { load a; load b; Multiply }
"""

from tileroller.expr import ZERO, const
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.plan import Plan
from tileroller.passes.tile_outputs import cut

_SWAPS = (("lhs", "rhs"), ("rhs", "lhs"))


def lower_contraction(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    by_depth: dict[str, list[Tag]] = {}
    for tag in graph.control.descendants(graph.kernel, ops.Contract):
        (depth,) = c.along(graph.mapper.one(tag, "lhs")).keys() - c.along(graph.mapper.one(tag, "dest")).keys()
        by_depth.setdefault(depth, []).append(tag)

    for depth, contractions in by_depth.items():
        counter = cut(c, depth, plan.extent(depth), Kind.LOOP)
        loop = graph.add(ops.ForLoop(ZERO, c.size(counter)), counter=counter)
        graph.control.insert_after(contractions[-1], loop)
        fills = [tag for tag in graph.body() if tag not in contractions and _writes_along(graph, tag, depth)]
        graph.control.append(loop, *fills, *contractions)
        for tag in contractions:
            roles = graph.mapper.roles[tag]
            swapped = {new + end: roles.get(old + end, ()) for old, new in _SWAPS for end in ("", "_scale")}
            graph.replace(tag, ops.Multiply(), **(swapped if plan.swapped else {}))
            accumulator = graph.mapper.one(tag, "dest")
            zero = const(0, c.get(accumulator, MacroTile).dtype)
            graph.control.insert_before(loop, graph.add(ops.Assign(zero), dest=accumulator))


def _writes_along(graph: KernelGraph, tag: Tag, axis: str) -> bool:
    c = graph.coordinates
    return any(isinstance(c[tile], MacroTile) and axis in c.along(tile) for tile in graph.writes(tag))
