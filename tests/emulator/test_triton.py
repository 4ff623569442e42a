"""Triton's kernels, compiled afresh, must run as they are without objection and give right results.

Each case names the targets that always run it. ORACLE_THOROUGH=1 runs it on every target that it suits.
"""

import math
import os

import ml_dtypes
import numpy as np
import pytest
from emulator.support import lanes_of

triton = pytest.importorskip("triton")
from emulator import triton_kernels as kernels  # noqa: E402
from emulator.triton_launch import launch  # noqa: E402

THOROUGH = bool(os.environ.get("ORACLE_THOROUGH"))
MAIN = ("gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201")
EVERY = ("gfx90a", *MAIN)
DTYPES = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2": ml_dtypes.float8_e5m2,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "i64": np.int64,
    "i32": np.int32,
    "i16": np.int16,
    "i8": np.int8,
}
TOLERANCES = {"f64": 1e-6, "f32": 1e-5, "f16": 2e-3, "bf16": 2e-2}


def mfma_option(target, size):
    return {"matrix_instr_nonkdim": size} if target.startswith("gfx9") else {}


def cases(names, *rows):
    """A row is the values of `names`, the targets that always run, and those that run only in a thorough test."""
    chosen = [
        (target, *values) for *values, usual, wider in rows for target in dict.fromkeys((*usual, *wider * THOROUGH))
    ]
    return pytest.mark.parametrize(["target", *names.split()], chosen)


def integers(shape, dtype, most=4, seed=0):
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(DTYPES[dtype])


def normals(shape, dtype, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(DTYPES[dtype])


def assert_close(actual, expected, dtype):
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=TOLERANCES[dtype], atol=TOLERANCES[dtype])


@cases(
    "dtype b_by_rows buffers stages",
    ("f16", True, True, 2, MAIN, EVERY),
    ("bf16", False, False, 1, MAIN, EVERY),
    ("f16", False, True, 3, (), EVERY),
    ("f32", True, True, 2, ["gfx942"], EVERY),
    ("i8", True, True, 2, ["gfx950", "gfx1100"], EVERY),
    ("i8", False, False, 2, (), EVERY),
    ("e4m3fnuz", False, True, 2, ["gfx942"], ()),
    ("e4m3", True, True, 2, ["gfx950", "gfx1201"], EVERY),
    ("e5m2", False, True, 2, (), EVERY),
)
def test_matmul(target, dtype, b_by_rows, buffers, stages):
    m, n, depth, step = 70, 48, 192, 64 if np.dtype(DTYPES[dtype]).itemsize == 1 else 32
    a, b = integers((m, depth), dtype), integers((depth, n), dtype, seed=1)
    d = np.full((m + 1, n), 77, np.int32 if dtype == "i8" else np.float32)
    settings = {"B_BY_ROWS": b_by_rows, "M": 64, "N": 64, "K": step, "buffers": buffers, "num_stages": stages}
    launch(kernels.matmul, target, (2, 1), a, b if b_by_rows else b.T.copy(), d, m, n, depth, **settings)
    np.testing.assert_array_equal(d, [*a.astype(np.float64) @ b.astype(np.float64), [77] * n])


