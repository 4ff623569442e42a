"""The run with a file. Its formula is evaluated on the host, with bounds on what a right kernel may give."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tileroller.api.building import Options, build
from tileroller.api.calls import Call
from tileroller.api.launches import Launches
from tileroller.api.saved import Contents, read_contents
from tileroller.api.saved.formula import read_formula
from tileroller.api.saved.loaded import call_layout
from tileroller.autotune.bench import Run, sets_to_rotate
from tileroller.autotune.buffers import GuardedBuffer
from tileroller.autotune.joining import joined
from tileroller.autotune.validation import TooLarge, Uncheckable, Validation
from tileroller.cli.check.machine import find_machine
from tileroller.cli.check.resizing import SizedCall
from tileroller.cli.check.subject import NO_MEMORY, CheckSetting, Outcome, Status, Times, Title, launched
from tileroller.codegen import assembler
from tileroller.codegen.comments import bare_ptx
from tileroller.errors import Error
from tileroller.plan.partition import partition
from tileroller.targets import find_target

# The most elements to compute, and how many multiplications take as long as one: some ten seconds' worth
_FOR_THE_HOST, _FOR_THE_EMULATOR = (200_000_000, 1024), (2**20, 128)


class SavedSubject:
    def __init__(self, path: Path, target: str | None) -> None:
        self._path, self._contents = path, read_contents(path)
        contents, own = self._contents, self._contents.code.target
        if target is not None and find_target(target).name not in (own.name, own.processor):
            raise Error(f"{path} has code for {own}, not for {target}; leave --target out, or save it for {target}")
        if contents.formula is None:
            raise Error(
                f"{path} has no formula to check it against, since an earlier release wrote it; save it again. "
                "`tileroller gemm validate --load` still takes the files of `tileroller gemm`"
            )
        self._machine = find_machine(own)
        try:
            self._formula = read_formula(contents.formula, contents.interface.name)
            self._example = SizedCall(contents, self._formula.arrays)
            cut = partition(self._formula.program, contents.schedule)
            results = [result.name for result in contents.interface.results]
            self._stores = joined((store for fusion in cut.fusions for store in fusion.stores), results)
            self._assemble()
            if own.language != "amdgpu" and not self._machine.gpu:
                self._contents = self._with_graphs(Launches.of(cut, self._example.checked.tensors))
        except Error as error:
            raise Error(f"cannot check {path}: {error}") from None

    def setting(self) -> CheckSetting:
        target, gpu, where, versions = self._machine
        title = Title(self._path.name, f"{self._contents.interface.name}({self._example})", is_timed=gpu is not None)
        if not gpu and not assembler(target):
            where += ". There is no assembler, so the text has not been assembled"
        return CheckSetting(target.name, where, versions, [title])

    def prepare(self, number: int) -> Outcome | None:
        try:
            has_results = any(bounds.low.size for bounds in self._validation.bounds)
        except (Uncheckable, TooLarge) as error:
            return Outcome(Status.SKIPPED, str(error))
        except MemoryError:
            return NO_MEMORY
        return None if has_results else Outcome(Status.SKIPPED, "it was compiled for empty results, so nothing runs")

    def check(self, number: int) -> Outcome:
        return launched(partial(self._run, self._validation))

    def time(self, number: int, *, beside_peer: bool) -> Times | None:
        gpu, call, validation = self._machine.gpu, self._example, self._validation
        assert gpu and not beside_peer
        try:
            buffers = (
                validation.buffers
                if call is self._checked_call
                else validation.buffers_at(call.sizes, call.checked.tensors)
            )
            size = sum(len(buffer.data) for name, buffer in buffers.items() if name not in validation.results)
            launches = [self._launch(call, buffers)[0] for _ in range(sets_to_rotate(size, gpu.cache_bytes))]
        except (TooLarge, MemoryError):
            return None
        return Times(**gpu.times({"own": launches}))

    def _assemble(self) -> None:
        """An edit that LLVM refuses might still run on the emulator."""
        for code in self._contents.codes if self._machine.gpu or assembler(self._machine.target) else ():
            try:
                code.binary()
            except Error as error:
                raise Error("it does not assemble: " + re.sub(r"\S*/kernel\.s:", "line ", str(error))) from None

    def _with_graphs(self, launches: Launches) -> Contents:
        """The interpreter runs graphs. One may stand for the file's PTX only if the compiler makes that of it."""
        contents, target = self._contents, self._machine.target
        steps = list(contents.steps)
        for number, (step, launch) in enumerate(zip(contents.steps, launches.each, strict=False)):
            built = build(launch.problem, launch.sizes, target, Options(target, step.schedule))
            if bare_ptx(built.code.assembly) == bare_ptx(step.code.assembly):
                steps[number] = replace(step, graphs=tuple(built.graphs))
        if not all(step.graphs or step.is_spare for step in steps):
            raise Error(
                f"its PTX has been edited, or is from another release or your own passes, so only a GPU that runs "
                f"{target} can check it. This run would be on {self._machine.where}"
            )
        return replace(contents, steps=tuple(steps))

    @cached_property
    def _checked_call(self) -> SizedCall:
        call, (most, products) = self._example, _FOR_THE_HOST if self._machine.gpu else _FOR_THE_EMULATOR
        while call.work(self._stores, products) > most and (smaller := call.smaller()):
            call = smaller
        return call

    @cached_property
    def _validation(self) -> Validation:
        call, name, accumulation = (
            self._checked_call,
            self._contents.interface.name,
            self._contents.schedule.accumulation,
        )
        return Validation(name, self._stores, call.sizes, call.checked.tensors, self._formula.numbers, accumulation)

    def _run(self, validation: Validation) -> Outcome:
        call = self._checked_call
        launch, copies = self._launch(call, validation.buffers)
        launch()
        extent = "" if call is self._example else f", at the smaller sizes {call}"
        if mismatch := validation.fault([self._machine.memory.download(copies[name]) for name in validation.results]):
            return Outcome(Status.WRONG, mismatch + extent)
        total = sum(bounds.low.size for bounds in validation.bounds)
        unknown = sum(int(np.broadcast_to(bounds.lost, bounds.low.shape).sum()) for bounds in validation.bounds)
        count = (
            f"{total - unknown} of {total} elements, and the others cannot be told"
            if unknown
            else f"all {total} elements"
        )
        return Outcome(Status.RIGHT, f"right in {count}{extent}")

    def _launch(self, sized: SizedCall, buffers: Mapping[str, GuardedBuffer]) -> tuple[Run, dict[str, Any]]:
        """Also gives the copies of the buffers that it works on."""
        layout = call_layout(self._contents, sized.checked, [None] * len(self._contents.interface.results))
        call = Call(layout, self._contents.steps, self._machine.device, allocates=False)
        copies, values = dict.fromkeys(layout.names), dict[str, Any](self._formula.numbers)
        for name, tensor in layout.tensors.items():  # an argument that is never read has no buffer yet
            copies[name], values[name] = self._machine.memory.upload(buffers.get(name) or GuardedBuffer.like(tensor))
        return lambda: call.run(list(copies.values()), [values[name] for name in copies]), copies
