"""The values of a quantized array from its parts, and what a product can take out of that formula."""

from collections.abc import Mapping

from tileroller.expr import ONE, TRUE, Expr, apply_scale, convert, equal, maximum, minimum, rewrite, select
from tileroller.numerics.types import e8m0, f32, i32, index, working_type
from tileroller.program.stages import DEPTH, Reduce, Shape, at, position, positions, reads
from tileroller.tracing.recording import current, sizes
from tileroller.tracing.value import named


def decoded(shape: Shape, parts: Mapping[str, Expr]) -> Expr:
    """`parts` has an element of each, by its role."""
    code, coding = parts[""], [parts[role] for role in ("scales", "zeros") if role in parts]
    element = apply_scale(code, *coding) if coding else convert(code, working_type(code.dtype))
    if "order" in parts:
        element = at(element, [*positions(shape)[:-1], _places(parts["order"])])
    return element * convert(parts["outer_scale"], f32) if "outer_scale" in parts else element


def _places(order: Expr) -> Expr:
    """Where each column is stored. `order` says the opposite, which is all that a product needs."""
    shape, column = order.value.shape, position(-1)
    is_here = equal(at(order, [*positions(shape)[:-1], DEPTH]), convert(column, i32))
    places = named(Reduce(shape, select(is_here, convert(DEPTH, i32), 0), "max", shape[-1]))
    current().inverses[places.value] = convert(minimum(maximum(order, 0), convert(shape[-1] - ONE, i32)), index)
    return convert(places, index)


def in_stored_order(operand: Expr, length: Expr) -> tuple[Expr, Expr] | None:
    """If a sum goes through reordered columns: the operand in the order that it has them, and the depth of each."""
    for x in reads([operand]):
        is_whole = x.value in current().inverses and sizes().resolve(x.value.length) is sizes().resolve(length)
        if not is_whole or x.args[0] is not TRUE or x.args[-1] is not DEPTH:
            continue
        without, stored = (rewrite(operand, lambda same: same, {convert(x, index): place}) for place in (ONE, DEPTH))
        if DEPTH not in without.variables:
            return stored, at(current().inverses[x.value], x.args[1:])
    return None


def without_scales_of_rows(operand: Expr) -> tuple[Expr, list[Expr]]:
    """Those that are the same for all terms of a sum, and so can be applied to that."""
    factors = []
    for inner, outer in (operand.args, operand.args[::-1]) if operand.op == "mul" else ():
        if inner.op == "scaled" and DEPTH not in outer.variables:
            operand, factors = inner, [outer]
    if operand.op == "scaled" and len(operand.args) == 2:
        code, scale = operand.args
        if scale.dtype is not e8m0 and DEPTH not in scale.variables:
            return code, [*factors, convert(scale, f32)]
    return operand, factors
