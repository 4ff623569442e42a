"""Keep f32 precision where the matrix unit sums in fewer bits: it sums one tile of K, and plain adds do the rest.

    Multiply(sum)     becomes     for each block: { Multiply(part), from zero; Wait; sum += part }

The blocks take turns with the registers of one instruction's result. Scales of long blocks are applied to the parts.
"""

from dataclasses import replace
from functools import reduce
from operator import mul

from tileroller.expr import apply, convert
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.numerics.types import f32
from tileroller.passes.queries import product_loops
from tileroller.plan.plan import Plan


def promote_sums(graph: KernelGraph, plan: Plan) -> None:
    if not plan.promotes:
        return
    c, control = graph.coordinates, graph.control
    for loop in product_loops(graph):
        for wait in list(control.descendants(loop, ops.Wait)):
            if control.get(wait, ops.Wait).queue == "multiply":
                graph.remove(wait)
        for tag in list(control.descendants(loop, ops.Multiply)):
            total = graph.mapper.one(tag, "dest")
            shared = {digit for role in ("lhs", "rhs") for digit in c.registers(graph.mapper.one(tag, role))}
            blocks = [digit for digit in c.registers(total) if digit in shared and c.kind(digit) is Kind.BLOCK]
            part = c.tile(replace(c.get(total, MacroTile), name="part of the sum"), c.shape(total))
            c.set_registers(part, [digit for digit in c.registers(total) if digit not in blocks])
            roles = ("lhs_scale", "rhs_scale") if plan.scales_sums else ()
            scales = [convert(c.value(x), f32) for role in roles for x in graph.mapper.all(tag, role)]
            added = c.value(total) + c.value(part)
            if scales:
                added = apply("fma", c.value(part), reduce(mul, scales), c.value(total))
            afresh = replace(control.get(tag, ops.Multiply), accumulates=False)
            graph.replace(tag, afresh, dest=part, **dict.fromkeys(roles, ()))
            control.wrap(inner := graph.add(ops.Block()), tag)
            waits = [graph.add(ops.Wait("multiply"))] if plan.matrix.reads_lds else []
            control.append(inner, *waits, graph.add(ops.Assign(added), dest=total))
            for digit in blocks:
                control.wrap(graph.add(ops.Unroll(), counter=digit), inner)
