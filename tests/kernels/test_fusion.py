from math import erf

import ml_dtypes
import numpy as np
import pytest
from formulas import projected, rope_by_halves, rope_interleaved
from machines import (
    BF16,
    F16,
    F32,
    Padded,
    assert_same,
    everywhere,
    exact,
    in_turns,
    integers,
    on_both_vendors,
    on_hopper,
    on_targets,
    run,
)

import tileroller as tr
from tileroller.api.kernel import signature_of

rng = np.random.default_rng(7)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu(x):
    return x * (1 + np.vectorize(erf)(x / 2**0.5)) / 2


# The function, its float64 meaning, and the relative and absolute error allowed.
FUNCTIONS = {
    "exp": (tr.exp, np.exp, 1e-5, 2e-38),
    "log": (tr.log, np.log, 4e-7, 0),
    "sqrt": (tr.sqrt, np.sqrt, 2e-7, 0),
    "tanh": (tr.tanh, np.tanh, 5e-7, 0),
    "sigmoid": (tr.sigmoid, sigmoid, 1e-5, 2e-38),
    "silu": (tr.silu, lambda x: x * sigmoid(x), 1e-5, 2e-36),
    "gelu": (tr.gelu, lambda x: np.where(x == -np.inf, 0, gelu(x)), 2e-7, 2e-7),
    "gelu by tanh": (
        lambda x: tr.gelu(x, "tanh"),
        lambda x: x * sigmoid((8 / np.pi) ** 0.5 * (x + 0.044715 * x**3)),
        3e-7,
        1e-7,
    ),
}


@everywhere
@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy(target, name):
    function, meaning, relative, absolute = FUNCTIONS[name]
    specials = [0, -0.0, 1, np.inf, -np.inf, np.nan, 1e-42, -1e-42, 3e38, -3e38, 1 + 2e-7, 1 - 2e-7]
    x = np.r_[specials, np.linspace(-9, 9, 1500), rng.choice([-1, 1], 1500) * 2 ** rng.uniform(-140, 20, 1500)].astype(
        F32
    )
    with np.errstate(all="ignore"):
        wanted = meaning(exact(x)).astype(F32)
    np.testing.assert_allclose(run(tr.kernel(lambda x: function(x)), target, x), wanted, relative, absolute)


EXACT = {
    "division": lambda m, x, y: x / y,
    "reciprocal and powers": lambda m, x, y: 2 / x - y**2,
    "extremes": lambda m, x, y: m.minimum(x, y) + 8 * m.maximum(y, x),
    "clip": lambda m, x, y: m.clip(x, -1, 0.5) + m.clip(y, None, 1) + m.abs(x) - abs(y),
    "comparisons": lambda m, x, y: (
        (x < y) * 1 + (x <= y) * 2 + (x == y) * 4 + (x != y) * 8 + (x > 0) * 16 + (y <= 1) * 32
    ),
    "logic": lambda m, x, y: ((x > 0) & (y > 0)) | ~((x < y) ^ (y < 1)),
    "where": lambda m, x, y: m.where(x > y, x, -y) + m.where(y, 1, 2.5),
    "numpy scalars": lambda m, x, y: np.float32(2) * x + (np.float32(0) < y),
}


