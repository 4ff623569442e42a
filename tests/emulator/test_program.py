"""Reading the text, starting waves, and the launch's interface."""

import numpy as np
import pytest
from emulator.support import evaluate, launch, run, wrap

from tileroller.emulator import Memory, Program, Statistics
from tileroller.emulator.running import loops
from tileroller.errors import EmulatorError


def test_attributes():
    program = Program(wrap("s_nop 0", "gfx942", threads=192))
    assert (program.target, program.name, program.workgroup_size) == ("gfx942", "k", 192)
    assert program.metadata[".wavefront_size"] == 64


def test_an_objection_names_line_workgroup_wave_and_register():
    assembly = wrap("v_cmp_eq_u32 vcc, 70, v0 / s_mov_b64 exec, vcc / v_mov_b32 v2, v1", threads=128)
    with pytest.raises(EmulatorError, match=r"^line 7 `v_mov_b32 v2, v1`, workgroup 5, wave 1: v1 .* lane 6$"):
        launch(assembly, grid=9, workgroups=[5])


@pytest.mark.parametrize(
    ("line", "objection"),
    [
        ("v_frobnicate v1, v0", "unknown opcode"),
        ("v_mul_lo_u32 v1, v0, v0 row_shr:1", "no modifier row_shr"),
        ("v_add_f32 v1, v0, v0 mul:2", "no modifier mul"),
        ("v_and_b32 v1, v0, v0 clamp", "no modifier clamp"),
        ("v_add_u32 v1, -v0, v0", "cannot take"),
        ("v_add_f32 v1, neg(-v0), v0", "nests its modifiers"),
        ("v_add_f32 v1, |-v0|, v0", "nests its modifiers"),
        ("v_add_u32_sdwa v1, sext(-v0), v0", "nests its modifiers"),
        ("v_add_u32_sdwa v1, -sext(v0), v0", "nests its modifiers"),
        ("v_mov_b32 v1", "takes 2 operands"),
        ("v_mov_b32 v1, v[0:", "no known operand"),
        ("v_mov_b32 v1, a0", "must be one of"),
        ("v_mov_b32 v1, 0x100000000", "does not fit"),
        ("v_mov_b64 v[1:2], 0", "multiple of 2"),
        ("v_mov_b64 v2, 0", "2 registers wide"),
        ("s_load_dwordx4 s[2:5], s[0:1], 0", "multiple of 4"),
        ("s_mov_b64 s[2:3], -100", "does not extend"),
        ("s_add_u32 s2, 100, 200", "one literal"),
        ("v_mul_lo_u32 v1, 100, v0", "literal"),
        ("v_add_u32 v1, v0, 100", "literal"),
        ("v_add_u32_e32 v1, v0, s0", "32-bit encoding"),
        ("v_add_u32 v1, s0, s1", "constant bus"),
        ("v_cndmask_b32 v1, s0, v0, vcc", "constant bus"),
        ("v_mov_b32 v64, 0", "v64 is beyond"),
        ("v_accvgpr_write_b32 a64, 0", "a64 is beyond"),
        ("s_mov_b32 s32, 0", "s32 is beyond"),
        ("s_branch nowhere", "no label"),
        ("s_waitcnt vmcnt(64)", "only to 63"),
        ("s_waitcnt lgkmcnt(16)", "only to 15"),
        ("s_waitcnt loadcnt(0)", "no counter"),
        ("s_nop 16", "from 0 to 15"),
        ("ds_read_b32 v1, v0 offset:65536", "from 0 to 65535"),
        ("buffer_load_dword v1, v0, s[0:3], 0 offen offset:4096", "from 0 to 4095"),
        ("buffer_load_dwordx2 v0, s[0:3], 0 offen lds", "cannot load into LDS"),
        ("v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[0:1], 0 blgp:1", "no modifier blgp"),
        ("v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[0:1], v[0:3]", "must be one of"),
        (".long 0xbf810000", "directive"),
        ("k:", "defined twice"),
    ],
)
def test_bad_lines_are_refused_before_running(line, objection):
    with pytest.raises(EmulatorError, match=f"^line 5 .*{objection}"):
        Program(wrap(line))


@pytest.mark.parametrize(
    ("target", "line"),
    [
        ("gfx942", "v_prng_b32 v1, v0"),
        ("gfx942", "v_cvt_pk_bf16_f32 v1, v0, v0"),
        ("gfx942", "v_bitop3_b32 v1, v0, v0, v0 bitop3:1"),
        ("gfx942", "v_permlane32_swap_b32 v1, v0"),
        ("gfx942", "ds_read_b64_tr_b16 v[2:3], v0"),
        ("gfx942", "global_load_lds_dwordx4 v0, s[0:1]"),
        ("gfx942", "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[0:3], 0"),
        ("gfx950", "v_mfma_f32_16x16x8_xf32 a[0:3], v[0:1], v[0:1], 0"),
    ],
)
def test_instructions_of_the_other_target_are_refused(target, line):
    with pytest.raises(EmulatorError, match=f"{target} has no"):
        Program(wrap(line, target))


