from itertools import product

import pytest

from tileroller.expr import ONE, ZERO, const, evaluate, variable
from tileroller.graph import edges
from tileroller.graph.coordinates import CoordinateGraph, Kind
from tileroller.graph.indexer import Indexer


def follow(edge, indices, inputs, outputs):
    parts = ([const(n) for n in part] for part in (indices, inputs, outputs))
    return tuple(map(int, edges.input_indices(edge, *parts)))


@pytest.mark.parametrize(
    ("edge", "inputs", "outputs"),
    [
        (edges.Tile(), [24], [2, 3, 4]),
        (edges.Flatten(), [2, 3, 4], [24]),
        (edges.PassThrough(), [5], [5]),
        (edges.Xor(2, 4), [16, 4], [16, 4]),
        (edges.Xor(1, 8, 1), [16, 8], [16, 8]),
    ],
)
def test_an_edge_reaches_each_index_once(edge, inputs, outputs):
    reached = [follow(edge, point, inputs, outputs) for point in product(*map(range, outputs))]
    assert sorted(reached) == list(product(*map(range, inputs)))


def test_known_values():
    assert follow(edges.Flatten(), [23], [2, 3, 4], [24]) == (1, 2, 3)
    assert follow(edges.Split((const(10), ONE), const(5)), [2, 3], [99], [9, 9]) == (28,)
    assert follow(edges.Sunder(), [1, 2, 3, 2], [99], [10, 20, 30, 3]) == (33,)


def test_a_choice_between_two_sums():
    x = variable("x")
    edge = edges.Piecewise(x < 4, edges.Split((const(2), ZERO)), edges.Split((ZERO, ONE), const(100)))
    (index,) = edges.input_indices(edge, [x, const(7)], [const(200)], [const(9), const(9)])
    assert [evaluate(index, {"x": value}) for value in (3, 4)] == [6, 107]


def test_a_position_follows_from_a_lane_and_an_element():
    c = CoordinateGraph()
    position, lane, element = (c.dimension(Kind.LINEAR, size, "x") for size in (256, 64, 4))
    c.define(position, edges.Tile(), (lane, element))
    assert Indexer(c).index(position) is 4 * c.value(lane) + c.value(element)
