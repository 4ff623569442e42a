"""A bench on the emulator, whose clock is a function of the schedule."""

import json
from dataclasses import dataclass, field

import numpy as np

from tileroller.api.building import Options
from tileroller.api.tuner import TuningRequest, tune_on
from tileroller.api.workers.jobs import perform
from tileroller.autotune.intervals import Intervals
from tileroller.expr import subexpressions
from tileroller.expr.semantics import typed
from tileroller.runtime.emulated import Emulator


def prefers_more_stages(schedule):
    return 60 / (schedule.stages or 1) + schedule.tile[0] / 64 + schedule.tile[1] / 1024


@dataclass
class EmulatedBench:
    clock: object = prefers_more_stages
    name: str = "Emulated"
    timed: list = field(default_factory=list)  # the schedules of each reading
    device = Emulator()
    cache_bytes = 0

    def upload(self, data):
        return (copy := data.copy()), copy.ctypes.data

    def run(self, launch, results):
        for result in results:
            result[...] = 0xFF
        launch()
        return [result.copy() for result in results]

    def times(self, candidates, rounds):
        times = {schedule: self.clock(schedule) for schedule in candidates}
        self.timed.append(list(candidates))
        return times


class InProcess:
    """A pool that starts nothing. Compiling takes longer than all else here, so it remembers its replies."""

    known = {}  # noqa: RUF012

    def replies(self, source, jobs):
        for number, job in enumerate(jobs):
            if job not in self.known:
                self.known[job] = perform(source, job)
            yield number, self.known[job]

    def close(self):
        pass


def run_search(function, *args, bench=None, pool=None, schedule=None, candidates=2, again=False, **kwargs):
    request, options = TuningRequest.of(function, args, kwargs, None), Options.of(None, schedule, None)
    return tune_on(bench or EmulatedBench(), pool or InProcess(), request, options, candidates, again=again)


def small_operands():
    return np.ones((24, 32), np.float16), np.ones((32, 32), np.float16).T


def stored(path):
    return json.loads(path.read_text())["results"]


def bounds_of(formula, variables):
    intervals, known = Intervals(None), dict(variables)
    with np.errstate(all="ignore"):
        for x in subexpressions([root := intervals.prepared(formula)]):
            if x.op == "const":
                known[x] = intervals.exactly(typed(x.value, x.dtype))
            elif x.args:
                known[x] = intervals.apply(x, [known[arg] for arg in x.args])
    return known[root]
