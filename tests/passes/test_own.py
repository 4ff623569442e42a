"""A user's pass gives the right result on every target and schedule, or an error that names it and the rule."""

import math
import random
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cases import seeds
from graphs import stages
from machines import F16, F32, GPU_MARKS, Padded, assert_same, exact, integers, is_local, run

import tileroller as tr
from tileroller.expr import evaluate, variable
from tileroller.graph import Buffer, Kind, minimum
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Dimension
from tileroller.passes.pipeline import PASSES
from tileroller.passes.queries import product_loops

EXAMPLES = Path(__file__).parents[2] / "examples"
NAMES = [step.__name__ for step in PASSES]
rng = np.random.default_rng(8)
product = tr.kernel(lambda a, b: a @ b.T)
SCHEDULES = {
    "gfx942": [{}, {"stream_k": "standard", "workgroups": 4}],
    "gfx950": [{}, {"stream_k": "split", "workgroups": 6, "stages": 3}],
    "gfx1250": [{}],
    "sm_80": [{"stages": 3}],
    "sm_90a": [{}, {"stream_k": "standard", "workgroups": 4}, {"load_a": "registers", "load_b": "registers"}],
}
every_schedule = pytest.mark.parametrize(
    ("target", "schedule"),
    [
        pytest.param(name, tr.Schedule(tile=(64, 64, 64), **x), id=f"{name}-{i}", marks=GPU_MARKS * is_local(name))
        for name, fields in SCHEDULES.items()
        for i, x in enumerate(fields)
    ],
)


@tr.kernel
def causal(q, k, v):
    is_seen = tr.arange(k.shape[0]) <= tr.arange(q.shape[0])[:, None]
    return tr.softmax(tr.where(is_seen, q @ k.T / 16, -math.inf)).astype(v.dtype) @ v


def backwards(graph):
    (loop,) = product_loops(graph)
    old, new = graph.recount(loop)
    bounds = graph.control[loop]
    graph.coordinates.define_as(old, bounds.start + bounds.stop - 1 - graph.coordinates.value(new))


def up_to_the_diagonal(graph):
    (loop,) = product_loops(graph)
    row = graph.coordinates.value(graph.mapper.all(graph.kernel, "tiles")[-2])
    graph.replace(loop, ops.ForLoop(graph.control[loop].start, minimum(graph.control[loop].stop, row + 1)))


def from_the_diagonal(graph):
    (loop,) = product_loops(graph)
    row = graph.coordinates.value(graph.mapper.all(graph.kernel, "tiles")[-2])
    graph.replace(loop, ops.ForLoop(minimum(row, graph.control[loop].stop), graph.control[loop].stop))


def assertions(graph):
    c, (loop,), (*_, m, n) = graph.coordinates, product_loops(graph), graph.mapper.all(graph.kernel, "tiles")
    tests = c.size(m) < 9, c.value(n) < 9
    graph.control.insert_before(loop, *(graph.add(ops.Assert(test, "too many tiles")) for test in tests))
    turn = c.value(graph.mapper.one(loop, "counter"))
    graph.control.insert_before(graph.body(loop)[0], graph.add(ops.Assert(turn < 9, "too deep")))


@every_schedule
def test_the_tiles_of_k_backwards(target, schedule):
    a, b = Padded.of(integers(rng, (72, 72), F16)), Padded.of(integers(rng, (72, 72), F16))
    found = run(product, target, a, b, schedule=schedule, passes={"tile_outputs": backwards})
    assert_same(found, exact(a.view) @ exact(b.view).T)


@every_schedule
@pytest.mark.parametrize(("own", "triangle"), [(up_to_the_diagonal, np.tril), (from_the_diagonal, np.triu)])
def test_a_bound_that_depends_on_the_tile(target, schedule, own, triangle):
    a, b = integers(rng, (136, 136), F16), integers(rng, (64, 136), F16)
    found = run(product, target, a, b, schedule=schedule, passes={"remap_output_tiles": own})
    assert_same(found, (exact(a) * np.kron(triangle(np.ones((3, 3))), np.ones((64, 64)))[:136, :136]) @ exact(b).T)


@every_schedule
def test_a_band_that_leaves_the_arrays_at_both_ends(target, schedule):
    def band(graph):
        row = graph.coordinates.value(graph.mapper.all(graph.kernel, "tiles")[-2])
        graph.replace(*product_loops(graph), ops.ForLoop(row - 1, row + 2))

    a, b = Padded.of(integers(rng, (136, 136), F16)), Padded.of(integers(rng, (64, 136), F16))
    found = run(product, target, a, b, schedule=schedule, passes={"remap_output_tiles": band})
    tiles = np.arange(136) // 64
    assert_same(found, (exact(a.view) * (abs(tiles - tiles[:, None]) < 2)) @ exact(b.view).T)


