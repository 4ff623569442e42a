"""Files as release 0.1.0 stored them. Every later commit must open them, and get the right values.

Never write one again: a failure here is what a user would meet after upgrading. The cubins are from CUDA 12.9, and the
tuning results from a search on the emulator whose clock prefers more stages. `layer.gfx950.tr` and `tuned.json` also
serve the tests of damaged files.
"""

import json
import math
import zipfile
from pathlib import Path

import numpy as np
import pytest
from client import gemm
from machines import BF16, F16, assert_same, exact, run, where_code_runs
from released.subjects import activated, pattern, weight

import tileroller as tr
from tileroller.api.saved import save
from tileroller.autotune.spelling import read_schedule
from tileroller.library.matmul import gemm as product

HERE = Path(__file__).parent
each_layout = pytest.mark.parametrize("layout", ["checkpoint", "lane_words.1", "scale_tiles.1"])
W = weight(40, 96)  # what the files of weights and layers hold


def stored_weight(layout):
    with np.load(HERE / f"weight.{layout}.npz") as arrays:
        return tr.Quantized(arrays["data"], arrays["scales"], "mxfp4", layout=layout)


@pytest.mark.parametrize(
    ("name", "copies"),
    [("layer.gfx950", 0), ("dense.gfx950", 0), ("dense.sm_90a", 2), ("quantized.gfx950", 0), ("quantized.sm_90a", 0)],
)
def test_a_saved_kernel_opens_and_nothing_in_it_is_lost(name, copies, tmp_path):
    """Without a GPU this is all that can be asked of Hopper's."""
    loaded = tr.load(HERE / f"{name}.tr")
    assert (loaded.report.schedule.stream_k, loaded.report.aligning_copies) == ("standard", copies)
    save(loaded._contents, tmp_path / "again.tr")
    with zipfile.ZipFile(HERE / f"{name}.tr") as old, zipfile.ZipFile(tmp_path / "again.tr") as new:
        assert new.namelist() == old.namelist()
        assert {name for name in old.namelist() if new.read(name) != old.read(name)} <= {"kernel.json", "kernel.h"}
        before, after = (json.loads(archive.read("kernel.json")) for archive in (old, new))
    assert (after["launches"], after["steps"][0]["schedule"]) == (before["launches"], before["schedule"])
    for parameter in [*before["interface"]["parameters"], {"arrays": before["interface"]["results"]}]:
        for array in parameter["arrays"]:
            (array["shape"],) = array.pop("shapes")
    assert before["interface"].items() <= after["interface"].items()
    assert tr.load(tmp_path / "again.tr")._contents.interface == loaded._contents.interface


def assert_is_a_layer(name, target, depth):
    loaded = tr.load(HERE / f"{name}.{target}.tr")
    x, w, bias = pattern((70, depth), F16), pattern((40, depth), F16, seed=1), pattern((40,))
    got = run(lambda *arguments, target: loaded(*arguments), target, x, w, bias, 0.5)
    assert_same(got, np.maximum(0.5 * exact(x) @ exact(w).T + bias, 0))


def test_a_saved_kernel_with_scratch_runs():
    assert_is_a_layer("layer", "gfx950", 96)


@where_code_runs
def test_a_saved_kernel_for_ragged_operands_runs(target):
    if not (HERE / f"dense.{target}.tr").exists():
        pytest.skip("there is no file for this GPU")
    assert_is_a_layer("dense", target, 131)


@where_code_runs
def test_a_saved_kernel_with_a_quantized_argument_runs(target):
    if not (path := HERE / f"quantized.{target}.tr").exists():
        pytest.skip("there is no file for this GPU")
    layout = "lane_words.1" if target == "sm_90a" else "scale_tiles.1"

    def call(x, data, scales, target):
        return tr.load(path)(x, tr.Quantized(data, scales, "mxfp4", layout=layout).T, shift=-3)

    x, q = pattern((5, 512), BF16), tr.quantize(w := weight(96, 512), "mxfp4").relayout(target)
    narrow, shifted = run(call, target, x, q.data, q.scales)
    assert narrow.dtype == BF16
    assert_same(narrow, exact(x) @ w.T)
    assert_same(shifted, exact(x) @ w.T - 3)


