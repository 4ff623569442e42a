"""The two ways to write a pass. Both keep the graph's constraints and its list of applied passes.

`apply_pass` hands a function a copy to edit in place. `transcribe` builds a new graph node by node.
"""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any, TypeVar

from tileroller.errors import GraphError
from tileroller.expr import Expr, node, substitute
from tileroller.graph.coordinates import Coordinate
from tileroller.graph.edges import DataFlow
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.operations import Operation
from tileroller.numerics.types import DType

T = TypeVar("T")
Override = Callable[[Any, Any], Any]


def apply_pass(graph: KernelGraph, name: str, edit: Callable[[KernelGraph], KernelGraph | None]) -> KernelGraph:
    """Run `edit` on a copy of `graph`. It may change that copy, or return another graph."""
    twin = graph.copy()
    returned: object = edit(twin)
    result = twin if returned is None else returned
    if not isinstance(result, KernelGraph):
        raise GraphError(f"pass {name} must return a kernel graph, and returned {type(result).__name__}")
    result.passes = (*graph.passes, name)
    return result


def transcribe(graph: KernelGraph, overrides: Mapping[type, Override], *, reverse: bool = False) -> KernelGraph:
    """Copy `graph` in topological order, or against it, with new tags in edges, mapper and expressions.

    An override for a kind of coordinate or operation is called as `override(tag, node)`, one for a kind of
    coordinate edge as `override(edge, kind)`, all in the old graph's terms. It returns what to copy instead,
    or None to drop it. An operation is dropped with its children, a coordinate with its edges.
    """

    def overridden(where: object, item: Any) -> Any:
        return next((override(where, item) for kind, override in overrides.items() if isinstance(item, kind)), item)

    old, new = graph.copy(), KernelGraph(graph.name)
    new.constraints, new.passes = graph.constraints, graph.passes
    direction = -1 if reverse else 1

    coordinates: dict[Tag, Tag] = {}
    for tag in old.coordinates.topological(ignored=(DataFlow,))[::direction]:
        coordinate: Coordinate | None = overridden(tag, old.coordinates[tag])
        if coordinate is not None:
            coordinates[tag] = new.coordinates.add(coordinate)
    for tag in coordinates.values():
        new.coordinates.replace(tag, reindex(new.coordinates[tag], coordinates))
    for edge in old.coordinates.edges:
        survives = not isinstance(edge.kind, DataFlow) and all(tag in coordinates for tag in edge.inputs + edge.outputs)
        if survives and (kind := overridden(edge, edge.kind)) is not None:
            inputs, outputs = (tuple(coordinates[tag] for tag in side) for side in (edge.inputs, edge.outputs))
            new.coordinates.link(reindex(kind, coordinates), inputs, outputs)

    kept: dict[Tag, Operation] = {}
    for tag in old.control.topological()[::direction]:
        if tag in old.control.nodes:
            if (operation := overridden(tag, old.control[tag])) is None:
                old.remove(tag)
            else:
                kept[tag] = operation
    operations = {}
    for tag in filter(old.control.nodes.__contains__, kept):
        roles = {role: [_renamed(t, coordinates) for t in tags] for role, tags in old.mapper.roles[tag].items()}
        operations[tag] = new.add(reindex(kept[tag], coordinates), **roles)
    for link in old.control.edges:
        new.control.link(link.kind, (operations[link.inputs[0]],), (operations[link.outputs[0]],))
    return new


def reindex(holder: T, tags: Mapping[Tag, Tag]) -> T:
    """An operation, coordinate or edge whose expressions mention the new tag in place of each old one."""

    def rename(x: Expr) -> Expr:
        mentioned = (var for var in x.variables if isinstance(var.value, Tag))
        return substitute(
            x,
            {v: node("var", (), v.dtype, _renamed(v.value, tags), v.lo, v.hi, v.multiple, v.stage) for v in mentioned},
        )

    return map_expressions(holder, rename)


def map_expressions(holder: T, change: Callable[[Expr], Expr]) -> T:
    """An operation, coordinate or edge with `change` applied to each of its expressions."""
    changed: Any = holder
    if isinstance(holder, Expr):
        changed = change(holder)
    elif isinstance(holder, tuple):
        changed = tuple(map_expressions(part, change) for part in holder)
    elif is_dataclass(holder) and not isinstance(holder, DType | type):
        fields = {name: map_expressions(part, change) for name, part in vars(holder).items()}
        changed = holder if fields == vars(holder) else replace(holder, **fields)
    return changed  # type: ignore[no-any-return]


def _renamed(tag: Tag, tags: Mapping[Tag, Tag]) -> Tag:
    if tag not in tags:
        raise GraphError(f"%{tag} was dropped but is still used")
    return tags[tag]
