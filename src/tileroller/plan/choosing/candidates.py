"""The schedules that are worth estimating for a product whose operands the copy engine loads."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tileroller.expr import subexpressions
from tileroller.expr.functions import spelled_out
from tileroller.plan.choosing.operands import (
    can_stream,
    exchanges_results,
    families,
    scales_of_sums,
    sides,
    skips_turns,
    takes_one_tile_at_a_time,
)
from tileroller.plan.choosing.paths import engine_obstacle, fetched_loads
from tileroller.plan.nest import Fold, axes_of
from tileroller.plan.plan import (
    ENOUGH_STAGES,
    FETCH_AND_STORE_BUFFERS,
    MOST_STAGES,
    PANEL_BYTES,
    STORE_BUFFERS,
    Plan,
    cluster_shape,
)
from tileroller.plan.problem import VECTOR_BYTES, Problem
from tileroller.schedule import Schedule
from tileroller.targets import Capability, Target

Array = NDArray[Any]  # with a row for each candidate, and a column for each value of M
ROWS = 64  # of one instruction
_ACCUMULATORS = {1: 224, 2: 224, 3: 100, 4: 64}  # that a lane has room for, by the number of consumers
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (1, 4), (4, 1), (2, 4))
_HALVES = (136, 144, 160)  # of tiles that take two instructions side by side
_MOST_ROWS_BY_LANES = 128  # the producer keeps each one's address in registers
_HEAVY = 16  # operations for each element, past which an epilogue needs registers of its own


@dataclass(frozen=True)
class Traits:
    """All that the estimates know of a problem, apart from its sizes. Pairs are for m and n."""

    products: int
    can_stream: bool
    operands: tuple[int, int]
    element_bytes: tuple[float, float]
    runs_along_k: tuple[bool, bool]
    depth: int  # of one instruction
    widths: tuple[int, ...]  # that it comes in
    decoded: int | None  # the side that is decoded on its way out of LDS
    promotes: bool
    result_bytes: float  # that the epilogue moves for each element
    widest_result: int  # in bytes
    is_ragged: bool  # the engine cannot store it
    work: float  # operations for each element
    random_work: float  # and those for random words, which four elements along n have in common
    exchanges: bool = False  # lanes need each other's results
    rules_out_teams: bool = False  # it has barriers outside the loop along K, or that loop's length varies
    columns: tuple[int, int] = (1, 1)  # the least that a tile has, and what they are a multiple of
    owns_rows: bool = False
    by_lanes: tuple[bool, bool] = (False, False)  # the producer's lanes fetch it
    has_pieces: bool = False  # its tiles go to several results, which waves side by side along n would store slowly
    has_windows: bool = False  # they divide indices, and come back to each element several times
    has_groups: bool = False
    loaded_bytes: float = 0  # for each element, by the epilogue's lanes
    fetched_bytes: float = 0  # of those, that the engine can fetch
    stored_bytes: float = 0
    scales_sums: bool = False  # with the operands swapped, each lane would load a scale for every column


def traits_of(problem: Problem, target: Target, given: Schedule) -> Traits | None:
    """None unless the instructions read LDS, and the engine can fill it."""
    nest = problem.nest
    family, swapped = families(problem, target, given.accumulation)[0]
    if not target.has(Capability.TENSOR_COPY) or not family[0].reads_lds:
        return None
    probe = Plan(target, (ROWS, ROWS, PANEL_BYTES), (1, 1), family[0], swapped)
    if "registers" in (given.load_a, given.load_b) or engine_obstacle(problem, probe):
        return None
    first, by_axis = family[0], [[side for side in sides(problem) if side.axis == axis] for axis in "mn"]
    m, n = (own[0] for own in by_axis)
    outputs = [output.access for output in nest.outputs]
    moved = [access for access in (*outputs, *(load.access for load in nest.loads)) if {"m", "n"} <= {*access.axes}]
    nodes = [x for x in subexpressions(spelled_out(nest.values)) if x.args]
    m_along_k, n_along_k = (problem.contiguous_axis(side.operand.load.access) != side.operand.axis for side in (m, n))
    scales_sums = bool(scales_of_sums(problem, probe))
    is_ragged = any(problem.vector_bytes(access) < VECTOR_BYTES for access in outputs)
    return Traits(
        len(nest.products) + len(nest.folds_of_tiles),
        can_stream(problem),
        (len(by_axis[0]), len(by_axis[1])),
        (m.dtype.bits / 8, n.dtype.bits / 8),
        (m_along_k, n_along_k),
        first.shape[2],
        tuple(sorted({instruction.shape[1] for instruction in family})),
        int(swapped) if first.decodes_late else None,
        first.sums_narrowly and given.accumulation != "fast",
        sum(access.dtype.bits for access in moved) / 8,
        max(-(-access.dtype.bits // 8) for access in outputs),
        is_ragged,
        sum(x.dtype.is_float for x in nodes),
        sum(not x.dtype.is_float for x in nodes) / 4,
        exchanges_results(nest),
        len(nest.all(Fold)) > len(nest.folds_of_results) or any(map(nest.repacks, nest.outputs)) or skips_turns(nest),
        (problem.least_columns, max(nest.block, ROWS if scales_sums or is_ragged else 1)),
        not takes_one_tile_at_a_time(nest),
        (not m.staged.is_regular, not n.staged.is_regular),
        any(output.is_piece for output in nest.outputs),
        any(side.product.depth in axes_of(x) for side in (m, n) for x in nest.divisions),
        bool(nest.groups),
        sum(access.dtype.bits for access in moved if access not in outputs) / 8,
        0 if is_ragged else sum(load.dtype.bits for load in fetched_loads(problem)) / 8,
        sum(access.dtype.bits for access in outputs) / 8,
        scales_sums,
    )


class Candidate(NamedTuple):
    """In the instruction's terms: its rows run along n if it is `swapped`, and else along m."""

    swapped: bool
    rows: int
    columns: int
    depth: int
    waves: int  # along the rows
    k_waves: int = 1
    teams: int = 1
    cluster_m: int = 1
    cluster_n: int = 1
    splits: bool = False  # the last round's tiles
    streams: bool = False  # all tiles
    # These follow from the others.
    width: int = 0  # of an instruction
    stages: int = 0
    store_buffers: int = STORE_BUFFERS
    fetch_buffers: int = 0

    @property
    def tile(self) -> tuple[int, int]:
        return (self.columns, self.rows) if self.swapped else (self.rows, self.columns)

    @property
    def stream_k(self) -> str:
        return "split" if self.splits else "standard" if self.streams else "none"

    def schedule(self, traits: Traits, given: Schedule) -> Schedule:
        def by_axis(row: int, column: int) -> tuple[int, int]:
            return (column, row) if self.swapped else (row, column)

        fields: dict[str, Any] = {"tile": (*self.tile, self.depth), "cluster": (self.cluster_m, self.cluster_n)}
        fields |= {"ping_pong": self.teams > 1, "stream_k": self.stream_k}
        if not (given.waves or given.instruction):
            fields["waves"] = (*by_axis(self.waves, 1), *[self.k_waves] * (self.k_waves > 1))
            fields["instruction"] = (*by_axis(ROWS, self.width), traits.depth)
        fields |= given.given()
        return Schedule(**fields)


