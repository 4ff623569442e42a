"""A launch with chains of products. It has no other loops, so what needs one is cut off."""

from collections.abc import Sequence
from functools import partial

from tileroller.expr import TRUE, Expr, const, rewrite
from tileroller.numerics.types import f32, i32
from tileroller.plan import nest
from tileroller.plan.nest import Fold, along, axes_of, placeholder
from tileroller.plan.partition.accesses import as_guarded_load
from tileroller.plan.partition.chains import (
    chained_operand,
    exponential_repair,
    in_each_turn,
    inner_products,
    own_dimensions,
)
from tileroller.plan.partition.columns import divided
from tileroller.plan.partition.fusing import MISPLACED, Fuser, Placed, Request, within_tile
from tileroller.program.program import stages_in
from tileroller.program.rewrites import find_repair, with_one_factor
from tileroller.program.sizes import Sizes
from tileroller.program.stages import Computed, Contract, Reduce, Scan, at, guarded, reads


def fuse(name: str, extents: dict[str, Expr], stores: Sequence[Placed], sizes: Sizes) -> Fuser:
    """Again if a size has been pinned on the way, since indices are simpler with its value."""

    def once() -> Fuser:
        products = stages_in((x for placed in stores for x in placed.store.update.formulas), Contract)
        chained = {x: number for x in products if (number := chained_operand(x, sizes)) is not None}
        return ChainFuser(name, extents, stores, sizes, chained) if chained else Fuser(name, extents, stores, sizes)

    before, fuser = len(sizes.equalities), once()
    return fuser if len(sizes.equalities) == before else once()


class ChainFuser(Fuser):
    copies_uneven_tensors = True

    def __init__(
        self, name: str, extents: dict[str, Expr], stores: Sequence[Placed], sizes: Sizes, chained: dict[Contract, int]
    ) -> None:
        self._chained = chained  # each outer product, with the number of its operand that comes of inner ones
        self._chains: dict[str, tuple[Expr, set[Expr]]] = {}  # by axis: its length, and the inner products' elements
        super().__init__(name, extents, stores, sizes)

    def _keeps_rows(self) -> bool:
        return False

    def _simplified(self, x: Expr) -> Expr:
        """Its domain may have split a dimension."""
        return rewrite(self.sizes.resolve(x), partial(divided, extents=self.extents, sizes=self.sizes))

    def _computed(self, stage: Computed, indices: Sequence[Expr], guard: Expr) -> Expr:
        if not isinstance(stage, Contract | Reduce):
            return super()._computed(stage, indices, guard)
        guard = self._needed(stage, indices, guard)
        axes = within_tile(*indices, guard) - {"m"}
        if isinstance(stage, Contract) and stage in self._chained and axes <= {"n"}:
            return self._outer_product(stage, indices, guard)
        if isinstance(stage, Contract) and len(axes) == 1 and axes <= self._chains.keys():
            return self._inner_product(stage, indices, guard, min(axes))
        if isinstance(stage, Reduce) and not axes and (found := self._riding_fold(stage, indices, guard)) is not None:
            return found
        chain = next((x for x in stages_in(stage.formulas, Contract) if x in self._chained), stage)
        self._refuse(chain, "it needs a loop of its own, beside a product of a product")
        return placeholder("cut", stage.dtype)

    def _chain_axis(self, length: Expr, term: Expr, *, is_new: bool) -> str | None:
        inner = set(inner_products(in_each_turn(term)))
        is_count = term.op == "select" and all(x.op == "const" for x in term.args[1:])  # of what a mask leaves
        for axis, (own_length, own) in self._chains.items():
            if (inner or is_count) and own_length is length and (inner <= own or (is_new and own <= inner)):
                own |= inner
                return axis
        if not is_new:
            return None
        self._chains[axis := self._axis("k", length, len(self._chains))] = length, inner
        return axis

    def _in_chain(self, term: Expr, axis: str, *, is_sum: bool) -> tuple[Expr, nest.Pivot | None]:
        def lowered(formula: Expr) -> Expr:
            return self._lower(at(formula, (), along(axis)))

        if not is_sum or not (repair := exponential_repair(term)):
            return rewrite(self._without_loops(term, axis), with_one_factor), None
        new, old, total = (placeholder(name, f32) for name in ("pivot", "old", "total"))
        count = placeholder("count", i32)
        around, varying = (rewrite(self._without_loops(x, axis), with_one_factor) for x in in_each_turn(term))
        moved = repair.moved(placeholder("partial", f32), count, old, new)
        return around, nest.Pivot(
            "max", varying, repair.pivot(total, count), moved, lowered(repair.centre), repair.rate
        )

    def _without_loops(self, formula: Expr, axis: str) -> Expr:
        """What is computed in each turn of a chain's loop cannot wait for another loop."""
        if earlier := [x.value for x in reads([formula]) if isinstance(x.value, Reduce | Scan)]:
            for stage in earlier:
                self._refuse(stage, "a product of a product needs it before it can start")
            return placeholder("cut", formula.dtype)
        return self._lower(at(formula, (), along(axis)))

    def _chain_operand(self, formula: Expr, axis: str, depth: str) -> nest.Operand:
        return nest.Operand(as_guarded_load(self._without_loops(formula, depth)), axis, depth)

    def _outer_product(self, stage: Contract, indices: Sequence[Expr], guard: Expr) -> Expr:
        sides = self._sides(stage, indices, guard, "n", is_reversed=bool(self._chained[stage]))
        if not sides or sides[0][0] != self._chained[stage]:
            self.requests.append(Request(stage, MISPLACED, or_else=self._chained[stage]))
            return placeholder("cut", stage.dtype)
        rows = [
            axes_of(indices[d]) for d in own_dimensions(stage, sides[0][0])[-1:] if self.sizes.of(stage.shape[d]) > 1
        ]
        if rows and rows[0] and "m" not in rows[0]:
            self.wishes.append(Request(stage, "its rows would be computed one at a time"))
        depth = str(self._chain_axis(stage.length, sides[0][1], is_new=True))
        term, pivot = self._in_chain(sides[0][1], depth, is_sum=True)
        operands = nest.Operand(term, "m", depth), self._chain_operand(sides[1][1], "n", depth)
        self.operand_numbers[product := nest.Product(*operands, stage.common, pivot)] = [x for x, _ in sides]
        return self._element(product, stage)

    def _inner_product(self, stage: Contract, indices: Sequence[Expr], guard: Expr, column: str) -> Expr:
        if not (sides := self._sides(stage, indices, guard, column)):
            return self._refuse(stage, MISPLACED)
        depth = self._axis("d", const(self.sizes.pin(stage.length)), column)
        a, b = (self._chain_operand(x, axis, depth) for (_, x), axis in zip(sides, ("m", column), strict=True))
        self.operand_numbers[product := nest.Product(a, b, stage.common)] = [number for number, _ in sides]
        return self._element(product, stage)

    def _riding_fold(self, stage: Reduce, indices: Sequence[Expr], guard: Expr) -> Expr | None:
        term, is_sum = self._simplified(guarded(at(stage.element, indices), guard)), stage.combine == "add"
        is_plain = stage.guard is TRUE and (not find_repair(stage.combine, term) or exponential_repair(term))
        if not is_plain or (axis := self._chain_axis(stage.length, term, is_new=False)) is None:
            return None
        term, pivot = self._in_chain(term, axis, is_sum=is_sum)
        return self._element(Fold(stage.combine, term, axis, pivot=pivot), stage)
