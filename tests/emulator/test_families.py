"""What sets each family apart: its hazards, counters, barriers, caches and descriptors."""

import re
import subprocess
import sys

import numpy as np
import pytest
from emulator.support import EVERY_FAMILY, evaluate, every_target, launch, run, wrap

from tileroller.emulator import Program
from tileroller.emulator.decoders.decode import decoders
from tileroller.emulator.hardware.targets import TARGETS
from tileroller.errors import EmulatorError


def attempt(target, *lines, **options):
    """Runs the lines with zeros in v1 to v63, a buffer at s[4:5], and LDS that holds zeros."""
    setup = [f"v_mov_b32 v{n}, 0" for n in range(1, 64)] + ["ds_write_b32 v1, v1", "s_mov_b32 s8, 0"]
    if target.startswith("gfx908"):
        setup += [f"v_accvgpr_write_b32 a{n}, 0" for n in range(32)]
    settle = {"gfx10": "s_waitcnt 0 / s_waitcnt_vscnt null, 0 / s_waitcnt_depctr 0", "gfx12": "s_wait_dscnt 0"}
    body = " / ".join([*setup, settle.get(target[:5], "s_waitcnt 0 / s_nop 7"), *lines])
    return run(body, np.zeros(8, np.uint32), target=target, lds=256, **options)


@pytest.mark.parametrize("target", [*EVERY_FAMILY, "gfx942", "gfx1151"])
def test_the_assembler_knows_every_opcode(target, tmp_path):
    pytest.importorskip("ziglang")
    names = [name for name in decoders(TARGETS[target]) if not name.startswith("v_dual")]
    (tmp_path / "k.s").write_text("\n".join([*names, "v_frobnicate\n"]))
    command = [sys.executable, "-m", "ziglang", "clang", "-target", "amdgcn-amd-amdhsa", f"-mcpu={target}", "-c", "k.s"]
    if target.startswith("gfx12"):  # where the syntax for halves of registers is not yet the default
        command += ["-Xclangas", "-target-feature", "-Xclangas", "+real-true16"]
    errors = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert re.findall(r"error: (?:invalid instruction|.*not supported).*\n(\w+)", errors) == ["v_frobnicate"]


MFMA = "v_mfma_f32_16x16x16f16 a[0:3], v[2:3], v[2:3], a[4:7]"
MFMA_V = "v_mfma_f32_32x32x8f16 v[16:31], v[2:3], v[2:3], v[32:47]"
MFMA_F64 = "v_mfma_f64_16x16x4f64 v[16:23], v[2:3], v[2:3], v[16:23]"
WMMA = "v_wmma_f32_16x16x32_f16 v[16:23], v[8:15], v[8:15], v[24:31]"
LOAD, STORE = "global_load_dword v5, v1, s[4:5]", "global_store_dword v1, v2, s[4:5]"
SCALAR = "s_load_dword s9, s[4:5], 0"
READ = "v_mov_b32 v6, v16"
ATOMIC = "global_atomic_add_u32 v1, v2, s[4:5] scope:SCOPE_DEV"
PERMUTE = "ds_bpermute_b32 v6, v1, v16"
NOP = "s_nop 0"
EXP = "v_exp_f32 v16, v2"
WMMA_11 = "v_wmma_f32_16x16x16_f16 v[16:23], v[8:15], v[8:15], v[16:23]"
DEALLOCATE = "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)"
TWOS = "v_mov_b32 v2, 2.0 / v_mov_b32 v3, 2.0 / v_mov_b32 v40, 2.0"

