"""From timings to the model's constants."""

from collections import defaultdict
from zlib import crc32

import msgspec
import numpy as np

from benchmarks.model.workloads import Workload
from tileroller.plan.choosing.candidates import Candidate
from tileroller.plan.choosing.model import Fit, Sizes
from tileroller.plan.choosing.model.estimates import stacked
from tileroller.plan.choosing.model.fit import Constants
from tileroller.plan.choosing.model.rounds import Rounds

_HELD_OUT = 6  # one workload in so many is kept for judging
_INTEREST = 0.2  # a candidate counts less by e for each such loss against its workload's best
_OUTLIER = 0.02  # past which an error counts in proportion, and not by its square
_LEVEL = 0.2  # what an error counts that all of a workload's candidates share, since it changes no choice
_STEPS, _ANCHOR = 12, 2e-3  # constants that the timings say little of stay near where they start


class Table:
    """A row for each timing. Those of one kind of kernel follow each other, and are estimated together."""

    def __init__(self, lines):
        by_traits = defaultdict(list)
        for line in lines:
            workload = Workload(*line.workload)
            by_traits[workload.traits].append((line, workload.sizes))
        self._parts, self.lines = [], [line for own in by_traits.values() for line, _ in own]
        for traits, own in by_traits.items():
            fields = np.array([Candidate(*way) for line, _ in own for way in line.candidates], np.float32).T
            sizes = np.array([sizes for line, sizes in own for _ in line.times]).T
            self._parts.append((traits, stacked(fields), Sizes(*sizes)))
        counts = [len(line.times) for line in self.lines]
        self.owner, self._ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)[:-1]
        self.times = np.concatenate([line.times for line in self.lines]).astype(float)

    def estimates(self, fit):
        return np.concatenate([Rounds(traits, fit, c, sizes).time for traits, c, sizes in self._parts])

    def weights(self, fit):
        """A candidate matters if it is fast, or if the model believes so."""
        each = (np.split(x, self._ends) for x in (self.times, self.estimates(fit)))
        return sum(np.exp(np.concatenate([1 - x / x.min() for x in own]) / _INTEREST) for own in each)

    def errors(self, fit, weights):
        errors = np.log(self.estimates(fit) / self.times)
        shared = np.bincount(self.owner, weights * errors) / np.bincount(self.owner, weights)
        return errors - (1 - _LEVEL) * shared[self.owner]

    def picks(self, fit):
        """For each workload, the time of the candidate that the model prefers."""
        pairs = zip(self.lines, np.split(self.estimates(fit), self._ends), strict=True)
        return np.array([line.times[own.argmin()] for line, own in pairs])


def split(lines):
    """Those to fit to, and those to judge by. No pair of N and K is in both."""
    is_held = [crc32(str(line.workload[2:]).encode()) % _HELD_OUT == 0 for line in lines]
    return ([line for line, held in zip(lines, is_held, strict=True) if held == side] for side in (False, True))


def fitted(table, start):
    """By Gauss-Newton steps on their logarithms, so that all stay positive."""
    first = np.log(msgspec.structs.astuple(start))

    def fit_at(point):
        constants = Constants(*(float(f"{x:.4g}") for x in np.exp(point)))
        return Fit(1, table.lines[0].gpu, table.lines[0].units, constants)

    point, nudge = first, 0.03
    for _ in range(_STEPS):
        weights = table.weights(fit_at(point))
        now, *nudged = (table.errors(fit_at(x), weights) for x in (point, *(point + nudge * np.eye(len(point)))))
        slopes = (np.array(nudged) - now).T / nudge
        weighted = slopes.T * (weights * _OUTLIER / np.maximum(abs(now), _OUTLIER))
        anchor = _ANCHOR * _OUTLIER**2 * weights.sum()
        step = np.linalg.solve(
            weighted @ slopes + 4 * anchor * np.eye(len(point)), weighted @ now + anchor * (point - first)
        )
        point = point - step.clip(-0.4, 0.4)
    return fit_at(point)


def verdict(table, fit):
    picks, best = table.picks(fit), np.array([min(line.times) for line in table.lines])
    losses = picks / best - 1
    return f"mean {losses.mean():.2%}, nine in ten within {np.quantile(losses, 0.9):.1%}, worst {losses.max():.1%}"
