"""Where a scale holds for a whole tile of K, let the lanes that have the sums load it. `promote_sums` applies it.

load scale[m, k]; Multiply(a, scale)     becomes     load scale[m], in the frame of the result, at the tile's first k
"""

from tileroller.expr import ZERO
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.plan.plan import Plan


def scale_sums(graph: KernelGraph, plan: Plan) -> None:
    c = graph.coordinates
    multiplies = graph.control.descendants(graph.kernel, ops.Multiply) if plan.scales_sums else ()
    roles = ((tag, role) for tag in multiplies for role in ("lhs_scale", "rhs_scale"))
    sums = {scale: graph.mapper.one(tag, "dest") for tag, role in roles for scale in graph.mapper.all(tag, role)}
    for scale, total in sums.items():
        (side, depth), (load,) = c.shape(scale), graph.writers(scale)
        own, first = c.along(total)[str(c.axis(side))], c.add(c[depth])
        c.define_as(first, ZERO)
        c.update(first, kind=Kind.LINEAR)
        c.redirect(graph.mapper.one(load, "source"), {side: own, depth: first})
        c.reshape(scale, [own])