# The first instruction, the second, what must come between them, and how many times.
HAZARDS = {
    "gfx908": [
        (MFMA, "v_accvgpr_read_b32 v5, a0", NOP, 10),
        (MFMA, "v_accvgpr_write_b32 a0, 0", NOP, 7),
        (MFMA, "v_accvgpr_write_b32 a4, 0", NOP, 5),
        (MFMA, "v_mfma_f32_16x16x16f16 a[8:11], a[0:1], v[2:3], a[8:11]", NOP, 4),
        (MFMA, "v_mfma_f32_16x16x16f16 a[8:11], v[2:3], v[2:3], a[1:4]", NOP, 2),
        ("v_accvgpr_write_b32 a4, 0", MFMA, NOP, 1),
        ("v_accvgpr_write_b32 a4, 0", "v_accvgpr_read_b32 v5, a4", NOP, 3),
        ("v_mov_b32 v2, 0", "v_accvgpr_write_b32 a4, v2", NOP, 2),
        ("v_mov_b32 v2, 0", MFMA, NOP, 2),
        ("v_accvgpr_read_b32 v2, a0", STORE, NOP, 2),
        ("v_accvgpr_read_b32 v16, a0", PERMUTE, NOP, 2),
        ("v_mov_b32 v2, 0 / v_accvgpr_read_b32 v5, a0", STORE, NOP, 1),
    ],
    "gfx90a": [
        (MFMA_V, READ, NOP, 19),
        (MFMA_V, PERMUTE, NOP, 19),
        (MFMA_F64, PERMUTE, NOP, 18),
        (MFMA_V, "v_mov_b32 v32, 0", NOP, 15),
        (MFMA_V, "v_mfma_f32_16x16x4f32 v[4:7], v2, v2, v[16:19]", NOP, 16),
        (MFMA_V, MFMA_F64, NOP, 17),
        (MFMA_F64, READ, NOP, 11),
        (f"v_mov_b32 v1, 0 / {MFMA_F64}", LOAD, NOP, 1),
        ("global_store_dwordx4 v1, v[16:19], s[4:5]", "v_mov_b32 v16, 0", NOP, 1),
        ("v_readfirstlane_b32 s8, v2", "v_mov_b32 v5, s8", NOP, 0),
        ("v_exp_f32 v16, v2", READ, NOP, 0),
        (LOAD, STORE, NOP, 0),
    ],
    "gfx942": [(MFMA_V, PERMUTE, NOP, 11), ("v_exp_f32 v16, v2", PERMUTE, NOP, 0)],
    "gfx950": [(MFMA_V, PERMUTE, NOP, 12), ("v_mov_b32 v16, 0", PERMUTE, NOP, 0)],
    "gfx90a:xnack+": [
        (LOAD, STORE, NOP, 1),
        (LOAD, "global_load_dword v1, v2, s[4:5]", NOP, 1),
        (LOAD, "global_load_dword v6, v1, s[4:5]", NOP, 0),
        (SCALAR, "s_load_dword s4, s[0:1], 0", NOP, 1),
    ],
    "gfx1012": [
        (LOAD, "s_mov_b32 s4, 0", "s_waitcnt_depctr 0xffe3", 1),
        ("ds_read_b32 v5, v1", "s_mov_b32 exec_lo, 1", "v_nop", 1),
        (PERMUTE, "s_mov_b32 exec_lo, 1", "v_nop", 1),
        (PERMUTE, "v_cmpx_eq_u32 0, v1", "s_waitcnt_depctr 0xfffe", 1),
        (f"{PERMUTE} / s_branch on / on:", LOAD, "s_waitcnt_vscnt null, 0", 1),
        (SCALAR, "v_readfirstlane_b32 s4, v1", "s_mov_b32 null, 0", 1),
        ("s_mov_b32 s9, exec_lo", "v_cmpx_eq_u32 0, v1", "s_waitcnt_depctr 0xfffe", 1),
        ("ds_read_b32 v6, v1 / s_branch on / on:", LOAD, "s_waitcnt_vscnt null, 0", 1),
    ],
    "gfx1030": [(LOAD, "s_mov_b32 s4, 0", NOP, 0), ("ds_read_b32 v6, v1 / s_branch on / on:", LOAD, NOP, 0)],
    "gfx1100": [
        (EXP, READ, "s_waitcnt_depctr 0xfff", 1),
        (EXP, READ, "v_nop", 6),
        (EXP, READ, "v_exp_f32 v7, v2", 2),
        (EXP, READ, LOAD, 1),
        (EXP, "v_log_f32 v6, v16", "ds_load_b32 v5, v1", 1),
        (EXP, "v_dual_mov_b32 v5, v1 :: v_dual_mov_b32 v6, v16", "s_waitcnt_depctr depctr_va_vdst(0)", 1),
        (EXP, "v_mov_b32 v16, 0", NOP, 0),
        (EXP, PERMUTE, NOP, 0),
        ("v_exp_f16 v16.h, v2.l", "v_mov_b16 v6.l, v16.h", "v_nop", 6),
        ("v_exp_f16 v16.h, v2.l", "v_mov_b16 v6.l, v16.l", NOP, 0),
        ("v_cmpx_eq_u32 0, v1", "v_permlanex16_b32 v5, v2, 0, 0", "v_mov_b32 v2, v2", 1),
        (WMMA_11, "v_wmma_f32_16x16x16_f16 v[24:31], v[8:15], v[16:23], 0", "v_nop", 1),
        (WMMA_11, WMMA_11, NOP, 0),
        (WMMA_11, READ, NOP, 0),
        (STORE, DEALLOCATE, NOP, 1),
    ],
    "gfx1151": [(EXP, READ, NOP, 0), ("v_mov_b32 v5, s8 / s_mov_b32 s9, 0", "s_mov_b32 s10, s9", NOP, 0)],
    "gfx1201": [
        (STORE, DEALLOCATE, NOP, 1),
        ("s_mov_b32 s9, 0", "v_mov_b32 v5, s9", NOP, 0),
        ("v_mov_b32 v5, s8 / s_mov_b32 s9, 0", "s_mov_b32 s10, s9", "s_wait_alu 0xfffe", 1),
        ("v_mov_b32 v5, s8 / v_readfirstlane_b32 s8, v1", "v_mov_b32 v5, s8", "s_wait_alu depctr_va_sdst(0)", 1),
        (
            "s_mov_b32 vcc_lo, 0 / v_mov_b32 v5, vcc_lo / v_cmp_eq_u32 vcc_lo, 0, v1",
            "v_cndmask_b32 v5, 0, v1, vcc_lo",
            "s_wait_alu 0xfffd",
            1,
        ),
        (
            "v_wmma_f32_16x16x16_f16 v[16:23], v[8:11], v[8:11], 0",
            "v_wmma_f32_16x16x16_f16 v[24:31], v[16:19], v[8:11], 0",
            "v_nop",
            1,
        ),
    ],
    "gfx1250": [
        (WMMA, READ, "v_nop", 4),
        (WMMA, PERMUTE, "v_nop", 0),
        (PERMUTE, "v_mov_b32 v1, 0", "s_wait_xcnt 0", 0),
        (WMMA, "v_mov_b32 v8, 0", "v_nop", 4),
        (WMMA, "v_mov_b32 v24, 0", "v_nop", 0),
        (WMMA, "v_wmma_f32_16x16x32_f16 v[24:31], v[16:23], v[8:15], 0", "v_nop", 5),
        ("v_wmma_i32_16x16x64_iu8 v[16:23], v[8:15], v[8:15], 0", READ, "v_nop", 8),
        ("v_wmma_f32_16x16x4_f32 v[16:23], v[8:9], v[8:9], 0", READ, "v_nop", 0),
        ("v_exp_f32 v16, v2", READ, "v_nop", 1),
        ("v_exp_f32 v16, v2", "v_mov_b32 v2, 0", "v_nop", 1),
        (LOAD, "v_mov_b32 v1, 0", "s_wait_xcnt 0", 1),
        (f"{LOAD} / {STORE}", "s_mov_b32 exec_lo, 1", "s_wait_storecnt 0", 1),
        (f"{LOAD} / global_load_b32 v6, v2, s[4:5]", "v_mov_b32 v1, 0", "s_wait_loadcnt 1", 1),
        (SCALAR, "s_mov_b32 s4, 0", "s_wait_kmcnt 0", 1),
        (STORE, ATOMIC, "s_wait_xcnt 0", 1),
    ],
}


