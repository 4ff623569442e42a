"""Rows that come in groups, whose sizes only the device knows."""

from typing import NamedTuple

from tileroller.expr import ONE, ZERO, Expr, const, convert, equal
from tileroller.numerics.types import i32, index
from tileroller.program.program import stages_in
from tileroller.program.stages import (
    DEPTH,
    HEIGHT_STEP,
    TALLEST_TILE,
    Contract,
    Map,
    RowGroup,
    Scatter,
    Update,
    at,
    position,
    read_whole,
    zero_unless,
)
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array, array
from tileroller.tracing.recording import current, next_use
from tileroller.tracing.value import as_value, checked, computed, elementwise, named


class Groups(NamedTuple):
    table: Array  # as `RowGroup` has it

    @staticmethod
    def of(lengths: Array) -> "Groups":
        heights = tr.maximum(tr.arange(TALLEST_TILE // HEIGHT_STEP + 1) * HEIGHT_STEP, 1)[:, None]
        tiles = tr.where(lengths > 0, (lengths - 1) // heights + 1, 0)
        return Groups(tr.cumsum(tr.pad(tiles, ((0, 0), (1, 0))), axis=1))

    def picked(self, each: Array) -> Array:
        """Of [groups, rows, columns], each row from its own group. Only those are ever computed."""
        _, rows, columns = each.sizes
        own = convert(at(self._of_rows(each.sizes[0], rows), [position(-2)]), index)
        picker = Map((rows, columns), at(each.element, [own, position(-2), position(-1)]))  # a place to cut at
        return array(computed((rows, columns), each.dtype, named(picker)))

    def summed(self, result: Array, a: Array, b: Array, is_used: Array) -> Array:
        """`result` is each group's part of `a @ b`, over the rows in use. Its gradients are `picked` products."""
        group = at(self._of_rows(result.sizes[0], a.sizes[1]), [DEPTH])
        is_own = equal(group, convert(position(-3), i32)) & at(is_used.element, [DEPTH])
        stage = stages_in([result.element], Contract)[-1]
        operands = at(a.element, [position(-2), DEPTH]), at(b.element, [DEPTH, position(-1)])
        if a.dtype is b.dtype and a.dtype.is_float and not (a.is_quantized or b.is_quantized):
            first, second = (
                zero_unless(convert(x, own.dtype), is_own) for x, own in zip(operands, (a, b), strict=True)
            )
            current().twins[stage] = read_whole(stage.with_formulas(first, second))
        return result

    def _of_rows(self, count: Expr, rows: Expr) -> Expr:
        has_ended = at(self.table.element, [ZERO, DEPTH + ONE]) <= convert(position(-1), i32)
        return named(RowGroup((rows,), convert(has_ended, i32), "add", count - ONE, use=next_use(RowGroup) + 1))


def required(x: Array, condition: Array, message: str) -> Array:
    """The kernel stops unless the condition holds."""
    return array(elementwise(x.dtype, lambda value, holds: checked(value, holds, message), as_value(x), condition))


def only_where(condition: Array, x: Array) -> Array:
    """Zeros elsewhere, where nothing is read."""
    return array(elementwise(x.default_type, zero_unless, x, condition))


def scattered(values: Array, places: Array) -> Array:
    """A vector with each value at its place. The places must be a permutation."""
    update = Update(values.sizes, (convert(places.element, index),), values.element)
    return array(computed(values.sizes, i32, named(Scatter(values.sizes, const(0, i32), update, replaces_all=True))))
