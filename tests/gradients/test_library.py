"""The gradients of the library's kernels, in their usual types."""

import math

import numpy as np
import pytest
from attention.support import expected, in_pages, ints, qkv, with_rubbish
from gradients.pulling import assert_is_gradient, normal, passes, pulled_back
from machines import BF16, F16, F32, exact, in_turns, on_both_vendors, run

import tileroller as tr

rng = np.random.default_rng(3)


ATTENTION = {
    "causal": (qkv(1, 2, 150, 200, 64, dtype=BF16), {"causal": True}),
    "plain": (qkv(2, 1, 140, 130, 128, dtype=BF16), {}),
    "grouped heads, window and soft cap": (qkv(1, 4, 70, 90, 32, key_heads=2), {"window": 40, "softcap": 2.0}),
    "lengths": with_rubbish(qkv(3, 1, 40, 100, 32), [77, 0, 100]),
    "rows without keys": (qkv(1, 1, 40, 70, 16), {"mask": rng.random((40, 70)) < 0.02}),
    "sinks": (qkv(1, 2, 40, 70, 16, value_dim=24), {"sinks": np.array([1, -2], F32), "causal": True}),
    "pages": in_pages(qkv(2, 1, 20, 64, 16), [60, 7], 16),
    "packed": (qkv(1, 1, 20, 24, 16), {"query_ends": ints(7, 20), "key_ends": ints(15, 24), "causal": True}),
    "f32": (qkv(1, 1, 40, 50, 24, dtype=F32), {"causal": True}),
}


@in_turns(ATTENTION, each=1)
def test_attention(case, target):
    arrays, options = ATTENTION[case]
    given = normal(*arrays[0].shape[:3], arrays[2].shape[3], dtype=arrays[0].dtype)
    found = run(pulled_back, target, tr.attention, given, *arrays, **options)
    assert_is_gradient(found, lambda *own: expected(*own, **options).result, arrays, given)


def own_attention(q, k, v, seed):
    j, i = tr.arange(k.shape[-2]), tr.arange(q.shape[-2])[:, None]
    scores = tr.where(j <= i, tr.tanh(q @ k.T * 0.1) * 5, -math.inf)
    weights = tr.exp(scores - scores.max(axis=-1, keepdims=True))
    return tr.dropout(weights / weights.sum(axis=-1, keepdims=True), 0.1, seed).astype(v.dtype) @ v


@pytest.mark.parametrize("function", [tr.attention, tr.kernel(own_attention)], ids=["ours", "a user's"])
def test_attention_keeps_no_array_of_all_scores(function):
    q = tr.Tensor((1, 2, 2**15, 64), tr.bf16)
    kept, _, backward = passes(function, q, q, q, *[7] * (function is not tr.attention))
    assert sum(math.prod(x.shape) for x in kept) <= 2 * math.prod(q.shape)
    assert sum(backward.temporaries.values()) <= 8 * math.prod(q.shape)
    assert [len(x.problem.nest.inner_products) for x in backward.each] == [0, 2, 2]


@pytest.mark.parametrize("shape", [(), (2, 1, 1), (2**15,)], ids=["all", "each head", "each key"])
def test_a_learned_factor_of_the_scores_needs_no_array_of_them(shape):
    def attend(q, k, v, factor):
        return tr.softmax(q @ k.T * factor).astype(v.dtype) @ v

    q = tr.Tensor((1, 2, 2**15, 64), tr.bf16)
    _, _, backward = passes(tr.kernel(attend), q, q, q, tr.Tensor(shape, tr.f32))
    assert sum(backward.temporaries.values()) <= 8 * math.prod(q.shape)


@on_both_vendors
def test_dropout_keeps_no_mask_and_draws_the_same_again(target):
    dropout, x = tr.kernel(lambda x, seed: tr.dropout(x, 0.5, seed)), np.ones((9, 40), F32)
    assert passes(dropout, tr.Tensor(x.shape, tr.f32), 7)[0] == []
    assert np.array_equal(*run(pulled_back, target, dropout, x, x, 7), run(dropout, target, x, 7))


