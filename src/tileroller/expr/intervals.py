"""Solving a condition on indices for one of them, while another moves through a range.

`k <= m + 3`, for m from 64 to 127, may hold for k below 131, and is sure to for k below 68.
"""

from dataclasses import dataclass
from typing import NamedTuple

from tileroller.expr.algebra import apply, maximum, minimum, select
from tileroller.expr.indices import assume, partition, terms
from tileroller.expr.node import ONE, ZERO, Expr, const


class Interval(NamedTuple):
    """It is empty unless `start` is less than `stop`."""

    start: Expr
    stop: Expr


class Unsolvable(Exception):
    pass


@dataclass(frozen=True)
class Solver:
    """For `unknown` from 0 up to `length`, and for `other` from `first` to `last`. All else has one value."""

    unknown: Expr
    length: Expr
    other: Expr
    first: Expr
    last: Expr

    def can_solve(self, condition: Expr) -> bool:
        try:
            self.solve(condition, surely=True)
        except Unsolvable:
            return False
        return True

    def solve(self, condition: Expr, *, surely: bool, is_negated: bool = False) -> Interval:
        """Inside it the condition holds for every `other`; or else, outside it the condition holds for none."""
        if condition.variables.isdisjoint((self.unknown, self.other)):
            return self._all_if(~condition if is_negated else condition)
        match condition.op, condition.args:
            case "not", (inner,):
                return self.solve(inner, surely=surely, is_negated=not is_negated)
            case "and" | "or", parts:
                a, b = (self.solve(part, surely=surely, is_negated=is_negated) for part in parts)
                if (condition.op == "and") != is_negated:
                    return Interval(maximum(a.start, b.start), minimum(a.stop, b.stop))
                return _within_union(a, b) if surely else self._around_union(a, b)
            case "eq", (x, _) if x.dtype is ZERO.dtype:
                return self.solve((x < 1) & (x > -1), surely=surely, is_negated=is_negated)
            case "lt", (x, _) if x.dtype is ZERO.dtype:
                return self._negative(-1 - x if is_negated else x, surely)
        raise Unsolvable

    def _all_if(self, condition: Expr) -> Interval:
        return Interval(ZERO, select(condition, self.length, 0))

    def _around_union(self, a: Interval, b: Interval) -> Interval:
        starts = (select(x.start < x.stop, x.start, self.length) for x in (a, b))
        return Interval(minimum(*starts), maximum(*(select(x.start < x.stop, x.stop, 0) for x in (a, b))))

    def _negative(self, x: Expr, surely: bool) -> Interval:
        """Where `x` is negative."""
        moving, rest = partition(x, lambda atom: self.unknown in atom.variables)
        if moving is ZERO:
            return self._all_if(self.span(rest)[surely] < 0)
        (atom, coefficient), *others = terms(moving)[0]
        if atom.op in ("min", "max") and not others:
            a, b = (coefficient * part + rest < 0 for part in atom.args)
            return self.solve(a & b if (atom.op == "max") == (coefficient > 0) else a | b, surely=surely)
        bound = self.span(rest)[surely]
        if others:
            raise Unsolvable
        if coefficient > 0:
            return Interval(ZERO, self._first_at_least(atom, -(bound // coefficient)))
        return Interval(self._first_at_least(atom, bound // -coefficient + 1), self.length)

    def _first_at_least(self, x: Expr, least: Expr) -> Expr:
        """The first value of the unknown at which `x`, which grows with it, reaches `least`."""
        if x.op == "floordiv" and x.args[1].variables.isdisjoint((self.unknown, self.other)):
            dividend, divisor = x.args
            if (dividend - self.unknown).variables.isdisjoint((self.unknown, self.other)):
                return self._inside(least * divisor - (dividend - self.unknown))
        if x is not self.unknown:
            raise Unsolvable
        return self._inside(least)

    def _inside(self, x: Expr) -> Expr:
        return assume(minimum(maximum(x, 0), self.length), 0, self.length.hi)

    def span(self, x: Expr) -> tuple[Expr, Expr]:
        """Its least and its greatest value."""
        if self.other not in x.variables:
            return x, x
        match x.op, x.args:
            case "var", _:
                return self.first, self.last
            case "sum", _:
                parts, constant = terms(x)
                spans = [(self.span(atom)[:: 1 if factor > 0 else -1], factor) for atom, factor in parts]
                least, greatest = (sum((span[end] * c for span, c in spans), const(constant)) for end in (0, 1))
                return least, greatest
            case "assume", (inner,):
                return self.span(inner)
            case "mod", (_, divisor) if self.other not in divisor.variables:
                return ZERO, divisor - ONE
            case (("floordiv" | "mul" | "min" | "max"), (a, b)) if _grows_with_both(x, self.other):
                least, greatest = (apply(x.op, *ends) for ends in zip(self.span(a), self.span(b), strict=True))
                return least, greatest
        raise Unsolvable


def _grows_with_both(x: Expr, moving: Expr) -> bool:
    a, b = x.args
    if x.op == "mul":
        return a.lo >= 0 and b.lo >= 0
    return x.op != "floordiv" or moving not in b.variables


def _within_union(a: Interval, b: Interval) -> Interval:
    """Both if they touch, and else the longer."""
    touch = (a.start <= b.stop) & (b.start <= a.stop) & (a.start < a.stop) & (b.start < b.stop)
    is_first = a.stop - a.start >= b.stop - b.start
    start = select(touch, minimum(a.start, b.start), select(is_first, a.start, b.start))
    return Interval(start, select(touch, maximum(a.stop, b.stop), select(is_first, a.stop, b.stop)))
