"""The DPP modifiers, with which the first source of a vector instruction comes from another lane."""

import re
from collections.abc import Callable
from functools import partial

import numpy as np

from tileroller.emulator.decoders.vector.gather import NO_LANE, Gather
from tileroller.emulator.decoders.vector.operation import Operation
from tileroller.emulator.hardware.registers import LANE, VECTOR_SET, Array, pack_flags
from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Operand, Statement
from tileroller.emulator.wave import Wave

Control = Callable[[Statement, str], Array]  # claims the modifier of that name, and gives the origins of 64 lanes

_ROW, _COLUMN = np.divmod(LANE, 16)
_FIRST_OF_ROW = 16 * _ROW


def _listed(group: int, statement: Statement, name: str) -> Array:
    text = statement.modifiers.pop(name).replace(" ", "")
    if not re.fullmatch(rf"\[[0-{group - 1}](,[0-{group - 1}]){{{group - 1}}}\]", text):
        raise Objection(f"{name}:{text} must be a list of {group} lanes below {group}")
    origins: Array = LANE // group * group + np.array([int(lane) for lane in text[1:-1:2]])[LANE % group]
    return origins


def _within_rows(least: int, columns_for: Callable[[int], Array], statement: Statement, name: str) -> Array:
    columns = columns_for(statement.number(name, least, 15))
    return np.where((columns >= 0) & (columns < 16), _FIRST_OF_ROW + columns, NO_LANE)


def _mirrored(group: int, statement: Statement, name: str) -> Array:
    statement.flag(name)
    return LANE ^ group - 1


def _across_the_wave(origins: Array, statement: Statement, name: str) -> Array:
    statement.number(name, 1, 1)
    return np.where((origins >= 0) & (origins < 64), origins, NO_LANE)


def _from_earlier_row(statement: Statement, name: str) -> Array:
    choices = {"15": np.where(_ROW > 0, _FIRST_OF_ROW - 1, NO_LANE), "31": np.where(_ROW > 1, 31, NO_LANE)}
    origins: Array = statement.choice(name, choices, "")
    return origins


_SHARED: Control = partial(_within_rows, 0, lambda column: np.full(64, column))
_EVERYWHERE: dict[str, Control] = {
    "quad_perm": partial(_listed, 4),
    "row_shl": partial(_within_rows, 1, lambda count: _COLUMN + count),
    "row_shr": partial(_within_rows, 1, lambda count: _COLUMN - count),
    "row_ror": partial(_within_rows, 1, lambda count: (_COLUMN - count) % 16),
    "row_mirror": partial(_mirrored, 16),
    "row_half_mirror": partial(_mirrored, 8),
}
_GFX908: dict[str, Control] = _EVERYWHERE | {
    "wave_shl": partial(_across_the_wave, LANE + 1),
    "wave_shr": partial(_across_the_wave, LANE - 1),
    "wave_rol": partial(_across_the_wave, (LANE + 1) % 64),
    "wave_ror": partial(_across_the_wave, (LANE - 1) % 64),
    "row_bcast": _from_earlier_row,
}
_SINCE_GFX90A: dict[str, Control] = _GFX908 | {"row_newbcast": _SHARED}
_SINCE_GFX10: dict[str, Control] = _EVERYWHERE | {
    "row_share": _SHARED,
    "row_xmask": partial(_within_rows, 0, lambda mask: _COLUMN ^ mask),
    "dpp8": partial(_listed, 8),
}
CONTROLS = frozenset(_SINCE_GFX90A | _SINCE_GFX10)


def _controls(target: Target) -> dict[str, Control]:
    if target.generation > 9:
        return _SINCE_GFX10
    return _GFX908 if target.family is Family.CDNA1 else _SINCE_GFX90A


def takes_dpp(name: str, operation: Operation, target: Target) -> bool:
    """Before gfx11, only the 32-bit encoding can be extended by DPP."""
    wide = any(kind.endswith("64") for kind in operation.results + operation.sources)
    if wide or operation.literal_at is not None:
        return False
    if target.generation >= 11:
        return not re.match(r"v_mul_(lo|hi)_[ui]32$|v_div_", name)
    return operation.short and not name.startswith("v_cmp")


def _enabled(statement: Statement) -> int:
    rows, banks = (statement.number(name, 0, 15, default=15) for name in ("row_mask", "bank_mask"))
    return pack_flags(rows >> _ROW & banks >> _COLUMN // 4 & 1 == 1)


def _check_first_source_moves(statement: Statement) -> None:
    """Hardware swaps the sources of these before it applies DPP, which AMD's guides do not say."""
    reversed_shift = re.match(r"v_(lshl|lshr|ashr)rev", statement.mnemonic) and statement.mode.target.generation < 12
    if reversed_shift or re.match(r"v_subb?rev", statement.mnemonic):
        raise Objection("DPP may move the second source of a reversed operation, and is not emulated there")


def read_dpp(statement: Statement) -> Gather:
    """Claims the DPP modifiers."""
    target, names = statement.mode.target, CONTROLS.intersection(statement.modifiers)
    if len(names) != 1:
        raise Objection("DPP takes one modifier that says where lanes read from, such as row_shr:1")
    [name] = names
    if name not in _controls(target):
        raise Objection(f"{target.name} has no {name}")
    _check_first_source_moves(statement)
    origins = _controls(target)[name](statement, name)[: target.lanes]
    fetches_inactive = target.generation > 9 and bool(statement.number("fi", 0, 1))
    if name == "dpp8":
        return Gather(lambda _: origins, True, fetches_inactive)
    enabled, zero_fills = _enabled(statement), "bound_ctrl" in statement.modifiers
    statement.number("bound_ctrl", 0, 1)  # to the assembler, 0 is an old spelling of 1
    if fetches_inactive and pack_flags(origins == NO_LANE) & enabled:
        raise Objection("AMD's guide contradicts itself on what fi:1 reads beyond a row, so that is not emulated")
    return Gather(lambda _: origins, zero_fills, fetches_inactive, enabled)


def in_written_lanes(
    run: Callable[[Wave], None], gather: Gather, results: list[Operand], sources: list[Operand], *, selects: bool
) -> Callable[[Wave], None]:
    """Runs an instruction in the lanes that DPP leaves it. If it `selects`, a lane needs only its chosen source."""
    first, others = sources[0].registers, 0
    for operand in sources[1:]:
        others |= operand.registers & VECTOR_SET

    def confined(wave: Wave) -> None:
        written = gather.written(wave)
        if len(results) > 1 and written != wave.exec:
            raise Objection("the carry of a lane that DPP disables is not emulated")
        second_chosen = wave.mask(sources[2].first) if selects else 0
        gather.require(wave, first, written & ~second_chosen)
        wave.require(others, written & second_chosen if selects else written)
        with wave.narrowed_to(written):
            run(wave)
        wave.define(results[0].registers, written)

    return confined