@lru_cache(maxsize=64)
def candidates(traits: Traits, target: Target, n: int, given: Schedule) -> list[Candidate]:
    """A field that is given stands in for all that could be chosen there."""
    found, mode = [], given.stream_k if given.stream_k in (None, "none", "split") else "standard"
    for shape in _plain_shapes(traits, n) if traits.decoded is None else _decoding_shapes(traits):
        if not _suits(shape, traits, given) or given.ping_pong not in (None, shape.teams > 1):
            continue
        whole = _with_room(shape, traits, target)
        ways = [_with_fetches(whole, traits, target)]
        is_round = shape.columns.bit_count() == 1 or shape.columns % 32 == 0
        if traits.can_stream and shape.teams == 1 and (is_round or given.stream_k):
            ways += [whole._replace(splits=True), whole._replace(streams=True)]
        for way in (way for way in ways if mode in (None, way.stream_k)):
            found += [way._replace(cluster_m=m, cluster_n=n) for m, n in _clusters(way, traits, given)]
    return found


def _clusters(way: Candidate, traits: Traits, given: Schedule) -> list[tuple[int, int]]:
    """Workgroups side by side along one axis share out the rows of the operand along the other."""
    if given.cluster:
        shapes = [cluster_shape(way.tile, given, has_groups=traits.has_groups)]
    else:
        most = 2 if way.streams or traits.has_groups or traits.decoded is not None or any(traits.by_lanes) else 8
        shapes = [(m, n) for m, n in _CLUSTERS if m * n <= most and (m == 1 or not traits.has_groups)]
    rows = [extent if along_k else way.depth for extent, along_k in zip(way.tile, traits.runs_along_k, strict=True)]
    return [(m, n) for m, n in shapes if m * n == 1 or not (rows[0] % (8 * n) or rows[1] % (8 * m) or traits.owns_rows)]


