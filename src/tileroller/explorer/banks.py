"""LDS banks: where each buffer keeps its elements, and how the lanes of each access collide."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tileroller.codegen.lane import lane_program
from tileroller.codegen.lane import statements as lane
from tileroller.explorer.lanes import Extent, axes, element_number
from tileroller.explorer.tables import Table, tabulate
from tileroller.graph.coordinates import Buffer, Kind, MacroTile, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.targets import Target

WORD = 4  # bytes in a bank
_NARROW_BANKS = 32
# In a read of more than 8 bytes these GPUs serve lanes out of order: each group's first lanes of four, below 32.
_WIDE_READS = {"gfx942": ((0, 20), (4, 16), (8, 28), (12, 24)), "gfx950": ((0, 12, 20, 24), (4, 8, 16, 28))}


@dataclass(frozen=True)
class Placement:
    name: str
    dtype: str
    axes: tuple[Extent, Extent]
    offsets: Table  # of each element of the first stage, in bits from the start of LDS; -1 if it is not there


@dataclass(frozen=True)
class Access:
    """The first wave's part in the worst of an operation's instructions."""

    operation: Tag
    buffer: str
    is_store: bool
    size: int  # bytes for each lane
    instructions: int
    banks: int
    addresses: list[int | None]  # by lane; None where the guard fails
    groups: list[list[int]]  # the lanes that are served together
    extra_cycles: int


def placements(graph: KernelGraph) -> Iterator[Placement]:
    c = graph.coordinates
    for buffer in c.find(Buffer):
        uses = [(view, tile) for view in c.views(buffer) for tile in _tiles_at(graph, view)]
        if not uses:  # barriers
            continue
        node, (view, tile) = c.get(buffer, Buffer), min(uses, key=lambda use: c.count(c.shape(use[1])))
        values = [element_number(c, tile), Indexer(c).index(view)]
        free = [t for t in referenced(values[0]) if t in c.registers(tile) or c.kind(t) in (Kind.WAVE, Kind.LANE)]
        element, offset = tabulate(values, {tag: c.count([tag]) for tag in free})
        rows, columns = axes(c, tile)
        offsets = np.full(rows[1] * columns[1], -1, np.int64)
        offsets[element] = offset + 8 * (node.offset or 0)
        yield Placement(node.name, str(node.dtype), (rows, columns), offsets.reshape(rows[1], -1))


def _tiles_at(graph: KernelGraph, view: Tag) -> Iterator[Tag]:
    """The tiles that are moved to or from a view."""
    for tag in graph.mapper.operations(view):
        roles = graph.mapper.roles[tag]
        if view in (*roles.get("source", ()), *roles.get("dest", ())):
            ends = (other for role in ("source", "dest", "tile") for other in roles.get(role, ()))
            yield from (other for other in ends if isinstance(graph.coordinates[other], MacroTile))


def accesses(graph: KernelGraph, target: Target) -> list[Access]:
    """One for each operation, or for each set of copies of one. Addresses are those that the code is made from."""
    c, by_operation, origin = graph.coordinates, dict[Tag, list[lane.Load | lane.Store]](), graph.kernel
    for statement in lane.flatten(lane_program(graph, target).body):
        if isinstance(statement, lane.Origin):
            origin = statement.operation
        elif isinstance(statement, lane.Load | lane.Store) and statement.access.base is None:
            by_operation.setdefault(origin, []).append(statement)

    found: dict[tuple[Tag, bool, int], Access] = {}
    lanes = {graph.mapper.one(graph.kernel, "lane"): target.wave_size}
    for tag, statements in by_operation.items():
        is_store = isinstance(statements[0], lane.Store)
        view, candidates = graph.mapper.one(tag, "dest" if is_store else "source"), []
        for access in dict.fromkeys(statement.access for statement in statements):
            offsets, guards = tabulate([access.offset, access.guard], lanes)
            addresses = [offset if guard else None for offset, guard in zip(offsets.tolist(), guards, strict=True)]
            groups, banks = service(target, access.size, is_store=is_store)
            cost, name = extra_cycles(addresses, access.size, groups, banks), c.memory(view).name
            candidates.append(Access(tag, name, is_store, access.size, len(statements), banks, addresses, groups, cost))
        worst = max(candidates, key=lambda candidate: candidate.extra_cycles)
        found.setdefault((view, is_store, worst.extra_cycles), worst)
    return list(found.values())


def service(target: Target, size: int, *, is_store: bool) -> tuple[list[list[int]], int]:
    """The groups of lanes that can conflict, and the number of banks that they see."""
    banks = _NARROW_BANKS if is_store or size < 8 else target.bank_row_bytes // WORD
    if size > 8 and not is_store and target.name in _WIDE_READS:
        halves = [(half, quads) for half in (0, 32) for quads in _WIDE_READS[target.name]]
        return [[half + first + i for first in quads for i in range(4)] for half, quads in halves], banks
    together = min(banks // (4 if size > 8 else max(size // WORD, 1)), target.wave_size)
    return [list(range(first, first + together)) for first in range(0, target.wave_size, together)], banks


def extra_cycles(addresses: Sequence[int | None], size: int, groups: Sequence[Sequence[int]], banks: int) -> int:
    """A group takes as many cycles as its busiest bank has different words to give."""
    extra = 0
    for group in groups:
        starts = [address // WORD for number in group if (address := addresses[number]) is not None]
        words = {start + i for start in starts for i in range(max(size // WORD, 1))}
        extra += max(Counter(word % banks for word in words).values(), default=1) - 1
    return extra
