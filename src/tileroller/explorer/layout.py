"""Layered drawings of directed graphs, by Graphviz's `dot`."""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

Size = tuple[int, int]  # width and height, in pixels
Link = tuple[int, int]  # from one node to another, by their numbers

_POINTS_IN_AN_INCH = 72  # `dot` takes inches and gives points, which serve as pixels
_SIDEWAYS_GAP, _RANK_GAP = 14, 26


class Layout(NamedTuple):
    """Points are x and y in turn, with y downward."""

    size: Size
    centres: tuple[int, ...]
    curves: tuple[tuple[int, ...], ...]  # for each link, its start and then three points for each cubic Bézier segment


@lru_cache(maxsize=1024)  # most parts keep their shape from pass to pass
def layered(sizes: tuple[Size, ...], links: tuple[Link, ...]) -> Layout:
    import pygraphviz  # here, since other commands need no drawing

    def inches(pixels: int) -> str:
        return f"{pixels / _POINTS_IN_AN_INCH:.4f}"

    graph = pygraphviz.AGraph(directed=True, strict=False, nodesep=inches(_SIDEWAYS_GAP), ranksep=inches(_RANK_GAP))
    graph.graph_attr["ordering"] = "out"  # the digits of an index stay in order, slowest first
    for number, (width, height) in enumerate(sizes):
        graph.add_node(number, shape="box", fixedsize="true", label="", width=inches(width), height=inches(height))
    for number, (source, dest) in enumerate(links):
        graph.add_edge(source, dest, key=number, arrowhead="none")
    graph.layout("dot")
    *_, width, height = (ceil(float(x)) for x in graph.graph_attr["bb"].split(","))

    def points(text: str) -> tuple[int, ...]:
        pairs = (map(float, point.split(",")) for point in text.split())
        return tuple(round(value) for x, y in pairs for value in (x, height - y))

    centres = points(" ".join(graph.get_node(number).attr["pos"] for number in range(len(sizes))))
    curves = tuple(points(graph.get_edge(*link, key=number).attr["pos"]) for number, link in enumerate(links))
    return Layout((width, height), centres, curves)
