"""The walk from a program's results back to its arguments."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tileroller.expr import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Expr,
    apply,
    conjuncts,
    const,
    convert,
    equal,
    maximum,
    rewrite,
    select,
    substitute,
)
from tileroller.expr.algebra import READ
from tileroller.numerics.types import bf16, f16, i32, working_type
from tileroller.program.gradients.adjoint import Adjoint, Twins, added, extents_of, staged
from tileroller.program.gradients.diagonals import Diagonals
from tileroller.program.gradients.groups import membership
from tileroller.program.gradients.keeping import comes_of_a_wide_product
from tileroller.program.gradients.pivots import pivots
from tileroller.program.gradients.rules import active_nodes, gradient_type, to_reads
from tileroller.program.gradients.sums import Summer, Term, plain
from tileroller.program.program import sources, stages_of
from tileroller.program.rewrites import at_extreme, matches, summands, without_factor
from tileroller.program.sizes import Sizes
from tileroller.program.stages import (
    DEPTH,
    Computed,
    Contract,
    Map,
    Memory,
    Reduce,
    Scan,
    Scatter,
    Shape,
    at,
    guarded,
    position,
    positions,
    read,
    read_whole,
    reads,
    used_shape,
    zero_unless,
)

Array = Memory | Computed


class Reversal:
    """Of `results`, each a shape and a formula, by the arrays that are `wanted`."""

    def __init__(
        self, results: Sequence[tuple[Shape, Expr]], wanted: Collection[Array], twins: Twins, sizes: Sizes
    ) -> None:
        self._results, self._wanted, self._sizes, self._summer = results, set(wanted), sizes, Summer(sizes, twins)
        self._given_twins, self._twins = twins, dict[Computed, Expr | None]()
        formulas = [formula for _, formula in results]
        self.pivots = pivots(stages_of(formulas), formulas) - self._wanted
        self._order = stages_of(formulas, self._sources)
        self._active: set[Array] = set(wanted)
        for stage in self._order:
            if stage not in self.pivots and any(x in active_nodes(x, self._is_active) for x in self._formulas(stage)):
                self._active.add(stage)
        # All that a forward pass can compute
        self.forward = stages_of([*formulas, *map(read_whole, self._order)])

    def has_gradient(self, number: int) -> bool:
        """Whether that result depends on what is wanted."""
        formula = self._results[number][1]
        return formula in active_nodes(formula, self._is_active)

    def gradients(self, cotangents: Sequence[Expr | None]) -> dict[Array, Expr]:
        """An array that none of them reaches is left out."""
        self._waiting: dict[Array, list[Adjoint]] = defaultdict(list)
        self._unsummed: dict[tuple[Expr, Shape], list[Adjoint]] = defaultdict(list)
        for (shape, formula), cotangent in zip(self._results, cotangents, strict=True):
            if cotangent is not None:
                self._through(formula, Adjoint(convert(cotangent, working_type(formula.dtype))), extents_of(shape))
        for stage in reversed(self._order):
            self._sum_what_waits({stage})
            if stage in self._waiting and stage not in self._wanted:
                value, mask = added(self._waiting.pop(stage), partial(staged, stage.shape))
                self._pass_on(stage, Adjoint(staged(stage.shape, value), mask))
        self._sum_what_waits(self._wanted)
        return {array: plain(added(parts)) for array, parts in self._waiting.items()}

    # Which formulas are differentiated

    def _is_active(self, each: Expr) -> bool:
        return each.value in self._active

    def _formulas(self, stage: Computed) -> tuple[Expr, ...]:
        if stage not in self._twins:
            self._twins[stage] = self._twin(stage)
        return stage.formulas if (twin := self._twins[stage]) is None else (twin,)

    def _sources(self, stage: Computed) -> list[Computed]:
        return [] if stage in self._wanted else sources(self._formulas(stage))

    def _twin(self, stage: Computed) -> Expr | None:
        """A factor that the compiler moves out of a product of a product is differentiated outside it too."""
        if stage in self._given_twins:
            return self._given_twins[stage]
        if not isinstance(stage, Contract):
            return None
        if comes_of_a_wide_product([stage.element], self._sizes):
            inlined = rewrite(stage.element, self._inlined)
            parts = summands(inlined) or [(const(1, stage.dtype), inlined)]
            if len(parts) > 1 or without_factor(inlined)[0] is not inlined:
                first, *others = (self._factored(stage, weight, part) for weight, part in parts)
                return sum(others, first)
        operands = [x if x.op == READ or not self._may_be_active(x) else _as_read(x, stage) for x in stage.formulas]
        return None if tuple(operands) == stage.formulas else read_whole(stage.with_formulas(*operands))

    def _may_be_active(self, formula: Expr) -> bool:
        return formula in active_nodes(
            formula, lambda each: each.value in self._wanted or isinstance(each.value, Computed)
        )

    def _factored(self, stage: Contract, weight: Expr, term: Expr) -> Expr:
        rest, finish = without_factor(term)
        self._twins[product := replace(stage, element=_as_read(rest, stage))] = None
        if product.other.op != READ and self._may_be_active(product.other):
            self._twins[product := replace(product, other=_as_read(product.other, stage))] = None
        total = finish(read_whole(product))
        return total if weight is const(1, weight.dtype) else total * convert(weight, total.dtype)

    def _inlined(self, x: Expr) -> Expr:
        stage = x.value
        is_kept = stage in self.pivots or stage in self._wanted or stage in self._given_twins
        if x.op != READ or type(stage) is not Map or is_kept or x.args[0] is not TRUE:
            return x
        return at(rewrite(stage.element, self._inlined), x.args[1:])

    # The rule for each kind of stage

    def _pass_on(self, stage: Computed, adjoint: Adjoint) -> None:
        extents = extents_of(stage.shape)
        if (twin := self._twins[stage]) is not None:
            self._through(twin, Adjoint(convert(adjoint.value, gradient_type(twin.dtype)), adjoint.mask), extents)
            return
        match stage:
            case Contract():
                self._through_product(stage, adjoint)
            case Reduce():
                own = adjoint if stage.combine == "add" else self._to_extremes(stage, adjoint)
                self._through(stage.element, own.where(stage.guard), extents | {DEPTH: stage.length})
            case Scan():
                self._through(stage.element, Adjoint(_summed_backwards(stage, plain(adjoint))), extents)
            case Scatter():
                self._through_update(stage, adjoint)
            case _:
                self._through(stage.element, adjoint, extents)

    def _through(self, formula: Expr, adjoint: Adjoint, extents: Mapping[Expr, Expr]) -> None:
        for written, own in to_reads(formula, adjoint, self._is_active):
            each = _with_indices_spelled_out(written)
            each = each if Diagonals.of(each.args, extents) else written
            if each is not read_whole(each.value) and comes_of_a_wide_product([own.value], self._sizes):
                shape, renamed = _without_ones(extents)
                value, *mask = (substitute(x, renamed) for x in (own.value, *own.mask))
                self._unsummed[substitute(each, renamed), shape].append(Adjoint(value, tuple(mask)))
            else:
                self._send(each, extents, Term(own))

    def _sum_what_waits(self, arrays: Collection[Array]) -> None:
        """Each sum computes its wide products again, so all that comes back to one read is summed together."""
        for each, shape in [key for key in self._unsummed if key[0].value in arrays]:
            self._send(each, extents_of(shape), Term(added(self._unsummed.pop((each, shape)))))

    def _send(self, each: Expr, extents: Mapping[Expr, Expr], term: Term) -> None:
        sent = self._summer.sent_back(each, extents, term)
        if sent and not any(test is FALSE for test in sent.mask):
            self._waiting[each.value].append(sent)

    def _to_extremes(self, stage: Reduce, adjoint: Adjoint) -> Adjoint:
        """Ties share it. The first is found by its index, so a recomputed term need not have the same bits."""
        extreme, place = read_whole(stage), convert(DEPTH, i32)
        is_tied = matches(stage.element, extreme)
        first = replace(stage, element=at_extreme(stage.combine, stage.element, extreme, place), combine="min")
        ties = replace(stage, element=convert(is_tied, i32), combine="add")
        self.forward += [x for x in (first, ties) if x not in self.forward]
        share = staged(stage.shape, adjoint.value / convert(maximum(read_whole(ties), 1), adjoint.value.dtype))
        return Adjoint(share, adjoint.mask).where(equal(place, read_whole(first)) | ((read_whole(ties) > 1) & is_tied))

    def _through_product(self, stage: Contract, adjoint: Adjoint) -> None:
        """Its adjoint is rounded as its operands are, once for both."""
        inner = tuple(
            x
            for x in adjoint.mask
            if not membership(x) and used_shape(stage.shape, x, adjoint.value) == used_shape(stage.shape, adjoint.value)
        )
        outer, whole = tuple(x for x in adjoint.mask if x not in set(inner)), Adjoint(adjoint.value, inner).whole
        for each, other in (stage.formulas, stage.formulas[::-1]):
            if each.op != READ or not self._is_active(each):
                continue
            groups = {test: TRUE for test in conjuncts(each.args[0]) if membership(test)}  # the mask has them
            factor = rewrite(other, lambda same: same, groups)
            parts = [convert(whole, common := stage.common if stage.common.is_float else bf16)]
            if common is bf16 and _is_half_of_an_f16(each):
                parts.append(
                    convert(
                        select(apply("abs", whole) <= bf16.largest, whole - convert(parts[0], whole.dtype), 0), bf16
                    )
                )
            for part in parts:
                term = Term(Adjoint(staged(stage.shape, part), outer).where(each.args[0]), factor, common, inner)
                self._send(each, extents_of(stage.shape) | {DEPTH: stage.length}, term)

    def _through_update(self, stage: Scatter, adjoint: Adjoint) -> None:
        update, whole = stage.update, staged(stage.shape, plain(adjoint))
        self._through(
            update.value,
            Adjoint(guarded(at(whole, update.indices), update.guard)).where(update.guard),
            extents_of(update.shape),
        )
        if not stage.replaces_all:
            is_replaced = read_whole(Scatter(stage.shape, FALSE, replace(update, value=TRUE)))
            self._through(stage.element, adjoint.where(~is_replaced), extents_of(stage.shape))


def _without_ones(extents: Mapping[Expr, Expr]) -> tuple[Shape, dict[Expr, Expr]]:
    """The other extents as a shape, and what becomes of each position."""
    kept = {x: size for x, size in extents.items() if size is not ONE}
    shape = tuple(kept.values())
    return shape, dict.fromkeys(extents, ZERO) | dict(zip(kept, positions(shape), strict=True))


def _with_indices_spelled_out(each: Expr) -> Expr:
    """So that it can be seen how they depend on the positions."""

    def inlined(x: Expr) -> Expr:
        is_map = x.op == READ and type(x.value) is Map
        return zero_unless(at(rewrite(x.value.element, inlined, done), x.args[1:]), x.args[0]) if is_map else x

    done: dict[Expr, Expr] = {}
    guard, *indices = (rewrite(x, inlined, done) for x in each.args)
    return read(each.value, indices, guard)


def _as_read(operand: Expr, stage: Contract) -> Expr:
    """Of a map, whose last dimension is the depth."""
    shape = (*used_shape(stage.shape, operand), stage.length)
    element = at(operand, [position(d - 1) for d in range(-len(stage.shape), 0)], position(-1))
    return read(Map(shape, element), [*positions(shape[:-1]), DEPTH])


def _is_half_of_an_f16(each: Expr) -> bool:
    return isinstance(each.value, Map) and [x.dtype for x in reads([each.value.element])] == [f16]


def _summed_backwards(stage: Scan, terms: Expr) -> Expr:
    places = [position(d) for d in range(-len(stage.shape), 0)]
    places[stage.dimension] = stage.shape[stage.dimension] - 1 - places[stage.dimension]
    return at(read_whole(Scan(stage.shape, at(terms, places), stage.dimension)), places)
