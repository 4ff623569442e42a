"""The stage of each node. Only work of one stage, and what leads up to it, can share a kernel.

A product's stage is odd, and so is that of its epilogue: the element-wise work on its result. A reduction of that
result, and what is made of the reduction, belong to the even stage after it:

    1  h = x + a @ w
    2  n = h * rsqrt(mean(h * h))
    3  y = silu(n @ gate) * (n @ up)

No kernel has work of two odd stages, so a model's equal layers fall into equal kernels, wherever they begin.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from math import prod

import torch
from torch.fx import Node

from tileroller.pytorch.backend.components import connected
from tileroller.pytorch.backend.kernel_calls import is_kernel_call
from tileroller.pytorch.backend.nodes import (
    elements,
    hint,
    is_item,
    is_random,
    name_of,
    operands,
    tensors_of,
    value,
)
from tileroller.pytorch.backend.rules import OpKind

aten = torch.ops.aten
_ALONG_ROWS = aten._softmax.default, aten._safe_softmax.default, aten.topk.default, aten.cumsum.default
_MIXING_COLUMNS = aten.cat.default, aten.slice_scatter.default
_GATHERS = aten.index.Tensor, aten.index_select.default
_DEEPEST_RECOMPUTED = 256
_ONE_TILE = 128  # rows


class Stages:
    """`kinds` has the nodes that are lowered, of which those in `isolated` get a stage to themselves."""

    def __init__(self, nodes: Sequence[Node], kinds: Mapping[Node, OpKind], isolated: Collection[Node]) -> None:
        self._nodes, self._kinds, self._isolated = nodes, kinds, isolated
        self.of: dict[Node, int] = {}
        self._follows: dict[Node, Node] = {}
        self.recomputed = {node for node in nodes if node in kinds and _is_worth_recomputing(node)}
        self._assign()

    def epilogues(self) -> list[list[Node]]:
        """Each with its products."""
        odd = [node for node in self._nodes if node in self._kinds and self.of[node] % 2]
        return connected(odd, [(node, x) for node in odd for x in operands(node) if self.of[x] == self.of[node]])

    def compute_once(self, products: Collection[Node]) -> None:
        """The epilogues change, so their products are no longer separated."""
        self.recomputed -= set(products)
        self._follows = {}
        self._assign()

    def separate(self, chains: Sequence[Sequence[Node]]) -> None:
        """Each product of a chain gets a later stage than the one before it."""
        self._follows = {later: earlier for chain in chains for earlier, later in pairwise(chain)}
        self._assign()

    def _assign(self) -> None:
        last_draw = 0
        anchors: dict[Node, set[Node]] = {}  # the products and reductions of its own stage that each comes of
        for node in self._nodes:
            earlier = [*operands(node), *([self._follows[node]] if node in self._follows else [])]
            # An update is whole only once it is in memory.
            first = max((self.of[x] + (self._kinds.get(x) is OpKind.UPDATE) for x in earlier), default=0)
            before = {anchor for x in operands(node) if self.of[x] == first for anchor in anchors[x]}
            stage = self._stage(node, first, before)
            if is_random(node):  # these keep their order
                stage = last_draw = max(stage, last_draw)
            self.of[node], anchors[node] = stage, before if stage == first else set()
            if self._kinds.get(node) in (OpKind.PRODUCT, OpKind.REDUCTION) and not is_item(node):
                anchors[node].add(node)

    def _stage(self, node: Node, first: int, before: set[Node]) -> int:
        kind, is_odd = self._kinds.get(node), first % 2
        if is_item(node):
            return self.of[node.args[0]]
        if kind is None or node in self._isolated:
            return first + 2 - is_odd if operands(node) else 0
        if node in self.recomputed:
            return first + is_odd
        if kind is OpKind.REDUCTION:
            # One launch cannot reduce each row and then all of them, as for a mean loss.
            has_other_rows = any(self._kinds[x] is OpKind.REDUCTION and _rows(x) != _rows(node) for x in before)
            return first + (is_odd or 2 * has_other_rows)
        if kind is OpKind.PRODUCT:
            return first + 1 + is_odd
        if kind is OpKind.UPDATE:
            is_epilogue = node.args[0].op == "placeholder" and not any(map(has_few_rows, before))
            return first | 1 if is_epilogue else first + 1 + is_odd
        if node.target in _GATHERS and elements(node) >= elements(node.args[0]) and self.of[node.args[0]] == first:
            return first + is_odd  # it needs rows of other tiles
        return first + (node.target in _MIXING_COLUMNS and any(map(_cannot_mix_columns, before)))


def has_few_rows(product: Node) -> bool:
    """Such a product only streams its weight, as in decoding."""
    is_plain = product.target is aten.mm.default and hint(value(product.args[0]).stride(-1)) == 1
    return (is_plain or is_kernel_call(product)) and prod(map(hint, tensors_of(product)[0].shape[:-1])) <= _ONE_TILE


def rows_summed(node: Node) -> int:
    """How many whole rows it adds up for each of its result's. That is 0 for any other node."""
    if node.target is not aten.sum.dim_IntList or not node.args[1]:
        return 0
    keeps_columns = {-1, value(node.args[0]).ndim - 1}.isdisjoint(node.args[1])
    return elements(node.args[0]) // elements(node) if keeps_columns else 0


def is_attention(product: Node) -> bool:
    return name_of(product) in ("tileroller.attention", "tileroller.attention_backward")


def wants_stored_operands(product: Node) -> bool:
    """Each of many tiles would compute an operand again.

    A few rows are computed on their way out of LDS, unless a quantised weight needs that way for itself.
    """
    if name_of(product) == "tileroller.attention":
        return hint(value(product.args[0]).shape[-2]) > _ONE_TILE
    return product.target is not aten.bmm.default and (is_kernel_call(product) or not has_few_rows(product))


def _cannot_mix_columns(product: Node) -> bool:
    """That takes wide tiles, of which a few rows have too few to stream the weight. A chain would be computed twice."""
    return has_few_rows(product) or is_attention(product)


def _is_worth_recomputing(node: Node) -> bool:
    """A shallow product that is larger than its operands may go straight into the next, a block at a time."""
    if node.target is not aten.bmm.default or hint(value(node.args[0]).shape[-1]) > _DEEPEST_RECOMPUTED:
        return False
    return elements(node) > sum(map(elements, operands(node)))


def _rows(reduction: Node) -> int:
    shape = tensors_of(reduction)[0].shape
    return prod(map(hint, shape[:-1] if reduction.target in _ALONG_ROWS else shape))
