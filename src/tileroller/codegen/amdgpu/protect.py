"""Adding all that hardware leaves to the code: waits for memory, wait states and interlocks."""

from tileroller.codegen.amdgpu.dialects import dialect_of
from tileroller.codegen.amdgpu.flow import insert
from tileroller.codegen.amdgpu.hazards import Hazards
from tileroller.codegen.amdgpu.instructions import Instruction
from tileroller.codegen.amdgpu.interlocks import Interlocks
from tileroller.codegen.amdgpu.waits import Waits
from tileroller.targets import Target


def protect(code: list[Instruction], target: Target) -> list[Instruction]:
    """Registers must be allocated. Waits come first, since each is also a wait state."""
    dialect = dialect_of(target)
    code = insert([*map(Instruction.parse, dialect.opening), *code], Waits(dialect))
    return insert(code, Hazards(target)) if dialect.major == 9 else insert(code, Interlocks(target, code))
