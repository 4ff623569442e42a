"""Experts are saved, checked, tuned, explored and compiled by PyTorch like any kernel."""

import numpy as np
import pytest
from click.testing import CliRunner
from experts.support import assert_layer, ends_of, layer
from machines import F16, GPU_MARKS, gpu_target, run, where_code_runs
from tuning.support import run_search, stored

import tileroller as tr
from tileroller.api.kernel import forget_calls
from tileroller.cli import main
from tileroller.explorer import examine
from tileroller.explorer.page import page

GROUPED = np.ones((70, 32), F16), np.ones((3, 32, 16), F16), ends_of(5, 5, 60)


@where_code_runs
def test_a_saved_layer_takes_other_tokens(target, tmp_path):
    if target == "gfx950":
        pytest.importorskip("ziglang")
    tr.moe.compile(*layer(9, 4, 2), target=target).save(tmp_path / "moe.tr")
    arrays, loaded = layer(13, 4, 2, seed=1), tr.load(tmp_path / "moe.tr")
    assert_layer(run(lambda *all, target: loaded(*all), target, *arrays), *arrays)


@where_code_runs
@pytest.mark.parametrize("name", ["grouped_matmul", "moe"])
def test_a_saved_kernel_is_checked(target, name, tmp_path):
    if target == "gfx950":
        pytest.importorskip("ziglang")
    getattr(tr, name).compile(*(layer(9, 4, 2) if name == "moe" else GROUPED), target=target).save(tmp_path / "k.tr")
    result = CliRunner().invoke(main, ["check", str(tmp_path / "k.tr"), "-o", str(tmp_path / "report.md")])
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("place", ["emulator", pytest.param("gpu", marks=GPU_MARKS)])
@pytest.mark.parametrize("name", ["grouped_matmul", "moe"])
def test_the_tuner_rejects_no_candidate(place, name, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEROLLER_TUNED", str(results := tmp_path / "tuned.json"))
    kernel, arrays = getattr(tr, name), layer(9, 4, 2) if name == "moe" else GROUPED
    try:
        if place == "gpu":
            tr.tune(kernel, *(tr.Tensor(x.shape, x.dtype) for x in arrays), candidates=3)
        else:
            run_search(kernel, *arrays)
    finally:
        forget_calls()
    trials = [trial for result in stored(results) for trial in result["trials"].values()]
    assert len(trials) > 1 and not [x for x in trials if isinstance(x, str) and not x.startswith("does not fit")]


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
def test_the_explorer(target):
    assert "cut_at_groups" in page(examine(tr.grouped_matmul, *GROUPED, target=target))


def _squared(h):
    return h[..., :16] * h[..., 16:]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=GPU_MARKS)])
def test_under_torch_compile(device):
    torch = pytest.importorskip("torch")
    arrays, target = layer(9, 4, 2, dtype=F16), gpu_target() if device == "cuda" else "gfx950"

    @torch.compile(fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")
    def compiled(*tensors):
        return tr.moe(*tensors, activation=_squared, target=target)

    result = compiled(*(torch.tensor(x, device=device) for x in arrays))
    assert_layer(result.cpu().numpy(), *arrays, activation=_squared)
