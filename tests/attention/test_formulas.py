"""Attention as users write it. It never needs an array of queries × keys."""

import math

import numpy as np
import pytest
from attention.support import in_turns
from formulas import Formula, rms_norm
from machines import BF16, F16, exact, on_both_vendors, run

import tileroller as tr


def causal(xp, q, k, v):
    is_seen = xp.arange(k.shape[-2]) <= xp.arange(q.shape[-2])[:, None]
    return xp.softmax(xp.where(is_seen, q @ k.mT * q.shape[-1] ** -0.5, -math.inf)) @ v


def by_einsum(xp, q, k, v):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    scores = xp.einsum("bqhd,bkhd->bhqk", q, k) / 8
    weights = xp.exp(scores - scores.max(axis=-1, keepdims=True))
    return xp.einsum("bhqk,bkhd->bqhd", weights / weights.sum(axis=-1, keepdims=True), v)


def with_heads_joined(xp, q, k, v):
    return causal(xp, q, k, v).swapaxes(1, 2).reshape(q.shape[0] * q.shape[2], -1)


def with_statistics(xp, q, k, v):
    scores = q @ k.mT / 8
    return xp.softmax(scores) @ v, xp.logsumexp(scores, axis=-1), scores.max(axis=-1)


def with_projections(xp, x, *weights):
    q, k, v = ((x @ w / 16).reshape(*x.shape[:2], -1, 16).swapaxes(1, 2) for w in weights)
    return causal(xp, q, k, v).swapaxes(1, 2).reshape(x.shape)


def with_a_norm_after(xp, q, k, v):
    return rms_norm(xp, causal(xp, q, k, v), 0.5)


LENGTH = 150
QKV = ((1, 2, LENGTH, 16),) * 3
FORMULAS = {
    "with heads joined": Formula(with_heads_joined, QKV, 1, F16),
    "by einsum, spelled out": Formula(by_einsum, QKV, 1, F16),
    "with statistics": Formula(with_statistics, QKV, 1, F16),
    "with projections": Formula(with_projections, ((1, LENGTH, 32), *[(32, 32)] * 3), 2, F16),
    "with a norm after": Formula(with_a_norm_after, QKV, 2, F16),
}


@in_turns(FORMULAS)
def test_agrees_with_numpy(name, target):
    formula = FORMULAS[name]
    formula.check(run(formula.kernel(), target, *(arrays := formula.arrays())), arrays)


@pytest.mark.parametrize("name", FORMULAS)
def test_temporaries_grow_with_the_length(name):
    formula, length = FORMULAS[name], 2**17
    arrays = [tr.Tensor(tuple(length if x == LENGTH else x for x in shape), tr.f16) for shape in formula.arguments]
    report = formula.kernel().compile(*arrays, target="gfx950").report
    assert report.launches == formula.launches and report.temporary_bytes <= 3 * 32 * length * 2


@on_both_vendors
@pytest.mark.parametrize("case", ["sum", "product", "chain", "chain with a mask of keys", "chain with a mask of rows"])
def test_a_where_around_a_softmax_hides_the_nan_of_a_row_without_keys(case, target):
    generator = np.random.default_rng(3)
    q, k, v = (generator.normal(size=(2, 70, 16)).astype(BF16) for _ in range(3))
    seen = generator.random((2, 1 if "keys" in case else 70, 1 if "rows" in case else 70)) < 0.7
    seen[1, 0] = False

    def formula(xp, softmax, q, k, v, seen):
        scores = q @ k.mT if "chain" in case else q[..., :1] + k[..., :1].mT
        weights = xp.where(seen, softmax(xp.where(seen, scores, -math.inf)), 0)
        return weights.sum(-1) if case == "sum" else weights.astype(v.dtype) @ v

    with np.errstate(invalid="ignore"):
        wanted = formula(np, lambda s: np.exp(s) / np.exp(s).sum(-1, keepdims=True), *map(exact, (q, k, v)), seen)
    found = run(tr.kernel(lambda *arrays: formula(tr, tr.softmax, *arrays)), target, q, k, v, seen)
    assert not found[1, 0].any()
    np.testing.assert_allclose(exact(found), wanted, atol=0.03)
