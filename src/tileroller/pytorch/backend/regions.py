"""Which stored values share a kernel, and what that kernel reads and computes."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import torch

from tileroller.pytorch.backend.components import connected
from tileroller.pytorch.backend.nodes import Node, elements, is_broadcast, is_item, operands, value
from tileroller.pytorch.backend.placement import Placement
from tileroller.pytorch.backend.rules import Kind
from tileroller.pytorch.backend.stages import has_few_rows

aten = torch.ops.aten
_MOST_RESULTS = 16
_RESHAPES = aten.view.default, aten._unsafe_view.default


@dataclass(frozen=True, eq=False)
class Region:
    results: tuple[Node, ...]
    body: tuple[Node, ...]  # all that it computes, each after its operands
    inputs: tuple[Node, ...]  # which are in memory


def find_regions(placement: Placement, isolated: Collection[Node]) -> list[Region]:
    """Values of one stage share a region if one reads the other, or if they have a product or reduction in common."""
    stored = [node for node in placement.nodes if node in placement.stored]
    links = [link for node in stored for link in _links(node, placement, isolated)]
    for shape in connected(stored, _alike_writes(placement, isolated)):
        links += zip(shape, shape[1:], strict=False)
    groups = connected(stored, links)
    parts = (group[start : start + _MOST_RESULTS] for group in groups for start in range(0, len(group), _MOST_RESULTS))
    return [_region(part, placement) for part in parts]


def _links(node: Node, placement: Placement, isolated: Collection[Node]) -> Iterator[tuple[Node, Node]]:
    if node in isolated or (is_item(node) and node.args[0] in isolated):
        return
    alone, stages = _region([node], placement), placement.stages
    for x in map(placement.base, alone.inputs):
        if x in placement.stored and stages[x] == stages[node] and x not in isolated:
            yield node, x
    for x in alone.body:
        if placement.kinds[x] in (Kind.PRODUCT, Kind.REDUCTION):
            yield node, (x, stages[node])
        if has_few_rows(x):
            # Such a product is short beside a launch, and its like on the same rows can share one.
            yield node, (placement.base(operands(x)[0]), elements(x), stages[node])


def _alike_writes(placement: Placement, isolated: Collection[Node]) -> Iterator[tuple[Node, Node]]:
    """A model may have a counter in each layer, and one launch can write them all."""
    for write in placement.mutation.writes:
        if write not in isolated:
            yield write, str(value(write).shape)


def _region(results: Sequence[Node], placement: Placement) -> Region:
    body: dict[Node, None] = {}
    inputs: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(results)]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            body[node] = None
        elif node not in results and _is_given(node, results, placement):
            inputs[node] = None
        elif node not in body:
            pending += [(node, True), *((x, False) for x in reversed(operands(node)))]
    return Region(tuple(results), tuple(body), tuple(inputs))


def _is_given(node: Node, results: Sequence[Node], placement: Placement) -> bool:
    """PyTorch takes a reshape of memory for strides, where a kernel would divide indices.

    A broadcast stays in the kernel, which must know that neighbours are the same.
    """
    base = placement.base(node)
    if base in results or not placement.is_in_memory(base):
        return False
    return node is base or (node.target in _RESHAPES and not is_broadcast(value(node)))
