"""What a call costs the host: when it is warm, when its kernel is on disk, and when it has to be compiled."""

import json
import os
import subprocess
import sys
import time
from importlib import import_module
from itertools import cycle, islice
from statistics import median
from tempfile import TemporaryDirectory

import torch

import tileroller as tr

_CALLS, _ROUNDS = 200, 25  # so few calls never fill the GPU's queue
_SHAPES = [(4096, 4096, 4096), (16, 8192, 8192), (1024, 6144, 4096), (128, 4096, 14336), (1024, 1024, 1024)]


def operands(m, n, k):
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    return a, b.T


def warm_microseconds():
    """The operands take turns, so that no address stays as it was."""
    pairs = list(islice(cycle([operands(128, 128, 128) for _ in range(4)]), _CALLS))
    samples = {tr.matmul: [], torch.mm: []}
    for _ in range(_ROUNDS):
        for function, times in samples.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for a, b in pairs:
                function(a, b)
            times.append((time.perf_counter() - start) / _CALLS * 1e6)
    return [median(times) for times in samples.values()]


def first_calls():
    """Milliseconds to import the driver's bindings, as a process's first call would, and for a call on each shape."""
    start = time.perf_counter()
    import_module("tileroller.runtime.hip" if torch.version.hip else "tileroller.runtime.cuda")
    times = [(time.perf_counter() - start) * 1e3]
    for shape in _SHAPES:
        a, b = operands(*shape)
        torch.cuda.synchronize()
        start = time.perf_counter()
        tr.matmul(a, b)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def _in_new_process(cache):
    environment = os.environ | {"TILEROLLER_CACHE": cache}
    return json.loads(subprocess.check_output([sys.executable, "-m", __name__], env=environment))


def measure():
    ours, peer = warm_microseconds()
    figures = {"a warm `tr.matmul(a, b)`": f"{ours:.1f} µs; `torch.mm` takes {peer:.1f}"}
    with TemporaryDirectory() as cache:
        for what in ("a first call, which compiles", "a first call, with its kernel in the disk cache"):
            importing, first, *others = _in_new_process(cache)
            figures[what] = f"{min(others):.0f} to {max(others):.0f} ms; {first:.0f} for the first in a process"
    return figures | {"importing the driver's bindings, which the first in a process adds": f"{importing:.0f} ms"}


if __name__ == "__main__":
    print(json.dumps(first_calls()))
