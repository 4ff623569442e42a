"""Runs straight-line code on a wave."""

from collections.abc import Sequence

import numpy as np

from tileroller.emulator.floats import fma
from tileroller.emulator.instruction import Instruction, Step, Unit
from tileroller.emulator.wave import Wave


def execute(steps: Sequence[Step], wave: Wave) -> object:
    """Returns what the last instruction does."""
    outcome = None
    for wave.line, instruction in steps:
        if instruction.touches & wave.pending:
            wave.check_pending(instruction)
        if instruction.needs & wave.undefined:
            wave.require(instruction.needs, wave.all_lanes if instruction.ignores_exec else wave.exec)
        outcome = instruction.run(wave)
        if instruction.defines & wave.undefined:
            wave.define(instruction.defines, wave.all_lanes if instruction.ignores_exec else wave.exec)
    return outcome


def batched(steps: Sequence[Step]) -> list[Step]:
    """Joins each run of independent FMAs into one step. Without matrix instructions, they are most of a product."""
    runs: list[list[Step]] = []
    written = 0  # by the last run, if it is one of FMAs
    for step in steps:
        instruction = step[1]
        if not (written and instruction.fma_rows) or instruction.touches & written:
            runs.append([])
            written = 0
        runs[-1].append(step)
        written |= instruction.writes if instruction.fma_rows else 0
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
