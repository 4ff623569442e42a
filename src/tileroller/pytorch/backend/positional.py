"""Values that are cheaper to compute wherever they are read than to store: masks, positions and repeated keys."""

from collections.abc import Iterable, Mapping

from torch.fx import Node

from tileroller.pytorch.backend.nodes import elements, operands, size_in_bytes, tensors_of
from tileroller.pytorch.backend.rules import OpKind


def positional_values(nodes: Iterable[Node], kinds: Mapping[Node, OpKind]) -> dict[Node, set[Node]]:
    """Each with the other values that it is made of.

    Such a value takes cheap steps from nothing but sizes, from integers no larger than itself, or from far
    fewer floats.
    """
    found: dict[Node, set[Node]] = {}
    seen_through: dict[Node, set[Node]] = {}
    for node in nodes:
        kind = kinds.get(node)
        if kind not in (OpKind.VIEW, OpKind.MAP):
            continue
        sources = {source for x in operands(node) for source in seen_through.get(x, {x})}
        if kind is OpKind.VIEW:
            seen_through[node] = sources
        elif _outgrows(node, sources):
            found[node] = seen_through[node] = sources
    return found


def _outgrows(node: Node, sources: set[Node]) -> bool:
    if any(x.is_floating_point() for source in sources for x in tensors_of(source)):
        return elements(node) >= 2 * sum(map(elements, sources))
    return size_in_bytes(node) >= max(map(size_in_bytes, sources), default=0)
