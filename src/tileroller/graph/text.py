"""The kernel graph as text. Coordinates are `%tag` and operations `#tag`."""

from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from enum import Enum
from typing import Any, Protocol

from tileroller.graph.control import ControlGraph, Link
from tileroller.graph.coordinates import CoordinateGraph, Dimension, Kind
from tileroller.graph.edges import DataFlow
from tileroller.graph.hypergraph import Tag
from tileroller.graph.mapper import Mapper


class Printable(Protocol):
    """The parts of a `KernelGraph`, which prints itself with this module."""

    name: str
    passes: tuple[str, ...]
    coordinates: CoordinateGraph
    control: ControlGraph
    mapper: Mapper

    @property
    def kernel(self) -> Tag: ...


def show(graph: Printable) -> str:
    c = graph.coordinates
    lines = [f"kernel {graph.name}", f"passes: {', '.join(graph.passes) or 'none'}", "coordinates:"]
    lines += [f"  {show_coordinate(graph, tag)}" for tag in c.nodes]
    lines.append("edges:")
    for edge in c.edges:
        if not isinstance(edge.kind, DataFlow):  # the operations say the same
            lines.append(f"  {_tags(edge.inputs)} --{_call(edge.kind)}-> {_tags(edge.outputs)}")
    return "\n".join([*lines, "control:", *_tree(graph, graph.kernel, "  ")])


def show_coordinate(graph: Printable, tag: Tag) -> str:
    match graph.coordinates[tag]:
        case Dimension(Kind.OFFSET, _, name):
            return f"%{tag} = offset {name}"
        case Dimension(kind, size, name):
            return f"%{tag} = {kind.name.lower()} {name} < {size}"
        case storage:
            return f"%{tag} = {_call(storage)}"


def show_buffer(graph: Printable, tag: Tag) -> str:
    return f"buffer %{tag} ({graph.coordinates[tag].name})"


def show_operation(graph: Printable, tag: Tag) -> str:
    roles = (f" {role}={_tags(tags)}" for role, tags in graph.mapper.roles[tag].items())
    return f"#{tag} {_call(graph.control[tag])}{''.join(roles)}"


def _tree(graph: Printable, tag: Tag, indent: str) -> Iterator[str]:
    after = " ".join(f"#{other}" for other in graph.control.predecessors(tag))
    yield indent + show_operation(graph, tag) + (f"  after {after}" if after else "")
    for link in (Link.INITIALIZE, Link.BODY, Link.ELSE, Link.INCREMENT):
        children = graph.control.children(tag, link)
        if children and link is not Link.BODY:
            yield f"{indent} {link.name.lower()}:"
        for child in children:
            yield from _tree(graph, child, indent + "  ")


def _tags(tags: Iterable[Tag]) -> str:
    return ",".join(f"%{tag}" for tag in tags) or "()"


def _call(item: Any) -> str:
    """`Name(required, optional=...)`, leaving out defaults."""
    parts = []
    for field in fields(item):
        value = getattr(item, field.name)
        spelled = value.name.lower() if isinstance(value, Enum) else str(value)
        if field.default is MISSING:
            parts.append(spelled)
        elif value != field.default and field.repr:
            parts.append(f"{field.name}={spelled}")
    return type(item).__name__ + (f"({', '.join(parts)})" if parts else "")
