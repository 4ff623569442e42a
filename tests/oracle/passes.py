"""Runs LLVM's passes for waits and hazards on finished kernels, and reports what they still find to do."""

import re
from dataclasses import dataclass

from oracle import mir

_PASSES = "si-insert-waitcnts,post-RA-hazard-rec,amdgpu-wait-sgpr-hazards"  # the last acts only on gfx12
# Gives up the registers while the last stores finish, which only saves time. The S_NOP is for the message's sake.
_EARLY_RELEASE = re.compile(r"(    S_NOP 0\n)?    S_SENDMSG 3.*\n")
_NUMBER = re.compile(r",? debug-instr-number (\d+)")


@dataclass(frozen=True)
class Demand:
    """An instruction that LLVM adds before `code[index]`, or puts in its place."""

    instruction: str
    code: list[mir.Line]
    index: int

    def __str__(self):
        before = (f"  {line.text}" for line in self.code[max(self.index - 6, 0) : self.index])
        return "\n".join([*before, f"+ {self.instruction}", f"  {self.code[self.index].text}"])


def demands(kernels, target):
    """For each list of source lines, what LLVM adds or tightens."""
    parsed = mir.parse(kernels, target)
    printed = mir.run("llc", target, "-x=mir", f"-run-pass={_PASSES}", "-o=-", text=mir.module(parsed))
    bodies = re.findall(r"(?ms)^body: +\|\n(.*?)^\.\.\.", printed)
    return [list(_differences(code, body)) for code, body in zip(parsed, bodies, strict=True)]


def _differences(code, body):
    index = 0
    for text in re.findall(r"(?m)^    (?!successors|liveins)(\S.*)", _EARLY_RELEASE.sub("", body)):
        if text.startswith(mir.SEPARATOR):
            continue
        if not (number := _NUMBER.search(text)):
            yield Demand(text, code, next(i for i in range(index, len(code)) if code[i].opcode))
            continue
        index = int(number[1])
        line, text = code[index - 1], _NUMBER.sub("", text)
        if line.opcode.startswith("S_WAIT") and re.split(",? ", text.split(", implicit")[0]) != [
            line.opcode,
            *line.operands,
        ]:
            yield Demand(text, code, index - 1)
