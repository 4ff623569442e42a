"""Unwritten registers, waits for loads, and wait states."""

import numpy as np
import pytest
from emulator.support import run

from tileroller.errors import EmulatorError

LOW_HALF_WRITTEN = "s_mov_b32 exec_hi, 0 / v_mov_b32 v1, 1 / s_mov_b32 exec_hi, -1"


@pytest.mark.parametrize(
    ("body", "objection"),
    [
        ("s_mov_b32 s9, s8", "s8 is read"),
        ("s_addc_u32 s9, 0, 0", "scc is read"),
        ("v_cndmask_b32 v1, 0, v0, vcc", "vcc_lo is read"),
        ("v_fmac_f32 v1, v0, v0", "v1 is read"),
        (f"{LOW_HALF_WRITTEN} / v_mov_b32 v2, v1", "v1 .* lane 32"),
        (f"{LOW_HALF_WRITTEN} / v_cmp_gt_u32 vcc, 33, v0 / s_nop 1 / v_cndmask_b32 v2, 0, v1, vcc", "v1 .* lane 32"),
        (f"{LOW_HALF_WRITTEN} / v_readlane_b32 s8, v1, 40", "v1 .* lane 40"),
        (f"{LOW_HALF_WRITTEN} / s_mov_b32 exec_hi, 0 / v_mfma_f32_16x16x4_f32 a[0:3], v1, v0, 0", "v1 .* lane 32"),
        ("v_writelane_b32 v1, 5, 0 / v_mov_b32 v2, v1", "v1 .* lane 1"),
        ("v_pk_add_f32 v[2:3], v[0:1], v[0:1]", "v1 is read"),
    ],
)
def test_unwritten_registers(body, objection):
    with pytest.raises(EmulatorError, match=objection):
        run(body)


@pytest.mark.parametrize(
    "body",
    [
        f"{LOW_HALF_WRITTEN} / s_mov_b32 exec_hi, 0 / v_mov_b32 v2, v1",
        f"{LOW_HALF_WRITTEN} / v_cmp_gt_u32 vcc, 32, v0 / s_nop 1 / v_cndmask_b32 v2, 0, v1, vcc",
        f"{LOW_HALF_WRITTEN} / s_mov_b32 exec_lo, 0 / v_mov_b32 v1, 2 / s_mov_b64 exec, -1 / v_mov_b32 v2, v1",
        f"{LOW_HALF_WRITTEN} / v_readfirstlane_b32 s8, v1",
        "v_pk_add_f32 v[2:3], v[0:1], v[0:1] op_sel_hi:[0,0]",
        "v_cvt_pk_fp8_f32 v1, v0, v0 / v_cvt_pk_fp8_f32 v1, v0, v0 op_sel:[0,0,1]",
    ],
)
def test_only_the_lanes_and_registers_in_use_count(body):
    assert run(body).workgroups_run == 1


GLOBAL_1, GLOBAL_2 = (f"global_load_dword v{n}, v9, s[4:5]" for n in (1, 2))
LDS_1, LDS_2 = (f"ds_read_b32 v{n}, v9" for n in (1, 2))
SCALAR = "s_load_dword s8, s[4:5], 0"


