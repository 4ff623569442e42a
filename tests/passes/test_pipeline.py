"""Every pass, Hopper's too, checked by running the graph that it leaves."""

import numpy as np
import pytest
from cases import random_case, scaled_sum, seeds
from graphs import interpret_stages
from machines import F16, F32, Padded, assert_same, exact, integers

import tileroller as tr

rng = np.random.default_rng(3)


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize("seed", seeds(12))
@pytest.mark.sampled
def test_each_pass_keeps_the_result(target, seed):
    case = random_case(seed, target, sizes=(0, 1, 7, 16, 31, 40, 67, 72, 96, 136))  # it runs after each pass
    arguments = case.a.view, case.b.view, case.c.view
    for graph in interpret_stages(scaled_sum, arguments, [case.out.view], target, case.schedule):
        assert_same(case.out, case.expected, f"after {graph.passes[-1:]}")
        assert case.out.padding_is_intact()


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_kernels_without_a_product_take_the_same_passes(target):
    x, y, out = integers(rng, (70, 33), F16), integers(rng, (33, 70)), Padded.result((70, 33), F32)
    names = None
    for graph in interpret_stages(tr.kernel(lambda x, y: x + y.T), (x, y), [out.view], target, tr.Schedule()):
        assert_same(out, x + y.T)
        names = graph.passes
    assert names == scaled_sum.compile(x, y, 1.0, target=target).graph.passes


@pytest.mark.parametrize("stages", [1, 2, 3])
def test_hoppers_ring_keeps_its_phase_from_tile_to_tile(stages):
    a, b, out = integers(rng, (128, 320), F16), integers(rng, (320, 192), F16), np.zeros((128, 192), F32)
    schedule = tr.Schedule(tile=(64, 96, 64), stages=stages, workgroups=1, load_a="tma", store="tma")
    for _ in interpret_stages(scaled_sum, (a, b, 0.0), [out], "sm_90a", schedule, only_last=True):
        assert_same(out, 2 * exact(a) @ exact(b))


@pytest.mark.parametrize(
    "fields",
    [
        {"ping_pong": True, "workgroups": 1},
        {"ping_pong": True, "workgroups": 2, "cluster": 2, "stages": 3, "store": "lds"},
        {"cluster": 2, "tile": (128, 64, 64), "stages": 2},
        {"cluster": 2, "persistent": False},
        {"cluster": 2, "stream_k": "standard", "workgroups": 8},
        {"cluster": 2, "stream_k": "split", "workgroups": 10, "tile": (128, 128, 32)},
        {"cluster": (2, 2), "workgroups": 4, "stages": 2},
        {"cluster": (1, 4), "workgroups": 4, "ping_pong": True},
        {"cluster": (4, 2), "stream_k": "split", "workgroups": 24},
        {"tile": (192, 192, 64), "waves": (3, 1), "workgroups": 1},
        {"stream_k": "split", "workgroups": 4, "tile": (64, 48, 128), "waves": (1, 1, 2)},
    ],
)
def test_teams_and_clusters_share_the_ring(fields):
    a, b, out = integers(rng, (130, 320), F16), integers(rng, (320, 264), F16), np.zeros((130, 264), F32)
    schedule = tr.Schedule(**{"tile": (64, 96, 64)} | fields)
    for _ in interpret_stages(scaled_sum, (a, b, 0.0), [out], "sm_90a", schedule, only_last=True):
        assert_same(out, 2 * exact(a) @ exact(b))
    assert scaled_sum.compile(a, b, 0.0, out=out, target="sm_90a", schedule=schedule).binary


def test_a_cluster_can_be_interpreted_before_it_has_barriers():
    a, b, out = integers(rng, (72, 40), F16), integers(rng, (40, 96), F16), np.zeros((72, 96), F32)
    schedule = tr.Schedule(tile=(64, 64, 32), cluster=(2, 2))
    for _ in interpret_stages(scaled_sum, (a, b, 0.0), [out], "sm_90a", schedule):
        assert_same(out, 2 * exact(a) @ exact(b))


@pytest.mark.parametrize("dtype", [F16, np.int8])
def test_operands_that_tma_cannot_take_are_copied_first(dtype):
    a, b = integers(rng, (2, 70, 131), dtype), np.broadcast_to(integers(rng, (131, 75), dtype), (2, 131, 75))
    out, product = Padded.result((2, 70, 75), F32, pad=1), tr.kernel(lambda a, b: a @ b)
    for _ in interpret_stages(product, (a, b), [out.view], "sm_90a", tr.Schedule(), only_last=True):
        assert_same(out, exact(a) @ exact(b))
        assert out.padding_is_intact()
    k = product.compile(a, b, out=out.view, target="sm_90a")
    assert (k.report.aligning_copies, k.report.schedule.load_a, k.report.schedule.store) == (2, "tma", "lds")
