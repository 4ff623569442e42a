"""A call on sizes that are new skips the compiler where it can, and must then do just what the compiler would have."""

import gc
import math
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from dry_calls import DryRuns, hollow
from machines import F16, F32, GPU_MARKS, assert_same, capturing, exact, integers, on_both_vendors, run

import tileroller as tr
from tileroller.api import calls, families
from tileroller.api.decisions import Decisions
from tileroller.api.kernel import signature_of
from tileroller.autotune import results
from tileroller.autotune.keys import key_of
from tileroller.autotune.spelling import spell
from tileroller.library.matmul import gemm
from tileroller.targets import find_target

I32, U8 = np.int32, np.uint8
TELLING = [0, 1, 2, 8, 9, 31, 32, 33, 64, 65, 128, 256, 257, 512, 1024, 2048, 2049, 4096, 8193, 40000, 2**20]


@pytest.fixture
def dry(monkeypatch):
    return DryRuns(monkeypatch)


def norm(x, gain):
    return x * tr.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain


def branching(x):
    rows = x.shape[0]
    if rows % 3 == 0:
        return x[: rows // 3] * (rows / 7)
    return x[: min(rows, 100)] + 1 / (rows - 32) if rows > 8 else x.sum(axis=0)


def spelling(x):
    return x * 2 if str(x.shape).startswith("(3") else x + 1


def catching(x):
    try:
        return x * (1 / (x.shape[0] - 33))
    except ZeroDivisionError:
        return -x


def quantized(n, k):
    return tr.Quantized(hollow((n, k // 2), U8, number=50), hollow((n, k // 32), U8, number=51), "mxfp4")


def in_place(new, m, n):
    return {"cache": (cache := new(4096, n)), "rows": new(m, dtype=I32), "k": new(m, n), "out": cache}


# The function, and its arguments by a maker of arrays and two sizes. The first size changes on every call.
CASES = {
    "matmul": (gemm, lambda new, m, n: {"a": new(m, 512), "b": new(n, 512).T}),
    "matmul along k": (gemm, lambda new, m, n: {"a": new(n, m), "b": new(m, 256)}),
    "matmul with c": (
        gemm,
        lambda new, m, n: {"a": new(m, 64), "b": new(64, n), "c": new([m, m, 1, n][m % 4], n), "beta": 0.5},
    ),
    "batches": (gemm, lambda new, m, n: {"a": new(m % 5, m, 64), "b": new([1, m % 5, 2][m % 3], 64, n)}),
    "out": (gemm, lambda new, m, n: {"a": (a := new(m, n)), "b": new(n, n), "out": a if m % 4 == 0 else new(m, n)}),
    "weights": (gemm, lambda new, m, n: {"a": new(m, 256), "b": quantized(n, 256).T}),
    "quantized rows": (gemm, lambda new, m, n: {"a": quantized(m, 256), "b": new(n, 256).T}),
    "broadcasts": (lambda x, y: x * y, lambda new, m, n: {"x": new(m, n), "y": new([1, m, n][m % 3], n)}),
    "in place": (lambda x, y: x + y.T, lambda new, m, n: {"x": (x := new(m, n)), "y": new(n, m), "out": x}),
    "norm": (norm, lambda new, m, n: {"x": new(m, n), "gain": new(n)}),
    "softmax": (lambda x: tr.softmax(x), lambda new, m, n: {"x": new(n, m)}),
    "columns": (lambda x: (x.max(axis=0), tr.cumsum(x, 1)), lambda new, m, n: {"x": new(m, n, dtype=F32)}),
    "reshapes": (lambda x: x.reshape(-1, 4, 8)[:, 1:].sum(axis=1), lambda new, m, n: {"x": new(m, n)}),
    "joins": (lambda x, y: tr.concat([x[::2], y * 2]), lambda new, m, n: {"x": new(m, n), "y": new(n, n)}),
    "two launches": (lambda x, w: tr.relu(x @ w) @ w.T, lambda new, m, n: {"x": new(m, 1024), "w": new(1024, n)}),
    "quantizing": (lambda x: tr.quantize(x, "mxfp4"), lambda new, m, n: {"x": new(m, n)}),
    "updates": (lambda cache, rows, k: cache.at[rows].set(k), in_place),
    "branches": (branching, lambda new, m, n: {"x": new(m, n)}),
    "spelled sizes": (spelling, lambda new, m, n: {"x": new(m, n)}),
    "caught errors": (catching, lambda new, m, n: {"x": new(m, n)}),
    "decoding": (
        tr.attention,
        lambda new, m, n: {"q": new(2, 8, 1, 64), "k": new(2, 2, m, 64), "v": new(2, 2, m, 64), "causal": True},
    ),
    "prefill": (
        tr.attention,
        lambda new, m, n: {"q": new(1, 4, m, 64), "k": new(1, 4, n, 64), "v": new(1, 4, n, 64), "scale": 0.1},
    ),
    "groups": (tr.grouped_matmul, lambda new, m, n: {"a": new(m, 64), "b": new(4, 64, n), "ends": new(4, dtype=I32)}),
}


def maker(rng):
    """Most arrays are dense. Others have padded rows, start off a vector, or are broadcast."""
    made = []

    def new(*shape, dtype=F16):
        pad, offset, step = rng.choice([(0, 0, 1)] * 30 + [(8, 0, 1), (1, 0, 1), (0, 1, 1), (0, 0, 0)])
        padded = (*shape[:-1], shape[-1] + pad)
        strides = [math.prod(padded[d + 1 :]) * (step if d == 0 else 1) for d in range(len(shape))]
        made.append(hollow(shape, dtype, number=len(made), strides=strides, offset=offset))
        return made[-1]

    return new


def wandering_sizes(rng, count):
    """Mostly near one that came before, where a condition that was missed would show."""
    ms, n = [rng.choice(TELLING[3:])], 256
    for _ in range(count):
        near = max(rng.choice(ms) + rng.choice([-32, -8, -1, 1, 1, 2, 8, 16, 128]), 0)
        ms.append(near if rng.random() < 0.7 else rng.choice([*TELLING, n]))
        n = n if rng.random() < 0.9 else rng.choice([1, 32, 96, 256, 1024, ms[-1]])
        yield ms[-1], n


def compare(dry, name, seed, count, **options):
    function, arguments = CASES[name]
    kernel, rng = tr.kernel(getattr(function, "__wrapped__", function)), random.Random(f"{name} {seed}")
    for m, n in wandering_sizes(rng, count):
        given = arguments(maker(rng), m, n) | options
        assert dry.outcome(kernel, **given) == dry.first_outcome(kernel, **given), (m, n)
    assert not dry.escapes


@pytest.mark.parametrize("name", CASES)
def test_a_later_call_does_what_a_first_one_would(dry, name):
    is_slow_to_trace = name in ("decoding", "prefill", "groups", "quantizing", "two launches")
    target = "gfx942" if list(CASES).index(name) % 4 == 1 else "sm_90a"
    compare(dry, name, 0, 8 if is_slow_to_trace else 20, target=target)


@pytest.mark.parametrize("schedule", [tr.Schedule(batch_invariant=True), tr.Schedule(tile=(128, 128, 64))], ids=str)
def test_so_does_one_with_a_schedule(dry, schedule):
    compare(dry, "matmul", 1, 20, target="sm_90a", schedule=schedule)


@pytest.mark.parametrize(
    ("name", "target"),
    [("matmul", "sm_90a"), ("weights", "gfx950"), ("norm", "sm_90a"), ("updates", "sm_90a"), ("decoding", "sm_90a")],
)
def test_growing_sizes_are_seldom_traced_or_planned(dry, name, target):
    function, arguments = CASES[name]
    kernel = tr.kernel(getattr(function, "__wrapped__", function))
    grow(kernel, arguments, range(830, 1000) if name == "updates" else range(1030, 1200), target)
    assert dry.traces <= 5
    assert dry.lessons <= 15


def test_sorted_updates_are_traced_once_for_each_alignment_of_their_number(dry):
    function, arguments = CASES["updates"]
    grow(tr.kernel(function), arguments, range(1030, 1400), "sm_90a")
    assert dry.traces <= 7


def grow(kernel, arguments, sizes, target):
    for m in sizes:
        numbers = iter(range(9))
        given = arguments(lambda *shape, dtype=F16: hollow(shape, dtype, number=next(numbers)), m, 256)  # noqa: B023
        kernel(**given, target=target)


def test_the_first_size_is_not_watched(dry):
    tr.kernel(lambda x: x + 1)(hollow((5, 8)))
    assert (dry.traces, dry.lessons) == (1, 0)


def test_changed_state_is_seen_at_a_new_size(dry):
    factor = 2
    kernel = tr.kernel(lambda x: x * factor)
    for m in range(40, 50):
        factor += m == 45
        assert dry.outcome(kernel, hollow((m, 8))) == dry.first_outcome(kernel, hollow((m, 8)))


def test_a_tuned_schedule_is_taken_at_a_new_size(dry, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEROLLER_TUNED", str(tmp_path / "tuned.json"))
    kernel, tuned = tr.kernel(lambda a, b: a @ b), tr.Schedule(tile=(128, 32, 32))
    b = hollow((64, 64), number=1)

    def tile(m):
        (_, (built, *_)), _ = dry.outcome(kernel, hollow((m, 64)), b, target="gfx942")
        return built.schedule.tile

    usual = [tile(m) for m in (100, 101, 102)][-1]
    (launch,) = signature_of(kernel, (hollow((104, 64)), b), {}).launches().each
    with results.editing("any", key_of(launch.problem, launch.sizes, find_target("gfx942"), tr.Schedule())) as result:
        result.best = spell(tuned)  # as another process would, so that nothing is forgotten here
    monkeypatch.setattr("tileroller.api.tuned._FRESH_SECONDS", 0)
    assert [tile(m) for m in (103, 104, 105)] == [usual, tuned.tile, usual]


def test_a_sweep_keeps_a_bounded_amount(dry, monkeypatch):
    monkeypatch.setattr(calls, "_MOST_CALLS", 50)
    kernel = tr.kernel(lambda x: x + 1)

    def objects_after(sizes):
        for m in sizes:
            dry.outcome(kernel, hollow((m, 1024)))
        return len(gc.get_objects())

    before, traces = objects_after(range(100, 200)), dry.traces
    assert objects_after(range(200, 1200)) < before + 500
    assert (len(kernel._plain.calls), dry.traces) == (50, traces)


def test_a_function_that_needs_each_size_keeps_a_bounded_amount_too(dry, monkeypatch):
    monkeypatch.setattr(families, "_MOST_MEMORIES", 6)
    kernel = tr.kernel(lambda x: x + int(x.shape[0]))
    for m in range(10, 22):
        assert dry.outcome(kernel, hollow((m, 8))) == dry.first_outcome(kernel, hollow((m, 8)))
        assert kernel._plain._families._memories <= 6


def test_numbers_that_cannot_be_watched_are_remembered_one_by_one():
    decisions = Decisions()
    for number in (3, 4):
        assert decisions.find([number]) is None
        assert decisions.learn([number], lambda own: [{3: "three", 4: "four"}[own[0]]])
    assert [decisions.find([number]) for number in (3, 4, 5)] == [["three"], ["four"], None]


def test_threads_may_bring_new_sizes_at_once(dry, monkeypatch):
    monkeypatch.setattr(calls, "_MOST_CALLS", 20)
    kernel = tr.kernel(lambda x: x[1:].sum(axis=1) if x.shape[0] % 2 else x.T * 2)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            shapes = list(threads.map(lambda m: kernel(hollow((m, 64))).shape, range(2, 300)))
    finally:
        sys.setswitchinterval(interval)
    assert shapes == [(m - 1,) if m % 2 else (64, m) for m in range(2, 300)]


@on_both_vendors
def test_results_are_right_as_the_sizes_change(target):
    rng, kernel = np.random.default_rng(3), tr.kernel(lambda a, b, alpha: (a[1:] @ b) * alpha + a.shape[0])
    b = integers(rng, (32, 16), F16)
    for m in (18, 21, 19, 24):
        a = integers(rng, (m, 32), F16)
        assert_same(run(kernel, target, a, b, m / 2), exact(a)[1:] @ exact(b) * (m / 2) + m)


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    @pytest.fixture
    def tensor(self):
        import torch

        return lambda *shape: torch.randint(-2, 3, shape, device="cuda").to(torch.bfloat16)

    def test_products(self, tensor):
        x, w = tensor(2400, 512), tensor(256, 512)
        q = tr.quantize(w, "mxfp4")
        for m in (*range(20), 0, *range(90, 100), *range(2290, 2310)):
            wanted = (x[:m].double() @ w.double().T).to(x.dtype)
            assert tr.matmul(x[:m], w.T).equal(wanted), m
            assert m > 20 or tr.matmul(x[:m], q.T).equal(wanted), m

    def test_attention_with_a_growing_length(self, tensor):
        q, k, v = tensor(2, 8, 1, 64), tensor(2, 2, 600, 64), tensor(2, 2, 600, 64)
        for length in range(500, 530):
            keys, values = (x[:, :, :length].double().repeat_interleave(4, 1) for x in (k, v))
            wanted = (q.double() @ keys.mT / 8).softmax(-1) @ values
            got = tr.attention(q, k[:, :, :length], v[:, :, :length], causal=True)
            assert (got - wanted).abs().max() < 0.03, length

    def test_a_new_size_may_come_in_a_capture_or_another_thread(self, tensor):
        import torch

        x, w = tensor(16, 4096), tensor(4096, 64)
        schedule = tr.Schedule(tile=(64, 64, 64), stream_k="split")  # which has counters

        def product(m):
            return tr.matmul(x[:m], w, schedule=schedule)

        with ThreadPoolExecutor(2) as threads:
            got = dict(zip(range(9, 14), threads.map(product, range(9, 14)), strict=True))
        wanted = {m: (x[:m].double() @ w.double()).to(x.dtype) for m in got}
        with capturing(graph := torch.cuda.CUDAGraph()):
            got[14] = product(14)
        x.copy_(tensor(16, 4096))
        graph.replay()
        wanted[14] = (x[:14].double() @ w.double()).to(x.dtype)
        assert all(got[m].equal(wanted[m]) for m in got)
