"""Branches, waits, barriers and the end of a wave."""

import re
from collections.abc import Callable
from functools import partial

from tileroller.emulator.instruction import Flow, Instruction, Objection, Unit
from tileroller.emulator.registers import SCC, SCC_SET, VCC, VCC_SET
from tileroller.emulator.statement import Decoder, Statement, integer
from tileroller.emulator.wave import Wave

_BRANCHES: dict[str, tuple[int, Callable[[Wave], bool]]] = {
    "s_branch": (0, lambda wave: True),
    "s_cbranch_scc0": (SCC_SET, lambda wave: wave.s[SCC] == 0),
    "s_cbranch_scc1": (SCC_SET, lambda wave: wave.s[SCC] != 0),
    "s_cbranch_vccz": (VCC_SET, lambda wave: wave.pair(VCC) == 0),
    "s_cbranch_vccnz": (VCC_SET, lambda wave: wave.pair(VCC) != 0),
    "s_cbranch_execz": (0, lambda wave: wave.exec == 0),
    "s_cbranch_execnz": (0, lambda wave: wave.exec != 0),
}


def _nothing(wave: Wave) -> None:
    pass


def _branch(reads: int, taken: Callable[[Wave], bool], statement: Statement) -> Instruction:
    if not statement.rest:
        raise Objection("a branch needs a label")
    statement.reads = reads
    return statement.finish(Unit.CONTROL, taken, flow=Flow.BRANCH, label=statement.rest)


def _bare(flow: Flow, statement: Statement) -> Instruction:
    statement.expect(0)
    return statement.finish(Unit.CONTROL, _nothing, flow=flow)


def _timing_hint(highest: int, statement: Statement) -> Instruction:
    statement.expect(1)
    statement.immediate(0, 0, highest)
    return statement.finish(Unit.CONTROL, _nothing)


def _nop(statement: Statement) -> Instruction:
    statement.expect(1)
    return statement.finish(Unit.CONTROL, _nothing, wait_states=statement.immediate(0, 0, 15) + 1)


def _trap(statement: Statement) -> Instruction:
    statement.expect(1)
    code = statement.immediate(0, 0, 255)

    def run(wave: Wave) -> None:
        raise Objection(f"an assertion failed (trap {code})")

    return statement.finish(Unit.CONTROL, run, flow=Flow.END)


def _waitcnt(statement: Statement) -> Instruction:
    target = statement.mode.target
    limits = {"vmcnt": target.max_vmcnt, "lgkmcnt": target.max_lgkmcnt, "expcnt": 7}  # nothing here raises expcnt
    counts: dict[str, int] = {}
    if statement.rest[:1].isdigit():
        word = integer(statement.rest)
        fields = {"vmcnt": word & 15 | word >> 10 & 48, "lgkmcnt": word >> 8 & 15}
        counts = {name: count for name, count in fields.items() if count < limits[name]}
    else:
        for part in re.split(r"(?<=\))[\s&,]*(?=\w)", statement.rest):
            found = re.fullmatch(r"(\w+)\(\s*(\w+)\s*\)", part)
            if not found or found[1] not in limits:
                raise Objection(f"`{part}` is no counter")
            counts[found[1]] = integer(found[2])
            if counts[found[1]] > limits[found[1]]:
                raise Objection(f"{found[1]} counts only to {limits[found[1]]}")
    vmcnt, lgkmcnt = counts.get("vmcnt"), counts.get("lgkmcnt")
    return statement.finish(Unit.CONTROL, lambda wave: wave.wait(vmcnt, lgkmcnt))


def decoders() -> dict[str, Decoder]:
    return {
        **{name: partial(_branch, *branch) for name, branch in _BRANCHES.items()},
        "s_barrier": partial(_bare, Flow.BARRIER),
        "s_endpgm": partial(_bare, Flow.END),
        "v_nop": partial(_bare, Flow.NEXT),
        "s_setprio": partial(_timing_hint, 3),
        "s_sleep": partial(_timing_hint, 127),
        "s_nop": _nop,
        "s_trap": _trap,
        "s_waitcnt": _waitcnt,
    }
