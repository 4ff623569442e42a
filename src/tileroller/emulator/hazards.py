"""The orders of instructions that hardware does not guard against, as LLVM 22 knows them.

Each check follows one kind of hazard. It takes what it remembers of the code before, and a run of instructions,
and returns what it remembers after them. gfx9's wait states are in `wait_states.py`.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from tileroller.emulator.instruction import Counter, Flow, Instruction, Mode, Objection, Pipe, Step, Trait, Unit
from tileroller.emulator.registers import EXEC_SET, SCALAR_SET, VCC, VCC_SET, VECTOR_SET, lowest, name_of, scalars
from tileroller.emulator.targets import Family, Target
from tileroller.emulator.wait_states import check_wait_states

Check = Callable[[Any, Sequence[Step], Target], Hashable]  # what it remembers is None at first
History = tuple[Hashable, ...]

_ALU = (Unit.VALU, Unit.MATRIX)
_NUMBERED_SGPRS = scalars(0, VCC)
_EVEN_SGPRS = sum(scalars(n) for n in range(0, VCC + 2, 2))
_MOST_TRANSLATIONS = 63


def check_hazards(history: History, steps: Sequence[Step], mode: Mode) -> History:
    """Checks straight-line code that follows `history`, which is empty at first, and returns the history after it."""
    checks = _checks(mode.target.family, mode.replays)
    before = history or (None,) * len(checks)
    return tuple(check(state, steps, mode.target) for check, state in zip(checks, before, strict=True))


@cache
def _checks(family: Family, replays: bool) -> list[Check]:
    by_family: dict[Family, list[Check]] = {
        Family.RDNA1: [_scalar_overwrites, _branch_between_lds_and_memory],
        Family.RDNA2: [],
        Family.RDNA4: [_vector_distances, _forwarded_sgprs],
        Family.CDNA5: [_vector_distances, _translations],
    }
    return by_family.get(family, [check_wait_states]) + [_clauses] * (replays and family is not Family.CDNA5)


def _forbid(registers: int, line: int, what: str) -> None:
    if registers:
        raise Objection(f"hazard on {name_of(lowest(registers))}: {what}", line)


def _clauses(state: tuple[Unit, int, int] | None, steps: Sequence[Step], target: Target) -> Hashable:
    """With XNACK, a run of scalar or of vector memory instructions may be replayed as a whole."""
    unit, read, written = state or (Unit.CONTROL, 0, 0)
    replayed = (Unit.SMEM, Unit.VMEM) if target.generation == 9 else (Unit.SMEM,)
    for line, instruction in steps:
        if instruction.unit is not unit or unit not in replayed:
            unit, read, written = instruction.unit, 0, 0
        if written:
            clash = written if instruction.stores else (read | instruction.reads) & (written | instruction.writes)
            _forbid(
                clash, line, "with xnack+, a run of loads cannot overwrite its sources or end in a store; add s_nop"
            )
        read, written = read | instruction.reads, written | instruction.writes
    return (unit, read, written) if unit in replayed else None


def _scalar_overwrites(state: tuple[int, int, int] | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx10.1 may overwrite a scalar register before another unit has read it."""
    by_memory, by_scalar_load, exec_outside_alu = state or (0, 0, 0)
    for line, instruction in steps:
        unit, reads, writes = instruction.unit, instruction.reads & SCALAR_SET, instruction.writes & SCALAR_SET
        if unit is Unit.VALU:
            _forbid(
                writes & by_scalar_load, line, "the VALU overwrites the source of a scalar load; add s_mov_b32 null, 0"
            )
            _forbid(writes & exec_outside_alu, line, "v_cmpx follows another unit's read; add s_waitcnt_depctr 0xfffe")
            by_memory, exec_outside_alu = 0, 0 if writes else exec_outside_alu
            continue
        if unit in (Unit.VMEM, Unit.LDS):
            reads |= EXEC_SET
            by_memory |= reads
        else:
            named = writes & ~EXEC_SET if instruction.trait is Trait.SAVES_EXEC else writes
            _forbid(
                named & by_memory, line, "a memory instruction may not have read it yet; add s_waitcnt_depctr 0xffe3"
            )
        exec_outside_alu |= reads & EXEC_SET
        if unit is Unit.SMEM:
            by_scalar_load |= reads
        if unit is Unit.SALU or instruction.waits.get(Counter.SCALAR) == 0:
            by_scalar_load = 0
        if Counter.MEMORY_SOURCE_READ in instruction.waits:
            by_memory = 0
        if Counter.SALU_SGPR_WRITE in instruction.waits:
            exec_outside_alu = 0
    return by_memory, by_scalar_load, exec_outside_alu


def _branch_between_lds_and_memory(state: tuple[Unit, bool] | None, steps: Sequence[Step], target: Target) -> Hashable:
    last, branched = state or (None, False)
    for line, instruction in steps:
        if instruction.unit in (Unit.LDS, Unit.VMEM):
            if branched and last not in (None, instruction.unit):
                raise Objection(
                    "hazard: a branch between LDS and vector memory instructions needs s_waitcnt_vscnt null, 0", line
                )
            last, branched = instruction.unit, False
        elif instruction.waits.get(Counter.STORE) == 0:
            last = None
        branched |= instruction.flow is Flow.BRANCH
    return last, branched


