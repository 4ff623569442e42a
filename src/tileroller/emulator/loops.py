"""Proves that a loop cannot end, although some of the wave's registers keep changing."""

from dataclasses import dataclass, field

from tileroller.emulator.instruction import MEMORY_UNITS, Flow, Instruction, Step, Unit
from tileroller.emulator.registers import EXEC_SET, FIRST_SGPR, SCALAR_SET, Array, members
from tileroller.emulator.wave import Wave


@dataclass
class Probe:
    """One lap of a loop: the registers at its start, and the instructions that have run since."""

    branch: int
    scalars: list[int]
    vectors: Array
    trail: list[Step] = field(default_factory=list)

    def repeats_for_ever(self, wave: Wave) -> bool:
        """True if the lap has left alone every register that decides its branches."""
        deciding = _deciding_registers([instruction for _, instruction in reversed(self.trail)])
        return deciding is not None and all(
            wave.s[register - FIRST_SGPR] == self.scalars[register - FIRST_SGPR]
            if register >= FIRST_SGPR
            else (wave.v[register] == self.vectors[register]).all()
            for register in members(deciding)
        )


def _deciding_registers(backwards: list[Instruction]) -> int | None:
    """Those that the branches of this and all later laps depend on, or None if they depend on memory."""
    deciding = 0
    while True:
        live = deciding
        for instruction in backwards:
            if instruction.flow is Flow.BRANCH:
                live |= instruction.reads
            elif instruction.writes & live:
                if instruction.unit in MEMORY_UNITS:
                    return None
                # A vector write may leave some lanes as they were.
                live = live & ~(instruction.writes & SCALAR_SET) | instruction.reads
                live |= EXEC_SET * (instruction.unit is not Unit.SALU)
        if not live & ~deciding:
            return deciding
        deciding |= live
