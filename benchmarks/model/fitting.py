"""From timings to the model's constants, and then to its correction."""

from collections import defaultdict
from zlib import crc32

import msgspec
import numpy as np
import torch

from benchmarks.model.workloads import Workload
from tileroller.plan.choosing.model import Fit, Sizes
from tileroller.plan.choosing.model.correction import REACH, corrected, features
from tileroller.plan.choosing.model.estimates import stacked
from tileroller.plan.choosing.model.fit import Constants, Layer
from tileroller.plan.choosing.model.rounds import Rounds

_HELD_OUT = 6  # one workload in so many is kept for judging
_INTEREST = 0.2  # a candidate counts less by e for each such loss against its workload's best
_OUTLIER = 0.02  # past which an error counts in proportion, and not by its square
_LEVEL = 0.2  # what an error counts that all of a workload's candidates share, since it changes no choice
_STEPS, _ANCHOR = 12, 2e-3  # constants that the timings say little of stay near where they start
_WIDTHS, _EPOCHS, _DECAY = (48, 24), 3000, 0.05


class Table:
    """A row for each timing. Those of one kind of kernel follow each other, and are estimated together."""

    def __init__(self, lines):
        by_traits = defaultdict(list)
        for line in lines:
            workload = Workload(*line.workload)
            by_traits[workload.traits].append((line, workload.sizes))
        self._parts, self.lines = [], [line for own in by_traits.values() for line, _ in own]
        for traits, own in by_traits.items():
            fields = np.array([way for line, _ in own for way in line.candidates], np.float32).T
            sizes = np.array([sizes for line, sizes in own for _ in line.times]).T
            self._parts.append((traits, stacked(fields), Sizes(*sizes)))
        counts = [len(line.times) for line in self.lines]
        self.owner, self._ends = np.repeat(np.arange(len(counts)), counts), np.cumsum(counts)[:-1]
        self.times = np.concatenate([line.times for line in self.lines]).astype(float)
        self.weights = np.exp((1 - self.times / np.array([min(x.times) for x in self.lines])[self.owner]) / _INTEREST)

    def rounds(self, fit):
        return [Rounds(traits, fit, c, sizes) for traits, c, sizes in self._parts]

    def estimates(self, fit):
        return np.concatenate([corrected(fit, rounds) for rounds in self.rounds(fit)])

    def errors(self, logarithms):
        """Of estimates, as a tensor."""
        errors, weights = logarithms - torch.tensor(np.log(self.times)), torch.tensor(self.weights)
        owner, zeros = torch.tensor(self.owner), torch.zeros(len(self.lines), dtype=torch.float64)
        shared = zeros.index_add(0, owner, weights * errors) / zeros.index_add(0, owner, weights)
        return errors - (1 - _LEVEL) * shared[owner]

    def picks(self, fit):
        """For each workload, the time of the candidate that the model prefers."""
        pairs = zip(self.lines, np.split(self.estimates(fit), self._ends), strict=True)
        return np.array([line.times[own.argmin()] for line, own in pairs])


def split(lines):
    """Those to fit to, and those to judge by. No pair of N and K is in both."""
    is_held = [crc32(str(line.workload[2:]).encode()) % _HELD_OUT == 0 for line in lines]
    return ([line for line, held in zip(lines, is_held, strict=True) if held == side] for side in (False, True))


def with_constants(table, start):
    """By Gauss-Newton steps on their logarithms, so that all stay positive."""
    first = np.log(msgspec.structs.astuple(start))

    def fit_at(point):
        constants = Constants(*(float(f"{x:.4g}") for x in np.exp(point)))
        return Fit(1, table.lines[0].gpu, table.lines[0].units, constants)

    def errors(point):
        return table.errors(torch.tensor(np.log(table.estimates(fit_at(point))))).numpy()

    point, nudge = first, 0.03
    for _ in range(_STEPS):
        now = errors(point)
        slopes = np.stack([(errors(point + nudge * axis) - now) / nudge for axis in np.eye(len(point))], 1)
        weighted = slopes.T * (table.weights * _OUTLIER / np.maximum(abs(now), _OUTLIER))
        anchor = _ANCHOR * _OUTLIER**2 * table.weights.sum()
        step = np.linalg.solve(
            weighted @ slopes + 4 * anchor * np.eye(len(point)), weighted @ now + anchor * (point - first)
        )
        point = point - step.clip(-0.4, 0.4)
    return fit_at(point)


def with_correction(table, fit):
    torch.manual_seed(0)
    inputs = np.concatenate([features(rounds) for rounds in table.rounds(fit)])
    mean, spread = inputs.mean(0), np.maximum(inputs.std(0), 0.25)
    inputs, rough = torch.tensor((inputs - mean) / spread), torch.tensor(np.log(table.estimates(fit)))
    layers = [torch.nn.Linear(a, b) for a, b in zip((len(mean), *_WIDTHS), (*_WIDTHS, 1), strict=True)]
    network = torch.nn.Sequential(*(part for layer in layers for part in (layer, torch.nn.Tanh())))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_DECAY)
    rates, weights = (
        torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=_EPOCHS),
        torch.tensor(table.weights),
    )
    for _ in range(_EPOCHS):
        errors = table.errors(rough + REACH * network(inputs)[:, 0])
        optimizer.zero_grad()
        (weights * torch.sqrt(errors**2 + (_OUTLIER / 2) ** 2)).mean().backward()
        optimizer.step()
        rates.step()
    (weights, biases), *others = ((x.weight.detach().numpy(), x.bias.detach().numpy()) for x in layers)
    weights = (weights / spread).astype(float).round(4)  # so that the first layer takes the features as they are
    pairs = [(weights, biases - weights @ mean), *others]
    rounded = (Layer(*(x.astype(float).round(4).tolist() for x in pair)) for pair in pairs)
    return msgspec.structs.replace(fit, correction=tuple(rounded))


def verdict(table, fit):
    picks, best = table.picks(fit), np.array([min(line.times) for line in table.lines])
    losses = picks / best - 1
    return f"mean {losses.mean():.2%}, nine in ten within {np.quantile(losses, 0.9):.1%}, worst {losses.max():.1%}"
