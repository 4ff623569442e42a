"""A `Quantized` of PyTorch's tensors, with all the arrays that one can have."""

import numpy as np
import pytest
from machines import F16, F32
from quantized import example

import tileroller as tr

torch = pytest.importorskip("torch")
rng = np.random.default_rng(3)
KINDS = {
    "int4": {"block": 32, "scales": F16, "zeros": True, "order": True},
    "nvfp4": {"outer": True},
    "e4m3": {"block": (8, 32), "scales": F32},
}


def weight(format, device, shape=(16, 64), **changes):
    def moved(array):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).to(device).view(getattr(torch, array.dtype.name))

    q, values = example(rng, format, shape, **KINDS[format] | changes)
    return q.with_arrays(moved), torch.tensor(values, dtype=torch.float32, device=device)


@pytest.mark.parametrize("format", KINDS)
def test_every_array_goes_through_a_graph_and_its_gradient(compiled, tensor, device, format):
    (q, values), x = weight(format, device), tensor(8, 64, grad=True)
    product, dense = compiled(lambda x, q: (tr.matmul(x, q.T), q.dequantize()))(x, q)
    assert torch.equal(dense, values)
    assert torch.equal(product, x @ values.T)
    assert torch.equal(torch.autograd.grad(product.sum(), x)[0], values.sum(0).expand(8, 64))


def test_a_graph_follows_sizes_blocks_and_parts(compiled, tensor, device):
    run = compiled(lambda x, q: tr.matmul(x, q.T) + 1, dynamic=True)
    for rows, depth, changes in (16, 64, {}), (24, 96, {}), (24, 128, {"block": 64}), (24, 128, {"zeros": False}):
        (q, values), x = weight("int4", device, (rows, depth), order=False, **changes), tensor(8, depth)
        assert torch.equal(run(x, q), x @ values.T + 1)


def test_a_graph_returns_every_array(compiled, tensor):
    kernel, x = tr.kernel(lambda x: (tr.quantize(x, "int4", block=32, zero_points=True), -x)), tensor(8, 64)
    wanted = tr.quantize(x.cpu().numpy(), "int4", block=32, zero_points=True)

    def both(x):
        return *kernel(x), tr.quantize(x, "int4", block=32, zero_points=True)

    inside, negated, outside = compiled(both, fullgraph=False)(x)
    assert torch.equal(negated, -x)
    for q in (inside, outside):
        assert q.block == 32
        np.testing.assert_equal(q.with_arrays(lambda part: part.cpu().numpy()).arrays(), wanted.arrays())


def test_an_outer_scale_can_have_no_gradient(tensor, device):
    q, _ = weight("nvfp4", device)
    q.outer_scale.requires_grad_()
    with pytest.raises(tr.Error, match="cannot have; detach them"):
        tr.matmul(tensor(8, 64), q.T)


@pytest.mark.parametrize(("format", "scales"), [("mxfp4", "float8_e8m0fnu"), ("nvfp4", "float8_e4m3fn")])
def test_pytorchs_own_narrow_types(compiled, tensor, format, scales):
    q, x = tr.quantize(tensor(16, 64) * 3, format), tensor(8, 64, dtype=torch.bfloat16)
    pairs = q.data.view(torch.float4_e2m1fn_x2)
    typed = tr.Quantized(pairs, q.scales.view(getattr(torch, scales)), format)
    wanted = x.float() @ tr.Quantized(q.data, q.scales, format).dequantize().T
    assert torch.equal(compiled(lambda x, q: tr.matmul(x, q.T, out_dtype=tr.f32))(x, typed), wanted)
    for target in ("gfx950", "sm_90a"):
        assert torch.equal(tr.matmul(x, typed.relayout(target).T, out_dtype=tr.f32), wanted)
    with pytest.raises(tr.Error, match="int4 has codes of i4"):
        tr.Quantized(pairs, x[:1, :1], "int4")
