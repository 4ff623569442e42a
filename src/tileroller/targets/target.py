"""The description of a GPU."""

from dataclasses import dataclass
from enum import Enum, auto
from math import prod
from typing import Literal

from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.mx import BLOCK
from tileroller.numerics.types import DType, e8m0


class Capability(Enum):
    TENSOR_COPY = auto()  # an engine copies boxes between tensors and LDS, and reports to barriers in LDS
    QUEUED_TENSOR_COPY = auto()  # each wave can have boxes copied into LDS, and wait for them by count
    ARRIVING_COPY = auto()  # each lane can have vectors copied to any place in LDS, and arrive when they have landed
    CLUSTERS = auto()  # workgroups that run together can reach each other's LDS
    REGISTER_TRADING = auto()  # a wave can hand registers to others
    PRNG = auto()  # one instruction steps the stateful generator
    STOCHASTIC_FP8 = auto()  # a conversion that adds random bits
    PACKED_BF16 = auto()  # arithmetic on two bf16 in a word
    SATURATION = auto()  # conversions to fp8 clamp
    NAN_EXTREMES = auto()  # the minimum and maximum of f32 pass NaN on
    TF32_ROUNDING = auto()  # operands are rounded to tf32, and not just cut short
    FLUSHING_PRODUCTS = auto()  # the matrix unit takes subnormal f16 and bf16 for zeros
    EARLY_START = auto()  # a kernel may start while the one before it ends
    ACCUMULATOR_FILE = auto()  # accumulators have 256 registers of their own
    UNIFIED_REGISTERS = auto()  # but they can be in ordinary ones too, and both come out of one budget
    PAIRED_UNITS = auto()  # a compute unit has two SIMDs, not four, and a workgroup may be spread over two units


@dataclass(frozen=True, eq=False)
class MatrixInstruction:
    """result[row, col] += lhs[row, k] · rhs[k, col]. An operand with no layout is read from LDS, asynchronously."""

    name: str
    shape: tuple[int, int, int]
    inputs: tuple[DType, DType]
    accumulator: DType
    lhs: Layout | None
    rhs: Layout | None
    result: Layout
    passes: int = 0  # of four cycles each, where the code must count them
    scaled_name: str | None = None  # of the form that takes block scales, which lie like these operands:
    scales: tuple[Layout, Layout] | None = None
    scale_types: tuple[DType, DType] = (e8m0, e8m0)
    scale_block: int = BLOCK
    sums_narrowly: bool = False  # in fewer bits than its accumulator has
    opt_in: str | None = None  # the `accumulation` that a schedule must give, since it is less precise

    @property
    def lanes(self) -> int:
        """Those that issue it together. They are a wave, to a kernel that uses this instruction."""
        return prod(digit.size for digit in self.result.threads)

    @property
    def reads_lds(self) -> bool:
        return self.rhs is None

    @property
    def decodes_late(self) -> bool:
        """It takes one operand from registers and the other from LDS, so the first can stay narrow in LDS."""
        return self.reads_lds and self.lhs is not None

    @property
    def run_axis(self) -> str:
        """The one of "row" and "col" along which a lane has neighbouring results."""
        return str(self.result.registers[-1].axis)

    @property
    def repeats_operands(self) -> bool:
        """Several lanes must hold each element."""
        return self.rhs is not None and any(digit.axis is None for digit in self.rhs.threads)

    @property
    def takes_own_results(self) -> bool:
        """As its right operand, with their rows for k in another order, and with no move between lanes."""
        return self.run_axis == "row" and not self.repeats_operands

    @property
    def opcode(self) -> str:
        return self.name.split()[0]

    @property
    def needs_scales(self) -> bool:
        """It has no form without them."""
        return self.scaled_name == self.opcode

    @property
    def is_outer_product(self) -> bool:
        return self.shape[2] == 1


@dataclass(frozen=True)
class Exchange:
    """An LDS access in which lanes trade elements. "l2" is bit 2 of the lane, "r0" bit 0 of the element number.

    The bits of `run` count through elements that are adjacent in LDS. A lane gives the address of one such run,
    and the bits of its own number, lowest first, stand for those of `address`.
    """

    name: str
    is_store: bool
    bits: int
    run: tuple[str, ...]
    address: tuple[str, ...]
    transposes: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    name: str
    language: Literal["amdgpu", "ptx"]
    dialect: str  # of the language
    wave_size: int
    compute_units: int  # of the usual part; a real device reports its own
    lds_bytes: int
    bank_row_bytes: int
    lane_registers: int  # the most that one lane can have
    unit_registers: int  # in a compute unit, over all lanes
    instructions: tuple[MatrixInstruction, ...]  # preferred first
    capabilities: frozenset[Capability] = frozenset()
    exchanges: tuple[Exchange, ...] = ()
    paired_conversions: frozenset[DType] = frozenset()  # made from two f32 by one instruction
    register_granule: int = 8  # a lane's registers are allotted in multiples of it
    chiplets: int = 1
    direct_bytes: int = 0  # that a lane can load straight into LDS
    fp6_padding: int = 0  # bytes after every 16 elements, for a transposing read
    lds_read_groups: tuple[tuple[int, ...], ...] = ()  # lanes that a 16-byte read serves together, if not neighbours
    features: tuple[str, ...] = ()  # that its name may switch on or off
    max_threads: int = 1024
    unit_threads: int = 2048

    def __repr__(self) -> str:
        return self.name

    @property
    def processor(self) -> str:
        """The name without settings."""
        return self.name.partition(":")[0]

    def has(self, capability: Capability) -> bool:
        return capability in self.capabilities

    @property
    def accumulators_apart(self) -> bool:
        """They are in a file of their own, and not after the other vector registers."""
        return self.has(Capability.ACCUMULATOR_FILE) and not self.has(Capability.UNIFIED_REGISTERS)

    @property
    def simds(self) -> int:
        """Of a compute unit. Each has an equal share of its registers."""
        return 2 if self.has(Capability.PAIRED_UNITS) else 4

    def resident_waves(self, lane_registers: int) -> int:
        """How many a compute unit has the registers for."""
        allotted = lane_registers + -lane_registers % self.register_granule
        return self.unit_registers // (self.simds * self.wave_size * allotted) * self.simds

    def most_registers(self, threads: int) -> int:
        """That each lane can have, with so many on a compute unit."""
        row = self.simds * self.wave_size
        return self.unit_registers // (threads + -threads % row) // self.register_granule * self.register_granule

    def reads_fragments(self, bits: int) -> bool:
        """Whether one read of LDS deals out an operand that runs along k, in the order that the instruction has."""
        return any(not x.is_store and not x.transposes and x.bits == bits for x in self.exchanges)

    def instruction(self, name: str) -> MatrixInstruction:
        return next(instruction for instruction in self.instructions if instruction.name == name)


def fused_multiply_add(dtype: DType, wave_size: int, side: int = 4) -> MatrixInstruction:
    """Plain arithmetic as a matrix instruction: each lane does a `side` × `side` outer product."""
    rows, cols = Digit("row", wave_size // 8, side), Digit("col", 8, side)
    return MatrixInstruction(
        f"fma.{dtype}" + f" {side}x{side}" * (side != 4),
        (side * rows.size, side * cols.size, 1),
        (dtype, dtype),
        dtype,
        Layout((rows, Digit(None, cols.size)), (Digit("row", side),)),
        Layout((Digit(None, rows.size), cols), (Digit("col", side),)),
        Layout((rows, cols), (Digit("row", side), Digit("col", side))),
    )