@everywhere
@pytest.mark.parametrize("dtype", [F32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_exact_functions_follow_numpy(target, dtype, name):
    x, y = np.meshgrid(*[np.array([-3, -1, 0, 0.5, 1, 3, np.inf, -np.inf, np.nan], dtype)] * 2)
    with np.errstate(all="ignore"):
        wanted = EXACT[name](np, x, y)
    got = run(tr.kernel(lambda x, y: EXACT[name](tr, x, y)), target, x, y)
    assert (got.dtype == bool) == (wanted.dtype == bool)
    assert_same(got, wanted)


@everywhere
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_integer_functions(target, dtype):
    limits = np.iinfo(dtype)
    x, y = rng.integers(limits.min, limits.max, (2, 333), dtype, endpoint=True)

    def body(m, x, y):
        return m.where(x < y, x * y, ~x & y) - m.maximum(x, y) + (abs(x) ^ 5), x.astype(F32), x >= y

    for got, wanted in zip(run(tr.kernel(lambda x, y: body(tr, x, y)), target, x, y), body(np, x, y), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@on_both_vendors
def test_masks_and_saturating_conversions(target):
    x, mask = np.linspace(-300, 300, 77, dtype=F32), rng.random(77) < 0.5
    got = run(tr.kernel(lambda x, mask: tr.where(mask, x, 0).astype(tr.i8)), target, x, mask)
    assert_same(got, np.clip(np.where(mask, x, 0), -128, 127))


@everywhere
@pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"])
@pytest.mark.filterwarnings("ignore:invalid value")  # for signalling NaNs
def test_every_fp8_code(target, name):
    dtype = getattr(ml_dtypes, f"float8_{name}")
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    assert_same(run(tr.kernel(lambda x: x.astype(tr.f32)), target, codes), exact(codes))
    finite = np.sort(exact(codes)[np.isfinite(exact(codes))])
    ties = ((finite[1:] + finite[:-1]) / 2).astype(F32)[1:]  # releases of ml_dtypes differ on E8M0's first
    x = np.r_[
        finite, ties, np.nextafter(ties, F32(0)), np.nextafter(ties, F32(np.inf)), np.inf, -np.inf, np.nan
    ].astype(F32)
    assert_same(run(tr.kernel(lambda x: x.astype(dtype)), target, x), np.clip(x, -finite[-1], finite[-1]))


@everywhere
def test_rows_columns_and_scalars_broadcast_into_several_results(target):
    a, b = integers(rng, (2, 70, 40), F16), integers(rng, (40, 88), F16)
    row, column, scale, each = (integers(rng, shape) for shape in ((88,), (70, 1), (1,), (2, 1, 1)))

    def body(m, a, b, row, column, scale, each):
        y = a @ b * scale + row
        return m.maximum(y, 0) * column, (y + each).astype(F16), y > 0

    results = run(tr.kernel(lambda *x: body(tr, *x)), target, a, b, row, column, scale, each)
    for got, wanted in zip(results, body(np, exact(a), exact(b), row, column, scale, each), strict=True):
        assert_same(got, wanted)


@everywhere
@pytest.mark.parametrize("stream_k", ["none", "standard"])
def test_two_products_feed_one_epilogue(target, stream_k):
    x, w1, w2 = integers(rng, (72, 136), BF16), integers(rng, (80, 136), BF16), integers(rng, (80, 136), BF16)
    swiglu = tr.kernel(lambda x, w1, w2: (tr.silu(x @ w1.T / 16) * (x @ w2.T)).astype(tr.f32))
    gate = exact(x) @ exact(w1).T / 16
    got = run(swiglu, target, x, w1, w2, schedule=tr.Schedule(stream_k=stream_k, workgroups=5))
    np.testing.assert_allclose(got, gate * sigmoid(gate) * (exact(x) @ exact(w2).T), 2e-6)


@on_both_vendors
def test_products_of_different_depths(target):
    a, b, c, d = (integers(rng, shape, F16) for shape in ((40, 136), (136, 48), (40, 16), (16, 48)))
    got = run(tr.kernel(lambda a, b, c, d: tr.relu(a @ b) + c @ d), target, a, b, c, d)
    assert_same(got, np.maximum(exact(a) @ exact(b), 0) + exact(c) @ exact(d))


@on_both_vendors
def test_an_array_of_no_dimensions_is_a_scalar(target):
    got = run(tr.kernel(lambda x, s: x * s), target, np.ones(9, F16), np.array(3, F32))
    assert got.dtype == F16
    assert_same(got, np.full(9, 3))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x & x, "conditions or integers"),
        (lambda x: tr.gelu(x, "fast"), "'none' or 'tanh'"),
        (lambda x: tr.dropout(x, 1.5, 0), "from 0 to 1"),
        (lambda x: tr.dropout(x, 0.5, 0.5), "give an integer"),
        (lambda x: tr.stochastic_round(x, tr.f32, 0), "16 bits or fewer"),
    ],
)
def test_refusals_point_at_the_line(body, message):
    with pytest.raises(tr.Error, match=f"(?s){message}.*test_fusion.py:"):
        tr.kernel(body)(np.ones((8, 8), F32))


