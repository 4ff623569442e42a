"""What can be counted in the main loops of the large default kernels."""

import re

import numpy as np
import pytest
from machines import assert_same, exact, integers

import tileroller as tr
from tileroller.emulator import Program
from tileroller.targets import find_target

product = tr.kernel(lambda a, b: a @ b.T)


@pytest.fixture
def runs(monkeypatch):
    """The emulator's statistics of each launch."""
    statistics, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *args, **options: statistics.append(run(*args, **options)))
    return statistics


def operand(dtype, size):
    values = integers(np.random.default_rng(0), (size, 512)) if size <= 256 else None
    if isinstance(dtype, str):
        huge = tr.Quantized(tr.Tensor((size, size // 2), tr.u8), tr.Tensor((size, size // 32), tr.u8), dtype)
        return huge if values is None else tr.quantize(values, dtype)
    return tr.Tensor((size, size), dtype) if values is None else values.astype(dtype.numpy)


@pytest.mark.parametrize(
    ("target", "dtype", "tile", "instruction", "most"),
    [
        ("gfx950", tr.f16, (256, 256, 64), (16, 16, 32), 0.75),
        ("gfx950", tr.e4m3, (256, 256, 128), (16, 16, 128), 1.5),
        ("gfx942", tr.f16, (256, 256, 64), (16, 16, 16), 0.45),
        ("gfx950", "mxfp4", (256, 256, 256), (16, 16, 128), 1.2),
    ],
)
def test_few_other_instructions_and_no_conflicts(target, dtype, tile, instruction, most, runs):
    large, small = operand(dtype, 8192), operand(dtype, 256)
    k = product.compile(large, large, target=target, schedule=tr.Schedule(tile=tile))
    counts = k.report.main_loop
    print(counts, sum(counts.values()) / counts["matrix"] - 1)
    assert k.report.schedule.instruction == instruction
    assert sum(counts.values()) / counts["matrix"] - 1 <= most

    lines = k.assembly.splitlines()
    multiplies = [number for number, line in enumerate(lines) if "v_mfma" in line]
    assert "accvgpr" not in "".join(lines[multiplies[0] : multiplies[-1]])
    assert np.diff(multiplies).max() <= 10, "other instructions are bunched together"

    values = exact(small.dequantize() if isinstance(dtype, str) else small)
    assert_same(k(small, small), values @ values.T)
    assert runs[0].lds_bank_conflicts == 0


@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
@pytest.mark.parametrize(
    ("target", "dtype", "tile"),
    [
        ("gfx942", tr.f16, (256, 256, 64)),
        ("gfx950", tr.f16, (256, 256, 64)),
        ("gfx942", tr.f32, (128, 128, 32)),
        ("gfx942", tr.f16, (128, 256, 64)),
        ("gfx1100", tr.f16, (128, 128, 32)),
    ],
)
def test_transposed_operands_have_no_conflicts(target, dtype, tile, orders, runs):
    rng = np.random.default_rng(1)
    a, b = (
        integers(rng, (rows, tile[2])).astype(dtype.numpy, order) for rows, order in zip(tile, orders, strict=False)
    )
    assert_same(product(a, b, target=target, schedule=tr.Schedule(tile=tile)), exact(a) @ exact(b).T)
    assert runs[0].lds_bank_conflicts == 0


def test_a_tile_of_256_by_224_fills_all_of_gfx942():
    a = tr.Tensor((4096, 4096), tr.f16)
    assert sorted(product.compile(a, a, target="gfx942").report.schedule.tile[:2]) == [224, 256]


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1100"])
@pytest.mark.parametrize(("m", "n", "k"), [(16, 1024, 8192), (4096, 16, 14336), (1, 4096, 4096)])
def test_a_skinny_product_fills_the_chip_and_keeps_loads_in_flight(target, m, n, k, monkeypatch):
    grids = []
    monkeypatch.setattr(Program, "run", lambda _, grid, *args, **options: grids.append(grid[0]))
    a, b = np.empty((m, k), np.float16), np.empty((n, k), np.float16)
    kernel = product.compile(a, b, target=target)
    kernel(a, b)
    assert grids[0] >= find_target(target).compute_units

    loop = next(part for part in kernel.assembly.split("\n.L") if re.search("v_(mfma|wmma)", part))
    after_the_last_load = loop.rpartition("buffer_load")[2].partition("s_cbranch")[0]
    assert "s_barrier" in after_the_last_load and "vmcnt(0)" not in after_the_last_load
