"""A generated kernel."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

from tileroller.codegen.arguments import Argument, Arguments
from tileroller.codegen.lane.statements import LaneProgram
from tileroller.expr import Expr
from tileroller.graph.coordinates import Tensor
from tileroller.targets import Target


@dataclass(frozen=True)
class Launch:
    """All that a launcher needs. The expressions are over launch-time values."""

    symbol: str
    grid: Expr
    threads: int
    lds_bytes: int
    arguments: tuple[Argument, ...]
    argument_bytes: int
    checks: tuple[tuple[Expr, str], ...]
    scratch: tuple[Tensor, ...]

    @staticmethod
    def of(program: LaneProgram, arguments: Arguments) -> "Launch":
        symbol = "tileroller_" + re.sub(r"\W", "_", program.name[:64], flags=re.ASCII)
        listed, size = arguments.listed(), arguments.size + -arguments.size % 8
        return Launch(
            symbol, program.grid, program.threads, program.lds_bytes, listed, size, program.checks, program.scratch
        )


@dataclass(frozen=True)
class Registers:
    """For each lane, apart from the scalar ones."""

    vector: int
    accumulator: int = 0
    scalar: int = 0
    spilled_bytes: int = 0

    def of_a_lane(self, target: Target) -> int:
        """Accumulators follow the others, from a multiple of four. If they are kept apart, both files give as many."""
        if target.accumulators_apart:
            return 2 * max(self.vector, self.accumulator)
        return self.vector + (-self.vector % 4 + self.accumulator if self.accumulator else 0)


@dataclass(frozen=True)
class Code(ABC):
    target: Target
    launch: Launch
    assembly: str
    origins: tuple[int | None, ...]  # for each line, the operation of the graph that it comes from
    copies: tuple["Code", ...] = field(default=(), kw_only=True)  # launched first, to fill its scratch tensors

    def after(self, copies: tuple["Code", ...]) -> "Code":
        """The same code with these `copies`, and with any binary that it has already."""
        twin = copy(self)
        object.__setattr__(twin, "copies", copies)
        return twin

    @abstractmethod
    def binary(self) -> bytes:
        """Needs the vendor's assembler, which is called once."""

    @abstractmethod
    def registers(self) -> Registers: ...

    @cached_property
    def cluster(self) -> int:
        """How many workgroups start together. It is read from the text, which stored code has too."""
        found = re.search(r"^\.reqnctapercluster (\d+)", self.assembly, re.MULTILINE)
        return int(found[1]) if found else 1

    def main_loop(self) -> Mapping[str, int]:
        """Its instructions by kind, where they are the ones that run."""
        return {}

    def occupancy(self) -> int:
        """How many workgroups a compute unit holds at once."""
        target, launch, registers = self.target, self.launch, self.registers()
        waves = target.resident_waves(registers.of_a_lane(target))
        by_waves = min(waves * target.wave_size, target.unit_threads) // launch.threads
        return max(min(by_waves, target.lds_bytes // max(launch.lds_bytes, 1)), 1)