def test_functions_need_a_kernel():
    with pytest.raises(tr.Error, match="only inside"):
        tr.relu(np.ones(3))


@on_hopper
@pytest.mark.parametrize("rope", [rope_by_halves, rope_interleaved])
def test_rope_after_one_row_by_a_quantised_weight(rope, target):
    """The best schedules all have Stream-K, which cannot exchange the results."""
    x, w, cos, sin = (integers(rng, shape, BF16) for shape in ((1, 4096), (256, 4096), (1, 64), (1, 64)))
    w, out = tr.quantize(w, "mxfp4"), Padded.result((1, 2, 128), F32)
    run(tr.kernel(lambda *own: projected(rope)(tr, *own)), target, x, w, cos, sin, out=out)
    assert_same(out, projected(rope)(np, exact(x), w.dequantize(), exact(cos), exact(sin)))


@on_targets("gfx1201", "gfx1250")
@pytest.mark.parametrize("format", ["mxfp4", "int4", "e4m3"])
def test_a_fold_over_each_head_after_a_quantised_product(format, target):
    def centred(x, w):
        heads = (x @ w.T).reshape(x.shape[0], -1, 128)
        return heads - heads.max(axis=-1, keepdims=True)

    options = {"block": (128, 128)} if format == "e4m3" else {}
    x, w = integers(rng, (3, 256), BF16), tr.quantize(integers(rng, (256, 256), BF16), format, **options)
    assert len(signature_of(tr.kernel(centred), (x, w), {}).launches().main.fusion.nest.products) == 1
    run(tr.kernel(centred), target, x, w, out=(out := Padded.result((3, 2, 128), F32)))
    np.testing.assert_allclose(out.view, centred(exact(x), w.dequantize()), atol=1)


@on_hopper
@pytest.mark.parametrize("rows", [3, 34, 191, 193])
def test_an_unaligned_transposed_operand_of_either_side(rows, target):
    """A thin one is transposed by its aligning copy."""
    thin, other = integers(rng, (136, rows), BF16), integers(rng, (136, 72), BF16)
    for a, b in ((thin, other), (other, thin)):
        got = run(tr.kernel(lambda a, b: (a.T @ b).astype(tr.f32)), target, a, b)
        assert_same(got, exact(a).T @ exact(b))


def below_the_diagonal(xp, a, b):
    step, row, column = (xp.arange(size) for size in (3, 136, 80))
    return xp.where(100 * step[:, None, None] + column <= row[:, None], a @ b, 0).sum(1)


OVER_A_BATCH = {
    "sum": lambda xp, a, b: xp.maximum(a @ b, 0).sum(1),
    "max": lambda xp, a, b: (a @ b).max(1) * 2,
    "two products": lambda xp, a, b: ((a @ b) * (a[..., :8] @ b[..., :8, :])).sum(0),
    "masked": below_the_diagonal,
}


@in_turns(OVER_A_BATCH)
def test_products_are_reduced_over_their_batch_in_one_launch(case, target):
    a, b = integers(rng, (2, 3, 136, 72), BF16), integers(rng, (2, 3, 72, 80), BF16)
    kernel = tr.kernel(lambda a, b: OVER_A_BATCH[case](tr, a, b).astype(tr.f32))
    got = run(kernel, target, a, b, schedule=tr.Schedule(launches=1))
    assert_same(got, OVER_A_BATCH[case](np, exact(a), exact(b)))


