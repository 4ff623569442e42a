"""Instructions and the registers that they use."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Literal, NamedTuple

from tileroller.targets import MatrixInstruction

File = Literal["s", "v", "a", "scc", "exec", "vcc", "m0"]
Cell = tuple[str, int]  # one physical register


@dataclass(eq=False)
class Virtual:
    """Consecutive registers that are allocated as one. `first` is None until then."""

    file: File
    size: int
    first: int | None = None


class Register(NamedTuple):
    """Some of a virtual register."""

    whole: Virtual
    start: int
    size: int

    @staticmethod
    def fresh(file: File, size: int = 1, first: int | None = None) -> "Register":
        return Register(Virtual(file, size, first), 0, size)

    @property
    def file(self) -> File:
        return self.whole.file

    def part(self, start: int, size: int = 1) -> "Register":
        return Register(self.whole, self.start + start, size)

    def cells(self) -> list[Cell]:
        first = (self.whole.first or 0) + self.start
        return [(self.whole.file, number) for number in range(first, first + self.size)]

    def __str__(self) -> str:
        if self.file not in ("s", "v", "a"):
            return self.file + "_lo" * (self.file in ("exec", "vcc") and self.whole.size == 1)
        first = (self.whole.first or 0) + self.start
        return f"{self.file}{first}" if self.size == 1 else f"{self.file}[{first}:{first + self.size - 1}]"


class Negated(NamedTuple):
    register: Register

    def __str__(self) -> str:
        return f"-{self.register}"


SCC, M0 = (Register.fresh(file, 1, 0) for file in ("scc", "m0"))
Operand = Register | Negated | int | str


class Unit(Enum):
    LABEL = auto()
    FENCE = auto()  # for the scheduler only
    CONTROL = auto()
    SCALAR = auto()
    SCALAR_MEMORY = auto()
    VECTOR = auto()
    MATRIX = auto()
    LDS = auto()
    VECTOR_MEMORY = auto()
    CACHE = auto()  # writes back or invalidates


@dataclass(eq=False)
class Instruction:
    """It is written as its results and then its operands. `uses` and `clobbers` are not written."""

    unit: Unit
    opcode: str
    results: tuple[Register, ...] = ()
    operands: tuple[Operand, ...] = ()
    modifiers: str = ""
    uses: tuple[Register, ...] = ()
    clobbers: tuple[Register, ...] = ()
    matrix: MatrixInstruction | None = None
    counts: dict[str, int] | None = None  # of a wait
    origin: int | None = None

    @property
    def reads(self) -> list[Register]:
        named = [x.register if isinstance(x, Negated) else x for x in self.operands if not isinstance(x, int | str)]
        return [*named, *self.uses]

    @property
    def writes(self) -> tuple[Register, ...]:
        return self.results + self.clobbers

    @cached_property
    def read(self) -> set[Cell]:
        """Once registers are allocated."""
        return cells(self.reads)

    @cached_property
    def written(self) -> set[Cell]:
        return cells(self.writes)

    @staticmethod
    def parse(text: str) -> "Instruction":
        """One that names no register."""
        opcode, _, rest = text.partition(" ")
        if opcode.startswith(("buffer_", "global_")):
            return Instruction(Unit.CACHE, opcode, modifiers=rest, uses=(Register.fresh("exec", 1, 0),))
        return Instruction(Unit.CONTROL, opcode, modifiers=rest)

    @property
    def destination(self) -> str | None:
        """The label that it may jump to."""
        return str(self.operands[0]) if "branch" in self.opcode else None

    @property
    def falls_through(self) -> bool:
        return self.opcode not in ("s_branch", "s_endpgm")

    def __str__(self) -> str:
        if self.unit is Unit.LABEL:
            return f"{self.opcode}:"
        operands = (hex(x) if isinstance(x, int) and x > 64 else str(x) for x in (*self.results, *self.operands))
        return "  " + " ".join(filter(None, (self.opcode, ", ".join(operands), self.modifiers)))


def cells(registers: list[Register] | tuple[Register, ...]) -> set[Cell]:
    return {cell for register in registers for cell in register.cells()}