@pytest.mark.parametrize(
    ("target", "first", "second", "filler", "count"), [(name, *row) for name, rows in HAZARDS.items() for row in rows]
)
def test_hazards(target, first, second, filler, count):
    assert attempt(target, first, *[filler] * count, second).workgroups_run == 1
    if count:
        other_filler = [NOP] * 20 * (filler != NOP)
        with pytest.raises(EmulatorError, match=f"`{re.escape(second)}`.*(hazard|missing wait states|missing v_nop)"):
            attempt(target, first, *[filler] * (count - 1), *other_filler, second)


@pytest.mark.parametrize(
    ("target", "accesses", "enough", "too_little", "use"),
    [
        ("gfx1030", f"{LOAD} / {STORE}", "s_waitcnt vmcnt(0)", "s_waitcnt vmcnt(1)", "v_mov_b32 v6, v5"),
        ("gfx1030", LOAD, "s_waitcnt vmcnt(0)", "s_nop 0", "v_fmac_f32 v6, v1, v1 / v_fmac_f32 v7, v5, v1"),
        ("gfx1100", f"{LOAD} / {STORE}", "s_waitcnt 0x3f7", "s_waitcnt 0x7f7", "v_mov_b32 v6, v5"),
        ("gfx1100", "ds_load_b32 v16, v1", "s_waitcnt 0xfc07", "s_waitcnt 0xc07f", READ),
        ("gfx1201", f"{LOAD} / {STORE}", "s_wait_loadcnt 0", "s_wait_storecnt 0", "v_mov_b32 v6, v5"),
        ("gfx1201", f"{LOAD} / global_inv", "s_wait_loadcnt 1", "s_wait_loadcnt 2", LOAD),
        ("gfx1201", SCALAR, "s_wait_kmcnt 0", "s_wait_dscnt 0", "s_mov_b32 s10, s9"),
        ("gfx1250", "ds_load_b32 v16, v1", "s_wait_loadcnt_dscnt 0x100", "s_wait_loadcnt_dscnt 1", READ),
    ],
)
def test_counters(target, accesses, enough, too_little, use):
    attempt(target, accesses, enough, use)
    with pytest.raises(EmulatorError, match="was waited for"):
        attempt(target, accesses, too_little, use)


