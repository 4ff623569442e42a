import numpy as np
import pytest
from machines import BF16, F32, GPU_MARKS, assert_same, everywhere, exact, integers, on_both_vendors, run
from narrow import FORMATS

import tileroller as tr
from tileroller.library import quantized
from tileroller.numerics import packing

rng = np.random.default_rng(12)


def hard_values(shape=(2, 35, 96)):
    x = (
        rng.normal(size=shape) * np.repeat(2.0 ** rng.integers(-145, 125, (*shape[:-1], shape[-1] // 32)), 32, -1)
    ).astype(F32)
    x[0, 0], x[0, 1, 3], x[0, 2, 40], x[0, 3, 5] = 0, np.nan, -np.inf, 3.4e38
    return x


def test_packing_order():
    assert packing.pack(np.array([1, 2, 15, 0], np.uint8), tr.e2m1).tolist() == [0x21, 0x0F]
    assert packing.pack(np.array([1, 2, 3, 63], np.uint8), tr.e2m3).tolist() == list(
        (1 | 2 << 6 | 3 << 12 | 63 << 18).to_bytes(3, "little")
    )


@pytest.mark.parametrize("format", FORMATS)
def test_quantizing_nothing_in_a_kernel(format):
    q = tr.kernel(lambda x: tr.quantize(x, format))(np.ones(0, F32))
    assert q.shape == q.data.shape == q.scales.shape == (0,)


@on_both_vendors
@pytest.mark.parametrize("body", [lambda q: q[:, 0], lambda q: q[:, 5:20], lambda q: q.T[:, :, None] * q[:, 1:3]])
def test_views_that_break_up_packed_bytes(target, body):
    x = integers(rng, (3, 32))
    q, kernel = tr.quantize(x, "mxfp4"), tr.kernel(body)
    got = run(lambda *parts, target: kernel(tr.Quantized(*parts, "mxfp4"), target=target), target, q.data, q.scales)
    assert_same(got, body(x))


@on_both_vendors
def test_quantizing_the_sums_of_columns(target):
    def parts(x):
        q = tr.quantize(x.sum(0, keepdims=True), "mxfp6_e2m3")
        return q.data, q.scales, x + 1

    x = integers(rng, (8, 64))
    data, scales, _ = run(tr.kernel(parts), target, x)
    assert_same(
        tr.Quantized(data, scales, "mxfp6_e2m3").dequantize(), tr.quantize(x.sum(0)[None], "mxfp6_e2m3").dequantize()
    )


def test_the_specifications_scale_and_saturation():
    x = np.zeros((1, 32), F32)
    x[0, :5] = 7.9 * 8, -6 * 8, 2.5 * 8, 0.25 * 8, 0.26 * 8
    q = tr.quantize(x, "MXFP4")
    assert (q.scales.tolist(), q.data.shape, q.shape, q.T.shape) == ([[130]], (1, 16), (1, 32), (32, 1))
    assert q.dequantize()[0, :5].tolist() == [48, -48, 16, 0, 4]
    assert_same(q.T.dequantize(), q.dequantize().T)


@everywhere
@pytest.mark.parametrize("format", FORMATS)
def test_generated_kernels_agree_with_numpy(target, format):
    x = hard_values()
    wanted = tr.quantize(x, format)

    def quantize(x, data, scales, target):
        tr.kernel(lambda x: tr.quantize(x, format))(x, out=(data, scales), target=target)
        return data, scales, quantized.dequantizer(tr.Quantized(data, scales, format).T, target=target)

    data, scales, values = run(quantize, target, x, np.zeros_like(wanted.data), np.zeros_like(wanted.scales))
    assert_same(scales, wanted.scales)
    assert_same(data, wanted.data)
    assert_same(values, wanted.T.dequantize())


@on_both_vendors
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("body", [lambda x, w: x * w[0] - x.max(-1, keepdims=True), lambda x, w: x @ w.T])
def test_a_computed_value_is_quantized_in_its_own_launch(target, format, body):
    x, w = integers(rng, (21, 96), BF16), integers(rng, (96, 96), BF16)
    kernel, wanted = (
        tr.kernel(lambda x, w: tr.quantize(body(x, w), format)),
        tr.quantize(body(exact(x), exact(w)), format),
    )

    def parts(x, w, target):
        q = kernel(x, w, target=target)
        assert (q.format, q.shape) == (format, (21, 96))
        return q.data, q.scales

    assert kernel.compile(x, w, target=target).report.launches == 1
    data, scales = run(parts, target, x, w)
    assert_same(scales, wanted.scales)
    assert_same(data, wanted.data)


@pytest.mark.parametrize(
    ("target", "layout"), [("sm_90a", "lane_words.1"), ("gfx950", "scale_tiles.1"), ("gfx942", "checkpoint")]
)
def test_relayout_and_back(target, layout):
    q = tr.quantize(hard_values(), "mxfp4")
    laid = q.relayout(target)
    assert laid.layout == layout
    assert_same(tr.Quantized(laid.data, laid.scales, "mxfp4", layout=layout).dequantize(), q.dequantize())
    assert_same(quantized.dequantizer(laid), q.dequantize())
    assert_same(laid.relayout("gfx942").data, q.data)
    assert_same(laid.relayout("gfx942").scales, q.scales)


def test_stored_layouts_never_change():
    data, scales = packing.pack(np.arange(32, dtype=np.uint8)[None] // 2, tr.e2m1), np.zeros((1, 1), np.uint8)
    assert (
        tr.Quantized(data, scales, "mxfp4").relayout("sm_90a").data.tobytes().hex()
        == "40c840c851d951d962ea62ea73fb73fb"
    )
    scales = np.arange(256, dtype=np.uint8).reshape(32, 8)
    laid = tr.Quantized(np.zeros((32, 128), np.uint8), scales, "mxfp4").relayout("gfx950").scales
    assert (laid[0, :8].tolist(), laid[0, 64:68].tolist()) == ([0, 1, 128, 129, 8, 9, 136, 137], [2, 3, 130, 131])


BYTES = np.zeros((4, 48), np.uint8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.quantize(np.ones((4, 33), F32), "mxfp4"), "multiple of 32"),
        (lambda: tr.quantize(np.ones((4, 32), F32), "nf4"), "unknown format 'nf4'; use one of mxfp4"),
        (lambda: tr.quantize([1.0] * 32, "mxfp4"), "give an array"),
        (lambda: tr.Quantized(BYTES, BYTES[:, :2], "mxfp4"), r"shape \(4, 2\).*needs \(4, 3\)"),
        (lambda: tr.Quantized(BYTES, BYTES[:, :1], "mxfp8_e4m3"), "multiples of 32"),
        (lambda: tr.Quantized(BYTES, np.ones((4, 3), F32), "mxfp4"), "give bytes"),
        (lambda: tr.Quantized(BYTES[:, :47], None, "mxfp6_e2m3"), "whole 6-bit"),
        (lambda: tr.Quantized(BYTES[:, 1:25], None, "mxfp6_e2m3"), "multiples of 4 bytes"),
        (lambda: tr.Quantized(BYTES.T.copy().T, None, "mxfp4"), "must be adjacent"),
        (lambda: tr.Quantized(BYTES, None, "mxfp4", layout="lane_words.2"), "no layout"),
        (lambda: tr.matmul(np.ones((4, 64), BF16), tr.Quantized(BYTES, None, "mxfp4").T), "cannot multiply shapes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tr.Error, match=message):
        call()


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    @pytest.mark.parametrize("format", FORMATS)
    def test_tensors_stay_on_the_gpu(self, format):
        import torch

        x = hard_values()
        q, wanted = tr.quantize(torch.from_numpy(x).cuda(), format), tr.quantize(x, format)
        assert_same(q.data.cpu().numpy(), wanted.data)
        for target in ("sm_90a", "gfx950"):
            assert_same(q.relayout(target).scales.cpu().numpy(), wanted.relayout(target).scales)
            assert_same(q.relayout(target).dequantize().cpu().numpy(), wanted.dequantize())
