"""Waves, workgroups and launches that disagree about whose turn it is."""

import faulthandler
import os
import subprocess
from hashlib import sha256

import numpy as np
import pytest
from machines import (
    AMD,
    BF16,
    F16,
    F32,
    GPU_MARKS,
    Padded,
    assert_same,
    capturing,
    everywhere,
    exact,
    integers,
    on_hopper,
)
from peers.support import (
    assert_computes,
    assert_multiplies,
    product,
    python,
    sized,
)

import tileroller as tr
from tileroller.api.kernel import run_on
from tileroller.emulator import Program
from tileroller.runtime import emulated

rng = np.random.default_rng(21)
MODES = ("standard", "two_tile", "two_tile_dp_first", "split")
every_mode_on_the_gpu = pytest.mark.parametrize("mode", [pytest.param(mode, marks=GPU_MARKS) for mode in MODES])


@pytest.fixture(autouse=True)
def watchdog(request, capfd):
    """Nothing can interrupt a wait for a GPU that hangs, so the process ends, and prints where it was."""
    if not request.node.get_closest_marker("gpu"):
        yield
        return
    with capfd.disabled():
        terminal = os.dup(2)
    faulthandler.dump_traceback_later(120, exit=True, file=terminal)
    yield
    faulthandler.cancel_dump_traceback_later()
    os.close(terminal)


def stream_k_launcher(mode, m, n, k):
    """Its sums are inexact, so that their order shows in the bits."""
    import torch

    a, b = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in ((m, k), (k, n)))
    schedule = tr.Schedule(stream_k=mode)
    return lambda: tr.matmul(a, b, out_dtype=tr.f32, schedule=schedule), a.double() @ b.double()


class TestStreamsShareNoFlags:
    """https://github.com/ROCm/rocm-libraries/pull/10951: Stream-K hung when two streams used one handle."""

    @every_mode_on_the_gpu
    def test_thousands_of_launches(self, mode):
        import torch

        launch, wanted = stream_k_launcher(mode, 384, 384, 8192)
        first, streams = launch(), [torch.cuda.Stream() for _ in range(2)]
        differences = torch.zeros(2, device="cuda", dtype=torch.int64)
        torch.cuda.synchronize()
        for _ in range(20):
            for side, stream in enumerate(streams):
                with torch.cuda.stream(stream):
                    torch.cuda._sleep(10_000_000)  # launches pile up behind this, and then run side by side
                    differences[side] += (torch.stack([launch() for _ in range(100)]) != first).sum()
        torch.cuda.synchronize()
        assert differences.tolist() == [0, 0]
        torch.testing.assert_close(first.double(), wanted, rtol=0, atol=0.02)

    @pytest.mark.parametrize("mode", MODES)
    def test_no_workgroup_waits_for_one_that_another_stream_keeps_out(self, mode):
        a, out = integers(rng, (32, 512), F16), np.full((32, 32), np.nan, F32)
        k = product.compile(a, a.T, out=out, schedule=tr.Schedule(tile=(32, 32, 32), stream_k=mode, workgroups=4))
        assert_same(run_on(emulated.Emulator(resident=1), k, (a, a.T), out), exact(a) @ exact(a).T)


@every_mode_on_the_gpu
@pytest.mark.parametrize(("m", "n", "k"), [(16, 512, 8192), (384, 384, 8192), (2176, 2176, 1024)])
def test_graph_replays_find_their_workspace_ready(mode, m, n, k):
    """https://github.com/ROCm/aiter/pull/4494: a replay spun for ever on what the capture had left behind."""
    import torch

    launch, wanted = stream_k_launcher(mode, m, n, k)
    streams, graphs = [torch.cuda.Stream() for _ in range(2)], [torch.cuda.CUDAGraph() for _ in range(2)]
    captured = []
    for graph in graphs:  # before any eager launch
        with capturing(graph):
            captured.append(launch())
    first = launch()
    differences = torch.zeros(2, device="cuda", dtype=torch.int64)
    torch.cuda.synchronize()
    for turn in range(3000):
        with torch.cuda.stream(streams[side := turn % 2]):
            if turn % 3 == 0:
                captured[side].fill_(torch.nan)
                graphs[side].replay()
            differences[side] += ((captured[side] if turn % 3 == 0 else launch()) != first).sum()
    torch.cuda.synchronize()
    assert differences.tolist() == [0, 0]
    torch.testing.assert_close(first.double(), wanted, rtol=0, atol=0.02)


def digests_of_a_quantized_product(runs):
    """For the default schedule and for Stream-K: a hash of each different result."""
    from tileroller.runtime.pytorch import download, upload

    x, w = (np.random.default_rng(rows).normal(size=(rows, 3584)).astype(BF16) for rows in (16, 512))
    q = tr.quantize(w, "mxfp4")
    wanted = exact(x) @ exact(q.dequantize()).T
    x, q, digests = upload(x), tr.Quantized(upload(q.data), upload(q.scales), "mxfp4"), []
    for schedule in (tr.Schedule(), tr.Schedule(stream_k="standard")):
        results = [tr.matmul(x, q.T, out_dtype=tr.f32, schedule=schedule) for _ in range(runs)]
        np.testing.assert_allclose(download(results[0]), wanted, rtol=0, atol=0.02)
        digests.append({sha256(download(result)).hexdigest() for result in results})
    return digests