@every_target
@pytest.mark.parametrize("use", ["v_mov_b32 v7, v6", "v_mov_b32 v6, 0"])
def test_a_permute_is_counted_in_order_with_the_accesses_to_lds(target, use):
    wait = "s_wait_dscnt {}" if "gfx12" in target else "s_waitcnt lgkmcnt({})"
    accesses = f"{PERMUTE} / ds_read_b32 v8, v1 / ds_bpermute_b32 v9, v1, v2"
    assert attempt(target, accesses, wait.format(2), use).workgroups_run == 1
    with pytest.raises(EmulatorError, match=f"was waited for; that takes {re.escape(wait.format(2))}"):
        attempt(target, accesses, wait.format(3), use)


def test_a_wave_cannot_use_the_vgprs_that_it_gave_back():
    with pytest.raises(EmulatorError, match="has given its VGPRs back"):
        attempt("gfx1100", NOP, DEALLOCATE, STORE)


WRITE, WAIT, SIGNAL, BARRIER = "ds_store_b32 v1, v0", "s_wait_dscnt 0", "s_barrier_signal -1", "s_barrier_wait -1"
READ_OTHER = "ds_load_b32 v3, v2"


@pytest.mark.parametrize(
    ("order", "objection"),
    [
        ((WRITE, WAIT, SIGNAL, BARRIER, READ_OTHER), None),
        ((WRITE, SIGNAL, WAIT, BARRIER, READ_OTHER), "LDS race"),
        ((SIGNAL, WRITE, WAIT, BARRIER, READ_OTHER), "LDS race"),
        ((WRITE, WAIT, SIGNAL, READ_OTHER, BARRIER), "LDS race|never written"),
        ((BARRIER,), "not signalled"),
        ((SIGNAL, SIGNAL), "signals the barrier again"),
    ],
)
def test_a_split_barrier_orders_what_came_before_its_signal(order, objection):
    assembly = wrap(
        " / ".join(["v_lshlrev_b32 v1, 2, v0 / v_xor_b32 v2, 128, v1", *order]), "gfx1201", threads=64, lds=256
    )
    if objection:
        with pytest.raises(EmulatorError, match=objection):
            launch(assembly)
    else:
        assert launch(assembly).instructions == 18


