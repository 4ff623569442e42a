"""Wait counts. Vector memory and LDS each finish in order, so a wait leaves the younger accesses in flight."""

from collections.abc import Mapping

from tileroller.codegen.amdgpu.instructions import Cell, Instruction, Unit, cells

_COUNTERS = {Unit.VECTOR_MEMORY: "vmcnt", Unit.LDS: "lgkmcnt", Unit.SCALAR_MEMORY: "lgkmcnt"}
_LARGEST = {"vmcnt": 62, "lgkmcnt": 14}  # one more means no wait
_ANY_LDS: Cell = ("lds", 0)
_ANY_SCALAR_LOAD: Cell = ("scalar load", 0)  # these finish in any order, so no count but zero proves anything

Event = tuple[str, Cell]


def wait(**counts: int) -> Instruction:
    counts = {counter: min(count, _LARGEST[counter]) for counter, count in counts.items()}
    text = " ".join(f"{counter}({count})" for counter, count in counts.items())
    return Instruction(Unit.CONTROL, "s_waitcnt", operands=(text,), counts=counts)


class Waits:
    def __init__(self) -> None:
        self.restart({})

    def restart(self, ages: Mapping[Event, int]) -> None:
        self._issued = dict.fromkeys(_LARGEST, 0)
        self._pending: dict[str, dict[Cell, int]] = {counter: {} for counter in _LARGEST}  # to the access's number
        for (counter, cell), age in ages.items():
            self._pending[counter][cell] = -age

    def ages(self) -> dict[Event, int]:
        return {
            (counter, cell): self._issued[counter] - number
            for counter, pending in self._pending.items()
            for cell, number in pending.items()
        }

    def step(self, instruction: Instruction) -> list[Instruction]:
        counts = self._counts(instruction) if any(self._pending.values()) else {}
        for counter, count in (instruction.counts or counts).items():
            done = self._issued[counter] - count
            self._pending[counter] = {cell: number for cell, number in self._pending[counter].items() if number > done}
        if own := _COUNTERS.get(instruction.unit):
            self._issued[own] += 1
            marks = {Unit.LDS: [_ANY_LDS], Unit.SCALAR_MEMORY: [_ANY_SCALAR_LOAD]}.get(instruction.unit, [])
            self._pending[own] |= dict.fromkeys([*cells(instruction.results), *marks], self._issued[own])
        return [wait(**counts)] if counts else []

    def _counts(self, instruction: Instruction) -> dict[str, int]:
        needed = {_ANY_LDS} if instruction.opcode == "s_barrier" else cells([*instruction.reads, *instruction.writes])
        counts = {}
        for counter, pending in self._pending.items():
            if numbers := [pending[cell] for cell in needed if cell in pending]:
                in_order = min(self._issued[counter] - max(numbers), _LARGEST[counter])
                counts[counter] = 0 if _ANY_SCALAR_LOAD in pending else in_order
        return counts
