"""Which stored values share a kernel, and what that kernel reads and computes."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import filterfalse

import torch
from torch.fx import Node

from tileroller.program.walking import postorder
from tileroller.pytorch.backend.components import connected
from tileroller.pytorch.backend.nodes import elements, is_broadcast, is_item, operands, value
from tileroller.pytorch.backend.placement import StoragePlan
from tileroller.pytorch.backend.rules import OpKind
from tileroller.pytorch.backend.rules.reductions import MOST_UNROLLED
from tileroller.pytorch.backend.stages import has_few_rows, rows_summed

aten = torch.ops.aten
_MOST_RESULTS = 16
_RESHAPES = aten.view.default, aten._unsafe_view.default


@dataclass(frozen=True, eq=False)
class Region:
    results: tuple[Node, ...]
    body: tuple[Node, ...]  # all that it computes, each after its operands
    inputs: tuple[Node, ...]  # which are in memory


def find_regions(placement: StoragePlan, isolated: Collection[Node]) -> list[Region]:
    stored = [node for node in placement.nodes if node in placement.stored]
    apart = {node for node in stored if (node.args[0] if is_item(node) else node) in isolated}
    ties = ((node, tie) for node in stored if node not in apart for tie in _ties(node, placement))
    links = ((node, (tie, placement.stages[node])) for node, tie in ties if tie not in apart)
    groups: list[list[Node]] = connected(stored, links)
    parts = (group[start : start + _MOST_RESULTS] for group in groups for start in range(0, len(group), _MOST_RESULTS))
    return [_region(part, placement) for part in parts]


def _ties(node: Node, placement: StoragePlan) -> Iterator[Hashable]:
    """Values of one stage share a region if they have one of these in common."""
    alone = _region([node], placement)
    yield node
    if all(rows_summed(x) <= MOST_UNROLLED for x in alone.body):  # or it takes a launch of its own anyway
        yield from (x for x in map(placement.base, alone.inputs) if _is_beside(x, node, placement))
    products = [x for x in alone.body if placement.kinds[x] is OpKind.PRODUCT]
    yield from products or (x for x in alone.body if placement.kinds[x] is OpKind.REDUCTION)
    # What follows is short beside a launch: a few rows by several weights, and the writes to caches and counters.
    yield from ((placement.base(operands(x)[0]), elements(x)) for x in products if has_few_rows(x))
    if node in placement.mutation.destinations:
        yield str(value(node).shape)


def _is_beside(earlier: Node, node: Node, placement: StoragePlan) -> bool:
    return earlier in placement.stored and placement.stages[earlier] == placement.stages[node]


def _region(results: Sequence[Node], placement: StoragePlan) -> Region:
    def is_input(node: Node) -> bool:
        return node not in results and _is_given(node, results, placement)

    reached = postorder(results, lambda node: () if is_input(node) else operands(node))
    return Region(tuple(results), tuple(filterfalse(is_input, reached)), tuple(filter(is_input, reached)))


def _is_given(node: Node, results: Sequence[Node], placement: StoragePlan) -> bool:
    """PyTorch takes a reshape of memory for strides, where a kernel would divide indices.

    A broadcast stays in the kernel, which must know that neighbours are the same.
    """
    base = placement.base(node)
    if base in results or not placement.is_in_memory(base):
        return False
    return node is base or (node.target in _RESHAPES and not is_broadcast(value(node)))
