"""A schedule with every choice made, in the form that passes read."""

from dataclasses import dataclass, replace
from math import gcd, prod

from tileroller.numerics.types import DType
from tileroller.schedule import Schedule
from tileroller.targets import Capability, MatrixInstruction, Target

PANEL_BYTES = 128  # the widest row that copy engines and matrix units can swizzle
STORE_BUFFERS = 2  # that each wave has for each result, unless the operands need the room
FETCH_AND_STORE_BUFFERS = (2, 2), (2, 1), (1, 1)  # the same if the engine fetches for the epilogue too, best first
ENOUGH_STAGES, MOST_STAGES = 4, 8  # for a producer to stay ahead
_TERMS_IN_A_LANE = 64
LARGEST_NEIGHBOURLY_AREA, SHORT_K = 128 * 128, 3072  # see the pass `keep_neighbours`
WIDEST_FAN_IN = 8
SEARCHES_IN_A_TILE = 256
LEAST_SHARE = 256  # of K, that is worth a workgroup which fetches for itself


@dataclass(frozen=True)
class Chain:
    """For inner products. Their operands along m are held for a whole tile, and take the plan's path for a."""

    instruction: MatrixInstruction
    depths: tuple[tuple[str, int], ...]  # of a tile, by axis
    held_stages: int = 0  # in LDS. With none, the lanes that multiply them load them
    stages_inner: bool = True  # or else the lanes that multiply their other operands load those too
    box_rows: int | None = None  # if the operands are evenly spaced only for so many places along k
    overlaps: bool = True  # a turn's outer products run beside the next turn's arithmetic
    shared: tuple[str, ...] = ()  # tensors of which an inner and an outer product read one tile
    tables: tuple[str, ...] = ()  # tensors with an element for each place along k, which the engine brings too
    takes_turns: bool = False  # the waves start their multiplies one after another
    is_uneven: bool = False  # the loop's length depends on the rows


@dataclass(frozen=True)
class Plan:
    """Values that are launch arguments, such as the size of a group of tiles, are not here: they need no new code."""

    target: Target
    tile: tuple[int, ...]
    waves: tuple[int, ...]
    instruction: MatrixInstruction | None = None
    swapped: bool = False  # the instruction's rows run along n
    stages: int = 1
    loads: tuple[str, str] = ("registers", "registers")  # along m and along n
    scales: str | None = None  # how they reach the lanes, if the multiplies get any
    promotes: bool = False  # each tile of K is summed by itself, and then added
    scales_sums: bool = False  # and multiplied by its scales on the way
    store: str = "registers"
    store_buffers: int = STORE_BUFFERS
    fetched: tuple[str, ...] = ()  # the tensors that the copy engine fetches for the epilogue
    fetch_buffers: int = 0  # that each wave has for each of those
    grouped_axis: str | None = None
    chiplets: int = 1
    persistent: bool = False
    has_groups: bool = False  # of rows
    fixed_grid: bool = False
    least_turns: int = 0  # for each workgroup of a fixed grid, which may be smaller for that
    stream_k: str = "none"
    scheduler: str = "priority"
    cluster_shape: tuple[int, int] = (1, 1)  # along m and along n
    teams: int = 1  # of `waves` each, which take tiles in turn
    is_batch_invariant: bool = False
    occupancy: int = 1  # the least
    chain: "Chain | None" = None

    @property
    def matrix(self) -> MatrixInstruction:
        """The instruction, for passes that run only where there is a product."""
        assert self.instruction is not None
        return self.instruction

    @property
    def lanes(self) -> int:
        return self.target.wave_size if self.instruction is None else self.instruction.lanes

    @property
    def wave_count(self) -> int:
        """Those that compute a tile."""
        return prod(self.waves)

    @property
    def hardware_waves(self) -> int:
        """The same, where one of ours is several of the hardware's."""
        return self.wave_count * self.lanes // self.target.wave_size

    @property
    def cluster(self) -> int:
        return prod(self.cluster_shape)

    @property
    def has_scales(self) -> bool:
        return self.scales is not None

    @property
    def uses_engine(self) -> bool:
        """Whether a wave of its own fills LDS."""
        return "tma" in self.loads or self.producer_has_lanes

    @property
    def producer_has_lanes(self) -> bool:
        """They fetch what is not evenly spaced."""
        return "direct" in self.loads and self.can_have_producer_lanes

    @property
    def can_have_producer_lanes(self) -> bool:
        return self.target.has(Capability.ARRIVING_COPY) and self.matrix.reads_lds

    @property
    def uses_tf32(self) -> bool:
        return self.instruction is not None and self.instruction.opt_in == "tf32"

    def reads_transposed(self, bits: int) -> bool:
        """Whether an operand can lie in LDS with k as its outer dimension."""
        if self.matrix.reads_lds:
            return bits == 16
        run = 0 if self.matrix.lhs is None else self.matrix.lhs.per_thread
        return any(
            e.transposes and not e.is_store and e.bits == bits and 2 ** len(e.run) <= run for e in self.target.exchanges
        )

    @property
    def axes(self) -> dict[str, str]:
        """The problem's axis for the instruction's rows and columns."""
        return {"row": "n", "col": "m"} if self.swapped else {"row": "m", "col": "n"}

    def extent(self, axis: str) -> int:
        """Of a workgroup's tile. Along r, which is reduced beside a product, a lane has a few vectors."""
        if axis == "r":
            return max(1 << (_TERMS_IN_A_LANE * self.wave_count * self.lanes // self.tile[0]).bit_length() - 1, 64)
        return dict(self.chain.depths if self.chain else ()).get(axis) or self.tile[_position(axis)]

    def of_inner_product(self, depth: str) -> "Plan":
        """As if that were the only one. Its n is the chain's k."""
        assert self.chain is not None
        tile = self.extent("m"), self.extent("k"), self.extent(depth)
        return replace(self, tile=tile, instruction=self.chain.instruction, chain=None)

    def waves_along(self, axis: str) -> int:
        return (*self.waves, 1)[_position(axis)]

    def cluster_along(self, axis: str) -> int:
        return self.cluster_shape[_position(axis)]

    def instruction_extent(self, axis: str) -> int:
        rows, cols, depth = self.matrix.shape
        return ((cols, rows, depth) if self.swapped else (rows, cols, depth))[_position(axis)]

    def block_extent(self, axis: str, widest_result: DType) -> int:
        """Of a wave's sub-tile: one instruction's result, cut so that its rows fit a panel."""
        whole = self.instruction_extent(axis)
        return (
            gcd(whole, 8 * PANEL_BYTES // widest_result.bits)
            if self.matrix.reads_lds and axis == self.axes["col"]
            else whole
        )

    def blocks_in_buffer(self, widest_result: DType) -> int:
        columns = self.block_extent(self.axes["col"], widest_result)
        return min(8 * PANEL_BYTES // widest_result.bits, self.instruction_extent(self.axes["col"])) // columns


def _position(axis: str) -> int:
    return {"m": 0, "n": 1}.get(axis, 2)


def cluster_shape(tile: tuple[int, ...], schedule: Schedule, *, has_groups: bool) -> tuple[int, int]:
    """A bare number of workgroups share the larger operand, unless groups may part them."""
    if isinstance(schedule.cluster, tuple):
        return schedule.cluster
    return (schedule.cluster_size, 1) if tile[1] >= tile[0] and not has_groups else (1, schedule.cluster_size)


def fan_in(accumulator_words: int) -> int:
    """The children of a node of Stream-K's tree, whose sums a lane fetches all at once."""
    return WIDEST_FAN_IN if accumulator_words <= 16 else 4 if accumulator_words <= 64 else 2
