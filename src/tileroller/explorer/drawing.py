"""The coordinate graph as boxes and arrows, cut into parts that are small enough to read."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from tileroller.explorer.history import describe
from tileroller.explorer.layout import Link, Size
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
_NAME_PITCH, _CAPTION_PITCH = 7, 6  # pixels for each character. The page fits texts to their boxes
_PADDING, _BOX_HEIGHT, _ARROW_HEIGHT = 12, 34, 16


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
    is_flow: bool = False  # its arrows are operations, and not definitions


class Drawing(NamedTuple):
    """Of a part. Its nodes are its boxes and then its arrows, since an arrow may join many boxes."""

    arrows: tuple[tuple[Arrow, str], ...]  # each with its label
    sizes: tuple[Size, ...]
    links: tuple[Link, ...]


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
    yield Part("Kernel", "data flow", None, tuple(flowing), is_flow=True)
    if numbers:
        yield Part("Kernel", "tile order", None, _below(c, numbers, ()))
    for tile in c.find(MacroTile):
        yield Part("Tiles", c[tile].name, tile, (tile, *_below(c, (*c.shape(tile), *c.registers(tile)), cut)), cut)
    for group, kind in (("Addresses in tensors", Tensor), ("Addresses in LDS", Buffer)):
        for storage in c.find(kind):
            for view in filter(graph.mapper.operations, c.views(storage)):
                user = type(graph.control[graph.mapper.operations(view)[0]]).__name__
                yield Part(group, f"{c[storage].name}, {user}", view, (storage, *_below(c, (view,), cut)), cut)


def drawing_of(part: Part, all_boxes: Mapping[Tag, Box], all_arrows: Iterable[Arrow]) -> Drawing:
    numbers = {tag: number for number, tag in enumerate(part.tags)}
    defined = numbers.keys() - part.cut
    sizes = [_size(all_boxes[tag]) for tag in part.tags]
    labelled, links = [], list[Link]()
    for arrow in all_arrows:
        if arrow.is_flow != part.is_flow or defined.isdisjoint(arrow.inputs) or not numbers.keys() >= {*arrow.outputs}:
            continue
        sources = [tag for tag in arrow.inputs if tag in defined]
        label = arrow.name if len(sources) == len(arrow.inputs) else f"{arrow.name} …"  # the others are elsewhere
        links += [(numbers[tag], len(sizes)) for tag in sources] + [(len(sizes), numbers[tag]) for tag in arrow.outputs]
        labelled.append((arrow, label))
        sizes.append((_CAPTION_PITCH * len(label) + _PADDING, _ARROW_HEIGHT))
    return Drawing(tuple(labelled), tuple(sizes), tuple(links))


def _size(box: Box) -> Size:
    return max(_NAME_PITCH * len(box.name), _CAPTION_PITCH * len(f"%000 {box.caption}")) + _PADDING, _BOX_HEIGHT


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
