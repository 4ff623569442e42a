"""A long reduction as two, so that many workgroups can share it: one of each chunk, and one of their results."""

from collections.abc import Callable

from tileroller.expr import TRUE, Expr, ceil_div, const, convert, equal, minimum
from tileroller.numerics.types import i32
from tileroller.program.rewrites import find_repair
from tileroller.program.sizes import Sizes
from tileroller.program.stages import (
    DEPTH,
    Combine,
    Memory,
    Reduce,
    at,
    guarded,
    position,
    positions,
    read,
)


def split(whole: Reduce, length: int, sizes: Sizes, stored: Callable[[Reduce], Memory]) -> Reduce:
    """The second. A chunk has `length` terms, and `stored` puts the chunks' results into memory."""
    chunks, chunk = ceil_div(whole.length, length), position(-len(whole.shape) - 1)
    place = length * chunk + DEPTH
    is_inside = TRUE if sizes.holds(equal(whole.length % length, 0)) else place < whole.length

    def in_chunk(term: Expr) -> Expr:
        return guarded(at(term, (), place), is_inside)

    def of_chunks(combine: Combine, term: Expr) -> Reduce:
        return Reduce((chunks, *whole.shape), term, combine, const(length), is_inside)

    def loaded(partial: Reduce) -> Expr:
        return read(stored(partial), (DEPTH, *positions(whole.shape)))

    def terms_in(number: Expr) -> Expr:
        return convert(minimum(whole.length - length * number, length), i32)

    if (repair := find_repair(whole.combine, whole.element)) is None:
        term = loaded(of_chunks(whole.combine, in_chunk(whole.element)))
    else:
        totals = of_chunks(repair.pivot_combine, in_chunk(repair.pivot_term))
        about_own = repair.term(repair.pivot(read(totals, (chunk, *positions(whole.shape))), terms_in(chunk)))
        partials, count = of_chunks(whole.combine, in_chunk(about_own)), terms_in(DEPTH)
        term = repair.moved(loaded(partials), count, repair.pivot(loaded(totals), count), repair.centre)
    return Reduce(whole.shape, term, whole.combine, chunks)
