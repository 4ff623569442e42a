"""A chain of products in the first graph: one loop, for the inner products, the reductions and the outer products.

for k: { Mask;  scores = Contract(a, b);  terms = f(scores);  reduce them;  sums = Contract(terms, c) };  Merge
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Protocol

from tileroller.expr import TRUE, ZERO, Expr, apply, const, convert, equal, rewrite, select
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, Space
from tileroller.graph.hypergraph import Tag
from tileroller.numerics.types import DType, f32, working_type
from tileroller.passes.build import exponentials
from tileroller.passes.build.folds import Folds
from tileroller.passes.build.frames import Frame, Frames
from tileroller.passes.build.ranges import as_range
from tileroller.plan.masks import assuming, masks_of, on_indices, parts_of, restated, terms_along
from tileroller.plan.nest import Fold, Load, Operand, Pivot, Product, axes_of, filled, is_batch
from tileroller.program.rewrites import contracted
from tileroller.program.stages import Combine, combined, identity


class Values(Protocol):
    """What the builder does for all nests."""

    def value(self, formula: Expr, frame: Frame) -> Expr: ...

    def assigned(self, name: str, value: Expr, frame: Frame, axes: Iterable[str], scope: Iterable[str]) -> Tag: ...

    def moved(self, source: Tag, frame: Frame, axes: Iterable[str], *, scope: Iterable[str] | None = None) -> Expr: ...

    def chain_operand(self, operand: Operand, dtype: DType) -> Tag: ...


@dataclass(frozen=True)
class _State:
    """A tile that is carried from turn to turn."""

    tile: Tag
    start: Expr
    frame: Frame
    axes: frozenset[str]
    combine: ops.Combine
    pivot: "_Pivot | None" = None  # that it is a sum about


@dataclass(frozen=True)
class _Pivot:
    tile: Tag
    rate: float
    axes: frozenset[str]
    power: Expr  # of each term of this turn
    factor: Tag  # that moves a sum from the last turn's pivot to this one's


class Chain:
    def __init__(self, frames: Frames, folds: Folds, values: Values, axis: str) -> None:
        nest, c = frames.problem.nest, frames.coordinates
        self._frames, self._folds, self._values, self._axis, self._coordinates = frames, folds, values, axis, c
        self._inner = [x for x in nest.inner_products if x.b.axis == axis]
        self.outer = [x for x in nest.products if x.depth == axis]
        self.folds = [x for x in nest.all(Fold) if x.axis == axis]
        self.frame = frames.frame([*nest.axes[:-1], axis])
        self._states: dict[object, _State] = {}
        self._pivots: dict[tuple[Expr, float], _Pivot] = {}
        self._plain = c.dimension(Kind.TILE_NUMBER, 2, "is plain")
        c.define_as(self._plain, ZERO)
        self._is_plain = equal(c.value(self._plain), 1)
        self._masks = {
            x: found for x in masks_of(terms_along(nest, axis)) if (found := restated(x, frames.problem, axis))
        }
        self._unmasked = [found.surely for found in self._masks.values()]

    def build(self) -> None:
        """Afterwards its frame knows the folds, and the main frame the outer products."""
        frames, dtype = self._frames, self._frames.problem.nest.chain_type
        with frames.loop(self._axis, self.frame):
            operands = (*(side for x in self._inner for side in (x.a, x.b)), *(x.b for x in self.outer))
            tiles = {side: self._values.chain_operand(side, dtype) for side in dict.fromkeys(operands)}
            scores = [self._inner_product(x, tiles[x.a], tiles[x.b]) for x in self._inner]
            for product, tile in zip(self._inner, scores, strict=True):
                with frames.making(product):
                    copy = self._assigned("scores", self._coordinates.value(tile), product.axes)
                self.frame.known[product] = self._coordinates.value(copy)
            for pivot in filter(None, (*(x.pivot for x in self.outer), *(x.pivot for x in self.folds))):
                with frames.making(self._sum_of_powers(pivot.term) or self.outer[0]):
                    self._pivot(pivot)
            for fold in self.folds:
                with frames.making(fold):
                    self._carry(fold)
            terms = [self._outer_operands(product, dtype) for product in self.outer]
            for product, roles in zip(self.outer, terms, strict=True):
                frames.emit([self._axis], ops.Contract(), rhs=tiles[product.b], **roles)
            self._mask(scores[0], tiles)
        self._merge()
        self._finish()

    # In the loop

    def _assigned(self, name: str, value: Expr, axes: Iterable[str]) -> Tag:
        return self._values.assigned(name, value, self.frame, axes, [self._axis])

    def _value(self, formula: Expr) -> Expr:
        problem = self._frames.problem
        formula = rewrite(formula, exponentials.rough) if problem.nest.chain_type.bits == 16 else formula
        return self._values.value(rewrite(formula, lambda x: contracted(on_indices(x, problem))), self.frame)

    def _inner_product(self, product: Product, lhs: Tag, rhs: Tag) -> Tag:
        with self._frames.making(product):
            tile = self._frames.tile("inner product", product.dtype, self.frame, product.axes, Space.ACCUMULATOR)
        self._frames.emit([self._axis], ops.Contract(), dest=tile, lhs=lhs, rhs=rhs)
        return tile

    def _masked(self, term: Expr, nothing: Expr) -> Expr:
        """For any turn."""
        exact = {x: found.condition for x, found in self._masks.items() if found.is_exact is TRUE}
        value, wide = self._value(assuming(term, exact)), working_type(term.dtype)
        is_inside = self._frames.is_inside(self.frame, [self._axis])
        value, nothing = convert(value, wide), convert(nothing, wide)
        if value.op == "select" and value.args[2] is nothing:
            is_inside, value = is_inside & value.args[0], value.args[1]
        is_inside = as_range(is_inside, self._frames.place(self.frame, self._axis))
        return convert(select(is_inside, value, nothing), term.dtype)

    def _without_masks(self, term: Expr) -> Expr:
        return assuming(term, dict.fromkeys(self._masks, TRUE))

    def _term(self, term: Expr, combine: Combine, pivot: Pivot | None) -> Expr:
        if term.op == "convert" and term.dtype.is_float and term.args[0].dtype is f32:  # so that it rounds just once
            return convert(self._term(term.args[0], combine, pivot), term.dtype)
        power = {"power": self._pivot(pivot).power} if pivot else {}
        plain = filled(self._value(self._without_masks(term)), **power)
        if pivot and not axes_of(term):  # the power is masked already
            return plain
        general, wide = filled(self._masked(term, identity(combine, term.dtype)), **power), working_type(term.dtype)
        return convert(select(self._is_plain, convert(plain, wide), convert(general, wide)), term.dtype)

    def _carried(self, key: object, start: Expr, axes: frozenset[str], combine: ops.Combine) -> Tag:
        """For whole rows."""
        tile = self._frames.tile("so far", start.dtype, self.frame, axes, Space.CARRIED)
        self._frames.emit((), ops.Assign(start), dest=tile)
        self._states[key] = _State(tile, start, self.frame, axes, combine)
        return tile

    def _pivot(self, pivot: Pivot) -> _Pivot:
        if (key := (pivot.term, pivot.rate)) in self._pivots:
            return self._pivots[key]
        c, emit, axes = self._coordinates, self._frames.emit, axes_of(pivot.term) - {self._axis}
        terms, scale = self._exponents(pivot.term)
        terms_tile = self._assigned("exponents", terms, axes | {self._axis})
        combine: ops.Combine = "fast_max" if self._sum_of_powers(pivot.term) else "max"
        largest = self._folds.reduced(combine, terms_tile, [self._axis])

        kept = self._carried(key, const(f32.least, f32), axes, "fast_max")
        before = c.value(self._assigned("last pivot", c.value(kept), axes))
        step = exponentials.step(largest, scale, before, pivot.rate)
        emit([self._axis], ops.Assign(step.pivot), dest=kept)
        if (extreme := Fold("max", pivot.term, self._axis)) in self.folds and extreme not in self._states:
            tile = self._carried(extreme, identity("max", f32), axes, combine)
            emit([self._axis], ops.Assign(apply(combine, c.value(tile), step.largest)), dest=tile)
        offset, shifted = (
            self._rewritable("offset", step.offset, axes),
            self._rewritable("shifted", c.value(terms_tile), axes | {self._axis}),
        )
        shift = c.value(self._assigned("shift", step.shift, axes))
        emit([self._axis], ops.Assign(shifted - shift, apply("ne", shift, 0)), dest=shifted.value)
        power = apply("exp2", apply("fma", shifted, step.factor, offset))
        power = c.value(self._assigned("power", power, axes | {self._axis}))
        factor = self._assigned("factor", exponentials.moved(before, step.pivot, pivot.rate), axes)
        self._pivots[key] = _Pivot(kept, pivot.rate, axes, power, factor)
        return self._pivots[key]

    def _rewritable(self, name: str, value: Expr, axes: frozenset[str]) -> Expr:
        """It is computed here, and not where it is used."""
        tile = self._frames.tile(name, value.dtype, self.frame, axes, Space.CARRIED)
        self._frames.emit([self._axis], ops.Assign(value), dest=tile)
        return self._coordinates.value(tile)

    def _exponents(self, exponent: Expr) -> tuple[Expr, Expr]:
        """As terms times a positive scale. If that is known only later, then only plain turns leave it out."""
        is_narrow = self._frames.problem.nest.chain_type.bits == 16
        general, scale, is_allowed = exponentials.simplified(exponent, is_narrow=is_narrow)
        if is_allowed is not TRUE or scale.op != "const":
            general, scale = exponent, const(1, f32)
        plain, plain_scale, is_allowed = exponentials.simplified(self._without_masks(exponent), is_narrow=is_narrow)
        self._unmasked.append(is_allowed)
        plain, plain_scale = self._value(plain), self._value(plain_scale)
        masked = self._masked(general, identity("max", f32))
        return select(self._is_plain, plain, masked), select(self._is_plain, plain_scale, scale)

    def _sum_of_powers(self, exponent: Expr) -> Fold | None:
        """It is NaN if any exponent is, so the maximum need not look out for that."""
        return next((x for x in self.folds if x.pivot and x.pivot.term is exponent and not axes_of(x.term)), None)

    def _carry(self, fold: Fold) -> None:
        """Each lane reduces its own strand of a row."""
        if fold in self._states:
            return
        c, emit, axes = self._coordinates, self._frames.emit, axes_of(*fold.terms) - {self._axis}
        start, pivot = identity(fold.combine, fold.dtype), self._pivot(fold.pivot) if fold.pivot else None
        kept = self._folds.along_strand("partial result", fold.term, axes, fold, self.frame, Space.CARRIED)
        emit((), ops.Assign(start), dest=kept)
        terms = self._assigned("terms", self._term(fold.term, fold.combine, fold.pivot), axes | {self._axis})
        own = self._folds.reduced(fold.combine, terms, [self._axis], self._folds.strand(self.frame, self._axis))
        earlier = c.value(kept) * c.value(pivot.factor) if pivot else c.value(kept)
        emit([self._axis], ops.Assign(combined(fold.combine, earlier, own)), dest=kept)
        self._states[fold] = _State(kept, start, self.frame, axes, fold.combine, pivot)

    def _outer_operands(self, product: Product, dtype: DType) -> dict[str, list[Tag]]:
        frames, main = self._frames, self._frames.main
        axes = [*filter(is_batch, frames.problem.nest.axes), "m", self._axis]
        own = [axis for axis in axes if axis in product.axes | {self._axis}]
        term = convert(self._term(product.a.value, "add", product.pivot), dtype)
        lhs = self._values.moved(self._assigned("terms", term, own), frames.frame(own), own).value
        pivot, factors = self._pivot(product.pivot) if product.pivot else None, []
        if pivot:
            factors = [self._values.moved(pivot.factor, main, pivot.axes, scope=[self._axis]).value]
        sums = frames.tile("product", product.dtype, main, product.axes, Space.ACCUMULATOR)
        self._states[product] = _State(sums, const(0, product.dtype), main, product.axes, "add", pivot)
        return {"dest": [sums], "lhs": [lhs], "factor": factors}

    def _mask(self, scores: Tag, operands: Iterable[Operand]) -> None:
        """In a plain turn the loads' guards hold too, since the copy engine cannot test them."""
        frames, problem = self._frames, self._frames.problem
        loads = [x.value.value for x in operands if x.axis != "m" and isinstance(x.value.value, Load)]
        guards = (restated(part, problem, self._axis) for load in loads for part in parts_of(load.guard))
        unmasked = [*self._unmasked, *(found.surely for found in guards if found)]
        needed = [found.maybe for found in self._masks.values()]
        conditions = (self._values.value(reduce(and_, tests, TRUE), self.frame) for tests in (needed, unmasked))
        row, column = (frames.place(self.frame, axis).value for axis in ("m", self._axis))
        frames.emit([self._axis], ops.Mask(*conditions), tile=scores, row=row, column=column, plain=self._plain)

    # After the loop

    def _merge(self) -> None:
        c, frames, states = self._coordinates, self._frames, list(self._states.values())
        others = {x.tile: c.tile(MacroTile("other piece", x.start.dtype), c.shape(x.tile)) for x in states}
        rows = [frames.place(frame, "m").value for frame in dict.fromkeys(x.frame for x in states)]
        merge = ops.Merge(tuple(x.start for x in states))
        with frames.inside(merge, state=others.keys(), others=others.values(), rows=rows):
            factors: dict[tuple[_Pivot, Frame], list[Expr]] = {}
            for pivot, frame in dict.fromkeys((x.pivot, x.frame) for x in states if x.pivot):
                own, other = c.value(pivot.tile), c.value(others[pivot.tile])
                values = (exponentials.moved(x, exponentials.later(own, other), pivot.rate) for x in (own, other))
                tiles = [self._values.assigned("factor", x, self.frame, pivot.axes, ()) for x in values]
                factors[pivot, frame] = [self._in(frame, tile, pivot.axes) for tile in tiles]
            for x in states:
                parts = [c.value(x.tile), c.value(others[x.tile])]
                value = apply(x.combine, *parts)
                if x.pivot:
                    first, second = factors[x.pivot, x.frame]
                    value = apply("fma", parts[1], second, parts[0] * first)
                frames.emit((), ops.Assign(value), dest=x.tile)

    def _in(self, frame: Frame, tile: Tag, axes: Iterable[str]) -> Expr:
        return self._coordinates.value(tile) if frame is self.frame else self._values.moved(tile, frame, axes)

    def _finish(self) -> None:
        """Each fold after those that its centre comes of."""
        c, known = self._coordinates, self.frame.known
        totals = {}
        for fold in self.folds:
            state = self._states[fold]
            is_whole = not c.shape(state.tile) or c.kind(c.shape(state.tile)[-1]) is not Kind.STRAND
            totals[fold] = c.value(state.tile) if is_whole else self._folds.reduced(fold.combine, state.tile, ())
        for fold in self.folds:
            known[fold] = totals[fold] * self._to_centre(fold.pivot, self.frame) if fold.pivot else totals[fold]
            if self._states[fold].combine == "fast_max" and (powers := self._sum_of_powers(fold.term)):
                known[fold] = select(equal(totals[powers], totals[powers]), known[fold], totals[powers])
        for product in self.outer:
            sums, main = c.value(self._states[product].tile), self._frames.main
            main.known[product] = sums * self._to_centre(product.pivot, main) if product.pivot else sums

    def _to_centre(self, pivot: Pivot, frame: Frame) -> Expr:
        last, axes = self._coordinates.value(self._pivot(pivot).tile), axes_of(pivot.term, pivot.centre) - {self._axis}
        factor = filled(
            pivot.moved, partial=const(1, f32), old=last, pivot=self._values.value(pivot.centre, self.frame)
        )
        return self._in(frame, self._values.assigned("factor", factor, self.frame, axes, ()), axes)
