"""Rewrites that let a reduction run without waiting for another one's result.

Both take a formula over `DEPTH` whose maps have been inlined. Neither knows which function it has been given: they
look only at how the other result enters each term.
"""

from collections.abc import Callable
from typing import NamedTuple

from tileroller.expr import TRUE, Expr, Stage, apply, const, convert, equal, maximum, minimum, node, select
from tileroller.expr.functions.exponentials import LOG2_E
from tileroller.expr.semantics import OPERATORS
from tileroller.numerics.types import bf16, f16, f32, f64, i32, i64, is_wide_integer
from tileroller.program.stages import DEPTH, Combine, Reduce, identity, reads

_EXPONENTIALS = ("exp", "exp2", "power_of_two")
_NEED_LOW_BITS = ("add", "sub", "sin", "cos", "floordiv", "mod")  # of a large operand, for the high bits of a result


def is_reduced(x: Expr) -> bool:
    """Whether it is the same in all terms, and comes of a reduction."""
    return DEPTH not in x.variables and any(isinstance(each.value, Reduce) for each in reads([x]))


def without_factor(term: Expr) -> tuple[Expr, Callable[[Expr], Expr]]:
    """Σ a·c is c·Σ a. Returns what is left of the term, and what to do to the sum.

    A factor also moves across a rounding to bf16, which has the range of f32; and across one to f16 if what is left is
    an exponential that a repair keeps between 0 and 1.
    """
    if _is_rounding(term):
        rest, finish = without_factor(term.args[0])
        if f16 not in (term.dtype, term.args[0].dtype) or _is_bare_exponential(rest):
            return convert(rest, term.dtype), finish
    if (choice := _or_zero(term)) and DEPTH in term.variables:
        rest, finish = without_factor(choice[0])
        return choice[1](rest), finish
    if term.op not in ("mul", "div") or not term.dtype.is_float or DEPTH not in term.variables:
        return term, lambda total: total
    a, b = term.args[::-1] if term.op == "mul" and is_reduced(term.args[0]) else term.args
    rest, finish = without_factor(a)
    if is_reduced(b):
        return rest, lambda total: apply(term.op, finish(total), convert(b, total.dtype))
    if term.op == "div":
        return rest / b, finish
    other, finish_other = without_factor(b)
    if rest is not a and other is not b:  # as in (x / m)², where m may be there to keep the square in range
        return term, lambda total: total
    return rest * other, lambda total: finish(finish_other(total))


def _or_zero(x: Expr) -> tuple[Expr, Callable[[Expr], Expr]] | None:
    """If it is a float or else 0, by a test that needs no reduction: the float, and the same choice of another."""
    if x.op != "select" or not x.dtype.is_float or any(isinstance(y.value, Reduce) for y in reads(x.args[:1])):
        return None
    test, a, b = x.args
    if b is const(0, x.dtype):
        return a, lambda other: select(test, other, 0)
    return (b, lambda other: select(test, 0, other)) if a is const(0, x.dtype) else None


def only_term(term: Expr, length: Expr) -> Expr | None:
    """Σ where(k == t, v, 0) is v, if t is among the k. There must be fewer than 2^31 of those."""
    if term.op != "select" or (test := term.args[0]).op != "eq" or term.args[2] is not const(0, term.dtype):
        return None
    counter, place = test.args if DEPTH in test.args[0].variables else test.args[::-1]
    while counter.op == "convert" and counter.dtype in (i32, i64):
        counter = counter.args[0]
    if counter is not DEPTH or DEPTH in place.variables | term.args[1].variables:
        return None
    return select((place >= 0) & (place < convert(length, place.dtype)), term.args[1], 0)


def is_chosen(term: Expr) -> Expr:
    """Where this fails, a `where` hides from the term what comes of a reduction, be that NaN."""
    if choice := _or_zero(term):
        test = term.args[0] if choice[0] is term.args[1] else ~term.args[0]
        return test & is_chosen(choice[0]) if any(map(is_reduced, reads(choice[:1]))) else TRUE
    if term.op == "mul":
        return is_chosen(term.args[0]) & is_chosen(term.args[1])
    return is_chosen(term.args[0]) if term.op == "div" or _is_rounding(term) else TRUE


def _is_rounding(x: Expr) -> bool:
    """Or the widening that follows one."""
    return x.op == "convert" and {x.dtype, x.args[0].dtype} in ({f32, bf16}, {f32, f16})


