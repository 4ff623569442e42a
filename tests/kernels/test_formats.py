"""Products with integer, fp8 and NVFP4 weights. Their operands are exact, and every element is compared."""

import numpy as np
import pytest
from machines import BF16, F16, F32, Padded, assert_same, exact, in_turns, integers, on_both_vendors, run
from narrow import Operand
from quantized import example

import tileroller as tr
from tileroller.cli.stand_ins import stand_in

product = tr.kernel(lambda a, b: (a @ b.T).astype(tr.f32))


def call(kernel, target, *arguments):
    """The arrays of a `Quantized` have NaN all around them."""

    def whole(*parts, target):
        def rebuilt(x, arrays):
            own = iter(arrays)
            return x.with_arrays(lambda _: next(own)) if isinstance(x, tr.Quantized) else next(own)

        return kernel(*map(rebuilt, arguments, parts), target=target)

    arrays = (x.arrays().values() if isinstance(x, tr.Quantized) else [x] for x in arguments)
    return run(whole, target, *(tuple(Padded.of(x, align=16) for x in own) for own in arrays))


# The activations' type and rows; then the weight
WEIGHTS = {
    "int4": (BF16, 5, "int4", (40, 256), {"block": 128}),
    "int4, zeros": (BF16, 5, "int4", (37, 256), {"block": 128, "zeros": True}),
    "int4, zeros, f16": (F16, 70, "int4", (24, 192), {"block": 64, "scales": F16, "zeros": True}),
    "int4, f16 scales by bf16": (BF16, 5, "int4", (24, 128), {"block": 32, "scales": F16, "zeros": True}),
    "int4, bf16 scales by f16": (F16, 5, "int4", (24, 128), {"block": 32}),
    "int4, f32": (F32, 5, "int4", (24, 192), {"block": 96, "scales": F32, "zeros": True}),
    "int4, ragged K": (BF16, 1, "int4", (19, 160), {"block": 128, "zeros": True}),
    "int4, blocks of 8": (F16, 5, "int4", (19, 96), {"block": 8, "scales": F16}),
    "int4, order": (F16, 5, "int4", (24, 256), {"block": 64, "scales": F16, "zeros": True, "order": True}),
    "int4 by rows": (BF16, 5, "int4", (24, 96), {}),
    "int4 by rows, zeros": (F16, 5, "int4", (24, 96), {"scales": F16, "zeros": True}),
    "int4, batches": (BF16, 5, "int4", (2, 19, 128), {"block": 64, "zeros": True, "order": True}),
    "int4, batches with one order": (BF16, 5, "int4", (2, 19, 128), {"block": 64, "order": "shared"}),
    "int8 by rows": (BF16, 5, "int8", (21, 77), {}),
    "int8, zeros": (BF16, 5, "int8", (21, 200), {"block": 64, "zeros": True}),
    "int8, order": (F16, 5, "int8", (21, 100), {"block": 32, "scales": F16, "order": True}),
    "int8, f32": (F32, 5, "int8", (21, 64), {"block": 32, "scales": F32}),
    "nvfp4": (BF16, 5, "nvfp4", (37, 160), {"outer": True}),
    "nvfp4, f16, batches": (F16, 5, "nvfp4", (2, 24, 128), {"outer": True}),
    "nvfp4, f32": (F32, 5, "nvfp4", (24, 64), {}),
    "e4m3 by rows": (F16, 5, "e4m3", (21, 77), {"scales": F32}),
    "e4m3 in tiles": (BF16, 5, "e4m3", (136, 200), {"block": (128, 128), "scales": F32}),
    "e5m2, batches": (F16, 5, "e5m2", (2, 21, 128), {"block": (8, 64), "scales": BF16, "outer": True}),
}