@pytest.mark.parametrize(
    ("old", "new", "objection"),
    [
        ("gfx950", "gfx803", "not emulated"),
        ("gfx950", "gfx950:xnack+:xnack-", "wrong or repeated setting"),
        ("gfx950", "gfx1030:sramecc+", "wrong or repeated setting"),
        (".amdgcn_target", ";", "one .amdgcn_target"),
        (".end_amdhsa_kernel", "", "one .end_amdhsa_kernel"),
        (".amdhsa_accum_offset 64", "", "lacks"),
        (".amdhsa_accum_offset 64", ".amdhsa_accum_offset 62", "multiple of 4"),
        ("float_denorm_mode_32 3", "float_round_mode_32 1", "nothing else is emulated"),
        ("float_denorm_mode_32", "colour", "no such descriptor field"),
        ("amdhsa_group_segment_fixed_size 0", "amdhsa_group_segment_fixed_size 163844", "from 0 to 163840"),
        (".group_segment_fixed_size: 0", ".group_segment_fixed_size: 4", "descriptor implies 0"),
        ("flat_workgroup_size: 64", "flat_workgroup_size: 2048", "at most 1024"),
        (".name: k", ".name: other", "no entry"),
        (".name: k", ".name: [", "not YAML"),
        ("\nk:", "\n", "no label"),
    ],
)
def test_bad_descriptors_and_metadata_are_refused(old, new, objection):
    with pytest.raises(EmulatorError, match=objection):
        Program(wrap("s_nop 0").replace(old, new))


def test_ids_follow_the_descriptor():
    body = """
        v_bfe_u32 v1, v0, 10, 10 / v_bfe_u32 v2, v0, 20, 10 / v_and_b32 v3, 0x3ff, v0
        v_mad_u32_u24 v1, v2, 5, v1 / v_mad_u32_u24 v1, v1, 8, v3
        s_mul_i32 s8, s3, 2 / s_add_u32 s8, s8, s2 / s_mul_i32 s8, s8, 80
        v_add_lshl_u32 v1, v1, s8, 2 / global_store_dword v1, v0, s[4:5]"""
    assembly = wrap(body, threads=80, pointers=1, system_vgpr_workitem_id=2, system_sgpr_workgroup_id_z=1)
    assembly = assembly.replace("    .wavefront", "    .reqd_workgroup_size: [8, 5, 2]\n    .wavefront")
    out = np.zeros((3, 2, 2, 5, 8), np.uint32)
    launch(assembly, out, grid=(2, 1, 3))
    z, y, x = np.indices((2, 5, 8))
    assert (out == x | y << 10 | z << 20).all()


@pytest.mark.parametrize(("asks_for_z", "expected"), [(0, 2), (1, 2 | 1 << 16)])
def test_ttmp7_holds_z_only_if_the_descriptor_asks_for_it(asks_for_z, expected):
    axes = {"system_sgpr_workgroup_id_y": 1, "system_sgpr_workgroup_id_z": asks_for_z}
    assert (
        evaluate("v_mov_b32 v40, ttmp7", target="gfx1201", grid=(1, 3, 2), workgroups=[5], **axes) == expected
    ).all()


@pytest.mark.parametrize("target", ["gfx1201", "gfx1250"])
def test_gfx12_numbers_65536_workgroups_along_y_and_z(target):
    def last_ids(grid, **axes):
        body, last = "v_mov_b32 v40, ttmp7 / v_mov_b32 v41, ttmp9", grid[0] * grid[1] * grid[2] - 1
        return evaluate(body, outputs=2, target=target, grid=grid, workgroups=[last], **axes)[:, 0].tolist()

    y, z = {"system_sgpr_workgroup_id_y": 1}, {"system_sgpr_workgroup_id_z": 1}
    assert last_ids((70_000, 65_536, 65_536), **y, **z) == [0xFFFFFFFF, 69_999]
    for grid, axes, name in [((1, 65_537, 1), y, "y"), ((1, 65_537, 1), y | z, "y"), ((1, 1, 65_537), z, "z")]:
        with pytest.raises(EmulatorError, match=f"65537 workgroups along {name}"):
            last_ids(grid, **axes)


