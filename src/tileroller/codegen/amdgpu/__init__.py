"""The AMD back end: select instructions, allocate registers, insert waits and wait states, print."""

from dataclasses import dataclass
from functools import cached_property

from tileroller.codegen.amdgpu.allocate import allocate
from tileroller.codegen.amdgpu.assemble import assemble
from tileroller.codegen.amdgpu.flow import insert
from tileroller.codegen.amdgpu.hazards import Hazards
from tileroller.codegen.amdgpu.statements import Selection
from tileroller.codegen.amdgpu.text import assembly_file, vector_file_size
from tileroller.codegen.amdgpu.waits import Waits
from tileroller.codegen.code import Code, Launch, Registers
from tileroller.codegen.lane.statements import Exit, LaneProgram
from tileroller.errors import Unfit
from tileroller.targets import Target

__all__ = ["generate"]

_SIMDS = 4


@dataclass(frozen=True)
class _Assembly(Code):
    used: Registers

    @cached_property
    def _code_object(self) -> bytes:
        return assemble(self.assembly, self.target.name)

    def binary(self) -> bytes:
        return self._code_object

    def registers(self) -> Registers:
        return self.used


def generate(program: LaneProgram, target: Target) -> Code:
    try:
        return _generate(program, target, hoist=True)
    except Unfit:  # values that were kept across a loop can be recomputed in it instead
        return _generate(program, target, hoist=False)


def _generate(program: LaneProgram, target: Target, *, hoist: bool) -> Code:
    selection = Selection(target, (*program.body, Exit()), hoist=hoist)
    code = selection.prologue + selection.blocks[0]
    registers, waves = allocate(code), program.threads // target.wave_size
    available = target.lane_registers // -(-waves // _SIMDS) // 8 * 8
    if vector_file_size(registers) > available:
        raise Unfit(
            f"the kernel needs {vector_file_size(registers)} registers, and each of {waves} waves can have "
            f"{available}; use a smaller tile"
        )
    code = insert(insert(code, Waits()), Hazards(target))
    launch = Launch.of(program, selection.lower.arguments)
    text = assembly_file(code, launch, registers, target)
    lines = text.splitlines()
    origins = [None] * (lines.index(f"{launch.symbol}:") + 1) + [instruction.origin for instruction in code]
    return _Assembly(target, launch, text, (*origins, *[None] * (len(lines) - len(origins))), registers)
