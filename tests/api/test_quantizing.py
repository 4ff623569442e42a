"""`quantize` for the formats whose scales are no powers of two."""

import numpy as np
import pytest
from machines import BF16, F16, F32, GPU_MARKS, assert_same, exact, in_turns, integers, on_both_vendors, run
from ml_dtypes import float4_e2m1fn, float8_e4m3fn
from quantized import FLOAT_CODES, example, nibbles, per_element

import tileroller as tr
from tileroller.library.quantized import dequantizer

LARGEST = {"int4": 7, "int8": 127, "e4m3": 448, "e5m2": 57344}


def in_each_block(reduce, x, block):
    rows, columns = block
    starts = range(0, x.shape[-2], rows), range(0, x.shape[-1], columns)
    each = [[reduce(x[..., i : i + rows, j : j + columns], (-1, -2)) for j in starts[1]] for i in starts[0]]
    return np.moveaxis(np.array(each), (0, 1), (-2, -1))


def assert_same_arrays(q, wanted):
    assert {name: x.dtype for name, x in q.arrays().items()} == {name: x.dtype for name, x in wanted.items()}
    for name, array in q.arrays().items():
        assert_same(array, wanted[name], name)


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
@pytest.mark.parametrize(
    ("format", "block", "lengths"),
    [
        ("int4", None, (1, 128)),
        ("int8", None, (1, 160)),
        ("int8", 48, (1, 48)),
        ("e4m3", None, (9, 160)),
        ("e4m3", -1, (1, 160)),
        ("e5m2", (4, 64), (4, 64)),
    ],
)
def test_the_largest_size_becomes_the_largest_code(format, block, lengths, dtype):
    x, largest = np.random.default_rng(0).normal(size=(2, 9, 160)).astype(dtype), LARGEST[format]
    scales = (in_each_block(np.max, abs(x.astype(F32)), lengths) / largest).astype(
        F32 if format in FLOAT_CODES else dtype
    )
    quotients = x.astype(F32) / per_element(scales, lengths, x.shape).astype(F32)
    if format in FLOAT_CODES:
        data = quotients.clip(-largest, largest).astype(FLOAT_CODES[format]).view(np.uint8)
    else:
        data = np.rint(quotients).clip(-largest - 1, largest).astype(np.int8)
    wanted = {"data": nibbles(data) if format == "int4" else data, "scales": scales}
    assert_same_arrays(tr.quantize(x, format, block=block), wanted)


@pytest.mark.parametrize("format", ["int4", "int8"])
def test_zero_points_spread_a_blocks_range_over_all_codes(format):
    x = (np.random.default_rng(1).normal(size=(3, 64)) + np.array([[-9], [0.5], [9]])).astype(F32)
    largest, least = LARGEST[format], -LARGEST[format] - 1
    low, high = in_each_block(np.min, x, (1, 32)).clip(None, 0), in_each_block(np.max, x, (1, 32)).clip(0, None)
    scales = (high - low) / (largest - least)
    zeros = least - np.rint(low / scales)
    codes = (np.rint(x / scales.repeat(32, 1)) + zeros.repeat(32, 1)).clip(least, largest).astype(np.int8)
    q = tr.quantize(x, format, block=32, zero_points=True)
    data = nibbles(codes) if format == "int4" else codes
    assert_same_arrays(q, {"data": data, "scales": scales, "zeros": zeros.astype(np.int8)})
    assert (abs(q.dequantize() - x) <= 0.5001 * scales.repeat(32, 1)).all()


def test_nvfp4_has_an_outer_scale_for_each_matrix():
    x = (np.random.default_rng(2).normal(size=(2, 5, 64)) * np.array([1, 300])[:, None, None]).astype(F32)
    outer = abs(x).max((1, 2), keepdims=True) / (6 * 448)
    scales = (in_each_block(np.max, abs(x), (1, 16)) / (6 * outer)).astype(float8_e4m3fn)
    codes = (x / (scales.astype(F32) * outer).repeat(16, -1)).clip(-6, 6).astype(float4_e2m1fn)
    wanted = {"data": nibbles(codes), "scales": scales.view(np.uint8), "outer_scale": outer}
    assert_same_arrays(tr.quantize(x, "nvfp4"), wanted)


@pytest.mark.parametrize(("format", "zero_points"), [("int4", False), ("int8", True), ("e4m3", False), ("e5m2", False)])
@pytest.mark.parametrize(("dtype", "tiny"), [(F32, 2.0**-126), (F16, 2.0**-24), (BF16, 2.0**-126)])
def test_zeros_infinities_nan_and_tiny_values(format, zero_points, dtype, tiny):
    x = np.ones((5, 32), dtype)
    x[0], x[1, 3], x[2, 4], x[3, 5], x[4] = 0, np.inf, -np.inf, np.nan, tiny
    q = tr.quantize(x, format, block=32, zero_points=zero_points)
    assert_same(q.scales[:4, 0], [1, np.nan, np.nan, np.nan])
    assert not q.data[1:4].any()
    assert q.scales[4] >= min(tiny, 2.0**-126) and (q.scales[4] == tiny or format in FLOAT_CODES)
    np.testing.assert_allclose(
        q.dequantize(), np.array([[0], [np.nan], [np.nan], [np.nan], [tiny]]).repeat(32, 1), 1e-7
    )


