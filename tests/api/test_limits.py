"""Each limit of docs/limits.md: at it a kernel compiles, and past it the refusal is quick."""

import time

import numpy as np
import pytest
from machines import F32, assert_same

import tileroller as tr
from tileroller.runtime.emulated import Emulator

X = tr.Tensor((32, 32), tr.f16)


def total(terms):
    """As a balanced tree, so that it is wide and not deep."""
    middle = len(terms) // 2
    return total(terms[:middle]) + total(terms[middle:]) if middle else terms[0]


# The function and arguments for a count, the largest count that is allowed, and the refusal.
LIMITS = {
    "arguments": (lambda n: (lambda x, *s: x * total(s), X, *[0.5] * (n - 1)), 256, "more than 256"),
    "results": (lambda n: (lambda x: [x] * n, X), 64, "results, and the limit is 64"),
    "rank": (lambda n: (lambda x: x + x, tr.Tensor((2,) * n, tr.f32, (1,) * n)), 32, "the limit is 32"),
    "rank of a product": (lambda n: (lambda x: x @ x, tr.Tensor((2,) * n, tr.f16, (1,) * n)), 32, "the limit is 32"),
    "topk": (lambda n: (lambda x: tr.topk(x, n), X), 16, "at most 16"),
}


def compiled(name, count, target):
    function, *arguments = LIMITS[name][0](count)
    return tr.kernel(function).compile(*arguments, target=target)


@pytest.mark.parametrize("name", LIMITS)
def test_at_the_limit(name):
    """gfx942 does the most in software, and has the fewest registers."""
    assert compiled(name, LIMITS[name][1], "gfx942").report.spilled_bytes == 0


@pytest.mark.parametrize("name", LIMITS)
def test_past_the_limit(name):
    _, most, message = LIMITS[name]
    for count in (most + 1, 20_000):
        start = time.process_time()
        with pytest.raises(tr.Error, match=message):
            compiled(name, count, "gfx950")
        assert time.process_time() - start < 3


def test_a_function_that_never_ends():
    def endless(x):
        while True:
            x = x.astype(tr.f16)

    with pytest.raises(tr.Error, match="more than 16384 operations"):
        tr.kernel(endless).compile(tr.Tensor((), tr.f16))


def test_a_wide_function_is_right():
    got = tr.kernel(lambda x: total([x * i for i in range(60)]))(np.arange(8, dtype=F32))
    assert_same(got, np.arange(8) * sum(range(60)))


def test_more_arrays_and_products_than_one_launch_takes():
    arrays = [np.full((4, 4), i, F32) for i in range(40)]
    got = tr.kernel(lambda *x: total(x) + total([x[1] @ y for y in x[:10]]))(*arrays)
    assert_same(got, np.full((4, 4), sum(range(40)) + 4 * sum(range(10))))


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
def test_as_many_products_in_f64_where_lanes_multiply(target):
    arrays = [np.full((40, 40), i, np.float64) for i in range(9)]
    got = tr.kernel(lambda *x: total([tr.relu(x[1] @ y) for y in x[1:]]))(*arrays, target=target)
    assert_same(got, np.full((40, 40), 40 * sum(range(9))))


@pytest.mark.parametrize(
    ("function", "dtype", "tile", "message"),
    [
        (lambda x: x @ x, tr.f16, (16384, 16384, 16384), "accumulator registers"),
        (lambda x: x @ x, tr.f32, (128, 128, 128), "16384 multiplies"),
        (lambda x: total([x @ x * i for i in range(300)]), tr.f16, (128, 256, 64), "steps of arithmetic in a row"),
    ],
)
def test_tiles_that_would_take_minutes_to_compile(function, dtype, tile, message):
    with pytest.raises(tr.Error, match=message):
        tr.kernel(function).compile(tr.Tensor((512, 512), dtype), target="sm_90a", schedule=tr.Schedule(tile=tile))


def test_a_result_that_no_memory_holds():
    with pytest.raises(tr.Error, match="does not fit in memory"):
        Emulator().allocator((2**28, 2**28), tr.f32)()
