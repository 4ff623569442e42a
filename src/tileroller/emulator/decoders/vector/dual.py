"""VOPD: pairs of vector instructions on one line, from gfx11."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tileroller.emulator.hardware.registers import members
from tileroller.emulator.hardware.targets import Family, Target
from tileroller.emulator.instruction import Instruction, Mode
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement, split_mnemonic
from tileroller.emulator.wave import Wave

Decode = Callable[[str, Mode], Instruction]

_SHARED_HALVES = "fmac_f32 fmaak_f32 fmamk_f32 mul_f32 add_f32 sub_f32 subrev_f32 mov_b32 cndmask_b32"
_INTEGER_HALVES = "add_nc_u32 lshlrev_b32 and_b32"  # on RDNA these can only come second
_HALVES = {
    Family.RDNA3: f"{_SHARED_HALVES} max_f32 min_f32 {_INTEGER_HALVES}",
    Family.RDNA4: f"{_SHARED_HALVES} max_num_f32 min_num_f32 {_INTEGER_HALVES}",
    Family.CDNA5: f"{_SHARED_HALVES} max_num_f32 min_num_f32 add_nc_u32 lshlrev_b32 bitop2_b32 fma_f32 sub_nc_u32 "
    "lshrrev_b32 ashrrev_i32 max_i32 min_i32 fma_f64 add_f64 mul_f64 max_num_f64 min_num_f64",
}


def _names(target: Target) -> list[str]:
    return [f"v_dual_{half}" for half in _HALVES.get(target.family, "").split()]


def _half(decode: Decode, text: str, mode: Mode) -> Instruction:
    mnemonic, rest = split_mnemonic(text)
    if mnemonic not in _names(mode.target):
        raise Objection(f"`{mnemonic}` cannot be half of a pair")
    if mnemonic == "v_dual_bitop2_b32":
        operands, colon, table = rest.partition("bitop3:")
        return decode(f"v_bitop3_b32 {operands}, 0 {colon}{table}", mode)
    if mnemonic == "v_dual_cndmask_b32" and rest.count(",") == 2:
        rest += ", vcc_lo"
    return decode(f"{mnemonic.replace('dual_', '')} {rest}", mode)


def _pair(decode: Decode, statement: Statement) -> Instruction:
    texts = f"{statement.mnemonic} {statement.rest}".split("::")
    if len(texts) != 2:
        raise Objection("a v_dual instruction is two halves joined by ::")
    only_second = statement.mnemonic.removeprefix("v_dual_") in _INTEGER_HALVES.split()
    if only_second and statement.mode.target.family is not Family.CDNA5:
        raise Objection(f"{statement.mnemonic} can only be the second half of a pair")
    x, y = (_half(decode, text, statement.mode) for text in texts)
    if x.dpp or y.dpp:
        raise Objection("half of a pair cannot use DPP")
    if x.writes & y.writes:
        raise Objection("the two halves write the same register")
    rows = list(members(x.writes))

    def run(wave: Wave) -> None:
        old = wave.v[rows]
        x.run(wave)
        new, wave.v[rows] = wave.v[rows], old  # both halves read before either writes
        y.run(wave)
        wave.v[rows] = new

    sets = {name: getattr(x, name) | getattr(y, name) for name in ("reads", "writes", "touches", "needs", "defines")}
    return replace(x, run=run, fma_rows=(), **sets)


def decoders(target: Target, decode: Decode) -> dict[str, Decoder]:
    return dict.fromkeys(_names(target), partial(_pair, decode))
