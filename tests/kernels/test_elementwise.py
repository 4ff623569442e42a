import numpy as np
import pytest
from cases import SIZES, seeds
from machines import BF16, F16, F32, Padded, assert_same, everywhere, exact, integers, on_both_vendors, run

import tileroller as tr

rng = np.random.default_rng(1)


@tr.kernel
def axpy(x, y, alpha):
    return alpha * x + y


@everywhere
@pytest.mark.parametrize("seed", seeds(16))
@pytest.mark.sampled(share=1 / 3)
def test_random_shapes_layouts_and_schedules(target, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def layout():
        return {"transposed": pick(False, False, True), **pick({}, {"align": 8}, {"pad": 1}, {"offset": 2})}

    shape = (*pick((), (), (2,)), pick(*SIZES), pick(*SIZES))
    x, y = (Padded.of(integers(rng, s, pick(F16, BF16, F32, np.float64)), **layout()) for s in (shape, shape[-2:]))
    out = Padded.result(shape, pick(F16, BF16, F32, np.float64), **layout())
    tiles = ({}, {}, {"tile": (4, 8)}, {"tile": (6, 96), "waves": (3, 1)}, {"tile": (32, 32), "workgroups": 2})
    run(axpy, target, x, y, -2.0, out=out, schedule=tr.Schedule(**pick(*tiles)))
    assert_same(out, exact(y) - 2 * exact(x))
    assert out.padding_is_intact()


@on_both_vendors
@pytest.mark.parametrize("shape", [(), (1,), (5000,), (3, 2, 2, 17)])
def test_any_rank(target, shape):
    x, y = np.asarray(integers(rng, shape)), np.asarray(integers(rng, shape))
    assert_same(run(axpy, target, x, y, 3), 3 * x + y)


@everywhere
@pytest.mark.parametrize("dtype", [F16, F32])
def test_transpose(target, dtype):
    x = rng.normal(size=(72, 200)).astype(dtype)
    result = run(tr.kernel(lambda x: x.T), target, x)
    assert result.flags.c_contiguous
    assert_same(result, x.T)


@everywhere
@pytest.mark.parametrize("dtype", [F16, BF16, np.float64])
def test_conversions_round_to_nearest_even(target, dtype):
    x = rng.integers(0, 2**32, 4096, np.uint32)
    x[:1024] = x[:1024] & 0xFFFF0000 | 0x8000  # ties
    x[1024:2048] = x[1024:2048] & 0x87FFE000 | 0x38001000
    x[:4] = 0x7F800000, 0xFFFFFFFF, 0x7F7FFFFF, 0x7F800001
    with np.errstate(all="ignore"):
        narrow = run(tr.kernel(lambda x: x.astype(dtype)), target, x.view(F32))
        assert_same(narrow, x.view(F32))
        assert_same(run(tr.kernel(lambda x: x.astype(tr.f32)), target, narrow), narrow)


@everywhere
def test_integers(target):
    x = rng.integers(-(2**31), 2**31, 300).astype(np.int32)
    wrapped, truncated = run(tr.kernel(lambda x, y: (3 * x - -x, y.astype(tr.i32))), target, x, (x / 1000).astype(F32))
    assert_same(wrapped, 4 * x)
    assert_same(truncated, np.trunc((x / 1000).astype(F32)))
