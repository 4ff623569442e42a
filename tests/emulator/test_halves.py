"""Halves of VGPRs as operands, and floating point on SGPRs."""

import numpy as np
import pytest
from emulator.support import compile_opencl, evaluate, launch, wrap

from tileroller.emulator import Program
from tileroller.errors import EmulatorError

ONE_TWO, THREE_FIVE = 0x40003C00, 0x45004200  # pairs of f16, the low one first


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v_add_f16 v40.h, v1.l, v2.h", 0x4600FFFF),
        ("v_add_f16_e64 v40.l, -v1.h, v2.h op_sel:[1,1,0]", 0xFFFF4200),
        ("s_mov_b32 s8, 0x40000000 / v_mul_f16_e64 v40.l, s8, v2.l op_sel:[1,0,0]", 0xFFFF4600),
        ("v_mov_b32 v40, v2 / v_fmac_f16 v40.h, v1.h, v1.h", 0x48804200),
        ("v_fmaak_f16 v40.h, v1.h, v2.l, 0x3c00", 0x4700FFFF),
        ("v_cvt_f32_f16 v40, v2.h", 0x40A00000),
        ("v_cvt_f16_f32 v40.h, 1.0", 0x3C00FFFF),
        ("v_mov_b16 v40.l, v1.h", 0xFFFF4000),
        ("v_xor_b16 v40.h, v1.l, v2.h", 0x7900FFFF),
        ("v_add_nc_u16 v40, v1, v2 op_sel:[1,0,1]", 0x8200FFFF),
        ("v_cmp_lt_f16 vcc_lo, v1.h, v2.l / v_cndmask_b16 v40.h, v1.l, -v2.h, vcc_lo", 0xC500FFFF),
        ("v_mov_b32 v40, v1 / v_swap_b16 v40.l, v40.h", 0x3C004000),
        ("v_pack_b32_f16 v40, v1.h, v2.l", 0x42004000),
        ("v_add_f16_dpp v40.h, v1.h, v2.l row_mirror", 0x4500FFFF),
    ],
)
def test_halves(body, expected, target):
    assert (evaluate(f"v_mov_b32 v40, -1 / {body}", [ONE_TWO, THREE_FIVE], target=target) == expected).all()


@pytest.mark.parametrize(
    ("target", "line", "objection"),
    [
        ("gfx1030", "v_add_f16 v1.l, v0.l, v0.h", "cannot be half"),
        ("gfx1100", "v_add_f32 v1, v0.l, v0", "cannot be half"),
        ("gfx1100", "v_pk_add_f16 v1, v0.l, v0", "cannot be half"),
        ("gfx1100", "ds_store_b16 v0, v0.h", "cannot be half"),
        ("gfx1100", "v_add_f16 v1.l, v0, v0", "or none does"),
        ("gfx1100", "v_add_f16_e64 v1.l, v0.l, v0.l op_sel:[1,0,0]", "contradicts v0.l"),
        ("gfx1100", "v_cvt_f32_f16_e32 v1, v128.l", "only in v0 to v127"),
        ("gfx1201", "v_cvt_f16_f32_e32 v128, v0", "only in v0 to v127"),
        ("gfx1100", "v_cndmask_b16 v1.l, 1.0, v0.l, vcc_lo", "must be an integer"),
        ("gfx1100", "v_swap_b16 v1, v0", "two halves"),
        ("gfx1100", "s_add_f32 s0, s0, s1", "gfx1100 has no"),
        ("gfx1151", "s_add_f32 s0, -s0, s1", "no modifier"),
        ("gfx1151", "s_fmaak_f32 s0, s0, 3.0, 5.0", "one literal"),
        ("gfx1151", "v_s_exp_f32 s0, s0", "gfx1151 has no"),
    ],
)
def test_refusals(target, line, objection):
    with pytest.raises(EmulatorError, match=f"^line 5 .*{objection}"):
        Program(wrap(line, target, next_free_vgpr=130))


UNIFORM = """
KERNEL(32)(global const float* restrict x, global float* restrict out) {{
    float a = x[2 * GROUP], b = x[2 * GROUP + 1];
    out[GROUP] = {};
}}"""


@pytest.mark.parametrize("target", ["gfx1151", "gfx1201"])
@pytest.mark.parametrize(
    ("opcode", "expression", "reference"),
    [
        ("s_fma", "__builtin_fmaf(a, b, 7.5f) - __builtin_floorf(b)", lambda a, b: a * b + 7.5 - np.floor(b)),
        (
            "s_cmp_",
            "a < b ? __builtin_fmaxf(a, 1) : (int)(b * 3)",
            lambda a, b: np.where(a < b, np.fmax(a, 1), np.trunc(b * 3)),
        ),
        ("s_mul_f16", "(half)a * (half)b", lambda a, b: a.astype("f2") * b.astype("f2")),
    ],
)
def test_scalar_floats_from_clang(opcode, expression, reference, target):
    x, out = np.random.default_rng(0).integers(-999, 999, (16, 2)).astype(np.float32) / 8, np.zeros(16, np.float32)
    assembly = compile_opencl(UNIFORM.format(expression), target)
    assert opcode in assembly
    launch(assembly, x, out, grid=16)
    np.testing.assert_array_equal(out, reference(*x.T))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("s_add_f16 s9, s8, s8", 0x4000),
        ("s_cvt_hi_f32_f16 s9, s8", 0x40000000),
        ("s_cvt_pk_rtz_f16_f32 s9, 0x3f801fff, 2.0", ONE_TWO),
        ("v_s_exp_f32 s9, -2.0", 0x3E800000),
        ("v_s_rcp_f16 s9, -s8", 0xBC00),
    ],
)
def test_scalar_floats(line, expected):
    body = f"s_mov_b32 s8, {ONE_TWO} / s_mov_b32 s9, -1 / {line} / s_wait_alu 0 / v_mov_b32 v40, s9"
    assert (evaluate(body, target="gfx1201") == expected).all()
