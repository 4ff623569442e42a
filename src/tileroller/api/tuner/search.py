"""The search for a launch: the model's best schedules, then neighbours of the fastest, then a final of the leaders.

Each step follows from the stored trials alone, so a search that starts again skips all that is done.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from tileroller.api.building import COMPILING, Built, Options, build
from tileroller.api.kernel import forget_calls
from tileroller.api.launches import Launch
from tileroller.api.tuner.request import TuningRequest
from tileroller.api.tuner.trials import Trials
from tileroller.api.workers import CompileJob, Pool, compile_all
from tileroller.autotune import results
from tileroller.autotune.bench import Bench, Crashed, Run
from tileroller.autotune.keys import key_of
from tileroller.autotune.neighbours import neighbours
from tileroller.autotune.spelling import read_schedule, spell
from tileroller.errors import Error, Unfit
from tileroller.plan.choosing.defaults import choices, sums_alike_in_any_tile
from tileroller.plan.nest import Fold, RunningSum
from tileroller.runtime import cache
from tileroller.schedule import Schedule
from tileroller.targets import Target

if TYPE_CHECKING:
    from rich.progress import Progress

_PARENTS, _FINALISTS = 2, 4
_ROUNDS, _FINAL_ROUNDS = 3, 11
_NOISE = 0.01  # by which a schedule must beat the default


@dataclass(frozen=True)
class SearchResult:
    schedule: Schedule
    microseconds: float
    default_microseconds: float | None  # unless the default was rejected
    others: tuple[tuple[int, "SearchResult"], ...] = ()  # if this is the main launch's: the other launches, from 1

    def __str__(self) -> str:
        default = f"{self.default_microseconds:.1f} µs" if self.default_microseconds else "rejected"
        own = f"{self.microseconds:.1f} µs (default: {default}) with {spell(self.schedule)}"
        return own + "".join(f"\n  launch {number}: {other}" for number, other in self.others)


class Search:
    """`whole` is the schedule that was given for the whole call."""

    def __init__(
        self,
        request: TuningRequest,
        launch: Launch,
        target: Target,
        whole: Schedule,
        bench: Bench,
        pool: Pool,
        progress: "Progress",
    ) -> None:
        self._request, self._launch, self._target, self._whole = request, launch, target, whole
        self._bench, self._pool, self._progress = bench, pool, progress
        with COMPILING:
            launches = request.example.signature.launches(whole)
            self._problem, self._sizes, self._given = launch.problem, launch.sizes, launches.schedule_for(launch, whole)
            self._result = results.TuningResult(bench.name, key_of(self._problem, self._sizes, target, self._given))
            self._is_tile_fixed = bool(whole.batch_invariant) and self._tile_orders_sums()
        number = f", launch {launches.each.index(launch) + 1}" if len(launches.each) > 1 else ""
        self._name = self._problem.nest.name + number
        self._passed: dict[Schedule, list[Run]] = {}  # those that this search has found right

    def run(self, candidates: int, *, again: bool) -> SearchResult:
        if 0 in self._sizes.values():
            raise Error(f"the sizes are {self._result.kernel['sizes']}; an empty problem has nothing to tune")
        with COMPILING:
            default = build(self._problem, self._sizes, self._target, Options(schedule=self._given)).schedule
            ranked = choices(self._problem, self._sizes, self._target, self._given)
            ranked = islice(ranked, 0 if self._is_tile_fixed else candidates)
            first = list(dict.fromkeys([default, *(choice.schedule for choice in ranked)]))[:candidates]
        with self._editing() as result:
            compiler = cache.SOURCE_DIGEST[:12]
            if again or result.compiler != compiler:
                result.compiler, result.trials, result.final = compiler, {}, {}
        self._measure("the model's best", first)
        parents = [schedule for schedule in _fastest(self._result.trials) if schedule in first][:_PARENTS]
        self._measure("their neighbours", [near for parent in parents for near in self._neighbours(parent)])
        final = self._result.final or self._final(default)
        winner, usual = _fastest(final)[0], final.get(spell(default))
        if usual and usual <= final[spell(winner)] * (1 + _NOISE):
            winner = default
        with self._editing() as result:
            result.best, result.final = spell(winner), final
        forget_calls()
        return SearchResult(winner, final[spell(winner)], usual)

    @cached_property
    def _trials(self) -> Trials:
        return Trials(self._request, self._whole, self._launch, self._bench)

    @contextmanager
    def _editing(self) -> Iterator[results.TuningResult]:
        with results.editing(self._result.gpu, self._result.kernel) as self._result:
            yield self._result

    def _tile_orders_sums(self) -> bool:
        """A result holds for one number of rows, so a batch-invariant kernel must then keep the tile of all others."""
        nest = self._problem.nest
        if nest.products:
            return not sums_alike_in_any_tile(self._problem, self._target, self._given)
        return bool(nest.all(Fold) or nest.all(RunningSum))

    def _neighbours(self, parent: Schedule) -> Iterator[Schedule]:
        for near in neighbours(parent, self._given, self._problem, self._sizes):
            with suppress(Unfit):
                with COMPILING:
                    choice = next(choices(self._problem, self._sizes, self._target, near))
                if not self._is_tile_fixed or (near.tile, near.waves) == (parent.tile, parent.waves):
                    yield choice.schedule

    def _measure(self, title: str, schedules: list[Schedule]) -> None:
        new = [schedule for schedule in dict.fromkeys(schedules) if spell(schedule) not in self._result.trials]
        for schedule in self._checked(title, new):
            self._record(schedule, self._times([schedule], _ROUNDS)[spell(schedule)])

    def _final(self, default: Schedule) -> dict[str, float]:
        timed = _fastest(self._result.trials)
        finalists = [schedule for place, schedule in enumerate(timed) if place < _FINALISTS or schedule == default]
        unchecked = [schedule for schedule in finalists if schedule not in self._passed]  # an earlier search timed them
        list(self._checked("the finalists", unchecked))
        if not (right := [schedule for schedule in finalists if schedule in self._passed]):
            reason = self._result.trials.get(spell(default), "it could not be compiled")
            raise Error(f"no schedule of {self._name} gives a right result; the default: {reason}")
        return self._times(right, _FINAL_ROUNDS)

    def _times(self, schedules: list[Schedule], rounds: int) -> dict[str, float]:
        """As they are stored."""
        times = self._bench.times({schedule: self._passed[schedule] for schedule in schedules}, rounds)
        return {spell(schedule): round(time, 3) for schedule, time in times.items()}

    def _checked(self, title: str, schedules: list[Schedule]) -> Iterator[Schedule]:
        """Those that compile and give the right result, as each is ready."""
        if not schedules:
            return
        task = self._progress.add_task(f"{self._name}: {title}", total=len(schedules))
        jobs = [CompileJob(self._problem, self._sizes, self._target.name, schedule) for schedule in schedules]
        for number, built in compile_all(self._pool, jobs):
            schedule = schedules[number]
            if isinstance(built, Unfit):
                self._record(schedule, f"does not fit: {str(built).splitlines()[0]}")
            elif isinstance(built, Error):  # not recorded, since it may go better next time
                self._say(f"skipped {spell(schedule)}: {built}")
            elif fault := self._fault(schedule, built):
                self._record(schedule, fault)
                self._say(f"rejected {spell(schedule)}: {fault}")
            else:
                yield schedule
            self._progress.advance(task)

    def _fault(self, schedule: Schedule, built: Built) -> str | None:
        trials = self._trials  # outside the `try`: an error in making these is no fault of the schedule
        try:
            fault = trials.fault(runs := trials.runs(built))
        except Crashed as error:
            self._record(schedule, f"crashed: {error}")
            raise Crashed(
                f"{spell(schedule)} has crashed the GPU ({error}); a new process will go on past it"
            ) from None
        except Error as error:
            return f"cannot run: {error}"
        if fault is None:
            self._passed[schedule] = runs
        return fault

    def _record(self, schedule: Schedule, trial: float | str) -> None:
        with self._editing() as result:
            result.trials[spell(schedule)], result.final = trial, {}
            if isinstance(trial, str) and result.best == spell(schedule):
                result.best = None

    def _say(self, text: str) -> None:
        self._progress.console.out(text, highlight=False)


def _fastest(trials: Mapping[str, float | str]) -> list[Schedule]:
    times = {text: time for text, time in trials.items() if not isinstance(time, str)}
    return [read_schedule(text) for text in sorted(times, key=times.__getitem__)]
