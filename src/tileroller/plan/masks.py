"""Conditions on positions, under which a loop's terms add nothing.

Users write them in 32-bit integers, which wrap. They are restated on indices, which do not, and so can be solved.
"""

from collections.abc import Sequence
from functools import reduce
from math import isinf
from operator import and_
from typing import NamedTuple, TypeGuard

from tileroller.expr import (
    FALSE,
    TRUE,
    ZERO,
    Expr,
    apply,
    assume,
    const,
    convert,
    maximum,
    rewrite,
    subexpressions,
    substitute,
    variable,
)
from tileroller.expr.algebra import COMPARISONS
from tileroller.expr.intervals import Solver, Unsolvable
from tileroller.numerics.types import boolean, index
from tileroller.plan.nest import AlongAxis, Fold, Load, Nest, along, axes_of, is_batch, nodes_of
from tileroller.plan.problem import SMALL, Problem
from tileroller.program.stages import identity

_MONOTONIC = ("add", "sub", "neg", "mul", "min", "max", "floordiv", "mod")


class Restated(NamedTuple):
    """A condition on indices, which is the user's as long as the numbers in it are small."""

    condition: Expr
    is_exact: Expr

    @property
    def maybe(self) -> Expr:
        return self.condition | ~self.is_exact

    @property
    def surely(self) -> Expr:
        return self.condition & self.is_exact


def parts_of(condition: Expr, *, is_negated: bool = False) -> list[Expr]:
    """That must all hold."""
    if condition.op == "not":
        return parts_of(condition.args[0], is_negated=not is_negated)
    if condition.op == ("or" if is_negated else "and"):
        return [part for arg in condition.args for part in parts_of(arg, is_negated=is_negated)]
    return [] if condition is (FALSE if is_negated else TRUE) else [~condition if is_negated else condition]


def terms_along(nest: Nest, axis: str) -> list[tuple[Expr, Expr]]:
    """Of a loop, each with the value at which it adds nothing."""
    sums = [(x.a.value, const(0, x.a.value.dtype), x.pivot) for x in nest.products if x.depth == axis]
    sums += [(x.term, identity(x.combine, x.dtype), x.pivot) for x in nest.all(Fold) if x.axis == axis]
    return [(pivot.term, identity("max", pivot.term.dtype)) if pivot else (x, nothing) for x, nothing, pivot in sums]


def masks_of(terms: Sequence[tuple[Expr, Expr]]) -> list[Expr]:
    """Conditions that make every term its identity when they fail."""
    tests = (x.args[0] for x in subexpressions(term for term, _ in terms) if x.op == "select" and x.dtype.is_float)
    found = []
    for test in dict.fromkeys(tests):
        for value in (FALSE, TRUE):
            outcomes = (rewrite(term, _absorbed, {test: value}) for term, _ in terms)
            if all(x.op == "const" and x.value == same.value for x, (_, same) in zip(outcomes, terms, strict=True)):
                found += parts_of(test, is_negated=value is TRUE)
    return list(dict.fromkeys(found))


def common_guards(nest: Nest, depth: str) -> list[Expr]:
    """Conditions on the position along `depth`, outside which all operands of the products along it are zero."""
    operands = [x.value.value for product in nest.products if product.depth == depth for x in (product.a, product.b)]
    guards = [parts_of(x.guard) if isinstance(x, Load) else [] for x in operands]
    if any(fold.axis == depth for fold in nest.all(Fold)):
        return []
    return [part for part in guards[0] if depth in axes_of(part) and all(part in others for others in guards)]


def _absorbed(x: Expr) -> Expr:
    """As if all that is not constant were finite."""
    for place, arg in enumerate(x.args):
        if arg.op == "const" and x.dtype.is_float:
            if (x.op == "mul" and arg.value == 0) or (x.op == "add" and isinf(arg.value)):
                return arg
            if x.op == "sub" and isinf(arg.value):
                return -arg if place else arg
    return x


def assuming(formula: Expr, conditions: dict[Expr, Expr]) -> Expr:
    """With other values for some of the conditions that `parts_of` gives."""
    known = {x.args[0] if x.op == "not" else x: ~value if x.op == "not" else value for x, value in conditions.items()}
    return rewrite(formula, lambda same: same, known)