def _with_room(way: Candidate, traits: Traits, target: Target) -> Candidate:
    """Near enough to what its plan will have."""
    stage = _stage_bytes(way, traits)
    room = target.lds_bytes - 1024 - (way.k_waves > 1) * 4 * way.k_waves * traits.products * prod(way.tile)
    buffers = (way.k_waves == 1) * way.teams * way.waves * ROWS * min(PANEL_BYTES, way.columns * traits.widest_result)
    usual, frugal = (int((room - count * buffers) // stage) for count in (STORE_BUFFERS, 1))
    stages, count = (ENOUGH_STAGES, 1) if usual < ENOUGH_STAGES <= frugal else (min(usual, MOST_STAGES), STORE_BUFFERS)
    width = way.columns if way.columns <= traits.widths[-1] else way.columns // 2
    return way._replace(width=width, stages=max(stages, 1), store_buffers=count)


def _with_fetches(way: Candidate, traits: Traits, target: Target) -> Candidate:
    block = way.teams * way.waves * ROWS * min(PANEL_BYTES // traits.widest_result, way.columns)
    for fetches, stores in FETCH_AND_STORE_BUFFERS if traits.fetched_bytes and way.k_waves == 1 else ():
        room = target.lds_bytes - 1024 - block * (fetches * traits.fetched_bytes + stores * traits.stored_bytes)
        if (stages := int(room // _stage_bytes(way, traits))) >= min(way.stages, ENOUGH_STAGES):
            return way._replace(stages=min(stages, MOST_STAGES), store_buffers=stores, fetch_buffers=fetches)
    return way


def _stage_bytes(way: Candidate, traits: Traits) -> float:
    return way.depth * sum(map(prod, zip(way.tile, traits.operands, traits.element_bytes, strict=True)))


def _suits(way: Candidate, traits: Traits, given: Schedule) -> bool:
    columns, (least, multiple) = way.rows if way.swapped else way.columns, traits.columns
    may_swap = traits.decoded is not None or not (traits.exchanges or traits.scales_sums)
    if columns < least or columns % multiple or (way.swapped and not may_swap):
        return False
    for by_lanes, extent, size in zip(traits.by_lanes, way.tile, traits.element_bytes, strict=True):
        if by_lanes and (extent > _MOST_ROWS_BY_LANES or extent * way.depth * size % (2 * ROWS * VECTOR_BYTES)):
            return False
    if (given.batch_invariant and way.k_waves > 1) or (traits.has_pieces and way.swapped and way.waves > 1):
        return False
    return not (way.teams > 1 and (traits.rules_out_teams or traits.owns_rows))


def _plain_shapes(traits: Traits, n: int) -> Iterator[Candidate]:
    panel, is_heavy = int(PANEL_BYTES / traits.element_bytes[0]), traits.work + traits.random_work > _HEAVY
    # Along n an odd width is of use only if it is the least that covers n in so many tiles.
    fitting = {-(-n // width): width for width in reversed(traits.widths)}.values()
    along_n = [width for width in traits.widths if width in fitting or width % ROWS == 0]
    along_m = [width for width in traits.widths if width <= 32 or width % 16 == 0]
    doubles = [] if traits.promotes or traits.has_groups else [2 * width for width in _HALVES if width in traits.widths]
    arrangements = ((64, 1, 1), (128, 2, 1), (192, 3, 1), (256, 2, 1), (128, 1, 2), (128, 2, 2))
    for (rows, waves, teams), swapped in product(arrangements, (False, True)):
        for columns in (along_m if swapped else along_n) + doubles:
            needed = (traits.products * rows // waves // ROWS + traits.promotes) * columns // 2
            room = min(_ACCUMULATORS[waves * teams], 128 if is_heavy else 224 if traits.promotes else 192)
            is_worthwhile = teams == 1 or (columns >= 96 and not traits.promotes)
            if needed <= room and is_worthwhile and (rows <= 128 or columns >= 64):
                panels = 4 if rows + columns <= 80 else 2 if rows + columns <= 192 else 1
                panels = 1 if traits.promotes else max(panels // traits.products, 1)  # a deeper tile would lose bits
                yield Candidate(swapped, rows, columns, panel * panels, waves, teams=teams)


def _decoding_shapes(traits: Traits) -> Iterator[Candidate]:
    """Decoding is the work, so even the narrowest tile has several consumers, which share out K."""
    if traits.decoded is not None and traits.element_bytes[traits.decoded] == 2:
        yield from _computing_shapes(traits)
        return
    for columns in (8, 16, 32, 48, 64, 96, 128, 160, 192, 256):
        sums = columns * traits.products
        arrangements = [(64, 1, 4), (128, 2, 2), (256, 4, 1)] * (sums <= 32) + [(64, 1, 2)] * (16 < sums <= 64)
        arrangements += [(128, 2, 1)] * (32 < sums <= 256) + [(192, 3, 1)] * (sums <= 128)
        arrangements += [(256, 2, 1)] * (32 < sums <= 128)
        if sums <= 16 and min(traits.element_bytes) < 1:
            yield Candidate(traits.decoded == 1, ROWS, columns, 3 * 256, 1, 3)
        for rows, waves, k_waves in arrangements:
            depth = (128 if columns * rows // waves <= 128 * ROWS else 64) * k_waves
            yield Candidate(traits.decoded == 1, rows, columns, depth, waves, k_waves)


def _computing_shapes(traits: Traits) -> Iterator[Candidate]:
    """The operand is as wide in LDS as in registers, so tiles are less deep."""
    for columns in (width for width in traits.widths if width % 16 == 0 and traits.products * width <= 256):
        narrow, depth = traits.products * columns <= 64, 256 if traits.products * columns <= 112 else 128
        yield Candidate(
            traits.decoded == 1,
            ROWS,
            columns,
            64 if traits.owns_rows else depth,
            1,
            1 + (traits.products * columns <= 32),
        )
        yield Candidate(traits.decoded == 1, 2 * ROWS, columns, 128 if narrow and not traits.owns_rows else 64, 2)