def test_the_same_for_nvfp4():
    x = np.zeros((3, 1, 64), F32)
    x[1, 0, 3], x[2, 0, :16], x[2, 0, 16:32] = np.inf, 2688, 2.0**-9
    q = tr.quantize(x, "nvfp4")
    assert_same(q.outer_scale.ravel(), [1, np.nan, 1])
    assert_same(q.scales.view(float8_e4m3fn)[::2, 0], [[1, 1, 1, 1], [448, 2.0**-9, 1, 1]])
    assert_same(q.dequantize(), np.where(np.arange(3)[:, None, None] == 1, np.nan, x))


def hard_values(shape, dtype):
    """Blocks of every size, among them zeros and some that are not finite. The last matrix is all finite."""
    rng, (least, most) = np.random.default_rng(3), (-26, 13) if dtype is F16 else (-140, 125)
    x = (rng.normal(size=shape) * 2.0 ** rng.integers(least, most, (*shape[:-1], 1))).astype(dtype)
    rows = x.reshape(-1, shape[-1])
    rows[0], rows[1, 3], rows[2, -1], rows[3] = 0, np.nan, -np.inf, abs(rows[3])
    rows[4, :2], rows[-1] = np.finfo(F16).max if dtype is F16 else 3.3e38, np.arange(shape[-1]) % 15 / 2
    rows[4, 1] *= -1
    return x


# The format, its options, the source; and whether one launch does it
RECIPES = {
    "int4": ("int4", {}, BF16, (2, 7, 256), True),
    "int4, zeros": ("int4", {"block": 32, "zero_points": True}, F16, (9, 96), True),
    "int4, ragged": ("int4", {"zero_points": True}, F32, (9, 160), False),
    "int8": ("int8", {}, F16, (9, 77), True),
    "int8, zeros": ("int8", {"zero_points": True}, F32, (9, 77), True),
    "e4m3": ("e4m3", {}, BF16, (3, 5, 40), False),
    "e4m3 in rows of 128": ("e4m3", {"block": 128}, BF16, (9, 256), True),
    "e4m3 in one short block": ("e4m3", {"block": 128}, F32, (9, 50), True),
    "e5m2 in tiles": ("e5m2", {"block": (4, 48)}, F32, (2, 9, 100), False),
    "nvfp4": ("nvfp4", {}, BF16, (3, 5, 64), False),
}


@in_turns(RECIPES, each=1)
def test_a_kernel_gives_numpys_bits(case, target):
    format, options, dtype, shape, is_one_launch = RECIPES[case]
    kernel, x = tr.kernel(lambda x: tr.quantize(x, format, **options)), hard_values(shape, dtype)
    compiled, wanted = kernel.compile(x, target=target), tr.quantize(x, format, **options)
    got = run(lambda x, target: compiled(x), target, x)
    assert (got.format, got.block) == (wanted.format, wanted.block)
    assert_same_arrays(got, wanted.arrays())
    assert compiled.report.launches == 1 or not is_one_launch


@in_turns(RECIPES, each=1)
def test_as_the_operand_of_a_later_product(case, target):
    """With ones on the diagonal, the product shows each value."""
    format, options, _, shape, _ = RECIPES[case]
    x, ones = np.random.default_rng(4).normal(size=shape).astype(F32), np.eye(shape[-1], dtype=F32)
    kernel = tr.kernel(lambda x, w: tr.quantize(x + x, format, **options) @ w)
    assert_same(run(kernel, target, x, ones), tr.quantize(x + x, format, **options).dequantize())


@on_both_vendors
def test_activations_are_quantized_for_an_fp8_weight(target):
    rng = np.random.default_rng(5)
    x, (w, values) = integers(rng, (9, 256), BF16), example(rng, "e4m3", (24, 256), (8, 128), F32)
    x[:, 0], x[:, 128] = 3.5, 7  # so that the scales are powers of two
    kernel = tr.kernel(lambda x, w: (tr.quantize(x, "e4m3", block=128) @ w.T).astype(tr.f32))
    assert_same(run(kernel, target, x, w), exact(x) @ values.T)


@on_both_vendors
def test_a_product_is_quantized_in_its_own_launch(target):
    rng = np.random.default_rng(6)
    x, w = integers(rng, (9, 32), BF16), integers(rng, (256, 32), BF16)
    compiled = tr.kernel(lambda x, w: tr.quantize(x @ w.T, "e4m3", block=128)).compile(x, w, target=target)
    assert compiled.report.launches == 1
    got = run(lambda *arrays, target: compiled(*arrays), target, x, w)
    assert_same_arrays(got, tr.quantize(exact(x) @ exact(w).T, "e4m3", block=128).arrays())


