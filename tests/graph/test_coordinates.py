from itertools import product

import pytest

from tileroller.errors import GraphError
from tileroller.expr import ONE, ZERO, const, evaluate, variable
from tileroller.graph import edges
from tileroller.graph.coordinates import CoordinateGraph, Kind
from tileroller.graph.indexer import Indexer, walk_forward


def walk(direction, edge, indices, inputs, outputs):
    return [int(x) for x in direction(edge, *([const(n) for n in part] for part in (indices, inputs, outputs)))]


@pytest.mark.parametrize(
    ("edge", "inputs", "outputs"),
    [
        (edges.Tile(), [24], [2, 3, 4]),
        (edges.Flatten(), [2, 3, 4], [24]),
        (edges.PassThrough(), [5], [5]),
        (edges.MakeOutput(), [5], [5]),
        (edges.Inherit(), [5], [5]),
        (edges.Xor(2, 4), [16, 4], [16, 4]),
        (edges.PairSwap(2), [16, 4], [16, 4]),
        (edges.Rotate(2), [16, 8], [16, 8]),
    ],
)
def test_reverse_undoes_forward(edge, inputs, outputs):
    for point in product(*map(range, inputs)):
        there = walk(edges.forward, edge, point, inputs, outputs)
        assert all(0 <= index < size for index, size in zip(there, outputs, strict=True))
        assert tuple(walk(edges.reverse, edge, there, inputs, outputs)) == point


def test_known_values():
    strides = (const(10), ONE)
    assert walk(edges.forward, edges.Tile(), [23], [24], [2, 3, 4]) == [1, 2, 3]
    assert walk(edges.reverse, edges.Split(strides, const(5)), [2, 3], [99], [9, 9]) == [28]
    assert walk(edges.forward, edges.Join(strides), [2, 3], [9, 9], [99]) == [23]
    assert walk(edges.reverse, edges.Sunder(), [1, 2, 3, 2], [99], [10, 20, 30, 3]) == [33]
    assert walk(edges.forward, edges.Sunder(), [1, 2, 0], [10, 20, 2], [99]) == [1]
    assert [walk(edges.forward, edges.PairSwap(2), [row, 0], [8, 4], [8, 4])[1] for row in (0, 2, 4)] == [1, 0, 1]
    assert [walk(edges.forward, edges.Rotate(2), [row, 0], [16, 8], [16, 8])[1] for row in (2, 4, 8)] == [0, 6, 4]


def test_piecewise_affine_join():
    x = variable("x")
    edge = edges.PiecewiseAffineJoin(x < 4, edges.Join((const(2), ZERO)), edges.Join((ZERO, ONE), const(100)))
    (index,) = edges.reverse(edge, [x, const(7)], [const(200)], [const(9), const(9)])
    assert [evaluate(index, {"x": value}) for value in (3, 4)] == [6, 107]


@pytest.mark.parametrize(
    ("direction", "edge"),
    [(edges.forward, edges.Split((ONE,))), (edges.reverse, edges.Join((ONE,))), (edges.reverse, edges.Forget())],
)
def test_the_wrong_way_is_refused(direction, edge):
    with pytest.raises(GraphError, match="cannot be walked"):
        walk(direction, edge, [0], [1], [1])


def test_which_lane_holds_an_element_and_back():
    c = CoordinateGraph()
    position, lane, element = (c.dimension(Kind.LINEAR, size, "x") for size in (256, 64, 4))
    c.define(position, edges.Tile(), (lane, element))
    assert Indexer(c).index(position) is 4 * c.value(lane) + c.value(element)
    assert int(walk_forward(c, {position: const(22)}, lane)) == 5
