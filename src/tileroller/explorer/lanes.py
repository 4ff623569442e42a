"""Which lane and register hold which element of a tile."""

from dataclasses import dataclass

from tileroller.explorer.tables import Table, tabulate
from tileroller.expr import ZERO, Expr
from tileroller.graph.coordinates import CoordinateGraph, Kind, MacroTile, Space, referenced
from tileroller.graph.hypergraph import Tag
from tileroller.graph.indexer import Indexer
from tileroller.graph.kernel_graph import KernelGraph

Extent = tuple[str, int]  # a name and a size


@dataclass(frozen=True)
class Holding:
    """The layout that some tiles share."""

    tiles: list[str]
    axes: tuple[Extent, Extent]
    digits: list[Extent]  # of the register number, slowest first
    elements: Table  # by wave, lane and register: the element's number in row-major order


def holdings(graph: KernelGraph) -> list[Holding]:
    """Accumulators first."""
    c = graph.coordinates
    tiles = {tag: c.get(tag, MacroTile) for tag in c.find(MacroTile)}
    alike: dict[tuple[Tag, ...], list[Tag]] = {}
    for tag, tile in sorted(tiles.items(), key=lambda item: item[1].space is not Space.ACCUMULATOR):
        if tile.space is not Space.MEMORY and c.shape(tag):
            alike.setdefault(c.shape(tag) + c.registers(tag), []).append(tag)

    found = []
    for group in alike.values():
        registers = c.registers(group[0])
        element = element_number(c, group[0])
        threads = []
        for kind, role in ((Kind.WAVE, "wave"), (Kind.LANE, "lane")):  # a branch may number its own waves
            own = (tag for tag in referenced(element) if c.kind(tag) is kind)
            threads.append(next(own, graph.mapper.one(graph.kernel, role)))
        (table,) = tabulate([element], {tag: c.count([tag]) for tag in (*threads, *registers)})
        names = list(dict.fromkeys(f"{tiles[tag].name} ({tiles[tag].dtype})" for tag in group))
        digits = [(c[tag].name, c.count([tag])) for tag in registers if c.count([tag]) > 1]
        found.append(Holding(names, axes(c, group[0]), digits, table.reshape(*table.shape[:2], -1)))
    return found


def axes(c: CoordinateGraph, tile: Tag) -> tuple[Extent, Extent]:
    """Rows and columns. A vector is one row."""
    *_, rows, columns = ("", 1), *((axis, c.count([tag])) for axis, tag in c.along(tile).items())
    return rows, columns


def element_number(c: CoordinateGraph, tile: Tag) -> Expr:
    indexer, number = Indexer(c), ZERO
    for tag in c.shape(tile):
        number = number * c.size(tag) + indexer.index(tag)
    return number
