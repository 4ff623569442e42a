"""From a lowered kernel graph to text and binary."""

from tileroller.codegen import amdgpu, ptx
from tileroller.codegen.code import Code, Launch, Registers
from tileroller.codegen.lane import lane_program
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.targets import Target

__all__ = ["Code", "Launch", "Registers", "generate"]


def generate(graph: KernelGraph, target: Target, scheduler: str) -> Code:
    program = lane_program(graph, target)
    return amdgpu.generate(program, target, scheduler) if target.language == "amdgpu" else ptx.generate(program, target)
