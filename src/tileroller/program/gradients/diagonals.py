"""Reads whose indices have two positions in them only as their difference, as a bias for each distance has.

All places on a diagonal then read one element. So their terms are first added up along the diagonals, and only those
sums go on to the array, whatever its index makes of a distance.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from tileroller.expr import ONE, Expr, ceil_div, const, maximum, minimum, subexpressions, substitute, terms
from tileroller.expr.algebra import COMPARISONS, READ
from tileroller.numerics.types import i32, i64, index
from tileroller.program.gradients.adjoint import Adjoint
from tileroller.program.gradients.groups import as_range
from tileroller.program.sizes import Sizes
from tileroller.program.stages import DEPTH, Reduce, Shape, position, read_whole, used_shape

BLOCK = 128  # the side of a tile of a product
_SMALL = 2**24  # an offset that cannot make a position wrap


class Diagonals(NamedTuple):
    row: Expr
    column: Expr
    extents: Mapping[Expr, Expr]  # of those and all other positions

    @staticmethod
    def of(formulas: Sequence[Expr], extents: Mapping[Expr, Expr]) -> "Diagonals | None":
        """Along which none of the formulas changes."""
        used = [x for x, extent in extents.items() if extent is not ONE and any(x in f.variables for f in formulas)]
        for row, column in combinations(used, 2):
            if all(slope == 0 for slope in _slopes(formulas, {row, column})):
                return Diagonals(row, column, extents)
        return None

    def are_long(self, sizes: Sizes) -> bool:
        """Whether their sums in blocks take less memory than their terms."""
        return all(sizes.holds(self.extents[x] > 2 * BLOCK) for x in (self.row, self.column))

    def numbered(self, formulas: Sequence[Expr]) -> tuple[list[Expr], Shape, list[Expr]]:
        """An array with an element for each diagonal: its indices, its shape, and the formulas at its positions."""
        others = [x for x in self._others if any(x in formula.variables for formula in formulas)]
        last_column = self.extents[self.column] - 1
        shape = (*(self.extents[x] for x in others), self.extents[self.row] + last_column)
        first = {x: position(d) for d, x in enumerate([*others, self.row], -len(shape))} | {self.column: last_column}
        return [*others, self.row - self.column + last_column], shape, [substitute(x, first) for x in formulas]

    def in_blocks(self, indices: Sequence[Expr], adjoint: Adjoint) -> tuple[list[Expr], Shape, Adjoint]:
        """Square blocks that lie on one diagonal, added up element by element: the same problem, in little memory."""
        rows, columns, last = self.extents[self.row], self.extents[self.column], self._blocks(self.row) - 1
        shape = (*(self.extents[x] for x in self._others), last + self._blocks(self.column), const(BLOCK), const(BLOCK))
        others = {x: position(d) for d, x in enumerate(self._others, -len(shape))}

        def in_block(number: Expr) -> tuple[Expr, Expr]:
            return BLOCK * number + position(-2), BLOCK * (number + position(-3) - last) + position(-1)

        def moved(formula: Expr, row: Expr, column: Expr) -> Expr:
            return substitute(formula, others | {self.row: row, self.column: column})

        # Where a block overhangs, memory is read at the edge. Other tests stay linear, so that they can skip blocks.
        row, column = in_block(DEPTH)
        inside = minimum(row, rows - 1), minimum(maximum(column, 0), columns - 1)
        mask = [moved(x, *(inside if _touches_memory(x) else (row, column))) for x in map(as_range, adjoint.mask)]
        term = Adjoint(moved(adjoint.value, *inside), (row < rows, column >= 0, column < columns, *mask)).whole
        sums = Reduce(used_shape(shape, term), term, "add", last + 1)
        return [moved(x, *in_block(last)) for x in indices], shape, Adjoint(read_whole(sums))

    @property
    def _others(self) -> list[Expr]:
        return [x for x, extent in self.extents.items() if x not in {self.row, self.column} and extent is not ONE]

    def _blocks(self, place: Expr) -> Expr:
        return ceil_div(self.extents[place], BLOCK)


def _slopes(formulas: Sequence[Expr], moving: set[Expr]) -> list[int | None]:
    """What each gains when these positions all gain 1, if that is the same everywhere."""
    found: dict[Expr, int | None] = {}
    for x in subexpressions(formulas):
        slopes = [slope for arg in x.args if (slope := found[arg]) is not None]
        found[x] = int(x in moving) if not x.args else _slope(x, slopes) if len(slopes) == len(x.args) else None
    return [found[x] for x in formulas]


def _slope(x: Expr, slopes: list[int]) -> int | None:
    """From those of its arguments. A sum is right even if it wraps, and all else only if nothing does."""
    if not any(slopes):
        return 0
    if x.op == "sum":
        return sum(slope * dict(terms(x)[0]).get(arg, 0) for arg, slope in zip(x.args, slopes, strict=True))
    if x.op in ("add", "sub", "neg"):
        return slopes[-1] * (1 if x.op == "add" else -1) + sum(slopes[:-1])
    if any(map(_may_wrap, subexpressions(x.args))):
        return None
    if x.op == "convert" and (x.dtype is index or x.dtype in (i32, i64)):
        return slopes[0]
    return 0 if x.op in COMPARISONS and len(set(slopes)) == 1 else None


def _may_wrap(x: Expr) -> bool:
    return abs(x.value) > _SMALL if x.op == "const" else x.op in (READ, "var") and x.dtype is not index


def _touches_memory(test: Expr) -> bool:
    return any(x.op in (READ, "asserted") for x in subexpressions([test]))
