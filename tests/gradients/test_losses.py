"""`linear_cross_entropy`, and the transient products that it is made of."""

import math

import numpy as np
import pytest
from gradients.pulling import assert_is_gradient, normal, passes, pulled_back
from machines import BF16, F32, exact, in_turns, on_both_vendors, run

import tileroller as tr

rng = np.random.default_rng(5)


def losses(x, w, targets, ignored=-100):
    logits = exact(x) @ exact(w).T
    own = np.take_along_axis(logits, np.where(targets == ignored, 0, targets)[..., None], -1)[..., 0]
    return np.where(targets == ignored, 0, np.logaddexp.reduce(logits, -1) - own)


SHAPES = {"small": ((2, 9), 24, 50, F32), "strips of words": ((20,), 520, 600, BF16)}


@in_turns(SHAPES, each=1)
def test_losses_and_their_gradients(case, target):
    rows, hidden, words, dtype = SHAPES[case]
    x, w = normal(*rows, hidden, dtype=dtype), normal(words, hidden, dtype=dtype) / dtype(8)
    targets, given = rng.integers(0, words, rows), normal(*rows, dtype=F32)
    targets.flat[:3] = -100, 0, words - 1
    found = run(tr.linear_cross_entropy, target, x, w, targets)
    assert found.dtype == F32
    np.testing.assert_allclose(found, losses(x, w, targets), rtol=1e-4, atol=1e-5)
    gradients = run(pulled_back, target, tr.linear_cross_entropy, given, x, w, targets)
    assert_is_gradient(gradients, lambda x, w: losses(x, w, targets), (x, w), given)


@pytest.mark.parametrize("words", [1024, 1001])
def test_few_rows_share_out_the_words(words, monkeypatch):
    monkeypatch.setattr("tileroller.plan.partition.costs._WEIGHTS_IN_A_WORKGROUP", 1001 * 16)
    x, w, targets = normal(5, 16, dtype=BF16), normal(words, 16, dtype=BF16), np.array([0, -100, words - 1, 256, 77])
    kernel = tr.kernel(lambda *arrays: tr.linear_cross_entropy(*arrays))
    assert kernel.compile(x, w, targets, target="sm_90a").report.cuts[0].startswith("split a reduction")
    for target in ("sm_90a", "gfx942"):
        np.testing.assert_allclose(kernel(x, w, targets, target=target), losses(x, w, targets), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rows", [(8192,), (4, 1024), (2500,), (600,), (3,)])
def test_the_logits_are_never_all_held(rows):
    words = 128256
    arguments = tr.Tensor((*rows, 4096), tr.bf16), tr.Tensor((words, 4096), tr.bf16), tr.Tensor(rows, tr.i64)
    kept, forward, backward = passes(tr.linear_cross_entropy, *arguments)
    assert sum(math.prod(x.shape) for x in kept) <= 4 * math.prod(rows)
    for launches in (forward, backward):
        assert sum(launches.temporaries.values()) <= 2 * math.prod(rows) * words / 3.5


@on_both_vendors
def test_another_index_can_be_ignored(target):
    x, w, targets = normal(5, 16), normal(9, 16), np.array([1, 3, 3, 0, 8], np.int32)
    found = run(tr.linear_cross_entropy, target, x, w, targets, ignore_index=3)
    np.testing.assert_allclose(found, losses(x, w, targets, 3), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "targets", "message"),
    [
        (((2, 8), (5, 8)), [0, 5], "a target must be a row of w"),
        (((2, 8), (5, 8)), [-1, 0], "a target must be a row of w"),
        (((2, 8), (8, 5)), [0, 1], r"give w as \[words, hidden\]"),
        (((3, 8), (5, 8)), [0, 1], "one integer for each row"),
        (((2, 8), (5, 8)), [0.0, 1.0], "one integer for each row"),
    ],
)
def test_what_does_not_fit_is_refused(shapes, targets, message):
    with pytest.raises(tr.Error, match=message):
        tr.linear_cross_entropy(*(normal(*shape) for shape in shapes), np.array(targets), target="gfx942")


@tr.kernel
def used_twice(x, w, u, v):
    """The first product sums over the columns, and the second over the rows."""
    large = tr.tanh(tr.transient(x @ w)).astype(x.dtype)
    return large @ u, large.T @ v


@in_turns({"rows": (520, 24), "columns": (24, 520)}, each=1)
def test_a_transient_product_is_stored_in_strips(case, target):
    rows, columns = (520, 24) if case == "rows" else (24, 520)
    x, w, u, v = normal(rows, 1056), normal(1056, columns) / BF16(32), normal(columns, 8), normal(rows, 8)
    assert "a strip at a time" in str(used_twice.compile(x, w, u, v, target="gfx942").report)
    large = exact(np.tanh(exact(x) @ exact(w)).astype(BF16))
    for found, wanted in zip(run(used_twice, target, x, w, u, v), (large @ exact(u), large.T @ exact(v)), strict=True):
        np.testing.assert_allclose(exact(found), wanted, rtol=2.0**-8, atol=0.02)
