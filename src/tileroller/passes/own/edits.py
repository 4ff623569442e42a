"""What a pass has changed in the coordinate graph."""

from collections.abc import Iterable

from tileroller.graph.coordinates import Dimension
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph


class Edits:
    def __init__(self, before: KernelGraph, after: KernelGraph) -> None:
        self.before, self.after = before, after
        old, new = before.coordinates, after.coordinates
        kept = [tag for tag in old.find(Dimension) if isinstance(new.nodes.get(tag), Dimension)]
        self.redefined = [tag for tag in kept if _meaning(before, tag) != _meaning(after, tag)]

    def under(self, roots: Iterable[Tag]) -> list[Tag]:
        """Those that are redefined, of these dimensions and of all that they follow from."""
        reached = set(self.after.coordinates.reachable(roots))
        return [tag for tag in self.redefined if tag in reached]


def _meaning(graph: KernelGraph, tag: Tag) -> object:
    """An edge that defines several is made anew when one of them is taken from it."""
    edge = graph.coordinates.definition(tag)
    return graph.coordinates.size(tag), edge and (edge.kind, edge.inputs.index(tag), edge.outputs)
