"""Formulas on which tracing or the partition has stumbled."""

import numpy as np
import pytest
from machines import assert_same, exact, integers, on_both_vendors, run
from random_programs.reference import NUMPY, Array

import tileroller as tr
from tileroller.api.kernel import signature_of

# A function of the module and the arrays, and their shapes. A list is an array of indices.
FORMULAS = {
    "a vector times its reduction, then a product": (lambda xp, v, w: (v * v.min()) @ w, [(17,), (17, 17)]),
    "a product with a reshaped empty array": (lambda xp, x, y: x @ y.reshape(-1, 8) + 1, [(5, 0), (3, 0)]),
    "an empty slice at the end of an array": (lambda xp, x: x + x[3:3].sum() + xp.cumsum(x[:, 2:2], 1).sum(), [(3, 4)]),
    "a slice that has length 1, broadcast": (lambda xp, x: x + x[:, 2:] * x[::3], [(3, 3)]),
    "the same in a batch of products": (lambda xp, x: x[1:] @ x + xp.einsum("bij,bjk->bik", x, x[::2]), [(2, 3, 3)]),
    "the same among indices": (
        lambda xp, x, at: x[at[1:], at] + xp.take_along_axis(x[2:], at[:, None], 1),
        [(3, 3), [2, 1]],
    ),
    "a conversion that undoes another": (
        lambda xp, x: x.argmin(0).astype(np.int32),
        [(2, 3)],
    ),
    "a running sum along an axis that turns out to have size 1": (
        lambda xp, x, y: xp.cumsum(x, axis=1) + y,
        [(3, 1), (3, 4)],
    ),
    "a condition on a product that all terms share": (lambda xp, x, y: ((x @ x > 0) * (y > 0)).sum() < 2, [(4,), (5,)]),
    "a chain whose operands are not zero past their depth": (
        lambda xp, q, k, v: ((q + 1) @ (k + 1).T) @ v,
        [(5, 3), (7, 3), (7, 4)],
    ),
    "a product that is added at repeated rows": (
        lambda xp, x, v, at: x.at[at].add(v @ x),
        [(4, 2), (4,), [1, 1]],
    ),
}


@on_both_vendors
@pytest.mark.parametrize("name", FORMULAS)
def test_formulas(target, name):
    (body, shapes), rng = FORMULAS[name], np.random.default_rng(35)
    arrays = [np.array(given) if isinstance(given, list) else integers(rng, given) for given in shapes]
    wanted = body(NUMPY, *((x if x.dtype.kind == "i" else exact(x)).view(Array) for x in arrays))
    assert_same(run(tr.kernel(lambda *x: body(tr, *x)), target, *arrays), wanted)


@on_both_vendors
@pytest.mark.parametrize(
    "body",
    [
        lambda xp, w, q: w @ w + q,
        lambda xp, w, q: w @ w + q.T,
        lambda xp, w, q: (w @ w) * q.max(1, keepdims=True),
        lambda xp, w, q: xp.cumsum(q.T, -1) + q.sum(0),
    ],
)
def test_packed_elements_where_lanes_hold_no_whole_bytes(target, body):
    w = np.random.default_rng(36).integers(-2, 3, (64, 64)).astype(np.float16)
    kernel, q = tr.kernel(lambda w, q: body(tr, w, q)), tr.quantize(w, "mxfp4")
    assert_same(run(kernel, target, w, q), body(np, exact(w), exact(w)))


@on_both_vendors
@pytest.mark.parametrize("format", ["mxfp8_e5m2", "mxfp6_e3m2"])
@pytest.mark.parametrize("body", [lambda x: x + 1, lambda x: x - x.max()])
def test_quantizing_a_vector_of_one_block(target, format, body):
    def parts(x):
        return (q := tr.quantize(body(x), format)).data, q.scales

    x = np.arange(32, dtype=np.float32)
    wanted = tr.quantize(body(x), format)
    for got, part in zip(run(tr.kernel(parts), target, x), (wanted.data, wanted.scales), strict=True):
        assert_same(got, part)


@on_both_vendors
def test_six_bit_elements_beside_a_product(target):
    def vector(x, q):
        return tr.quantize(x @ q, "mxfp6_e2m3")

    def twice(q):
        again = tr.quantize(tr.quantize(q.T, "mxfp6_e2m3")[...], "mxfp6_e2m3")[...]
        return again @ again

    w = np.random.default_rng(37).integers(-1, 2, (64, 64)).astype(np.float32)
    q = tr.quantize(w, "mxfp6_e2m3")
    assert_same(run(tr.kernel(lambda x, q: vector(x, q).data), target, w[0], q), tr.quantize(w[0] @ w, q.format).data)
    assert_same(run(tr.kernel(twice), target, q), w.T @ w.T)


@on_both_vendors
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_sum_with_one_term_needs_no_loop(dtype, target):
    @tr.kernel
    def picked(x, places, values):
        return x * tr.where(tr.arange(x.shape[1]) == places[:, None], values[:, None], 0).sum(-1, keepdims=True)

    places = np.array([0, 39, 40, -1, 7, np.iinfo(dtype).min + 7], dtype)
    arguments = np.ones((6, 40), np.float32), places, np.array([1, 2, np.nan, 4, 5, 6], np.float32)
    assert (run(picked, target, *arguments) == np.array([1, 2, 0, 0, 5, 0])[:, None]).all()
    assert not signature_of(picked, arguments, {}).launches().each[0].problem.nest.reduces_rows