def microscaled(shape, dtype, seed):
    """The bytes of the values, those of their scales, and the numbers that they stand for."""
    values = integers(shape, dtype, seed=seed)
    exponents = np.random.default_rng(seed).integers(-2, 3, (shape[0], shape[1] // 32))
    if dtype == "bf16":  # which takes no scales
        return values, exponents.astype(np.uint8), values.astype(np.float64)
    codes = values.view(np.uint8)
    packed = codes[:, 0::2] | codes[:, 1::2] << 4 if dtype == "e2m1" else codes
    return packed, (127 + exponents).astype(np.uint8), values.astype(np.float64) * np.repeat(2.0**exponents, 32, axis=1)


@cases(
    "a_type b_type mfma_size",
    ("e2m1", "e2m1", 16, ["gfx950"], MAIN),
    ("e4m3", "e2m1", 32, ["gfx950"], MAIN),
    ("e2m1", "e5m2", 16, ["gfx950"], MAIN),
    ("e4m3", "e5m2", 32, (), MAIN),
    ("bf16", "e2m1", 16, ["gfx942", "gfx950"], MAIN),
    ("bf16", "e4m3", 32, (), ("gfx942", "gfx950", "gfx1201")),  # on gfx11 it spills
)
def test_dot_scaled(target, a_type, b_type, mfma_size):
    if target == "gfx942" and a_type != "bf16" and triton.__version__.startswith("3.7."):
        pytest.skip("this Triton cannot compile a product of two scaled factors for gfx942")
    (*a, a_values), (*b, b_values) = microscaled((64, 256), a_type, 0), microscaled((64, 256), b_type, 1)
    d = np.full((64, 64), np.nan, np.float32)
    settings = {
        "A": a_type,
        "B": b_type,
        "SIZE": 64,
        "K": 128,
        "num_warps": 256 // lanes_of(target),
        **mfma_option(target, mfma_size),
    }
    launch(kernels.scaled_matmul, target, (1,), *a, *b, d, 256, **settings)
    np.testing.assert_array_equal(d, a_values @ b_values.T)


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


@cases(
    "dtype causal dim mfma_size",
    ("f16", True, 32, 16, MAIN, EVERY),
    ("bf16", False, 64, 32, ["gfx950"], EVERY),
)
def test_attention(target, dtype, causal, dim, mfma_size):
    if (target, dtype) == ("gfx90a", "f16") and triton.__version__.startswith("3.8."):
        pytest.xfail("this Triton's loop reaches a barrier without waiting for its writes to LDS")
    length = 80
    q, k, v = normals((3, length, dim), dtype)
    out = np.full_like(q, np.nan)
    settings = {"CAUSAL": causal, "D": dim, "M": 64, "N": 32, **mfma_option(target, mfma_size)}
    launch(kernels.attention, target, (2,), q, k, v, out, length, float(np.log2(np.e) / dim**0.5), **settings)
    scores = q.astype(np.float64) @ k.astype(np.float64).T / dim**0.5
    scores[np.triu_indices(length, 1 if causal else length)] = -np.inf
    assert_close(out, softmax(scores) @ v.astype(np.float64), dtype)


@cases("dtype width", ("f32", 1000, MAIN, EVERY), ("f16", 208, (), EVERY), ("bf16", 37, (), EVERY))
def test_softmax(target, dtype, width):
    x = normals((2, width), dtype)
    out = np.full_like(x, np.nan)
    launch(kernels.softmax, target, (2,), x, out, width, BLOCK=1 << width.bit_length())
    assert_close(out.astype(np.float64) * width, softmax(x.astype(np.float64)) * width, dtype)


@cases("dtype width", ("f16", 768, MAIN, EVERY), ("bf16", 300, (), EVERY), ("f32", 50, (), EVERY))
def test_layer_norm(target, dtype, width):
    x, gain, bias = normals((2, width), dtype), normals(width, dtype, 1), normals(width, dtype, 2)
    out = np.full_like(x, np.nan)
    launch(kernels.layer_norm, target, (2,), x, gain, bias, out, width, 1e-5, BLOCK=1 << width.bit_length())
    x, gain, bias = (array.astype(np.float64) for array in (x, gain, bias))
    normal = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    assert_close(out, normal * gain + bias, dtype)


@cases(
    "dtype rows columns axis",
    ("f32", 1, 1024, 1, MAIN, EVERY),
    ("i32", 32, 16, 0, (), EVERY),
    ("f16", 8, 64, 1, (), EVERY),
    ("i64", 4, 64, 1, (), EVERY),
)
def test_cumsum(target, dtype, rows, columns, axis):
    x = integers((rows, columns), dtype)
    out = np.full_like(x, 77)
    launch(kernels.cumsum, target, (1,), x, out, AXIS=axis, ROWS=rows, COLUMNS=columns)
    np.testing.assert_array_equal(out, x.cumsum(axis))


@cases(
    "dtype rows columns axis",
    ("f32", 2, 512, 1, MAIN, EVERY),
    ("f16", 64, 16, 0, (), EVERY),
    ("i8", 16, 64, 1, (), EVERY),
    ("f64", 4, 128, 1, (), EVERY),
)
def test_argmax(target, dtype, rows, columns, axis):
    x = integers((rows, columns), dtype, most=50)  # with ties, which go to the first
    out = np.full(x.shape[1 - axis], -1, np.int32)
    launch(kernels.argmax, target, (1,), x, out, AXIS=axis, ROWS=rows, COLUMNS=columns)
    np.testing.assert_array_equal(out, x.argmax(axis))


@cases("dtype", ("i32", ["gfx950", "gfx1100"], EVERY), ("f16", (), EVERY))
def test_sort(target, dtype):
    x = integers(128, dtype, most=999)
    out = np.zeros_like(x)
    launch(kernels.sort, target, (1,), x, out, COUNT=128, num_warps=2)
    np.testing.assert_array_equal(out, np.sort(x))


@cases("dtype", ("f16", ["gfx950", "gfx1151"], EVERY), ("i8", (), EVERY), ("f32", (), EVERY))
def test_transpose(target, dtype):
    x = integers((32, 64), dtype, most=127)
    out = np.zeros_like(x, shape=(64, 32))
    launch(kernels.transpose, target, (1,), x, out, ROWS=32, COLUMNS=64)
    np.testing.assert_array_equal(out, x.T)


@cases(
    "source result",
    ("f32", "bf16", ["gfx942", "gfx1100"], EVERY),
    ("e4m3", "bf16", ["gfx950", "gfx1201"], EVERY),
    *((*pair.split(), (), EVERY) for pair in ("f32 f16", "e4m3 f32", "e5m2 f16", "e4m3 f16", "f16 i8", "i8 bf16")),
)
def test_conversions(target, source, result):
    x = (normals(1024, "f32") * np.geomspace(1e-4, 30, 1024)).astype(DTYPES[source])
    out = np.zeros(1024, DTYPES[result])
    launch(kernels.convert, target, (1,), x, out, COUNT=1024)
    np.testing.assert_array_equal(out.astype(np.float32), x.astype(np.float32).astype(out.dtype).astype(np.float32))


FORMULAS = {
    "affine": lambda a, b: a * 3.25 + b,
    "gated": lambda a, b: a / (1 + np.exp(-a)) * b,
    "smooth": lambda a, b: np.vectorize(math.erf)(a) + np.log(1 + b * b) / np.sqrt(2 + a * a) + np.sin(b) - np.floor(a),
    "propagating": lambda a, b: np.maximum(a, np.minimum(b, 1)),
    "clipped": lambda a, b: np.where(a > b, np.minimum(np.abs(a), 3), np.maximum(b, -2) * 3),
}


@cases(
    "formula dtype count",
    ("affine", "f16", 1001, MAIN, EVERY),
    ("gated", "bf16", 1008, MAIN, EVERY),
    ("clipped", "f16", 1008, ["gfx942", "gfx1100"], EVERY),
    *((formula, dtype, 1001, (), EVERY) for formula in FORMULAS for dtype in ("f32", "f16", "bf16", "f64")),
)
def test_elementwise_floats(target, formula, dtype, count):
    a, b, out = normals(count, dtype), normals(count, dtype, 1), np.full(count + 1, 77, DTYPES[dtype])
    launch(kernels.elementwise, target, (2,), a, b, out, count, 1.5, FORMULA=formula, BLOCK=512)
    assert_close(out, [*FORMULAS[formula](a.astype(np.float64), b.astype(np.float64)), 77], dtype)


@cases(
    "dtype count",
    ("i32", 1001, ["gfx942", "gfx1100"], EVERY),
    ("i16", 1008, (), EVERY),
    ("i8", 1008, (), EVERY),
    ("i64", 1001, (), EVERY),
)
def test_elementwise_integers(target, dtype, count):
    a, b = integers(count, dtype, most=np.iinfo(DTYPES[dtype]).max - 1), integers(count, dtype, most=99, seed=1)
    out = np.full(count + 1, 77, a.dtype)
    launch(kernels.elementwise, target, (2,), a, b, out, count, 0.0, FORMULA="integer", BLOCK=512)
    np.testing.assert_array_equal(out, [*(a - np.fmod(a, b | 1)) // (b | 1) ^ a * b + (a >> 3), 77])
