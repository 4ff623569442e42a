"""Checks a run of instructions for the hazards that LLVM 22 knows.

Each check follows one kind of hazard. It takes what it remembers of the code before, and a run of instructions,
and returns what it remembers after them. gfx9's wait states are in `wait_states.py`.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any

from tileroller.emulator.hardware.registers import (
    EXEC_SET,
    SCALAR_SET,
    VCC,
    VCC_SET,
    VECTOR_SET,
    lowest,
    name_of,
    scalars,
)
from tileroller.emulator.hardware.targets import Family, Feature, Target
from tileroller.emulator.hardware.units import MEMORY_UNITS, VECTOR_ALUS, Counter, Unit
from tileroller.emulator.hazards.wait_states import Recent, check_wait_states
from tileroller.emulator.instruction import Flow, Instruction, Mode, Pipe, Step, Trait
from tileroller.emulator.objection import Objection

Check = Callable[[Any, Sequence[Step], Target], Hashable]  # what it remembers is None at first
History = tuple[Hashable, ...]

_NUMBERED_SGPRS = scalars(0, VCC)
_EVEN_SGPRS = sum(scalars(n) for n in range(0, VCC + 2, 2))
_MOST_TRANSLATIONS = 63
# gfx11.0 has a transcendental's result ready after this many vector instructions, or this many transcendentals.
_TRANS_VALUS, _TRANS_TRANS = 6, 2


def check_hazards(history: History, steps: Sequence[Step], mode: Mode) -> History:
    """Checks straight-line code that follows `history`, which is empty at first, and returns the history after it."""
    checks = _checks(mode.target, mode.replays)
    before = history or (None,) * len(checks)
    return tuple(check(state, steps, mode.target) for check, state in zip(checks, before, strict=True))


@cache
def _checks(target: Target, replays: bool) -> list[Check]:
    by_family: dict[Family, list[Check]] = {
        Family.RDNA1: [
            _memory_sources,
            _scalar_load_sources,
            _exec_readers,
            _branch_between_lds_and_memory,
            _permlane_after_cmpx,
        ],
        Family.RDNA2: [],
        Family.RDNA3: [_vector_distances, _permlane_after_cmpx, _freed_vgprs],
        Family.RDNA4: [_vector_distances, _forwarded_sgprs, _permlane_after_cmpx, _freed_vgprs],
        Family.CDNA5: [_vector_distances, _translations, _permlane_after_cmpx, _freed_vgprs],
    }
    checks = by_family.get(target.family, [check_wait_states])
    if target.has(Feature.TRANS_USE_HAZARD):
        checks.append(_transcendental_results)
    if replays and target.family is not Family.CDNA5:  # where _translations covers it
        checks.append(_clauses)
    return checks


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


def _memory_sources(state: int | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx10.1's scalar units may overwrite a register before a vector memory or DS instruction has read it."""
    unread = state or 0
    for line, instruction in steps:
        if instruction.unit in (Unit.VMEM, Unit.LDS):
            unread |= instruction.reads & SCALAR_SET | EXEC_SET
        elif instruction.unit is Unit.VALU or Counter.MEMORY_SOURCE_READ in instruction.waits:
            unread = 0
        else:
            named = instruction.writes & ~EXEC_SET if instruction.trait is Trait.SAVES_EXEC else instruction.writes
            _forbid(named & unread, line, "a memory instruction may not have read it yet; add s_waitcnt_depctr 0xffe3")
    return unread


