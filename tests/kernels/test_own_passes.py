"""The graph drives the code: a pass that knows no back end changes what every one of them does."""

import numpy as np
import pytest
from machines import F16, assert_same, everywhere, exact, integers, run

import tileroller as tr
from tileroller.expr import convert
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind

rng = np.random.default_rng(4)
product = tr.kernel(lambda a, b: a @ b)
negate = tr.kernel(lambda x: -x)


def mirror_stored_tiles(graph):
    c = graph.coordinates
    (store,) = (tag for tag in graph.control.find(ops.StoreTile))
    for tag in c.reachable(graph.mapper.all(store, "dest")):
        if c.kind(tag) is Kind.SUBDIMENSION and c.axis(tag) == "n":
            number = c.definition(tag).outputs[0]
            c.define_as(number, c.size(number) - 1 - c.value(c.interpose(number)))


@everywhere
def test_mirroring_the_stores_tile_coordinate(target):
    a, b = integers(rng, (128, 64), F16), integers(rng, (64, 192), F16)
    options = {"schedule": tr.Schedule(tile=(64, 64, 64)), "passes": {"remap_output_tiles": mirror_stored_tiles}}
    mirrored = (exact(a) @ exact(b)).reshape(128, 3, 64)[:, ::-1].reshape(128, 192)
    assert_same(run(product, target, a, b, **options), mirrored)
    assert_same(run(product, target, a, b, schedule=options["schedule"]), exact(a) @ exact(b))


def test_the_graph_lists_a_users_pass():
    x = tr.Tensor((64, 64), tr.f16)
    passes = product.compile(x, x, passes={"tile_outputs": mirror_stored_tiles}).graph.passes
    assert passes[passes.index("tile_outputs") + 1] == "mirror_stored_tiles"


def test_a_pass_that_breaks_the_graph_is_named():
    def drop_loads(graph):
        graph.remove(graph.control.find(ops.LoadTile)[0])

    x = tr.Tensor((64, 64), tr.f16)
    with pytest.raises(tr.Error, match=r"after pass drop_loads: #\d+ Multiply .* no write to it is ordered before"):
        product.compile(x, x, passes={"tile_outputs": drop_loads})


def halve_until_small(graph):
    """Multiplies the result by the number of halvings that take its width down to 1."""
    c, (assign,) = graph.coordinates, graph.control.find(ops.Assign)
    width, turns = (c.dimension(Kind.COUNTER, 2**20, name) for name in ("width", "turns"))
    start = [graph.add(ops.Assign(c.size(graph.mapper.all(graph.kernel, "tiles")[-1])), dest=width)]
    start.append(graph.add(ops.Assign(0 * c.value(turns)), dest=turns))
    body = graph.add(ops.Assign(c.value(width) // 2), dest=width), graph.add(ops.Assign(c.value(turns) + 1), dest=turns)
    graph.control.insert_before(assign, *start, graph.add(ops.DoWhile(c.value(width) > 1), *body))
    value = graph.control[assign].value
    graph.replace(assign, ops.Assign(value * convert(c.value(turns), value.dtype)))


def assert_positive(graph):
    (load,) = graph.control.find(ops.LoadTile)
    element = graph.coordinates.value(graph.mapper.one(load, "dest"))
    graph.control.insert_after(load, graph.add(ops.Assert(element >= 0, "negative input")))


@everywhere
@pytest.mark.parametrize(("tiles", "turns"), [(1, 1), (9, 3)])
def test_do_while(target, tiles, turns):
    options = {"schedule": tr.Schedule(tile=(4, 64)), "passes": {"tile_outputs": halve_until_small}}
    assert_same(run(negate, target, np.ones((4, 64 * tiles), np.float32), **options), np.full((4, 64 * tiles), -turns))


@everywhere
def test_an_assertion_that_holds(target):
    assert_same(run(negate, target, np.ones(99, np.float32), passes={"tile_outputs": assert_positive}), -np.ones(99))


def test_an_assertion_that_fails_in_one_lane():
    with pytest.raises(tr.Error, match="assertion"):
        negate(np.r_[np.ones(98), -1].astype(np.float32), passes={"tile_outputs": assert_positive})
