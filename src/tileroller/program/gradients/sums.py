"""Adding up, for each element of an array, what the positions that read it send back. The order is always the same."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tileroller.expr import ONE, Expr, Stage, convert, equal, select, substitute
from tileroller.numerics.types import DType, index, working_type
from tileroller.program.gradients import groups
from tileroller.program.gradients.adjoint import Adjoint, Twins, all_of, extents_of, staged
from tileroller.program.gradients.diagonals import Diagonals
from tileroller.program.gradients.gathers import summed_by_key
from tileroller.program.gradients.keeping import comes_of_a_wide_product
from tileroller.program.gradients.transposing import Transposition
from tileroller.program.sizes import LONGEST_FLATTENED, Sizes, count
from tileroller.program.sorting import Along, key_of
from tileroller.program.stages import (
    DEPTH,
    Contract,
    Map,
    Reduce,
    Shape,
    at,
    flattened,
    guarded,
    position,
    positions,
    read_whole,
    unflattened,
    used_shape,
    zero_unless,
)


class Term(NamedTuple):
    """What each position sends: an adjoint, or its product with a `factor` on the matrix unit."""

    adjoint: Adjoint
    factor: Expr | None = None
    common: DType | None = None
    known_zero: tuple[Expr, ...] = ()  # the adjoint is 0 already where one of these fails


class Summer:
    def __init__(self, sizes: Sizes, twins: Twins) -> None:
        """It adds to the `twins`, for a derivative of its sums."""
        self._sizes, self._twins, self._groups = sizes, twins, groups.Picker()

    def sent_back(self, each: Expr, extents: Mapping[Expr, Expr], term: Term) -> Adjoint | None:
        """The adjoint of the array that `each` reads, from positions with these extents."""
        sizes = self._sizes
        shape, extents = tuple(map(sizes.resolve, each.value.shape)), {x: sizes.resolve(y) for x, y in extents.items()}
        if not all(sizes.holds(size > 0) for size in (*shape, *extents.values())):
            return None
        guard, *indices = formulas = list(map(sizes.resolve, each.args))
        if term.factor is None and (diagonals := Diagonals.of(formulas, extents)):
            numbers, own, (guard, *indices) = diagonals.numbered(formulas)
            sums = self._along_diagonals(diagonals, numbers, own, term)
            extents, term = extents_of(own), Term(Adjoint(sums).where(guard))
        return self._transposed(indices, shape, extents, term)

    def _along_diagonals(self, diagonals: Diagonals, indices: Sequence[Expr], shape: Shape, term: Term) -> Expr:
        direct = plain(self._transposed(indices, shape, diagonals.extents, term))
        if not (comes_of_a_wide_product([term.adjoint.value], self._sizes) and diagonals.are_long(self._sizes)):
            return staged(shape, direct)
        indices, blocks, sums = diagonals.in_blocks(indices, term.adjoint)
        stage = Map(shape, plain(self._transposed(indices, shape, extents_of(blocks), Term(sums))))
        self._twins[stage] = direct  # the blocks read at clamped indices, which only a search could undo
        return read_whole(stage)

    def _transposed(self, indices: Sequence[Expr], shape: Shape, extents: Mapping[Expr, Expr], term: Term) -> Adjoint:
        sizes, found = self._sizes, Transposition(indices, shape, extents, self._sizes)
        picking = {x: n for x, n in found.free.items() if any(x in i.variables for i in found.irregular.values())}
        others = {x: n for x, n in found.free.items() if x not in picking}
        if not picking:
            inside = all_of(found.is_inside)
            tests = (_is_at(guarded(x, inside), positions(shape)[d]) for d, x in found.irregular.items())
            return self._summed(shape, others, _changed(term, found.moved), found.is_inside).where(all_of(tests))

        # The positions that pick take the place of one of the dimensions that they pick along.
        axis, length = max(found.irregular), count(picking.values())
        along = dict(zip(picking, unflattened(position(axis - len(shape)), list(picking.values())), strict=True))
        own = tuple(length if d == axis else ONE if d in found.irregular else size for d, size in enumerate(shape))
        is_inside = [substitute(test, along) for test in found.is_inside]
        sent = self._summed(own, others, _changed(term, lambda x: substitute(found.moved(x), along)), is_inside)
        indices = [
            guarded(substitute(x, along), all_of(x for x in is_inside if x.variables.isdisjoint(others)))
            for x in found.irregular.values()
        ]
        lengths = [shape[d] for d in found.irregular]
        is_valid = all_of([*sent.mask, *(x >= 0 for x in indices)])
        key = key_of(indices, lengths, is_valid, sizes)
        wanted = flattened([positions(shape)[d] for d in found.irregular], lengths)
        whole, value = Along(own, axis), staged(own, sent.value)
        total, mask = summed_by_key(value, staged(own, key), whole, count(lengths), self._twins, sizes)
        return Adjoint(whole.at(total, wanted), tuple(whole.at(test, wanted) for test in mask))

    def _summed(self, shape: Shape, free: Mapping[Expr, Expr], term: Term, is_inside: Sequence[Expr]) -> Adjoint:
        """Over the `free` variables. Nothing may be read for a term unless all of `is_inside` holds."""
        sizes, inside = self._sizes, all_of(is_inside)
        if group := groups.summed_over(term.adjoint.mask, free):
            wider = {group.variable: position(-len(shape) - 1)}
            rest = term._replace(
                adjoint=Adjoint(term.adjoint.value, tuple(x for x in term.adjoint.mask if x is not group.test))
            )
            others, tests = (
                {x: n for x, n in free.items() if x is not group.variable},
                [substitute(x, wider) for x in is_inside],
            )
            each = self._summed(
                (free[group.variable], *shape), others, _changed(rest, lambda x: substitute(x, wider)), tests
            )
            return self._groups.picked(each, group, shape)
        mask = [*is_inside, *(guarded(test, inside) for test in term.adjoint.mask)]
        outer = tuple(test for test in mask if test.variables.isdisjoint(free))
        inner = [groups.as_range(test) for test in mask if not test.variables.isdisjoint(free)]
        ranges = set(inner) - set(mask)  # of groups, which bound a product's loop only if both operands have them
        if not free or term.factor is None:
            wide = working_type(term.common or term.adjoint.value.dtype)
            value = convert(term.adjoint.value, wide)
            value = (
                value if term.factor is None else select(all_of(term.known_zero), value * convert(term.factor, wide), 0)
            )
            return Adjoint(self._reduced(shape, free, Adjoint(guarded(value, inside), tuple(inner)).whole), outer)

        # A product of a product runs along one axis. If there are more, a reduction follows it.
        longest = max(reversed([*free]), key=lambda x: sizes.of(free[x]))
        is_chained = comes_of_a_wide_product([term.adjoint.value, term.factor], sizes)
        is_worthwhile = is_chained and sizes.of(free[longest]) >= min(map(sizes.of, shape[-2:]), default=1)
        if len(free) > 1 and (is_worthwhile or not sizes.holds(count(free.values()) <= LONGEST_FLATTENED)):
            lengths = [n for x, n in free.items() if x is not longest]
            along = dict(
                zip((x for x in free if x is not longest), unflattened(position(-len(shape) - 1), lengths), strict=True)
            )
            tests = [substitute(test, along) for test in is_inside]
            parts = self._summed(
                (count(lengths), *shape),
                {longest: free[longest]},
                _changed(term, lambda x: substitute(x, along)),
                tests,
            )
            kept = [x for x in parts.mask if position(-len(shape) - 1) in x.variables]
            element = at(Adjoint(parts.value, tuple(kept)).whole, [DEPTH, *positions(shape)])
            return Adjoint(read_whole(Reduce(shape, element, "add", count(lengths))), outer)

        assert term.common is not None
        operands, known = [term.adjoint.value, term.factor], [guarded(x, inside) for x in term.known_zero]
        moving = [{x for x in operand.variables if not sizes.knows(x)} | set(free) for operand in operands]

        def fits(test: Expr, side: int) -> bool:
            return all(x in moving[side] or x.stage <= Stage.LAUNCH for x in test.variables)

        tests = list(dict.fromkeys([*is_inside, *inner]))
        first = [x for x in tests if fits(x, 0) or not fits(x, 1)]
        second = [x for x in tests if fits(x, 1) or x in ranges]
        second += [
            x
            for x in known
            if fits(x, 1) and x.variables & set(free) <= term.factor.variables and x.variables & set(free)
        ]
        along = dict(zip(free, unflattened(DEPTH, list(free.values())), strict=True))
        a, b = (
            substitute(zero_unless(x, all_of(own)), along) for x, own in zip(operands, (first, second), strict=True)
        )
        return Adjoint(read_whole(Contract(used_shape(shape, a, b), a, b, count(free.values()), term.common)), outer)

    def _reduced(self, shape: Shape, free: Mapping[Expr, Expr], element: Expr) -> Expr:
        unused = [n for x, n in free.items() if x not in element.variables]
        used = {x: n for x, n in free.items() if x in element.variables}
        if len(used) == 1 or (used and self._can_flatten(element, count(used.values()))):
            term = substitute(element, dict(zip(used, unflattened(DEPTH, list(used.values())), strict=True)))
            element = read_whole(Reduce(used_shape(shape, term), term, "add", count(used.values())))
        elif used:
            (first, length), *rest = sorted(used.items(), key=lambda each: self._sizes.of(each[1]))
            parts = self._reduced((length, *shape), dict(rest), substitute(element, {first: position(-len(shape) - 1)}))
            element = read_whole(Reduce(shape, at(parts, [DEPTH, *positions(shape)]), "add", length))
        return element * convert(count(unused), element.dtype) if unused else element

    def _can_flatten(self, element: Expr, terms: Expr) -> bool:
        """A wide product joins a sum along one of its axes. For a sum along several, it would be stored."""
        return not comes_of_a_wide_product([element], self._sizes) and self._sizes.holds(terms <= LONGEST_FLATTENED)


def plain(adjoint: Adjoint) -> Expr:
    return Adjoint(adjoint.value, tuple(map(groups.as_range, adjoint.mask))).whole


def _changed(term: Term, change: Callable[[Expr], Expr]) -> Term:
    adjoint = Adjoint(change(term.adjoint.value), tuple(map(change, term.adjoint.mask)))
    factor = None if term.factor is None else change(term.factor)
    return Term(adjoint, factor, term.common, tuple(map(change, term.known_zero)))


def _is_at(loaded: Expr, place: Expr) -> Expr:
    """In the type that the index was loaded in."""
    if loaded.op == "convert" and loaded.dtype is index:
        return equal(loaded.args[0], convert(place, loaded.args[0].dtype))
    return equal(loaded, place)