def _scalar_load_sources(state: int | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx10.1's VALU may overwrite an SGPR before a scalar load has read it."""
    unread = state or 0
    for line, instruction in steps:
        if instruction.unit is Unit.SMEM:
            unread |= instruction.reads
        elif instruction.unit is Unit.SALU or instruction.waits.get(Counter.SCALAR) == 0:
            unread = 0
        elif instruction.unit is Unit.VALU:
            clash = instruction.writes & unread
            _forbid(clash, line, "the VALU overwrites the source of a scalar load; add s_mov_b32 null, 0")
    return unread


def _exec_readers(state: int | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx10.1's VALU may overwrite EXEC before another unit has read it."""
    unread = state or 0
    for line, instruction in steps:
        if instruction.unit is Unit.VALU:
            _forbid(
                instruction.writes & unread, line, "v_cmpx follows another unit's read; add s_waitcnt_depctr 0xfffe"
            )
            if instruction.writes & SCALAR_SET:
                unread = 0
        elif Counter.SALU_SGPR_WRITE in instruction.waits:
            unread = 0
        else:
            unread |= EXEC_SET if instruction.unit in (Unit.VMEM, Unit.LDS) else instruction.reads & EXEC_SET
    return unread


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


def _permlane_after_cmpx(state: bool | None, steps: Sequence[Step], target: Target) -> Hashable:
    """v_nop does not separate the two, as it is dropped before it reaches the VALU."""
    follows = bool(state)
    for line, instruction in steps:
        if instruction.unit in VECTOR_ALUS and instruction.touches:
            if follows and instruction.trait is Trait.PERMLANE:
                raise Objection("hazard: v_permlane after v_cmpx needs a VALU instruction between, not v_nop", line)
            follows = bool(instruction.writes & EXEC_SET) and instruction.trait is not Trait.READ_LANE
    return follows


def _freed_vgprs(state: Trait | None, steps: Sequence[Step], target: Target) -> Hashable:
    """Remembers whether the last instruction was s_nop, or that the wave has given its VGPRs back."""
    for line, instruction in steps:
        if state is Trait.FREES_VGPRS:
            _forbid(instruction.touches & VECTOR_SET, line, "the wave has given its VGPRs back")
            continue
        if instruction.trait is Trait.FREES_VGPRS and state is not Trait.NOP and target.family is not Family.CDNA5:
            raise Objection("hazard: MSG_DEALLOC_VGPRS needs s_nop 0 before it", line)
        state = instruction.trait if instruction.trait in (Trait.NOP, Trait.FREES_VGPRS) else None
    return state


def _consumed(producer: Instruction, consumer: Instruction) -> int:
    """The VGPRs in which one instruction reads a half that the other wrote."""
    if producer.halves and consumer.halves:
        (wrote_low, wrote_high), (reads_low, reads_high) = producer.halves.writes, consumer.halves.reads
        return (wrote_low & reads_low | wrote_high & reads_high) & VECTOR_SET
    return producer.writes & consumer.reads & VECTOR_SET


def _transcendental_results(state: Recent | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx11.0's VALU does not wait for a transcendental's result. A vector memory or DS instruction waits for all."""
    recent = list(state or ())
    for line, consumer in steps:
        if consumer.unit in (Unit.VMEM, Unit.LDS) or Counter.VALU_VGPR_WRITE in consumer.waits:
            recent = []
        elif consumer.unit in VECTOR_ALUS:
            for producer_line, producer, _ in recent:
                _forbid(
                    _consumed(producer, consumer),
                    line,
                    f"the transcendental on line {producer_line} may not have finished; add s_waitcnt_depctr 0xfff",
                )
            recent = [(at, producer, between + 1) for at, producer, between in recent if between + 1 < _TRANS_VALUS]
            if consumer.trait is Trait.TRANSCENDENTAL:
                recent = [*recent, (line, consumer, 0)][-_TRANS_TRANS:]
    return tuple(recent)


def _whole_pairs(sgprs: int) -> int:
    even = (sgprs | sgprs >> 1) & _EVEN_SGPRS
    return even | even << 1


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
        if unit in MEMORY_UNITS:
            continue
        scalar_reads = 0 if unit in VECTOR_ALUS else reads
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
        if unit in VECTOR_ALUS:
            tracked |= _whole_pairs(reads)
            by_valu |= writes & tracked
        else:
            by_salu |= writes & tracked
    return tracked, by_salu, by_valu


def _distance(producer: Instruction, consumer: Instruction, target: Target) -> tuple[int, int]:
    """The registers that two vector instructions clash on, and how many others must come between them."""
    use, cdna5 = producer.matrix, target.family is Family.CDNA5
    coexecutes = cdna5 and use is not None and use.pipe is Pipe.XDL  # the VALU goes on while the WMMA runs
    if use and consumer.matrix:
        both = coexecutes and consumer.matrix.pipe is Pipe.XDL
        return producer.writes & consumer.matrix.factors, use.passes // 2 + 1 if both else 1
    if use and coexecutes:
        return producer.writes & consumer.touches | use.factors & consumer.writes, use.passes // 2
    if cdna5 and producer.trait is Trait.TRANSCENDENTAL and consumer.trait is not Trait.TRANSCENDENTAL:
        return (producer.writes & consumer.reads | producer.reads & consumer.writes) & VECTOR_SET, 1
    return 0, 0


def _vector_distances(state: Recent | None, steps: Sequence[Step], target: Target) -> Hashable:
    """gfx11 and gfx12 count only vector ALU instructions, so their filler is v_nop."""
    recent = list(state or ())
    for line, consumer in steps:
        if consumer.unit not in VECTOR_ALUS:
            continue
        for producer_line, producer, between in recent:
            registers, needed = _distance(producer, consumer, target)
            if registers and between < needed:
                raise Objection(
                    f"missing v_nop on {name_of(lowest(registers))}: it needs {needed} vector instructions "
                    f"after line {producer_line}, and has {between}",
                    line,
                )
        recent = [
            (producer_line, producer, between + 1)
            for producer_line, producer, between in recent
            if producer.matrix and between < producer.matrix.passes // 2
        ]
        if consumer.matrix or consumer.trait is Trait.TRANSCENDENTAL:
            recent.append((line, consumer, 0))
    return tuple(recent)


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
        if instruction.writes:
            pending = _after_overwriting(pending, step)
        if instruction.counter:
            pending = [*pending, step][-_MOST_TRANSLATIONS:]
    return tuple(pending)


def _after_overwriting(pending: list[Step], step: Step) -> list[Step]:
    """Only a vector memory load may overwrite an access's source: that one is translated first, as are those before."""
    line, instruction = step
    for index in reversed(range(len(pending))):
        old_line, old = pending[index]
        if old.counter is Counter.TENSOR:  # which keeps its own copy of the descriptor
            continue
        clash = instruction.writes & (old.reads | EXEC_SET if old.unit is Unit.VMEM else old.reads)
        if clash and instruction.unit is Unit.VMEM:
            return pending[index + 1 :]
        _forbid(clash, line, f"line {old_line} may be replayed; that takes s_wait_xcnt")
    return pending


def _still_untranslated(pending: list[Step], counter: Counter, count: int) -> list[Step]:
    """An access that has finished was translated, and so were those before it. Scalar loads keep no order."""
    counted = [index for index, (_, old) in enumerate(pending) if counter in (old.counter, Counter.TRANSLATION)]
    if len(counted) <= count or (count and pending[0][1].unit is Unit.SMEM):
        return pending
    return pending[counted[-1 - count] + 1 :]
