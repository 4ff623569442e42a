"""LDS banks: where each buffer keeps its elements, and how the lanes of each access collide."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tileroller.codegen.lane import lane_program
from tileroller.codegen.lane import statements as lane
from tileroller.explorer import elements
from tileroller.explorer.elements import ABSENT, Extent
from tileroller.explorer.tables import Table, tabulate
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.targets import Capability, Target

WORD = 4  # bytes in a bank
_NARROW_BANKS = 32

_BY_MATRIX_UNIT = (
    "The matrix unit reads this operand from LDS by itself, through a descriptor. No lane gives an address, "
    "and the model has no order for its reads."
)
_BY_COPY_ENGINE = (
    "The copy engine moves whole boxes between global memory and LDS. No lane gives an address in LDS, "
    "and the model has no order for the engine's accesses."
)
_BY_DIRECT_LOAD = (
    "The data goes from global memory into LDS without passing through registers. It is written as it arrives, "
    "and not in the groups of lanes that the model counts."
)
_FROM_GLOBAL_MEMORY = (
    "Lanes read this tensor from global memory straight into registers, so the load meets no bank of LDS."
)


@dataclass(frozen=True)
class Placement:
    name: str
    dtype: str
    axes: tuple[Extent, Extent]
    offsets: Table  # of each element of the first stage, in bits from the start of LDS, or ABSENT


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


@dataclass(frozen=True)
class UnmodelledAccess:
    """An access for which no conflicts are counted."""

    operation: Tag
    memory: str
    is_store: bool
    means: str
    reason: str


def placements(graph: KernelGraph) -> Iterator[Placement]:
    c, transfers = graph.coordinates, list(elements.transfers(graph))
    for buffer in c.find(Buffer):
        uses = [(view, tile) for view, tile in transfers if c.storage(view) == buffer]
        if not uses:  # barriers
            continue
        node, (view, tile) = c.get(buffer, Buffer), min(uses, key=lambda use: c.count(c.shape(use[1])))
        table = elements.offsets(c, view, tile)
        grain = elements.grain(table)
        table = np.where(table == ABSENT, ABSENT, table + 8 * (node.offset or 0))[:: grain[0], :: grain[1]]
        yield Placement(node.name, str(node.dtype), elements.axes(c, tile, grain), table)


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


def unmodelled_accesses(graph: KernelGraph, target: Target) -> list[UnmodelledAccess]:
    """One for each way in which a buffer or a tensor is reached."""
    c, found = graph.coordinates, dict[tuple[Tag, bool, str], UnmodelledAccess]()
    for tag in graph.control.descendants(graph.kernel):
        for view, means, reason in _unmodelled_views(graph, tag, target):
            is_store = view in graph.mapper.all(tag, "dest")
            access = UnmodelledAccess(tag, c.memory(view).name, is_store, means, reason)
            found.setdefault((c.storage(view), is_store, means), access)
    return list(found.values())


def _unmodelled_views(graph: KernelGraph, tag: Tag, target: Target) -> Iterator[tuple[Tag, str, str]]:
    """Each with the means by which the operation reaches it, and the reason."""
    c, mapper = graph.coordinates, graph.mapper
    match graph.control[tag]:
        case ops.Multiply():
            for view in (*mapper.all(tag, "lhs_view"), *mapper.all(tag, "rhs_view")):
                yield view, "wgmma", _BY_MATRIX_UNIT
        case ops.CopyTile(by_lanes=True):
            yield mapper.one(tag, "dest"), "direct load", _BY_DIRECT_LOAD
        case ops.CopyTile():
            engine = "TDM" if target.has(Capability.QUEUED_TENSOR_COPY) else "TMA"
            for view in filter(c.is_lds, (mapper.one(tag, "source"), mapper.one(tag, "dest"))):
                yield view, engine, _BY_COPY_ENGINE
        case ops.LoadTile(only_to_cache=False) if not c.is_lds(view := mapper.one(tag, "source")):
            readers = graph.readers(mapper.one(tag, "dest"))
            if not any(isinstance(c[written], Buffer) for reader in readers for written in graph.writes(reader)):
                yield view, "no LDS", _FROM_GLOBAL_MEMORY


def service(target: Target, size: int, *, is_store: bool) -> tuple[list[list[int]], int]:
    """The groups of lanes that can conflict, and the number of banks that they see."""
    banks = _NARROW_BANKS if is_store or size < 8 else target.bank_row_bytes // WORD
    if size > 8 and not is_store and target.lds_read_groups:
        return list(map(list, target.lds_read_groups)), banks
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
