"""Each family's cache modifiers, and the instructions that write back and invalidate."""

from collections.abc import Callable
from functools import partial

from tileroller.emulator.instruction import Counter, Instruction, Unit
from tileroller.emulator.statement import Decoder, Statement
from tileroller.emulator.targets import Family, Target
from tileroller.emulator.visibility import Port
from tileroller.emulator.wave import Wave

_ENGINE, _DEVICE = 1, 2
_SCOPES = {"SCOPE_CU": 0, "SCOPE_SE": _ENGINE, "SCOPE_DEV": _DEVICE, "SCOPE_SYS": 3}
_TEMPORAL_HINTS = {
    "LOAD": ("RT", "NT", "HT", "LU", "NT_RT", "RT_NT", "NT_HT"),
    "STORE": ("RT", "NT", "HT", "WB", "NT_RT", "RT_NT", "NT_HT", "NT_WB"),
    "ATOMIC": ("RT", "NT", "RETURN", "NT_RETURN"),
}


def _claim(statement: Statement, access: str) -> tuple[set[str], int]:
    """Takes the cache modifiers that the target has. Returns the flags or hint that were given, and the scope."""
    target = statement.mode.target
    if target.generation == 12:
        hints = {f"TH_{access}_{hint}": hint for hint in _TEMPORAL_HINTS[access]}
        return {statement.choice("th", hints, f"TH_{access}_RT")}, statement.choice("scope", _SCOPES, "SCOPE_CU")
    names = ("sc0", "sc1", "nt") if target.family is Family.CDNA3 else ("glc", "slc", "dlc")[: target.generation - 7]
    flags = {name for name in names if statement.flag(name)}
    return flags, _DEVICE * ("sc1" in flags)


def load_is_coherent(statement: Statement) -> bool:
    """Whether the load passes by every cache that is not shared by the whole device."""
    flags, scope = _claim(statement, "LOAD")
    return scope >= _DEVICE or flags >= ({"glc", "dlc"} if statement.mode.target.generation == 10 else {"glc"})


def store_is_coherent(statement: Statement) -> bool:
    """Whether the store is marked as one for the whole device."""
    return _claim(statement, "STORE")[1] >= _DEVICE


def atomic_policy(statement: Statement) -> tuple[bool, bool]:
    """Whether the atomic returns the old value, and whether it is atomic across the device."""
    flags, scope = _claim(statement, "ATOMIC")
    returns = not flags.isdisjoint({"glc", "sc0", "RETURN", "NT_RETURN"})
    return returns, scope >= _DEVICE or statement.mode.target.generation < 12


def _scope(statement: Statement) -> int:
    statement.expect(0)
    if statement.mode.target.generation == 12:
        return int(statement.choice("scope", _SCOPES, "SCOPE_CU"))
    statement.flag("sc0")
    return _DEVICE * statement.flag("sc1")


def _write_back(statement: Statement) -> Instruction:
    device_wide = _scope(statement) >= _DEVICE
    return statement.finish(
        Unit.VMEM, lambda wave: wave.issue(Counter.STORE, 0, wave.port.write_back() if device_wide else None)
    )


def _invalidate_scope(statement: Statement) -> Instruction:
    scope = _scope(statement)
    # Before gfx12 LLVM does not count this instruction, and code that does not either is right both ways.
    counted = statement.mode.target.generation == 12

    def run(wave: Wave) -> None:
        if scope >= _DEVICE:
            wave.port.invalidate_outer()
        if scope >= _ENGINE:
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
    if target.generation == 10:
        return {"buffer_gl1_inv": partial(_invalidate, [outer]), "buffer_gl0_inv": partial(_invalidate, [inner])}
    if target.family is Family.CDNA3:
        return {"buffer_wbl2": _write_back, "buffer_inv": _invalidate_scope}
    return dict.fromkeys(("buffer_wbinvl1", "buffer_wbinvl1_vol"), partial(_invalidate, [outer, inner]))