# Workgroup 0 stores. In the others the first wave acquires, and the second reads.
HAND_OVER = """
    v_mov_b32 v1, 0 / v_mov_b32 v2, 1 / v_cmp_eq_u32 vcc_lo, 0, v0 / s_cmp_eq_u32 s2, 0 / s_cbranch_scc0 consume
    s_cbranch_vccz end / global_store_dword v1, v2, s[4:5] / s_waitcnt_vscnt null, 0
    global_atomic_add v1, v2, s[6:7] / s_endpgm
consume: / s_cbranch_vccz acquired
poll: / global_load_dword v3, v1, s[6:7] glc dlc / s_waitcnt vmcnt(0) / v_cmp_eq_u32 vcc_lo, 0, v3
    s_cbranch_vccnz poll / buffer_gl1_inv / buffer_gl0_inv
acquired: / s_barrier / global_load_dword v4, v1, s[4:5]
end:"""


@pytest.mark.parametrize(
    ("target", "old", "new", "two_cus", "objection"),
    [
        *(
            (target, *row)
            for target in ("gfx1030", "gfx1151")
            for row in [
                ("", "", 0, None),
                ("", "", 1, "wave 1: missing acquire"),
                ("s_barrier", "s_barrier / buffer_gl0_inv", 1, None),
                ("s_waitcnt_vscnt null, 0", "s_waitcnt vmcnt(0)", 0, "missing release"),
                ("gl1_inv / buffer_gl0_inv", "gl0_inv / buffer_gl1_inv", 0, "missing acquire"),
            ]
        ),
        ("gfx1030", "glc dlc", "glc", 0, "missing"),
        ("gfx1151", "glc dlc", "glc", 0, None),
        ("gfx1151", "glc dlc", "slc dlc", 0, "missing|deadlock"),
    ],
)
def test_the_two_caches_of_rdna(target, old, new, two_cus, objection):
    assembly = wrap(HAND_OVER.replace(old, new), target, threads=64, pointers=2, workgroup_processor_mode=two_cus)
    data, flag = np.zeros((2, 1), np.uint32)
    if objection:
        with pytest.raises(EmulatorError, match=objection):
            launch(assembly, data, flag, grid=2)
    else:
        launch(assembly, data, flag, grid=2)
        assert flag[0] == 32


