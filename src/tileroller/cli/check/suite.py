"""The run without a file."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tileroller.api.kernel import CompiledKernel, kernel, making_of
from tileroller.autotune.bench import sets_to_rotate
from tileroller.autotune.buffers import Buffer
from tileroller.cli.check.case import Case, Check
from tileroller.cli.check.facts import checks_for
from tileroller.cli.check.machine import find_machine
from tileroller.cli.check.subject import Outcome, Setting, Status, Times, Title, launched
from tileroller.errors import Unfit
from tileroller.library.quantized import Quantized
from tileroller.runtime.emulated import describe
from tileroller.targets import find_target

_LARGEST_BUFFER = 2**31
_REPLAYS = 2  # the second finds the counters as the first has left them


class Suite:
    def __init__(self, target: str | None) -> None:
        self._machine = find_machine(None if target is None else find_target(target))
        self._checks = checks_for(self._machine.target, on_gpu=self._machine.gpu is not None)

    def setting(self) -> Setting:
        target, gpu, where, versions = self._machine
        titles = [Title(x.fact, x.name, bool(gpu and x.peer), x.peer.name if x.peer else "") for x in self._checks]
        return Setting(target.name, where, versions, titles)

    def check(self, number: int) -> Outcome:
        check = self._checks[number]
        if check.needs_gpu and not self._machine.gpu:
            return Outcome(Status.SKIPPED, "only a GPU can show it")
        try:
            return self._checked(check)
        except Unfit as error:
            return Outcome(Status.SKIPPED, f"the compiler refuses the schedule: {error}")
        except MemoryError:
            return Outcome(Status.SKIPPED, "there is not enough memory")

    def time(self, number: int, *, beside_peer: bool) -> Times:
        check, gpu = self._checks[number], self._machine.gpu
        assert gpu and check.peer
        case = _case(check, 0)
        size = sum(x.nbytes for x in case.arguments if isinstance(x, np.ndarray))
        sets = [list(map(self._placed, case.arguments)) for _ in range(sets_to_rotate(size, gpu.cache_bytes))]
        compiled, out = self._compiled(case), self._placed(case.wanted)
        candidates: dict[str, list[Any]] = {"own": [partial(compiled, *arguments, out=out) for arguments in sets]}
        if beside_peer:
            candidates["peer"] = [partial(check.peer.function, *arguments) for arguments in sets]
        return Times(**gpu.times(candidates))

    def _checked(self, check: Check) -> Outcome:
        compiled = self._compiled(case := _case(check, 0))
        built = making_of(compiled)[1]
        rows = [x.choice.plan.matrix.name for x in built if x.choice.plan.instruction]
        if case.uses not in rows and not any(case.uses in x.code.assembly for x in built):
            return Outcome(Status.SKIPPED, f"the compiler has made a kernel without {case.uses}")
        for each in built if self._machine.gpu else ():
            each.code.binary()  # so that a missing assembler is not taken for a fault
        for seed in range(check.rounds if self._machine.gpu else 1):
            outcome = launched(partial(self._run, compiled, _case(check, seed), is_captured=check.is_captured))
            if outcome.status.is_failure:
                return outcome._replace(detail=f"{outcome.detail}\n{compiled.report.schedule}")
        return outcome

    def _compiled(self, case: Case) -> CompiledKernel:
        options: dict[str, Any] = {"target": self._machine.target.name, "schedule": case.schedule}
        return kernel(case.formula).compile(*case.arguments, out=case.wanted, **options)

    def _run(self, compiled: CompiledKernel, case: Case, *, is_captured: bool) -> Outcome:
        memory, gpu, result = self._machine.memory, self._machine.gpu, Buffer.like(describe(case.wanted))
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
            data, scales = self._placed(argument.data), self._placed(argument.scales)
            twin = Quantized(data, scales, argument.format, axis=argument.axis, layout=argument.layout)
            return twin.T if argument.is_transposed else twin
        if not isinstance(argument, np.ndarray):
            return argument
        if (tensor := describe(argument)).extent()[1] > _LARGEST_BUFFER:
            return memory.upload_rows(argument)
        buffer = Buffer.like(tensor)
        buffer.write(argument)
        return memory.as_array(memory.upload(buffer)[0], buffer)


@lru_cache(maxsize=1)
def _case(check: Check, seed: int) -> Case:
    with np.errstate(all="ignore"):
        return check.case(np.random.default_rng(seed))
