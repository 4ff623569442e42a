"""Adding all that hardware leaves to the code: waits for memory, wait states and interlocks."""

from tileroller.codegen.amdgpu.dialects import dialect_of
from tileroller.codegen.amdgpu.flow import insert
from tileroller.codegen.amdgpu.hazards import Hazards
from tileroller.codegen.amdgpu.instructions import Instruction, Unit
from tileroller.codegen.amdgpu.interlocks import Interlocks
from tileroller.codegen.amdgpu.waits import Waits
from tileroller.targets import Target

_ABORT = (  # an interrupt with the queue's doorbell, and the bit that asks for its waves to be ended
    "s_waitcnt lgkmcnt(0)",
    "s_sendmsg_rtn_b32 s0, sendmsg(MSG_RTN_GET_DOORBELL)",
    "s_waitcnt lgkmcnt(0)",
    "s_and_b32 s0, s0, 0x3ff",
    "s_or_b32 m0, s0, 0x400",
    "s_sendmsg sendmsg(MSG_INTERRUPT)",
)


def protect(code: list[Instruction], target: Target) -> list[Instruction]:
    """Registers must be allocated. Waits come first, since each is also a wait state."""
    dialect = dialect_of(target)
    code = insert([*map(Instruction.parse, dialect.opening), *code], Waits(dialect))
    code = insert(code, Hazards(target)) if dialect.major == 9 else insert(code, Interlocks(target, code))
    return _with_own_abort(code) if dialect.may_ignore_trap else code


def _with_own_abort(code: list[Instruction]) -> list[Instruction]:
    """In privileged mode s_trap does nothing there. The wave then does the trap handler's work, as in LLVM's code."""
    result = []
    for instruction in code:
        result.append(instruction)
        if instruction.opcode == "s_trap":
            result.append(Instruction(Unit.CONTROL, "s_branch", operands=(".Labort",)))
    if len(result) == len(code):
        return code
    return [
        *result,
        Instruction(Unit.LABEL, ".Labort"),
        *map(Instruction.parse, _ABORT),
        Instruction(Unit.LABEL, ".Lhalt"),
        Instruction.parse("s_sethalt 5"),
        Instruction(Unit.CONTROL, "s_branch", operands=(".Lhalt",)),
    ]