@pytest.mark.parametrize(
    ("loads", "enough", "too_little", "use"),
    [
        (f"{GLOBAL_1} / {GLOBAL_2}", "vmcnt(1)", "vmcnt(2)", "v_mov_b32 v3, v1"),
        (f"{GLOBAL_1} / {GLOBAL_2}", "vmcnt(0)", "vmcnt(1)", "v_mov_b32 v2, 0"),
        (f"{GLOBAL_1} / {GLOBAL_1}", "vmcnt(0)", "vmcnt(1)", "v_mov_b32 v3, v1"),
        (f"{GLOBAL_1} / global_store_dword v9, v9, s[4:5]", "vmcnt(1)", "lgkmcnt(0)", LDS_1),
        (GLOBAL_1, "0xf70", "0xc07f", "v_mov_b32 v3, v1"),
        (f"{LDS_1} / {LDS_2}", "lgkmcnt(1)", "lgkmcnt(2)", "v_mov_b32 v3, v1"),
        (f"{LDS_1} / {SCALAR}", "lgkmcnt(0)", "lgkmcnt(1)", "v_mov_b32 v3, v1"),
        (f"{SCALAR} / {LDS_1}", "vmcnt(5) & lgkmcnt(0)", "lgkmcnt(1)", "s_mov_b32 s9, s8"),
        (LDS_1 + " / ds_write_b32 v9, v9" * 20, "lgkmcnt(15)", "vmcnt(0)", "v_mov_b32 v3, v1"),
    ],
)
def test_waits(loads, enough, too_little, use):
    def attempt(wait):
        start = "v_lshlrev_b32 v9, 2, v0 / ds_write_b32 v9, v0"
        run(f"{start} / {loads} / s_waitcnt {wait} / {use}", np.zeros(64, np.uint32), lds=256)

    attempt(enough)
    with pytest.raises(EmulatorError, match=r"before the load on line \d+ was waited for"):
        attempt(too_little)


F16 = "v_mfma_f32_16x16x16_f16 v[16:19], v[2:3], v[2:3], v[20:23]"
F16_LARGE = "v_mfma_f32_32x32x8_f16 v[16:31], v[2:3], v[2:3], v[16:31]"
F32 = "v_mfma_f32_16x16x4_f32 v[16:19], v2, v2, v[20:23]"
F64 = "v_mfma_f64_16x16x4_f64 v[16:23], v[2:3], v[2:3], v[16:23]"
READ = "v_mov_b32 v5, v16"
TO_SGPR = "v_readfirstlane_b32 s8, v2"

