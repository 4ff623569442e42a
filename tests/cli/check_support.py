"""Stand-ins for `tileroller check`: kernels that misbehave, and a GPU."""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from click.testing import CliRunner

from tileroller.cli import main
from tileroller.cli.check.case import Case, Check
from tileroller.cli.check.facts import checks_for
from tileroller.cli.check.subject import Times
from tileroller.cli.check.suite import Suite
from tileroller.runtime.driver import Properties
from tileroller.targets import find_target

X = np.arange(64, dtype=np.float32)


def check(*arguments, code=0):
    result = CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def doubled(random):
    return Case(lambda x: x + x, (X,), 2 * X)


class Troubled(Suite):
    """Each worker leaves its number in the current folder."""

    def __init__(self, target):
        super().__init__(target)
        Path(f"{os.getpid()}.pid").touch()
        self._checks = [
            Check("mismatch", "one element", lambda random: Case(lambda x: x + x, (X,), 2 * X + (X == 5))),
            Check("fault", "an index", lambda random: Case(lambda x, i: x[i], (X, np.array([64])), X[:1].copy())),
            Check("abort", "of the driver", doubled),
            Check("hang", "for ever", doubled),
            Check("peer", "that crashes", doubled),
        ]

    def setting(self):
        *titles, last = (setting := super().setting()).titles
        return setting._replace(titles=[*titles, last._replace(is_timed=True, peer="matmul")])

    def check(self, number):
        if self._checks[number].fact == "abort":
            print(f"Memory access fault in {Path.home()}/lib/x.so on {os.uname().nodename}", file=sys.stderr)
            os.abort()
        if self._checks[number].fact == "hang":
            Path("hanging").touch()
            time.sleep(600)
        return super().check(number)

    def time(self, number, *, beside_peer):
        return os._exit(3) if beside_peer else Times(12.5)


def pretend_gpu(monkeypatch, name):
    """PyTorch's CPU tensors, on the emulator. Shapes are small. Our time is 2, and a peer's 3."""
    import torch

    from tileroller.cli.check import gpu, suite
    from tileroller.runtime.pytorch import TorchCpu

    class Gpu(TorchCpu):
        ordinal, default_target = 0, find_target(name)
        driver = SimpleNamespace(properties=lambda ordinal: Properties("Pretend", name, 4))

    class Graph:
        def __init__(self, launches, count):
            (self.time,) = launches

    monkeypatch.setattr(gpu, "current_gpu", Gpu)
    monkeypatch.setattr(gpu, "Sample", Graph)
    monkeypatch.setattr(gpu, "side_by_side", lambda sides, rounds: {x: 2.0 + (x == "peer") for x in sides})
    monkeypatch.setattr(suite, "checks_for", lambda target, on_gpu: checks_for(target, on_gpu=False))
    monkeypatch.setattr(torch.Tensor, "cuda", torch.Tensor.clone)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda ordinal: SimpleNamespace(total_memory=2**30))


class InProcess:
    """In the place of `Isolated`, so that it sees what a test has patched."""

    def __init__(self, make, seconds):
        self._make, self._held = make, None

    def start(self):
        self._held = self._held or self._make()

    def call(self, function, seconds):
        self.start()
        return function(self._held)

    def close(self):
        self._held = None
