"""The graph after each pass as rows of text, each marked with what the pass did to it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tileroller.graph.control import Link
from tileroller.graph.coordinates import Tensor
from tileroller.graph.edges import DataFlow
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.text import show_coordinate, show_operation

SAME, ADDED, REMOVED, CHANGED, MOVED = "same", "added", "removed", "changed", "moved"
_TAG = re.compile(r"[%#]\d+")


class Row(NamedTuple):
    key: Hashable  # finds the row again after a pass
    text: str
    depth: int = 0
    place: str = ""  # what an operation is in, and what it follows


class Change(NamedTuple):
    status: str
    row: Row
    before: str = ""


def operation_rows(graph: KernelGraph, tag: Tag, depth: int = 0, place: str = "") -> Iterator[Row]:
    after = " ".join(f"#{other}" for other in graph.control.predecessors(tag))
    yield Row(tag, show_operation(graph, tag), depth, f"{place}, after {after}" if after else place)
    for link in (Link.INITIALIZE, Link.BODY, Link.ELSE, Link.INCREMENT):
        within = f"in #{tag}" if link is Link.BODY else f"{link.name.lower()} of #{tag}"
        for child in graph.control.children(tag, link):
            yield from operation_rows(graph, child, depth + 1, within)


def movement(graph: KernelGraph, tag: Tag) -> str:
    """What an operation reads and writes, by name."""

    def names(tags: tuple[Tag, ...]) -> str:
        nodes = (graph.coordinates[other] for other in tags)
        return ", ".join(f"{x.name} in memory" if isinstance(x, Tensor) else x.name for x in nodes)

    return f"{names(graph.reads(tag))} → {names(graph.writes(tag))}".strip() if graph.writes(tag) else ""


def sections(graph: KernelGraph) -> dict[str, list[Row]]:
    c = graph.coordinates
    edges = [edge for edge in c.edges if not isinstance(edge.kind, DataFlow)]
    texts = [f"{_tags(edge.inputs)} → {describe(edge.kind)} → {_tags(edge.outputs)}" for edge in edges]
    return {
        "Operations": list(operation_rows(graph, graph.kernel)),
        "Coordinates": [Row(tag, show_coordinate(graph, tag)) for tag in c.nodes],
        "Edges": [Row(key=text, text=text) for text in texts],
    }


def describe(kind: object) -> str:
    """An edge's kind, with its arguments."""
    arguments = ", ".join(map(str, vars(kind).values()))
    return type(kind).__name__ + (f"({arguments})" if arguments else "")


def is_renumbered(old: KernelGraph, new: KernelGraph) -> bool:
    """Whether the pass built the graph afresh, so that one tag means different things before and after."""
    common = old.coordinates.nodes.keys() & new.coordinates.nodes.keys()
    return 2 * sum(old.coordinates[tag].name != new.coordinates[tag].name for tag in common) > len(common)


def compare(old: list[Row], new: list[Row], *, renumbered: bool = False) -> list[Change]:
    """All of `new`, with each row that has gone after the one that it used to follow."""
    before, after = (_by_content(rows) if renumbered else {row.key: row for row in rows} for rows in (old, new))
    gone: dict[Hashable, list[Change]] = {}
    anchor: Hashable = None
    for key, row in before.items():
        if key in after:
            anchor = key
        else:
            gone.setdefault(anchor, []).append(Change(REMOVED, row))
    changes = gone.get(None, [])
    for key, row in after.items():
        if key not in before:
            changes.append(Change(ADDED, row))
        elif not renumbered and before[key].text != row.text:
            changes.append(Change(CHANGED, row, before[key].text))
        else:
            changes.append(Change(SAME if renumbered or before[key].place == row.place else MOVED, row))
        changes += gone.get(key, [])
    return changes


def _by_content(rows: list[Row]) -> dict[Hashable, Row]:
    """Characters are sorted because new tags can reorder the terms of a sum."""
    seen: Counter[str] = Counter()
    keyed: dict[Hashable, Row] = {}
    for row in rows:
        content = "".join(sorted(_TAG.sub("", row.text)))
        seen[content] += 1
        keyed[content, seen[content]] = row
    return keyed


def _tags(tags: tuple[Tag, ...]) -> str:
    return ",".join(f"%{tag}" for tag in tags) or "()"
