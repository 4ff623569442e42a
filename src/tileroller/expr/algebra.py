"""Building expressions: type checks, constant folding and identities."""

import numpy as np

from tileroller.expr import bits, indices
from tileroller.expr.node import FALSE, ONE, TRUE, Expr, Operand, Stage, as_expr, const, node
from tileroller.expr.semantics import OPERATORS, compute, typed
from tileroller.numerics.types import DType, boolean, f32, index

COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
READ = "read"  # an element of an array of a program


def apply(op: str, *operands: Operand) -> Expr:
    """`op` on operands of one type. Python numbers take the type of the expressions beside them."""
    dtype = next((x.dtype for x in operands if isinstance(x, Expr)), index)
    args = tuple([as_expr(x, dtype) for x in operands])
    for arg in args:
        if arg.dtype is not dtype:
            raise TypeError(f"{op} of {dtype} and {arg.dtype}: convert one of them")
    if dtype is index:
        return _on_indices(op, *args)
    simpler = _identity(op, *args) if len(args) == 2 and not dtype.is_float else None
    return _folded(op, args, boolean if op in COMPARISONS else dtype) if simpler is None else simpler


def _on_indices(op: str, a: Expr, b: Expr = ONE) -> Expr:
    match op:
        case "add":
            return indices.total([(a, 1), (b, 1)])
        case "sub":
            return indices.total([(a, 1), (b, -1)])
        case "neg":
            return indices.total([(a, -1)])
        case "mul":
            return indices.multiply(a, b)
        case "floordiv":
            return indices.floor_divide(a, b)
        case "mod":
            return indices.modulo(a, b)
        case "xor":
            return indices.exclusive_or(a, b)
        case "and":
            return bits.common(a, b)
        case "or":
            return bits.either(a, b)
        case "not":
            return -1 - a
        case "shl":
            return indices.multiply(a, bits.power_of_two(b))
        case "shr":
            return indices.floor_divide(a, bits.power_of_two(b))
        case "abs":
            return indices.extreme("max", a, -a)
        case "lt" | "le":
            return indices.is_negative(indices.total([(a, 1), (b, -1)], -(op == "le")))
        case "eq":
            return indices.is_zero(a - b)
        case "ne":
            return ~indices.is_zero(a - b)
        case "min" | "max":
            return indices.extreme(op, a, b)
        case "uniform":
            return a if a.stage <= Stage.UNIFORM else node(op, (a,), index, None, a.lo, a.hi, a.multiple, Stage.UNIFORM)
    raise TypeError(f"indices have no operator {op}")


def _identity(op: str, a: Expr, b: Expr) -> Expr | None:
    """Rules for integers and truth values. Floats have none that hold for NaN and signed zeros."""
    if a.op == "const" and op in ("add", "mul", "and", "or", "xor"):
        a, b = b, a
    if b.op != "const":
        return a if a is b and op in ("and", "or") else None
    if b.value == 0 and op in ("add", "sub", "or", "xor", "shl", "shr"):
        return a
    if b.value == 0 and op in ("mul", "mulhi", "and"):
        return b
    if (b is TRUE and op == "and") or (b.value == 1 and op == "mul"):
        return a
    return b if b is TRUE and op == "or" else None


def _folded(op: str, args: tuple[Expr, ...], dtype: DType) -> Expr:
    if op in OPERATORS and all(arg.op == "const" for arg in args):
        with np.errstate(all="ignore"):
            return const(compute(op, dtype, [typed(arg.value, arg.dtype) for arg in args]), dtype)
    return node(op, args, dtype)


def select(condition: Expr, if_true: Operand, if_false: Operand) -> Expr:
    dtype = next((x.dtype for x in (if_true, if_false) if isinstance(x, Expr)), index)
    a, b = as_expr(if_true, dtype), as_expr(if_false, dtype)
    if condition.dtype is not boolean or a.dtype is not b.dtype:
        raise TypeError(
            f"select needs a condition and two values of one type, not {condition.dtype}, {a.dtype}, {b.dtype}"
        )
    if condition is TRUE or condition is FALSE or a is b:
        return b if condition is FALSE else a
    if dtype is boolean:
        return (condition & a) | (~condition & b)
    return indices.choose(condition, a, b) if dtype is index else node("select", (condition, a, b), dtype)


def convert(x: Expr, dtype: DType) -> Expr:
    """The nearest `dtype` to `x`. Integers wrap; floats become integers by truncating and saturating."""
    if x.dtype is dtype:
        return x
    if dtype is boolean:
        return apply("ne", x, 0)
    if x.dtype is boolean:
        return select(x, const(1, dtype), 0)
    if dtype is index and x.op != "const":
        limits = np.iinfo(x.dtype.numpy)
        return node("convert", (x,), index, None, int(limits.min), int(limits.max))
    is_wider = x.dtype.bits > max(dtype.bits, 16) and x.dtype.is_float == dtype.is_float
    if x.op == "convert" and x.args[0].dtype is dtype and is_wider:
        return x.args[0]
    return _folded("convert", (x,), dtype)


def bitcast(x: Expr, dtype: DType) -> Expr:
    """The bits of `x` read as a `dtype`, cut off or padded with zeros at the top."""
    if x.op == "bitcast" and x.dtype.bits >= min(dtype.bits, x.args[0].dtype.bits):
        x = x.args[0]
    if x.dtype is dtype:
        return x
    folded = _folded("bitcast", (x,), dtype)
    # A constant cannot keep the payload of a NaN.
    return node("bitcast", (x,), dtype) if folded.op == "const" and folded.value != folded.value else folded


def apply_scale(code: Expr, scale: Expr, *zero: Expr) -> Expr:
    """What a quantized array's code stands for, as an f32: (code - zero) · scale."""
    return node("scaled", (code, scale, *zero), f32)


def equal(a: Operand, b: Operand) -> Expr:
    return apply("eq", a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    return apply("max", a, b)


def ceil_div(a: Operand, b: Operand) -> Expr:
    return (as_expr(a) + b - 1) // b


def rebuild(old: Expr, args: tuple[Expr, ...]) -> Expr:
    """`old` with other arguments, simplified anew."""
    match old.op:
        case "sum":
            return indices.total(zip(args, old.value, strict=False), old.value[-1])
        case "assume":
            return indices.assume(args[0], old.lo, old.hi)
        case "scaled":
            return apply_scale(*args)
        case "read" | "draw":  # even at a constant place, the host cannot know it
            return node(old.op, args, old.dtype, old.value, stage=Stage.LANE)
        case "select":
            return select(*args)
        case "convert":
            return convert(args[0], old.dtype)
        case "bitcast":
            return bitcast(args[0], old.dtype)
    return apply(old.op, *args) if old.op in OPERATORS else node(old.op, args, old.dtype, old.value)
