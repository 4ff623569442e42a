"""Cuts a kernel into straight-line blocks, and runs them on a wave."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tileroller.emulator.decoders.decode import decode
from tileroller.emulator.hardware.floats import fma
from tileroller.emulator.hardware.registers import lowest, name_of
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.hazards.checks import History, check_hazards
from tileroller.emulator.instruction import Flow, Instruction, Step, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.descriptor import Descriptor
from tileroller.emulator.text.source import Source
from tileroller.emulator.wave import Wave


@dataclass(frozen=True)
class Block:
    """Code that is left only after its last instruction."""

    steps: list[Step]
    batches: list[Step]  # the same, as it is run
    following: int  # the index of the instruction after it
    checked: dict[History, History] = field(default_factory=dict)  # from before it to after it


class Code:
    """The kernel's instructions, all decoded at once. A block is cut when a wave first reaches it."""

    def __init__(self, source: Source, descriptor: Descriptor) -> None:
        self.source = source
        self._mode = descriptor.mode
        self._steps: list[Step] = []
        self._blocks: dict[int, Block] = {}
        forbidden = ~descriptor.registers
        for line, text in source.code:
            try:
                instruction = decode(text, descriptor.mode)
                if beyond := instruction.touches & forbidden:
                    raise Objection(f"{name_of(lowest(beyond))} is beyond the descriptor's register counts")
                if instruction.label and instruction.label not in source.labels:
                    raise Objection(f"there is no label {instruction.label}")
            except Objection as objection:
                raise source.error(line, objection) from None
            self._steps.append((line, instruction))

    def enter(self, start: int, history: History) -> tuple[Block, History]:
        """The block at `start` and the history after it. Hazards are checked once for each way into a block."""
        block = self._blocks.get(start) or self._cut_block(start)
        after = block.checked.get(history)
        if after is None:
            after = block.checked[history] = check_hazards(history, block.steps, self._mode)
        return block, after

    def _cut_block(self, start: int) -> Block:
        for index in range(start, len(self._steps)):
            if self._steps[index][1].flow is not Flow.NEXT:
                steps = self._steps[start : index + 1]
                block = self._blocks[start] = Block(steps, _batched(steps), index + 1)
                return block
        raise Objection("execution runs past the last instruction", self._steps[-1][0])


def execute(steps: Sequence[Step], wave: Wave) -> object:
    """Returns what the last instruction does."""
    outcome = None
    for wave.line, instruction in steps:
        if instruction.touches & wave.pending:
            wave.check_pending(
                instruction.unit, instruction.reads, instruction.touches, half=instruction.trait is Trait.HALF_LOAD
            )
        if instruction.needs & wave.undefined:
            wave.require(instruction.needs, wave.all_lanes if instruction.ignores_exec else wave.exec)
        outcome = instruction.run(wave)
        if instruction.defines & wave.undefined:
            wave.define(instruction.defines, wave.all_lanes if instruction.ignores_exec else wave.exec)
    return outcome


def _batched(steps: Sequence[Step]) -> list[Step]:
    """Joins each run of independent FMAs into one step. Without matrix instructions, they are most of a product."""
    runs: list[list[Step]] = []
    written = 0  # by the last run, if it is one of FMAs
    for line, instruction in steps:
        joins = written and instruction.fma_rows and not instruction.touches & written
        if not joins:
            runs.append([])
            written = 0
        runs[-1].append((line, instruction))
        if instruction.fma_rows:
            written |= instruction.writes
    return [run[0] if len(run) == 1 else (run[0][0], _joined(run)) for run in runs]


def _joined(steps: list[Step]) -> Instruction:
    results, a, b, c = np.array([instruction.fma_rows for _, instruction in steps]).T.copy()
    touches = 0
    for _, instruction in steps:
        touches |= instruction.touches

    def run(wave: Wave) -> None:
        if touches & (wave.pending | wave.undefined) or wave.active is not None:
            execute(steps, wave)
        else:
            rows = wave.views["f32"]
            rows[results] = fma(rows.take(a, 0), rows.take(b, 0), rows.take(c, 0))

    return Instruction(Unit.VALU, run, reads=0, writes=0, touches=0, needs=0, defines=0)
