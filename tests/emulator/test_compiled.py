"""Kernels from clang must run without objection and give right results, and must not once they are damaged."""

import numpy as np
import pytest
from emulator.support import compile_opencl, every_target, launch, without_each

from tileroller.errors import EmulatorError

SCALE = """
KERNEL(128)(global const float* x, global const half* y, global half* out, int n) {
    int i = GROUP * 128 + THREAD;
    if (i < n) out[i] = (half)(x[i] > 0 ? x[i] * 3 + (float)y[i] : __builtin_amdgcn_exp2f(x[i]) - 1);
}"""

REVERSE_AND_SUM = """
KERNEL(256)(global const int* x, global int* out) {
    local int shared[256];
    int value = x[GROUP * 256 + THREAD];
    shared[THREAD] = value;
    BARRIER;
    value += 2 * shared[255 - THREAD];
    BARRIER;
    shared[THREAD] = value;
    BARRIER;
    out[GROUP * 256 + THREAD] = shared[(THREAD + 70) % 256];
}"""

# D = A B^T on 64 x 64 tiles, a 32 x 32 quarter for each wave.
GEMM = """
KERNEL(256)(global const half* a, global const half* b, global float* d, int n, int depth) {
    local half8 tiles[2][64][4];
    int t = THREAD, lane = t % 64, row = GROUP / (n / 64) * 64, column = GROUP % (n / 64) * 64;
    int wave_row = t / 128 * 32, wave_column = t / 64 % 2 * 32;
    float4 sums[2][2] = {};
    for (int k = 0; k < depth; k += 32) {
        tiles[0][t / 4][t % 4] = *(global const half8*)(a + (row + t / 4) * depth + k + t % 4 * 8);
        tiles[1][t / 4][t % 4] = *(global const half8*)(b + (column + t / 4) * depth + k + t % 4 * 8);
        BARRIER;
        for (int i = 0; i < 2; i++) for (int j = 0; j < 2; j++) {
            half8 x = tiles[0][wave_row + 16 * i + lane % 16][lane / 16];
            half8 y = tiles[1][wave_column + 16 * j + lane % 16][lane / 16];
            sums[i][j] = __builtin_amdgcn_mfma_f32_16x16x16f16(x.lo, y.lo, sums[i][j], 0, 0, 0);
            sums[i][j] = __builtin_amdgcn_mfma_f32_16x16x16f16(x.hi, y.hi, sums[i][j], 0, 0, 0);
        }
        BARRIER;
    }
    for (int i = 0; i < 2; i++) for (int j = 0; j < 2; j++) for (int r = 0; r < 4; r++)
        d[(row + wave_row + 16 * i + lane / 16 * 4 + r) * n + column + wave_column + 16 * j + lane % 16] =
            sums[i][j][r];
}"""

ONE_MFMA = """
KERNEL(64)(global const half4* a, global float16* d) {
    d[THREAD] = __builtin_amdgcn_mfma_f32_32x32x8f16(a[THREAD], a[THREAD], (float16)0, 0, 0, 0);
}"""

BUTTERFLY = """
KERNEL(64)(global int* x) {
    int value = x[THREAD];
    for (int step = 1; step < 32; step *= 2) value += __builtin_amdgcn_ds_bpermute(4 * (THREAD ^ step), value);
    x[THREAD] = value;
}"""

PERMUTED_MFMA = """
KERNEL(64)(global const half4* a, global float16* d) {
    float16 sums = __builtin_amdgcn_mfma_f32_32x32x8f16(a[THREAD], a[THREAD], (float16)0, 0, 0, 0);
    d[THREAD] = __builtin_astype(__builtin_amdgcn_ds_bpermute(4 * THREAD + 128, __builtin_astype(sums.s0, int)), float);
}"""

HAND_OVER = """
KERNEL(32)(global int* data, global int* flag, global int* out) {
    if (GROUP == 0) {
        data[THREAD] = THREAD + 5;
        __scoped_atomic_store_n(flag, 1, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE);
    } else {
        while (!__scoped_atomic_load_n(flag, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)) {}
        out[THREAD] = data[31 - THREAD];
    }
}"""


def run_scale(assembly):
    x, y = np.arange(-150, 150, dtype=np.float32), (np.arange(300) / 4).astype(np.float16)
    out = np.full(304, 7, np.float16)
    launch(assembly, x, y, out, 300, grid=3)
    expected = np.where(x > 0, x * 3 + y, np.exp2(np.minimum(x, 0)) - 1).astype(np.float16)
    np.testing.assert_array_equal(out, [*expected, 7, 7, 7, 7])


def run_reverse_and_sum(assembly):
    x = np.random.default_rng(0).integers(-999, 999, (2, 256), np.int32)
    out = np.zeros_like(x)
    launch(assembly, x, out, grid=2)
    np.testing.assert_array_equal(out, np.roll(x + 2 * x[:, ::-1], -70, axis=1))