@on_both_vendors
@pytest.mark.parametrize("ends", [(30, 30, 71, 90), (0, 0, 100, 100)])
def test_grouped_products(target, ends):
    bounds, ends = list(zip((0, *ends), ends, strict=False)), ints(*ends)

    def by_rows(a, b):
        return np.concatenate([*(a[i:j] @ own for (i, j), own in zip(bounds, b, strict=True)), 0 * a[ends[-1] :, :16]])

    def by_depth(a, b):
        return np.stack([a[:, i:j] @ b[i:j] for i, j in bounds])

    for reference, arrays in (
        (by_rows, (normal(100, 24), normal(4, 24, 16))),
        (by_depth, (normal(100, 24).T, normal(100, 16))),
    ):
        given = normal(*reference(*map(exact, arrays)).shape)
        assert_is_gradient(run(pulled_back, target, tr.grouped_matmul, given, *arrays, ends), reference, arrays, given)


@on_both_vendors
def test_a_layer_of_experts(target):
    experts = rng.integers(-1, 4, (20, 2)).astype(np.int32)
    arrays = normal(20, 16), normal(4, 32, 16) / BF16(4), normal(4, 16, 16) / BF16(4), normal(20, 2), normal(4, 16)

    def reference(x, gate_up, down, weights, bias):
        gate, up = np.split(np.einsum("th,tkih->tki", x, gate_up[experts]), 2, -1)
        each = np.einsum("tki,tkhi->tkh", gate / (1 + np.exp(-gate)) * up, down[experts]) + bias[experts]
        return (each * (weights * (experts >= 0))[..., None]).sum(1)

    def layer(x, gate_up, down, weights, bias, experts):
        return tr.moe(x, gate_up, down, experts, weights, down_bias=bias)

    given = normal(20, 16)
    assert_is_gradient(run(pulled_back, target, layer, given, *arrays, experts), reference, arrays, given, roundings=8)


@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: x.astype(tr.e4m3),
        lambda x: tr.stochastic_round(x, tr.bf16, 3),
        lambda x: tr.quantize(x, "mxfp4"),
        lambda x: tr.quantize(x, "int4", block=32, zero_points=True),
        lambda x: tr.quantize(x, "nvfp4"),
    ],
)
def test_a_rounding_passes_its_gradient_straight_through(rounded):
    x, given = normal(4, 64, dtype=F32), normal(4, 64, dtype=F32)
    (found,) = pulled_back(lambda x: rounded(x).astype(tr.f32), given, x, target="gfx950")
    np.testing.assert_allclose(found, given, rtol=1e-6)


def test_an_f16_beside_mx_weights_keeps_its_bits():
    q, x, given = tr.quantize(normal(32, 64), "mxfp4"), normal(8, 64, dtype=F16), normal(8, 32, dtype=F16)
    (found,) = pulled_back(tr.matmul, given, x, q.T, target="gfx950")
    np.testing.assert_allclose(found, exact(given) @ q.dequantize(), rtol=2.0**-10, atol=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [(np.ones((3, 2), F32), r"its result has shape \(2, 3\)"), ((np.ones((2, 3), F32),), "one gradient, and no tuple")],
)
def test_a_gradient_that_does_not_fit_is_refused(given, message):
    _, pullback = tr.vjp(lambda x: x * x, np.ones((2, 3), F32))
    with pytest.raises(tr.Error, match=message):
        pullback(given)


def test_what_is_no_array_of_floats_has_no_gradient():
    x, rows = np.ones((4, 3), F32), ints(1, 1)
    _, pullback = tr.vjp(lambda x, rows, factor: (x[rows] * factor).sum(), x, rows, 2.5)
    found, *others = pullback(1.0)
    assert others == [None, None] and found.tolist() == [[0] * 3, [5] * 3, [0] * 3, [0] * 3]


def test_a_few_keys_under_a_loaded_mask():
    """If the terms of absent rows were constants, ptxas would serialise the products at every tile."""

    def of_values(k, q, mask, centres, given):
        return tr.exp(tr.where(mask.T, k @ q.T, -math.inf) - centres).astype(tr.bf16) @ given

    x = tr.Tensor((2, 7, 16), tr.bf16)
    k = tr.kernel(of_values).compile(x, x, tr.Tensor((7, 7), bool), tr.Tensor((2, 1, 7), tr.f32), x, target="sm_90a")
    assert k.report.launches == 1


def test_a_pullback_is_of_the_arguments_as_they_were():
    x = np.arange(4, dtype=np.float32)
    _, pullback = tr.vjp(lambda x: x * x, x)
    x[...] = 7
    assert pullback(np.ones_like(x))[0].tolist() == [0, 2, 4, 6]
