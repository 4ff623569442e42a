"""Turn operands that the instruction cannot take into ones that it can, in registers.

    Multiply(a, scale)     becomes     a' = decode(a, scale); Multiply(a')

That happens on the way into LDS, once for all waves. But an operand that a fast instruction takes from registers
goes through LDS as it is, by the copy engine, and is decoded on the way out.
"""

from tileroller.expr import ZERO, Expr, apply, apply_scale, bitcast, const, convert, equal, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import MacroTile, Space
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import bf16, e8m0, u32
from tileroller.plan.plan import Plan
from tileroller.targets import Capability

_ONE, _NAN = 127, 255  # as scales


def decode_operands(graph: KernelGraph, plan: Plan) -> None:
    for role in ("lhs", "rhs"):
        if plan.instruction is not None and not (role == "lhs" and plan.matrix.decodes_late):
            _decode(graph, plan, role)


def decode_fragments(graph: KernelGraph, plan: Plan) -> None:
    if plan.instruction is not None and plan.matrix.decodes_late:
        _decode(graph, plan, "lhs")
        multiplies = () if plan.chain else graph.control.find(ops.Multiply)
        for tile in dict.fromkeys(graph.mapper.one(tag, "lhs") for tag in multiplies):
            _defer_large_scales(graph, tile)


def _defer_large_scales(graph: KernelGraph, tile: Tag) -> None:
    """A scale up to 1 can absorb the factor that turns a code's bits into its value, which saves a multiplication.

    Weights seldom have others. So a scale's top bit is applied in a second step, as exact, which waves branch over.
    """
    c, decode = graph.coordinates, graph.writers(tile)[0]
    value = operation.value if isinstance(operation := graph.control[decode], ops.Assign) else ZERO
    if value.dtype is not bf16 or value.op != "convert" or value.args[0].op != "scaled":
        return
    code, scale, *_ = value.args[0].args
    if scale.dtype is not e8m0 or not code.dtype.is_float or code.dtype.bits >= 8:
        return
    byte, value = bitcast(scale, u32), c.value(tile)
    is_large = apply("ne", byte & 0x80, 0)
    root = bitcast(select(equal(byte, _NAN), byte, select(is_large, const(_ONE + 64, u32), _ONE)), e8m0)
    c.update(tile, space=Space.CARRIED)
    graph.replace(decode, ops.Assign(convert(apply_scale(code, bitcast(byte & 0x7F, e8m0)), bf16)))
    for _ in range(2):  # no scale is as large as 2^128
        value = convert(apply_scale(value, root), bf16)
    graph.control.insert_after(decode, graph.add(ops.Assign(value, is_large), dest=tile))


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
