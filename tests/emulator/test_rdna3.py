"""What is gfx11's own: its WMMA layouts, and the faults that differ between its members."""

import re

import ml_dtypes
import numpy as np
import pytest
from emulator.support import compile_opencl, evaluate, launch, without_each, wrap
from emulator.test_compiled import SCALE, run_scale
from emulator.test_matrix import matrices

from tileroller.emulator import Program
from tileroller.errors import EmulatorError

RDNA3, RDNA35 = ("gfx1100", "gfx1101", "gfx1102", "gfx1103"), ("gfx1150", "gfx1151", "gfx1152", "gfx1153")
DTYPES = {"f32": np.float32, "i32": np.int32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
VECTORS = "VECTOR(half, 16); VECTOR(short, 16); VECTOR(float, 8); VECTOR(int, 2); VECTOR(int, 4); VECTOR(int, 8);"


def one_product(factor, result, call):
    source = f"""{VECTORS} KERNEL(32)(global const {factor}* x, global const {factor}* y, global {result}* d) {{
        {factor} a = x[THREAD], b = y[THREAD]; {result} c = d[THREAD]; d[THREAD] = __builtin_amdgcn_wmma_{call}; }}"""
    return compile_opencl(source, "gfx1100")


def repeated(factor):
    return np.vstack([factor, factor])


def by_lane(result):
    """Element [i, j] is in register i // 2 of lane j + 16 * (i % 2)."""
    return np.vstack([result[0::2].T, result[1::2].T]).copy()


@pytest.mark.parametrize(("element", "vector"), [("f16", "half16"), ("bf16", "short16")])
def test_products_in_f32(element, vector):
    a, b, c = matrices(16, 16)
    d = by_lane(c).astype(np.float32)
    assembly = one_product(vector, "float8", f"f32_16x16x16_{element}_w32(a, b, c)")
    launch(assembly, *(repeated(x).astype(DTYPES[element]) for x in (a, b)), d)
    np.testing.assert_array_equal(d, by_lane(a @ b.T + c))


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize(("element", "vector"), [("f16", "half16"), ("bf16", "short16")])
def test_a_16_bit_result_takes_one_half_of_each_register(element, vector, half):
    a, b, c = matrices(16, 16)
    d = np.full((32, 8, 2), 7, DTYPES[element])
    d[..., half] = by_lane(c)
    assembly = one_product(vector, vector, f"{element}_16x16x16_{element}_tied_w32(a, b, c, {half})")
    launch(assembly, *(repeated(x).astype(DTYPES[element]) for x in (a, b)), d)
    assert (d[..., half] == by_lane(a @ b.T + c).astype(d.dtype)).all()
    assert (d[..., 1 - half] == 7).all()


@pytest.mark.parametrize("signed", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("bits", "vector"), [(8, "int4"), (4, "int2")])
def test_integer_products(bits, vector, signed):
    random = np.random.default_rng(0)
    a, b = (random.integers(0, 2**bits, (16, 16)) - sign * 2 ** (bits - 1) for sign in signed)
    c = random.integers(-999, 999, (16, 16))
    packed = [x if bits == 8 else x[:, 0::2] & 15 | x[:, 1::2] << 4 for x in (a, b)]
    d = by_lane(c).astype(np.int32)
    assembly = one_product(vector, "int8", f"i32_16x16x16_iu{bits}_w32({signed[0]}, a, {signed[1]}, b, c, 0)")
    launch(assembly, *(repeated(x).astype(np.uint8) for x in packed), d)
    np.testing.assert_array_equal(d, by_lane(a @ b.T + c))


@pytest.mark.parametrize("side", [0, 1])
def test_the_upper_lanes_must_repeat_the_lower(side):
    factors = np.ones((2, 32, 16), np.float16)
    factors[side, 21, 15] = 2
    assembly = one_product("half16", "float8", "f32_16x16x16_f16_w32(a, b, c)")
    with pytest.raises(EmulatorError, match="differs between lanes 5 and 21"):
        launch(assembly, *factors, np.zeros((32, 8), np.float32))


CHAINED = f"""{VECTORS} KERNEL(32)(global half16* x) {{
    half16 a = x[THREAD], product = __builtin_amdgcn_wmma_f16_16x16x16_f16_tied_w32(a, a, x[THREAD + 32], 0);
    x[THREAD] = __builtin_amdgcn_wmma_f16_16x16x16_f16_tied_w32(product, a, x[THREAD + 64], 0);
}}"""


def test_clang_separates_a_product_from_the_next_that_takes_it_as_a_factor():
    assembly, x = compile_opencl(CHAINED, "gfx1151"), np.ones((96, 16), np.float16)
    launch(assembly, x)
    assert (x[:32, 0::2] == 8 * 17 + 8 + 1).all()
    with pytest.raises(EmulatorError, match="missing v_nop"):
        launch(*without_each("v_nop", assembly), np.ones_like(x))


@pytest.mark.parametrize("target", [*RDNA3, *RDNA35])
def test_each_target_needs_just_the_workarounds_that_clang_gives_it(target):
    assembly = compile_opencl(SCALE, target)
    run_scale(assembly)
    for other in (*RDNA3, *RDNA35):
        theirs = compile_opencl(SCALE, other)
        lacks_sgprs, lacks_wait = (mark in assembly and mark not in theirs for mark in ("sgpr_count 15", "depctr"))
        if lacks_sgprs or lacks_wait:
            with pytest.raises(EmulatorError, match="user_sgpr_count 15" if lacks_sgprs else "transcendental"):
                run_scale(theirs.replace(other, target))
        else:
            run_scale(theirs.replace(other, target))


@pytest.mark.parametrize("target", [*RDNA3, *RDNA35])
def test_registers_allow_the_occupancy_that_clang_reports(target):
    assembly = compile_opencl('KERNEL(32)() { __asm volatile("" ::: "v200"); }', target)
    waves = 2 * int(re.search(r"Occupancy: (\d+)", assembly)[1])  # on the two SIMDs of a CU
    shape = {"next_free_vgpr": 201, "workgroup_processor_mode": 0}
    Program(wrap("", target, threads=32 * waves, **shape))
    with pytest.raises(EmulatorError, match="cannot be resident"):
        Program(wrap("", target, threads=32 * (waves + 1), **shape))


def test_a_failed_assertion_in_the_form_that_clang_gives_it():
    assembly = compile_opencl("KERNEL(32)(global int* x) { if (*x) __builtin_trap(); x[1] = 5; }", "gfx1100")
    x = np.zeros(2, np.int32)
    launch(assembly, x)
    assert x[1] == 5
    with pytest.raises(EmulatorError, match="assertion failed"):
        launch(assembly, x + 1)


@pytest.mark.parametrize("operands", ["v[40:41], null, v40, 3, 0", "v[40:41], null, 3, v1, v[40:41]"])
def test_the_result_of_a_wide_multiply_add_cannot_overlap_its_sources_before_gfx1150(operands):
    body = f"v_mov_b32 v40, v1 / v_mov_b32 v41, 0 / v_mad_u64_u32 {operands}"
    assert (evaluate(body, [5], target="gfx1151") == (15 if operands.endswith(" 0") else 20)).all()
    with pytest.raises(EmulatorError, match="cannot overlap its sources"):
        evaluate(body, [5], target="gfx1100")


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("gfx1151", "v_mad_u64_u32 v[40:41], null, v1, 3, v[1:2]"),
        ("gfx1100", "v_mov_b32 v39, v1 / v_mov_b32 v40, 0 / v_mad_u64_u32 v[40:41], null, v1, 3, v[39:40]"),
    ],
)
def test_only_the_high_word_of_a_wide_multiply_add_needs_that_of_the_addend(target, body):
    assert (evaluate(body, [5], target=target) == 20).all()
    with pytest.raises(EmulatorError, match="v41 is read but was never written"):
        evaluate(body, [5], outputs=2, target=target)
    with pytest.raises(EmulatorError, match="s8 is read but was never written"):
        evaluate(f"{body.replace('null', 's8')} / v_mov_b32 v40, s8", [5], target=target)
