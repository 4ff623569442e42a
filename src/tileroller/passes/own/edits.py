"""What a pass has changed: definitions of dimensions, and bounds of loops."""

from collections.abc import Iterable

from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Dimension
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph


class Edits:
    def __init__(self, before: KernelGraph, after: KernelGraph) -> None:
        self.before, self.after = before, after
        old, new = before.coordinates, after.coordinates
        kept = [tag for tag in old.find(Dimension) if isinstance(new.nodes.get(tag), Dimension)]
        self.redefined = [tag for tag in kept if _meaning(before, tag) != _meaning(after, tag)]
        loops = sorted({*before.control.find(ops.ForLoop)} & {*after.control.find(ops.ForLoop)})
        self.rebounded = [tag for tag in loops if _bounds(before, tag) != _bounds(after, tag)]

    def under(self, roots: Iterable[Tag]) -> list[Tag]:
        """Those that are redefined, of these dimensions and of all that they follow from."""
        reached = set(self.after.coordinates.reachable(roots))
        return [tag for tag in self.redefined if tag in reached]


def _meaning(graph: KernelGraph, tag: Tag) -> object:
    """An edge that defines several is made anew when one of them is taken from it."""
    edge = graph.coordinates.definition(tag)
    return graph.coordinates.size(tag), edge and (edge.kind, edge.inputs.index(tag), edge.outputs)


def _bounds(graph: KernelGraph, loop: Tag) -> object:
    operation = graph.control.get(loop, ops.ForLoop)
    return operation.start, operation.stop
