"""The comparison of `runtime.overlap.can_be_in_place`, as a formula."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tileroller.expr import TRUE, Expr, equal


class AccessedDimension(NamedTuple):
    along: Hashable  # the index that a launch goes through it with, or None
    size: Expr
    stride: Expr


def take_same_steps(read: Sequence[AccessedDimension], written: Sequence[AccessedDimension]) -> Expr:
    """Each element is read only for the one that is written in its place."""
    counts = [Counter(dimension.along for dimension in side) for side in (read, written)]
    shared = {x for x in counts[0] if x is not None and counts[0][x] == counts[1][x] == 1}
    partners, holds = {dimension.along: dimension for dimension in written}, TRUE
    for along, size, stride in read:
        if along in shared:
            other = partners[along]
            holds &= (size < 2) & (other.size < 2) | (size > 1) & (other.size > 1) & equal(stride, other.stride)
    for along, size, _ in (*read, *written):
        if along not in shared:
            holds &= size < 2
    return holds
