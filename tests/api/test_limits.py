"""Each limit of docs/limits.md: at it a kernel compiles, and past it the refusal is quick."""

import time
from functools import reduce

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


def chain(step, dtype=tr.f32):
    return lambda n: (lambda x, y: reduce(lambda value, _: step(value, y), range(n), x), *[tr.Tensor((64,), dtype)] * 2)


def draws(n):
    def last(x):
        generator = tr.Generator(1)
        return x + [generator.next() for _ in range(n)][-1]

    return last, X


# The function and arguments for a count, the largest count that is allowed, and the refusal.
LIMITS = {
    "chain": (chain(lambda x, y: x * y), 64, "more than 64 operations follow"),
    "powers": (chain(lambda x, y: x**16), 8, "follow from one another"),
    "gelu": (chain(lambda x, y: tr.gelu(x)), 9, "follow from one another"),
    "extremes": (chain(tr.maximum, tr.f64), 42, "follow from one another"),
    "wide integers": (chain(lambda x, y: x + y, np.int64), 42, "follow from one another"),
    "conversions": (chain(lambda x, y: (x + y).astype(tr.e5m2fnuz)), 7, "follow from one another"),
    "width": (lambda n: (lambda x: total([x * i for i in range(n)]), tr.Tensor((8,), tr.f32)), 512, "1024 operations"),
    "steps": (lambda n: (lambda x: total([tr.log(x + i) for i in range(n)]), X), 33, "than 1024|limit is 1024"),
    "draws": (draws, 1022, "more than 1024 operations"),
    "arguments": (lambda n: (lambda x, *s: total([x * each for each in s]), X, *[0.5] * (n - 1)), 64, "more than 64"),
    "loads": (lambda n: (lambda *x: total(x), *[X] * n), 32, "limit is 32|more than 64"),
    "loads after a product": (lambda n: (lambda *x: x[0] @ x[0] + total(x), *[X] * n), 8, "limit is 8|more than 64"),
    "products": (lambda n: (lambda *x: total([x[0] @ y for y in x]), *[X] * n), 8, "limit is 8|more than 64"),
    "results": (lambda n: (lambda x: [x] * n, X), 8, "results, and the limit is 8"),
    "rank": (lambda n: (lambda x: x + x, tr.Tensor((2,) * n, tr.f32, (1,) * n)), 32, "limit here is 32"),
    "rank of a product": (lambda n: (lambda x: x @ x, tr.Tensor((2,) * n, tr.f16, (1,) * n)), 8, "limit here is"),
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


def test_the_widest_function_is_right():
    function, _ = LIMITS["width"][0](512)
    assert_same(tr.kernel(function)(np.arange(8, dtype=F32)), np.arange(8) * sum(range(512)))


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
