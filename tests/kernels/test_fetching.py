"""What Hopper's copy engine brings beside the operands: an epilogue's matrices, and a chain's tables."""

import numpy as np
import pytest
from machines import BF16, F16, F32, Padded, assert_same, exact, integers, on_hopper, run

import tileroller as tr

rng = np.random.default_rng(12)
TEAMS = {"waves": (1, 1), "ping_pong": True}
# Few workgroups take several tiles each, so that the barriers go through their phases.
SCHEDULES = {
    "two teams in a cluster": {"tile": (128, 128, 64), "cluster": (1, 2), "workgroups": 2} | TEAMS,
    "swapped, with an odd number of blocks": {"tile": (192, 64, 64), "instruction": (192, 64, 16), "workgroups": 1}
    | TEAMS,
    "two waves with one buffer": {"tile": (128, 192, 64), "waves": (2, 1), "workgroups": 2},
    "narrow blocks": {"tile": (64, 80, 64), "workgroups": 3},
    "one block": {"tile": (64, 64, 64), "workgroups": 4},
    "one tile": {"tile": (64, 128, 64), "persistent": False},
}


def plan_of(kernel, *arguments, **options):
    views = [x.view if isinstance(x, Padded) else x for x in arguments]
    return kernel.compile(*views, target="sm_90a", **options).launches[0]._built.choice.plan


@tr.kernel
def gated(x, w, gate, c):
    y = x @ w.T
    return y * gate, y - c


@on_hopper
@pytest.mark.parametrize("name", SCHEDULES)
def test_an_epilogues_matrices(name, target):
    x, w, gate, c = (integers(rng, shape).astype(F16) for shape in ((328, 24), (200, 24), (328, 200), (328, 200)))
    arguments, schedule = (x, w, Padded.of(gate, pad=8), Padded.of(c, transposed=True)), tr.Schedule(**SCHEDULES[name])
    assert len(plan_of(gated, *arguments, schedule=schedule).fetched) == 2
    found, y = run(gated, target, *arguments, schedule=schedule), exact(x) @ exact(w).T
    assert_same(found[0], y * gate)
    assert_same(found[1], y - c)


@on_hopper
@pytest.mark.parametrize("dtype", [BF16, F32])
def test_in_place_in_a_batch_beside_one_that_is_not_aligned(dtype, target):
    x, w = integers(rng, (3, 70, 16)).astype(BF16), integers(rng, (136, 16)).astype(BF16)
    c, other = integers(rng, (3, 70, 136)).astype(dtype), integers(rng, (70, 136)).astype(dtype)
    add = tr.kernel(lambda x, w, c, other: (x @ w.T + c + other).astype(c.dtype))
    arguments, schedule = (x, w, c, Padded.of(other, pad=1)), tr.Schedule(tile=(64, 128, 64), workgroups=5)
    assert len(plan_of(add, *arguments, schedule=schedule).fetched) == 1
    expected = exact(x) @ exact(w).T + exact(c) + exact(other)
    assert_same(
        run(lambda *own, **options: add(*own, out=own[2], **options), target, *arguments, schedule=schedule), expected
    )


@pytest.mark.parametrize("given", [{"stream_k": "standard"}, {"store": "lds"}, {"stages": 6}])
def test_the_lanes_load_them_where_the_engine_cannot(given):
    arguments = [tr.Tensor((512, 512), tr.f16)] * 4
    assert not plan_of(gated, *arguments, schedule=tr.Schedule(tile=(128, 128, 64), waves=(2, 1), **given)).fetched


@on_hopper
@pytest.mark.parametrize(("batch", "length", "staged"), [((), 150, 2), ((3,), 152, 2), ((3,), 148, 1), ((2,), 149, 0)])
def test_a_chains_tables(batch, length, staged, target):
    """Only rows that start at a multiple of 16 bytes can be copied."""

    @tr.kernel
    def paired(q, k, v, offsets, factors):
        return (((q @ k.mT) + offsets[..., None, :]) * (q @ v.mT > 0) * factors[..., None, :]).astype(F16) @ v

    q, k, v = (rng.integers(-1, 2, (*batch, rows, 16)).astype(F16) for rows in (130, length, length))
    tables = [rng.integers(-2, 3, (*batch, length)).astype(dtype) for dtype in (F32, F16)]
    schedule = tr.Schedule(tile=(128, 16, 32), workgroups=1)
    assert len(plan_of(paired, q, k, v, *tables, schedule=schedule).chain.tables) == staged
    q, k, v, offsets, factors = map(exact, arguments := (q, k, v, *tables))
    expected = ((q @ k.mT + offsets[..., None, :]) * (q @ v.mT > 0) * factors[..., None, :]) @ v
    assert_same(run(paired, target, *arguments, schedule=schedule), expected)
