"""The questions that a launch asks about an index: is it in range, and does it stay in its block?"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tileroller.expr import ONE, ZERO, Expr, equal, evaluate, substitute, variable
from tileroller.plan.nest import along, axes_of
from tileroller.plan.partition.accesses import axis_of, linear
from tileroller.plan.partition.domains import LONGEST_BLOCK
from tileroller.program.sizes import LIMIT, Sizes

_BLOCK_NUMBER = variable("block", hi=LIMIT)
_LONGEST_SEARCH = 2**16


def is_always_inside(index: Expr, size: Expr, extents: Mapping[str, Expr], sizes: Sizes) -> bool:
    if index.lo >= 0 and index.hi < sizes.resolve(size).lo:
        return True
    parts = linear(index, sizes)
    least = most = parts.pop(ONE, ZERO)
    for atom, coefficient in parts.items():
        if (axis := axis_of(atom)) is None or coefficient.lo < 0:
            return False
        most += coefficient * (extents[axis] - 1)
    condition = (least >= 0) & (most < size)
    return bool(sizes.of(condition)) and sizes.holds(condition)


def divided(x: Expr, extents: Mapping[str, Expr], sizes: Sizes) -> Expr:
    """A quotient or a remainder of `divisor·a + b`, where `b` is less than the divisor all along its axis."""
    if x.op not in ("floordiv", "mod") or x.dtype is not ZERO.dtype:
        return x
    dividend, divisor = x.args
    for atom, coefficient in (*linear(dividend, sizes).items(), (ZERO, divisor)):
        rest = dividend - atom * coefficient
        place, step = rest.args if rest.op == "floordiv" else (rest, ONE)
        extent = extents.get(axis_of(place) or "")
        if coefficient is divisor and extent is not None and sizes.resolve(extent) is divisor * step:
            return atom if x.op == "floordiv" else rest
    return x


class Shuffle(NamedTuple):
    """An index that is `start + within`, where `within` stays in the aligned `block` of the position."""

    start: int
    within: Expr
    block: int


def as_shuffle(index: Expr, guard: Expr, axis: str, extent: Expr, sizes: Sizes) -> Shuffle | None:
    """Wherever `guard` holds. The sizes in it must then keep their values."""
    symbols = [var for var in index.variables if var is not along(axis)]
    if axes_of(index) != {axis} or not all(map(sizes.knows, symbols)) or 0 in map(sizes.of, (extent, *symbols)):
        return None
    known = sizes.copy()
    for symbol in sorted(symbols, key=lambda var: var.rank):
        known.pin(symbol)
    found = _in_every_block(known.resolve(index), axis, known) or _in_one_block(index, guard, axis, extent, known)
    if found and known.holds(equal(extent % found.block, 0)):
        sizes.absorb(known)
        return found
    return None


def _shuffle(local: Expr, axis: str, block: int, first: int) -> Shuffle | None:
    """`local` is the index for each element of the block that starts at `first`."""
    element, own = variable("element", hi=block - 1), along(axis) % block
    blocks = np.unique(evaluate(local, {"element": np.arange(block)}) // block)
    start = int(blocks[0]) * block
    within = along(axis) - own + substitute(local - start, {element: own})
    return Shuffle(start - first, within, block) if len(blocks) == 1 else None


def _in_every_block(index: Expr, axis: str, sizes: Sizes) -> Shuffle | None:
    for block in (1 << bits for bits in range(1, LONGEST_BLOCK.bit_length())):
        place = block * _BLOCK_NUMBER + variable("element", hi=block - 1)
        parts = linear(substitute(index, {along(axis): place}) - block * _BLOCK_NUMBER, sizes)
        local = sum((atom * coefficient for atom, coefficient in parts.items()), ZERO)
        if _BLOCK_NUMBER not in local.variables and (found := _shuffle(local, axis, block, 0)):
            return found
    return None


def _in_one_block(index: Expr, guard: Expr, axis: str, extent: Expr, sizes: Sizes) -> Shuffle | None:
    symbols = [var for var in guard.variables if var is not along(axis)]
    if not all(map(sizes.knows, symbols)) or sizes.of(extent) > _LONGEST_SEARCH:
        return None
    places = np.arange(sizes.pin(extent))
    example = {var.value: int(sizes.of(var)) for var in symbols}
    places = places[np.broadcast_to(evaluate(guard, {**example, along(axis).value: places}), places.shape)]
    block = len(places)
    if not 1 < block <= LONGEST_BLOCK or block.bit_count() > 1 or places[0] % block or places[-1] - places[0] >= block:
        return None
    for symbol in sorted(symbols, key=lambda var: var.rank):
        sizes.pin(symbol)
    place = int(places[0]) + variable("element", hi=block - 1)
    return _shuffle(substitute(sizes.resolve(index), {along(axis): place}), axis, block, int(places[0]))
