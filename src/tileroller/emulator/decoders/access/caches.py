"""Each family's cache modifiers, and the instructions that write back and invalidate."""

from collections.abc import Callable
from functools import partial

from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.hardware.units import Counter, Unit
from tileroller.emulator.instruction import Instruction
from tileroller.emulator.memory.visibility import Path, Port
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave

_CU, _SHADER_ENGINE, _DEVICE, _SYSTEM = range(4)  # scopes, from the narrowest
_SCOPES = {"SCOPE_CU": _CU, "SCOPE_SE": _SHADER_ENGINE, "SCOPE_DEV": _DEVICE, "SCOPE_SYS": _SYSTEM}
_TEMPORAL_HINTS = {
    "LOAD": ("RT", "NT", "HT", "LU", "NT_RT", "RT_NT", "NT_HT"),
    "STORE": ("RT", "NT", "HT", "WB", "NT_RT", "RT_NT", "NT_HT", "NT_WB"),
    "ATOMIC": ("RT", "NT", "RETURN", "NT_RETURN"),
}


def _take_scope(statement: Statement) -> int:
    """Before gfx12, only CDNA3's sc1 widens the scope."""
    target = statement.mode.target
    if target.generation == 12:
        return int(statement.choice("scope", _SCOPES, "SCOPE_CU"))
    return _DEVICE if target.family is Family.CDNA3 and statement.flag("sc1") else _CU


def _take_hints(statement: Statement, access: str) -> set[str]:
    """The other cache modifiers that were given: flags, or on gfx12 a temporal hint."""
    target = statement.mode.target
    if target.generation == 12:
        hints = {f"TH_{access}_{hint}": hint for hint in _TEMPORAL_HINTS[access]}
        return {statement.choice("th", hints, f"TH_{access}_RT")}
    if target.generation > 9:
        return {name for name in ("glc", "slc", "dlc") if statement.flag(name)}
    names = ("sc0", "nt") if target.family is Family.CDNA3 else ("glc", "slc")
    return {name for name in names if statement.flag(name)}


def load_path(statement: Statement) -> Path:
    """A load is coherent if it passes by every cache that is not shared by the whole device."""
    hints, scope = _take_hints(statement, "LOAD"), _take_scope(statement)
    # From gfx11 dlc concerns only the cache behind L2, and glc passes by both L0 and L1.
    bypassing = {"glc", "dlc"} if statement.mode.target.generation == 10 else {"glc"}
    return Path.COHERENT if scope >= _DEVICE or hints >= bypassing else Path.VECTOR


def store_is_coherent(statement: Statement) -> bool:
    """Whether the store is marked as one for the whole device."""
    _take_hints(statement, "STORE")
    return _take_scope(statement) >= _DEVICE


def atomic_policy(statement: Statement) -> tuple[bool, bool]:
    """Whether the atomic returns the old value, and whether it is atomic across the device."""
    hints, scope = _take_hints(statement, "ATOMIC"), _take_scope(statement)
    returns = not hints.isdisjoint({"glc", "sc0", "RETURN", "NT_RETURN"})
    return returns, scope >= _DEVICE or statement.mode.target.generation < 12


def _control_scope(statement: Statement) -> int:
    """Of a write-back or an invalidation."""
    statement.expect(0)
    if statement.mode.target.family is Family.CDNA3:
        statement.flag("sc0")
    return _take_scope(statement)


def _write_back(statement: Statement) -> Instruction:
    device_wide = _control_scope(statement) >= _DEVICE
    return statement.finish(
        Unit.VMEM, lambda wave: wave.issue(Counter.STORE, 0, wave.port.write_back() if device_wide else None)
    )


def _invalidate_scope(statement: Statement) -> Instruction:
    scope = _control_scope(statement)
    # Before gfx12 LLVM does not count this instruction, and code that does not either is right both ways.
    counted = statement.mode.target.generation == 12

    def run(wave: Wave) -> None:
        if scope >= _DEVICE:
            wave.port.invalidate_outer()
        if scope >= _SHADER_ENGINE:
            wave.port.invalidate_inner()
        if counted:
            wave.issue(Counter.LOAD, 0)

    return statement.finish(Unit.VMEM, run)


def _invalidate(levels: list[Callable[[Port], None]], statement: Statement) -> Instruction:
    statement.expect(0)
    return statement.finish(Unit.VMEM, lambda wave: [invalidate(wave.port) for invalidate in levels])


def decoders(target: Target) -> dict[str, Decoder]:
    outer, inner = Port.invalidate_outer, Port.invalidate_inner
    if target.generation == 12:
        return {"global_wb": _write_back, "global_inv": _invalidate_scope}
    if target.generation > 9:
        return {"buffer_gl1_inv": partial(_invalidate, [outer]), "buffer_gl0_inv": partial(_invalidate, [inner])}
    if target.family is Family.CDNA3:
        return {"buffer_wbl2": _write_back, "buffer_inv": _invalidate_scope}
    return dict.fromkeys(("buffer_wbinvl1", "buffer_wbinvl1_vol"), partial(_invalidate, [outer, inner]))
