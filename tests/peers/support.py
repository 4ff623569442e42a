"""Faults that other GEMM libraries have shipped. Each test here links to the public report of one."""

import os
import sys

import numpy as np
import pytest
from graphs import interpret_stages
from machines import HOPPER_MARKS, Padded, assert_same, everywhere, exact, gpu_target, run

import tileroller as tr

INTERPRETED = "sm_90a graph"  # Hopper's kernel after its last pass, on the graph interpreter
on_every_machine = pytest.mark.parametrize("target", [*everywhere.args[1], INTERPRETED])
on_hopper = pytest.mark.parametrize("target", [pytest.param("sm_90a", marks=HOPPER_MARKS), INTERPRETED])
product = tr.kernel(lambda a, b: a @ b)


def sized(target, reported, small):
    """The report's own size on a GPU, and one that has the same edge elsewhere."""
    return reported if target == gpu_target() else small


def assert_computes(kernel, target, arguments, out, wanted, **fields):
    schedule = tr.Schedule(**fields)
    if target == INTERPRETED:
        views = [x.view if isinstance(x, Padded) else x for x in arguments]
        list(interpret_stages(kernel, views, [out.view], "sm_90a", schedule, only_last=True))
    else:
        run(kernel, target, *arguments, out=out, schedule=schedule)
    assert_same(out, wanted)
    assert out.padding_is_intact()


def assert_multiplies(target, a, b, out=None, **fields):
    wanted = exact(a) @ exact(b)
    out = out or Padded.result(wanted.shape, np.float32, pad=8)
    assert_computes(product, target, (a, b), out, wanted, **fields)


def python(script):
    """The arguments for `subprocess` that run a script with this process's modules in reach."""
    return {"args": [sys.executable, "-c", script], "env": os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}}