@on_both_vendors
@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a @ b).max(0) + (a @ b).sum(0),
        lambda a, b: (a @ b).sum(0) + (a @ b).sum(0).T,
        lambda a, b: (a @ b).sum(0) + a[0] @ b[1],
        lambda a, b: (a @ b - (a @ b).max(-1, keepdims=True)).sum(0).max(-1),
        lambda a, b: (a @ b @ b).sum(0),
        lambda a, b: (y := a @ b).sum(0) + y[1],
        lambda a, b: (y := a @ b) - y.max(0),
    ],
)
def test_other_sums_beside_one_over_a_batch(formula, target):
    a, b = integers(rng, (2, 3, 40, 40), BF16, largest=1)
    got = run(tr.kernel(lambda a, b: formula(a, b).astype(tr.f32)), target, a, b)
    assert_same(got, formula(exact(a), exact(b)))


@on_both_vendors
def test_a_product_is_computed_once_for_two_orders_of_its_dimensions(target):
    def twice(a, b):
        return (product := (a @ b).astype(tr.f32)), tr.relu(product).swapaxes(1, 2)

    a, b = integers(rng, (2, 3, 40, 24), BF16), integers(rng, (2, 3, 24, 16), BF16)
    plain, swapped = run(tr.kernel(twice), target, a, b, schedule=tr.Schedule(launches=1))
    assert_same(plain, exact(a) @ exact(b))
    assert_same(swapped, np.maximum(plain, 0).swapaxes(1, 2))


def test_sums_of_columns_meet_with_few_bank_conflicts():
    x = integers(rng, (128, 64), BF16)
    kernel = tr.kernel(lambda x: x.astype(tr.f32).sum(0)).compile(x, target="gfx950")
    assert kernel.statistics(x).lds_bank_conflicts <= 8


@on_both_vendors
@pytest.mark.parametrize("batch", [0, 3])
def test_a_sum_over_any_batch_is_added_in_place(batch, target):
    a, b, c = integers(rng, (batch, 16, 8), F16), integers(rng, (batch, 8, 16), F16), integers(rng, (16, 16))
    kernel = tr.kernel(lambda a, b, c: c + tr.relu(a @ b).sum(0) + 1)
    got = run(lambda a, b, c, target: kernel(a, b, c, out=c, target=target), target, a, b, c.copy())
    assert_same(got, c + np.maximum(exact(a) @ exact(b), 0).sum(0) + 1)


def test_a_reduction_over_a_batch_is_not_repeated_for_each_matrix():
    a = tr.Tensor((20, 4096, 64), tr.bf16)
    launches = signature_of(tr.kernel(lambda a, b: (y := a @ b, y.max(0))), (a, a.T), {}).launches()
    assert [len(x.fusion.nest.batch_axes) for x in launches.each] == [1, 1]


@everywhere
@pytest.mark.parametrize(("dtype", "depth"), [(F16, 8), (F16, 16), (F32, 8)])
def test_two_inner_products_read_one_transposed_operand(dtype, depth, target):
    a, g, b = (integers(rng, shape, dtype, largest=1) for shape in ((40, depth), (40, depth), (depth, 24)))
    got = run(tr.kernel(lambda a, g, b: ((tr.relu(a @ b) * (g @ b)) @ b.T).astype(tr.f32)), target, a, g, b)
    assert_same(got, (np.maximum(exact(a) @ exact(b), 0) * (exact(g) @ exact(b))) @ exact(b).T)


def test_a_deep_product_is_stored_and_not_computed_twice():
    x = tr.Tensor((8192, 1024), tr.bf16)
    launches = signature_of(
        tr.kernel(lambda x, w: (y := x @ w) - y.mean(0) - y.mean(1)[:, None]), (x, x.T), {}
    ).launches()
    assert sum(len(each.fusion.nest.products) for each in launches.each) == 1