@pytest.mark.parametrize("fields", [{"ping_pong": True}, {"cluster": (2, 1)}])
def test_waves_that_would_wait_for_ever_are_refused(fields):
    a, schedule = tr.Tensor((256, 256), tr.f16), tr.Schedule(tile=(64, 64, 64), **fields)
    with pytest.raises(tr.Error, match=f"after pass up_to_the_diagonal: .* leave {next(iter(fields))} out"):
        product.compile(a, a, target="sm_90a", schedule=schedule, passes={"remap_output_tiles": up_to_the_diagonal})


@every_schedule
def test_assertions_before_and_in_the_loop(target, schedule):
    a, options = integers(rng, (72, 72), F16), {"schedule": schedule, "passes": {"tile_outputs": assertions}}
    assert_same(run(product, target, a, a, **options), exact(a) @ exact(a).T)
    with pytest.raises(tr.Error, match="too many tiles"):
        product(np.zeros((640, 72), F16), a, target=target, **options)


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
@pytest.mark.parametrize("after", ["tile_outputs", "remap_output_tiles"])
def test_the_turns_of_attention_backwards(target, after):
    arrays, schedule = [integers(rng, (136, 32), F16) for _ in range(3)], tr.Schedule(tile=(64, 32, 32))
    found = causal(*arrays, target=target, schedule=schedule, passes={after: backwards})
    np.testing.assert_allclose(found, causal(*arrays, target=target, schedule=schedule), atol=0.01)


def test_indices_take_pythons_operators():
    formulas = "x >> 1, x << 3, x & 0b101100, x & -8, x | 9, x & y, x | y, x ^ y, ~x, x >> y, x << y, 5 << y, 12 & x"
    formulas += ", 3 | x, 7 ^ x, 99 >> y, 99 // (y + 1), 99 % (y + 1), abs(x), *divmod(x, 5), (x << 3) | y"
    values = dict(zip("xy", np.ix_(np.arange(-20, 70), np.arange(8)), strict=True))
    for lowest in (-20, 0):
        values["x"] = values["x"][values["x"] >= lowest][:, None]
        symbols = {"x": variable("x", lo=lowest, hi=69), "y": variable("y", hi=7)}
        for index, wanted in zip(*(eval(f"[{formulas}]", dict(x)) for x in (symbols, values)), strict=True):
            assert (evaluate(index, values) == wanted).all(), index
            assert index.lo <= wanted.min() and wanted.max() <= index.hi


def one_tile_further(graph):
    c, (*_, n) = graph.coordinates, graph.mapper.all(graph.kernel, "tiles")
    c.define_as(n, c.value(c.interpose(n)) - 1)


def lds_rows_reversed(graph):
    c = graph.coordinates
    for view in (view for buffer in c.find(Buffer) for view in c.views(buffer)):
        (row, pitch), column = c.strides(view).items()
        c.define_as(other := c.dimension(Kind.LINEAR, c.size(row), "row"), c.size(row) - 1 - c.value(row))
        c.set_strides(view, dict([(other, pitch), column]))


def lds_rows_apart(graph):
    c = graph.coordinates
    for view in (view for buffer in c.find(Buffer) for view in c.views(buffer)):
        (row, pitch), column = c.strides(view).items()
        c.set_strides(view, dict([(row, 2 * pitch), column]))


def every_other_turn(graph):
    graph.control.update(product_loops(graph)[0], step=graph.control[product_loops(graph)[0]].step * 2)


def halves_an_index(graph):
    return graph.coordinates.value(graph.mapper.all(graph.kernel, "tiles")[0]) / 2


def one_view_reversed(graph):
    c = graph.coordinates
    (row, pitch), column = c.strides(view := c.views(c.find(Buffer)[0])[0]).items()
    c.define_as(other := c.dimension(Kind.LINEAR, c.size(row), "row"), c.size(row) - 1 - c.value(row))
    c.set_strides(view, dict([(other, pitch), column]))


def compares_with_zero(graph):
    return None if graph.coordinates.value(graph.mapper.all(graph.kernel, "tiles")[0]) != 0 else graph


def forgets_to_interpose(graph):
    c, (*_, n) = graph.coordinates, graph.mapper.all(graph.kernel, "tiles")
    c.define_as(n, c.size(n) - 1 - c.value(n))


def assigns_to_a_loop(graph):
    graph.control[product_loops(graph)[0]].stop = 1