class TestBitsDoNotVaryBetweenRuns:
    """https://github.com/sgl-project/sglang/issues/39455: atomics added partial sums in the order of arrival."""

    def test_in_any_order_of_workgroups(self):
        a, b = rng.normal(size=(32, 700)).astype(F16), rng.normal(size=(700, 64)).astype(F16)
        schedule = tr.Schedule(tile=(32, 32, 32), stream_k="standard", workgroups=13)
        k = product.compile(a, b, out=np.zeros((32, 64), F32), schedule=schedule)
        results = [
            run_on(emulated.Emulator(seed=seed, resident=resident), k, (a, b), np.zeros((32, 64), F32))
            for seed in range(3)
            for resident in (1, 2, None)
        ]
        assert len({result.tobytes() for result in results}) == 1
        np.testing.assert_allclose(results[0], exact(a) @ exact(b), atol=1e-4)

    @pytest.mark.parametrize("runs", [pytest.param(200, marks=GPU_MARKS)])
    def test_in_another_process(self, runs, pytestconfig):
        if pytestconfig.getoption("--gpu-as"):
            pytest.skip("the other process would take the GPU for what it is")
        script = "from peers.test_cooperation import digests_of_a_quantized_product as digests; print(digests(1))"
        with subprocess.Popen(**python(script), stdout=subprocess.PIPE, text=True) as other:
            assert str(digests_of_a_quantized_product(runs)) == other.stdout.read().strip()


@on_hopper
@pytest.mark.parametrize("grid", [{"persistent": True}, {"persistent": False}], ids=str)
def test_a_cluster_agrees_on_its_trip_count(target, grid):
    """https://github.com/deepseek-ai/DeepGEMM/pull/429: an odd count of tiles gave partners loops of two lengths.

    The report's two groups become a batch of two, and two products with the groups' depths.
    """
    size, depths = sized(target, (1408, (384, 256)), (264, (128, 64)))
    a, c = (Padded.of(integers(rng, (2, size, k), BF16)) for k in depths)
    b, d = (Padded.of(integers(rng, (2, k, size), BF16)) for k in depths)
    both, out = tr.kernel(lambda a, b, c, d: a @ b - c @ d), Padded.result((2, size, size), F32)
    wanted = exact(a) @ exact(b) - exact(c) @ exact(d)
    assert_computes(both, target, (a, b, c, d), out, wanted, tile=(128, 128, 64), cluster=2, **grid)


@everywhere
def test_barrier_phases_carry_from_tile_to_tile(target):
    """https://github.com/tile-ai/tilelang/pull/2674: a persistent workgroup's later tiles were wrong.

    Five steps of K leave a ring of three stages in another phase after each tile.
    """
    (m, n), workgroups = sized(target, ((4096, 4096), None), ((256, 192), 2))
    a, b = integers(rng, (m, 320), F16), integers(rng, (320, n), F16)
    assert_multiplies(target, a, b, tile=(64, 64, 64), stages=3, persistent=True, workgroups=workgroups)


@everywhere
def test_remapped_tiles_are_each_computed_once(target):
    """https://github.com/ROCm/FlyDSL/pull/979 and https://github.com/ROCm/aiter/pull/4315: the remap lost tiles.

    Nine tiles make a group of eight and a tail. tests/passes/test_tile_order.py enumerates the grids.
    """
    side, k = sized(target, (128, 1024), (16 if target in AMD else 64, 32))
    a, b = integers(rng, (9 * side, k), BF16), integers(rng, (k, 9 * side), BF16)
    assert_multiplies(target, a, b, tile=(side, side, min(k, 64)), tile_order=("m", 8))


class TestTheEpilogueWaitsForTheMatrixUnit:
    """https://github.com/facebookexperimental/triton/pull/3168: gfx950 gave garbage for want of wait states.

    The emulator counts them from its own tables, and tests/oracle asks LLVM.
    """

    @everywhere
    def test_one_step_of_k(self, target):
        a, b = integers(rng, (64, 16), F16), integers(rng, (16, 64), F16)
        wanted, out = np.maximum(exact(a) @ exact(b), 0), Padded.result((64, 64), F32)
        assert_computes(tr.kernel(lambda a, b: tr.relu(a @ b)), target, (a, b), out, wanted, tile=(64, 64, 16))

    @pytest.mark.parametrize("target", AMD)
    def test_the_emulator_would_notice(self, target, monkeypatch):
        def hurried(assembly):
            return Program("\n".join(line for line in assembly.splitlines() if "s_nop" not in line))

        monkeypatch.setattr(emulated, "_program", hurried)
        a, schedule = integers(rng, (64, 16), F16), tr.Schedule(tile=(64, 64, 16))
        with pytest.raises(tr.Error, match="wait state"):
            tr.kernel(lambda a: tr.relu(a @ a.T))(a, target=target, schedule=schedule)
