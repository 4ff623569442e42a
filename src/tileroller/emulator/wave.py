"""One wave's registers, which of them hold a value, and which await a load."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tileroller.emulator.instruction import Instruction, Objection, Unit
from tileroller.emulator.registers import (
    ALL_LANES,
    EXEC,
    EXEC_SET,
    FIRST_AGPR,
    FIRST_SGPR,
    LANES,
    SCALAR_SET,
    SCC,
    VECTOR_SET,
    WORD,
    Array,
    lowest,
    members,
    name_of,
    unpack_lanes,
)

if TYPE_CHECKING:
    from tileroller.emulator.lds import Lds
    from tileroller.emulator.visibility import Port


class InFlight(NamedTuple):
    """A memory instruction that has not been waited for. Its effect is already applied, but must not be used."""

    registers: int
    line: int
    finish: Callable[[], object] | None


class Wave:
    def __init__(self, index: int, threads: int, agprs: int, lds: Lds, port: Port) -> None:
        self.index = index
        self.lds = lds
        self.port = port
        self.line = 0
        # All ones is NaN in most formats, so the unwritten part of a half-written register shows in results.
        self.v: Array = np.full((FIRST_AGPR + agprs, LANES), WORD, np.uint32)
        self.views: dict[str, Array] = {"u32": self.v, "i32": self.v.view(np.int32), "f32": self.v.view(np.float32)}
        self.s = [0] * (SCC + 1)
        self.exec = ALL_LANES
        self.active: Array | None = None  # None while every lane is active
        self.set_pair(EXEC, (1 << threads) - 1)

        self.undefined = (VECTOR_SET | SCALAR_SET) & ~EXEC_SET  # registers that lack a value in some lane
        self._written_lanes = [0] * FIRST_SGPR
        self.pending = 0  # registers that await a load
        self.vector_memory: deque[InFlight] = deque()
        self.lds_accesses: deque[InFlight] = deque()
        self.scalar_loads: deque[InFlight] = deque()

    def pair(self, first: int) -> int:
        return self.s[first] | self.s[first + 1] << 32

    def set_pair(self, first: int, value: int) -> None:
        self.s[first] = value & WORD
        self.s[first + 1] = value >> 32 & WORD
        if first == EXEC:
            self.refresh_exec()

    def refresh_exec(self) -> None:
        self.exec = self.pair(EXEC)
        self.active = None if self.exec == ALL_LANES else unpack_lanes(self.exec)

    def write(self, first: int, rows: Array) -> None:
        """Sets the active lanes of consecutive vector registers."""
        if self.active is None:
            self.v[first : first + len(rows)] = rows
        else:
            np.copyto(self.v[first : first + len(rows)], rows, "unsafe", self.active)

    def require(self, registers: int, lanes: int) -> None:
        for register in members(registers & self.undefined):
            if register >= FIRST_SGPR:
                raise Objection(f"{name_of(register)} is read but was never written")
            if missing := lanes & ~self._written_lanes[register]:
                raise Objection(f"{name_of(register)} is read but was never written in lane {lowest(missing)}")

    def define(self, registers: int, lanes: int) -> None:
        if lanes == ALL_LANES:
            self.undefined &= ~registers
            return
        self.undefined &= ~(registers & SCALAR_SET)
        for register in members(registers & self.undefined):
            self._written_lanes[register] |= lanes
            if self._written_lanes[register] == ALL_LANES:
                self.undefined ^= 1 << register

    def issue(self, queue: deque[InFlight], registers: int, finish: Callable[[], object] | None = None) -> None:
        queue.append(InFlight(registers, self.line, finish))
        self.pending |= registers

    def wait(self, vmcnt: int | None, lgkmcnt: int | None) -> None:
        if vmcnt is not None:
            _retire(self.vector_memory, vmcnt)
        if lgkmcnt is not None:
            # Scalar loads return in any order, so a count above zero proves nothing about them, nor may it count them.
            _retire(self.lds_accesses, lgkmcnt)
            if lgkmcnt == 0:
                _retire(self.scalar_loads, 0)
        pending = 0
        for queue in (self.vector_memory, self.lds_accesses, self.scalar_loads):
            for entry in queue:
                pending |= entry.registers
        self.pending = pending

    def check_pending(self, instruction: Instruction) -> None:
        for queue in (self.vector_memory, self.lds_accesses, self.scalar_loads):
            # Vector memory loads return in order, so one may overwrite the destination of another.
            in_order = queue is self.vector_memory and instruction.unit is Unit.VMEM
            used = instruction.reads if in_order else instruction.touches
            for younger, entry in enumerate(reversed(queue)):
                if clash := entry.registers & used:
                    counter = "vmcnt" if queue is self.vector_memory else "lgkmcnt"
                    count = 0 if queue is self.scalar_loads else younger
                    verb = "read" if instruction.reads >> lowest(clash) & 1 else "overwritten"
                    raise Objection(
                        f"{name_of(lowest(clash))} is {verb} before the load on line {entry.line} was waited for; "
                        f"that takes s_waitcnt {counter}({count})"
                    )


def _retire(queue: deque[InFlight], keep: int) -> None:
    while len(queue) > keep:
        if finish := queue.popleft().finish:
            finish()
