"""Finding the maxima that only keep exponentials in range.

Were such a pivot moved by δ, some values would move by a multiple of δ, and others would be scaled by a power of e^δ.
If all that cancels before it reaches a result, the pivot's gradient is exactly 0, and is not worth a pass over its
terms.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tileroller.expr import TRUE, Expr, convert, subexpressions
from tileroller.expr.algebra import COMPARISONS, READ
from tileroller.numerics.types import f64
from tileroller.program.program import sources_of
from tileroller.program.stages import DEPTH, Computed, Contract, Map, Reduce, at, read_whole

_RATES = {"exp": 1.0, "power_of_two": math.log(2), "log": 1.0, "binary_log": 1 / math.log(2)}
_POWERS = {"square_root": 0.5, "reciprocal_square_root": -0.5, "abs": 1.0, "neg": 1.0}


class Effect(NamedTuple):
    """A value moves by the sum of the `amounts`, or is scaled by its exponential. Each is a weighted formula in δ."""

    scales: bool
    amounts: dict[Expr, float]

    def times(self, weight: float) -> "Effect":
        return Effect(self.scales, {x: own * weight for x, own in self.amounts.items()})


_NOTHING = Effect(False, {})


def pivots(order: Sequence[Computed], results: Sequence[Expr]) -> set[Computed]:
    """Among the extremes, and the maps that adjust them. `order` has all stages, each after those that it reads."""
    found: set[Computed] = set()
    extremes: set[Computed] = set()
    for place, stage in enumerate(order):
        is_adjusted = type(stage) is Map and any(x in extremes and x.shape == stage.shape for x in sources_of(stage))
        if stage.dtype.is_float and (is_adjusted or (isinstance(stage, Reduce) and stage.combine != "add")):
            (found if _cancels(stage, order[place + 1 :], results) else extremes).add(stage)
    return found


def _cancels(pivot: Computed, later: Sequence[Computed], results: Sequence[Expr]) -> bool:
    effects = {pivot: Effect(False, {read_whole(pivot): 1.0})}
    for stage in later:
        if any(source in effects for source in sources_of(stage)):
            if (effect := _of_stage(stage, effects)) is None:
                return False
            effects |= {stage: effect} if effect.amounts else {}
    return all(_of_formula(result, effects) == _NOTHING for result in results)


def _of_stage(stage: Computed, effects: dict[Computed, Effect]) -> Effect | None:
    first, *others = (_of_formula(formula, effects) for formula in stage.formulas)
    if isinstance(stage, Contract) and first and others[0]:
        first, others = _combined(first, others[0], scales=True), []
    if first is None or any(other != _NOTHING for other in others):
        return None
    if isinstance(stage, Map) or not first.amounts:
        return first
    is_linear = isinstance(stage, Contract | Reduce) and (first.scales or getattr(stage, "combine", "add") != "add")
    return first if is_linear and not any(DEPTH in x.variables for x in first.amounts) else None


def _of_formula(formula: Expr, effects: dict[Computed, Effect]) -> Effect | None:
    done: dict[Expr, Effect] = {}
    for x in subexpressions([formula]):
        args = [done[arg] for arg in x.args]
        if any(arg.amounts for arg in args):
            effect = _of_operator(x, args)
        elif x.op == READ and x.value in effects:
            scales, amounts = effects[x.value]
            moved = Effect(scales, {at(amount, x.args[1:]): weight for amount, weight in amounts.items()})
            effect = moved if (scales or x.args[0] is TRUE) and len(moved.amounts) == len(amounts) else None
        else:
            effect = _NOTHING
        if effect is None:
            return None
        done[x] = effect if effect.amounts else _NOTHING
    return done[formula]


def _of_operator(x: Expr, args: list[Effect]) -> Effect | None:
    a, b = args[0], args[-1]
    match x.op:
        case "convert" | "narrowed" if x.dtype.is_float:
            return a
        case "exp" | "power_of_two" | "log" | "binary_log" if a.scales == x.op.endswith("log"):
            return Effect(not a.scales, a.amounts).times(_RATES[x.op])
        case "neg" if not a.scales:
            return a.times(-1)
        case op if op in _POWERS and a.scales:
            return a.times(_POWERS[op])
        case "add" | "sub" if not (a.scales or b.scales):
            return _combined(a, b.times(1 if x.op == "add" else -1), scales=False)
        case "mul" | "div" if a.scales or b.scales:
            return _combined(a, b.times(1 if x.op == "mul" else -1), scales=True)
        case "mul" | "div" if not b.amounts:
            return _multiplied(a, x.args[1] if x.op == "mul" else 1 / convert(x.args[1], f64))
        case "mul" if not a.amounts:
            return _multiplied(b, x.args[0])
        case "add" | "sub" | "max" | "min":
            return _alike(x.args, args)
        case "select" if not a.amounts:
            return _alike(x.args[1:], args[1:])
        case op if op in COMPARISONS:
            return _alike(x.args, args) and _NOTHING
    return None


def _combined(a: Effect, b: Effect, *, scales: bool) -> Effect | None:
    if any(x.amounts and x.scales != scales for x in (a, b)):
        return None
    sums = {x: a.amounts.get(x, 0) + b.amounts.get(x, 0) for x in a.amounts | b.amounts}
    return Effect(scales, {x: weight for x, weight in sums.items() if abs(weight) > 1e-12})


def _multiplied(shift: Effect, factor: Expr) -> Effect:
    if factor.op == "const":
        return shift.times(factor.value)
    return Effect(
        False, {convert(amount, f64) * convert(factor, f64): weight for amount, weight in shift.amounts.items()}
    )


def _alike(values: Sequence[Expr], effects: Sequence[Effect]) -> Effect | None:
    """No scale changes 0, and nothing changes an infinity."""
    moving = next(effect for effect in effects if effect.amounts)
    for x, effect in zip(values, effects, strict=True):
        if effect != moving and not (x.op == "const" and (math.isinf(x.value) or (moving.scales and x.value == 0))):
            return None
    return moving
