"""The search, on the emulator and by a clock of the tests' own."""

import numpy as np
import pytest
from formulas import FORMULAS
from tuning.support import EmulatedBench, InProcess, prefers_more_stages, run_search, small_operands, stored

import tileroller as tr
from tileroller.api import building, kernel
from tileroller.autotune.bench import Crashed
from tileroller.autotune.neighbours import neighbours
from tileroller.autotune.spelling import read_schedule, spell
from tileroller.library.matmul import gemm

A, B = small_operands()


def test_the_fastest_wins_and_calls_use_it_at_once(results_file, monkeypatch):
    used = []
    monkeypatch.setattr(kernel, "build", lambda *given: used.append(built := building.build(*given)) or built)
    tr.matmul(A, B)
    outcome = run_search(tr.matmul, A, B, bench=(bench := EmulatedBench()))
    default, measured = used[0].schedule, [schedule for reading in bench.timed for schedule in reading]
    assert outcome.schedule == min(measured, key=prefers_more_stages)
    assert (outcome.schedule.stages, default.stages) == (5, 4)
    assert default in bench.timed[-1] and outcome.default_microseconds == round(prefers_more_stages(default), 3)
    assert (A == 1).all() and (B == 1).all()

    for _ in range(2):
        assert (tr.matmul(A, B) == 32).all()
    assert [built.schedule for built in used] == [default, outcome.schedule]
    assert gemm.compile(A, B).report.schedule == outcome.schedule
    assert gemm.compile(A[:23], B).report.schedule.stages == 4


def test_the_default_stays_unless_it_is_clearly_beaten(results_file):
    default = gemm.compile(A, B).report.schedule
    bench = EmulatedBench(lambda schedule: 100 + 0.5 * (schedule == default))
    assert run_search(tr.matmul, A, B, bench=bench).schedule == default


def test_a_given_schedule_narrows_the_search_and_has_its_own_result(results_file):
    given = tr.Schedule(stages=2, xcc=1)
    outcome = run_search(tr.matmul, A, B, schedule=given, bench=(bench := EmulatedBench(lambda s: 1e3 / s.tile[1])))
    assert {schedule.stages for reading in bench.timed for schedule in reading} == {2}
    assert gemm.compile(A, B, schedule=given).report.schedule == outcome.schedule
    assert outcome.schedule.tile != gemm.compile(A, B).report.schedule.tile


def prefers_few_rows(schedule):
    return schedule.tile[0] + schedule.tile[1] / 2**16 + 1 / (schedule.stages or 1)


@pytest.mark.parametrize("name", ["rows and columns centred", "appending to a cache"])
def test_each_launch_is_tuned_and_has_its_own_result(results_file, name):
    formula = FORMULAS[name]
    function, arrays = formula.kernel(), formula.arrays()
    defaults = [launch.report.schedule for launch in function.compile(*arrays).launches]
    outcome = run_search(function, *arrays, bench=EmulatedBench(prefers_few_rows), candidates=1)
    compiled, ((number, other),) = function.compile(*arrays), outcome.others
    assert compiled.report.schedule == outcome.schedule and f"launch {number}: " in str(outcome)
    assert compiled.launches[number - 1].report.schedule == other.schedule != defaults[number - 1]
    assert [result["best"] for result in stored(results_file)] == [spell(outcome.schedule), spell(other.schedule)]
    assert all(isinstance(time, float) for result in stored(results_file) for time in result["final"].values())
    formula.check(function(*arrays), arrays)


def test_a_launch_that_cannot_be_checked_keeps_its_default(results_file, capsys):
    function = tr.kernel(lambda x, y: (-x, (tr.exp(y) * 1e9).astype(tr.i32) ^ 5))
    assert not run_search(function, tr.Tensor((8, 64), tr.f32), tr.Tensor((3, 5), tr.f32), candidates=1).others
    assert "launch 2 keeps its default" in capsys.readouterr().err and stored(results_file)[1]["best"] is None