@pytest.mark.parametrize(
    ("after", "own", "target", "rule"),
    [
        ("add_lds", one_view_reversed, "gfx942", "only some views of .* have a new layout"),
        ("prefetch", up_to_the_diagonal, "gfx942", "change its bounds before prefetch"),
        ("tile_outputs", compares_with_zero, "gfx942", "use equal"),
        ("tile_outputs", forgets_to_interpose, "gfx942", "cannot follow from itself"),
        ("tile_outputs", assigns_to_a_loop, "gfx942", r"use graph.replace.*\n  at .*test_own.py"),
        ("remap_output_tiles", one_tile_further, "gfx942", r"of 2×2 tiles, \(0, 1\) is never computed"),
        ("add_lds", lds_rows_reversed, "sm_90a", "the matrix units know only the built-in layouts"),
        ("add_lds", lds_rows_apart, "gfx942", "a view leaves the 8192 bytes"),
        ("tile_outputs", every_other_turn, "gfx942", "must take steps of 1"),
        ("tile_outputs", halves_an_index, "gfx942", r"indices have no operator div\n  at .*test_own.py:\d+: return"),
    ],
)
def test_an_error_names_the_pass_and_the_rule(after, own, target, rule):
    a = tr.Tensor((128, 128), tr.f16)
    with pytest.raises(tr.Error, match=f"pass {own.__name__}: .*{rule}"):
        product.compile(a, a, target=target, schedule=tr.Schedule(tile=(64, 64, 64)), passes={after: own})


@pytest.mark.parametrize("target", ["gfx950", "gfx1250", "sm_80"])
def test_a_layout_that_direct_loads_cannot_make_goes_through_registers(target):
    a, passes = integers(rng, (72, 72), F16), {"add_lds": lds_rows_reversed}
    k = product.compile(a, a, target=target, schedule=tr.Schedule(tile=(64, 64, 64)), passes=passes)
    assert k.report.schedule.load_a == "registers"
    assert_same(k(a, a), exact(a) @ exact(a).T)


def test_the_emulator_counts_what_a_swizzle_saves():
    conflicts = runpy.run_path(EXAMPLES / "lds_swizzle.py")["conflicts"]
    assert conflicts("swizzled") < conflicts("row by row") / 4


@pytest.mark.parametrize(("rows", "columns"), [(1, 3), (8, 16), (11, 19), (17, 7)])
def test_a_morton_order_reaches_all_tiles(rows, columns):
    a, b = integers(rng, (64 * rows, 16), F16), integers(rng, (8 * columns, 16), F16)
    passes = {"remap_output_tiles": runpy.run_path(EXAMPLES / "morton.py")["morton"]}
    found = product(a, b, target="sm_90a", schedule=tr.Schedule(tile=(64, 8, 16)), passes=passes)
    assert_same(found, exact(a) @ exact(b).T)


def random_bijection(seed):
    """On a coordinate that the kernel uses."""

    def shuffle(graph):
        draw, c = random.Random(seed), graph.coordinates
        loops = {graph.mapper.one(tag, "counter"): tag for tag in graph.control.find(ops.ForLoop)}
        used = c.reachable(tag for operation in graph.control.nodes for tag in graph.mentions(operation))
        used = [x for x in used if isinstance(c[x], Dimension) and c.kind(x) is not Kind.OFFSET and c.size(x).hi > 1]
        used = [x for x in used if c.definition(x) or x in loops]
        kind = draw.choice(sorted({c.kind(x).name for x in used}))
        tag = draw.choice([x for x in used if c.kind(x).name == kind])
        before = graph.recount(loops[tag])[1] if tag in loops else c.interpose(tag)
        x, size = c.value(before), c.size(tag)
        options = [size - 1 - x, (x + 1) % size, (x + 8) % size]
        if size.op == "const" and int(size) % 4 == 0:
            options += [x ^ 1, x ^ 2, (x & 1) * (size // 2) + (x >> 1)]
        c.define_as(tag, draw.choice(options))

    return shuffle


@pytest.mark.parametrize("seed", seeds(24))
@pytest.mark.sampled
def test_a_random_bijection_does_what_the_graph_then_says(seed):
    draw, values = random.Random(seed), np.random.default_rng(seed)
    target, length = draw.choice(list(SCHEDULES)), draw.choice([128, 136])
    if seed % 4:
        kernel, schedule = product, tr.Schedule(tile=(64, 64, 64), **draw.choice(SCHEDULES[target]))
        arrays, shape = list(integers(values, (2, length, draw.choice([72, 192])), F16)), (length, length)
    else:
        kernel, schedule = causal, tr.Schedule(tile=(64, 32, 32))
        arrays, shape = list(integers(values, (3, length, 32), F16)), (length, 32)
    passes = {draw.choice(NAMES[: draw.choice([15, len(NAMES)])]): random_bijection(seed)}
    wanted, found = np.zeros(shape, F32), Padded.result(shape, F32)
    try:
        compiled = kernel.compile(*arrays, out=found.view, target=target, schedule=schedule, passes=passes)
    except tr.Error as error:
        assert str(error).startswith("after pass shuffle: ") and "needs the graph in the form" not in str(error)
        return
    compiled(*arrays, out=found.view)
    paths = {name: getattr(compiled.report.schedule, name) for name in ("load_a", "load_b", "store")}
    graphs, interpret = stages(kernel, arrays, [wanted], target, replace(schedule, **paths), passes)
    interpret(next(graph for graph in graphs if "shuffle" in graph.passes))
    np.testing.assert_allclose(found.view, wanted, atol=0.02)
    assert found.padding_is_intact()