def unrounded(x: Expr) -> Expr:
    return unrounded(x.args[0]) if _is_rounding(x) else x


def _is_bare_exponential(x: Expr) -> bool:
    return unrounded(x).op in _EXPONENTIALS and _exponential(x) is not None


def summands(term: Expr) -> list[tuple[Expr, Expr]]:
    """Σ(a - w·b) is Σa - w·Σb. That pays if each then needs one repair, where together they would need two passes.

    Returns them with their weights, each rounded as the whole was; or none.
    """
    whole = unrounded(term)
    if whole.op in ("add", "sub"):
        weights, parts = zip(*map(_weighted, whole.args), strict=True)
        first, second = (convert(part, term.dtype) for part in parts)
        if all(_exponential(without_factor(part)[0]) for part in (first, second)):
            return [(weights[0], first), (weights[1] if whole.op == "add" else -weights[1], second)]
    return []


def _weighted(x: Expr) -> tuple[Expr, Expr]:
    """As a product, whose first factor is the same in all terms."""
    for weight, rest in (x.args, x.args[::-1]) if x.op == "mul" else ():
        if DEPTH not in weight.variables and not is_reduced(weight):
            return weight, rest
    return const(1, x.dtype), x


class Repair(NamedTuple):
    """How to reduce terms that need a `centre` before that is known.

    The terms are taken about a pivot, which comes of a reduction of the terms so far. When the pivot changes, and at
    last when the centre is known, the partial result is moved to it.
    """

    centre: Expr
    pivot_combine: Combine
    pivot_term: Expr
    pivot: Callable[[Expr, Expr], Expr]  # from that reduction's result, and the number of terms
    term: Callable[[Expr], Expr]  # about a pivot
    moved: Callable[[Expr, Expr, Expr, Expr], Expr]  # a partial result of so many terms, from one pivot to another
    rate: float = 0  # if the term is `around` 2^(rate·(pivot_term - pivot))
    around: Callable[[Expr], Expr] = lambda power: power

    def inside(self, outer: Callable[[Expr], Expr]) -> "Repair":
        """For terms that are a linear function of these."""
        return self._replace(term=lambda pivot: outer(self.term(pivot)), around=lambda x: outer(self.around(x)))


def find_repair(combine: Combine, term: Expr) -> Repair | None:
    if combine == "add" and term.dtype.is_float:
        return _exponential(term) or _square(term)
    return _first_at_extreme(term) if combine == "min" else None


def _difference(x: Expr) -> tuple[Expr, Expr] | None:
    """`u - centre`."""
    is_one = x.op == "sub" and is_reduced(x.args[1]) and DEPTH in x.args[0].variables
    return (x.args[0], x.args[1]) if is_one else None


def _exponential(term: Expr, *, is_weighted: bool = False) -> Repair | None:
    """w·exp(u - c) is w·exp(u - p)·exp(p - c). With the largest u for p, nothing overflows that would not anyway."""
    if _is_rounding(term):
        is_in_range = term.dtype is not f16 or unrounded(term).op in _EXPONENTIALS
        found = _exponential(term.args[0], is_weighted=is_weighted) if is_in_range else None
        return found and found.inside(lambda x: convert(x, term.dtype))
    if (choice := _or_zero(term)) and (found := _exponential(choice[0], is_weighted=True)):
        return found.inside(choice[1])
    if term.op == "mul":
        for factor, weight in (term.args, term.args[::-1]):
            if found := _exponential(factor, is_weighted=True):
                return found.inside(weight.__rmul__)
    if term.op not in _EXPONENTIALS:
        return None
    (exponent,), scale = term.args, const(1, term.dtype)
    if exponent.op == "mul" and exponent.args[1].op == "const" and exponent.args[1].value > 0:
        exponent, scale = exponent.args
    if not (parts := _difference(exponent)):
        return None
    varying, centre = parts

    def exponential(x: Expr) -> Expr:
        return apply(term.op, x if scale.value == 1 else x * scale)

    def about(pivot: Expr) -> Expr:
        """The largest term is 1, so the hardware's errors in small ones do not reach the sum."""
        if term.dtype is not f32 or is_weighted:
            return exponential(varying - pivot)
        return apply("exp2", (varying - pivot) * (scale * (LOG2_E if term.op == "exp" else 1)))

    return Repair(
        centre,
        "max",
        varying,
        lambda largest, count: minimum(maximum(largest, term.dtype.least), term.dtype.largest),  # inf - inf is NaN
        about,
        lambda partial, count, old, new: partial * exponential(old - new),
        scale.value * (LOG2_E if term.op == "exp" else 1),
    )