def near_default(function, x, **given):
    """The default, and its neighbours' tiles and waves."""
    launch = kernel.signature_of(function := tr.kernel(function), (x,), {}).launches().main
    default = function.compile(x, schedule=(given := tr.Schedule(**given))).report.schedule
    return default, {(near.tile, near.waves) for near in neighbours(default, given, launch.problem, launch.sizes)}


def test_the_neighbours_of_kernels_that_reduce_rows():
    default, near = near_default(tr.softmax, x := tr.Tensor((4096, 1024), tr.bf16))
    (rows, columns), (m, n) = default.tile, default.waves
    assert {tile for tile, _ in near} == {(rows * 2, columns), default.tile, (rows // 2, columns)}
    assert (default.tile, (m // 2, 2 * n)) in near
    assert {tile for tile, _ in near_default(tr.softmax, x, tile=default.tile)[1]} == {default.tile}
    assert {waves for _, waves in near_default(tr.softmax, x, waves=(1, 4))[1]} == {(1, 4)}

    default, near = near_default(lambda x: x.sum(-1), tr.Tensor((4096, 2**16), tr.bf16))
    assert {tile[1] / default.tile[1] for tile, _ in near} == {0.5, 1, 2}


def test_one_launch_is_kept_to_and_has_its_own_result(results_file):
    function, x, given = tr.kernel(lambda x: x.sum(0)), np.ones((2000, 48), np.float32), tr.Schedule(launches=1)
    assert function.compile(x).report.launches == 2
    outcome = run_search(function, x, schedule=given, bench=EmulatedBench(prefers_few_rows), candidates=1)
    ((result,), report) = stored(results_file), function.compile(x, schedule=given).report
    assert result["kernel"]["given"] == "launches=1" and read_schedule(result["best"]).launches == 1
    assert (report.launches, report.schedule, outcome.others) == (1, outcome.schedule, ())
    assert function.compile(x).report.launches == 2


@pytest.mark.parametrize("is_product", [True, False])
def test_tuning_keeps_a_kernel_batch_invariant(results_file, is_product):
    """A plain product sums alike in any tile. A row's sum does not, so it keeps its own."""
    function = tr.kernel((lambda x, w: x @ w) if is_product else (lambda x, w: (x * x).sum(-1)))
    x, w = (np.random.default_rng(3).normal(size=shape).astype(np.float16) for shape in ((24, 200), (200, 32)))
    given, bench = tr.Schedule(batch_invariant=True), EmulatedBench(prefers_few_rows)
    outcome = run_search(function, x, w, schedule=given, bench=bench)
    measured = {schedule for reading in bench.timed for schedule in reading}
    assert all(schedule.batch_invariant for schedule in measured) and (len(measured) > 1) == is_product
    assert stored(results_file)[0]["kernel"]["given"] == "batch_invariant=true"
    assert function.compile(x, w, schedule=given).report.schedule == outcome.schedule
    assert (function(x, w, schedule=given)[:5] == function(x[:5], w, schedule=given)).all()


def test_an_interrupted_search_goes_on_where_it_stopped(results_file):
    whole = EmulatedBench(name="Another")
    wanted = run_search(tr.matmul, A, B, bench=whole)

    def impatient(schedule):
        if len(first.timed) == 3:
            raise KeyboardInterrupt
        return prefers_more_stages(schedule)

    first, second, third = EmulatedBench(impatient), EmulatedBench(), EmulatedBench()
    with pytest.raises(KeyboardInterrupt):
        run_search(tr.matmul, A, B, bench=first)
    assert len(stored(results_file)[1]["trials"]) == 3 and stored(results_file)[1]["best"] is None
    assert run_search(tr.matmul, A, B, bench=second) == wanted
    assert first.timed + second.timed == whole.timed
    assert run_search(tr.matmul, A, B, bench=third) == wanted and not third.timed
    assert run_search(tr.matmul, A, B, bench=third, again=True) == wanted and third.timed == whole.timed


class Spoiling(EmulatedBench):
    """The first so many runs get one bit wrong."""

    left = 0

    def run(self, launch, results):
        written = super().run(launch, results)
        written[0][len(written[0]) // 2] ^= self.left > 0
        self.left -= 1
        return written


def test_a_wrong_result_is_rejected_even_from_the_default(results_file, capsys):
    default, bench = gemm.compile(A, B).report.schedule, Spoiling(lambda schedule: 1.0)
    bench.left = 1
    outcome = run_search(tr.matmul, A, B, bench=bench)
    assert outcome.schedule != default and outcome.default_microseconds is None
    assert stored(results_file)[0]["trials"][spell(default)].startswith("wrong in 1 of 768 elements: out0[12, 0] is ")
    assert f"rejected {spell(default)}: wrong in 1" in capsys.readouterr().err

    bench.left = 100
    with pytest.raises(tr.Error, match="no schedule of gemm gives a right result; the default: wrong in 1 of"):
        run_search(tr.matmul, A, B, bench=bench, again=True)
    assert stored(results_file)[0]["best"] is None


def test_a_schedule_that_crashed_is_not_run_again(results_file):
    class Crashing(EmulatedBench):
        def run(self, launch, results):
            raise Crashed("an illegal address")

    with pytest.raises(tr.Error, match="has crashed the GPU"):
        run_search(tr.matmul, A, B, bench=Crashing())
    (culprit,) = stored(results_file)[0]["trials"]
    run_search(tr.matmul, A, B, bench=(bench := EmulatedBench()))
    assert bench.timed and not any(read_schedule(culprit) in reading for reading in bench.timed)


def test_a_job_that_was_lost_is_tried_again_next_time(results_file):
    class Losing(InProcess):
        def replies(self, source, jobs):
            yield from super().replies(source, jobs[:1])
            yield from ((number, {"failure": "lost"}) for number in range(1, len(jobs)))

    run_search(tr.matmul, A, B, pool=Losing())
    before = len(stored(results_file)[0]["trials"])
    run_search(tr.matmul, A, B)
    assert before < len(trials := stored(results_file)[0]["trials"]) and "lost" not in str(trials)


def test_without_a_file_the_result_holds_for_this_process(monkeypatch):
    monkeypatch.setattr("tileroller.autotune.results._in_memory", [])
    double, x = tr.kernel(lambda x: x * 2), np.ones((8, 64), np.float32)
    outcome = run_search(double, x, bench=EmulatedBench(lambda schedule: 1 / schedule.tile[1]))
    assert outcome.schedule.tile[1] == 256 and double.compile(x).report.schedule == outcome.schedule


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((tr.matmul, A, B), {}, "the emulator, which has no clock"),
        ((np.matmul, A, B), {}, "neither tileroller.matmul nor"),
        ((tr.matmul, A), {}, "matmul takes a, b"),
        ((tr.matmul, A, B), {"b": B}, "matmul takes a, b"),
        ((tr.matmul, A, B), {"beta": 2}, "no c for it to scale"),
        ((tr.matmul, A, A), {}, "cannot multiply"),
        ((tr.matmul, A, B), {"candidates": 0}, "from 1 to 1024"),
        ((tr.matmul, A, B), {"schedule": "fast"}, "give a tileroller.Schedule"),
        ((gemm, A, B), {"passes": {}}, "passes of your own"),
    ],
)
def test_what_cannot_be_tuned_is_refused(arguments, options, message):
    with pytest.raises(tr.Error, match=message):
        tr.tune(*arguments, **options)


def test_sums_that_cannot_be_checked_are_refused(results_file):
    with pytest.raises(tr.Error, match="never exact"):
        run_search(tr.matmul, A, B, schedule=tr.Schedule(accumulation="f16"))


def test_an_empty_or_enormous_problem_is_refused(results_file):
    with pytest.raises(tr.Error, match="nothing to tune"):
        run_search(tr.matmul, A[:0], B)
    with pytest.raises(tr.Error, match="tuning is limited to 8"):
        run_search(tr.kernel(lambda x: -x), tr.Tensor((2**20, 2**20), tr.f32))
