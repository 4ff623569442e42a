"""Evaluating a program in `Bounds`: what any correct kernel may give for it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tileroller.autotune.bounds import Bounds, applied
from tileroller.autotune.sums import multiplied, rounded_elsewhere, summed, summed_narrowly
from tileroller.expr import Expr, subexpressions
from tileroller.expr.algebra import COMPARISONS
from tileroller.expr.functions import spelled_out
from tileroller.numerics.rounding import converted
from tileroller.numerics.types import DType, as_dtype, e8m0, f32, index
from tileroller.program.arithmetic import UFUNCS, Float64
from tileroller.program.program import stages_in
from tileroller.program.rewrites import find_repair
from tileroller.program.stages import Contract, Reduce, Scan
from tileroller.program.tables import Table

_ROUGH_IN_F32 = frozenset({"sigmoid", "silu", "gelu", "gelu_by_tanh"})  # so their formulas are followed step by step


class Intervals:
    """An `Arithmetic`. `accumulation` is the schedule's."""

    def __init__(self, accumulation: str | None) -> None:
        self._accumulation = accumulation
        self._finding_ties: set[Expr] = set()

    def prepared(self, formula: Expr) -> Expr:
        (formula,) = spelled_out([formula], lambda x: x.op in _ROUGH_IN_F32 and x.dtype is f32)
        comparisons = (x for x in subexpressions([formula]) if x.op in COMPARISONS and x.args[0] is not x.args[1])
        self._finding_ties.update(x for x in comparisons if not any(map(_merges_values, subexpressions([x]))))
        return formula

    def exactly(self, numbers: Table) -> Bounds:
        return Bounds.exactly(numbers)

    def apply(self, x: Expr, args: list[Bounds]) -> Bounds:
        result = applied(x, args)
        if x not in self._finding_ties or result.low is result.high:
            return result
        # The same bounds come of the same arithmetic on the same numbers, as when a row's maximum meets its element.
        a, b = args
        is_tie = (a.low == b.low) & (a.high == b.high)
        low, high = (np.where(is_tie, x.op in ("eq", "le"), end) for end in result.ends)
        return Bounds(low, high, np.where(is_tie, a.lost | b.lost, result.lost))

    def moved(self, move: Callable[..., Table], *values: Bounds) -> Bounds:
        low = move(*(np.asarray(x.low) for x in values))
        high = low if all(x.low is x.high for x in values) else move(*(np.asarray(x.high) for x in values))
        if not any(x.lost.any() for x in values):
            return Bounds(low, high)
        return Bounds(low, high, move(*(np.broadcast_to(x.lost, np.shape(x.low)) for x in values)))

    def decided(self, values: Bounds) -> tuple[Table, Table]:
        return np.asarray(values.low), np.asarray(values.lost | ~values.is_exact)

    def doubted(self, values: Bounds, where: Table) -> Bounds:
        if not where.any():
            return values
        shape = np.broadcast_shapes(np.shape(values.low), where.shape)
        return self.moved(partial(np.broadcast_to, shape=shape), values)._replace(lost=values.lost | where)

    def reduce(self, stage: Reduce, terms: Bounds) -> Bounds:
        if stage.combine == "add" and stage.dtype.is_float:
            is_repaired = bool(stages_in(stage.formulas, Reduce))  # the kernel may sum other terms, and correct for it
            add = partial(np.sum, axis=-1)
            return summed(terms, add, terms.low.shape[-1], stage.dtype, may_be_exact=not is_repaired)
        return _folded(terms, UFUNCS[stage.combine].reduce, np.logical_or.reduce, -1)

    def contract(self, stage: Contract, a: Bounds, b: Bounds) -> Bounds:
        if not stage.dtype.is_float:
            doubts = [np.broadcast_to(self.decided(side)[1], side.low.shape).any(-1) for side in (a, b)]
            sums = Bounds.exactly(Float64().contract(stage, a.low, b.low))
            return self.doubted(sums, np.asarray(doubts[0] | doubts[1]))
        a, b = (_decoded(x, own, stage.common) for x, own in zip(stage.formulas, (a, b), strict=True))
        are_narrow = all(x.op == "scaled" or x.dtype.bits <= 8 for x in stage.formulas)
        is_coarse = are_narrow or (self._accumulation == "tf32" and stage.common is f32)
        sums = multiplied(a, b, stage.dtype, is_coarse=is_coarse, is_promoted=self._accumulation != "fast")
        if self._accumulation in ("f16", "bf16"):
            sums = summed_narrowly(sums, a, b, as_dtype(self._accumulation), stage.dtype)
        for operand, own, other in zip(stage.formulas, (a, b), (b, a), strict=True):
            if find_repair("add", operand):  # the kernel sums other terms, and corrects for it
                types = (x.dtype for x in subexpressions([operand]) if x.op == "convert" and x.dtype.is_float)
                narrowest = min([stage.common, *types], key=lambda dtype: dtype.mantissa_bits)
                sums = rounded_elsewhere(sums, own, other, narrowest, stage.dtype)
        return sums

    def scan(self, stage: Scan, terms: Bounds) -> Bounds:
        if not stage.dtype.is_float:
            return _folded(terms, np.add.accumulate, np.logical_or.accumulate, stage.dimension)
        add = partial(np.cumsum, axis=stage.dimension)
        return summed(terms, add, terms.low.shape[stage.dimension], stage.dtype, may_be_exact=True)


def _decoded(operand: Expr, values: Bounds, common: DType) -> Bounds:
    """A code times a scale that is no power of two is rounded to `common`, unless the scale is applied to a sum."""
    if operand.op != "scaled" or operand.args[1].dtype is e8m0 or common.bits > 16:
        return values
    low, high = (converted(end, common).astype(end.dtype) for end in (values.low, values.high))
    return Bounds(np.minimum(low, values.low), np.maximum(high, values.high), values.lost)


def _folded(terms: Bounds, fold: Callable[..., Table], spread: Callable[..., Table], axis: int) -> Bounds:
    """For a fold that does not round. `spread` takes what is lost to the results that it is a term of."""
    ends = [np.asarray(fold(end, axis, end.dtype)) for end in terms.ends]
    return Bounds(ends[0], ends[-1], spread(np.broadcast_to(terms.lost, terms.low.shape), axis))


def _merges_values(x: Expr) -> bool:
    """Whether it may give the same bounds to values that differ."""
    is_narrowing = x.op == "convert" and x.args[0].dtype.is_float and (x.dtype.bits < 32 or not x.dtype.is_float)
    return is_narrowing or (x.op in ("floor", "ceil", "rint", "floordiv", "draw") and x.dtype is not index)
