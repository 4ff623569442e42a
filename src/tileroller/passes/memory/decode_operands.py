"""Turn operands that the instruction cannot take into ones that it can, in registers.

    Multiply(a, scale)     becomes     a' = decode(a, scale); Multiply(a')

That happens on the way into LDS, once for all waves. But an operand that a fast instruction takes from registers
goes through LDS as it is, by the copy engine, and is decoded on the way out.
"""

from tileroller.expr import Expr, apply, apply_scale, convert
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.plan.plan import Plan
from tileroller.targets import Capability


def decode_operands(graph: KernelGraph, plan: Plan) -> None:
    for role in ("lhs", "rhs"):
        if plan.instruction is not None and not (role == "lhs" and plan.matrix.decodes_late):
            _decode(graph, plan, role)


def decode_fragments(graph: KernelGraph, plan: Plan) -> None:
    if plan.instruction is not None and plan.matrix.decodes_late:
        _decode(graph, plan, "lhs")


def _decode(graph: KernelGraph, plan: Plan, role: str) -> None:
    c, wanted = graph.coordinates, plan.matrix.inputs[role == "rhs"]
    needs_tf32 = plan.uses_tf32 and not plan.uses_engine  # which rounds by itself
    decoded: dict[tuple[Tag, ...], Tag] = {}
    for tag in list(graph.control.descendants(graph.kernel, ops.Multiply)):
        tile, scales = graph.mapper.one(tag, role), graph.mapper.all(tag, f"{role}_scale")
        if c.get(tile, MacroTile).dtype is wanted and not needs_tf32:
            continue
        if (tile, *scales) not in decoded:
            value = apply_scale(*map(c.value, (tile, *scales))) if scales else c.value(tile)
            decoded[tile, *scales] = c.tile(MacroTile(c[tile].name, wanted), c.shape(tile))
            value = convert(value, wanted)
            decode = graph.add(ops.Assign(_for_tf32(value, plan) if needs_tf32 else value), dest=decoded[tile, *scales])
            multiplies = graph.control.descendants(graph.control.ancestors(tag)[0], ops.Multiply)
            if plan.chain:  # its operands are made at different times
                graph.control.insert_after(graph.writers(tile)[0], decode)
            else:
                graph.control.insert_before(next(multiplies), decode)
        graph.connect(tag, **{role: (decoded[tile, *scales],), f"{role}_scale": ()})


def _for_tf32(value: Expr, plan: Plan) -> Expr:
    """The matrix unit ignores 13 low bits, so a NaN whose payload is all there would be an infinity to it.

    Rounding gives a NaN that it sees. So does any arithmetic, which sets the top bit of a NaN's mantissa.
    """
    return apply("tf32", value) if plan.target.has(Capability.TF32_ROUNDING) else value * 1
