"""Wait counts. Vector memory and LDS each finish in order, so a wait leaves the younger accesses in flight."""

from collections.abc import Mapping, Sequence

from tileroller.codegen.amdgpu.dialects import Dialect
from tileroller.codegen.amdgpu.instructions import Cell, Instruction, Unit

_ANY_LDS: Cell = ("lds", 0)
_ANY_SCALAR_LOAD: Cell = ("scalar load", 0)  # these finish in any order, so no count but zero proves anything
_MARKS = {"lds": {_ANY_LDS}, "scalar": {_ANY_SCALAR_LOAD}}
_SHARED = ("vmcnt", "lgkmcnt")  # fields of one instruction
_LOOK_AHEAD = 24

Event = tuple[str, Cell]


def wait(dialect: Dialect, **counts: int) -> list[Instruction]:
    """Until at most so many accesses of each kind are in flight."""
    return _wait({dialect.counters[kind]: count for kind, count in counts.items()}, dialect)


def _wait(counts: Mapping[str, int], dialect: Dialect) -> list[Instruction]:
    counts = {
        name: min(count, 14 if name == "lgkmcnt" and dialect.major == 9 else 62) for name, count in counts.items()
    }
    shared = {name: count for name, count in counts.items() if name in _SHARED}
    text = " ".join(f"{name}({count})" for name, count in shared.items())
    waits = [Instruction(Unit.CONTROL, "s_waitcnt", operands=(text,), counts=shared)] if shared else []
    for name, count in counts.items():
        if name not in shared:
            opcode, operands = ("s_waitcnt_vscnt", ("null", count)) if name == "vscnt" else (f"s_wait_{name}", (count,))
            waits.append(Instruction(Unit.CONTROL, opcode, operands=operands, counts={name: count}))
    return waits


def _kind(instruction: Instruction) -> str | None:
    if instruction.unit is Unit.VECTOR_MEMORY:
        return (
            "tensor"
            if instruction.opcode.startswith("tensor")
            else "store"
            if "store" in instruction.opcode
            else "load"
        )
    return {Unit.LDS: "lds", Unit.SCALAR_MEMORY: "scalar"}.get(instruction.unit)


class Waits:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.restart({})

    def restart(self, ages: Mapping[Event, int]) -> None:
        self._issued = dict.fromkeys(self._dialect.counters.values(), 0)
        self._pending: dict[str, dict[Cell, int]] = {counter: {} for counter in self._issued}  # to the access's number
        for (counter, cell), age in ages.items():
            self._pending[counter][cell] = -age

    def ages(self) -> dict[Event, int]:
        return {
            (counter, cell): self._issued[counter] - number
            for counter, pending in self._pending.items()
            for cell, number in pending.items()
        }

    def step(self, code: Sequence[Instruction], position: int) -> list[Instruction]:
        instruction = code[position]
        counts = self._counts(instruction)
        if counts and any(other.matrix for other in code[position : position + 3]):
            # Among multiplies a wait takes an issue slot, so it also covers what the next few will need.
            for later in code[position + 1 : position + _LOOK_AHEAD]:
                if later.unit is Unit.LABEL or later.destination:
                    break
                if later.unit is instruction.unit:
                    counts |= {
                        name: min(count, counts[name]) for name, count in self._counts(later).items() if name in counts
                    }
        for counter, count in (instruction.counts or counts).items():
            done = self._issued[counter] - count
            self._pending[counter] = {cell: number for cell, number in self._pending[counter].items() if number > done}
        if kind := _kind(instruction):
            own = self._dialect.counters[kind]
            self._issued[own] += 1
            self._pending[own] |= dict.fromkeys(instruction.written | _MARKS.get(kind, set()), self._issued[own])
        return _wait(counts, self._dialect) if counts else []

    def _counts(self, instruction: Instruction) -> dict[str, int]:
        counts = {}
        for counter, pending in self._pending.items():
            if not pending:
                continue
            needed = (
                {_ANY_LDS} if instruction.opcode.startswith("s_barrier") else instruction.read | instruction.written
            )
            if numbers := [pending[cell] for cell in needed if cell in pending]:
                counts[counter] = 0 if _ANY_SCALAR_LOAD in pending else self._issued[counter] - max(numbers)
        return counts
