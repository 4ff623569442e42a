"""An `out=` that shares memory gives what a separate one would, or is refused before anything is written."""

import numpy as np
import pytest
from machines import F16, F32, Padded, assert_same, exact, integers, on_both_vendors, run
from numpy.lib.stride_tricks import as_strided

import tileroller as tr

rng = np.random.default_rng(23)
X = np.ones((64, 64), F16)
increment = tr.kernel(lambda x: x + 1)
residual = tr.kernel(lambda a, b, c: a @ b + c)


def in_place(kernel, **fields):
    return lambda *arrays, target: kernel(*arrays, out=arrays[-1], target=target, schedule=tr.Schedule(**fields))


@on_both_vendors
@pytest.mark.parametrize("shape", [(), (1,), (5,), (100,), (100, 1), (2, 9, 33)])
@pytest.mark.parametrize("tile", [None, (64, 64)])
def test_each_element_is_updated_once(target, shape, tile):
    x = np.asarray(integers(rng, shape))
    assert_same(run(in_place(increment, tile=tile), target, x.copy()), x + 1)


@on_both_vendors
@pytest.mark.parametrize(
    ("left", "right", "fields"),
    [
        ((100, 64), (64,), {"tile": (128, 128, 32)}),
        ((64,), (64,), {"tile": (128, 128, 32)}),
        ((2, 72, 64), (64,), {}),
        ((64,), (2, 64, 72), {}),
        ((64, 256), (256, 32), {"tile": (64, 32, 128), "waves": (1, 1, 4)}),
        ((72, 256), (256, 40), {"stream_k": "standard", "workgroups": 5}),
    ],
)
def test_a_residual_is_added_once(target, left, right, fields):
    a, b = integers(rng, left, F16), integers(rng, right, F16)
    c = np.asarray(integers(rng, (exact(a) @ exact(b)).shape))
    assert_same(run(in_place(residual, **fields), target, a, b, c.copy()), exact(a) @ exact(b) + c)


@on_both_vendors
def test_results_may_exchange_their_arguments(target):
    x, y = (Padded.of(integers(rng, (40, 72))) for _ in range(2))
    before, exchange = (exact(x), exact(y)), tr.kernel(lambda x, y: (y, x))
    run(lambda x, y, target: exchange(x, y, out=(x, y), target=target), target, x, y)
    assert_same(x, before[1])
    assert_same(y, before[0])


def test_views_that_only_interleave():
    buffer = np.ones((64, 128), F16)
    left, right = buffer[:, :64], buffer[:, 64:]
    assert (tr.matmul(left, X, out=right) == 64).all()
    assert (increment(buffer[:, ::2], out=buffer[:, 1::2]) == np.repeat([2, 65], 32)).all()


two = tr.kernel(lambda x: (x + 1, x + 2))


def scales_inside(out):
    q = tr.Quantized(np.zeros((64, 64), np.uint8), out[:, :4], "mxfp4")
    return tr.kernel(lambda q: q.astype(tr.u8))(q, out=out)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tr.matmul(x, X, out=x), "overlaps a;"),
        (lambda x: tr.matmul(X, x, x, out=x), "overlaps b;"),
        (lambda x: tr.matmul(X, X, x.T, out=x), "overlaps c;"),
        (lambda x: tr.matmul(X, X, x[0], out=x), "overlaps c;"),
        (lambda x: tr.matmul(X, X, np.broadcast_to(x[:1], x.shape), out=x), "overlaps c;"),
        (lambda x: tr.matmul(X, X, alpha=x[-1, -1:], out=x), "overlaps alpha;"),
        (lambda x: increment(x[1:], out=x[:-1]), "overlaps x;"),
        (lambda x: increment(x[::-1], out=x), "overlaps x;"),
        (lambda x: increment(x[:, :32], out=x.view(F32)), "overlaps x;"),
        (lambda x: tr.kernel(lambda x: x + x.T)(x, out=x), "overlaps x;"),
        (lambda x: tr.kernel(lambda x: x.T)(x, out=x), "overlaps x;"),
        (lambda x: two(X, out=(x, x)), r"overlaps out\[1\]"),
        (lambda x: two(X[:32], out=(x[:32], x[31:63])), r"overlaps out\[1\]"),
        (lambda x: increment(X, out=as_strided(x, strides=(0, 2))), "overlaps itself"),
        (lambda x: increment(X, out=as_strided(x, strides=(126, 2))), "overlaps itself"),
        (lambda x: tr.matmul(X, tr.Quantized(x.view(np.uint8)[:, 96:], None, "mxfp4"), out=x), "overlaps b;"),
        (lambda x: scales_inside(x.view(np.uint8)), "overlaps q.scales"),
    ],
)
def test_refusals(call, message):
    x = X.copy()
    with pytest.raises(tr.Error, match=message):
        call(x)
    assert (x == 1).all()


def test_every_call_is_checked():
    buffer = np.zeros(64, F32)
    increment(buffer[:16], out=buffer[32:48])
    with pytest.raises(tr.Error, match="overlaps"):
        increment(buffer[:16], out=buffer[4:20])


def test_random_views_of_one_buffer():
    def view(buffer):
        steps = rng.choice([-8, -1, 1, 2, 4, 8], 2)
        return as_strided(buffer[rng.choice([64, 65, 68]) :], (3, 4), 4 * steps)

    refused = 0
    for _ in range(30):
        buffer = np.arange(128, dtype=F32)
        x, out = view(buffer), view(buffer)
        wanted, is_apart = x + 1, not np.shares_memory(x, out) and np.unique(out).size == out.size
        try:
            assert_same(increment(x, out=out), wanted)
        except tr.Error:
            refused += 1
            assert not is_apart
    assert 0 < refused < 30
