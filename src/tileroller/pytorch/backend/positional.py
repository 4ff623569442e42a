"""Values that are cheaper to compute wherever they are read than to store: masks, positions and repeated keys."""

from collections.abc import Iterable, Mapping

from tileroller.pytorch.backend.nodes import Node, elements, operands, tensors_of
from tileroller.pytorch.backend.rules import Kind


def positional_values(nodes: Iterable[Node], kinds: Mapping[Node, Kind]) -> dict[Node, set[Node]]:
    """Each with the other values that it is made of.

    Such a value takes cheap steps from nothing but sizes, from integers no more numerous than itself, or from far
    fewer floats.
    """
    found: dict[Node, set[Node]] = {}
    seen_through: dict[Node, set[Node]] = {}
    for node in nodes:
        kind = kinds.get(node)
        if kind not in (Kind.VIEW, Kind.MAP):
            continue
        sources = {source for x in operands(node) for source in seen_through.get(x, {x})}
        counts = [elements(source) for source in sources]
        are_integers = not any(x.is_floating_point() for source in sources for x in tensors_of(source))
        if kind is Kind.VIEW:
            seen_through[node] = sources
        elif elements(node) >= (max(counts, default=0) if are_integers else 2 * sum(counts)):
            found[node] = seen_through[node] = sources
    return found
