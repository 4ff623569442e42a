"""Take each piece of synchronisation out of a kernel in turn. The interpreter must object, and say to what."""

import re
from dataclasses import replace

import numpy as np
import pytest
from graphs import stages
from machines import BF16, F16, F32, assert_same, exact, integers

import tileroller as tr
from tileroller.errors import GraphError
from tileroller.graph import operations as ops
from tileroller.graph.text import show_operation

rng = np.random.default_rng(12)
product = tr.kernel(lambda a, b: a @ b)
two_products = tr.kernel(lambda a, b, c, d: a @ b + c @ d)


def operands(kind, m, n, k):
    """The kernel, its arguments and its result."""
    if kind == "two":
        a, b, c, d = (integers(rng, shape, F16) for shape in ((m, k), (k, n), (m, k - 64), (k - 64, n)))
        return two_products, (a, b, c, d), exact(a) @ exact(b) + exact(c) @ exact(d)
    dtype = BF16 if kind == "mxfp4" else kind
    a, b = integers(rng, (m, k), dtype), integers(rng, (n, k), dtype)
    return product, (a, tr.quantize(b, kind).T if kind == "mxfp4" else b.T), exact(a) @ exact(b).T


def mutants(graph):
    """Each with a name: the operation's kind, and its number among those in the order of the program."""
    for kind in (ops.Barrier, ops.Await, ops.Arrive, ops.Wait):
        for number, tag in enumerate(graph.control.descendants(graph.kernel, kind)):
            (mutant := graph.copy()).remove(tag)
            yield f"{kind.__name__} {number}", tag, mutant
            operation, weaker = graph.control[tag], {}
            if kind is ops.Wait:
                weaker["one more pending at"] = {"pending": operation.pending + 1}
            if kind is ops.Barrier and operation.publish:
                weaker["publish at"] = {"publish": False}
            if kind is ops.Barrier and not operation.within_wave:
                weaker["all waves at"] = {"within_wave": True, "whole_cluster": False}
            for name, change in weaker.items():
                (mutant := graph.copy()).replace(tag, replace(operation, **change))
                yield f"{name} {kind.__name__} {number}", tag, mutant


# fence.mbarrier_init, which is part of InitBarrier, is all that CUTLASS has there too.
SET_UP = {"publish at Barrier 0"}


def after_loops(*numbers):
    """`prefetch` adds a barrier after each loop, whose last iteration has ended in one."""
    return {f"{change}Barrier {number}" for number in numbers for change in ("", "all waves at ")}


BY_LANES = {"load_a": "registers", "load_b": "registers"}
HOPPER = {"tile": (64, 32, 64), "stages": 3, "workgroups": 1}
AMD = {"tile": (64, 64, 64), "waves": (2, 2), "workgroups": 1}
KERNELS = {  # the target, the operands, their sizes, the schedule, and the changes that do no harm
    "ring": ("sm_90a", F16, (128, 128, 320), HOPPER | {"tile": (128, 32, 64), "store": "tma"}, SET_UP),
    "two stages": (
        "sm_90a",
        F16,
        (64, 256, 320),
        HOPPER | {"tile": (64, 128, 64), "stages": 2, "store": "tma"},
        SET_UP,
    ),
    "stores by lanes": ("sm_90a", F16, (64, 160, 128), HOPPER | {"store": "lds"}, SET_UP),
    "ping-pong": (
        "sm_90a",
        F16,
        (128, 96, 320),
        HOPPER | {"ping_pong": True, "store": "lds"},
        SET_UP | {"Barrier 1"},  # between two of a team's tiles its warps have met at the other team's go
    ),
    "cluster": ("sm_90a", F16, (128, 128, 320), HOPPER | {"workgroups": 2, "cluster": 2, "store": "registers"}, SET_UP),
    "waves share k": (
        "sm_90a",
        F16,
        (64, 96, 1152),
        HOPPER | {"tile": (64, 48, 128), "waves": (1, 1, 2), "stream_k": "standard", "workgroups": 3},
        SET_UP,
    ),
    "promoted sums": (
        "sm_90a",
        tr.e4m3.numpy,
        (64, 64, 512),
        HOPPER | {"tile": (64, 32, 128), "store": "registers"},
        SET_UP,
    ),
    "late decoding": ("sm_90a", "mxfp4", (16, 128, 1024), HOPPER | {"tile": (8, 64, 512), "waves": (1, 1, 4)}, SET_UP),
    "no producer": (
        "sm_90a",
        F16,
        (128, 64, 192),
        HOPPER | BY_LANES | {"tile": (128, 32, 64), "stages": 2, "store": "registers"},
        after_loops(2),
    ),
    "one stage": (
        "sm_90a",
        F16,
        (128, 64, 192),
        HOPPER | BY_LANES | {"tile": (128, 32, 64), "stages": 1, "store": "registers"},
        after_loops(3),
    ),
    "doubles": (
        "sm_90a",
        np.float64,
        (64, 64, 48),
        {"tile": (32, 32, 16), "waves": (2, 1), "workgroups": 1},
        after_loops(2),
    ),
    "shared buffers": ("gfx942", "two", (64, 128, 256), AMD | BY_LANES | {"stages": 2}, after_loops(2, 5)),
    "direct loads": (
        "gfx950",
        F16,
        (64, 128, 320),
        AMD | {"stages": 3, "load_a": "direct", "load_b": "direct"},
        after_loops(2),
    ),
    "tdm": ("gfx1250", F16, (64, 128, 320), AMD | {"stages": 3, "load_a": "tdm", "load_b": "tdm"}, after_loops(2)),
}
OPERATION = r"#\d+ [A-Z]\w+"
ON = r"race on (buffer|tile) %\d+ \(.+\)"
RACE = rf"({OPERATION}.*{ON}|{ON}: the workgroup may end).*{OPERATION}"


@pytest.mark.parametrize("name", KERNELS)
def test_all_synchronisation_is_missed(name):
    target, kind, sizes, fields, harmless = KERNELS[name]
    kernel, arguments, wanted = operands(kind, *sizes)
    (*_, graph), run = stages(kernel, arguments, [out := np.zeros(wanted.shape, F32)], target, tr.Schedule(**fields))
    run(graph)
    assert_same(out, wanted)
    unnoticed = set()
    for change, tag, mutant in mutants(graph):
        try:
            run(mutant)
        except GraphError as error:
            expected = rf"waits for ever at {OPERATION}" if isinstance(graph.control[tag], ops.Arrive) else RACE
            assert re.search(expected, str(error)), f"{change}, {show_operation(graph, tag)}"
        else:
            assert_same(out, wanted, change)
            unnoticed.add(change)
    assert unnoticed == harmless


def test_a_users_pass_that_makes_a_race_is_an_error():
    def hurry(graph):
        for tag in graph.control.find(ops.Barrier):
            graph.remove(tag)

    a = integers(rng, (64, 64), F16)
    with pytest.raises(tr.Error, match=RACE):
        product(a, a, target="sm_90a", passes={"stage_stores": hurry})
