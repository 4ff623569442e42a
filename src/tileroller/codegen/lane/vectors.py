"""Finding the widest accesses that a tile's addresses allow.

Each register dimension is split into bits. A bit extends a vector if it moves the address by exactly the vector's
length, and the guard does not depend on it. The index algebra proves both, so nothing here knows of layouts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import gcd
from typing import NamedTuple

from tileroller.codegen.lane.registers import Digits
from tileroller.codegen.lane.statements import Access
from tileroller.errors import GraphError
from tileroller.expr import TRUE, ZERO, Expr, Stage, const, partition, substitute, terms, total, variable
from tileroller.graph.hypergraph import Tag
from tileroller.targets import Exchange

WIDEST_BITS = 128
_WINDOW = 32  # elements
_WINDOW_LANE_BITS = 2


@dataclass(frozen=True)
class Transfer:
    """A tile's accesses to memory at `address`, or to LDS. `offset` is in bits, over the `free` dimensions."""

    address: Expr | None
    offset: Expr
    guard: Expr
    bits: int
    free: Sequence[Expr]
    bound: Digits
    is_store: bool
    elsewhere: tuple[Expr, ...] = ()  # the offset and guard in any turn, where registers outlive a turn


class Window(NamedTuple):
    """Where lanes interleave finely, each loads the whole vector, and picks its own elements out of it."""

    run: int  # elements that it has side by side
    pitch: int  # elements from one such run to the next
    first_bit: Expr


@dataclass(frozen=True)
class Vector:
    """Adjacent elements. Each entry of `elements` has all those of the tile that are at one address."""

    accesses: tuple[Access, ...]
    elements: list[list[Digits]]
    window: Window | None = None


@dataclass(frozen=True)
class _Shape:
    run: list[Expr]  # register bits
    start: Expr
    length: int  # in elements
    exchange: Exchange | None = None
    window: Window | None = None


