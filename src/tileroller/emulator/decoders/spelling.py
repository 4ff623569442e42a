"""The names that later generations give to gfx9's instructions. The tables elsewhere use gfx9's."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from tileroller.emulator.hardware.targets import Target

Row = TypeVar("Row")
Rule = tuple[str, str | Callable[[re.Match[str]], str]]  # a pattern for the whole of a name, and what it becomes

_DS = {"read": "load", "write": "store"}
_NARROW = {"ubyte": "u8", "sbyte": "i8", "byte": "b8", "ushort": "u16", "sshort": "i16", "short": "b16"}
_GFX10: list[Rule] = [
    (r"v_(add|sub|subrev)_([ui](?:16|32))", r"v_\1_nc_\2"),
    (r"v_addc_co_u32", r"v_add_co_ci_u32"),
    (r"v_subb(rev|)_co_u32", r"v_sub\1_co_ci_u32"),
]
_GFX11: list[Rule] = [
    (r"s_(and|or)n([12])_(.*)", lambda found: f"s_{found[1]}_not{int(found[2]) - 1}_{found[3]}"),
    (r"s_ff1_(.*)", r"s_ctz_\1"),
    (r"s_flbit_i32", r"s_cls_i32"),
    (r"s_flbit_i32_b(.*)", r"s_clz_i32_u\1"),
    (r"v_ffbh_u32", r"v_clz_i32_u32"),
    (r"v_ffbh_i32", r"v_cls_i32"),
    (r"v_ffbl_b32", r"v_ctz_i32_b32"),
    (r"v_cvt_pkrtz_f16_f32", r"v_cvt_pk_rtz_f16_f32"),
    (
        r"ds_(read|write)2(st64|)_(.*)",
        lambda found: f"ds_{_DS[found[1]]}_2addr{'_stride64' * bool(found[2])}_{found[3]}",
    ),
    (r"ds_(read|write)_(.*)", lambda found: f"ds_{_DS[found[1]]}_{found[2]}"),
    (r"(.*)_dword(?:x(\d+))?", lambda found: f"{found[1]}_b{32 * int(found[2] or 1)}"),
    (r"(.*)_([us]?byte|[us]?short)(_d16|_d16_hi|)", lambda found: f"{found[1]}{found[3]}_{_NARROW[found[2]]}"),
    (r"(.*_atomic)_(add|sub|inc|dec)", r"\1_\2_u32"),
    (r"(.*_atomic)_(swap|cmpswap|and|or|xor)", r"\1_\2_b32"),
    (r"(.*_atomic)_([us])(min|max)", lambda found: f"{found[1]}_{found[3]}_{found[2].replace('s', 'i')}32"),
]
_GFX12: list[Rule] = [
    (r"s_(add|sub|addk)_([ui]32)", r"s_\1_co_\2"),
    (r"s_(add|sub)[cb]_u32", r"s_\1_co_ci_u32"),
    (r"v_mad_([ui]64_[ui]32)", r"v_mad_co_\1"),
    (r"([sv]_(?:pk_)?(?:min3?|max3?|med3|minmax|maxmin))_(f\d+)", r"\1_num_\2"),
]

# The first generation that lacks an instruction of gfx9.
_DROPPED = {10: r"v_mad_legacy_u16|v_subrev_u16", 12: r"s_cmpk_.*"}


def respelled(table: dict[str, Row], target: Target) -> dict[str, Row]:
    """gfx10 knows only the new name of an instruction that it renamed. Later assemblers take gfx10's too."""
    for generation, pattern in _DROPPED.items():
        if target.generation >= generation:
            table = {name: row for name, row in table.items() if not re.fullmatch(pattern, name)}
    if target.generation >= 10:
        table = {_rename(name, _GFX10): row for name, row in table.items()}
    for generation, rules in ((11, _GFX11), (12, _GFX12)):
        if target.generation >= generation:
            table |= {_rename(name, rules): row for name, row in table.items()}
    return table


def _rename(name: str, rules: Sequence[Rule]) -> str:
    for pattern, replacement in rules:
        if found := re.fullmatch(pattern, name):
            return found.expand(replacement) if isinstance(replacement, str) else replacement(found)
    return name
