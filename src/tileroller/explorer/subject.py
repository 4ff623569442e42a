"""Compiling a kernel while keeping every graph on the way. Only this module knows the inside of `api`."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from tileroller.api.kernel import CompiledKernel, Kernel
from tileroller.codegen import Code
from tileroller.errors import Error
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.build import build
from tileroller.passes.pipeline import PASSES, UserPass
from tileroller.schedule import Schedule

TRACED = "traced"  # stands for a pass's name before the first one


class Stage(NamedTuple):
    """A pass, and the graph after it."""

    name: str
    purpose: str
    graph: KernelGraph


@dataclass(frozen=True)
class Subject:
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


def examine(kernel: Kernel, /, *args: Any, **kwargs: Any) -> Subject:
    """Takes the arguments of `kernel.compile`."""
    own: Mapping[str, UserPass] = kwargs.pop("passes", None) or {}
    purposes = {step.__name__: _purpose(step, inspect.getmodule(step)) for step in PASSES}
    names = list(purposes)
    stages: list[Stage] = []

    def record(name: str, graph: KernelGraph) -> KernelGraph:
        if name == names[0]:  # again for each schedule that is tried
            stages.clear()
        stages.append(Stage(name, purposes[name], graph.copy()))
        if name in own:
            returned = own[name](graph)
            graph = graph if returned is None else returned
            stages.append(Stage(getattr(own[name], "__name__", "your own"), _purpose(own[name]), graph.copy()))
        return graph

    options = {name: kwargs.pop(name, None) for name in ("out", "target", "schedule")}
    recorders = {name: partial(record, name) for name in (*names, *own)}
    built = kernel.compile(*args, **kwargs, **options, passes=recorders)._built
    out = options["out"]
    results = () if out is None else out if isinstance(out, tuple | list) else (out,)
    signature = kernel._function.signature(args, kwargs, results)
    return Subject(
        (Stage(TRACED, "", build(signature.problem)), *stages), built.code, built.schedule, signature.trace.sizes
    )


def _purpose(*documented: object) -> str:
    """The first paragraph of the first docstring."""
    texts = (inspect.getdoc(x) for x in documented if inspect.isroutine(x) or inspect.ismodule(x))
    return next(filter(None, texts), "").partition("\n\n")[0]


def examine_file(path: Path, name: str) -> Subject:
    """Run a Python file, and examine the compiled kernel that it calls `name`."""
    if not path.is_file():
        raise Error(f"there is no file {path}")
    with _compilations() as seen, patch.object(sys, "path", [str(path.resolve().parent), *sys.path]):
        found = _run(path)
        compiled = found.get(name)
        call = next((call for result, call in seen if result is compiled), None)
        if call is None or not isinstance(compiled, CompiledKernel):
            raise Error(_not_compiled(path, name, found))
        subject = call()
    if subject.code.assembly != compiled.assembly:
        raise Error(f"{name} comes out differently when it is compiled again; keep what its function reads unchanged")
    return subject


@contextmanager
def _compilations() -> Iterator[list[tuple[CompiledKernel, partial[Subject]]]]:
    """A compiled kernel keeps neither its example arguments nor its earlier graphs, so watch it being made."""
    seen: list[tuple[CompiledKernel, partial[Subject]]] = []
    original = Kernel.compile

    def watched(kernel: Kernel, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        seen.append((original(kernel, *args, **kwargs), partial(examine, kernel, *args, **kwargs)))
        return seen[-1][0]

    with patch.object(Kernel, "compile", watched):
        yield seen


def _run(path: Path) -> dict[str, Any]:
    try:
        with patch.object(sys, "argv", [str(path)]):
            return runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise Error(f"{where}: {type(error).__name__}: {error}") from error


def _not_compiled(path: Path, name: str, found: Mapping[str, Any]) -> str:
    if isinstance(found.get(name), Kernel):
        return f"{name} is not compiled; add `k = {name}.compile(...)` to {path}, and explore {path}:k"
    if names := [key for key, value in found.items() if isinstance(value, CompiledKernel) and key != name]:
        return f"{path} compiles no kernel called {name!r}; it has {', '.join(names)}"
    return f"{path} compiles no kernel called {name!r}; add `{name} = f.compile(...)`, outside `if __name__ == ...`"
