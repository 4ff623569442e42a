"""gfx12's WMMA instructions and gfx1250's tensor loads, in kernels from clang."""

import re
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
from emulator.support import compile_opencl, evaluate, launch, without_each
from emulator.test_matrix import FORMATS, matrices, pack

from tileroller.errors import EmulatorError

TYPES = {
    "f32": (np.float32, 32),
    "i32": (np.int32, 32),
    "f16": (np.float16, 16),
    "bf16": (ml_dtypes.bfloat16, 16),
    "iu8": (np.int8, 8),
    "fp8": FORMATS[0],
    "bf8": FORMATS[1],
}
# Each instruction, and how many consecutive k a lane holds before the other half of the wave takes over.
RUNS = {
    "gfx1201": {"f32_16x16x16_f16": 4, "bf16_16x16x16_bf16": 4, "i32_16x16x16_iu8": 8, "f32_16x16x16_fp8_bf8": 8},
    "gfx1250": {
        "f32_16x16x4_f32": 2,
        "f32_16x16x32_bf16": 8,
        "f16_16x16x32_f16": 8,
        "i32_16x16x64_iu8": 16,
        "f32_16x16x64_bf8_fp8": 16,
        "f16_16x16x128_fp8_fp8": 16,
    },
}


def pack_factor(matrix, dtype, width, run):
    return pack(matrix, dtype, width, lambda i, k: (i + 16 * (k // run % 2), k // (2 * run) * run + k % run), 32)


def pack_result(matrix, dtype, width):
    return pack(matrix, dtype, width, lambda i, j: (j + 16 * (i // 8), i % 8), 32)


@pytest.mark.parametrize(("target", "name"), [(target, name) for target in RUNS for name in RUNS[target]])
def test_products(target, name):
    result, shape, *factors = name.split("_")
    a, b, c = matrices(16, int(shape.split("x")[2]))
    b = np.abs(b) * 50 if result == "i32" else b  # unsigned, and past 127
    b_type = (np.uint8, 8) if result == "i32" else TYPES[factors[-1]]
    operands = [
        pack_factor(a, *TYPES[factors[0]], RUNS[target][name]),
        pack_factor(b, *b_type, RUNS[target][name]),
        pack_result(c, *TYPES[result]),
    ]
    ends = np.cumsum([1, *map(len, operands)])
    names = [f"v[{1 + first}:{end}]" for first, end in pairwise(ends)]
    line = f"v_wmma_{name} v[44:{43 + len(operands[2])}], {', '.join(names)}" + " neg_lo:[1,0,0]" * (result == "i32")
    rows = evaluate(line, [0, *np.vstack(operands)], len(operands[2]), target=target, first_output=44)
    assert (rows == pack_result(a @ b.T + c, *TYPES[result])).all()


SCALED = """
VECTOR(int, 16); VECTOR(float, 8);
KERNEL(32)(global const int16* a, global const int16* b, global const int* scales, global float8* d) {{
    d[THREAD] = 2 * __builtin_amdgcn_wmma_scale_f32_16x16x128_f8f6f4(
        {}, a[THREAD], {}, b[THREAD], 0, d[THREAD], 0, 0, scales[THREAD], 1, 0, scales[THREAD], 0, 0);
}}"""


@pytest.mark.parametrize("formats", [(0, 4), (2, 1), (4, 3)])
def test_scaled_products_need_every_v_nop(formats):
    a, b, c = matrices(16, 128)
    exponents = np.random.default_rng(0).integers(-2, 3, (2, 16, 4))
    factors = np.zeros((2, 32, 16), np.uint32)
    for lanes, matrix, code in zip(factors, (a, b), formats, strict=True):
        rows = pack_factor(matrix, *FORMATS[code], 16 if code < 2 else 32)
        lanes[:, : len(rows)] = rows.T
    a, b = (x * np.repeat(2.0**e, 32, axis=1) for x, e in zip((a, b), exponents, strict=True))

    def check(assembly):
        d = pack_result(c, np.float32, 32).T.astype(np.uint32, order="C")
        launch(assembly, *factors, (127 + exponents).astype(np.uint8), d)
        assert (pack_result(2 * (a @ b.T + c), np.float32, 32) == d.T).all()

    assembly = compile_opencl(SCALED.format(*formats), "gfx1250")
    check(assembly)
    for damaged in without_each("v_nop", assembly):
        with pytest.raises(EmulatorError, match="missing v_nop"):
            check(damaged)


# A tile of 8 rows by 16 shorts, with 4 bytes of padding after each row, from a matrix whose rows are 20 apart.
TILE = """
VECTOR(int, 4); VECTOR(int, 8);
KERNEL(32)(global const short* x, global short* out, int columns, int rows, int extra) {
    local short tile[8][18];
    long address = (long)x;
    int4 places = {1, (int)tile, (int)address, (int)(address >> 32) | 2 << 30};
    int8 shape = {1 << 16 | 1 << 20 | 2 << 22 | extra, columns << 16, rows << 16, 16 << 16, 8, 20, 0, 0};
    __builtin_amdgcn_tensor_load_to_lds_d2(places, shape, 0);
    __builtin_amdgcn_s_wait_tensorcnt(0);
    for (int n = THREAD; n < 128; n += 32) out[n] = ((volatile local short*)tile)[n / 16 * 18 + n % 16];
}"""


def load_tile(assembly, columns=20, rows=9, extra=0):
    x, out = np.arange(1, 141, dtype=np.int16).reshape(7, 20), np.full((8, 16), -1, np.int16)
    launch(assembly, x, out, columns, rows, extra)
    return x, out


@pytest.mark.parametrize(("columns", "rows"), [(20, 7), (5, 3), (0, 7), (16, 0)])
def test_a_tensor_load_pads_rows_and_zeroes_what_is_outside(columns, rows):
    x, out = load_tile(compile_opencl(TILE, "gfx1250"), columns, rows)
    expected = np.zeros((8, 20))
    expected[:rows, :columns] = x[:rows, :columns]
    assert (out == expected[:, :16]).all()


def test_objections_to_tensor_loads():
    assembly = compile_opencl(TILE, "gfx1250")
    with pytest.raises(EmulatorError, match="outside every buffer"):
        load_tile(assembly, rows=8)
    with pytest.raises(EmulatorError, match="multicast, which is not emulated"):
        load_tile(assembly, rows=7, extra=1)
    with pytest.raises(EmulatorError, match="LDS race"):
        load_tile(*without_each("s_wait_tensorcnt", assembly), rows=7)
    with pytest.raises(EmulatorError, match="more than 11 tensor loads"):
        load_tile(re.sub(r"\ttensor_load.*\n", lambda line: line[0] * 12, assembly), rows=7)
