"""The control graph: operations, how they nest, and which must come before which."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, IntEnum, auto
from itertools import pairwise
from typing import TypeVar

from tileroller.errors import GraphError
from tileroller.graph.hypergraph import Edge, Hypergraph, Tag
from tileroller.graph.operations import Operation

OperationT = TypeVar("OperationT", bound=Operation)


class Link(IntEnum):
    """All but SEQUENCE lead from a parent to a child, and children run in this order of their links."""

    INITIALIZE = auto()
    BODY = auto()
    ELSE = auto()
    INCREMENT = auto()
    SEQUENCE = auto()


class Order(Enum):
    LEFT_FIRST = auto()
    RIGHT_FIRST = auto()
    LEFT_IN_RIGHT = auto()
    RIGHT_IN_LEFT = auto()
    UNDEFINED = auto()  # they may be interleaved


class ControlGraph(Hypergraph[Operation, Link]):
    """Every operation but the kernel has one parent. Sequence edges join siblings only."""

    def get(self, tag: Tag, kind: type[OperationT]) -> OperationT:
        node = self.nodes.get(tag)
        if not isinstance(node, kind):
            raise GraphError(f"#{tag} should be a {kind.__name__} but is {node}")
        return node

    def update(self, tag: Tag, **changes: object) -> None:
        self.replace(tag, replace(self[tag], **changes))

    # Queries

    def placement(self, tag: Tag) -> Edge[Link] | None:
        """The edge from an operation's parent."""
        return next((edge for edge in self.incoming[tag] if edge.kind is not Link.SEQUENCE), None)

    def ancestors(self, tag: Tag) -> list[Tag]:
        """Innermost first."""
        edge = self.placement(tag)
        return [] if edge is None else [edge.inputs[0], *self.ancestors(edge.inputs[0])]

    def enclosing(self, tag: Tag, *kinds: type[Operation]) -> Tag | None:
        return next((other for other in self.ancestors(tag) if isinstance(self[other], kinds)), None)

    def predecessors(self, tag: Tag) -> list[Tag]:
        return [edge.inputs[0] for edge in self.incoming[tag] if edge.kind is Link.SEQUENCE]

    def successors(self, tag: Tag) -> list[Tag]:
        return [edge.outputs[0] for edge in self.outgoing[tag] if edge.kind is Link.SEQUENCE]

    def layers(self, parent: Tag, link: Link = Link.BODY) -> list[list[Tag]]:
        """The children in a valid order, grouped so that those in one group are unordered."""
        waiting = {e.outputs[0]: len(self.predecessors(e.outputs[0])) for e in self.outgoing[parent] if e.kind is link}
        layers, ready = [], [tag for tag, count in waiting.items() if not count]
        while ready:
            layers.append(ready)
            ready = []
            for later in (later for tag in layers[-1] for later in self.successors(tag)):
                waiting[later] -= 1
                if not waiting[later]:
                    ready.append(later)
        return layers

    def children(self, parent: Tag, link: Link = Link.BODY) -> list[Tag]:
        return [tag for layer in self.layers(parent, link) for tag in layer]

    def descendants(self, parent: Tag, *kinds: type[Operation]) -> Iterator[Tag]:
        """All operations under `parent`, or those of some kinds, in an order that they can run in."""
        for link in sorted({edge.kind for edge in self.outgoing[parent]} - {Link.SEQUENCE}):
            for child in self.children(parent, link):
                if not kinds or isinstance(self[child], kinds):
                    yield child
                yield from self.descendants(child, *kinds)

    def later(self, tag: Tag) -> set[Tag]:
        """The siblings that must run after `tag`."""
        found: set[Tag] = set()
        pending = [tag]
        while pending:
            new = set(self.successors(pending.pop())) - found
            found |= new
            pending += new
        return found

    def compare(self, left: Tag, right: Tag) -> Order:
        """How two operations are ordered within one turn of the loops around both."""
        paths = [[*reversed(self.ancestors(tag)), tag] for tag in (left, right)]
        fork = next(((a, b) for a, b in zip(*paths, strict=False) if a != b), None)
        if fork is None:
            if left == right:
                return Order.UNDEFINED
            return Order.LEFT_IN_RIGHT if right in paths[0] else Order.RIGHT_IN_LEFT
        a, b = (self._placed(tag).kind for tag in fork)
        if a < b or (a == b and fork[1] in self.later(fork[0])):
            return Order.LEFT_FIRST
        return Order.RIGHT_FIRST if b < a or fork[0] in self.later(fork[1]) else Order.UNDEFINED

    # Edits. Each first takes the operations that it places out of their old position.

    def sequence(self, *tags: Tag) -> None:
        for first, second in pairwise(tags):
            if second not in self.successors(first):
                self.link(Link.SEQUENCE, (first,), (second,))

    def detach(self, tag: Tag) -> None:
        """Take an operation out, with its children, keeping its neighbours in order."""
        before, after = self.predecessors(tag), self.successors(tag)
        for edge in (*self.incoming[tag], *(e for e in self.outgoing[tag] if e.kind is Link.SEQUENCE)):
            self.unlink(edge)
        for first in before:
            for second in after:
                self.sequence(first, second)

    def append(self, parent: Tag, *tags: Tag, link: Link = Link.BODY) -> None:
        """Run `tags`, in order, after the parent's present children."""
        for tag in tags:
            self.detach(tag)
        last = [e.outputs[0] for e in self.outgoing[parent] if e.kind is link and not self.successors(e.outputs[0])]
        self._place(tags, parent, link, last, [])

    def insert_before(self, anchor: Tag, *tags: Tag) -> None:
        for tag in tags:
            self.detach(tag)
        self._beside(anchor, tags, self.predecessors(anchor), [anchor])

    def insert_after(self, anchor: Tag, *tags: Tag) -> None:
        for tag in tags:
            self.detach(tag)
        self._beside(anchor, tags, [anchor], self.successors(anchor))

    def insert_beside(self, anchor: Tag, tag: Tag) -> None:
        """Give `tag` the same neighbours as `anchor`, and no order with it."""
        self.detach(tag)
        self._beside(anchor, [tag], self.predecessors(anchor), self.successors(anchor))

    def wrap(self, wrapper: Tag, *tags: Tag) -> None:
        """Put `wrapper` in the place of some siblings, which become its body and keep their order."""
        placement, inner = self._placed(tags[0]), set(tags)
        before = [other for tag in tags for other in self.predecessors(tag) if other not in inner]
        after = [other for tag in tags for other in self.successors(tag) if other not in inner]
        for tag in tags:
            for edge in (*self.incoming[tag], *(e for e in self.outgoing[tag] if e.kind is Link.SEQUENCE)):
                if not inner.issuperset(edge.inputs + edge.outputs):
                    self.unlink(edge)
            self.link(Link.BODY, (wrapper,), (tag,))
        self._place([wrapper], placement.inputs[0], placement.kind, before, after)

    def _placed(self, tag: Tag) -> Edge[Link]:
        if edge := self.placement(tag):
            return edge
        raise GraphError(f"#{tag} has no parent")

    def _beside(self, anchor: Tag, tags: Sequence[Tag], before: list[Tag], after: list[Tag]) -> None:
        placement = self._placed(anchor)
        self._place(tags, placement.inputs[0], placement.kind, before, after)

    def _place(self, tags: Sequence[Tag], parent: Tag, link: Link, before: list[Tag], after: list[Tag]) -> None:
        if not tags:
            return
        for tag in tags:
            self.link(link, (parent,), (tag,))
        self.sequence(*tags)
        for first in before:
            for edge in self.outgoing[first]:
                if edge.kind is Link.SEQUENCE and edge.outputs[0] in after:
                    self.unlink(edge)  # now implied
            self.sequence(first, tags[0])
        for second in after:
            self.sequence(tags[-1], second)
