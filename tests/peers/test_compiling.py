"""Caches that hand out the wrong kernel, and compilations that never end."""

import os
import subprocess

import numpy as np
import pytest
from cases import seeds
from machines import BF16, F16, F32, Padded, everywhere, exact, integers
from peers.support import assert_computes, product, python

import tileroller as tr
from tileroller.api import building
from tileroller.errors import Unfit

rng = np.random.default_rng(22)
SECONDS = 10  # of processor time for one kernel, the assembler's included


def test_eight_processes_fill_one_cache(tmp_path, monkeypatch):
    """https://github.com/flashinfer-ai/flashinfer/issues/4062: workers that started together loaded half a file.

    tests/runtime/test_cache.py truncates and corrupts entries.
    """
    monkeypatch.setenv("TILEROLLER_CACHE", str(tmp_path))
    script = (
        "import numpy as np, tileroller as tr\n"
        "for factor in (3, 5): assert tr.kernel(lambda x: factor * x)(np.ones(8, 'f'))[7] == factor"
    )
    processes = [subprocess.Popen(**python(script)) for _ in range(8)]
    assert [process.wait() for process in processes] == [0] * 8
    assert len(list((tmp_path / "kernels").iterdir())) == 2


class TestNoOtherProblemsKernelIsReused:
    """https://github.com/ROCm/FlyDSL/issues/317: the cache's key left out the shape."""

    CHANGES = (
        {},
        {"m": 40},
        {"k": 33},
        {"pad": 8},
        {"pad": 1},
        {"offset": 1},
        {"transposed": True},
        {"dtype": BF16},
        {"result": F16},
        {"factor": 3},
    )

    @staticmethod
    def problem(m=16, k=32, dtype=F16, result=F32, factor=2, **layout):
        a, b = Padded.of(integers(rng, (m, k), dtype), **layout), Padded.of(integers(rng, (k, 16), dtype))
        return (a, b), Padded.result((m, 16), result), factor

    @everywhere
    def test_in_memory(self, target):
        kernels = {factor: tr.kernel(lambda a, b, factor=factor: a @ b * factor) for factor in (2, 3)}
        for change in self.CHANGES:
            (a, b), out, factor = self.problem(**change)
            assert_computes(kernels[factor], target, (a, b), out, exact(a) @ exact(b) * factor)

    def test_on_disk(self, tmp_path, monkeypatch):
        def assembly(target="gfx950", stages=None, **change):
            building._code.cache_clear()
            (a, b), out, factor = self.problem(**change)
            kernel, schedule = tr.kernel(lambda a, b: a @ b * factor), tr.Schedule(stages=stages)
            return kernel.compile(a.view, b.view, out=out.view, target=target, schedule=schedule).assembly

        changes = [*self.CHANGES, {"stages": 1}, {"target": "gfx942"}, {"target": "sm_90a"}]
        with monkeypatch.context() as patch:
            patch.setenv("TILEROLLER_CACHE", str(tmp_path))
            through_the_cache = [assembly(**change) for change in changes]
        assert any(tmp_path.rglob("*.kernel"))
        assert through_the_cache == [assembly(**change) for change in changes]


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
class TestNoTileTakesLongToCompile:
    """https://github.com/NVIDIA/cutlass/issues/2677: one small tile took two minutes."""

    @staticmethod
    def seconds(target, tile):
        x, start = tr.Tensor((4096, 4096), tr.f16), sum(os.times()[:4])
        assert product.compile(x, x, target=target, schedule=tr.Schedule(tile=tile)).report.schedule.tile == tile
        return sum(os.times()[:4]) - start

    def test_the_reported_tile(self, target):
        assert self.seconds(target, (128, 256, 16)) < SECONDS

    @pytest.mark.parametrize("seed", seeds(3))
    def test_any_tile_that_fits(self, target, seed):
        sides = [16, 32, 48, 64, 96, 128, 192, 256, 512, 1024]
        for tile in np.random.default_rng(seed).choice(sides, (100, 3)).tolist():
            try:
                assert self.seconds(target, tuple(tile)) < SECONDS
            except Unfit:
                continue
            return
        pytest.fail("no tile fits")