def run_gemm(assembly, m=64, n=128, depth=96):
    random = np.random.default_rng(1)
    a, b = (random.integers(-4, 5, (rows, depth)).astype(np.float16) for rows in (m, n))
    d = np.full((m, n), np.nan, np.float32)
    statistics = launch(assembly, a, b, d, n, depth, grid=m * n // 4096)
    np.testing.assert_array_equal(d, a.astype(np.float32) @ b.astype(np.float32).T)
    return statistics


def run_one_mfma(assembly):
    d = np.zeros((64, 16), np.float32)
    launch(assembly, np.full((64, 4), 2, np.float16), d)
    assert (d == 32).all()


def run_butterfly(assembly):
    x = np.random.default_rng(0).integers(-999, 999, (2, 32), np.int32)
    expected = x.sum(axis=1, keepdims=True)
    launch(assembly, x)
    assert (x == expected).all()


def run_hand_over(assembly, seed=0):
    out = np.zeros(32, np.int32)
    launch(assembly, np.zeros(32, np.int32), np.zeros(1, np.int32), out, grid=3, seed=seed)
    np.testing.assert_array_equal(out, np.arange(32)[::-1] + 5)


KERNELS = {
    "scale": (SCALE, run_scale),
    "lds": (REVERSE_AND_SUM, run_reverse_and_sum),
    "gemm": (GEMM, run_gemm),
    "mfma": (ONE_MFMA, run_one_mfma),
    "butterfly": (BUTTERFLY, run_butterfly),
    "permuted mfma": (PERMUTED_MFMA, run_one_mfma),
    "flag": (HAND_OVER, run_hand_over),
}


CDNA3, GFX12 = ("gfx942", "gfx950"), ("gfx1201", "gfx1250")
CDNA, GFX10 = ("gfx908", "gfx90a", *CDNA3), ("gfx1012", "gfx1030")
GFX11 = ("gfx1100", "gfx1151")
REPLAYING = ("gfx90a:xnack+", "gfx942:sramecc-:xnack+", "gfx1012:xnack+")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        (name, target)
        for name in KERNELS
        for target in (*CDNA, *REPLAYING, *GFX10, *GFX11, *GFX12)
        if target.startswith("gfx9") or name not in ("gemm", "mfma", "permuted mfma")
    ],
)
def test_results_are_right(name, target):
    source, check = KERNELS[name]
    check(compile_opencl(source, target))


SAFEGUARDS = [
    ("scale", "s_waitcnt lgkmcnt", "waited for", (*CDNA, *GFX10, *GFX11)),
    ("scale", "s_waitcnt_depctr", "transcendental", ["gfx1100"]),
    ("scale", "s_wait_(km|load)cnt", "waited for|may be replayed", GFX12),
    ("scale", "s_nop", "missing wait states", CDNA3),
    ("scale", "v_nop", "missing v_nop", ["gfx1250"]),
    ("scale", "s_wait_xcnt", "may be replayed", ["gfx1250"]),
    ("lds", "s_waitcnt", "waited for|LDS race", (*CDNA, *GFX10, *GFX11)),
    ("lds", "s_wait_dscnt", "waited for|LDS race", GFX12),
    ("lds", "s_wait_alu", "needs s_wait_alu", ["gfx1201"]),
    ("lds", "s_barrier", "LDS race|never written|signal", (*CDNA, *GFX10, *GFX11, *GFX12)),
    ("gemm", "s_barrier", "LDS race|never written", CDNA),
    ("gemm", "s_waitcnt vmcnt", "waited for", CDNA),
    ("mfma", "s_nop", "missing wait states", CDNA),
    ("butterfly", "s_waitcnt lgkmcnt", "waited for", (*CDNA, *GFX10)),
    ("butterfly", "s_wait_dscnt", "waited for", GFX12),
    ("permuted mfma", "s_nop", "missing wait states", CDNA),
    ("flag", "buffer_wbl2", "missing release", CDNA3),
    ("flag", "global_wb", "missing release", ["gfx1250"]),
    ("flag", "s_wait(_store|cnt_vs)cnt", "missing release", (*GFX10, *GFX11, *GFX12)),
    ("flag", "s_waitcnt vmcnt", "waited for|missing", ["gfx908", "gfx90a"]),
    ("flag", r"(buffer|global)_\w*inv", "missing acquire", (*CDNA, *GFX10, *GFX11, *GFX12)),
]


@pytest.mark.parametrize(
    ("name", "removed", "objection", "target"), [(*row, target) for *row, targets in SAFEGUARDS for target in targets]
)
def test_removing_any_one_safeguard_is_caught(name, removed, objection, target):
    source, check = KERNELS[name]
    for damaged in without_each(removed, compile_opencl(source, target)):
        with pytest.raises(EmulatorError, match=objection):
            check(damaged)


