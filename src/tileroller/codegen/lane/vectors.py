"""Finding the widest accesses that a tile's addresses allow.

Each register dimension is split into bits. A bit extends a vector if it moves the address by exactly the vector's
length, and the guard does not depend on it. The index algebra proves both, so nothing here knows of layouts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

from tileroller.codegen.lane.registers import Digits
from tileroller.codegen.lane.statements import Access
from tileroller.expr import TRUE, ZERO, Expr, Stage, const, partition, substitute, terms, total, variable
from tileroller.graph.hypergraph import Tag
from tileroller.targets import Exchange

WIDEST_BITS = 128


@dataclass(frozen=True)
class Transfer:
    """A tile's accesses to memory at `address`, or to LDS. `offset` is in bits, over the `free` dimensions."""

    address: Expr | None
    offset: Expr
    guard: Expr
    bits: int
    free: Sequence[Expr]


def vectors(
    transfer: Transfer, longest: int, exchanges: Sequence[Exchange], lane: Expr
) -> Iterator[tuple[Access, list[Digits]]]:
    """Each access, with the elements that it moves, in register order."""
    parts: dict[Expr, tuple[Tag, int]] = {}  # the dimension that each is part of, and its weight there
    split = {dimension: _split(dimension, parts) for dimension in transfer.free}
    transfer = replace(transfer, offset=substitute(transfer.offset, split), guard=substitute(transfer.guard, split))
    bits = [part for part in reversed(parts) if part.hi == 1]
    run, offset, exchange = _run(transfer, bits, longest), transfer.offset, None
    for candidate in exchanges:
        if len(run) * transfer.bits < WIDEST_BITS and (found := _exchanged(transfer, candidate, bits, lane)):
            (run, offset), exchange = found, candidate
            break

    base, offset = _base_and_offset(transfer.address, substitute(offset, dict.fromkeys(run, ZERO)) // 8)
    others = [part for part in parts if part not in run]
    for values in product(*(range(part.hi + 1) for part in others)):
        known = dict(zip(others, map(const, values), strict=True))
        first = dict.fromkeys((dimension.value for dimension in transfer.free), 0)
        for part, value in zip(others, values, strict=True):
            first[parts[part][0]] += value * parts[part][1]
        elements: list[Digits] = [first]
        for tag, weight in (parts[part] for part in run):
            elements += [{**digits, tag: digits[tag] + weight} for digits in elements]
        size = len(elements) * transfer.bits // 8
        yield Access(base, substitute(offset, known), size, substitute(transfer.guard, known), exchange), elements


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


def _is_aligned(transfer: Transfer, offset: Expr, run: Sequence[Expr]) -> bool:
    start = substitute(offset, dict.fromkeys(run, ZERO)) + (0 if transfer.address is None else 8 * transfer.address)
    return start.multiple % (transfer.bits << len(run)) == 0


def _run(transfer: Transfer, bits: Sequence[Expr], longest: int) -> list[Expr]:
    steps = _steps(transfer.offset, transfer.guard)
    run: list[Expr] = []
    while (length := transfer.bits << len(run)) < longest and steps.get(length) in bits:
        if not _is_aligned(transfer, transfer.offset, [*run, steps[length]]):
            break
        run.append(steps[length])
    return run


def _exchanged(transfer: Transfer, exchange: Exchange, bits: list[Expr], lane: Expr) -> tuple[list[Expr], Expr] | None:
    """The register bits of one access, and the address that each lane gives, if the exchange fits."""
    if exchange.bits != transfer.bits or transfer.guard is not TRUE:
        return None
    width = len(exchange.address)
    named = {f"l{i}": variable(f"l{i}", hi=1) for i in range(width)}
    above = lane // 2**width * 2**width
    offset = substitute(transfer.offset, {lane: above + total((bit, 2**i) for i, bit in enumerate(named.values()))})
    steps = _steps(offset, TRUE)
    for i, name in enumerate(exchange.run):
        found = steps.get(transfer.bits << i)
        if found is None or (found is not named[name] if name in named else found not in bits):
            return None
        named[name] = found
    spare = [bit for bit in bits if bit not in named.values()]
    missing = sorted(set(exchange.address) - set(named))
    run = [named[name] for name in exchange.run]
    if len(spare) < len(missing) or not _is_aligned(transfer, offset, run):
        return None
    named |= dict(zip(missing, spare, strict=False))
    own = dict.fromkeys(run, ZERO) | {named[name]: lane // 2**i % 2 for i, name in enumerate(exchange.address)}
    return [named[name] for name in sorted(named) if name.startswith("r")], substitute(offset, own)


def _base_and_offset(address: Expr | None, offset: Expr) -> tuple[Expr | None, Expr]:
    """What all lanes and registers share goes into the base, which leaves an offset that usually fits 32 bits."""
    if address is None:
        return None, offset
    shared, own = partition(offset, lambda atom: atom.stage <= Stage.UNIFORM)
    behind = min(terms(own)[1], 0)
    return address + shared + behind, own - behind
