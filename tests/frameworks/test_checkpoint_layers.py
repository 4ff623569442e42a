"""`Quantized.from_checkpoint`, against the formats' descriptions and their own packages."""

import tracemalloc
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tileroller as tr

torch = pytest.importorskip("torch")

from checkpoint_writers import awq, fp8, gpt_oss, gptq, nvfp4, packed, words  # noqa: E402

from tileroller.runtime.pytorch import download  # noqa: E402

read = tr.Quantized.from_checkpoint
N, K = 24, 320
LAYERS = {
    "gptq": ("gptq", gptq),
    "gptq, 8 bits": ("gptq", partial(gptq, bits=8)),
    "gptq, one group": ("gptq", partial(gptq, group=-1)),
    "gptq, reordered with a short last group": ("gptq", partial(gptq, group=128, reordered=True)),
    "gptq_v2, 8 bits reordered": ("gptq_v2", partial(gptq, bits=8, reordered=True, offset=0)),
    "awq": ("awq", partial(awq, group=160)),
    "packed, reordered": ("compressed-tensors", partial(packed, group=64, reordered=True)),
    "fp8, short last blocks": ("fp8", fp8),
    "fp8 by tensor": ("fp8", partial(fp8, block=None, name="weight_scale")),
    "fp8 by expert": ("modelopt", partial(fp8, block=None, name="weight_scale", experts=(3,))),
    "nvfp4": ("modelopt", nvfp4),
    "gpt-oss": ("gpt-oss", partial(gpt_oss, experts=(3,))),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_reads_as_described(name, device):
    scheme, write = LAYERS[name]
    tensors, weight = write(N, K)
    before = {key: download(x.contiguous()).copy() for key, x in tensors.items()}
    q = read({key: x.to(device) for key, x in tensors.items()}, scheme)
    assert {x.device.type for x in q.arrays().values()} == {device}
    assert torch.equal(q.dequantize().cpu(), weight)
    from_numpy = read(before, scheme).dequantize()
    assert isinstance(from_numpy, np.ndarray)
    np.testing.assert_array_equal(from_numpy, weight.numpy())
    assert all(download(x.contiguous()).tobytes() == before[key].tobytes() for key, x in tensors.items())


def test_what_changes_nothing_is_left_out_and_scales_keep_their_type():
    q = read(gptq(N, K, symmetric=True)[0] | {"bias": torch.ones(N)}, "gptq")
    assert (q.zeros, q.order, q.block, q.scales.dtype) == (None, None, 32, torch.float16)
    assert read(packed(N, K)[0] | {"weight_g_idx": torch.full((K,), -1)}, "compressed-tensors").order is None


def test_pytorchs_narrow_types():
    tensors, weight = gpt_oss(N, K)
    typed = {
        "blocks": tensors["blocks"].view(torch.float4_e2m1fn_x2),
        "scales": tensors["scales"].view(torch.float8_e8m0fnu),
    }
    assert torch.equal(read(typed, "gpt-oss").dequantize(), weight)
    codes, scales = fp8(256, 128)[0]["weight"], torch.tensor([[0.25], [8]])
    q = read({"weight": codes, "weight_scale_inv": scales.to(torch.float8_e8m0fnu)}, "fp8")
    assert torch.equal(q.dequantize(), codes.float() * scales.repeat_interleave(128, 0))


def test_a_group_size_that_the_shapes_leave_open():
    for group in (96, 128):
        tensors, weight = gptq(N, 192, group=group)
        del tensors["g_idx"]
        with pytest.raises(tr.Error, match="give block="):
            read(tensors, "gptq")
        assert torch.equal(read(tensors, "gptq", block=group).dequantize(), weight)
    with pytest.raises(tr.Error, match=r"needs \(24, 3\) of them"):
        read(tensors, "gptq", block=64)


@pytest.mark.parametrize(("way", "first_two"), [("keep", [16, 4]), ("wrap", [0, 4]), ("carry", [0, 5])])
def test_a_zero_point_that_overflows(way, first_two):
    tensors = gptq(8, 32)[0] | {"qzeros": words(np.array([[15, *[3] * 7]]), 4)}
    with pytest.raises(tr.Error, match="qzeros holds a 15"):
        read(tensors, "gptq")
    assert (read(tensors, "gptq", zero_overflow=way).zeros.flatten() + 8).tolist() == first_two + [4] * 6
    with pytest.raises(tr.Error, match="only the scheme gptq"):
        read(tensors, "gptq_v2", zero_overflow=way)


def zeros(*shape, dtype=torch.int32):
    return torch.zeros(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("scheme", "write", "change", "message"),
    [
        ("exl2", gptq, {}, "unknown scheme 'exl2'"),
        ("gptq", gptq, {"qzeros": None}, "qzeros is missing"),
        ("gptq", lambda n, k: ({"B": zeros(k // 16, 2 * n), "s": zeros(10, n)}, None), {}, "qweight is missing"),
        ("gptq", lambda n, k: gptq(32, k, bits=2), {}, "gives 2 bits"),
        ("gptq", lambda n, k: gptq(32, k), {"qweight": zeros(30, 32), "qzeros": zeros(10, 3)}, "gives 3 bits"),
        ("gptq", gptq, {"g_idx": (torch.arange(K) // 31).clamp(max=9)}, "g_idx does not divide"),
        ("gptq", gptq, {"g_idx": torch.arange(K) // 64}, "g_idx does not divide"),
        ("gptq", gptq, {"qweight": zeros(39, N)}, "g_idx has shape"),
        ("gptq", gptq, {"qweight": zeros(80, N, dtype=torch.int16)}, "qweight is an array of int16"),
        ("gptq", gptq, {"scales": [1.0]}, "scales is a list"),
        ("gptq", gptq, {"g_idx": np.arange(K) // 32}, "different places"),
        ("gptq", gptq, {"g_idx": zeros(K).to("meta")}, "meta device"),
        ("gptq", awq, {}, "scales has shape"),
        ("awq", gptq, {}, "GEMM packing"),
        ("awq", awq, {"qweight": zeros(N, K // 8), "scales": torch.ones(N, 16), "qzeros": zeros(N, 2)}, "GEMM packing"),
        ("awq", awq, {"g_idx": zeros(K)}, "g_idx is no part"),
        ("compressed-tensors", packed, {"weight_packed": zeros(N, 30)}, "gives 3 bits"),
        ("compressed-tensors", packed, {"weight_shape": torch.tensor([K, N])}, "weight_shape"),
        ("compressed-tensors", packed, {"weight_zero_point": zeros(N, 10)}, "weight_zero_point has shape"),
        ("compressed-tensors", packed, {"meta": zeros(N, 20)}, "meta is no part"),
        ("compressed-tensors", packed, {"weight_packed": None, "bitmask": zeros(N, 40)}, "weight_packed is missing"),
        ("compressed-tensors", nvfp4, {}, "weight is an array of uint8"),
        ("fp8", fp8, {"weight": zeros(N, K, dtype=torch.float8_e4m3fnuz)}, "float8_e4m3fnuz"),
        ("fp8", fp8, {"weight": zeros(N, K, dtype=torch.bfloat16)}, "weight is an array of bfloat16"),
        ("fp8", fp8, {"weight_scale": torch.ones(())}, "weight_scale_inv is no part"),
        ("fp8", fp8, {"weight_scale_inv": torch.ones(3)}, "weight_scale_inv has shape"),
        ("fp8", fp8, {"weight_zero_point": torch.ones(1)}, "fp8 has no zero points"),
        ("modelopt", nvfp4, {"pre_quant_scale": torch.ones(K)}, "pre_quant_scale is no part"),
        ("modelopt", nvfp4, {"weight_scale_2": None}, "weight_scale_2 is missing"),
        ("modelopt", nvfp4, {"weight_scale": zeros(128, 20, dtype=torch.float8_e4m3fn)}, "swizzled"),
        ("modelopt", nvfp4, {"weight_scale": zeros(N, 10, dtype=torch.uint8)}, "weight_scale is an array of uint8"),
        ("gpt-oss", gpt_oss, {"blocks": zeros(N, 160, dtype=torch.uint8)}, "blocks has shape"),
    ],
)
def test_what_is_refused(scheme, write, change, message):
    tensors = {key: x for key, x in (write(N, K)[0] | change).items() if x is not None}
    with pytest.raises(tr.Error, match=message):
        read(tensors, scheme)


@pytest.mark.parametrize(("scheme", "write"), [("gptq", partial(gptq, reordered=True)), ("awq", awq)])
def test_no_dense_copy_is_made(scheme, write):
    tensors, weight = write(512, 1024, group=128)
    arrays = {key: np.ascontiguousarray(x.numpy()) for key, x in tensors.items()}
    tracemalloc.start()
    read(arrays, scheme)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.7 * weight.numel()  # f16 would take 2 bytes an element, on top of the result's half


@pytest.mark.parametrize(
    ("preset", "changes", "format"),
    [
        ("W4A16", {}, "int4"),
        ("W4A16_ASYM", {}, "int4"),
        ("W4A16_ASYM", {"strategy": "channel", "group_size": None}, "int4"),
        ("W4A16_ASYM", {"strategy": "tensor", "group_size": None}, "int4"),
        ("W4A16_ASYM", {"num_bits": 8}, "int8"),
        ("W8A16", {}, "int8"),
        ("W8A8", {}, "int8"),
        ("W8A8", {"symmetric": False}, "int8"),
        ("FP8", {}, "e4m3"),
        ("FP8_DYNAMIC", {}, "e4m3"),
        ("FP8_BLOCK", {}, "e4m3"),
        ("NVFP4A16", {}, "nvfp4"),
        ("MXFP4A16", {}, "mxfp4"),
        ("MXFP8A16", {}, "mxfp8_e4m3"),
    ],
)
def test_against_compressed_tensors(preset, changes, format):
    pytest.importorskip("compressed_tensors")
    from checkpoint_writers import quantize_by_compressed_tensors
    from compressed_tensors.compressors import compress_module, decompress_module

    model = torch.nn.Sequential(layer := torch.nn.Linear(256, 140, bias=False))
    quantize_by_compressed_tensors(model, preset, changes)
    compress_module(layer)
    q = read(layer.state_dict(), "compressed-tensors")
    decompress_module(layer)
    assert q.format == format
    assert layer.weight.count_nonzero() > layer.weight.numel() / 2
    # It decodes NVFP4 in bf16.
    torch.testing.assert_close(q.dequantize(), layer.weight.float(), rtol=2**-7 if format == "nvfp4" else 0, atol=0)


def test_against_transformers():
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.finegrained_fp8 import Fp8Quantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    tensors, _ = gpt_oss(N, K, experts=(2,))
    wanted = convert_moe_packed_tensors(tensors["blocks"], tensors["scales"]).cpu()
    assert torch.equal(read(tensors, "gpt-oss").T.dequantize(), wanted.float())

    weight = torch.randn(256, 384) * torch.logspace(-3, 3, 6).view(2, 3).kron(torch.ones(128, 128))
    quantizer = SimpleNamespace(quantization_config=transformers.FineGrainedFP8Config())
    written = Fp8Quantize(quantizer).convert({"layer.weight": [weight]})
    q = read({key.removeprefix("layer."): x for key, x in written.items()}, "fp8")
    assert ((q.dequantize() - weight).abs() <= weight.abs() / 16 + q.scales.kron(torch.ones(128, 128)) / 512).all()
