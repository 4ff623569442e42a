"""A decoded instruction: what it does, and what the checks need to know about it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from tileroller.emulator.hardware.targets import Target
from tileroller.emulator.hardware.units import Counter, Unit
from tileroller.emulator.wave import Wave


class Flow(Enum):
    NEXT = auto()
    BRANCH = auto()  # taken when `run` returns true
    YIELD = auto()  # a place where the order of workgroups matters
    BARRIER = auto()
    END = auto()


class Trait(Enum):
    """What sets an instruction apart from its unit in the rules for hazards."""

    NONE = auto()
    TRANSCENDENTAL = auto()
    READ_LANE = auto()
    WRITE_LANE = auto()
    PERMLANE = auto()
    DIRECT_LOAD = auto()
    DIV_FMAS = auto()
    FMA_F64 = auto()
    ACCUMULATOR_READ = auto()
    ACCUMULATOR_WRITE = auto()
    SAVES_EXEC = auto()
    ATOMIC = auto()
    HALF_LOAD = auto()  # from LDS
    NOP = auto()
    FREES_VGPRS = auto()


class Pipe(Enum):
    """The matrix pipelines: inputs narrower than f32, f32, and f64."""

    XDL = auto()
    SGEMM = auto()
    DGEMM = auto()


@dataclass(frozen=True)
class MatrixUse:
    pipe: Pipe
    passes: int
    factors: int  # registers of A and B
    scales: int  # registers of their scales
    accumulator: int  # registers of C


@dataclass(frozen=True)
class HalfUse:
    """The registers whose low halves, and those whose high halves, an instruction reads and writes."""

    reads: tuple[int, int]
    writes: tuple[int, int]


@dataclass(frozen=True)
class Mode:
    """All that decoding depends on besides the text. Denormal modes are the descriptor's two-bit fields."""

    target: Target
    denormals_32: int
    denormals_16_64: int
    replays: bool  # xnack+
    ecc: bool  # in the register file


@dataclass(eq=False, slots=True)
class Instruction:
    """Shared between lines and programs, so never changed. It is not frozen, as that triples the cost of making one."""

    unit: Unit
    run: Callable[[Wave], object]
    reads: int
    writes: int
    touches: int
    needs: int  # the reads that must hold a value; `run` checks the rest lane by lane
    defines: int  # the writes that give a value to every active lane
    ignores_exec: bool = False
    flow: Flow = Flow.NEXT
    label: str = ""
    wait_states: int = 1
    trait: Trait = Trait.NONE
    writes_part: bool = False  # the result goes through the destination selector
    halves: HalfUse | None = None  # where operands name halves of registers
    dpp: bool = False
    lane_select: int = 0
    carry_in: int = 0
    fma_rows: tuple[int, ...] = ()  # the result and the sources of an f32 FMA on VGPRs, with no modifier or flushing
    wide_store_data: int = 0
    matrix: MatrixUse | None = None
    counter: Counter | None = None  # of an access to global memory
    stores: bool = False  # to global memory, or from it to LDS
    uses_descriptor: bool = False
    waits: Mapping[Counter, int] = field(default_factory=dict)


Step = tuple[int, Instruction]  # with its line number
