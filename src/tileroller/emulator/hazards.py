"""The wait states that software must leave between instructions, as LLVM 22 counts them."""

from collections.abc import Iterator, Sequence

from tileroller.emulator.instruction import Instruction, MatrixUse, Objection, Pipe, Trait, Unit
from tileroller.emulator.registers import EXEC_SET, M0_SET, SCALAR_SET, VCC_SET, VECTOR_SET, lowest, name_of
from tileroller.emulator.targets import MatrixWaits, Target

Step = tuple[int, Instruction]  # with its line number
# Instructions that can still cause a hazard, oldest first, each with the wait states that have passed since.
History = tuple[tuple[Step, int], ...]
# The registers that make a rule apply (none, if it does not), the wait states it asks for, and its name.
Rule = tuple[int, int, str]

_ALU = (Unit.VALU, Unit.MATRIX)
_VECTOR = (*_ALU, Unit.LDS, Unit.VMEM)


def check_hazards(history: History, steps: Sequence[Step], target: Target) -> History:
    """Checks straight-line code that follows `history`, and returns the history after it."""
    now = 0
    live = [(step, -age, _reach(step[1]) - age) for step, age in history]
    for step in steps:
        line, consumer = step
        if live and consumer.unit in _VECTOR:
            live = [entry for entry in live if entry[2] > now]
            later: list[Instruction] = []
            for (producer_line, producer), issued, _ in reversed(live):
                if not (producer.touches & (consumer.touches | EXEC_SET) or consumer.trait is Trait.FMA_F64):
                    continue
                for registers, needed, what in _rules(producer, consumer, later, target):
                    if registers and now - issued < needed:
                        raise Objection(
                            f"missing wait states on {name_of(lowest(registers))}: {what} needs {needed} "
                            f"after line {producer_line}, and has {now - issued}",
                            line,
                        )
                later.append(producer)
        now += consumer.wait_states
        if reach := _reach(consumer):
            live.append((step, now, now + reach))
    return tuple((step, now - issued) for step, issued, expires in live if expires > now)


def _reach(producer: Instruction) -> int:
    """The most wait states that any rule asks for after an instruction of its kind."""
    if producer.matrix:
        return 20
    if producer.unit is Unit.VALU:
        return 5 if producer.writes & SCALAR_SET else 2
    if producer.unit is Unit.SALU:
        return 1 if producer.writes & M0_SET else 0
    return 2 if producer.wide_store_data else 0


def _matrix_waits(use: MatrixUse, target: Target) -> MatrixWaits:
    if use.pipe is Pipe.DGEMM:
        return target.f64_matrix_waits
    busy = use.passes + (1 + target.xdl_extra_wait if use.pipe is Pipe.XDL else 0)
    return MatrixWaits(busy + 2, busy + 2, busy + 2, busy)


def _rules(producer: Instruction, consumer: Instruction, later: list[Instruction], target: Target) -> Iterator[Rule]:
    if producer.matrix:
        yield from _after_matrix(producer.matrix, producer.writes, consumer, later, target)
        if consumer.trait is Trait.FMA_F64 and producer.matrix.pipe is Pipe.DGEMM:
            yield consumer.writes, 2, "an f64 FMA after an f64 MFMA"
    elif producer.unit is Unit.VALU:
        yield from _after_vector_write(producer, consumer)
        if producer.writes & SCALAR_SET:
            yield from _after_scalar_write(producer.writes & SCALAR_SET, consumer)
    elif producer.unit is Unit.SALU:
        if consumer.trait is Trait.DIRECT_LOAD:
            yield consumer.reads & M0_SET, 1, "a load into LDS after a write of M0"
    elif consumer.unit in _ALU:
        # LLVM 22 exempts buffer stores whose soffset is an SGPR, but gfx950 has been seen to corrupt those too.
        yield producer.wide_store_data & consumer.writes, 2, "overwriting the data of a wide store"


def _after_matrix(
    use: MatrixUse, result: int, consumer: Instruction, later: list[Instruction], target: Target
) -> Iterator[Rule]:
    # For each operand LLVM looks only at the latest MFMA that used it, and not at those before.
    rewritten = reread = 0
    for instruction in later:
        if instruction.matrix:
            rewritten |= instruction.writes
            reread |= instruction.matrix.accumulator if instruction.matrix.pipe is Pipe.XDL else 0

    def fresh(operand: int) -> int:
        return 0 if operand & rewritten else operand & result

    waits = _matrix_waits(use, target)
    if following := consumer.matrix:
        yield fresh(following.factors), waits.alu_read, "an MFMA result used as a factor"
        if following.accumulator != result and (use.pipe is Pipe.XDL or following.pipe is not Pipe.XDL):
            yield fresh(following.accumulator), waits.overlapping_accumulator, "an overlapping MFMA accumulator"
        return
    read = waits.alu_read if consumer.unit is Unit.VALU else waits.memory_read
    yield fresh(consumer.reads), read, "reading an MFMA result"
    yield fresh(consumer.writes), waits.overwrite, "overwriting an MFMA result"
    if use.pipe is Pipe.XDL and not consumer.writes & reread:
        yield use.accumulator & consumer.writes, use.passes - 1, "overwriting the C operand of an MFMA"


def _after_vector_write(producer: Instruction, consumer: Instruction) -> Iterator[Rule]:
    if consumer.unit not in _ALU and consumer.trait is not Trait.DIRECT_LOAD:  # LLVM counts these as VALU too
        return
    written = producer.writes & VECTOR_SET
    read = written & consumer.reads
    if consumer.matrix:
        yield read, 2, "an MFMA that reads a VALU result"
    elif consumer.trait is Trait.PERMLANE:
        yield read, 2, "a lane swap of a VALU result"
    elif consumer.trait is Trait.READ_LANE:
        yield read, 1, "reading one lane of a VALU result"
    if producer.trait is Trait.TRANSCENDENTAL and consumer.trait is not Trait.TRANSCENDENTAL:
        yield read, 1, "reading a transcendental result"
    if producer.writes_part:
        yield written & consumer.touches, 1, "using a result that was placed by op_sel or dst_sel"


def _after_scalar_write(written: int, consumer: Instruction) -> Iterator[Rule]:
    if consumer.unit is Unit.VMEM:
        yield written & (consumer.reads | EXEC_SET), 5, "a memory instruction that reads an SGPR written by the VALU"
    elif consumer.unit in _ALU:
        yield written & consumer.lane_select, 4, "a lane number written by the VALU"
        if consumer.trait is Trait.DIV_FMAS:
            yield written & VCC_SET, 4, "v_div_fmas after a VALU write of VCC"
        if consumer.matrix or consumer.trait in (Trait.READ_LANE, Trait.WRITE_LANE, Trait.PERMLANE):
            yield written & EXEC_SET, 4, "an instruction that crosses lanes after a VALU write of EXEC"
        yield written & consumer.reads, 2, "a VALU read of an SGPR written by the VALU"
