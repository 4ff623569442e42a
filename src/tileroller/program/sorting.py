"""A stable merge sort of integer keys along one axis, as stages of a program.

No key moves step by step. Each counts those that come before it in its block, and goes straight to that place. In the
first blocks it looks at every key. Later ones are made of sorted parts, and it searches each of those.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tileroller.errors import Error
from tileroller.expr import TRUE, ZERO, Expr, const, convert, equal, maximum, minimum, select, substitute
from tileroller.numerics.types import i32, i64, index
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import DEPTH, Reduce, Scatter, Shape, Update, flattened, position, positions, read_whole

FEW_KEYS = 1024  # comparing all pairs of so many is quicker than another launch
_MOST_KEYS = 2**28  # the next span would not fit in 32 bits
_FIRST_BLOCK, _PARTS = 256, 16


def key_of(indices: Sequence[Expr], lengths: Sequence[Expr], is_valid: Expr, sizes: Sizes) -> Expr:
    """One number for a place in several dimensions, or -1."""
    word = i32 if sizes.holds(count(lengths) < i32.largest) else i64
    return select(is_valid, convert(flattened(indices, lengths), word), -1)


class Along(NamedTuple):
    """Arrays that differ only in their length along an axis."""

    like: Shape
    axis: int

    @property
    def length(self) -> Expr:
        return self.like[self.axis]

    @property
    def here(self) -> Expr:
        return position(self.axis - len(self.like))

    def shape(self, length: Expr) -> Shape:
        return (*self.like[: self.axis], length, *self.like[self.axis + 1 :])

    def at(self, formula: Expr, place: Expr) -> Expr:
        return substitute(formula, {self.here: convert(place, index)})

    def stored(self, element: Expr, length: Expr, guard: Expr = TRUE) -> Expr:
        """It is read only where `guard` holds."""
        update = Update(shape := self.shape(length), positions(shape), element, guard)
        return read_whole(Scatter(shape, const(0, element.dtype), update, replaces_all=True))

    def scattered(self, element: Expr, place: Expr, places: Expr, guard: Expr = TRUE) -> Expr:
        """Among zeros. With no guard, every place gets one."""
        indices = tuple(convert(place, index) if d == self.axis else x for d, x in enumerate(positions(self.like)))
        update = Update(self.like, indices, element, guard)
        return read_whole(Scatter(self.shape(places), const(0, element.dtype), update, replaces_all=guard is TRUE))


class Sorted(NamedTuple):
    arrays: Along
    key: Expr
    origin: Expr  # where the key was
    span: int  # a power of two. Each block of so many keys is in order

    @staticmethod
    def of(key: Expr, arrays: Along, sizes: Sizes) -> "Sorted":
        """There must be several keys."""
        length = arrays.length
        if not sizes.holds(length <= _MOST_KEYS):
            raise Error(f"{sizes.of(length)} indices must be sorted to find their repeats, and the limit is 2^28")
        blocks = Sorted(arrays, arrays.stored(key, length), convert(arrays.here, i32), 1)
        blocks = blocks._merged(FEW_KEYS if sizes.holds(length <= FEW_KEYS) else _FIRST_BLOCK, sizes)
        while sizes.holds(length > blocks.span):
            blocks = blocks._merged(_PARTS, sizes)
        return blocks

    @property
    def starts_a_run(self) -> Expr:
        return equal(self.arrays.here, 0) | self._differs_from(maximum(self.arrays.here - 1, ZERO))

    @property
    def ends_a_run(self) -> Expr:
        here, last = self.arrays.here, self.arrays.length - 1
        return equal(here, last) | self._differs_from(minimum(here + 1, last))

    def run_of(self, key: Expr) -> tuple[Expr, Expr]:
        """Where the keys that equal it start and end."""
        first = const(0, i32)
        return self._before(key, first, first), self._before(key, convert(self.arrays.length, i32), first)

    def _differs_from(self, place: Expr) -> Expr:
        return ~equal(self.arrays.at(self.key, place), self.key)

    def _merged(self, parts: int, sizes: Sizes) -> "Sorted":
        arrays, span, length = self.arrays, self.span * parts, self.arrays.length
        here, is_last = convert(arrays.here, i32), sizes.holds(length <= span)
        start = const(0, i32) if is_last else here & -span
        parts = parts // 2 if self.span > 1 and sizes.holds(2 * length <= span) else parts  # the rest is past the end
        terms = length if is_last and self.span == 1 else const(parts)
        before = self._before(self.key, here, start + convert(DEPTH, i32) * self.span)
        rank = start + read_whole(Reduce(arrays.like, before, "add", terms))
        key, origin = (arrays.scattered(x, rank, length) for x in (self.key, self.origin))
        return Sorted(arrays, key, origin, span)

    def _before(self, key: Expr, place: Expr, start: Expr) -> Expr:
        """How many keys of the block at `start` come before this one, which is at `place`."""
        last, end = convert(self.arrays.length - 1, i32), start
        for step in (*(self.span >> halvings for halvings in range(1, self.span.bit_length())), 1):
            probe = end + (step - 1)
            other = self.arrays.at(self.key, minimum(probe, last))
            end = select((probe <= last) & ((other < key) | (equal(other, key) & (probe < place))), end + step, end)
        return end - start
