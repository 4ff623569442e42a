"""Walking the coordinate graph, which gives every address and bounds test as an expression."""

from collections.abc import Collection

from tileroller.expr import TRUE, ZERO, Expr, assume, substitute
from tileroller.graph import edges
from tileroller.graph.coordinates import CoordinateGraph, Dimension, Kind
from tileroller.graph.hypergraph import Tag


class Indexer:
    """Indices in terms of the leaves. It remembers its answers, so make a new one when the graph changes."""

    def __init__(self, coordinates: CoordinateGraph) -> None:
        self.coordinates = coordinates
        self._known: dict[Tag, Expr] = {}

    def index(self, tag: Tag) -> Expr:
        """A dimension's index, by following its definition."""
        if tag in self._known:
            return self._known[tag]
        c = self.coordinates
        edge = c.definition(tag)
        if edge is None:
            self._known[tag] = ZERO if isinstance(c[tag], Dimension) and c.size(tag).hi == 1 else c.value(tag)
            return self._known[tag]
        sides = ((), ()) if isinstance(edge.kind, edges.Formula) else (edge.inputs, edge.outputs)  # it may have tiles
        sizes = ([self.resolve(c.size(other)) for other in side] for side in sides)
        indices = edges.input_indices(edge.kind, [c.value(other) for other in edge.outputs], *sizes)
        for defined, index in zip(edge.inputs, map(self.resolve, indices), strict=True):
            within = c.kind(defined) not in (Kind.OFFSET, Kind.SUBDIMENSION, Kind.INDEX)
            self._known[defined] = assume(index, 0, max(c.size(defined).hi - 1, 0)) if within else index
        return self._known[tag]

    def resolve(self, value: Expr) -> Expr:
        """`value` with every dimension that it mentions written in terms of the leaves."""
        return substitute(value, {var: self.index(var.value) for var in value.variables if isinstance(var.value, Tag)})

    def in_bounds(self, view: Tag, inside: Collection[Tag] = ()) -> Expr:
        """Whether a view points into its tensor. Subdimensions known to stay `inside` are not tested."""
        condition = TRUE
        for tag in self.coordinates.reachable([view]):
            node = self.coordinates[tag]  # an index may come from a tile
            if isinstance(node, Dimension) and node.kind is Kind.SUBDIMENSION and tag not in inside:
                condition &= self.index(tag) < self.coordinates.size(tag)
                edge = self.coordinates.definition(tag)
                if edge and isinstance(edge.kind, edges.Formula) and edge.kind.value.lo < 0:
                    condition &= self.index(tag) >= 0
        return condition
