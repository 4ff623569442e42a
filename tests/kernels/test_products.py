import numpy as np
import pytest
from cases import random_case, scaled_sum, seeds
from machines import BF16, F16, F32, Padded, assert_same, everywhere, exact, integers, on_both_vendors, run

import tileroller as tr

rng = np.random.default_rng(0)


@everywhere
@pytest.mark.parametrize("seed", seeds(40))
@pytest.mark.sampled
def test_random_shapes_layouts_and_schedules(target, seed):
    case = random_case(seed, target)
    run(scaled_sum, target, case.a, case.b, case.c, out=case.out, schedule=case.schedule)
    assert_same(case.out, case.expected)
    assert case.out.padding_is_intact()


@everywhere
@pytest.mark.parametrize("dtype", [F16, BF16, F32])
@pytest.mark.parametrize("transposes", ["NN", "NT", "TN", "TT"])
@pytest.mark.sampled(share=1 / 3)
def test_all_transposes(target, dtype, transposes):
    a = Padded.of(integers(rng, (72, 136), dtype), transposed=transposes[0] == "T")
    b = Padded.of(integers(rng, (136, 80), dtype), transposed=transposes[1] == "T")
    d = run(tr.matmul, target, a, b)
    assert d.dtype == dtype
    assert_same(d, exact(a) @ exact(b))


@everywhere
@pytest.mark.parametrize(("m", "n", "k"), [(0, 5, 5), (5, 0, 5), (64, 64, 0), (1, 1, 1), (67, 31, 133)])
def test_degenerate_and_prime_sizes(target, m, n, k):
    a, b, c = (Padded.of(integers(rng, shape, F16), pad=3) for shape in ((m, k), (k, n), (m, n)))
    assert_same(run(tr.matmul, target, a, b, c, alpha=2, beta=-1.0), 2 * exact(a) @ exact(b) - exact(c))


@on_both_vendors
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((24,), (24, 9)),
        ((9, 24), (24,)),
        ((24,), (24,)),
        ((2, 1, 9, 24), (3, 24, 16)),
        ((24,), (2, 24, 8)),
        ((3, 2, 9, 24), (24,)),
    ],
)
def test_vectors_and_batches_follow_numpy(target, left, right):
    a, b = integers(rng, left, BF16), integers(rng, right, BF16)
    assert_same(run(tr.matmul, target, a, b), exact(a) @ exact(b))


@everywhere
def test_f32_keeps_all_its_bits(target):
    a = (1 + rng.integers(0, 2**23, (32, 16)) * 2.0**-23).astype(F32)
    assert_same(run(tr.matmul, target, a, np.eye(16, dtype=F32)), a)


@on_both_vendors
@pytest.mark.parametrize(("left", "right", "result"), [(F16, F32, F32), (F16, BF16, F32)])
def test_mixed_operands_are_widened(target, left, right, result):
    a, b = integers(rng, (40, 48), left), integers(rng, (48, 24), right)
    d = run(tr.matmul, target, a, b)
    assert d.dtype == result
    assert_same(d, exact(a) @ exact(b))


@everywhere
def test_operands_can_be_converted_and_the_result_transposed(target):
    a, b = rng.normal(size=(40, 48)).astype(F32), np.eye(48, dtype=BF16)
    d = run(tr.kernel(lambda a, b: (a.astype(tr.bf16) @ b).T.astype(tr.f32)), target, a, b)
    assert_same(d, a.astype(BF16).T)


@on_both_vendors
def test_the_result_is_rounded_once(target):
    a, b, c = np.ones((8, 257), BF16), np.ones((257, 8), BF16), np.full((8, 8), -256, BF16)
    assert_same(run(tr.matmul, target, a, b, c), np.ones((8, 8)))  # bf16 has no 257
    assert_same(run(tr.matmul, target, a, b, out_dtype=tr.f32), np.full((8, 8), 257))
    assert_same(run(tr.matmul, target, a, b, out=np.zeros((8, 8), F32)), np.full((8, 8), 257))


@everywhere
def test_the_largest_tile(target):
    a, b = integers(rng, (264, 136), BF16), Padded.of(integers(rng, (136, 272), BF16), transposed=True)
    schedule = tr.Schedule(tile=(128 if target.startswith("sm") else 256, 256, 64))
    assert_same(run(tr.matmul, target, a, b, schedule=schedule), exact(a) @ exact(b))


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_negative_stepped_and_zero_strides(target):
    a, b = integers(rng, (40, 96), F16)[::-1, ::2], np.broadcast_to(integers(rng, (48, 1), F16), (48, 24))
    out = np.zeros((80, 24), F32)
    tr.matmul(a, b, out=out[::-2], target=target)
    assert_same(out[::-2], exact(a) @ exact(b))
    assert not out[::2].any()
