"""From a lowered kernel graph to text and binary."""

from tileroller.codegen import amdgpu, ptx
from tileroller.codegen.code import Code, Launch, Registers
from tileroller.codegen.lane import lane_program
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.targets import Target

__all__ = ["Code", "Launch", "Registers", "generate"]

_BACK_ENDS = {"amdgpu": amdgpu.generate, "ptx": ptx.generate}


def generate(graph: KernelGraph, target: Target) -> Code:
    return _BACK_ENDS[target.language](lane_program(graph, target), target)
