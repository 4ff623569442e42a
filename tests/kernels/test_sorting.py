"""Updates by more indices than are compared pair by pair, and the searches that their sort is made of."""

import numpy as np
import pytest
from machines import BF16, F32, assert_same, exact, in_turns, integers, on_both_vendors, run

import tileroller as tr
from tileroller.api.kernel import signature_of

rng = np.random.default_rng(8)

# The array's shape and type, the number of indices, and the key that arrays of them make.
UPDATES = {
    "rows": ((90, 20), F32, 1025, lambda i, j: i),
    "columns of a batch": ((2, 50, 9), BF16, 1300, lambda i, j: (slice(None), i, slice(1, None))),
    "elements": ((70, 16, 40), np.int32, 1100, lambda i, j: (i, slice(None), j)),
    "a matrix of indices": ((400, 16), F32, 1100, lambda i, j: i.reshape(20, -1)),
    "two merges": ((3000,), F32, 4100, lambda i, j: i),
}


@pytest.mark.parametrize("adds", [False, True])
@in_turns(UPDATES, each=1)
def test_repeats_are_found_by_sorting(case, adds, target):
    shape, dtype, count, key = UPDATES[case]
    i, j = rng.integers(-40, min(x for x in shape if x >= 40), count), rng.integers(-40, 40, count)
    i[rng.permutation(count)[:300]] = 7
    x = integers(rng, shape).astype(dtype)
    values, expected = rng.integers(-1, 2, x[key(i, j)].shape).astype(dtype), exact(x)
    if adds:
        np.add.at(expected, key(i, j), exact(values))
    else:
        expected[key(i, j)] = values

    @tr.kernel
    def update(x, i, j, values):
        return x.at[key(i, j)].add(values) if adds else x.at[key(i, j)].set(values)

    assert_same(run(update, target, x, i, j, values), expected)


@on_both_vendors
@pytest.mark.parametrize("adds", [False, True])
def test_dropped_indices_in_place_and_the_gradient(adds, target):
    rows, x, values = (
        rng.integers(-9, 69, 1100),
        integers(rng, (60, 16)).astype(F32),
        integers(rng, (1100, 16)).astype(F32),
    )
    kept = np.flatnonzero((rows >= 0) & (rows < 60))
    expected, of_values, given = x.copy(), np.zeros_like(values), integers(rng, x.shape).astype(F32)
    for number in kept:
        expected[rows[number]] = values[number] + adds * expected[rows[number]]
        is_used = adds or rows[number] not in rows[number + 1 :]
        of_values[number] = given[rows[number]] * is_used

    def update(x, values, rows):
        return (x.at[rows].add if adds else x.at[rows].set)(values, mode="drop")

    gradients = tr.kernel(lambda given, *own: tr.vjp(update, *own)[1](given)[:2])
    found = run(gradients, target, given, x, values, rows)
    assert_same(found[0], given * (adds | ~np.isin(np.arange(60), rows))[:, None])
    assert_same(found[1], of_values)
    in_place = tr.kernel(update)
    assert_same(run(lambda x, *own, target: in_place(x, *own, out=x, target=target), target, x, values, rows), expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rows, values: x.at[rows].set(values),
        lambda x, rows, values: x.at[rows].add(values),
        lambda x, rows, values: tr.vjp(lambda x: x[rows], x)[1](values)[0],
    ],
)
def test_no_launch_compares_all_pairs(function):
    def arguments(count):
        return tr.Tensor((50_000, 8), tr.f32), tr.Tensor((count,), tr.i64), tr.Tensor((count, 8), tr.f32)

    launches = signature_of(tr.kernel(function), arguments(2**20), {}).launches().each
    assert max(np.prod([x.sizes.get(axis, 1) for axis in ("batch0", "m", "n", "r0")]) for x in launches) <= 2**28
    with pytest.raises(tr.Error, match=r"the limit is 2\^28"):
        tr.kernel(function).compile(*arguments(2**28 + 1), target="gfx942")


@on_both_vendors
def test_a_users_binary_search(target):
    """Each load needs all the earlier ones, several times over."""

    @tr.kernel
    def search(table, x):
        place = 0 * x
        for step in 2 ** np.arange(20)[::-1]:
            further = tr.minimum(place + int(step), table.shape[0] - 1)
            place = tr.where(table[further] <= x, further, place)
        return place

    table, x = np.arange(0, 900, 3, dtype=np.int32), rng.integers(0, 999, 70).astype(np.int32)
    assert_same(run(search, target, table, x), np.searchsorted(table, x, "right") - 1)


@on_both_vendors
@pytest.mark.parametrize(
    ("own", "whole", "row", "adds"),
    [
        ((2, 1), (2, 3), (), True),
        ((2, 1), (2, 3), (5,), False),
        ((3,), (2, 3), (5,), True),
        ((), (4,), (), False),
        ((30, 1), (30, 40), (), False),
        ((30, 1), (30, 40), (16,), True),
    ],
)
def test_indices_that_are_broadcast(own, whole, row, adds, target):
    rows, values = rng.integers(0, 9, own), integers(rng, (*whole, *row)).astype(F32)
    expected = np.zeros((9, *row))
    for place in np.ndindex(whole):
        at = np.broadcast_to(rows, whole)[place]
        expected[at] = values[place] + adds * expected[at]

    @tr.kernel
    def update(x, rows, values):
        chosen = x.at[tr.broadcast_to(rows, whole)]
        return chosen.add(values) if adds else chosen.set(values)

    assert_same(run(update, target, np.zeros((9, *row), F32), np.asarray(rows), values), expected)
