"""The coordinate graph as boxes and arrows, cut into parts that are small enough to read."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from tileroller.explorer.history import describe
from tileroller.expr import evaluate
from tileroller.graph import edges
from tileroller.graph.coordinates import Buffer, CoordinateGraph, Dimension, Kind, MacroTile, Tensor
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.text import show_coordinate

_FAMILIES = {
    Kind.OFFSET: "memory",
    Kind.SUBDIMENSION: "memory",
    Kind.INDEX: "memory",
    Kind.TILE_NUMBER: "tile",
    Kind.TILE_INDEX: "tile",
    Kind.WORKGROUP: "hardware",
    Kind.WAVE: "hardware",
    Kind.LANE: "hardware",
    Kind.BLOCK: "register",
    Kind.STEP: "register",
    Kind.ELEMENT: "register",
    Kind.LOOP: "loop",
    Kind.COUNTER: "loop",
}


class Box(NamedTuple):
    tag: Tag
    name: str
    caption: str
    family: str
    detail: str


class Arrow(NamedTuple):
    name: str
    inputs: tuple[Tag, ...]
    outputs: tuple[Tag, ...]
    detail: str
    is_flow: bool


class Part(NamedTuple):
    group: str
    name: str
    root: Tag | None
    tags: tuple[Tag, ...]
    cut: tuple[Tag, ...] = ()  # whose definitions are in the tile order's part


def boxes(graph: KernelGraph, launch: Mapping[str, int]) -> Iterator[Box]:
    """Sizes that depend on the launch are given for this one."""
    for tag, node in graph.coordinates.nodes.items():
        match node:
            case Dimension(Kind.OFFSET):
                caption, family = "bit offset", "memory"
            case Dimension(kind, size):
                is_known = all(var.value in launch for var in size.variables)
                caption = f"{kind.name.lower().replace('_', ' ')} < {evaluate(size, launch) if is_known else '…'}"
                family = _FAMILIES.get(kind, "linear")
            case MacroTile():
                caption, family = f"{node.dtype} tile", "storage"
            case _:
                caption, family = f"{node.dtype} {'tensor' if isinstance(node, Tensor) else 'LDS'}", "storage"
        yield Box(tag, node.name, caption, family, show_coordinate(graph, tag))


def arrows(graph: KernelGraph) -> list[Arrow]:
    """An unrolled operation's copies have one arrow between them."""
    found = []
    for edge in graph.coordinates.edges:
        if isinstance(edge.kind, edges.DataFlow):
            name = type(graph.control[edge.kind.operation]).__name__
            inputs = tuple(tag for tag in edge.inputs if tag not in edge.outputs)
            found.append(Arrow(name, inputs, edge.outputs, name, True))
        else:
            name = type(edge.kind).__name__.removesuffix("MacroTile")
            found.append(Arrow(name, edge.inputs, edge.outputs, describe(edge.kind), False))
    return list(dict.fromkeys(found))


def parts(graph: KernelGraph) -> list[Part]:
    """Every coordinate is in at least one, so that any mention of it can link to a drawing."""
    c = graph.coordinates
    cut = tuple(tag for tag in graph.mapper.all(graph.kernel, "tiles") if c.definition(tag))
    found = list(_main_parts(graph, cut))
    mentioned = dict.fromkeys(tag for operation in graph.control.nodes for tag in graph.mentions(operation))
    for name, candidates in (
        ("loops, counters and conditions", mentioned),
        ("unused, with their definitions", c.nodes),
    ):
        drawn = {tag for part in found for tag in part.tags}
        if left := [tag for tag in candidates if tag not in drawn]:
            found.append(Part("Other coordinates", name, None, _below(c, left, cut), cut))
    return found


def _main_parts(graph: KernelGraph, cut: tuple[Tag, ...]) -> Iterator[Part]:
    c, numbers = graph.coordinates, graph.mapper.all(graph.kernel, "tiles")
    flowing = (tag for tag in c.find(Tensor, Buffer, MacroTile) if graph.readers(tag) or graph.writers(tag))
    yield Part("Kernel", "data flow", None, tuple(flowing))
    if numbers:
        yield Part("Kernel", "tile order", None, _below(c, numbers, ()))
    for tile in c.find(MacroTile):
        yield Part("Tiles", c[tile].name, tile, (tile, *_below(c, (*c.shape(tile), *c.registers(tile)), cut)), cut)
    for group, kind in (("Addresses in tensors", Tensor), ("Addresses in LDS", Buffer)):
        for storage in c.find(kind):
            for view in filter(graph.mapper.operations, c.views(storage)):
                user = type(graph.control[graph.mapper.operations(view)[0]]).__name__
                yield Part(group, f"{c[storage].name}, {user}", view, (storage, *_below(c, (view,), cut)), cut)


def _below(c: CoordinateGraph, roots: Collection[Tag], cut: Collection[Tag]) -> tuple[Tag, ...]:
    """Depth first, which is a good first guess at an order without crossings."""
    found: dict[Tag, None] = {}

    def visit(tag: Tag) -> None:
        if tag not in found:
            found[tag] = None
            if tag not in cut and (edge := c.definition(tag)):
                for other in edge.outputs:
                    visit(other)

    for root in roots:
        visit(root)
    return tuple(found)
