"""From a lowered kernel graph to text and binary."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tileroller.codegen import amdgpu, ptx
from tileroller.codegen.amdgpu.assemble import find_llvm
from tileroller.codegen.code import Code, Launch, Registers
from tileroller.codegen.comments import with_comments
from tileroller.codegen.lane import lane_program
from tileroller.codegen.ptx.ptxas import find_ptxas
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.targets import Target

__all__ = ["Code", "Launch", "Registers", "assembler", "generate"]


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Nearly all that is made lives to the end, so looking for garbage meanwhile only takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collecting()
def generate(graph: KernelGraph, target: Target, scheduler: str) -> Code:
    program = lane_program(graph, target)
    code = amdgpu.generate(program, target, scheduler) if target.language == "amdgpu" else ptx.generate(program, target)
    return with_comments(code, graph)


def assembler(target: Target) -> tuple[str, int] | None:
    """The program that makes the target's binaries, and when it was installed, if it is."""
    path = find_llvm() if target.language == "amdgpu" else find_ptxas()
    return (path, Path(path).stat().st_mtime_ns) if path else None
