"""The gradients of tables: of rows that are gathered, and of biases that are looked up by distance."""

import math

import numpy as np
import pytest
from gradients.pulling import assert_is_gradient, normal, passes, pulled_back
from machines import BF16, F32, assert_same, exact, in_turns, integers, on_both_vendors, on_hopper, run

import tileroller as tr
from tileroller.api.kernel import signature_of

rng = np.random.default_rng(5)


@on_both_vendors
@pytest.mark.parametrize("rows", [3, 40])
def test_runs_of_every_length_are_summed(rows, target):
    """At each level of the tree, one just fits and one does not."""
    indices = rng.permutation(np.repeat([1, 2, 7, 9, 11, 30, 39], [1, 16, 17, 2, 256, 257, 33]) % rows)
    given, wanted = integers(rng, (len(indices), 24)), np.zeros((rows, 24))
    np.add.at(wanted, indices, given)
    (found,) = run(pulled_back, target, lambda table, at: table[at], given, np.zeros((rows, 24), F32), indices)
    assert_same(found, wanted)


def in_buckets(xp, i, j):
    """Exact for near keys, and coarse for far ones, on either side."""
    distance = abs(j - i)
    return xp.where(j > i, 16, 0) + xp.where(distance < 8, distance, xp.minimum(8 + distance // 24, 15))


# The length of the table, the place in it, and which keys count.
BIASES = {
    "each distance": (600, lambda xp, i, j: i - j + 299, lambda i, j: j <= i + 9),
    "clipped": (32, lambda xp, i, j: xp.clip(j - i, -16, 15) + 16, lambda i, j: abs(i - j) < 100),
    "buckets": (32, in_buckets, None),
    "from the end": (600, lambda xp, i, j: j - i, None),
    "no distance": (32, lambda xp, i, j: (i + 2 * j) % 32, None),
}


def biased(xp, case):
    _, place, counts = BIASES[case]

    def attend(q, k, v, table):
        i, j = xp.arange(q.shape[-2])[:, None], xp.arange(k.shape[-2])
        scores = q @ k.mT * 0.25 + table[:, place(xp, i, j)]
        scores = xp.where(counts(i, j), scores, -math.inf) if counts else scores
        weights = xp.exp(scores - scores.max(axis=-1, keepdims=True))
        return (weights / weights.sum(axis=-1, keepdims=True)).astype(v.dtype) @ v

    return attend


@in_turns(BIASES, each=1)
def test_a_bias_by_distance(case, target):
    arrays = normal(1, 260, 16), normal(1, 290, 16), normal(1, 290, 16), normal(1, BIASES[case][0], dtype=F32)
    given = normal(1, 260, 16)
    *others, table = run(pulled_back, target, biased(tr, case), given, *arrays)
    assert_is_gradient([*others, table.astype(BF16)], biased(np, case), arrays, given)


@pytest.mark.parametrize("case", [case for case in BIASES if case != "no distance"])
@pytest.mark.parametrize("dim", [64, 256])
def test_it_needs_no_array_of_all_scores(case, dim):
    q = tr.Tensor((1, 2, 2**15, dim), tr.bf16)
    arguments = q, q, q, tr.Tensor((2, 2**17 if BIASES[case][0] > 32 else 32), tr.f32)
    at_once = tr.kernel(lambda given, *own: tr.vjp(biased(tr, case), *own)[1](given))
    for launches in (
        passes(tr.kernel(biased(tr, case)), *arguments)[2],
        signature_of(at_once, (q, *arguments), {}).launches(),
    ):
        assert sum(launches.temporaries.values()) <= 28 * math.prod(q.shape)
        assert sum(bool(x.problem.nest.folds_of_tiles) for x in launches.each) == 1


@on_both_vendors
@pytest.mark.parametrize(
    "place",
    [
        lambda i, j, shift, by: i - j,
        lambda i, j, shift, by: (i + shift - j) % 50,
        lambda i, j, shift, by: by[i - j + 44],
        lambda i, j, shift, by: (i + shift < j) * 7,
        lambda i, j, shift, by: (i * 5).astype(np.int8) // 9 - (j * 5).astype(np.int8) // 9,
    ],
)
def test_a_table_by_distance_alone(place, target):
    """The shift makes some of the positions wrap."""
    shift, by = np.int32(2**31 - 20), rng.integers(0, 50, 80)
    given, wanted = integers(rng, (36, 45)), np.zeros(50)
    np.add.at(
        wanted, place(np.arange(36, dtype=np.int32)[:, None], np.arange(45, dtype=np.int32), shift, by), exact(given)
    )

    def look_up(table, shift, by):
        return table[place(tr.arange(36)[:, None], tr.arange(45), shift, by)]

    (found,) = run(pulled_back, target, look_up, given, np.zeros(50, F32), np.array(shift), by)
    assert_same(found, wanted)


@on_hopper
def test_a_second_derivative_by_distance(target):
    def total(xp, q, k, table):
        distance = xp.arange(q.shape[0])[:, None] - xp.arange(k.shape[0])
        return xp.tanh(q @ k.T + table[xp.clip(distance, -3, 4) + 3]).sum(-1)

    def first(q, k, table):
        return tr.vjp(lambda table: total(tr, q, k, table), table)[1](1.0)[0]

    def reference(q, k, table):
        places = np.clip(np.arange(len(q))[:, None] - np.arange(len(k)), -3, 4) + 3
        return np.bincount(places.ravel(), (1 - np.tanh(q @ k.T + table[places]) ** 2).ravel())

    arrays, given = [normal(*shape, dtype=F32) for shape in ((258, 4), (263, 4), (8,))], normal(8, dtype=F32)
    second = tr.kernel(lambda given, *own: tr.vjp(first, *own)[1](given))
    assert max(x.work for x in signature_of(second, (given, *arrays), {}).launches().each) < 20 * 258 * 263
    assert_is_gradient(run(second, target, given, *arrays), reference, arrays, given, roundings=100)
