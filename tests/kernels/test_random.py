import ml_dtypes
import numpy as np
import pytest
from graphs import interpret_stages
from machines import BF16, F16, F32, assert_same, everywhere, exact, integers, on_both_vendors, run

import tileroller as tr
from tileroller.numerics.random import lfsr_step, philox

rng = np.random.default_rng(8)


def test_philox_gives_the_published_answers():
    ones, pi = 0xFFFFFFFF, [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344]
    assert philox([0] * 4, [0, 0]) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert philox([ones] * 4, [ones] * 2) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    assert philox(pi, [0xA4093822, 0x299F31D0]) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_words_differ_by_element_use_and_seed():
    words = [tr.random_words((2, 9, 50), seed, use) for seed, use in ((0, 0), (0, 1), (1, 0), (2**32, 0))]
    assert len(np.unique(words)) == np.size(words)


@everywhere
@pytest.mark.parametrize("shape", [(), (37,), (33, 70), (2, 3, 5, 18)])
def test_numpy_reproduces_the_words(target, shape):
    noise = tr.kernel(lambda seed: (tr.random(shape, seed, tr.u32), tr.random(shape, seed)))
    words, uniform = run(noise, target, 2**63 + 5, out=(np.zeros(shape, np.uint32), np.zeros(shape, F32)))
    assert_same(words, tr.random_words(shape, 2**63 + 5))
    assert_same(uniform, (tr.random_words(shape, 2**63 + 5, use=1) >> 8) / 2**24)


@everywhere
@pytest.mark.parametrize(
    "fields", [{}, {"tile": (128, 32, 32), "tile_order": ("n", 2)}, {"stream_k": "standard", "workgroups": 3}]
)
@pytest.mark.parametrize("seed", [7, np.array([7], np.int64), np.array(7, np.int32)], ids=["number", "i64", "i32"])
@pytest.mark.sampled(share=1 / 3)
def test_dropout_is_the_same_for_every_schedule(target, fields, seed):
    a, b = integers(rng, (72, 80), BF16), integers(rng, (80, 88), BF16)
    layer = tr.kernel(lambda a, b, p, seed: tr.dropout(a @ b, p, seed).astype(tr.f32))
    got = run(layer, target, a, b, 0.75, seed, schedule=tr.Schedule(**fields))
    assert_same(got, np.where(tr.random_words((72, 88), 7) < 3 * 2**30, 0, 4 * exact(a) @ exact(b)))


def test_dropout_of_all_and_of_nothing():
    x, drop = integers(rng, (8, 64)), tr.kernel(lambda x, p: tr.dropout(x, p, 1))
    assert_same(drop(x, 0.0), x)
    assert_same(drop(x, 1.0), 0 * x)


def test_random_numbers_follow_transposes_and_broadcasts():
    x = np.zeros((20, 24), np.uint32)
    got = tr.kernel(lambda x: x + tr.random((24, 20), 3, tr.u32).T + tr.random((24,), 3, tr.u32))(x)
    assert_same(got, tr.random_words((24, 20), 3).T + tr.random_words((24,), 3, use=1))


NARROW = [BF16, F16, *(getattr(ml_dtypes, f"float8_{name}") for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"))]


@everywhere
@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("source", ["counter", "generator"])
@pytest.mark.sampled
def test_stochastic_rounding_is_unbiased(target, dtype, source):
    info = ml_dtypes.finfo(dtype)
    tiny, eps = float(info.smallest_subnormal), float(info.eps)
    below = np.array([1, -2 + eps, 0, 3 * tiny, -tiny, 1, 2 - eps, float(info.smallest_normal) - tiny])[:, None]
    step = np.array([eps, -eps, tiny, tiny, -tiny, eps, eps, tiny])[:, None]
    chance = np.array([0.25, 0.75, 0.25, 0.5, 0.125, 0, 0.5, 0.75])[:, None]
    x = np.broadcast_to(below + chance * step, (8, 2048)).astype(F32)

    def rounded(x, seed):
        return tr.stochastic_round(x, dtype, seed if source == "counter" else tr.Generator(seed, per_thread=True))

    got = run(tr.kernel(rounded), target, x, 11)
    went_up = exact(got) == below + step
    assert got.dtype == dtype
    assert (went_up | (exact(got) == below)).all()
    assert abs(went_up.mean(1) - chance[:, 0]).max() < 0.06
    if source == "counter":
        assert_same(went_up, tr.random_words(x.shape, 11) >= (1 - chance) * 2**32)


@on_both_vendors
def test_stochastic_rounding_keeps_specials(target):
    x = np.array([np.nan, np.inf, -np.inf, -0.0, 1e30], F32)
    assert_same(
        run(tr.kernel(lambda x: tr.stochastic_round(x, tr.f16, 0)), target, x), [np.nan, np.inf, -np.inf, 0, np.inf]
    )
    assert_same(run(tr.kernel(lambda x: tr.stochastic_round(x, tr.e4m3, 0)), target, x), [np.nan, 448, -448, 0, 448])


@tr.kernel
def two_generators(x, first, second):
    g, h = tr.Generator(first), tr.Generator(second)
    early, _, late = g.next(), g.next(), g.next()
    return x + late, x + early, x + h.next()


@everywhere
def test_generators_advance_before_every_use(target):
    results = run(two_generators, target, np.zeros((70, 90), np.uint32), 0x80000001, 0)
    assert [np.unique(result).tolist() for result in results] == [[0x31C], [0xC7], [lfsr_step(np.uint32(2**32 - 1))]]
    x = tr.Tensor((8, 8), tr.u32)
    assert ("v_prng_b32" in two_generators.compile(x, 1, 2, target=target).assembly) == (target == "gfx950")


@everywhere
@pytest.mark.parametrize("seed", [0, 2**32 - 100, -1])
def test_no_two_threads_share_a_state(target, seed):
    draw = tr.kernel(lambda x, seed: x + tr.Generator(seed, per_thread=True).next())
    schedule = tr.Schedule(
        tile=(4, 32 if target.startswith("sm") else 64), waves=(4, 1), workgroups=5
    )  # an element each
    got = run(draw, target, np.zeros((2, 12, 192), np.uint32), seed, schedule=schedule)
    assert len(np.unique(got)) == got.size
    assert got.all()


def test_hardware_and_software_generators_agree_with_the_interpreter():
    @tr.kernel
    def rounded(a, seed):
        return tr.stochastic_round(a @ a / 7, tr.bf16, tr.Generator(seed, per_thread=True))

    a, out, schedule = integers(rng, (72, 72), F16), np.zeros((72, 72), BF16), tr.Schedule(instruction=(16, 16, 16))
    for _ in interpret_stages(rounded, (a, 5), [out], "gfx950", schedule, only_last=True):
        assert_same(rounded(a, 5, target="gfx942", schedule=schedule), out)
        assert_same(rounded(a, 5, target="gfx950", schedule=schedule), out)
