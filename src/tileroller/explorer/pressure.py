"""Register pressure: how many registers hold a value that is still needed, at each line of assembly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from tileroller.explorer.listing import Cell, Line

_FILES = ("vector", "accumulator", "scalar", "predicate")


@dataclass(frozen=True)
class Pressure:
    live: dict[str, list[int]]  # for each register file that is used, by line
    loops: list[tuple[int, int]]  # first and last line, from 0


def pressure(lines: Sequence[Line]) -> Pressure:
    labels = {line.label: number for number, line in enumerate(lines) if line.label}
    jumps = {number: labels[line.jump] for number, line in enumerate(lines) if line.jump in labels and line.jump}
    successors: list[list[int]] = [[] for _ in lines]
    predecessors: list[list[int]] = [[] for _ in lines]
    for source, dest in (*((i, i + 1) for i, line in enumerate(lines[:-1]) if line.falls_through), *jumps.items()):
        successors[source].append(dest)
        predecessors[dest].append(source)

    bits: dict[Cell, int] = {}  # sets of registers are integers

    def mask(cells: set[Cell]) -> int:
        return sum(bits.setdefault(cell, 1 << len(bits)) for cell in cells)

    reads, writes = [mask(line.reads) for line in lines], [mask(line.writes) for line in lines]
    numbers = range(len(lines))
    needed = _solve(numbers[::-1], successors, lambda i, later: later & ~writes[i] | reads[i])
    # A guarded write also reads its register, which would otherwise seem live from the kernel's start.
    written = _solve(numbers, predecessors, lambda i, earlier: earlier | writes[i])
    before = [needed[i] & written[i] for i in numbers]
    after = [_union(needed, successors[i]) & written[i] | writes[i] for i in numbers]

    live = {}
    for file in _FILES:
        if own := sum(bit for cell, bit in bits.items() if cell[0] == file):
            live[file] = [max((before[i] & own).bit_count(), (after[i] & own).bit_count()) for i in numbers]
    return Pressure(live, sorted((dest, source) for source, dest in jumps.items() if dest < source))


def _solve(order: range, neighbours: Sequence[Sequence[int]], step: Callable[[int, int], int]) -> list[int]:
    """The smallest sets such that each line's is `step` of the union of its neighbours'."""
    sets, before = [0] * len(order), None
    while sets != before:
        before = sets.copy()
        for i in order:
            sets[i] = step(i, _union(sets, neighbours[i]))
    return sets


def _union(sets: Sequence[int], lines: Sequence[int]) -> int:
    return reduce(or_, (sets[i] for i in lines), 0)