# The counts for gfx942 and gfx950 are those of LLVM 22's hazard recognizer, but for the carry and the last store.
HAZARDS = [
    (F16, READ, 7, 8),
    (F16, "v_mov_b32 v16, 0", 7, 8),
    (F16, "ds_write_b32 v1, v16", 7, 8),
    (F16, "global_load_dword v20, v1, s[4:5]", 3, 3),
    (F16, "v_mfma_f32_16x16x16_f16 v[24:27], v[16:17], v[2:3], 0", 7, 8),
    (F16, "v_mfma_f32_16x16x16_f16 v[24:27], v[2:3], v[2:3], v[18:21]", 5, 6),
    (F16_LARGE, F16_LARGE, 0, 0),
    (F16_LARGE, READ, 11, 12),
    (F32, READ, 10, 10),
    (F32, "v_mov_b32 v20, 0", 0, 0),
    (F32, "v_mfma_f32_16x16x4_f32 v[24:27], v2, v2, v[18:21]", 8, 8),
    ("v_mfma_f32_32x32x2_f32 v[16:31], v2, v2, 0", READ, 18, 18),
    (F64, READ, 11, 19),
    (F64, "ds_write_b32 v1, v16", 18, 18),
    (F64, "v_mov_b32 v16, 0", 11, 11),
    (F64, "v_fma_f64 v[4:5], v[2:3], v[2:3], v[2:3]", 2, 2),
    ("v_mfma_f32_16x16x128_f8f6f4 v[16:19], v[0:3], v[0:5], 0 cbsz:4 blgp:2", READ, None, 8),
    ("v_mfma_f32_32x32x64_f8f6f4 v[16:31], v[0:3], v[0:7], 0 cbsz:4", READ, None, 20),
    ("v_mov_b32 v2, 0", F16, 2, 2),
    ("v_accvgpr_write_b32 a0, 0", "v_mfma_f32_16x16x4_f32 v[16:19], a0, v2, 0", 2, 2),
    ("v_mov_b32 v2, 0", TO_SGPR, 1, 1),
    ("v_mov_b32 v2, 0", "v_permlane16_swap_b32 v2, v3", None, 2),
    ("v_exp_f32 v16, v2", READ, 1, 1),
    ("v_exp_f32 v16, v2", "v_rcp_f32 v5, v16", 0, 0),
    ("v_exp_f32 v16, v2", "v_cvt_pk_fp8_f32 v16, v2, v2", 1, 1),
    ("v_cvt_f16_f32_sdwa v16, v2 dst_sel:WORD_1", READ, 1, 1),
    ("v_cvt_pk_fp8_f32 v16, v2, v2", READ, 0, 0),
    ("v_cvt_pk_fp8_f32 v16, v2, v2 op_sel:[0,0,1]", "v_mov_b32 v16, 0", 1, 1),
    ("v_pk_mul_f32 v[16:17], v[2:3], v[2:3]", READ, 1, 1),
    (TO_SGPR, "s_mov_b32 s9, s8", 0, 0),
    (TO_SGPR, "v_mov_b32 v5, s8", 2, 2),
    (TO_SGPR, "v_readlane_b32 s9, v2, s8", 4, 4),
    (TO_SGPR, "buffer_load_dword v5, v1, s[12:15], s8 offen", 5, 5),
    ("v_add_co_u32 v5, vcc, v2, v2", "v_addc_co_u32 v6, vcc, v2, v2, vcc", 0, 0),
    ("v_cmp_eq_u32 vcc, 0, v2", "v_cndmask_b32 v6, v2, v2, vcc", 2, 2),
    ("v_cmp_eq_u32 vcc, 0, v2", "v_div_fmas_f32 v5, v2, v2, v2", 4, 4),
    ("v_cmpx_eq_u32 vcc, 0, v2", F16, 4, 4),
    ("v_cmpx_eq_u32 vcc, 0, v2", "global_load_dword v5, v1, s[4:5]", 5, 5),
    ("s_mov_b32 m0, 0 / v_sqrt_f32 v1, v2", "global_load_lds_dword v1, s[4:5]", 1, 1),
    ("s_mov_b32 m0, 0", "global_load_lds_dword v1, s[4:5]", 1, 1),
    ("global_store_dwordx2 v1, v[16:17], s[4:5]", "v_mov_b32 v16, 0", 0, 0),
    ("global_store_dwordx3 v1, v[16:18], s[4:5]", "v_mov_b32 v16, 0", 2, 2),
    ("buffer_store_dwordx4 v[16:19], v1, s[12:15], s2 offen", "v_mov_b32 v19, 0", 2, 2),
]
SETUP = " / ".join(
    [
        *(f"v_mov_b32 v{n}, 0" for n in range(1, 32)),
        "s_mov_b64 s[12:13], s[4:5] / s_mov_b32 s14, 16 / s_mov_b32 s15, 0x20000 / s_nop 7",
    ]
)


@pytest.mark.parametrize(
    ("target", "first", "second", "count"),
    [
        (target, first, second, count)
        for first, second, *counts in HAZARDS
        for target, count in zip(("gfx942", "gfx950"), counts, strict=True)
        if count is not None
    ],
)
def test_wait_states(target, first, second, count):
    def attempt(states):
        run(" / ".join([SETUP, first, *["s_nop 0"] * states, second]), np.zeros(4, np.uint32), target=target, lds=256)

    attempt(count)
    if count:
        with pytest.raises(EmulatorError, match=f"missing wait states.* needs {count} .* has {count - 1}"):
            attempt(count - 1)


def test_wait_states_are_counted_around_a_loop():
    def attempt(nop):
        loop = f"again: / {READ} / {F16} / s_nop {nop} / s_sub_u32 s8, s8, 1 / s_cbranch_scc0 again"
        run(f"{SETUP} / s_mov_b32 s8, 1 / {loop}", np.zeros(4, np.uint32))

    attempt(5)
    with pytest.raises(EmulatorError, match="missing wait states on v16"):
        attempt(4)
