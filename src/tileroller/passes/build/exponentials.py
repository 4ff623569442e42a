"""One turn of a sum of exponentials about a pivot that a whole row shares. It takes one fma and one exp2 for a term."""

import math
from typing import NamedTuple

from tileroller.expr import FALSE, TRUE, Expr, apply, const, maximum, select
from tileroller.expr.functions.exponentials import LOG2_E
from tileroller.numerics.types import f32
from tileroller.plan.masks import is_uniform
from tileroller.program.rewrites import with_one_factor

_COARSE = 2.0**20  # from here on an offset's error is 2^-4
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-60, 2.0**60
_GREATEST_CAP = 256


def simplified(exponent: Expr, *, is_narrow: bool) -> tuple[Expr, Expr, Expr]:
    """As a term and a scale that is the same for a whole tile; and when that may stand for it.

    The powers are rounded to 16 bits if it `is_narrow`, and then an error of 2^-14 in the exponent does not show.
    """
    if exponent.op == "select":
        for place in (1, 2):
            if exponent.args[3 - place] is const(-math.inf, f32):
                term, scale, is_allowed = simplified(exponent.args[place], is_narrow=is_narrow)
                test = exponent.args[0] if place == 1 else ~exponent.args[0]
                return select(test, term, -math.inf), scale, is_allowed
    for term, scale in (exponent.args, exponent.args[::-1]) if exponent.op == "mul" else ():
        # The largest of the products must be the product of the largest.
        is_allowed = (scale > _LEAST_SCALE) & (scale < _GREATEST_SCALE)
        if is_uniform(scale) and is_allowed is not FALSE:
            if term.op == "tanh" and is_narrow and (scale <= _GREATEST_CAP) is not FALSE:
                return _rough_tanh(term.args[0]), scale, is_allowed & (scale <= _GREATEST_CAP)
            return term, scale, is_allowed
    return exponent, const(1, f32), TRUE


def rough(x: Expr) -> Expr:
    """exp(a - b) for a term that is rounded to 16 bits. `a` keeps its own rounding, which `b` may have had too."""
    if x.op != "exp" or x.dtype is not f32 or x.args[0].op != "sub":
        return x
    a, b = x.args[0].args
    return apply("exp2", apply("fma", a, 1, -b) * LOG2_E)


def _rough_tanh(x: Expr) -> Expr:
    """Within 2^-22, even where that is most of the result."""
    return apply("fma", apply("rcp", 1 + apply("exp2", with_one_factor(x * (2 * LOG2_E)))), -2, 1)


class Step(NamedTuple):
    """The power of a term is exp2((term - shift)·factor + offset)."""

    largest: Expr  # of this turn's exponents
    pivot: Expr
    shift: Expr  # nearly always 0
    factor: Expr
    offset: Expr


def step(largest_term: Expr, scale: Expr, last_pivot: Expr, rate: float) -> Step:
    """For 2^(rate·(scale·term - pivot)).

    The fma sees the rounding error of its offset. For huge terms that would overflow, so their largest is taken from
    them first.
    """
    limit = f32.largest / maximum(scale, 1)
    finite = apply("fast_min", apply("fast_max", largest_term, -limit), limit)  # inf - inf is NaN
    own = finite * scale
    pivot, is_huge = later(last_pivot, own), apply("abs", own) > _COARSE / rate
    offset = (select(is_huge, own, 0) - pivot) * rate
    return Step(largest_term * scale, pivot, select(is_huge, finite, 0), scale * rate, offset)


def later(pivot: Expr, other: Expr) -> Expr:
    return apply("fast_max", pivot, other)


def moved(old: Expr, new: Expr, rate: float) -> Expr:
    """What a sum is multiplied by when its pivot changes."""
    return apply("exp2", (old - new) * rate)
