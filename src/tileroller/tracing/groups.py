"""Rows that come in groups, whose sizes only the device knows."""

from typing import Any, NamedTuple

from tileroller.expr import ONE, ZERO, const, convert
from tileroller.numerics.types import i32, index
from tileroller.program.stages import (
    DEPTH,
    HEIGHT_STEP,
    TALLEST_TILE,
    Map,
    RowGroup,
    Scatter,
    Update,
    at,
    position,
    zero_unless,
)
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array, array
from tileroller.tracing.recording import current
from tileroller.tracing.value import as_value, checked, computed, elementwise, named


class Groups(NamedTuple):
    table: Array  # as `RowGroup` has it

    @staticmethod
    def of(lengths: Any) -> "Groups":
        heights = tr.maximum(tr.arange(TALLEST_TILE // HEIGHT_STEP + 1) * HEIGHT_STEP, 1)[:, None]
        tiles = tr.where(lengths > 0, (lengths - 1) // heights + 1, 0)
        return Groups(tr.cumsum(tr.pad(tiles, ((0, 0), (1, 0))), axis=1))

    def picked(self, each: Array) -> Array:
        """Of [groups, rows, columns], each row from its own group. Only those are ever computed."""
        count, rows, columns = each.sizes
        current().uses[RowGroup] += 1
        has_ended = at(self.table.element, [ZERO, DEPTH + ONE]) <= convert(position(-1), i32)
        group = named(RowGroup((rows,), convert(has_ended, i32), "add", count - ONE, use=current().uses[RowGroup]))
        own = convert(at(group, [position(-2)]), index)
        picker = Map((rows, columns), at(each.element, [own, position(-2), position(-1)]))  # a place to cut at
        return array(computed((rows, columns), each.dtype, named(picker)))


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