@pytest.mark.parametrize(
    ("target", "line", "objection"),
    [
        ("gfx908", "global_load_dword a0, v0, s[0:1]", "must be one of"),
        ("gfx908", "v_accvgpr_write_b32 a0, s0", "must be one of"),
        ("gfx908", "v_mfma_f32_16x16x4f32 a[0:3], v0, v0, 0", "must be one of"),
        ("gfx908", "v_mfma_f32_16x16x16bf16_1k a[0:3], v[0:1], v[0:1], a[0:3]", "gfx908 has no"),
        ("gfx90a", "v_add_f64 v[1:2], v[2:3], v[2:3]", "multiple of 2"),
        ("gfx90a", "global_load_dword v1, v0, s[0:1] sc1", "no modifier sc1"),
        ("gfx90a", "s_mov_b32 null, 0", "has no null"),
        ("gfx1030", "v_add_u32 v1, v0, v0", "gfx1030 has no"),
        ("gfx1030", "v_cmp_eq_u32 vcc, v0, v0", "1 registers wide"),
        ("gfx1030", "v_fma_f32 v1, s0, s1, s2", "constant bus"),
        ("gfx950", "v_fmaak_f32 v1, s0, v0, 1.0", "constant bus"),
        ("gfx90a", "v_madmk_f32 v1, s0, 0, v0", "constant bus"),
        ("gfx1030", "v_fmamk_f32 v1, 0x1234, 0.5, v0", "one literal"),
        ("gfx1030", "v_writelane_b32 v1, s0, 0x1234", "no room for the literal"),
        ("gfx1030", "v_lshlrev_b64 v[1:2], s2, s[0:1]", "constant bus"),
        ("gfx1030", "global_load_dword v1, v0, s[0:1] offset:2048", "to 2047"),
        ("gfx1100", "global_load_b32 v1, v0, s[0:1] offset:4096", "to 4095"),
        ("gfx1100", "buffer_load_b32 v0, s[0:3], 0 offen lds", "takes 4 operands"),
        ("gfx1100", "v_add_f32_sdwa v1, v0, v0", "gfx1100 has no"),
        ("gfx1100", "s_add_co_u32 s0, s0, s0", "gfx1100 has no"),
        ("gfx1100", "v_add_f32_e64_dpp v1, v0, s0 row_mirror", "VGPR as second source"),
        ("gfx1100", "v_dual_and_b32 v1, 1, v0 :: v_dual_mov_b32 v2, 0", "only be the second half"),
        ("gfx1100", "v_wmma_f16_16x16x16_f16 v[0:7], v[8:15], v[8:15], 0 op_sel:[1,0,0]", "its third bit"),
        ("gfx1201", "s_barrier", "gfx1201 has no"),
        ("gfx1201", "s_mov_b32 ttmp9, 0", "can only be read"),
        ("gfx1201", "buffer_load_b32 v1, v0, s[0:3], 0 offen", "must be one of"),
        ("gfx1201", "v_wmma_f32_16x16x16_f16 v[0:7], v[4:7], v[8:11], 0", "cannot overlap"),
        ("gfx1201", "v_dual_mov_b32 v1, 0 :: v_dual_mov_b32 v1, 0", "same register"),
        ("gfx1201", "v_dual_mov_b32 v1, 0 ::", "cannot be half of a pair"),
        ("gfx1250", "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 0, 4), 1", "not emulated"),
    ],
)
def test_lines_that_a_target_refuses(target, line, objection):
    with pytest.raises(EmulatorError, match=f"^line 5 .*{objection}"):
        Program(wrap(line, target))


