import numpy as np
import pytest
from machines import F16, GPU_MARKS, Padded, assert_same, everywhere, exact, integers, on_both_vendors, run

import tileroller as tr

rng = np.random.default_rng(9)
MODES = ("standard", "two_tile", "two_tile_dp_first", "split")
once = tr.kernel(lambda a, b, c: tr.relu(a @ b) + c)  # wrong if the epilogue sees a partial sum


@everywhere
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("m", "n", "k", "workgroups"), [(130, 200, 100, 5), (64, 64, 1100, 11), (70, 64, 0, 3), (64, 128, 40, 9)]
)
@pytest.mark.sampled(share=1 / 3)
def test_exact_with_one_epilogue(target, mode, m, n, k, workgroups):
    a, b, c = (Padded.of(integers(rng, shape, F16), align=8) for shape in ((m, k), (k, n), (m, n)))
    schedule = tr.Schedule(tile=(64, 64, 32), stream_k=mode, workgroups=workgroups, tile_order=("m", 2))
    assert_same(run(once, target, a, b, c, schedule=schedule), np.maximum(exact(a) @ exact(b), 0) + exact(c))


@on_both_vendors
@pytest.mark.parametrize("tile", [(64, 16, 32), (64, 64, 32), (64, 256, 32)])
def test_trees_of_every_width(target, tile):
    a, b = integers(rng, (64, 608), F16), integers(rng, (608, tile[1]), F16)
    schedule = tr.Schedule(
        tile=tile, waves={"sm_90a": (1, 1), "gfx950": (2, 1)}.get(target, (4, 1)), stream_k="split", workgroups=19
    )
    assert_same(run(once, target, a, b, 0.0, schedule=schedule), np.maximum(exact(a) @ exact(b), 0))


@on_both_vendors
def test_waves_that_share_out_k_each_have_room_in_the_workspace(target):
    a, b = integers(rng, (64, 512), F16), integers(rng, (512, 96), F16)
    schedule = tr.Schedule(tile=(64, 16, 128), waves=(1, 1, 4), stream_k="standard", workgroups=5)
    assert_same(run(once, target, a, b, 0.0, schedule=schedule), np.maximum(exact(a) @ exact(b), 0))


@pytest.mark.parametrize("removed", ["buffer_wbl2 sc1", "buffer_inv sc1"])
def test_the_emulator_needs_the_release_and_the_acquire(removed, monkeypatch):
    from tileroller.emulator import Program
    from tileroller.runtime import emulated

    monkeypatch.setattr(emulated, "_program", lambda assembly: Program(assembly.replace(removed, "")))
    a = integers(rng, (32, 256), F16)
    with pytest.raises(tr.Error, match=r"missing (release|acquire)"):
        tr.kernel(lambda a: a @ a.T)(a, schedule=tr.Schedule(stream_k="standard", workgroups=2))


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    def test_more_workgroups_than_the_gpu_holds(self):
        import torch

        a = torch.randint(-2, 3, (128, 65536), device="cuda", dtype=torch.bfloat16)
        d = tr.matmul(
            a, a.T, out_dtype=tr.f32, schedule=tr.Schedule(tile=(128, 128, 64), stream_k="standard", workgroups=1000)
        )
        assert torch.equal(d.double(), a.double() @ a.double().T)
