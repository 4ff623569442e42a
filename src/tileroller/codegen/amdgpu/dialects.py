"""How the generations differ in what they call things, and in what they leave to the code.

Selection speaks gfx9, and `spell` translates when the text is written.
"""

import re
from dataclasses import dataclass, field, replace
from functools import cache

from tileroller.targets import Target


@dataclass(frozen=True, eq=False)
class Dialect:
    major: int
    renames: tuple[tuple[str, str], ...] = ()
    buffer_flags: int = 0x20000  # the last word of a raw buffer's descriptor
    scalar_sources: int = 1  # that one vector instruction can read
    # The counter of each kind of access. One that is missing needs no wait.
    counters: dict[str, str] = field(
        default_factory=lambda: {"load": "vmcnt", "store": "vmcnt", "lds": "lgkmcnt", "scalar": "lgkmcnt"}
    )
    # Around an atomic that hands data to another workgroup, as LLVM has it. Each write-back is waited for.
    write_back: tuple[str, ...] = ()
    returning: str = "glc"
    invalidate: tuple[str, ...] = ("buffer_wbinvl1_vol",)
    matrix_latency: int = 3  # wait states between an MFMA's last pass and a use of its result
    fetched_ahead: int = 0  # cache lines of instructions
    opening: tuple[str, ...] = ()  # what every kernel starts with
    packs_f32: bool = False  # one instruction adds or multiplies two pairs
    drains_at_barrier: bool = False  # a wave cannot take a memory fault while it waits there
    user_registers: int = 2  # scalar ones, before the workgroup's number. The arguments' address takes two
    may_ignore_trap: bool = False


_GFX10 = ((r"v_(add|sub|subrev)_u32", r"v_\1_nc_u32"),)
_GFX11_WIDTHS = {"ubyte": "u8", "ushort": "u16", "byte": "b8", "short": "b16"}
_GFX11_WIDTHS |= {"dword": "b32", "dwordx2": "b64", "dwordx3": "b96", "dwordx4": "b128"}
_GFX11 = (
    *_GFX10,
    ("ds_read_(.*)", r"ds_load_\1"),
    ("ds_write_(.*)", r"ds_store_\1"),
    ("global_atomic_add", "global_atomic_add_u32"),
    *((f"(.*)_{old}", rf"\1_{new}") for old, new in _GFX11_WIDTHS.items()),
)
_GFX12 = (
    *_GFX11,
    (r"s_(add|sub)_u32", r"s_\1_co_u32"),
    ("s_addc_u32", "s_add_co_ci_u32"),
    ("v_(min3?|max3?)_(f32|f64)", r"v_\1_num_\2"),
)

_CDNA1 = Dialect(9, drains_at_barrier=True)
_CDNA2 = Dialect(9, fetched_ahead=16, packs_f32=True)
_CDNA3 = replace(_CDNA2, write_back=("buffer_wbl2 sc1",), returning="sc0", invalidate=("buffer_inv sc1",))
_RDNA = Dialect(
    10,
    _GFX10,
    buffer_flags=0x31016000,
    scalar_sources=2,
    counters=_CDNA1.counters | {"store": "vscnt"},
    invalidate=("buffer_gl1_inv", "buffer_gl0_inv"),
    fetched_ahead=3,
)
_RDNA3 = replace(_RDNA, major=11, renames=_GFX11)
_RDNA4 = Dialect(
    12,
    _GFX12,
    buffer_flags=0x31016000,
    scalar_sources=2,
    counters={"load": "loadcnt", "store": "storecnt", "lds": "dscnt", "scalar": "kmcnt"},
    returning="th:TH_ATOMIC_RETURN scope:SCOPE_DEV",
    invalidate=("global_inv scope:SCOPE_DEV",),
    fetched_ahead=3,
)
_DIALECTS = {
    "gfx908": _CDNA1,
    "gfx90a": _CDNA2,
    "gfx942": _CDNA3,
    "gfx950": replace(_CDNA3, matrix_latency=4),
    "gfx1010": _RDNA,
    "gfx1030": _RDNA,
    "gfx1100": replace(_RDNA3, user_registers=15, may_ignore_trap=True),  # it fills no fewer than 16 rightly
    "gfx1101": replace(_RDNA3, may_ignore_trap=True),
    "gfx1150": _RDNA3,
    "gfx1200": _RDNA4,
    "gfx1250": replace(
        _RDNA4,
        buffer_flags=0,
        counters=_RDNA4.counters | {"tensor": "tensorcnt"},
        write_back=("global_wb scope:SCOPE_DEV",),
        # The first access must stand alone and the first vector instruction be harmless (LLVM, after release 22).
        # Then comes the mode of replay that the rules for s_wait_xcnt assume.
        opening=("global_wb", "v_nop", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 25, 1), 1"),
    ),
}


def dialect_of(target: Target) -> Dialect:
    return _DIALECTS[target.dialect]


@cache
def spell(dialect: Dialect, opcode: str) -> str:
    return next((re.sub(old, new, opcode) for old, new in dialect.renames if re.fullmatch(old, opcode)), opcode)
