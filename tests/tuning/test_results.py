"""The file of tuning results."""

import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from tuning.first_keys import CALLS
from tuning.support import run_search, small_operands, stored

import tileroller as tr
from tileroller.api.kernel import Kernel, signature_of
from tileroller.api.tuned import tuned_schedule
from tileroller.autotune import results
from tileroller.autotune.keys import key_of
from tileroller.autotune.spelling import read_schedule, spell
from tileroller.cli.stand_ins import stand_in
from tileroller.library.matmul import gemm
from tileroller.plan.choosing.defaults import choices
from tileroller.targets import find_target

VERSION_1 = (Path(__file__).parents[1] / "released" / "tuned.json").read_text()
FIRST_KEYS = json.loads((Path(__file__).parent / "first_keys.json").read_text())
A, B = small_operands()
X, RAGGED, Q = tr.Tensor((16, 4096), tr.bf16), tr.Tensor((999, 1003), tr.f16), stand_in("mxfp4", (1024, 4096))


@tr.kernel
def layer(x, w, bias, seed):
    return tr.dropout(tr.gelu(x @ w.T + bias), 0.1, seed)


def looked_up(kernel, *arguments, target="sm_90a", **given):
    return tuned_schedule(
        signature_of(kernel, arguments, {}).launches().main, None, find_target(target), tr.Schedule(**given)
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_version_1_still_applies(results_file, encoding):
    results_file.write_text(VERSION_1, encoding, newline="\r\n")
    assert gemm.compile(A, B).report.schedule.stages == 3
    assert looked_up(gemm, X, Q.T, stream_k="none").tile == (16, 128, 256)
    assert looked_up(layer, X, X, tr.Tensor((16,), tr.f32), 7).stages == 3


@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_of_the_first_release_keeps_its_key(name):
    function, *arguments = CALLS[name]
    kernel = function if isinstance(function, Kernel) else tr.kernel(function)
    (launch,) = signature_of(kernel, arguments, {}).launches().each
    assert key_of(launch.problem, launch.sizes, find_target("gfx950"), tr.Schedule()) == FIRST_KEYS[name]


def test_launches_that_reduce_or_gather_otherwise_have_other_keys():
    x, rows = tr.Tensor((64, 64), tr.f32), tr.Tensor((64,), tr.i32)
    functions = (
        lambda x, rows: x + rows[:, None],
        lambda x, rows: x[rows] + rows[:, None],
        lambda x, rows: x + x.sum(-1, keepdims=True) + rows[:, None],
        lambda x, rows: x + x.max(-1, keepdims=True) + rows[:, None],
        lambda x, rows: tr.cumsum(x, axis=-1) + rows[:, None],
    )
    launches = [signature_of(tr.kernel(function), (x, rows), {}).launches().main for function in functions]
    assert len({str(key_of(x.problem, x.sizes, find_target("gfx950"), tr.Schedule())) for x in launches}) == 5


def test_a_result_holds_only_for_its_own_call(results_file):
    results_file.write_text(VERSION_1)
    assert looked_up(gemm, A, B, target="gfx950") == looked_up(gemm, A, B, None, None, None, tr.f16, target="gfx950")
    for others in [(A, B.copy()), (A[1:], B), (A, B, None, 2.0), (A, B, None, None, None, tr.f32), (A.astype("f4"), B)]:
        assert looked_up(gemm, *others, target="gfx950") is None
    assert looked_up(gemm, A, B, target="gfx942") is None
    assert looked_up(gemm, X, Q.T) is None
    assert looked_up(gemm, X, stand_in("mxfp4", (1024, 4096), layout="lane_words.1").T, stream_k="none") is None
    assert gemm.compile(A, B, passes={"remap_output_tiles": lambda graph: graph}).report.schedule.stages == 4

    signature = signature_of(gemm, (A, B), {})
    key = key_of(
        signature.launches().main.problem, signature.launches().main.sizes, find_target("gfx950"), tr.Schedule()
    )
    found = [results.best_schedule(results.all_results(), gpu, key) for gpu in ("Emulated", "Another")]
    assert found[0].stages == 3 and found[1] is None


@pytest.mark.parametrize("best", ["tile=4096,4096,64", "tile=32,32,64 stages=16 load_a=tma", "colour=red", "tile=?"])
def test_a_schedule_that_no_longer_fits_gives_way_to_the_default(results_file, best):
    default, document = gemm.compile(A, B).report.schedule, json.loads(VERSION_1)
    document["results"][0]["best"] = best
    results_file.write_text(json.dumps(document))
    assert gemm.compile(A, B).report.schedule == default


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VERSION_1[:300], "line 1[0-9] column"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "version 2, from a newer tileroller"),
        (VERSION_1.replace('"trials"', '"notes"'), r"unknown field `notes` - at `\$.results\[0]`"),
        (
            '{"version": 1, "results": [{"gpu": "", "kernel": {}, "final": {"": "fast"}}]}',
            r"got `str` - at `\$.results\[0].final",
        ),
        ('{"version": 1, "results": [7]}', r"Expected `object`, got `int` - at `\$.results\[0]`"),
        ("[1, 2]", "Expected `object`, got `array`"),
        ("[" * 100_000, "recursion"),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_read_is_named_and_kept(results_file, text, cause):
    results_file.write_text(text)
    with pytest.warns(UserWarning, match=f"using default schedules.*tuned.json.*{cause}"):
        assert (tr.matmul(A, B) == 32).all()
    with pytest.raises(tr.Error, match=cause):
        run_search(tr.matmul, A, B)
    assert results_file.read_text() == text


def test_a_search_measures_another_release_anew_and_keeps_other_results(results_file):
    results_file.write_text(VERSION_1)
    before = stored(results_file)
    run_search(tr.matmul, A, B)
    assert stored(results_file)[1:] == before[1:]
    assert min(stored(results_file)[0]["trials"].values()) > 10 > max(before[0]["final"].values())


def test_a_file_that_cannot_be_written_is_refused(results_file, monkeypatch):
    results_file.touch()
    monkeypatch.setenv("TILEROLLER_TUNED", str(results_file / "inside.json"))
    with pytest.raises(tr.Error, match=r"cannot write .*inside.json"):
        run_search(tr.matmul, A, B)


def test_processes_lose_none_of_each_others_trials(results_file):
    script = """
import os, sys
from tileroller.autotune.results import editing
os.fork(), os.fork()
for i in range(10):
    with editing("Emulated", {}) as result:
        result.trials[f"{os.getpid()} {i}"] = i
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, capture_output=True)  # waits for all
    assert len(stored(results_file)[0]["trials"]) == 40


@pytest.mark.parametrize("target", ["sm_90a", "gfx950"])
@pytest.mark.parametrize("operands", [(X, Q.T), (X.T, X), (RAGGED, RAGGED.T)])
def test_the_text_of_a_schedule_gives_the_same_kernel_again(operands, target):
    signature = signature_of(gemm, operands, {})
    problem = signature.launches().main.problem, signature.launches().main.sizes, find_target(target)
    for choice in islice(choices(*problem, tr.Schedule()), 8):
        assert next(choices(*problem, read_schedule(spell(choice.schedule)))) == choice