def vectors(transfer: Transfer, longest: int | None, exchanges: Sequence[Exchange], lane: Expr) -> Iterator[Vector]:
    """`longest` counts elements."""
    parts: dict[Expr, tuple[Tag, int]] = {}  # the dimension that each is part of, and its weight there
    split = {dimension: _split(dimension, parts) for dimension in transfer.free}
    transfer = replace(transfer, offset=substitute(transfer.offset, split), guard=substitute(transfer.guard, split))
    elsewhere = [substitute(x, split) for x in transfer.elsewhere]
    deciding = transfer.offset, transfer.guard, *elsewhere
    idle = [part for part in parts if not any(part in x.variables for x in deciding)]
    bits = [part for part in reversed(parts) if part.hi == 1 and part not in idle]
    if elsewhere:
        longest = _plain(replace(transfer, offset=elsewhere[0]), bits, longest or WIDEST_BITS).length
    shape = _plain(transfer, bits, longest or WIDEST_BITS)
    if transfer.address is None and shape.length * transfer.bits < WIDEST_BITS:
        found = (_exchanged(transfer, exchange, bits, lane) for exchange in exchanges)
        shape = next(filter(None, found), None) or _windowed(transfer, shape, bits, lane) or shape

    size = -(-shape.length * transfer.bits // 8)
    piece = size if shape.exchange else gcd(size, WIDEST_BITS // 8, _alignment(transfer, shape.start) // 8)
    if _alignment(transfer, shape.start) % 8 or piece < min(size, 4):
        raise GraphError(f"a lane's elements of {transfer.bits} bits do not fill whole bytes or words of memory")
    base, offset = _base_and_offset(transfer.address, shape.start // 8)

    def moved(digits: Digits, part: Expr, times: int) -> Digits:
        tag, weight = parts[part]
        return {**digits, tag: digits[tag] + times * weight}

    others = [part for part in parts if part not in shape.run and part not in idle]
    for values in product(*(range(part.hi + 1) for part in others)):
        first: Digits = {**transfer.bound, **{dimension.value: 0 for dimension in transfer.free}}
        for part, value in zip(others, values, strict=True):
            first = moved(first, part, value)
        elements = [[first]]
        for part in idle:
            elements = [[moved(digits, part, times) for times in range(part.hi + 1) for digits in elements[0]]]
        for part in shape.run:
            elements += [[moved(digits, part, 1) for digits in same] for same in elements]
        known = dict(zip(others, map(const, values), strict=True))
        start, guard = substitute(offset, known), substitute(transfer.guard, known)
        accesses = tuple(Access(base, start + done, piece, guard, shape.exchange) for done in range(0, size, piece))
        yield Vector(accesses, elements, shape.window)


def _split(dimension: Expr, parts: dict[Expr, tuple[Tag, int]]) -> Expr:
    """An odd number, followed by bits."""
    size = dimension.hi + 1
    even = size & -size
    pieces = [(size // even, even)] * (size > even) + [(2, 1 << i) for i in reversed(range(even.bit_length() - 1))]
    own = {variable((dimension.value, weight), hi=count - 1): weight for count, weight in pieces}
    parts.update({part: (dimension.value, weight) for part, weight in own.items()})
    return total(own.items())


def _steps(offset: Expr, guard: Expr) -> Mapping[int, Expr]:
    """The variables that do nothing but move the address, by how far."""
    parts, _ = terms(offset)
    entangled = guard.variables.union(*(atom.variables for atom, _ in parts if atom.op != "var"))
    return {step: atom for atom, step in parts if atom.op == "var" and atom not in entangled}


def _alignment(transfer: Transfer, start: Expr) -> int:
    return (start + (0 if transfer.address is None else 8 * transfer.address)).multiple


def _without(offset: Expr, bits: Sequence[Expr]) -> Expr:
    return substitute(offset, dict.fromkeys(bits, ZERO))


def _plain(transfer: Transfer, bits: Sequence[Expr], longest: int) -> _Shape:
    """Six-bit elements never make one aligned access, so they are taken as far as they go, in several."""
    steps = _steps(transfer.offset, transfer.guard)
    run: list[Expr] = []
    most = min(longest * transfer.bits, WIDEST_BITS)
    while (length := transfer.bits << len(run)) < most and steps.get(length) in bits:
        if transfer.bits != 6 and _alignment(transfer, _without(transfer.offset, [*run, steps[length]])) % (2 * length):
            break
        run.append(steps[length])
    return _Shape(run, _without(transfer.offset, run), 1 << len(run))


def _with_lane_bits(offset: Expr, lane: Expr, count: int) -> tuple[Expr, dict[str, Expr]]:
    named = {f"l{i}": variable(f"l{i}", hi=1) for i in range(count)}
    low = total((bit, 2**i) for i, bit in enumerate(named.values()))
    return substitute(offset, {lane: lane // 2**count * 2**count + low}), named


def _exchanged(transfer: Transfer, exchange: Exchange, bits: list[Expr], lane: Expr) -> _Shape | None:
    if (exchange.bits, exchange.is_store) != (transfer.bits, transfer.is_store) or transfer.guard is not TRUE:
        return None
    offset, named = _with_lane_bits(transfer.offset, lane, len(exchange.address))
    steps = _steps(offset, TRUE)
    for i, name in enumerate(exchange.run):
        found = steps.get(transfer.bits << i)
        if found is None or (found is not named[name] if name in named else found not in bits):
            return None
        named[name] = found
    spare = [bit for bit in bits if bit not in named.values()]
    missing = sorted(set(exchange.address) - set(named))
    start, length = _without(offset, [named[name] for name in exchange.run]), transfer.bits << len(exchange.run)
    if len(spare) < len(missing) or _alignment(transfer, start) % (length & -length):
        return None
    named |= dict(zip(missing, spare, strict=False))
    own = {named[name]: lane // 2**i % 2 for i, name in enumerate(exchange.address)}
    run = [named[name] for name in sorted(named) if name.startswith("r")]
    return _Shape(run, substitute(start, own), 1 << len(run), exchange)


def _windowed(transfer: Transfer, plain: _Shape, bits: list[Expr], lane: Expr) -> _Shape | None:
    """For runs of less than a word, if neighbouring lanes have the runs in between."""
    if plain.length * transfer.bits >= 32 or transfer.is_store or transfer.guard is not TRUE:
        return None
    offset, named = _with_lane_bits(transfer.offset, lane, _WINDOW_LANE_BITS)
    steps = _steps(offset, TRUE)
    found = [steps.get(transfer.bits << i) for i in range(_WINDOW.bit_length() - 1)]
    lanes, above = found[len(plain.run) :][: len(named)], found[len(plain.run) + len(named) :]
    if lanes != list(named.values()) or not all(bit in bits for bit in above):
        return None
    run = [bit for bit in found if bit is not None and bit in bits]
    sharers = 2 ** len(named)
    window = Window(plain.length, plain.length * sharers, lane % sharers * (plain.length * transfer.bits))
    return _Shape(run, _without(offset, [*run, *named.values()]), _WINDOW, window=window)


def _base_and_offset(address: Expr | None, offset: Expr) -> tuple[Expr | None, Expr]:
    """What all lanes and registers share goes into the base, which leaves an offset that usually fits 32 bits."""
    if address is None:
        return None, offset
    shared, own = partition(offset, lambda atom: atom.stage <= Stage.UNIFORM)
    behind = min(terms(own)[1], 0)
    return address + shared + behind, own - behind
