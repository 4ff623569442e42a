"""Several tests of one position as one test of each end, so that an element costs one comparison and not three."""

from functools import reduce
from operator import and_

from tileroller.expr import TRUE, Expr, assume, conjuncts, convert, maximum, minimum
from tileroller.numerics.types import i32, index
from tileroller.plan.problem import LARGE_SIZE


def as_range(condition: Expr, place: Expr) -> Expr:
    starts, stops, others = [], [], []
    for test in conjuncts(condition):
        difference = _below_zero(test, place)
        if difference is not None and place not in (difference - place).variables:
            stops.append(place - difference)
        elif difference is not None and place not in (difference + place).variables:
            starts.append(place + difference)
        else:
            others.append(test)
    ends = [place < reduce(minimum, stops)] if stops else []
    ends += [reduce(maximum, starts) < place] if starts else []
    return reduce(and_, [*ends, *others], TRUE)


def _below_zero(test: Expr, place: Expr) -> Expr | None:
    """An index that is negative just where the test holds."""
    if test.op not in ("lt", "le") or place not in test.variables:
        return None
    if test.args[0].dtype is index:
        return test.args[0] - test.args[1] - int(test.op == "le")
    if (own := convert(place, i32)) not in set(test.args) or place.hi > LARGE_SIZE:
        return None
    # The other side is clamped to just outside the positions, so that no difference needs more than 32 bits.
    low, high = (place if x is own else _clamped(x, place.hi) for x in test.args)
    return low - high - int(test.op == "le")


def _clamped(x: Expr, last: int) -> Expr:
    return assume(convert(minimum(maximum(x, -1), last + 1), index), -1, last + 1)
