"""The kernel graph: a coordinate graph, a control graph, and the mapper that ties them together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import is_dataclass

from tileroller.expr import Expr
from tileroller.graph.control import ControlGraph, Link
from tileroller.graph.coordinates import CoordinateGraph, Dimension, Kind, referenced
from tileroller.graph.edges import DataFlow
from tileroller.graph.hypergraph import Tag
from tileroller.graph.mapper import Mapper
from tileroller.graph.operations import ForLoop, Kernel, Operation, Role
from tileroller.graph.text import show

Connection = Tag | Iterable[Tag]
Constraint = Callable[["KernelGraph"], Iterator[str]]  # yields what is wrong


class KernelGraph:
    """Edit operations through this class, which keeps the mapper and the data-flow edges in step."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.coordinates = CoordinateGraph()
        self.control = ControlGraph()
        self.mapper = Mapper({})
        self.constraints: tuple[Constraint, ...] = ()
        self.passes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return show(self)

    def copy(self) -> KernelGraph:
        twin = copy(self)
        twin.coordinates, twin.control = self.coordinates.copy(), self.control.copy()
        twin.mapper = Mapper(self.mapper.roles)
        return twin

    @property
    def kernel(self) -> Tag:
        return next(tag for tag, operation in self.control.nodes.items() if isinstance(operation, Kernel))

    # Edits

    def add(self, operation: Operation, /, *body: Tag, **roles: Connection) -> Tag:
        """A new operation, not yet placed, with `body` moved into it in that order."""
        tag = self.control.add(operation)
        self.mapper.roles[tag] = {}
        self.control.append(tag, *body)
        self.connect(tag, **roles)
        return tag

    def connect(self, tag: Tag, /, **roles: Connection) -> None:
        """Set some of an operation's roles. An empty tuple clears one."""
        self._unlink_data_flow(tag)
        given = {role: (tags,) if isinstance(tags, Tag) else tuple(tags) for role, tags in roles.items()}
        self.mapper.roles[tag] = {role: tags for role, tags in {**self.mapper.roles[tag], **given}.items() if tags}
        if written := self.writes(tag):
            self.coordinates.link(DataFlow(tag), self.reads(tag), written)

    def replace(self, tag: Tag, operation: Operation, /, **roles: Connection) -> None:
        """Put another operation in this one's place. Roles that are not given stay."""
        self._unlink_data_flow(tag)  # while the old operation still says what it writes
        self.control.replace(tag, operation)
        self.connect(tag, **roles)

    def remove(self, tag: Tag) -> None:
        """Delete an operation and all under it."""
        self.control.detach(tag)
        for gone in [tag, *self.control.descendants(tag)]:
            self._unlink_data_flow(gone)
            self.control.delete(gone)
            del self.mapper.roles[gone]

    def clone(self, tag: Tag) -> Tag:
        """A copy of an operation and all under it, on the same coordinates, not yet placed."""
        originals = [tag, *self.control.descendants(tag)]
        twins = {old: self.add(self.control[old], **self.mapper.roles[old]) for old in originals}
        for old in originals[1:]:
            for edge in self.control.incoming[old]:
                self.control.link(edge.kind, (twins[edge.inputs[0]],), (twins[old],))
        return twins[tag]

    def recount(self, loop: Tag) -> tuple[Tag, Tag]:
        """Give a loop a new counter. Returns the old one, which is then to be defined from it, and the new one."""
        old = self.mapper.one(loop, "counter")
        new = self.coordinates.add(self.coordinates[old])
        for tag in self.control.find(ForLoop):
            if self.mapper.one(tag, "counter") == old:
                self.connect(tag, counter=new)
        return old, new

    def _unlink_data_flow(self, tag: Tag) -> None:
        for written in self.writes(tag):
            for edge in self.coordinates.incoming[written]:
                if isinstance(edge.kind, DataFlow) and edge.kind.operation == tag:
                    self.coordinates.unlink(edge)

    # Data flow, between tiles, tensors, buffers and counters

    def connected(self, tag: Tag, use: Role) -> list[Tag]:
        """The coordinates in all of an operation's roles that have this use."""
        return [other for role in self.control[tag].roles_with(use) for other in self.mapper.all(tag, role)]

    def writes(self, tag: Tag) -> tuple[Tag, ...]:
        return tuple(map(self.coordinates.storage, self.connected(tag, Role.WRITTEN)))

    def reads(self, tag: Tag) -> tuple[Tag, ...]:
        """What an operation names as its inputs. `dominance.uses` adds those that it needs for its indices."""
        roles, c = self.mapper.roles[tag], self.coordinates
        # An operand that stays in LDS is read through its view, and its tile only gives it a shape.
        read = [role for role in self.control[tag].roles_with(Role.READ) if f"{role}_view" not in roles]
        sources = [source for role in read for source in roles.get(role, ())]
        if getattr(self.control[tag], "accumulates", False):
            sources += roles.get("dest", ())
        for other in referenced(*expressions(self.control[tag])):
            if not isinstance(c[other], Dimension) or c.kind(other) is Kind.COUNTER:
                sources.append(other)
        return tuple(dict.fromkeys(map(c.storage, sources)))

    def mentions(self, tag: Tag) -> list[Tag]:
        """The coordinates in an operation's roles and expressions."""
        in_roles = [other for tags in self.mapper.roles[tag].values() for other in tags]
        return in_roles + referenced(*expressions(self.control[tag]))

    def writers(self, storage: Tag) -> list[Tag]:
        return [e.kind.operation for e in self.coordinates.incoming[storage] if isinstance(e.kind, DataFlow)]

    def readers(self, storage: Tag) -> list[Tag]:
        """The operations that make something of `storage`. Conditions write nothing, and are not among them."""
        return [e.kind.operation for e in self.coordinates.outgoing[storage] if isinstance(e.kind, DataFlow)]

    def body(self, parent: Tag | None = None) -> list[Tag]:
        """The children of `parent`, or of the kernel."""
        return self.control.children(self.kernel if parent is None else parent, Link.BODY)


def expressions(holder: object) -> list[Expr]:
    """The expressions in the fields of an operation, a coordinate or an edge."""
    if isinstance(holder, Expr):
        return [holder]
    parts = holder if isinstance(holder, tuple) else vars(holder).values() if is_dataclass(holder) else ()
    return [found for part in parts if not isinstance(part, int | str) for found in expressions(part)]
