"""The fitted model's file, and the built-in model beside timings."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tileroller as tr
from tileroller.plan.choosing.model.fit import BUILT_IN, read_fit

CHOOSE = """
import tileroller as tr
a = tr.Tensor((256, 65536), tr.bf16)
print(tr.kernel(lambda a, w: a @ w.T).compile(a, a, target="sm_90a").report.schedule.stream_k)
"""


def changed_model(folder, change):
    change(fields := json.loads(BUILT_IN.read_bytes()))
    (path := folder / "mine.json").write_text(json.dumps(fields))
    return path


def test_another_model_makes_other_choices(tmp_path):
    """The built-in one splits so long a K."""
    path = changed_model(tmp_path, lambda fields: fields["constants"].update(streaming=1e9))
    settings = os.environ | {"TILEROLLER_MODEL": str(path), "PYTHONPATH": str(Path(tr.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", CHOOSE], env=settings, text=True).strip() == "None"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda fields: fields.update(version=2), "version"),
        (lambda fields: fields["constants"].pop("latency"), "latency"),
        (lambda fields: fields["constants"].update(products=0), "products"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused(tmp_path, change, cause):
    with pytest.raises(tr.Error, match=f"cannot read the model in .*mine.json.*{cause}"):
        read_fit(changed_model(tmp_path, change))


@pytest.mark.parametrize("gpu", ["H100", "H200"])
def test_the_built_in_model_picks_well_among_the_timings(gpu, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(Path(__file__).parents[2])
    from benchmarks.model import fitting, timings

    table = fitting.Table(timings.read(getattr(timings, gpu)))
    losses = table.picks(read_fit(BUILT_IN)) / np.array([min(line.times) for line in table.lines]) - 1
    assert losses.mean() < 0.035 and np.quantile(losses, 0.9) < 0.09
