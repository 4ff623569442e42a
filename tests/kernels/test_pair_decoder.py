"""NVIDIA's code decodes two 4-bit codes at once, with 16-bit arithmetic. Only a GPU runs that."""

import ml_dtypes
import numpy as np
import pytest
from machines import BF16, F16, F32, GPU_MARKS, assert_same, is_local, run
from quantized import nibbles

import tileroller as tr

product = tr.kernel(lambda x, w: (x @ w.T).astype(tr.f32))
on_nvidia = pytest.mark.parametrize(
    "target",
    [
        pytest.param(name, marks=[*GPU_MARKS, pytest.mark.skipif(not is_local(name), reason=f"needs {name}")])
        for name in ("sm_90a", "sm_80")
    ],
)
each_layout = pytest.mark.parametrize("layout_for", ["gfx942", "sm_90a"], ids=["checkpoint", "lane_words"])
each_height = pytest.mark.parametrize("rows", [16, 128])  # which decode on different sides of the matrix unit
DEPTH = 128


def awkward(dtype):
    limits = ml_dtypes.finfo(dtype)
    tiny, normal, largest, eps = map(float, (limits.smallest_subnormal, limits.smallest_normal, limits.max, limits.eps))
    sizes = [0, tiny, 3 * tiny, normal - tiny, normal, 0.0123, 1, 1 + eps, 2 - eps, largest / 64, largest, np.inf]
    return np.array([*sizes, -1 - 3 * eps, -largest, -np.inf, np.nan]).astype(dtype)


def check(target, rows, dtype, q, values):
    """Each row of activations picks one column. As in any product, 0 times a value that is not finite is NaN."""
    with np.errstate(all="ignore"):
        rounded = values.astype(dtype).astype(F32)
        is_wild, totals = ~np.isfinite(rounded), rounded.astype(np.float64).sum(-1)
    wanted = np.where(is_wild.sum(-1, keepdims=True) > is_wild, np.nan, rounded).T
    for first in range(0, DEPTH, rows):
        picks = np.eye(DEPTH, dtype=dtype)[first : first + rows]
        assert_same(run(product, target, picks, q), wanted[first : first + rows])
    all_wild = is_wild.all(-1)  # whose sums tell infinities from NaN
    assert_same(run(product, target, np.ones((rows, DEPTH), dtype), q)[0, all_wild], totals[all_wild])


def arrangements(codes):
    """Rows that have every code in every place. Then rows of one code, beside which no other can overflow."""
    rotated = codes[(np.arange(16)[:, None] + np.arange(DEPTH) + np.arange(DEPTH) // 16) % 16]
    return np.concatenate([rotated, codes[:, None].repeat(DEPTH, 1)])


@on_nvidia
@each_layout
@each_height
@pytest.mark.parametrize(("dtype", "scale_type"), [(F16, F16), (BF16, BF16), (BF16, F16)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_every_integer_code_and_zero(target, layout_for, rows, dtype, scale_type, has_zeros):
    patterns, zeros = arrangements(np.arange(-8, 8, dtype=np.int8)), np.arange(-128, 128) if has_zeros else [0]
    grid = np.meshgrid(np.arange(len(patterns)), np.int8(zeros), awkward(scale_type))
    which, zeros, scales = (x.reshape(-1, 1) for x in grid)
    codes, blocks = patterns[which[:, 0]], {"block": 64, "zeros": zeros.repeat(2, 1) if has_zeros else None}
    q = tr.Quantized(nibbles(codes), scales.repeat(2, 1), "int4", **blocks)
    with np.errstate(all="ignore"):
        values = (codes.astype(np.float64) - zeros) * scales.astype(np.float64)
    check(target, rows, dtype, q.relayout(layout_for), values)


@on_nvidia
@each_layout
@each_height
@pytest.mark.parametrize("dtype", [F16, BF16])
def test_every_nvfp4_code_and_scale(target, layout_for, rows, dtype):
    patterns = arrangements(np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn))
    codes, scales = np.tile(patterns, (256, 1)), np.arange(256, dtype=np.uint8).repeat(len(patterns))[:, None]
    q = tr.Quantized(nibbles(codes), scales.repeat(DEPTH // 16, 1), "nvfp4")
    values = codes.astype(np.float64) * scales.view(ml_dtypes.float8_e4m3fn).astype(np.float64)
    check(target, rows, dtype, q.relayout(layout_for), values)


@on_nvidia
@each_layout
@each_height
def test_every_mxfp4_code_and_scale(target, layout_for, rows):
    patterns = arrangements(np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn))
    codes, scales = np.tile(patterns, (256, 1)), np.arange(256, dtype=np.uint8).repeat(len(patterns))[:, None]
    scales = np.concatenate([scales, scales // 2, scales, 255 - scales], 1)  # small and large ones in one word
    values = codes.astype(np.float64) * scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64).repeat(32, 1)
    check(target, rows, BF16, tr.Quantized(nibbles(codes), scales, "mxfp4").relayout(layout_for), values)
