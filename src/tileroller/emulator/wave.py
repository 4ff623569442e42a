"""One wave's registers, which of them hold a value, and which await a load."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from tileroller.emulator.hardware.registers import (
    EXEC,
    EXEC_SET,
    FIRST_AGPR,
    FIRST_SGPR,
    SCALAR_PLACES,
    SCALAR_SET,
    VECTOR_SET,
    WORD,
    Array,
    lowest,
    members,
    name_of,
    unpack_lanes,
)
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Counter, Unit
from tileroller.emulator.memory.lds import Lds
from tileroller.emulator.memory.visibility import Port
from tileroller.emulator.objection import Objection

_MOST_IN_FLIGHT = 512  # bounds the queues; a hardware counter fills, and stalls the wave, long before
_EXEC_PLACES = (EXEC, EXEC + 1)
_QUEUES = (Counter.LOAD, Counter.STORE, Counter.LDS, Counter.SCALAR, Counter.TENSOR)
# For each counter whose accesses write registers, the wait for it before gfx12 and since.
_WAITS = {
    Counter.LOAD: ("s_waitcnt vmcnt({})", "s_wait_loadcnt {}"),
    Counter.LDS: ("s_waitcnt lgkmcnt({})", "s_wait_dscnt {}"),
    Counter.SCALAR: ("s_waitcnt lgkmcnt(0)", "s_wait_kmcnt 0"),
}


class InFlight(NamedTuple):
    """A memory instruction that has not been waited for. Its effect is already applied, but must not be used."""

    registers: int
    line: int
    finish: Callable[[], object] | None


class Wave:
    def __init__(self, target: Target, index: int, threads: int, agprs: int, lds: Lds, port: Port) -> None:
        self.target = target
        self.lanes = target.lanes
        self.all_lanes = (1 << target.lanes) - 1
        self.signalled = False  # has arrived at a barrier that is not yet complete
        self.index = index
        self.lds = lds
        self.port = port
        self.line = 0
        # All ones is NaN in most formats, so the unwritten part of a half-written register shows in results.
        self.v: Array = np.full((FIRST_AGPR + agprs, self.lanes), WORD, np.uint32)
        self.views: dict[str, Array] = {"u32": self.v, "i32": self.v.view(np.int32), "f32": self.v.view(np.float32)}
        self.s = [0] * SCALAR_PLACES
        self.exec = self.all_lanes
        self.active: Array | None = None  # None while every lane is active
        self.set_pair(EXEC, (1 << threads) - 1)

        self.undefined = (VECTOR_SET | SCALAR_SET) & ~EXEC_SET  # registers that lack a value in some lane
        self._written_lanes = [0] * FIRST_SGPR
        self.pending = 0  # registers that await a load
        self.in_flight: dict[Counter, deque[InFlight]] = {counter: deque() for counter in _QUEUES}
        if target.generation == 9:  # vmcnt counts both
            self.in_flight[Counter.STORE] = self.in_flight[Counter.LOAD]

    def set_scalar(self, place: int, value: int) -> None:
        self.s[place] = value & WORD
        if place in _EXEC_PLACES:
            self._refresh_exec()

    def pair(self, first: int) -> int:
        return self.s[first] | self.s[first + 1] << 32

    def set_pair(self, first: int, value: int) -> None:
        self.s[first] = value & WORD
        self.s[first + 1] = value >> 32 & WORD
        if first == EXEC:
            self._refresh_exec()

    def mask(self, first: int) -> int:
        return self.pair(first) if self.lanes == 64 else self.s[first]

    def set_mask(self, first: int, lanes: int) -> None:
        if self.lanes == 64:
            self.set_pair(first, lanes)
        else:
            self.set_scalar(first, lanes)

    def flags(self, lanes: int) -> Array:
        return unpack_lanes(lanes, self.lanes)

    def _refresh_exec(self) -> None:
        self.exec = self.mask(EXEC)
        self.active = None if self.exec == self.all_lanes else self.flags(self.exec)

    @contextmanager
    def narrowed_to(self, lanes: int) -> Iterator[None]:
        """For one instruction, only these lanes are written. The EXEC register keeps its value."""
        self.exec, self.active = lanes, self.flags(lanes)
        try:
            yield
        finally:
            self._refresh_exec()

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
        if lanes == self.all_lanes:
            self.undefined &= ~registers
            return
        self.undefined &= ~(registers & SCALAR_SET)
        for register in members(registers & self.undefined):
            self._written_lanes[register] |= lanes
            if self._written_lanes[register] == self.all_lanes:
                self.undefined ^= 1 << register

    def written_lanes(self, register: int) -> int:
        return self._written_lanes[register] if self.undefined >> register & 1 else self.all_lanes

    def forget(self, registers: int, lanes: int) -> None:
        """The scalar registers, and these lanes of the vector ones, no longer hold a value."""
        for register in members(registers & VECTOR_SET):
            self._written_lanes[register] = self.written_lanes(register) & ~lanes
        self.undefined |= registers

    def signal(self) -> None:
        """Arrives at the barrier, which will order what the wave has waited for so far."""
        if self.signalled:
            raise Objection("the wave signals the barrier again before it has waited for it")
        self.signalled = True
        self.lds.arrive(self.index)
        self.port.arrive()

    def issue(self, counter: Counter, registers: int, finish: Callable[[], object] | None = None) -> None:
        queue = self.in_flight[counter]
        queue.append(InFlight(registers, self.line, finish))
        self.pending |= registers
        if len(queue) > _MOST_IN_FLIGHT:
            self.wait({counter: 0 if counter is Counter.SCALAR else _MOST_IN_FLIGHT // 2})

    def wait(self, counts: Mapping[Counter, int]) -> None:
        for counter, count in counts.items():
            # Scalar loads return in any order, so a count above zero proves nothing about them.
            if counter in self.in_flight and (counter is not Counter.SCALAR or count == 0):
                _retire(self.in_flight[counter], count)
        pending = 0
        for counter in _WAITS:
            for entry in self.in_flight[counter]:
                pending |= entry.registers
        self.pending = pending

    def check_pending(self, unit: Unit, reads: int, touches: int, *, half: bool) -> None:
        """Objects if an instruction of `unit` uses a register that awaits a load. `half` marks a d16 load from LDS."""
        gfx12 = self.target.generation == 12
        for counter, (old_wait, new_wait) in _WAITS.items():
            # Before gfx12, vector memory loads write in order, so one may overwrite the destination of another.
            in_order = counter is Counter.LOAD and unit is Unit.VMEM and not gfx12
            # Where registers have halves, two loads from LDS may fill one each with no wait between them.
            in_order |= counter is Counter.LDS and half and self.target.has(Feature.TRUE16)
            used = reads if in_order else touches
            for younger, entry in enumerate(reversed(self.in_flight[counter])):
                if clash := entry.registers & used:
                    verb = "read" if reads >> lowest(clash) & 1 else "overwritten"
                    raise Objection(
                        f"{name_of(lowest(clash))} is {verb} before the load on line {entry.line} was waited for; "
                        f"that takes {(new_wait if gfx12 else old_wait).format(younger)}"
                    )


def _retire(queue: deque[InFlight], keep: int) -> None:
    while len(queue) > keep:
        if finish := queue.popleft().finish:
            finish()