def test_gfx12_has_the_number_of_the_wave_in_ttmp8():
    out = np.zeros(96, np.uint32)
    body = "s_bfe_u32 s8, ttmp8, 0x50019 / v_mov_b32 v2, s8 / v_lshlrev_b32 v1, 2, v0 / global_store_b32 v1, v2, s[4:5]"
    run(body, out, target="gfx1201", threads=96)
    assert (out == np.arange(96) // 32).all()


def test_older_targets_have_a_whole_register_for_y():
    ids = evaluate("v_mov_b32 v40, s3", grid=(1, 70_000, 1), workgroups=[69_999], system_sgpr_workgroup_id_y=1)
    assert (ids == 69_999).all()


def test_preloaded_arguments():
    out = np.zeros(1, np.uint32)
    body = "v_mov_b32 v1, 0 / v_mov_b32 v2, 9 / global_store_dword v1, v2, s[2:3]"
    run(body, out, user_sgpr_kernarg_preload_length=2)
    assert out[0] == 9


def test_a_sample_of_a_huge_grid():
    out = np.zeros(8, np.uint32)
    body = "v_mov_b32 v2, s2 / v_and_b32 v1, 7, v2 / v_lshlrev_b32 v1, 2, v1 / global_store_dword v1, v2, s[4:5]"
    statistics = run(body, out, grid=2**31, workgroups=[3, 2**31 - 1], threads=128)
    assert out.tolist() == [0, 0, 0, 3, 0, 0, 0, 2**31 - 1]
    assert statistics == Statistics(2, 2**31, 2 * 2 * 7, 0)


@pytest.mark.parametrize(
    ("arguments", "options", "objection"),
    [
        (bytes(4), {}, "takes 8 bytes"),
        (bytes(24), {}, "takes 8 bytes"),
        (bytes(8), {"resident": 0}, "at least 1"),
        (bytes(8), {"workgroups": [2]}, "below 2"),
        (bytes(8), {"workgroups": [1, 1]}, "different"),
    ],
)
def test_bad_launches_are_refused(arguments, options, objection):
    with pytest.raises(EmulatorError, match=objection):
        Program(wrap("", pointers=1)).run((2, 1, 1), arguments, Memory(), **options)


@pytest.mark.parametrize(
    ("body", "objection"),
    [
        ("s_trap 2", "line 5 `s_trap 2`.*assertion failed"),
        ("again: / s_branch again", "endless loop"),
        ("again: / s_barrier / s_branch again", "endless loop"),
        ("s_mov_b32 s3, 0 / again: / s_add_u32 s3, s3, 1 / s_cbranch_scc0 again", "has run 1000 instructions"),
        ("v_cmp_eq_u32 vcc, 0, v0 / s_cbranch_vccz end / s_barrier / end:", "barrier deadlock: wave 1 ended"),
        ("v_cmp_eq_u32 vcc, 0, v0 / again: / s_cbranch_vccz again / s_barrier", "wave 1: deadlock"),
        ("s_branch past / s_endpgm / past: / s_nop 0 / .section .x", "past the last instruction"),
    ],
)
def test_kernels_that_do_not_end_well(body, objection, monkeypatch):
    monkeypatch.setattr(loops, "INSTRUCTION_BUDGET", 1000)
    with pytest.raises(EmulatorError, match=objection):
        run(body, threads=128)


def test_a_loop_that_counts_only_in_a_vector_register_is_not_endless():
    body = "v_mov_b32 v40, 0 / again: / v_add_u32 v40, 1, v40 / v_cmp_gt_u32 vcc, 50, v40 / s_cbranch_vccnz again"
    assert (evaluate(body) == 50).all()


@pytest.mark.parametrize(
    ("target", "two_cus", "threads", "most", "need"),
    [
        ("gfx908", None, 768, 84, "264 of a SIMD's 256"),
        ("gfx90a", None, 768, 168, "528 of a SIMD's 512"),
        ("gfx942", None, 257, 256, "528 of a SIMD's 512"),
        ("gfx950", None, 1024, 128, "544 of a SIMD's 512"),
        ("gfx1012", 0, 384, 168, "1056 of a SIMD's 1024"),
        ("gfx1030", 0, 384, 160, "1056 of a SIMD's 1024"),
        ("gfx1030", 1, 768, 160, "1056 of a SIMD's 1024"),
        ("gfx1200", 0, 352, 240, "1584 of a SIMD's 1536"),
        ("gfx1201", 0, 384, 240, "1584 of a SIMD's 1536"),
        ("gfx1201", None, 768, 240, "1584 of a SIMD's 1536"),
        ("gfx1250", None, 384, 336, "1056 of a SIMD's 1024"),
    ],
)
def test_the_registers_of_a_workgroup_must_fit_in_its_simds(target, two_cus, threads, most, need):
    mode = {} if two_cus is None else {"workgroup_processor_mode": two_cus}
    run("s_nop 0", target=target, threads=threads, next_free_vgpr=most, **mode)
    with pytest.raises(EmulatorError, match=f"next_free_vgpr.*cannot be resident.*need {need}"):
        Program(wrap("s_nop 0", target, threads=threads, next_free_vgpr=most + 1, **mode))


def test_a_register_count_left_to_the_assembler_is_not_taken_as_the_most():
    run("s_nop 0", threads=1024, next_free_vgpr=".amdgcn.next_free_vgpr")
