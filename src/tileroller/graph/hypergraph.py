"""A directed graph whose edges join any number of nodes on either side."""

from collections import deque
from copy import copy
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from tileroller.errors import GraphError

Tag = int
NodeT = TypeVar("NodeT")
KindT = TypeVar("KindT")


@dataclass(frozen=True, eq=False)
class Edge(Generic[KindT]):
    kind: KindT
    inputs: tuple[Tag, ...]
    outputs: tuple[Tag, ...]


class Hypergraph(Generic[NodeT, KindT]):
    """Nodes and edges are immutable, so a copy shares them and costs four dictionaries."""

    def __init__(self) -> None:
        self.nodes: dict[Tag, NodeT] = {}
        self.edges: dict[Edge[KindT], None] = {}
        self.outgoing: dict[Tag, tuple[Edge[KindT], ...]] = {}
        self.incoming: dict[Tag, tuple[Edge[KindT], ...]] = {}
        self._next_tag = 0

    def __getitem__(self, tag: Tag) -> NodeT:
        return self.nodes[tag]

    def copy(self) -> Self:
        twin = copy(self)
        twin.nodes, twin.edges = self.nodes.copy(), self.edges.copy()
        twin.outgoing, twin.incoming = self.outgoing.copy(), self.incoming.copy()
        return twin

    def add(self, node: NodeT) -> Tag:
        tag, self._next_tag = self._next_tag, self._next_tag + 1
        self.nodes[tag], self.outgoing[tag], self.incoming[tag] = node, (), ()
        return tag

    def replace(self, tag: Tag, node: NodeT) -> None:
        """Put `node` under an existing tag, so that all edges and connections stay."""
        self._require(tag)
        self.nodes[tag] = node

    def delete(self, tag: Tag) -> None:
        for edge in {*self.outgoing[tag], *self.incoming[tag]}:
            self.unlink(edge)
        del self.nodes[tag], self.outgoing[tag], self.incoming[tag]

    def link(self, kind: KindT, inputs: tuple[Tag, ...], outputs: tuple[Tag, ...]) -> Edge[KindT]:
        self._require(*inputs, *outputs)
        edge = Edge(kind, inputs, outputs)
        self.edges[edge] = None
        for tag in set(inputs):
            self.outgoing[tag] += (edge,)
        for tag in set(outputs):
            self.incoming[tag] += (edge,)
        return edge

    def unlink(self, edge: Edge[KindT]) -> None:
        del self.edges[edge]
        for side, tags in ((self.outgoing, edge.inputs), (self.incoming, edge.outputs)):
            for tag in tags:
                side[tag] = tuple([other for other in side[tag] if other is not edge])

    def find(self, *kinds: type) -> list[Tag]:
        return [tag for tag, node in self.nodes.items() if isinstance(node, kinds)]

    def topological(self, ignored: tuple[type, ...] = ()) -> list[Tag]:
        """All nodes, inputs before outputs, disregarding edges of the `ignored` kinds."""
        waiting = {
            tag: sum(len(set(edge.inputs)) for edge in edges if not isinstance(edge.kind, ignored))
            for tag, edges in self.incoming.items()
        }
        ready, order = deque(tag for tag, count in waiting.items() if not count), []
        while ready:
            order.append(ready.popleft())
            for edge in self.outgoing[order[-1]]:
                for tag in () if isinstance(edge.kind, ignored) else dict.fromkeys(edge.outputs):
                    waiting[tag] -= 1
                    if not waiting[tag]:
                        ready.append(tag)
        if len(order) < len(self.nodes):
            raise GraphError(f"there is a cycle among nodes {sorted(set(self.nodes) - set(order))}")
        return order

    def _require(self, *tags: Tag) -> None:
        for tag in tags:
            if tag not in self.nodes:
                raise GraphError(f"there is no node {tag}")
