"""What the model chooses, where the reason is plain enough to state."""

import pytest

import tileroller as tr
from tileroller.api.kernel import signature_of
from tileroller.library.matmul import gemm
from tileroller.plan.choosing.defaults import choices
from tileroller.targets import find_target


def chosen(m, n, k, *, target="sm_90a", kernel=gemm, weights=None, others=(), **given):
    w = weights or tr.Tensor((n, k), tr.bf16)
    signature = signature_of(kernel, (tr.Tensor((m, k), tr.bf16), w.T, *others), {})
    return next(
        choices(
            signature.launches().main.problem,
            signature.launches().main.sizes,
            find_target(target),
            tr.Schedule(**given),
        )
    )


def mxfp4(n, k):
    return tr.Quantized(tr.Tensor((n, k // 2), tr.u8), tr.Tensor((n, k // 32), tr.u8), "mxfp4")


@pytest.mark.parametrize(
    ("n", "k", "target", "quantized"),
    [
        (4096, 4096, "sm_90a", False),
        (10240, 8192, "sm_90a", True),
        (1000, 14336, "sm_90a", False),
        (4096, 4096, "gfx950", False),
    ],
)
def test_a_sweep_of_m_needs_forty_kernels_at_most(n, k, target, quantized):
    sweep = [*range(1, 70, 3), *range(70, 8192, 61), 8192]
    picks = [chosen(m, n, k, target=target, weights=mxfp4(n, k) if quantized else None) for m in sweep]
    assert 3 <= len({(pick.problem, pick.plan) for pick in picks}) <= 41


@pytest.mark.parametrize(("m", "weights"), [(160, None), (16, mxfp4(4096, 4096))])
def test_a_skinny_problem_has_its_operands_swapped(m, weights):
    plan = chosen(m, 4096, 4096, weights=weights).plan
    assert plan.swapped
    assert m % plan.tile[0] == 0


@pytest.mark.parametrize("target", ["sm_90a", "gfx950"])
def test_few_tiles_with_a_long_k_are_split(target):
    assert chosen(256, 256, 65536, target=target).plan.stream_k == "split"
    two_loops = tr.kernel(lambda x, w, other: x @ w + other @ other)
    others = (tr.Tensor((256, 256), tr.bf16),)
    assert chosen(256, 256, 65536, target=target, kernel=two_loops, others=others).plan.stream_k == "none"


def test_an_odd_width_fills_the_last_round():
    m, n = chosen(1024, 10240, 8192).plan.tile[:2]
    assert 0.95 < 1024 * 10240 / (m * n) / 132 / -(-(1024 * 10240) // (m * n * 132)) <= 1


def test_the_tile_suits_m_itself_and_no_rounder_number():
    m = chosen(1452, 7168, 7168).plan.tile[0]
    assert -(-1452 // m) * m <= 1472


@pytest.mark.parametrize(("m", "contiguous"), [(34, "k0"), (1023, "m")])
def test_a_thin_operand_that_is_copied_anyway_comes_to_run_along_k(m, contiguous):
    arguments = tr.Tensor((11008, m), tr.bf16).T, tr.Tensor((4096, 11008), tr.bf16).T
    launch = signature_of(gemm, arguments, {}).launches().main
    problem = next(choices(launch.problem, launch.sizes, find_target("sm_90a"), tr.Schedule())).problem
    assert problem.contiguous_axis(problem.nest.products[0].a.load.access) == contiguous


def test_a_heavy_epilogue_after_a_short_k_is_hidden():
    layer = tr.kernel(lambda x, w, gate: x @ w * tr.gelu(gate))
    assert chosen(8192, 4096, 1024, kernel=layer, others=(tr.Tensor((8192, 4096), tr.bf16),)).schedule.ping_pong


@pytest.mark.parametrize(
    "given",
    [
        {"cluster": 2},
        {"cluster": (2, 2)},
        {"ping_pong": True},
        {"stream_k": "two_tile"},
        {"stream_k": "none"},
        {"stages": 3},
        {"waves": (1, 2)},
    ],
)
@pytest.mark.parametrize("shape", [(16, 4096, 4096), (256, 256, 65536), (3000, 3000, 512)])
def test_what_is_given_is_kept(shape, given):
    choice = chosen(*shape, **given)
    assert choice.schedule.given().items() >= given.items()
    assert chosen(*shape, **choice.schedule.given()).plan == choice.plan