@pytest.mark.parametrize(
    ("target", "body", "expected"),
    [
        ("gfx90a", "v_mov_b32 v40, -1 / v_cvt_f16_f32 v40, 1.0", 0x00003C00),
        ("gfx1030", "v_mov_b32 v40, -1 / v_cvt_f16_f32 v40, 1.0", 0xFFFF3C00),
        ("gfx90a:sramecc+", "v_mov_b32 v40, -1 / global_load_short_d16 v40, v63, s[4:5]", 0x00005678),
        ("gfx90a:sramecc-", "v_mov_b32 v40, -1 / global_load_short_d16 v40, v63, s[4:5]", 0xFFFF5678),
        ("gfx1201", "v_mov_b32 v40, -1 / global_load_d16_hi_b16 v40, v63, s[4:5]", 0x5678FFFF),
        ("gfx1201", "v_mov_b32 v41, 7 / v_dual_mov_b32 v41, 9 :: v_dual_mov_b32 v40, v41", 7),
        ("gfx1201", "V_DUAL_MOV_B32\tv41, 9 ::\tv_dual_mov_b32\tv40, 7", 7),
        ("gfx1201", "v_max_num_f32 v40, 0x7f800001, 1.0", 0x3F800000),
        ("gfx1201", "v_maximum_f32 v40, 0x7fc00000, 1.0", 0x7FC00000),
        ("gfx1201", "v_minimummaximum_f32 v40, 4.0, 2.0, 1.0", 0x40000000),
        ("gfx1201", "v_pk_minimum_f16 v40, 0x7e004000, 1.0", 0x7E003C00),
        ("gfx950", "v_pk_maximum3_f16 v40, 1.0, 4.0, 2.0 op_sel_hi:[0,0,0]", 0x44004400),
        ("gfx1100", "v_maxmin_f32 v40, 1.0, 4.0, 2.0", 0x40000000),
        ("gfx1100", "v_minmax_i32 v40, -3, 4, -9", 0xFFFFFFFD),
        ("gfx1030", "v_pk_add_u16 v40, v1, 0xffff", 0x12345677),
        ("gfx1100", "v_pk_sub_u16 v40, v1, 0x10002 op_sel:[0,1] op_sel_hi:[1,0]", 0x12325677),
        ("gfx950", "v_cvt_scalef32_pk_f16_fp4 v40, v1, 4.0 op_sel:[0,1,0]", 0x46004800),
        ("gfx950", "v_cvt_scalef32_pk_bf16_fp8 v40, v1, 0.5 op_sel:[1,0,0]", 0x3CA03EC0),
        # 1.0703125² is 1.14556884765625, which is nearer to 0x3F93.
        ("gfx1100", "v_mov_b32 v40, 0x3f89 / v_dot2_bf16_bf16 v40.h, v40, v40, 0", 0x3F923F89),
        ("gfx1201", "v_cvt_f32_fp8 v40, v1 byte_sel:2", 0x3F400000),
        ("gfx1201", "v_mov_b32 v40, 0 / v_cvt_sr_fp8_f32 v40, 1.0, v1 byte_sel:3", 0x38000000),
        (
            "gfx1030",
            f"{TWOS} / v_fma_f32 v40, v2, v2, v2 / v_fmac_f32 v2, v2, v2 / v_fma_f32 v40, v2, v40, v3",
            0x42180000,
        ),
        ("gfx1030", f"{TWOS} / s_mov_b32 exec_lo, 0 / v_fmac_f32 v3, v2, v2 / v_fmac_f32 v40, v2, v2", 0x40000000),
        ("gfx908", "s_cmp_eq_u32 0, 0 / s_mov_b32 s8, scc / v_mov_b32 v40, s8", 1),
    ],
)
def test_results(target, body, expected):
    assert (evaluate(body, (0x12345678,), target=target) == expected).all()


@pytest.mark.parametrize(
    ("target", "words", "objection"),
    [
        ("gfx1030", (0, 24, 0x31014000), None),
        ("gfx1030", (0, 24, 0x30014000), "RESOURCE_LEVEL"),
        ("gfx1100", (0, 24, 0x30004000), None),
        ("gfx1100", (0, 24, 0x30040000), "data format"),
        ("gfx1100", (0, 24, 0x10004000), "OOB_SELECT"),
        ("gfx1201", (0, 24, 0x30004000), None),
        ("gfx1201", (0, 24, 0x20000), "OOB_SELECT"),
        ("gfx1250", (24 << 25, 0, 0), None),
        ("gfx1250", (24 << 25, 0, 0x20000), "stride"),
        ("gfx1250", (20 << 25, 0, 0), "ends within the access"),
    ],
)
def test_buffer_descriptors(target, words, objection):
    body = """s_mov_b32 s8, s4 / s_or_b32 s9, s5, {} / s_mov_b32 s10, {} / s_mov_b32 s11, {}
        v_mov_b32 v2, 7 / v_mov_b32 v3, 7 / v_lshlrev_b32 v1, 3, v0
        buffer_store_dwordx2 v[2:3], v1, s[8:11], null offen""".format(*words)
    out = np.zeros(8, np.uint32)
    if objection:
        with pytest.raises(EmulatorError, match=objection):
            run(body, out, target=target)
    else:
        run(body, out, target=target)
        assert out.tolist() == [7] * 6 + [0] * 2
