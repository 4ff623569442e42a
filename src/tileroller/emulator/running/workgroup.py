"""Starts a workgroup's waves and runs them in turns."""

from dataclasses import dataclass, field
from math import prod
from random import Random

import numpy as np

from tileroller.emulator.hardware.registers import LANE, TTMP, WORD, scalars, span
from tileroller.emulator.hardware.targets import Feature
from tileroller.emulator.hazards.checks import History
from tileroller.emulator.instruction import Flow
from tileroller.emulator.memory.buffers import Buffer
from tileroller.emulator.memory.lds import Lds
from tileroller.emulator.memory.visibility import GlobalMemory, Port
from tileroller.emulator.objection import Objection
from tileroller.emulator.running.execution import Code, execute
from tileroller.emulator.running.loops import LoopWatch
from tileroller.emulator.text.descriptor import Descriptor
from tileroller.emulator.wave import Wave
from tileroller.errors import EmulatorError

_PATIENCE = 32  # turns
_WAVE_ID_BIT = 25  # in ttmp8


@dataclass
class _Runner:
    wave: Wave
    position: int = 0  # the index of the next instruction
    history: History = ()
    stopped_by: Flow = Flow.NEXT
    watch: LoopWatch = field(default_factory=LoopWatch)


class Workgroup:
    def __init__(
        self,
        number: int,
        ids: tuple[int, int, int],
        code: Code,
        descriptor: Descriptor,
        memory: GlobalMemory,
        arguments: Buffer,
    ) -> None:
        self.number = number
        self._code = code
        self._memory = memory
        self._barriers = 0
        self._turns = 0
        self._shares_cache = descriptor.shares_cache
        threads, target = prod(descriptor.workgroup_shape), descriptor.mode.target
        starts = range(0, threads, target.lanes)
        self.lds = Lds(target, descriptor.lds_bytes, len(starts))
        self._runners = []
        for index, start in enumerate(starts):
            port = Port(memory, target, number, index)
            wave = Wave(target, index, min(threads - start, target.lanes), descriptor.agprs, self.lds, port)
            _set_up(wave, descriptor, ids, arguments)
            self._runners.append(_Runner(wave))

    @property
    def finished(self) -> bool:
        return all(runner.stopped_by is Flow.END for runner in self._runners)

    @property
    def instructions(self) -> int:
        return sum(runner.watch.instructions for runner in self._runners)

    @property
    def overdue(self) -> bool:
        return self._turns > _PATIENCE

    @property
    def _changes(self) -> int:
        return self._memory.changes + self.lds.changes

    def spinner(self) -> Wave | None:
        """A spinning wave, if the workgroup can get no further until another one changes memory."""
        changes = self._changes
        spinning = [runner for runner in self._runners if runner.watch.spins_at == changes]
        if not spinning:
            return None
        blocks_barrier = not all(runner.watch.spins_through_barrier for runner in spinning)
        idle = (Flow.END, Flow.BARRIER) if blocks_barrier else (Flow.END,)
        stuck = all(runner.watch.spins_at == changes or runner.stopped_by in idle for runner in self._runners)
        return spinning[0].wave if stuck else None

    def error(self, wave: Wave, message: object, line: int | None = None) -> EmulatorError:
        place = self._code.source.quote(line or wave.line)
        return EmulatorError(f"{place}, workgroup {self.number}, wave {wave.index}: {message}")

    def take_turn(self, random: Random) -> None:
        """Runs each wave that can run to its next barrier, loop end or exchange with other workgroups."""
        ready = [runner for runner in self._runners if runner.stopped_by not in (Flow.BARRIER, Flow.END)]
        random.shuffle(ready)
        self._turns += 1
        for runner in ready:
            try:
                self._advance(runner)
            except Objection as objection:
                raise self.error(runner.wave, objection, objection.line) from None

        waiting = [runner for runner in self._runners if runner.stopped_by is Flow.BARRIER]
        ended = [runner for runner in self._runners if runner.stopped_by is Flow.END]
        if waiting and ended:
            raise self.error(waiting[0].wave, f"barrier deadlock: wave {ended[0].wave.index} ended without reaching it")
        if len(waiting) == len(self._runners):
            self._barriers += 1
            self.lds.barrier()
            Port.barrier([runner.wave.port for runner in waiting], self._shares_cache)
            for runner in waiting:
                runner.stopped_by, runner.wave.signalled = Flow.NEXT, False

    def _advance(self, runner: _Runner) -> None:
        while True:
            block, runner.history = self._code.enter(runner.position, runner.history)
            taken = execute(block.batches, runner.wave)
            runner.watch.record(block.steps)
            last = block.steps[-1][1]
            runner.position, runner.stopped_by = block.following, last.flow
            if last.flow is not Flow.BRANCH:
                return
            if taken:
                runner.position = self._code.source.labels[last.label]
                if runner.position < block.following:
                    runner.watch.end_lap(runner.wave, block.following, self._changes, self._barriers)
                    return


def _workgroup_ids(descriptor: Descriptor, ids: tuple[int, int, int]) -> dict[int, int]:
    """The scalar registers that receive the ids that the descriptor asks for, with their values."""
    if descriptor.mode.target.generation < 12:
        return {sgpr: ids[axis] for sgpr, axis in descriptor.workgroup_id_sgprs.items()}
    # gfx12 has them in the trap handler's registers. A kernel that does not ask for z may take all of ttmp7 as y.
    has_x, has_y, has_z = (axis in descriptor.workgroup_id_sgprs.values() for axis in range(3))
    x, y, z = ids
    values = {TTMP + 9: x} if has_x else {}
    if has_y or has_z:
        values[TTMP + 7] = y & 0xFFFF | (z if has_z else 0) << 16
    return values


def _set_up(wave: Wave, descriptor: Descriptor, ids: tuple[int, int, int], arguments: Buffer) -> None:
    values = _workgroup_ids(descriptor, ids)
    if wave.target.generation == 12:  # the other fields of this register are the debugger's, and hold ones here
        values[TTMP + 8] = WORD & ~span(_WAVE_ID_BIT, 5) | wave.index << _WAVE_ID_BIT
    values |= {sgpr: int(arguments.data.view(np.uint32)[dword]) for sgpr, dword in descriptor.preloaded.items()}
    if descriptor.kernarg_sgpr is not None:
        values[descriptor.kernarg_sgpr + 1], values[descriptor.kernarg_sgpr] = divmod(arguments.start, 2**32)
    for sgpr, value in values.items():
        wave.s[sgpr] = value
        wave.define(scalars(sgpr), wave.all_lanes)

    width, height, _ = descriptor.workgroup_shape
    thread = wave.index * wave.lanes + LANE[: wave.lanes]
    coordinates = [thread % width, thread // width % height, thread // (width * height)][: descriptor.workitem_axes]
    if wave.target.has(Feature.PACKED_THREAD_IDS):
        coordinates = [np.sum([coordinate << 10 * axis for axis, coordinate in enumerate(coordinates)], axis=0)]
    wave.v[: len(coordinates)] = coordinates
    wave.define(span(0, len(coordinates)), wave.exec)
