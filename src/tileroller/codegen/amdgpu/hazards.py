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
        self._clauses: dict[int, list[_Seen]] = {}  # by the position of their last access

    def ages(self) -> dict[_Seen, int]:
        return self._recent

    def restart(self, ages: Mapping[_Seen, int]) -> None:
        self._recent = dict(ages)

    def step(self, code: Sequence[Instruction], position: int) -> list[Instruction]:
        instruction = code[position]
        if (new := self._seen.get(instruction)) is None:
            new = _Seen(instruction, instruction.read, instruction.written, self._reach(instruction))
            self._seen[instruction] = new
        missing = max([0, *[self._between(old, new) - age for old, age in self._recent.items()]])
        if instruction.unit in _ACCESSES:
            missing = max(missing, self._is_hurried(new))
        if self._replays and instruction.unit in _CLAUSES:
            clause = self._clause_before(code, position)
            missing = max(missing, _breaks(clause, new))
            self._clauses[position] = [*([] if missing else clause), new]
        self._recent = {old: age + missing + 1 for old, age in self._recent.items() if age + missing + 1 < old.reach}
        if new.reach:
            self._recent[new] = 0
        lengths = [min(missing - done, _LONGEST_NOP) for done in range(0, missing, _LONGEST_NOP)] if missing else []
        return [Instruction(Unit.CONTROL, "s_nop", operands=(length - 1,)) for length in lengths]

    def _clause_before(self, code: Sequence[Instruction], position: int) -> list[_Seen]:
        """The run of accesses that this one would join. It goes on past a label."""
        last = next((n for n in reversed(range(position)) if code[n].unit is not Unit.LABEL), None)
        if last is None or _CLAUSES.get(code[last].unit) != _CLAUSES[code[position].unit]:
            return []
        return self._clauses[last]

    def _is_hurried(self, new: _Seen) -> bool:
        """Hardware holds an access back for a vector result, unless a certain instruction comes between them."""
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
        is_quick = matrix.inputs[0].bits == 32 and not matrix.opt_in and self._target.dialect in ("gfx942", "gfx950")
        return matrix.passes + (2 if is_quick else dialect_of(self._target).matrix_latency)

    def _between(self, old: _Seen, new: _Seen) -> int:
        first, second = old.instruction, new.instruction
        if first.unit is Unit.MATRIX:
            return self._after_matrix(old, new)
        if first.unit is Unit.VECTOR and old.writes.isdisjoint(new.reads) and old.writes.isdisjoint(new.writes):
            return 0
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
            return int(second.unit is Unit.VECTOR or M0 in second.uses)
        return int(bool(files) and second.opcode == "v_readfirstlane_b32")

    def _after_matrix(self, old: _Seen, new: _Seen) -> int:
        first, second = old.instruction, new.instruction
        if old.writes.isdisjoint(new.reads) and old.writes.isdisjoint(new.writes):
            # Its accumulator is also its result, and its other operands are read at once.
            return 2 * (_is_double(first) and second.opcode == "v_fma_f64")
        is_chain = old.writes == new.writes and first.opcode == second.opcode and old.reach == new.reach
        return 0 if is_chain else old.reach


def _breaks(clause: list[_Seen], new: _Seen) -> bool:
    """With XNACK a run of accesses may be replayed, so none may overwrite what any of them reads."""
    writes = {cell for old in clause for cell in old.writes}
    if not writes:
        return False
    if not new.writes or "atomic" in new.instruction.opcode:  # it may change what an earlier one loads
        return True
    return any(not old.reads.isdisjoint(writes | new.writes) for old in (*clause, new))


def _is_double(instruction: Instruction) -> bool:
    return instruction.matrix is not None and instruction.matrix.inputs[0].bits == 64


def _wide_data(instruction: Instruction) -> Register | None:
    """What a store of more than 64 bits is still reading after it has issued."""
    if instruction.unit is Unit.VECTOR_MEMORY and "store" in instruction.opcode:
        return next((x for x in instruction.reads if x.file in "va" and x.size > 2), None)
    return None
