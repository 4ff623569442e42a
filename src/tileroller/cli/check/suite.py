"""The run without a file."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tileroller.api.kernel import CompiledKernel, kernel, making_of
from tileroller.autotune.bench import sets_to_rotate
from tileroller.autotune.buffers import GuardedBuffer
from tileroller.cli.check.case import Case, Check
from tileroller.cli.check.facts import checks_for
from tileroller.cli.check.machine import find_machine
from tileroller.cli.check.subject import NO_MEMORY, CheckSetting, Outcome, Status, Times, Title, launched
from tileroller.codegen import assembler
from tileroller.errors import Error
from tileroller.library.quantized import Quantized
from tileroller.runtime.emulated import describe
from tileroller.targets import Target, find_target

_LARGEST_BUFFER = 2**31
_REPLAYS = 2  # the second finds the counters as the first has left them


class Suite:
    def __init__(self, target: str | None) -> None:
        self._machine = find_machine(None if target is None else find_target(target))
        if self._machine.gpu and not assembler(self._machine.target):
            extra = "amd" if self._machine.target.language == "amdgpu" else "cuda"
            raise Error(f"kernels for this GPU need an assembler that suits its driver; install tileroller[{extra}]")
        self._checks = checks_for(self._machine.target, on_gpu=self._machine.gpu is not None)

    def setting(self) -> CheckSetting:
        target, gpu, where, versions = self._machine
        titles = [Title(x.fact, x.name, bool(gpu and x.peer), x.peer.name if x.peer else "") for x in self._checks]
        return CheckSetting(target.name, where, versions, titles)

    def prepare(self, number: int) -> Outcome | None:
        check, gpu = self._checks[number], self._machine.gpu
        if check.needs_gpu and not gpu:
            return Outcome(Status.SKIPPED, "only a GPU can show it")
        try:
            uses, (_, built, _) = _case(check, 0).uses, making_of(_compiled(check, self._machine.target))
        except MemoryError:
            return NO_MEMORY
        rows = [x.choice.plan.matrix.name for x in built if x.choice.plan.instruction]
        if uses not in rows and not any(uses in x.code.assembly for x in built):
            return Outcome(Status.ERROR, f"the compiler has made a kernel without {uses}")
        for each in built if gpu else ():
            each.code.binary()
        return None

    def check(self, number: int) -> Outcome:
        check = self._checks[number]
        compiled = _compiled(check, self._machine.target)
        for seed in range(check.rounds if self._machine.gpu else 1):
            outcome = launched(partial(self._run, compiled, _case(check, seed), is_captured=check.is_captured))
            if outcome.status.is_failure:
                return outcome._replace(detail=f"{outcome.detail}\n{compiled.report.schedule}")
        return outcome

    def time(self, number: int, *, beside_peer: bool) -> Times | None:
        check, gpu = self._checks[number], self._machine.gpu
        assert gpu and check.peer
        case, compiled = _case(check, 0), _compiled(check, self._machine.target)
        count = sets_to_rotate(sum(array.nbytes for array in case.arguments), gpu.cache_bytes)
        try:
            sets, out = [list(map(self._placed, case.arguments)) for _ in range(count)], self._placed(case.wanted)
        except MemoryError:
            return None
        candidates = {"own": [partial(compiled, *arguments, out=out) for arguments in sets]}
        if beside_peer:
            candidates["peer"] = [partial(check.peer.function, *arguments) for arguments in sets]
        return Times(**gpu.times(candidates))

    def _run(self, compiled: CompiledKernel, case: Case, *, is_captured: bool) -> Outcome:
        memory, gpu, result = self._machine.memory, self._machine.gpu, GuardedBuffer.like(describe(case.wanted))
        copy, _ = memory.upload(result)
        launch: Callable[[], object] = partial(
            compiled, *map(self._placed, case.arguments), out=memory.as_array(copy, result)
        )
        launch()
        if gpu and is_captured:
            replay = gpu.replayer(launch)
            for _ in range(_REPLAYS):
                replay(copy)
        written = replace(result, data=memory.download(copy))
        mismatch = case.compare(written.read(), case.wanted)
        if not written.has_only_poison_around():
            mismatch = "wrote outside its result" + (f", and is {mismatch}" if mismatch else "")
        return Outcome(Status.WRONG, mismatch) if mismatch else Outcome(Status.RIGHT)

    def _placed(self, argument: Any) -> Any:
        memory = self._machine.memory
        if isinstance(argument, Quantized):
            return argument.with_arrays(self._placed)
        if not isinstance(argument, np.ndarray):
            return argument
        if (tensor := describe(argument)).extent()[1] > _LARGEST_BUFFER:
            return memory.upload_rows(argument)
        buffer = GuardedBuffer.like(tensor)
        buffer.write(argument)
        return memory.as_array(memory.upload(buffer)[0], buffer)


@lru_cache(maxsize=1)
def _case(check: Check, seed: int) -> Case:
    with np.errstate(all="ignore"):
        return check.case(np.random.default_rng(seed))


@lru_cache(maxsize=1)
def _compiled(check: Check, target: Target) -> CompiledKernel:
    case = _case(check, 0)
    return kernel(case.formula).compile(*case.arguments, out=case.wanted, target=target.name, schedule=case.schedule)