def _square(term: Expr) -> Repair | None:
    """Σ(u - c)² is Σ(u - p)² + n·(p - c)² if p is the mean of u. Nothing cancels, however large that is."""
    if term.op != "mul" or term.args[0] is not term.args[1] or not (parts := _difference(term.args[0])):
        return None
    varying, centre = parts

    def moved(partial: Expr, count: Expr, old: Expr, new: Expr) -> Expr:
        return partial + select(count > 0, convert(count, term.dtype) * (old - new) * (old - new), 0)

    return Repair(
        centre,
        "add",
        varying,
        lambda total, count: total / convert(maximum(count, 1), term.dtype),
        lambda pivot: (varying - pivot) * (varying - pivot),
        moved,
    )


def matches(value: Expr, extreme: Expr) -> Expr:
    """Whether a value is where the extreme of some values came from. A NaN always is."""
    return equal(value, extreme) | apply("ne", value, value) if value.dtype.is_float else equal(value, extreme)


def _first_at_extreme(term: Expr) -> Repair | None:
    """The least v where u is at its extreme. What was found at an earlier extreme no longer counts."""
    if term.op != "at_extreme":
        return None
    varying, centre, chosen = term.args
    nothing = identity("min", term.dtype)
    return Repair(
        centre,
        term.value,
        varying,
        lambda extreme, count: extreme,
        lambda pivot: select(matches(varying, pivot), chosen, nothing),
        lambda partial, count, old, new: select(matches(old, new), partial, nothing),
    )


def at_extreme(combine: Combine, value: Expr, extreme: Expr, chosen: Expr) -> Expr:
    """A term of a minimum: `chosen` where `value` is `extreme`, which must be the `combine` of all the values."""
    return node("at_extreme", (value, extreme, chosen), chosen.dtype, combine)


def spelled(x: Expr) -> Expr:
    """An `at_extreme` as plain arithmetic."""
    return select(matches(*x.args[:2]), x.args[2], identity("min", x.dtype))


def narrowed(x: Expr, done: dict[Expr, Expr]) -> Expr:
    """Arithmetic that has f64 only by default, in f32, wherever that loses no more than a rounding."""
    if x not in done:
        is_double = x.stage <= Stage.LAUNCH or {each.dtype for each in reads([x])} == {f64}
        widened = [arg.args[0].dtype for arg in x.args if arg.op == "convert"]
        is_plain = x.op in OPERATORS and x.op != "bitcast"
        if is_double or not is_plain or (x.op in _NEED_LOW_BITS and any(map(is_wide_integer, widened))):
            done[x] = convert(x, f32)
        elif x.op == "convert":
            done[x] = convert(x.args[0], f32)
        elif x.op == "select":
            done[x] = select(x.args[0], narrowed(x.args[1], done), narrowed(x.args[2], done))
        else:
            done[x] = apply(x.op, *(narrowed(arg, done) for arg in x.args))
    return done[x]


def with_one_factor(x: Expr) -> Expr:
    """(a·b) / c is a·(b / c), if the host knows b and c."""
    if x.op not in ("mul", "div") or x.dtype is not f32 or x.stage <= Stage.LAUNCH:
        return x
    rest, factor = x.args[::-1] if x.op == "mul" and x.args[0].stage <= Stage.LAUNCH else x.args
    if factor.stage > Stage.LAUNCH:
        return x
    if rest.op == "mul" and rest.args[1].stage <= Stage.LAUNCH:
        return rest.args[0] * apply(x.op, rest.args[1], factor)
    return rest * (factor if x.op == "mul" else 1 / factor)


def contracted(x: Expr) -> Expr:
    """a·b + c with one rounding."""
    if x.op in ("add", "sub") and x.dtype is f32 and x.stage > Stage.LAUNCH:
        first, second = x.args
        if first.op == "mul":
            return apply("fma", *first.args, second if x.op == "add" else -second)
        if second.op == "mul":
            return apply("fma", second.args[0] if x.op == "add" else -second.args[0], second.args[1], first)
    return x
