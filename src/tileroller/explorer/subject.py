"""A compiled kernel, with its program, and for each launch the nest and every graph on the way to the code."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tileroller.api.building import COMPILING
from tileroller.api.kernel import CompiledKernel, Kernel, making_of
from tileroller.api.user_files import running
from tileroller.codegen import Code
from tileroller.errors import Error
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.text import show
from tileroller.passes.own import UserPass, name_of
from tileroller.passes.pipeline import PASSES, lower
from tileroller.plan.choosing.defaults import Choice
from tileroller.schedule import Schedule


class Stage(NamedTuple):
    """A pass, and the graph after it."""

    name: str
    purpose: str
    graph: KernelGraph


@dataclass(frozen=True)
class LaunchSubject:
    summary: str
    nest: str
    stages: tuple[Stage, ...]
    code: Code
    schedule: Schedule
    sizes: Mapping[str, int]  # of the example arguments, by axis

    @property
    def graph(self) -> KernelGraph:
        return self.stages[-1].graph

    def after(self, name: str) -> KernelGraph:
        graphs = {stage.name: stage.graph for stage in self.stages}
        if name not in graphs:
            raise Error(f"there is no pass {name!r}; use one of {', '.join(graphs)}")
        return graphs[name]


@dataclass(frozen=True)
class Subject:
    program: str
    cuts: tuple[str, ...]  # where and why
    launches: tuple[LaunchSubject, ...]  # in order, with the copies that align operands
    main: LaunchSubject  # the one with the most work

    def launch(self, number: int | None) -> LaunchSubject:
        """From 1; or for None, the main one."""
        if number is not None and not 1 <= number <= len(self.launches):
            raise Error(f"there is no launch {number}; the kernel has {len(self.launches)}")
        return self.main if number is None else self.launches[number - 1]


def examine(
    kernel: Kernel,
    /,
    *args: object,
    target: str | None = None,
    schedule: Schedule | None = None,
    passes: Mapping[str, UserPass] | None = None,
    **kwargs: object,
) -> Subject:
    """Takes the arguments of `kernel.compile`."""
    return _subject(kernel.compile(*args, target=target, schedule=schedule, passes=passes, **kwargs))


def examine_file(path: Path, name: str) -> Subject:
    """Run a Python file, and examine the compiled kernel that it calls `name`."""
    with running(path) as found:
        compiled = found.get(name)
        if not isinstance(compiled, CompiledKernel):
            raise Error(_not_compiled(path, name, found))
        return _subject(compiled)


def _subject(compiled: CompiledKernel) -> Subject:
    launches, all_built, options = making_of(compiled)
    subjects = []
    with COMPILING:
        for launch, built in zip(launches.each, all_built, strict=True):
            for copy, code in zip(built.choice.copies, built.code.copies, strict=True):
                subjects.append(_launch("aligns an operand", copy, code, launch.sizes, {}))
            own = dict(options.passes) if launch is launches.main else {}
            written = ", ".join(dict.fromkeys(store.memory.name for store in launch.fusion.stores))
            summary = f"copies to {written}" if launch.fusion.is_copy else f"writes {written}"
            subjects.append(_launch(summary, built.choice, built.code, launch.sizes, own))
            if own and show(subjects[-1].graph) != show(built.graph):
                raise Error("a pass of your own gives another graph when it runs again; keep what it reads unchanged")
            if launch is launches.main:
                main = subjects[-1]
        return Subject(str(compiled.program), launches.partition.cuts, tuple(subjects), main)


def _launch(
    summary: str, choice: Choice, code: Code, sizes: Mapping[str, int], own: Mapping[str, UserPass]
) -> LaunchSubject:
    graphs = lower(choice.problem, choice.plan, own)
    stages = tuple(Stage(*heading, graph) for heading, graph in zip(_headings(own), graphs, strict=True))
    return LaunchSubject(summary, str(choice.problem.nest), stages, code, choice.schedule, sizes)


def _headings(own: Mapping[str, UserPass]) -> Iterator[tuple[str, str]]:
    """A name and a purpose for each graph of `lower`."""
    yield "traced", ""
    for step in PASSES:
        yield step.__name__, _purpose(step) or _purpose(inspect.getmodule(step))
        if after := own.get(step.__name__):
            yield name_of(after), _purpose(after) if inspect.isroutine(after) else ""


def _purpose(documented: object) -> str:
    return (inspect.getdoc(documented) or "").partition("\n\n")[0]


def _not_compiled(path: Path, name: str, found: Mapping[str, object]) -> str:
    if isinstance(found.get(name), Kernel):
        return f"{name} is not compiled; add `k = {name}.compile(...)` to {path}, and explore {path}:k"
    if names := [key for key, value in found.items() if isinstance(value, CompiledKernel) and key != name]:
        return f"{path} compiles no kernel called {name!r}; it has {', '.join(names)}"
    return f"{path} compiles no kernel called {name!r}; add `{name} = f.compile(...)`, outside `if __name__ == ...`"
