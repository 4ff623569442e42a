"""Wait states on gfx9: the pairs of instructions that hardware does not keep apart by itself. The counts are LLVM's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tileroller.codegen.amdgpu.dialects import dialect_of
from tileroller.codegen.amdgpu.instructions import M0, Cell, Instruction, Register, Unit
from tileroller.targets import MatrixInstruction, Target

TRANSCENDENTAL = ("v_rcp_", "v_sqrt_", "v_exp_", "v_log_")
_LONGEST_NOP = 16
_AFTER_DOUBLES = 19
_ACCESSES = (Unit.LDS, Unit.VECTOR_MEMORY)
_CLAUSES = {Unit.SCALAR_MEMORY: "scalar", Unit.VECTOR_MEMORY: "vector", Unit.CACHE: "vector"}


@dataclass(frozen=True, eq=False)
class _Seen:
    instruction: Instruction
    reads: set[Cell]
    writes: set[Cell]
    reach: int  # the most wait states that anything needs after it


class Hazards:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._replays = "xnack" in target.features and "xnack-" not in target.name
        self._seen: dict[Instruction, _Seen] = {}
        self._recent: dict[_Seen, int] = {}
        self._clause: list[_Seen] = []

    def ages(self) -> dict[_Seen, int]:
        return self._recent

    def restart(self, ages: Mapping[_Seen, int]) -> None:
        self._recent = dict(ages)  # a clause goes on past a label, and ends at a branch by itself

    def step(self, code: Sequence[Instruction], position: int) -> list[Instruction]:
        instruction = code[position]
        if instruction not in self._seen:
            self._seen[instruction] = _Seen(
                instruction, instruction.read, instruction.written, self._reach(instruction)
            )
        new = self._seen[instruction]
        missing = max([self._between(old, new) - age for old, age in self._recent.items()], default=0)
        missing = max(missing, self._breaks_clause(new), self._is_hurried(new))
        self._clause = [*([] if missing else self._clause), new]
        self._recent = {old: age + missing + 1 for old, age in self._recent.items() if age + missing + 1 < old.reach}
        if new.reach:
            self._recent[new] = 0
        lengths = (min(missing - done, _LONGEST_NOP) for done in range(0, missing, _LONGEST_NOP))
        return [Instruction(Unit.CONTROL, "s_nop", operands=(length - 1,)) for length in lengths]

    def _breaks_clause(self, new: _Seen) -> bool:
        """With XNACK a run of accesses may be replayed, so none may overwrite what any of them reads."""
        kind = _CLAUSES.get(new.instruction.unit)
        if not kind or not self._replays or any(_CLAUSES.get(old.instruction.unit) != kind for old in self._clause):
            self._clause = []
        writes = {cell for old in self._clause for cell in old.writes}
        if not writes:
            return False
        if not new.writes or "atomic" in new.instruction.opcode:  # it may change what an earlier one loads
            return True
        return any(not old.reads.isdisjoint(writes | new.writes) for old in (*self._clause, new))

    def _is_hurried(self, new: _Seen) -> bool:
        """Hardware holds an access back for a vector result, unless a certain instruction comes between them."""
        if new.instruction.unit not in _ACCESSES:
            return False
        last = [old.instruction for old, age in self._recent.items() if not age]
        match self._target.dialect:
            case "gfx908":
                misleads = any(between.opcode.startswith("v_accvgpr") for between in last)
            case "gfx90a":
                misleads = any(map(_is_double, last))
            case _:
                return False
        return misleads and any(
            age < 2 and old.instruction.unit is Unit.VECTOR and not old.writes.isdisjoint(new.reads)
            for old, age in self._recent.items()
        )

    def _reach(self, old: Instruction) -> int:
        if old.matrix:
            return self._until_result(old.matrix)
        if M0 in old.results:
            return 1
        if old.unit is Unit.VECTOR:
            return 3 if all(result.file in "va" for result in old.results) else 5
        return 2 if _wide_data(old) else 0

    def _until_result(self, matrix: MatrixInstruction) -> int:
        if matrix.inputs[0].bits == 64:
            return _AFTER_DOUBLES
        is_quick = matrix.inputs[0].bits == 32 and self._target.dialect in ("gfx942", "gfx950")
        return matrix.passes + (2 if is_quick else dialect_of(self._target).matrix_latency)

    def _between(self, old: _Seen, new: _Seen) -> int:
        first, second = old.instruction, new.instruction
        if first.unit is Unit.MATRIX:
            return self._after_matrix(old, new)
        if M0 in first.results:
            return int(M0 in second.uses)
        if first.unit is not Unit.VECTOR:
            data = _wide_data(first)
            return (
                2
                if data and second.unit in (Unit.VECTOR, Unit.MATRIX) and not new.writes.isdisjoint(data.cells())
                else 0
            )
        files = {file for file, _ in old.writes & new.reads}
        if files - {"v", "a"}:
            if second.unit is Unit.VECTOR_MEMORY:
                return 5
            return 4 if second.opcode.startswith("v_div_fmas") else 2 * (second.unit in (Unit.VECTOR, Unit.MATRIX))
        if self._target.dialect == "gfx908" and (files or any(file == "a" for file, _ in old.writes & new.writes)):
            # Accumulators are a unit of their own there.
            if second.unit is Unit.MATRIX or second.opcode.startswith("v_accvgpr"):
                return 3
            return 2 * (second.unit is not Unit.VECTOR and first.opcode.startswith("v_accvgpr"))
        if second.unit is Unit.MATRIX:
            return 2 * bool(files)
        if first.opcode.startswith(TRANSCENDENTAL) and not second.opcode.startswith(TRANSCENDENTAL):
            # A load to LDS uses the vector unit too, and a conversion to 8 bits reads the rest of its result.
            is_used = files or not old.writes.isdisjoint(new.writes)
            return int(bool(is_used) and (second.unit is Unit.VECTOR or M0 in second.uses))
        return int(bool(files) and second.opcode == "v_readfirstlane_b32")

    def _after_matrix(self, old: _Seen, new: _Seen) -> int:
        first, second = old.instruction, new.instruction
        if old.writes.isdisjoint(new.reads) and old.writes.isdisjoint(new.writes):
            # Its accumulator is also its result, and its other operands are read at once.
            return 2 * (_is_double(first) and second.opcode == "v_fma_f64")
        is_chain = old.writes == new.writes and first.opcode == second.opcode and old.reach == new.reach
        return 0 if is_chain else old.reach


def _is_double(instruction: Instruction) -> bool:
    return instruction.matrix is not None and instruction.matrix.inputs[0].bits == 64


def _wide_data(instruction: Instruction) -> Register | None:
    """What a store of more than 64 bits is still reading after it has issued."""
    if instruction.unit is Unit.VECTOR_MEMORY and "store" in instruction.opcode:
        return next((x for x in instruction.reads if x.file in "va" and x.size > 2), None)
    return None
