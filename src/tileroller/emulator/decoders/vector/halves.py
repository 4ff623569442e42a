"""Operands such as v0.l and v0.h, with which gfx11 and gfx12 name the halves of a VGPR."""

from collections.abc import Sequence

from tileroller.emulator.decoders.vector.operands import BITS
from tileroller.emulator.instruction import HalfUse
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Operand

_SHORT_REACH = 128  # the 32-bit encoding spends the top bit of a register's number on the half


def names_halves(operands: Sequence[Operand]) -> bool:
    return any(operand.half is not None for operand in operands)


def _narrow_vgprs(operands: Sequence[Operand], kinds: Sequence[str]) -> list[Operand]:
    return [operand for operand, kind in zip(operands, kinds, strict=True) if operand.file == "v" and BITS[kind] == 16]


def check_all_or_none(operands: Sequence[Operand], kinds: Sequence[str]) -> None:
    if names_halves(operands) and any(operand.half is None for operand in _narrow_vgprs(operands, kinds)):
        raise Objection("either every 16-bit VGPR of an instruction names its half, or none does")


def within_short_reach(operands: Sequence[Operand], kinds: Sequence[str]) -> bool:
    return all(operand.first < _SHORT_REACH for operand in _narrow_vgprs(operands, kinds))


def selected(operand: Operand, op_sel: int) -> int:
    """The half that an operand takes, given its bit of op_sel."""
    if op_sel and operand.half == 0:
        raise Objection(f"op_sel contradicts {operand.text}")
    return op_sel if operand.half is None else operand.half


def _by_half(operands: Sequence[Operand]) -> tuple[int, int]:
    low = high = 0
    for operand in operands:
        low |= 0 if operand.half == 1 else operand.registers
        high |= 0 if operand.half == 0 else operand.registers
    return low, high


def half_use(results: Sequence[Operand], sources: Sequence[Operand]) -> HalfUse | None:
    return HalfUse(_by_half(sources), _by_half(results)) if names_halves([*results, *sources]) else None
