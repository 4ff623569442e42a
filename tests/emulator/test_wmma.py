"""gfx12's WMMA instructions and gfx1250's tensor loads, in kernels from clang."""

import re
from itertools import pairwise, product

import ml_dtypes
import numpy as np
import pytest
from emulator.support import compile_opencl, evaluate, launch, without_each, wrap
from emulator.test_matrix import FORMATS, matrices, pack

from tileroller.emulator import Program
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
KERNEL(32)(global const int16* a, global const int16* b, global const {word}* scales, global float8* d) {{
    d[THREAD] = 2 * __builtin_amdgcn_wmma_{name}_f32_16x16x128_f8f6f4(
        {}, a[THREAD], {}, b[THREAD], 0, d[THREAD], {half}, {}, scales[THREAD], 1 - {half}, {}, scales[THREAD], 0, 0);
}}"""
FORMAT_NAMES, SCALE_NAMES = ("FP8", "BF8", "FP6", "BF6", "FP4"), ("E8", "E5M3", "E4M3")


def scale_codes(values, name):
    if name == "E5M3":  # f16 without its sign and its last 7 bits
        return (values.astype(np.float16).view(np.uint16) >> 7).astype(np.uint8)
    return values.astype(ml_dtypes.float8_e8m0fnu if name == "E8" else ml_dtypes.float8_e4m3fn).view(np.uint8)


@pytest.mark.parametrize(
    ("block", "formats", "scale_formats", "half"),
    [
        (32, (0, 4), (0, 0), 0),
        (32, (2, 1), (0, 0), 0),
        (32, (4, 3), (2, 0), 1),
        (32, (4, 4), (1, 1), 0),
        (16, (4, 4), (2, 2), 0),
        (16, (0, 4), (0, 1), 1),
        (16, (2, 1), (0, 0), 0),
    ],
)
def test_scaled_products_need_every_v_nop(block, formats, scale_formats, half):
    a, b, c = matrices(16, 128)
    random, shape = np.random.default_rng(0), (16, 128 // block)
    scales = [
        2.0 ** random.integers(-2, 3, shape) * (random.integers(8, 16, shape) / 8 if n else 1) for n in scale_formats
    ]
    codes = np.roll([scale_codes(x, SCALE_NAMES[n]) for x, n in zip(scales, scale_formats, strict=True)], half, axis=0)
    factors = np.zeros((2, 32, 16), np.uint32)
    for lanes, matrix, code in zip(factors, (a, b), formats, strict=True):
        rows = pack_factor(matrix, *FORMATS[code], 16 if code < 2 else 32)
        lanes[:, : len(rows)] = rows.T
    a, b = (x * np.repeat(scale, block, axis=1) for x, scale in zip((a, b), scales, strict=True))

    def check(assembly):
        d = pack_result(c, np.float32, 32).T.astype(np.uint32, order="C")
        launch(assembly, *factors, codes, d)
        assert (pack_result(2 * (a @ b.T + c), np.float32, 32) == d.T).all()

    name, word = ("scale", "int") if block == 32 else ("scale16", "long")
    assembly = compile_opencl(SCALED.format(*formats, *scale_formats, name=name, word=word, half=half), "gfx1250")
    check(assembly)
    for damaged in without_each("v_nop", assembly):
        with pytest.raises(EmulatorError, match="missing v_nop"):
            check(damaged)


def scaled_line(a, b, scale_a, scale_b, name="scale16", scales="v[2:3], v[4:5]"):
    last_a, last_b = (5 + 2 * int(x[-1]) for x in (a, b))
    return (
        f"v_wmma_{name}_f32_16x16x128_f8f6f4 v[40:47], v[6:{last_a}], v[6:{last_b}], 0, {scales}"
        f" matrix_a_fmt:MATRIX_FMT_{a} matrix_b_fmt:MATRIX_FMT_{b}"
        f" matrix_a_scale_fmt:MATRIX_SCALE_FMT_{scale_a} matrix_b_scale_fmt:MATRIX_SCALE_FMT_{scale_b}"
    )


def decoded(codes, name):
    """What up to 16 codes are worth as scales of A's last block. Bytes that no row selects hold 0xff."""
    one, data = scale_codes(np.ones(1), name), np.zeros((16, 128))
    data[:, -1] = 1
    scales = np.full((2, 32, 8), 0xFF, np.uint8)
    scales[:, :16] = one
    scales[0, : len(codes), 7] = codes
    inputs = [0, *np.vstack(scales.view(np.uint32).swapaxes(1, 2)), *pack_factor(data, *FORMATS[4], 32)]
    d = evaluate(scaled_line("FP4", "FP4", name, name), inputs, 8, target="gfx1250").view(np.float32)
    return d[:, ::16].T.ravel()[: len(codes)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("E8", {0: 2.0**-127, 0x7F: 1, 0xFE: 2.0**127, 0xFF: np.nan}),
        (
            "E5M3",
            {0: 0, 1: 2**-17, 7: 7 * 2**-17, 8: 2**-14, 0x78: 1, 0x80: 2, 0xF8: 65536, 0xFE: 114688, 0xFF: np.nan},
        ),
        ("E4M3", {0: 0, 1: 2**-9, 7: 7 * 2**-9, 8: 2**-6, 0x38: 1, 0x78: 256, 0x7E: 448, 0x7F: np.nan}),
    ],
)
def test_the_ends_of_each_scale_format(name, values):
    np.testing.assert_array_equal(decoded(list(values), name), list(values.values()))


@pytest.mark.parametrize("code", [0x80, 0xB8, 0xFF])
def test_an_e4m3_scale_has_no_sign(code):
    with pytest.raises(EmulatorError, match="byte 3 of v3 has its sign bit set in lane 1"):
        decoded([0x38, code], "E4M3")


@pytest.mark.parametrize("form", [("scale", "v2, v4"), ("scale16", "v[2:3], v[4:5]")])
def test_43_combinations_of_formats_are_legal(form):
    legal = {(a, b, "E8", "E8") for a, b in product(FORMAT_NAMES, repeat=2)}
    for other, scale in product(FORMAT_NAMES[:4], SCALE_NAMES[1:]):
        legal |= {(other, "FP4", "E8", scale), ("FP4", other, scale, "E8"), ("FP4", "FP4", scale, scale)}
    assert len(legal) == 43
    for formats in product(FORMAT_NAMES, FORMAT_NAMES, SCALE_NAMES, SCALE_NAMES):
        assembly = wrap(scaled_line(*formats, *form), "gfx1250")
        if formats in legal:
            Program(assembly)
        else:
            with pytest.raises(EmulatorError, match=r"only FP4 can have|scales of one format"):
                Program(assembly)


@pytest.mark.parametrize(
    ("name", "scales", "message"),
    [
        ("scale16", "v2, v4", "2 registers wide"),
        ("scale", "v[2:3], v[4:5]", "1 registers wide"),
        ("scale16", "v[1:2], v[4:5]", "multiple of 2"),
        ("scale16", "s[2:3], v[4:5]", "VGPR"),
        ("scale16", "v[2:3], v[12:13]", "v13 is read but was never written"),
    ],
)
def test_objections_to_scale_operands(name, scales, message):
    line = scaled_line("FP4", "FP4", "E8", "E8", name, scales).replace("v[6:13]", "v[2:9]")
    with pytest.raises(EmulatorError, match=message):
        evaluate(line, [0] * 12, target="gfx1250")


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