def test_parts_in_a_kernel_and_out():
    def both(x):
        q = tr.quantize(x, "int8", block=x.shape[-1] // 2, zero_points=True)
        assert q.outer_scale is None
        return q, q.zeros * q.scales

    x = np.random.default_rng(7).normal(size=(3, 64)).astype(F32)
    wanted = tr.quantize(x, "int8", block=32, zero_points=True)
    out = [np.zeros_like(array) for array in (*wanted.arrays().values(), wanted.scales)]
    q, offsets = tr.kernel(both)(x, out=out)
    assert q.zeros is out[2]
    assert_same_arrays(q, wanted.arrays())
    assert_same(offsets, wanted.zeros * wanted.scales)


@pytest.mark.parametrize(
    ("format", "shape"), [("int4", (3, 0)), ("int8", (2, 0)), ("nvfp4", (0, 32)), ("nvfp4", (32,))]
)
def test_empty_arrays_and_vectors(format, shape):
    x = np.full(shape, 3, F32)
    assert_same_arrays(tr.kernel(lambda x: tr.quantize(x, format))(x), tr.quantize(x, format).arrays())
    np.testing.assert_allclose(tr.quantize(x, format).dequantize(), x, 1e-6)


DECODED = {
    "int4": {"block": 32, "zeros": True, "order": True},
    "int8": {"block": (2, 48), "scales": F16, "order": "shared", "outer": True},
    "nvfp4": {"outer": True},
    "e5m2": {"scales": F32},
}


@in_turns(DECODED, each=1)
def test_dequantizing_by_a_kernel(case, target):
    q, values = example(np.random.default_rng(8), case, (2, 5, 64), **DECODED[case])
    assert_same(run(dequantizer, target, q.relayout("sm_90a").T), values.mT)


X, BYTES, SCALES = np.ones((4, 64), F32), np.zeros((4, 32), np.uint8), np.ones((4, 2), F16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.quantize(X[:, :48], "int4"), "multiple of 32"),
        (lambda: tr.kernel(lambda x: tr.quantize(x, "nvfp4"))(X[:, :48]), "multiple of 32"),
        (lambda: tr.quantize(X.astype(np.int8), "int8"), "give floats"),
        (lambda: tr.quantize(X, "e4m3", zero_points=True), "e4m3 has no zero points"),
        (lambda: tr.quantize(X, "int4", zero_points=SCALES), "give True or False"),
        (lambda: tr.quantize(X, "nvfp4", block=32), "nvfp4 has blocks of 16"),
        (lambda: tr.quantize(X, "mxfp4", block=-1), "block is -1"),
        (lambda: tr.quantize(X, "int8", block=0), "block is 0"),
        (lambda: tr.quantize(X, "int8", block=(2, 2, 2)), r"block is \(2, 2, 2\)"),
        (lambda: tr.quantize(X, "int8", block=32.0), "block is 32.0"),
        (lambda: tr.quantize(X[0], "e4m3", block=(128, 128)), "need a matrix"),
        (lambda: tr.Quantized(BYTES, SCALES, "int4"), "unless you give block="),
        (lambda: tr.Quantized(BYTES, SCALES, "int4", block=16), r"needs \(4, 4\)"),
        (lambda: tr.Quantized(BYTES, None, "int4"), "needs scales"),
        (lambda: tr.Quantized(BYTES, SCALES, "int4", block=32, zeros=SCALES), "zeros is an array of f16; give i8"),
        (lambda: tr.Quantized(BYTES, SCALES, "e4m3", block=16, zeros=SCALES), "zeros go with"),
        (lambda: tr.Quantized(BYTES, SCALES, "int4", block=32, outer_scale=X), "outer_scale has shape"),
        (lambda: tr.Quantized(BYTES, SCALES, "int4", block=32, order=np.arange(32, dtype="i4")), "order has shape"),
        (lambda: tr.Quantized(BYTES, SCALES, "int4", block=32, layout="preswizzled.1"), "no layout"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tr.Error, match=message):
        call()


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    @pytest.mark.parametrize("case", RECIPES)
    @pytest.mark.parametrize("shape", [(2, 37, 160), (1024, 4096)])
    def test_tensors_get_numpys_bits(self, case, shape):
        from tileroller.runtime.pytorch import download, upload

        format, options, dtype, *_ = RECIPES[case]
        for x in (hard_values(shape, dtype), np.random.default_rng(9).normal(size=shape).astype(dtype)):
            q, wanted = (tr.quantize(each, format, **options).relayout("sm_90a") for each in (upload(x), x))
            assert_same_arrays(q.with_arrays(download), wanted.arrays())
            assert_same(download(q.dequantize()), wanted.dequantize())
