"""Timing GPU work side by side, so that the power cap favours no candidate.

After some 50 ms of load a Hopper GPU lowers its clock, so whoever runs first looks faster. Each sample here is
about 1 ms of launches, replayed as a CUDA graph after 20 ms of rest, and the candidates take shuffled turns.
"""

import random
import statistics
import time
from dataclasses import dataclass
from itertools import cycle, islice

import torch

REST_SECONDS = 0.02
SAMPLE_MICROSECONDS = 1000
ROUNDS = 15
SPIN_CYCLES = 1_000_000  # keeps the GPU busy until the replay is queued, so that its launch is not timed


@dataclass
class Batch:
    graph: torch.cuda.CUDAGraph
    launches: int

    @staticmethod
    def capture(calls, launches):
        batch = Batch(torch.cuda.CUDAGraph(), launches)
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):  # torch.cuda.graph would collect garbage each time
            batch.graph.capture_begin()
            for call in islice(cycle(calls), launches):
                call()
            batch.graph.capture_end()
        batch.graph.replay()
        return batch

    def time(self, replays=1):
        """Microseconds for each launch."""
        before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        before.record()
        for _ in range(replays):
            self.graph.replay()
        after.record()
        after.synchronize()
        return before.elapsed_time(after) * 1000 / (replays * self.launches)

    def time_rested(self):
        torch.cuda.synchronize()
        time.sleep(REST_SECONDS)
        torch.cuda._sleep(SPIN_CYCLES)
        return self.time()


def _batch(calls):
    for call in calls:
        call()
    one_of_each = Batch.capture(calls, len(calls)).time_rested() * len(calls)
    return Batch.capture(calls, len(calls) * max(round(SAMPLE_MICROSECONDS / one_of_each), 1))


def rested(candidates, rounds=ROUNDS):
    """The median microseconds of each candidate, which is a list of calls, one for each set of inputs."""
    batches = {name: _batch(calls) for name, calls in candidates.items()}
    samples = {name: [] for name in batches}
    turns = list(batches)
    for _ in range(rounds):
        random.shuffle(turns)
        for name in turns:
            samples[name].append(batches[name].time_rested())
    return {name: statistics.median(times) for name, times in samples.items()}


def sustained(candidates):
    """The same under the power cap: each runs for a second, of which the second half is timed."""
    times = {}
    for name, calls in candidates.items():
        batch = _batch(calls)
        replays = max(round(500_000 / (batch.time() * batch.launches)), 1)
        batch.time(replays)
        times[name] = batch.time(replays)
    return times
