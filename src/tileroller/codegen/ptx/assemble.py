"""PTX to cubin, by ptxas."""

import re

from tileroller.codegen.code import Registers
from tileroller.codegen.ptx.ptxas import required_ptxas
from tileroller.codegen.tools import run_tool
from tileroller.errors import Unfit

# ptxas mentions this only in passing: it has ignored setmaxnreg, or made every wgmma wait for the one before.
_DAMAGE = re.compile("Potential Performance Loss: (.*)")


def assemble(ptx: str, target: str, starting_registers: int | None) -> tuple[bytes, Registers]:
    done = run_tool(
        [required_ptxas(), "-v", "-lineinfo", f"-arch={target}", "-o", "/dev/stdout"], "kernel.ptx", ptx.encode()
    )
    if done.has_failed or _is_damaged(ptx, done.messages):
        raise Unfit(f"ptxas cannot make a good kernel of this schedule; try a smaller tile:\n{done.messages}")
    used, spilled = (
        int(re.findall(p, done.messages)[0]) for p in (r"Used (\d+) registers", r"(\d+) bytes spill stores")
    )
    if starting_registers not in (None, used):  # a wave would wait for ever for registers that nobody has
        raise Unfit(f"ptxas gave each lane {used} registers, and the kernel counts on {starting_registers}")
    return done.output, Registers(used, spilled_bytes=spilled)


def _is_damaged(ptx: str, messages: str) -> bool:
    """Where each group has one wgmma, little is lost by waiting. Some shallow chains can be had in no other way."""
    are_single = ptx.count("  wgmma.mma_async") == ptx.count("  wgmma.commit_group")
    return any(not (are_single and "serialized" in damage) for damage in _DAMAGE.findall(messages))