@in_turns(WEIGHTS, each=1)
def test_activations_by_a_weight(case, target):
    dtype, rows, format, shape, options = WEIGHTS[case]
    rng = np.random.default_rng(0)
    x, (q, values) = integers(rng, (rows, shape[-1]), dtype), example(rng, format, shape, **options)
    assert_same(q.dequantize(), values)
    assert_same(call(product, target, x, q), exact(x) @ values.mT)


@in_turns([case for case, (_, _, format, *_) in WEIGHTS.items() if format.endswith("4")], each=1)
def test_a_weight_in_lane_words(case, target):
    dtype, rows, format, shape, options = WEIGHTS[case]
    rng = np.random.default_rng(1)
    x, (q, values) = integers(rng, (rows, shape[-1]), dtype), example(rng, format, shape, **options)
    q = q.relayout("sm_90a")
    assert q.layout == "lane_words.1"
    assert_same(q.dequantize(), values)
    assert_same(call(product, target, x, q), exact(x) @ values.mT)


PAIRS = {
    "fp8 in blocks": (400, ("e4m3", {"block": 128, "scales": F32}), ("e4m3", {"block": (16, 128), "scales": F32})),
    "fp8 in other blocks": (256, ("e5m2", {"block": 64, "scales": F32}), ("e4m3", {"block": 128, "scales": BF16})),
    "fp8 in short blocks": (96, ("e4m3", {"block": 32, "scales": F32}), ("e4m3", {"scales": F32})),
    "fp8 by rows": (96, ("e4m3", {"scales": F32}), ("e4m3", {"scales": F32})),
    "int8 by rows": (77, ("int8", {}), ("int8", {})),
    "int8 by int4": (128, ("int8", {}), ("int4", {"block": 32, "zeros": True})),
    "zeros on both sides": (160, ("int4", {"block": 128, "zeros": True}), ("int4", {"block": 128, "zeros": True})),
    "two orders": (64, ("int4", {"block": 32, "order": True}), ("int4", {"block": 32, "order": True})),
    "nvfp4": (96, ("nvfp4", {"outer": True}), ("nvfp4", {"outer": True})),
}


@in_turns(PAIRS)
@pytest.mark.sampled
def test_two_quantized_operands(case, target):
    (depth, *sides), rng = PAIRS[case], np.random.default_rng(2)
    (a, x), (b, y) = (
        example(rng, name, (rows, depth), **own) for rows, (name, own) in zip((20, 37), sides, strict=True)
    )
    assert_same(call(product, target, a, b), x @ y.T)


