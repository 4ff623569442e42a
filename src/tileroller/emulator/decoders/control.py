"""Branches, barriers, hints and the end of a wave."""

import re
from collections.abc import Callable
from functools import partial

from tileroller.emulator.hardware.registers import EXEC, SCC, SCC_SET, VCC, scalars
from tileroller.emulator.hardware.targets import Family, Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Flow, Instruction, Trait
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave

_BRANCHES: dict[str, tuple[int | None, Callable[[Wave], bool]]] = {
    "s_branch": (None, lambda wave: True),
    "s_cbranch_scc0": (SCC, lambda wave: wave.s[SCC] == 0),
    "s_cbranch_scc1": (SCC, lambda wave: wave.s[SCC] != 0),
    "s_cbranch_vccz": (VCC, lambda wave: wave.mask(VCC) == 0),
    "s_cbranch_vccnz": (VCC, lambda wave: wave.mask(VCC) != 0),
    "s_cbranch_execz": (EXEC, lambda wave: wave.exec == 0),
    "s_cbranch_execnz": (EXEC, lambda wave: wave.exec != 0),
}
_DELAY = r"(instid[01]|instskip)\(\w+\)"


def _nothing(wave: Wave) -> None:
    pass


def _branch(tested: int | None, taken: Callable[[Wave], bool], statement: Statement) -> Instruction:
    if not statement.rest:
        raise Objection("a branch needs a label")
    if tested is not None:
        statement.reads = SCC_SET if tested == SCC else scalars(tested, statement.width("mask"))
    return statement.finish(Unit.CONTROL, taken, flow=Flow.BRANCH, label=statement.rest)


def _bare(unit: Unit, flow: Flow, run: Callable[[Wave], None], statement: Statement) -> Instruction:
    statement.expect(0)
    return statement.finish(unit, run, flow=flow)


def _half_barrier(flow: Flow, run: Callable[[Wave], None], statement: Statement) -> Instruction:
    if statement.rest != "-1":
        raise Objection("only the workgroup's barrier, -1, is emulated")
    return statement.finish(Unit.CONTROL, run, flow=flow)


def _require_signal(wave: Wave) -> None:
    if not wave.signalled:
        raise Objection("barrier deadlock: the wave waits for a barrier that it has not signalled")


def _timing_hint(highest: int, statement: Statement) -> Instruction:
    statement.expect(1)
    statement.immediate(0, 0, highest)
    return statement.finish(Unit.CONTROL, _nothing)


def _require_form(pattern: str, statement: Statement) -> None:
    if not re.fullmatch(pattern, statement.rest.replace(" ", "")):
        raise Objection(f"{statement.mnemonic} is not emulated with these operands")


def _fixed_form(pattern: str, statement: Statement) -> Instruction:
    """An instruction that changes nothing here, as long as its operands are of one form."""
    _require_form(pattern, statement)
    return statement.finish(Unit.CONTROL, _nothing)


def _abort(wave: Wave) -> None:
    raise Objection("an assertion failed (the wave aborts its queue)")


def _aborting(pattern: str, statement: Statement) -> Instruction:
    """Where s_trap may do nothing, LLVM follows it with what the trap handler would have done."""
    _require_form(pattern, statement)
    return statement.finish(Unit.CONTROL, _abort, flow=Flow.END)


def _send_message(statement: Statement) -> Instruction:
    if "MSG_INTERRUPT" in statement.rest and statement.mode.target.has(Feature.TRAP_BUG):
        return _aborting(r"sendmsg\(MSG_INTERRUPT\)", statement)
    _require_form(r"sendmsg\(MSG_DEALLOC_VGPRS\)", statement)
    return statement.finish(Unit.CONTROL, _nothing, trait=Trait.FREES_VGPRS)


def _nop(statement: Statement) -> Instruction:
    statement.expect(1)
    return statement.finish(Unit.CONTROL, _nothing, trait=Trait.NOP, wait_states=statement.immediate(0, 0, 15) + 1)


def _trap(statement: Statement) -> Instruction:
    statement.expect(1)
    code = statement.immediate(0, 0, 255)

    def run(wave: Wave) -> None:
        raise Objection(f"an assertion failed (trap {code})")

    return statement.finish(Unit.CONTROL, run, flow=Flow.END)


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {
        **{name: partial(_branch, *branch) for name, branch in _BRANCHES.items()},
        "s_endpgm": partial(_bare, Unit.CONTROL, Flow.END, _nothing),
        "v_nop": partial(_bare, Unit.VALU, Flow.NEXT, _nothing),
        "s_setprio": partial(_timing_hint, 3),
        "s_sleep": partial(_timing_hint, 127),
        "s_nop": _nop,
        "s_trap": _trap,
    }
    if target.generation >= 10:
        table["s_clause"] = partial(_timing_hint, 63)
    if target.generation in (10, 11):
        table["s_inst_prefetch"] = partial(_timing_hint, 3)
    if target.generation == 11:
        table["s_set_inst_prefetch_distance"] = partial(_timing_hint, 3)
    if target.generation < 12:
        table["s_barrier"] = partial(_bare, Unit.CONTROL, Flow.BARRIER, Wave.signal)
    else:
        table["s_barrier_signal"] = partial(_half_barrier, Flow.NEXT, Wave.signal)
        table["s_barrier_wait"] = partial(_half_barrier, Flow.BARRIER, _require_signal)
    if target.generation >= 11:
        table["s_delay_alu"] = partial(_fixed_form, rf"\d+|0x[0-9a-f]+|{_DELAY}(\|{_DELAY}){{0,2}}")
        table["s_sendmsg"] = _send_message
    if target.has(Feature.TRAP_BUG):
        table["s_sendmsg_rtn_b32"] = partial(_aborting, r"s\d+,sendmsg\(MSG_RTN_GET_DOORBELL\)")
        table["s_sethalt"] = partial(_aborting, "5")
    if target.family is Family.CDNA5:
        # Only to set a mode that always holds here: replay of many groups (bit 25), or rounding to nearest.
        table["s_setreg_imm32_b32"] = partial(_fixed_form, r"hwreg\(HW_REG_WAVE_MODE,(25,1\),1|[02],2\),0)")
    return table
