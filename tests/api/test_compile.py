import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import random_case, scaled_sum, seeds
from machines import F16, GPU_MARKS, Padded, assert_same, exact, integers

import tileroller as tr

rng = np.random.default_rng(5)


def scaled(a, b, alpha=1.0):
    return alpha * (a @ b)


def test_other_sizes_and_scalars_need_no_new_kernel():
    generated = []
    x = tr.Tensor((64, 64), "float16")
    k = tr.kernel(scaled).compile(x, x, 1.0, passes={"prune": generated.append})
    for m, n, depth, alpha in ((64, 64, 64, 2.0), (7, 200, 8, -1.0), (130, 8, 136, 0.5)):
        a, b = integers(rng, (m, depth), F16), integers(rng, (depth, n), F16)
        assert_same(k(a, b, alpha), alpha * exact(a) @ exact(b))
    assert len(generated) == 1
    assert_same(k(a, Padded.of(b, offset=1).view, 1.0), exact(a) @ exact(b))
    assert len(generated) == 2


def test_keywords_and_defaults():
    a, k = integers(rng, (8, 8), F16), tr.kernel(scaled)
    assert_same(k(a, alpha=3, b=a.T), 3 * exact(a) @ exact(a).T)
    assert_same(k(b=a, a=a.T), exact(a).T @ exact(a))
    assert k.__name__ == "scaled"


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "sm_90a"])
@pytest.mark.parametrize("seed", seeds(8))
def test_every_target_assembles_without_a_gpu(target, seed):
    if target != "sm_90a":
        pytest.importorskip("ziglang")
    case = random_case(seed, target)
    k = scaled_sum.compile(
        case.a.view, case.b.view, case.c.view, out=case.out.view, target=target, schedule=case.schedule
    )
    assert k.binary.startswith(b"\x7fELF")
    assert case.schedule.given().items() <= k.report.schedule.given().items()


def test_hoppers_default_kernel_has_the_fast_recipe():
    x = tr.Tensor((4096, 4096), tr.bf16)
    k = tr.kernel(scaled).compile(x, x.T, target="sm_90a")
    for part in (
        "cp.async.bulk.tensor.2d.shared",
        "cp.async.bulk.tensor.2d.global",
        "m64n256k16",
        "stmatrix",
        "setmaxnreg",
        "elect.sync",
    ):
        assert part in k.assembly
    assert k.report.schedule.persistent
    assert k.report.spilled_bytes == 0


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
def test_a_functions_name_stays_a_name(target):
    def hostile(x):
        return x + x

    hostile.__name__ = 'é"\n s_endpgm; }'
    assert "tileroller_____s_endpgm___" in tr.kernel(hostile).compile(tr.Tensor((8,), tr.f32), target=target).assembly


def test_every_process_generates_the_same_text():
    script = """import tileroller as tr
x = tr.Tensor((500, 500), tr.f16)
for target in "gfx950", "sm_90a": print(tr.kernel(lambda a, b: a @ b + a).compile(x, x, target=target).assembly)"""
    env = {"PYTHONPATH": ":".join(sys.path)}
    runs = [subprocess.check_output([sys.executable, "-c", script], env=env | {"PYTHONHASHSEED": s}) for s in "12"]
    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    "use",
    [
        lambda x: tr.matmul(x, x),
        lambda x: tr.matmul(x, x, schedule=tr.Schedule(stream_k="standard", workgroups=3)),
        lambda x: tr.kernel(scaled).compile(x, x, target="sm_90a", schedule=tr.Schedule(stages=16)),
        lambda x: tr.kernel(scaled).compile(x, x, target="gfx942", schedule=tr.Schedule(stages=8)),
    ],
)
def test_arrays_are_let_go_without_the_garbage_collector(use):
    """With so many stages the first schedules are refused, and an exception holds on to every frame above it."""
    x = np.ones((64, 64), F16)
    held = weakref.ref(x)
    gc.disable()
    try:
        use(x)
        del x
        assert held() is None
    finally:
        gc.enable()


def test_threads():
    arrays = [integers(rng, (8 * (1 + i % 3), 16), F16) for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        for a, d in zip(arrays, pool.map(lambda a: tr.matmul(a, a.T), arrays), strict=True):
            assert_same(d, exact(a) @ exact(a).T)


class TestPyTorch:
    pytestmark = GPU_MARKS

    def test_the_current_stream_is_used(self):
        import torch

        a = torch.zeros(256, 256, device="cuda", dtype=torch.bfloat16)
        tr.matmul(a, a)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            a.fill_(1)
            d = tr.matmul(a, a)
            assert not torch.cuda.current_stream().query(), "the call waited for the GPU"
        torch.cuda.synchronize()
        assert d.is_cuda
        assert (d == 256).all()

    def test_arrays_in_the_wrong_place(self):
        import torch

        a = torch.ones(8, 8)
        for left, right, message in ((a, a, "move it to a GPU"), (a.cuda(), a.numpy(), "different places")):
            with pytest.raises(tr.Error, match=message):
                tr.matmul(left, right)
        with pytest.raises(tr.Error, match=r"cannot run on (cuda|hip):0"):
            tr.matmul(a.cuda(), a.cuda(), target="gfx950" if torch.version.cuda else "sm_90a")