VIEWS = {
    "along its rows": lambda x, w: x[:, :48] @ w,
    "on the left": lambda x, w: w @ x.T,
    "halves": lambda x, w: x @ w[: w.shape[0] // 2].T - x @ w[w.shape[0] // 2 :].T,
    "every other row": lambda x, w: x @ w[1::2].T,
    "some columns": lambda x, w: x[:, 32:96] @ w[:, 32:96].T,
    "the first columns": lambda x, w: x[:, :47] @ w[:, :47].T,
    "values": lambda x, w: w.T[:, :5] + x.T,
}
VIEWED = {
    "int4": {"block": 64, "zeros": True},
    "int8": {"block": 32, "order": True},
    "nvfp4": {"outer": True},
    "e4m3": {"block": (16, 64), "scales": F32},
}


@in_turns([f"{format}: {view}" for format in VIEWED for view in VIEWS], each=1)
def test_views_of_a_weight(case, target):
    (format, view), rng = case.split(": "), np.random.default_rng(3)
    x, (q, values) = integers(rng, (5, 128), BF16), example(rng, format, (48, 128), **VIEWED[format])
    kernel = tr.kernel(lambda x, w: VIEWS[view](x, w).astype(tr.f32))
    assert_same(call(kernel, target, x, q), VIEWS[view](exact(x), values))


@on_both_vendors
def test_blocks_down_the_columns(target):
    rng = np.random.default_rng(4)
    x, (q, values) = integers(rng, (5, 128), BF16), example(rng, "int8", (24, 128), 32, zeros=True)
    data, scales, zeros = (array.T.copy() for array in q.arrays().values())
    down = tr.Quantized(data, scales, "int8", block=32, zeros=zeros, axis=-2)
    assert_same(call(product, target, x, down.T), exact(x) @ values.T)


@in_turns(["bf16", "f16"], each=2)
def test_a_scaled_code_is_rounded_once_to_the_other_operands_type(case, target):
    dtype, rng = {"bf16": BF16, "f16": F16}[case], np.random.default_rng(5)
    q, _ = example(rng, "int4", (24, 64), 32, F16, zeros=True)
    q.scales[...] = rng.uniform(0.01, 2, q.scales.shape)
    rounded = q.dequantize().astype(F32 if target == "gfx1030" else dtype)  # which has no matrix unit
    assert_same(call(product, target, np.eye(64, dtype=dtype), q), rounded.T)


@pytest.mark.parametrize(
    ("target", "rows", "format", "options"),
    [
        ("sm_90a", 1, "int4", {"layout": "lane_words.1", "zeros": True}),
        ("sm_90a", 2048, "int4", {"zeros": True, "order": True, "scales": "f16"}),
        ("sm_80", 2048, "nvfp4", {}),
        ("gfx942", 16, "e4m3", {"block": (128, 128)}),
        ("gfx950", 16, "int4", {"zeros": True, "order": True}),
        ("gfx1100", 2048, "int8", {"block": 128, "zeros": True}),
        ("gfx1201", 16, "nvfp4", {}),
        ("gfx1030", 16, "int4", {}),
    ],
)
def test_no_dense_copy_of_the_weight(target, rows, format, options):
    x, q = tr.Tensor((rows, 4096), tr.bf16), stand_in(format, (14336, 4096), **options)
    report = product.compile(x, q, target=target).report
    assert report.temporary_bytes <= ("order" in options) * rows * 4096 * 2  # the activations, reordered
    assert report.aligning_copies == 0


@in_turns(["bf16", "mxfp4", "mxfp8_e4m3"], each=1)
def test_preswizzled_scales(case, target):
    check_preswizzled(case, target)


@pytest.mark.parametrize("instruction", [(16, 16, 128), (32, 32, 64)])
def test_preswizzled_scales_on_the_scaled_matrix_unit(instruction):
    check_preswizzled("mxfp4", "gfx950", tr.Schedule(instruction=instruction))


def check_preswizzled(left, target, schedule=None):
    def operand(rows, format):
        """The shuffle is as rocRoller's and AITER's sources state it."""
        plain = Operand(rng, rows, 320, format)
        data, scales = (np.ascontiguousarray(x.view) for x in plain.arrays)
        padded = np.pad(np.pad(scales, ((0, 0), (0, 6))), ((0, -rows % 32), (0, 0)), constant_values=255)
        shuffled = padded.reshape(-1, 2, 16, 2, 2, 4).transpose(0, 3, 5, 2, 4, 1).reshape(-1, 16 * 32)
        q = tr.Quantized(data, shuffled, format, layout="preswizzled.1")
        assert_same(q.relayout("gfx942").scales, scales)
        assert_same(q.relayout("gfx950").dequantize(), plain.values)
        return q, plain.values

    rng = np.random.default_rng(6)
    (a, x), (b, y) = [integers(rng, (40, 320), BF16)] * 2 if left == "bf16" else operand(40, left), operand(70, "mxfp4")
    assert_same(run(product, target, a, b, schedule=schedule), exact(x) @ y.T)


SCALED_BY_THE_UNIT = {
    ("nvfp4", "nvfp4"): "scale16",
    ("e2m1:e5m3:16", "e2m1:e5m3:16"): "scale16",
    ("mxfp8_e4m3", "nvfp4"): "scale16",
    ("e3m2:e8m0:16", "mxfp4"): "scale16",
    ("e2m1:e4m3:32", "mxfp6_e2m3"): "scale",
}


def _uneven(rng, format, rows):
    return tr.quantize(
        (rng.standard_normal((rows, 18, 16)) * 2 ** rng.uniform(-2, 2, (rows, 18, 1))).reshape(rows, -1), format
    )


def _assert_close_product(result, a, b):
    x, y = exact(a.dequantize()), exact(b.dequantize())
    assert (abs(result - x @ y.T) <= 2e-6 * abs(x) @ abs(y).T).all()


@pytest.mark.parametrize(("left", "right"), SCALED_BY_THE_UNIT)
@pytest.mark.parametrize("path", ["lds", "registers"])
def test_gfx1250_applies_other_scales_on_its_matrix_unit(left, right, path):
    rng = np.random.default_rng(0)
    a, b = _uneven(rng, left, 40), _uneven(rng, right, 20)
    compiled = product.compile(a, b, target="gfx1250", schedule=tr.Schedule(scales=path))
    assert f"v_wmma_{SCALED_BY_THE_UNIT[left, right]}_f32" in compiled.assembly
    _assert_close_product(compiled(a, b), a, b)


@in_turns([("e2m1:e5m3:16", "e2m1:e4m3:32"), ("e3m2:e8m0:16", "nvfp4")])
def test_other_targets_decode_those_formats(case, target):
    rng = np.random.default_rng(0)
    a, b = _uneven(rng, case[0], 9), _uneven(rng, case[1], 20)
    _assert_close_product(run(product, target, a, b), a, b)


@on_both_vendors
def test_every_e5m3_scale(target):
    """It is an f16 without a sign, whose largest exponent is one like the others."""
    codes = np.arange(256, dtype=np.uint8).reshape(128, 2)
    wanted = exact((codes.astype(np.uint16) << 7).view(F16))
    wanted[-4:] = np.append(65536 + 8192 * np.arange(7), np.nan).reshape(4, 2)
    q = tr.Quantized(np.full((128, 16), 0x22, np.uint8), codes, "e2m1:e5m3:16")
    assert_same(q.dequantize()[:, ::16], wanted.astype(F32))
    assert_same(run(tr.kernel(lambda q: q.astype(tr.f32)), target, q)[:, ::16], wanted.astype(F32))


@pytest.mark.parametrize("target", ["gfx942", "sm_80"])
def test_scales_that_are_alike_in_only_the_first_turn(target):
    rng = np.random.default_rng(0)
    x, scales = integers(rng, (5, 47), BF16), integers(rng, (48, 2), BF16)
    result = run(tr.kernel(lambda x, s: (x @ tr.repeat(s, 64, 1)[:, 3:50].T).astype(tr.f32)), target, x, scales)
    assert_same(result, (exact(x) @ exact(scales).repeat(64, 1)[:, 3:50].T).astype(F32))


@in_turns(["e4m3", "mxfp8_e4m3"])
def test_an_operand_that_is_quantized_in_the_kernel(case, target):
    rng, block = np.random.default_rng(0), {"e4m3": 128}.get(case)
    x, w = rng.standard_normal((9, 256)).astype(BF16), tr.quantize(rng.standard_normal((24, 256)), case, block=block)
    kernel = tr.kernel(lambda x, w: product(tr.quantize(x, case, block=block), w))
    assert_same(run(kernel, target, x, w), run(product, target, tr.quantize(x, case, block=block), w))
    assert kernel.compile(x, w, target=target).report.launches == 3


@in_turns(["e2m1:e5m3:16", "e4m3:e4m3:32"], each=1)
def test_f16_activations_beside_scaled_codes_that_f16_cannot_hold(case, target):
    rng = np.random.default_rng(0)
    x, w = integers(rng, (5, 288), F16), _uneven(rng, case, 20)
    wanted = exact(x) @ exact(w.dequantize()).T
    np.testing.assert_allclose(run(product, target, x, w), wanted, atol=1e-5 * abs(wanted).max())
