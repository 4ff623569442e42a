"""The hazards of gfx10 and later. Each lasts until a certain instruction, not for a number of cycles."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from tileroller.codegen.amdgpu.hazards import TRANSCENDENTAL
from tileroller.codegen.amdgpu.instructions import VECTOR_ALUS, Cell, Instruction, Unit
from tileroller.targets import Target

Cells = Callable[[Instruction], Iterable[Cell]]
_GLOBAL = (Unit.VECTOR_MEMORY, Unit.CACHE)
_MEMORY = (Unit.LDS, *_GLOBAL)
_SCALAR_FILES = ("s", "vcc", "exec", "m0")


@dataclass(frozen=True, eq=False)
class Rule:
    """`cure` must come between an instruction that `opens` a register and one that `meets` it.

    If the hazard has a `length`, so many vector instructions end it too, and a `v_nop` counts as just one of them.
    """

    opens: Cells
    meets: Cells
    cure: str
    length: int | None = None


def _read_by(units: Sequence[Unit], files: Sequence[str] | None = None) -> Cells:
    def cells(instruction: Instruction) -> list[Cell]:
        found = instruction.cells_read if instruction.unit in units else ()
        return [cell for cell in found if files is None or cell[0] in files]

    return cells


def _written_by(units: Sequence[Unit]) -> Cells:
    return lambda instruction: instruction.cells_written if instruction.unit in units else ()


def _marks(units: Sequence[Unit], name: str) -> Cells:
    return lambda instruction: [(name, 0)] * (instruction.unit in units)


def _factors(instruction: Instruction) -> Iterable[Cell]:
    """What a multiply reads, but for its sums."""
    return instruction.cells_read - instruction.cells_written if instruction.matrix else ()


def _transcendental_results(instruction: Instruction) -> Iterable[Cell]:
    return instruction.cells_written if instruction.opcode.startswith(TRANSCENDENTAL) else ()


def _transcendental_sources(instruction: Instruction) -> Iterable[Cell]:
    return instruction.cells_read - {("exec", 0)} if instruction.opcode.startswith(TRANSCENDENTAL) else ()


_AFTER_WMMA = Rule(_written_by([Unit.MATRIX]), _factors, "v_nop", 1)


def _rules(target: Target, code: Sequence[Instruction]) -> list[Rule]:
    match target.dialect:
        case "gfx1010":
            scalar_writes = _written_by([Unit.SCALAR, Unit.SCALAR_MEMORY])
            return [
                Rule(_read_by(_MEMORY, _SCALAR_FILES), scalar_writes, "s_waitcnt_depctr 0xffe3", 1),
                Rule(_read_by([Unit.SCALAR_MEMORY]), _written_by(VECTOR_ALUS), "s_mov_b32 null, 0"),
                Rule(_read_by([Unit.SCALAR_MEMORY]), _written_by([Unit.SCALAR_MEMORY]), "s_nop 0"),  # replays
                # LDS and vector memory accesses on either side of a branch: `step` renames the marks at one.
                *(
                    Rule(_marks(before, "memory"), _marks(after, "memory, branch"), "s_waitcnt_vscnt null, 0")
                    for before, after in (([Unit.LDS], _GLOBAL), (_GLOBAL, [Unit.LDS]))
                ),
            ]
        case "gfx1100" | "gfx1101":
            return [_AFTER_WMMA, Rule(_transcendental_results, _read_by(VECTOR_ALUS), "s_waitcnt_depctr 0xfff", 6)]
        case "gfx1150":
            return [_AFTER_WMMA]
        case "gfx1200":  # once the vector unit has read a pair of scalar registers, writes to it may be missed
            sources = {cell for instruction in code for cell in _read_by(VECTOR_ALUS, ("s", "vcc"))(instruction)}
            watched = sources | {(file, number ^ 1) for file, number in sources}

            def writes(unit: Unit) -> Cells:
                return lambda instruction: instruction.cells_written & watched if instruction.unit is unit else ()

            return [
                Rule(writes(Unit.SCALAR), _read_by([Unit.SCALAR, *VECTOR_ALUS]), "s_wait_alu 0xfffe"),
                Rule(writes(Unit.VECTOR), _read_by(VECTOR_ALUS), "s_wait_alu 0xf1fd"),
                _AFTER_WMMA,
            ]
        case "gfx1250":
            vector_writes, accesses = _written_by([Unit.VECTOR]), [Unit.VECTOR_MEMORY, Unit.SCALAR_MEMORY]
            return [
                Rule(_read_by(accesses), lambda i: i.cells_written, "s_wait_xcnt 0"),  # they may be replayed
                Rule(_read_by([Unit.MATRIX], "v"), vector_writes, "v_nop", 8),
                Rule(_written_by([Unit.MATRIX]), _read_by([Unit.VECTOR]), "v_nop", 8),
                Rule(_written_by([Unit.MATRIX]), _factors, "v_nop", 9),
                Rule(_transcendental_results, _read_by(VECTOR_ALUS), "v_nop", 1),
                Rule(_transcendental_sources, _written_by(VECTOR_ALUS), "v_nop", 1),
            ]
    return []


class Interlocks:
    def __init__(self, target: Target, code: Sequence[Instruction]) -> None:
        self._rules = _rules(target, code)
        self.restart({})

    def restart(self, ages: Mapping[tuple[Rule, Cell], int]) -> None:
        self._clock = 0  # counts vector instructions
        self._open: dict[Rule, dict[Cell, int]] = {rule: {} for rule in self._rules}
        for (rule, cell), age in ages.items():
            self._open[rule][cell] = -age

    def ages(self) -> dict[tuple[Rule, Cell], int]:
        ages = {(rule, cell): self._clock - time for rule, cells in self._open.items() for cell, time in cells.items()}
        return {
            event: age if event[0].length else 0 for event, age in ages.items() if age < (event[0].length or age + 1)
        }

    def step(self, code: Sequence[Instruction], position: int) -> list[Instruction]:
        instruction, cures = code[position], []
        for rule, cells in self._open.items():
            times = [cells[cell] for cell in rule.meets(instruction) if cell in cells] if cells else []
            if times and (missing := rule.length - (self._clock - max(times)) if rule.length else 1) > 0:
                cures += [Instruction.parse(rule.cure) for _ in range(missing if rule.cure == "v_nop" else 1)]
                if rule.cure == "v_nop":
                    self._clock += missing
                else:
                    cells.clear()
        self._clock += instruction.unit in VECTOR_ALUS
        for rule, cells in self._open.items():
            cells |= dict.fromkeys(rule.opens(instruction), self._clock)
            if instruction.destination and ("memory", 0) in cells:
                cells["memory, branch", 0] = self._clock
        return cures