def restated(condition: Expr, problem: Problem, axis: str) -> Restated | None:
    """None unless it can be solved for the position along `axis`, in a range of rows."""
    restater = _Restater(problem, axis)
    if (own := restater.condition(condition)) is None:
        return None
    own = _in_some_column(own, problem) if is_batch(axis) else own
    unknown, row = (position(problem, name) for name in (axis, "m"))
    solver = Solver(unknown, problem.size(axis), row, variable("first row"), variable("last row"))
    moving = {var for var in own.variables if not restater.is_fixed(var)}
    if moving - {unknown, row} or not solver.can_solve(own):
        return None
    return Restated(own, reduce(and_, restater.smallness, TRUE))


def _in_some_column(condition: Expr, problem: Problem) -> Expr:
    """It holds wherever `condition` does at any place along n."""
    column, is_negated = position(problem, "n"), condition.op == "not"
    comparison = condition.args[0] if is_negated else condition
    if comparison.op != "lt" or comparison.args[0].dtype is not index:
        return condition
    try:
        least, greatest = Solver(column, ZERO, column, ZERO, problem.size("n") - 1).span(comparison.args[0])
    except Unsolvable:
        return condition
    return greatest >= 0 if is_negated else least < 0


def on_indices(x: Expr, problem: Problem) -> Expr:
    """A distance between positions that becomes a float, as an index. A lane then sees which of its own are equal."""
    if x.op != "convert" or not x.dtype.is_float or not x.args[0].dtype.is_integer or is_uniform(x):
        return x
    distance = (restater := _Restater(problem)).index(x.args[0])
    return x if distance is None or restater.smallness else convert(convert(distance, x.args[0].dtype), x.dtype)


def position(problem: Problem, axis: str) -> Expr:
    """`along(axis)`, with its range. Tiles may overhang."""
    return variable(AlongAxis(axis), hi=2 * problem.size(axis).hi)


def is_uniform(x: Expr) -> bool:
    """For a whole tile, and known before its loops."""
    return all(map(is_batch, axes_of(x))) and all(isinstance(node, Load) for node in nodes_of([x]))


class _Restater:
    def __init__(self, problem: Problem, looped: str | None = None) -> None:
        self._problem, self._looped = problem, looped
        self.smallness: dict[Expr, None] = {}

    def is_fixed(self, x: Expr) -> bool:
        return is_uniform(x) and self._looped not in axes_of(x)

    def condition(self, x: Expr) -> Expr | None:
        if self.is_fixed(x):
            return x
        is_logic = x.op in ("and", "or", "not")
        if not is_logic and (x.op not in COMPARISONS or x.args[0].dtype is boolean):
            return None
        parts = [self.condition(arg) if is_logic else self.index(arg) for arg in x.args]
        return None if any(part is None for part in parts) else apply(x.op, *filter(_is_given, parts))

    def index(self, x: Expr) -> Expr | None:
        found = self._unwrapped(x)
        if found is not None and x.dtype is not index and not x.dtype.least <= found.lo <= found.hi <= x.dtype.largest:
            found = None
        if found is None and x.dtype.is_integer and self.is_fixed(x):
            found = self._small(x, max(-SMALL, int(x.dtype.least)))
        return found

    def _unwrapped(self, x: Expr) -> Expr | None:
        if x.dtype is index:
            places = {along(axis): position(self._problem, axis) for axis in axes_of(x)}
            return substitute(self._problem.classified(x), places)
        if not x.dtype.is_integer:
            return None
        if x.op == "const":
            return const(x.value)
        if self.is_fixed(x) and (x.op != "convert" or nodes_of([x])):
            return None
        if x.op == "convert":
            return self.index(x.args[0])
        if x.op == "select" and x.args[0] is (x.args[2] < 0) and x.args[1] is -x.args[2]:
            inner = self.index(x.args[2])
            return None if inner is None else maximum(inner, -inner)
        if x.op not in _MONOTONIC:
            return None
        parts = list(map(self.index, x.args))
        if x.op in ("floordiv", "mod") and parts[1] is not None and parts[1].lo < 1:
            parts[1] = self._small(x.args[1], 1) if self.is_fixed(x.args[1]) and x.args[1].op != "const" else None
        return None if any(part is None for part in parts) else apply(x.op, *filter(_is_given, parts))

    def _small(self, x: Expr, least: int) -> Expr:
        most = min(SMALL, int(x.dtype.largest))
        self.smallness[(x >= least) & (x <= most)] = None
        # It is clamped, since even a solution that goes unused must not divide by zero.
        return assume(convert(apply("min", apply("max", x, least), most), index), least, most)


def _is_given(x: Expr | None) -> TypeGuard[Expr]:
    return x is not None