def _forwarded_sgprs(state: tuple[int, int, int] | None, steps: Sequence[Step], target: Target) -> Hashable:
    """Once gfx12.0's VALU has read a pair of SGPRs, a new value in it must be waited for."""
    tracked, by_salu, by_valu = state or (0, 0, 0)
    for line, instruction in steps:
        unit, waits = instruction.unit, instruction.waits
        reads, writes = (
            registers & (_NUMBERED_SGPRS | VCC_SET) for registers in (instruction.reads, instruction.writes)
        )
        if unit is Unit.SMEM or instruction.uses_descriptor:
            by_salu = by_valu = 0
        if unit in (Unit.SMEM, Unit.VMEM, Unit.LDS):
            continue
        scalar_reads = 0 if unit in _ALU else reads
        if Counter.SALU_SGPR_WRITE in waits:
            by_salu = 0
        if Counter.VALU_SGPR_WRITE in waits or scalar_reads & _NUMBERED_SGPRS:
            by_valu &= VCC_SET
        if Counter.VALU_VCC_WRITE in waits or scalar_reads & VCC_SET:
            by_valu &= ~VCC_SET
        _forbid(reads & by_salu, line, "reading what the SALU wrote needs s_wait_alu depctr_sa_sdst(0)")
        _forbid(reads & by_valu & VCC_SET, line, "reading what the VALU wrote needs s_wait_alu depctr_va_vcc(0)")
        _forbid(reads & by_valu, line, "reading what the VALU wrote needs s_wait_alu depctr_va_sdst(0)")
        if writes & VCC_SET:
            by_salu, by_valu = by_salu & ~VCC_SET, by_valu & ~VCC_SET
        if unit in _ALU:
            tracked |= 3 * ((reads | reads >> 1) & _EVEN_SGPRS)
            by_valu |= writes & tracked
        else:
            by_salu |= writes & tracked
    return tracked, by_salu, by_valu


def _distance(producer: Instruction, consumer: Instruction, target: Target) -> tuple[int, int]:
    """The registers that two vector instructions clash on, and how many others must come between them."""
    use, overlaps = producer.matrix, target.family is Family.CDNA5
    coexecutes = overlaps and use is not None and use.pipe is Pipe.XDL
    if use and consumer.matrix:
        both = coexecutes and consumer.matrix.pipe is Pipe.XDL
        return producer.writes & consumer.matrix.factors, use.passes // 2 + 1 if both else 1
    if use and coexecutes:
        return producer.writes & consumer.touches | use.factors & consumer.writes, use.passes // 2
    if overlaps and producer.trait is Trait.TRANSCENDENTAL and consumer.trait is not Trait.TRANSCENDENTAL:
        return (producer.writes & consumer.reads | producer.reads & consumer.writes) & VECTOR_SET, 1
    return 0, 0


def _vector_distances(state: tuple[tuple[Step, int], ...] | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx12 counts only vector ALU instructions, so its filler is v_nop."""
    live = list(state or ())
    for step in steps:
        line, consumer = step
        if consumer.unit not in _ALU:
            continue
        for (producer_line, producer), between in live:
            registers, needed = _distance(producer, consumer, target)
            if registers and between < needed:
                raise Objection(
                    f"missing v_nop on {name_of(lowest(registers))}: it needs {needed} vector instructions "
                    f"after line {producer_line}, and has {between}",
                    line,
                )
        live = [(old, between + 1) for old, between in live if old[1].matrix and between < old[1].matrix.passes // 2]
        if consumer.matrix or consumer.trait is Trait.TRANSCENDENTAL:
            live.append((step, 0))
    return tuple(live)


def _translations(state: tuple[Step, ...] | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx1250 may replay a memory instruction until its address is translated, and reads its sources again."""
    pending = list(state or ())
    for step in steps:
        line, instruction = step
        for counter, count in instruction.waits.items():
            pending = _still_untranslated(pending, counter, count)
        if instruction.counter:
            if pending and pending[-1][1].unit is not instruction.unit:  # hardware waits between the two kinds
                pending = []
            if instruction.trait is Trait.ATOMIC and any(old.trait is not Trait.ATOMIC for _, old in pending):
                raise Objection(
                    "hazard: an atomic could be replayed with the accesses before it; add s_wait_xcnt 0", line
                )
        for index in reversed(range(len(pending) if instruction.writes else 0)):
            old_line, old = pending[index]
            sources = 0 if old.counter is Counter.TENSOR else old.reads | EXEC_SET * (old.unit is Unit.VMEM)
            if sources & instruction.writes and instruction.unit is Unit.VMEM:  # translations keep their order
                pending = pending[index + 1 :]
                break
            _forbid(sources & instruction.writes, line, f"line {old_line} may be replayed; that takes s_wait_xcnt")
        if instruction.counter:
            pending = [*pending, step][-_MOST_TRANSLATIONS:]
    return tuple(pending)


def _still_untranslated(pending: list[Step], counter: Counter, count: int) -> list[Step]:
    """An access that has finished was translated, and so were those before it. Scalar loads keep no order."""
    counted = [index for index, (_, old) in enumerate(pending) if counter in (old.counter, Counter.TRANSLATION)]
    if len(counted) <= count or (count and pending[0][1].unit is Unit.SMEM):
        return pending
    return pending[counted[-1 - count] + 1 :]
