"""The derivative of each operator. Where one is not defined, it is what PyTorch gives."""

import math
from collections.abc import Callable, Iterator

from tileroller.expr import Expr, apply, convert, equal, select, subexpressions
from tileroller.expr.algebra import READ
from tileroller.numerics.types import DType, f32, working_type
from tileroller.program.gradients.adjoint import Adjoint, added

_CUBIC, _TANH_SCALE = 0.044715, math.sqrt(2 / math.pi)


def _sign(a: Expr) -> Expr:
    return select(a > 0, 1, select(a < 0, -1, a * 0))


def _silu(a: Expr) -> Expr:
    s = apply("sigmoid", a)
    return s * (1 + a * (1 - s))


def _gelu(a: Expr) -> Expr:
    return 0.5 + 0.5 * apply("erf", a * math.sqrt(0.5)) + a * apply("exp", a * a * -0.5) * math.sqrt(0.5 / math.pi)


def _gelu_by_tanh(a: Expr) -> Expr:
    s = apply("sigmoid", a * (2 * _TANH_SCALE + 2 * _TANH_SCALE * _CUBIC * (a * a)))
    slope = s * (1 - s)  # where it is 0, the cube may be infinite
    return s + select(equal(slope, 0), 0, slope * a * (2 * _TANH_SCALE + 6 * _TANH_SCALE * _CUBIC * (a * a)))


def _halved_at_a_tie(g: Expr, a: Expr, b: Expr) -> Expr:
    return select(equal(a, b), g * 0.5, g)


# From the gradient g of y = op(a, b, ...), that of each argument. An operator that is not here passes none on.
RULES: dict[str, tuple[Callable[..., Expr] | None, ...]] = {
    "add": (lambda g, y, a, b: g, lambda g, y, a, b: g),
    "sub": (lambda g, y, a, b: g, lambda g, y, a, b: -g),
    "mul": (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    "div": (lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y) / b),
    "mod": (lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b)),
    "fma": (lambda g, y, a, b, c: g * b, lambda g, y, a, b, c: g * a, lambda g, y, a, b, c: g),
    "neg": (lambda g, y, a: -g,),
    "abs": (lambda g, y, a: g * _sign(a),),
    "max": (lambda g, y, a, b: _halved_at_a_tie(g, a, b),) * 2,
    "min": (lambda g, y, a, b: _halved_at_a_tie(g, a, b),) * 2,
    "select": (None, lambda g, *_: g, lambda g, *_: g),
    "exp": (lambda g, y, a: g * y,),
    "power_of_two": (lambda g, y, a: g * y * math.log(2),),
    "log": (lambda g, y, a: g / a,),
    "binary_log": (lambda g, y, a: g / (a * math.log(2)),),
    "log1p": (lambda g, y, a: g / (1 + a),),
    "power": (
        lambda g, y, a, b: select(equal(b, 0), 0, g * b * apply("power", a, b - 1)),
        lambda g, y, a, b: select(equal(a, 0) & (b >= 0), 0, g * y * apply("log", a)),
    ),
    "square_root": (lambda g, y, a: g / (2 * y),),
    "reciprocal_square_root": (lambda g, y, a: g * y * y * y * -0.5,),
    "sin": (lambda g, y, a: g * apply("cos", a),),
    "cos": (lambda g, y, a: -g * apply("sin", a),),
    "erf": (lambda g, y, a: g * apply("exp", -a * a) * (2 / math.sqrt(math.pi)),),
    "tanh": (lambda g, y, a: g * (1 - y * y),),
    "sigmoid": (lambda g, y, a: g * (y * (1 - y)),),
    "silu": (lambda g, y, a: g * _silu(a),),
    "gelu": (lambda g, y, a: g * _gelu(a),),
    "gelu_by_tanh": (lambda g, y, a: g * _gelu_by_tanh(a),),
    # A rounding passes its gradient on.
    "convert": (lambda g, y, a: g,),
    "narrowed": (lambda g, y, a: g,),
    "stochastic": (lambda g, y, a, word: g, None),
    "scaled": (lambda g, y, code, scale, *zero: g * scale, None, None),
    "asserted": (lambda g, y, a, condition: g, None),
}
# Where each argument counts at all.
CHOSEN: dict[str, Callable[..., tuple[Expr | None, ...]]] = {
    "select": lambda condition, a, b: (None, condition, ~condition),
    "max": lambda a, b: (~(a < b), ~(b < a)),
    "min": lambda a, b: (~(b < a), ~(a < b)),
}


def gradient_type(dtype: DType) -> DType:
    """Integers have one only as the codes of quantised values."""
    return working_type(dtype) if dtype.is_float else f32


def active_nodes(formula: Expr, is_active: Callable[[Expr], bool]) -> dict[Expr, None]:
    """Those that have a derivative by the reads that are active, arguments first."""
    found: dict[Expr, None] = {}
    for x in subexpressions([formula]):
        pairs = zip(x.args, RULES.get(x.op, ()), strict=False)
        if is_active(x) if x.op == READ else x.dtype.is_float and any(rule and arg in found for arg, rule in pairs):
            found[x] = None
    return found


def to_reads(formula: Expr, adjoint: Adjoint, is_active: Callable[[Expr], bool]) -> Iterator[tuple[Expr, Adjoint]]:
    """From the adjoint of a formula, those of the reads in it."""
    active, waiting = active_nodes(formula, is_active), {formula: [adjoint]}
    for x in reversed(active):
        if x not in waiting:
            continue
        own = added(waiting.pop(x))
        if x.op == READ:
            yield x, own.where(x.args[0])
            continue
        chosen = CHOSEN[x.op](*x.args) if x.op in CHOSEN else [None] * len(x.args)
        for arg, rule, condition in zip(x.args, RULES[x.op], chosen, strict=False):
            if rule and arg in active:
                wide = (
                    convert(each, working_type(each.dtype)) if each.dtype.is_float else each for each in (x, *x.args)
                )
                sent = Adjoint(convert(rule(own.value, *wide), gradient_type(arg.dtype)), own.mask)
                waiting.setdefault(arg, []).append(sent if condition is None else sent.where(condition))