def test_a_saved_kernel_keeps_its_tied_sizes_and_what_may_be_in_place():
    """`gram` was compiled for f32 arrays of (8, 8), (8, 8) and (1, 8)."""
    loaded, x, c, row = tr.load(HERE / "gram.gfx950.tr"), pattern((12, 12)), pattern((12, 12), seed=1), pattern((1, 12))
    wanted = exact(x) @ exact(x).T + c + row
    assert_same(loaded(x, c, row, out=c), wanted)
    with pytest.raises(tr.Error, match="overlaps x"):
        loaded(x, c, row, out=x)
    with pytest.raises(tr.Error, match=r"c has shape \(12, 8\), and the saved kernel takes \(m=12, m=12\)"):
        loaded(x, c[:, :8], row[:, :8])
    with pytest.raises(tr.Error, match=r"row has shape \(12, 12\)"):
        loaded(x, c, c)


def test_the_assembly_of_the_gemm_client_loads():
    assert "correct in all 2560 elements" in gemm(f"validate --load '{HERE}/gemm.gfx942.s' -M 40 -N 64").output


@each_layout
@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
def test_a_weight_keeps_its_values(layout, target):
    q, x = stored_weight(layout), pattern((8, 96), BF16)
    assert_same(q.dequantize(), W)
    assert_same(tr.matmul(x, q.T, out_dtype=tr.f32, target=target), exact(x) @ W.T)


@each_layout
def test_the_state_of_a_linear_layer_loads(layout):
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    from tileroller.pytorch import Linear

    (layer,) = model = torch.nn.Sequential(Linear(96, 40))
    model.load_state_dict(files.load_file(HERE / f"linear.{layout}.safetensors"))
    x = pattern((8, 96))
    got = tr.matmul(torch.from_numpy(x), layer.weight.T, layer.bias.detach(), out_dtype=tr.f32, target="gfx950")
    assert_same(got.numpy(), x @ W.T + pattern((40,)))


def test_the_state_of_a_layer_with_zero_points_loads():
    torch, files = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    from tileroller.pytorch import Linear

    (layer,) = model = torch.nn.Sequential(Linear(96, 40, format="int4", block=32, zero_points=True))
    model.load_state_dict(files.load_file(HERE / "linear.2.int4.safetensors"))
    assert_same(layer.weight.dequantize().numpy(), np.arange(40 * 96, dtype=np.float32).reshape(40, 96) % 16 - 3)
    assert_same(layer.bias.detach().numpy(), pattern((40,)))


def tuned_activation():
    x, w, bias = pattern((24, 32), F16) / 8, pattern((32, 32), F16, seed=1), pattern((32,))
    y = exact(x) @ exact(w).T + bias
    above = np.tanh(y) + 1 / (1 + np.exp(-y)) / np.sqrt(abs(y) + 1)
    below = y / 2 * np.vectorize(math.erfc)(-y / math.sqrt(2)) + np.exp(y)
    return activated, (x, w, bias), np.where(y > 0, above, below)


def tuned_quantized_product():
    x = pattern((8, 96), BF16)
    return product, (x, stored_weight("scale_tiles.1").T, None, None, None, tr.f32), exact(x) @ W.T


def tuned_product():
    a, b = pattern((24, 32), F16), pattern((32, 32), F16, seed=1).T
    return product, (a, b), exact(a) @ exact(b)


@pytest.mark.parametrize(
    ("file", "number", "call"),
    [
        ("searched.json", 0, tuned_activation),
        ("searched.json", 1, tuned_quantized_product),
        ("tuned.json", 0, tuned_product),
    ],
)
def test_a_tuned_schedule_is_taken(file, number, call, monkeypatch):
    function, arguments, wanted = call()
    best = read_schedule(json.loads((HERE / file).read_text())["results"][number]["best"])
    assert function.compile(*arguments).report.schedule != best
    monkeypatch.setenv("TILEROLLER_TUNED", str(HERE / file))
    compiled = function.compile(*arguments)
    assert compiled.report.schedule == best
    np.testing.assert_allclose(compiled(*arguments), wanted, rtol=1e-5, atol=1e-6)