def elementwise(type_name, expression, target, a, b):
    source = f"""KERNEL(64)(global const {type_name}* x, global const {type_name}* y, global {type_name}* out) {{
        int i = GROUP * 64 + THREAD; {type_name} a = x[i], b = y[i]; out[i] = {expression}; }}"""
    out = np.zeros_like(a)
    launch(compile_opencl(source, target), a, b, out, grid=len(a) // 64)
    return out


def random_bits(dtype, count, seed):
    """Every exponent is as likely as any other, and every pair of special values occurs between seeds 0 and 1."""
    values = np.frombuffer(np.random.default_rng(seed).bytes(count * np.dtype(dtype).itemsize), dtype).copy()
    if values.dtype.kind == "f":
        info = np.finfo(dtype)
        special = np.array(
            [0, -0.0, 1, np.inf, np.nan, info.max, info.smallest_subnormal, -info.smallest_normal], dtype
        )
        values[:64] = np.tile(special, 8) if seed else np.repeat(special, 8)
    return values


@every_target
@pytest.mark.parametrize(("type_name", "dtype"), [("float", np.float32), ("double", np.float64), ("half", np.float16)])
def test_float_division_and_root_are_correctly_rounded(type_name, dtype, target):
    a, b = random_bits(dtype, 1024, 0), random_bits(dtype, 1024, 1)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(elementwise(type_name, "a / b", target, a, b), a / b)
        np.testing.assert_array_equal(elementwise(type_name, "__builtin_elementwise_sqrt(a)", target, a, b), np.sqrt(a))


@every_target
@pytest.mark.parametrize(
    ("type_name", "dtype"),
    [("unsigned", np.uint32), ("int", np.int32), ("unsigned long", np.uint64), ("long", np.int64), ("short", np.int16)],
)
def test_integer_division(type_name, dtype, target):
    a, b = random_bits(dtype, 256, 0), random_bits(dtype, 256, 1)
    b = b >> (np.arange(256) % (8 * b.itemsize)).astype(dtype) | 1
    remainder = np.fmod(a, b)
    expected = (a - remainder) // b ^ remainder * 3
    np.testing.assert_array_equal(elementwise(type_name, "a / b ^ a % b * 3", target, a, b), expected)


@every_target
@pytest.mark.parametrize(
    ("type_name", "dtype", "expression", "reference"),
    [
        ("unsigned", "u4", "a << 7 | a >> 25 ^ b & 0xFF00", lambda a, b: a << 7 | a >> 25 ^ b & 0xFF00),
        ("unsigned", "u4", "__builtin_bswap32(a) + (b >> 8 & 0xFF)", lambda a, b: a.byteswap() + (b >> 8 & 0xFF)),
        ("unsigned", "u4", "a & 0xFFFF00 | b & ~0xFFFF00", lambda a, b: a & 0xFFFF00 | b & 0xFF0000FF),
        ("unsigned", "u4", "(a & 0xFFFFF) * (b >> 12) + a", lambda a, b: (a & 0xFFFFF) * (b >> 12) + a),
        ("unsigned", "u4", "__builtin_popcount(a) + (a < b)", lambda a, b: np.bitwise_count(a) + (a < b)),
        ("unsigned", "u4", "__builtin_elementwise_sub_sat(a, b)", lambda a, b: a - np.minimum(a, b)),
        ("int", "i4", "(a << 5 >> 20) * (signed char)b", lambda a, b: (a << 5 >> 20) * b.astype("i1")),
        ("int", "i4", "a < -9 ? -9 : a > 70 ? 70 : a", lambda a, b: np.clip(a, -9, 70)),
        ("long", "i8", "(a >> (b & 63)) - a * b", lambda a, b: (a >> (b & 63)) - a * b),
        (
            "long",
            "i8",
            "(long)(double)(a >> 2) + (int)b",
            lambda a, b: (a >> 2).astype("f8").astype("i8") + b.astype("i4"),
        ),
        ("float", "f4", "__builtin_floorf(a) - __builtin_fabsf(b)", lambda a, b: np.floor(a) - np.abs(b)),
        ("float", "f4", "__builtin_isinf(a) ? b : (half)a", lambda a, b: np.where(np.isinf(a), b, a.astype("f2"))),
        ("double", "f8", "__builtin_rint(a) + (float)b", lambda a, b: np.rint(a) + b.astype("f4")),
        ("half2", "2f2", "a.yx * -b", lambda a, b: a[:, ::-1] * -b),
        ("float2", "2f4", "a.yy - b", lambda a, b: a[:, 1:] - b),
    ],
)
def test_expressions_agree_with_numpy(type_name, dtype, expression, reference, target):
    element, shape = np.dtype(dtype).base, (-1, *np.dtype(dtype).shape)
    a, b = (random_bits(element, 512, seed).reshape(shape) for seed in (0, 1))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(elementwise(type_name, expression, target, a, b), reference(a, b))
