"""Which values go to memory. All others are computed by the kernels that read them.

Each node has a *stage*. A product's is odd, and so is that of its epilogue: the element-wise work on its result.
A reduction of that result, or the next product's operand, belongs to the even stage after it:

    1  h = x + a @ w        stored
    2  n = h * rsqrt(mean(h * h))
    3  y = silu(n @ gate) * (n @ up)        stored. Its kernel computes n, and the partition may yet cut there

No kernel has work of two odd stages, so the products of a model's equal layers fall into equal kernels.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from math import prod

import torch

from tileroller.pytorch.backend.kernel_calls import QuantizedArgument, is_kernel_call
from tileroller.pytorch.backend.nodes import (
    Node,
    elements,
    hint,
    is_item,
    is_mutated,
    is_random,
    mutates,
    operands,
    size_in_bytes,
    tensors_of,
    value,
)
from tileroller.pytorch.backend.positional import positional_values
from tileroller.pytorch.backend.rules import Kind
from tileroller.pytorch.backend.support import Lowering
from tileroller.pytorch.backend.union import connected

aten = torch.ops.aten
_MAPS = Kind.MAP, Kind.FUNCTION
_PARTIAL_WRITES = aten.index_put.default, aten.slice_scatter.default, aten.select_scatter.default
_ALONG_ROWS = aten._softmax.default, aten._safe_softmax.default, aten.topk.default, aten.cumsum.default
_DEEPEST_RECOMPUTED = 256
_ONE_TILE = 128


class Placement:
    """The nodes in `isolated` are stored, and so are their operands, except positional ones."""

    def __init__(self, graph: torch.fx.Graph, lowerings: Mapping[Node, Lowering], isolated: Collection[Node]) -> None:
        self.nodes = [node for node in graph.nodes if node.op != "output"]
        self.kinds = {node: lowering.rule.kind for node, lowering in lowerings.items()}
        # The input that each of these updates is written into
        self.in_place = {node: node.args[0] for node in self.nodes if node in lowerings and _is_in_place(node)}
        self.kinds |= dict.fromkeys(self.in_place, Kind.UPDATE)
        self.writes = [node for node in self.nodes if mutates(node) and node.args[1:2] != self._update_of(node)]
        self.positional = positional_values(self.nodes, self.kinds)
        self.stored: set[Node] = set()
        self._store_what_is_required(graph, lowerings, isolated)
        self.stages: dict[Node, int] = {}
        self._assign_stages(isolated)
        self._end_epilogues()
        self._store_what_is_shared()

    def base(self, node: Node) -> Node:
        while self.kinds.get(node) is Kind.VIEW:
            node = node.args[0]
        return node

    def is_in_memory(self, node: Node) -> bool:
        return node in self.stored or node not in self.kinds

    def _update_of(self, write: Node) -> tuple[Node, ...] | None:
        return next(((user,) for user in write.args[0].users if user in self.in_place), None)

    def _store(self, nodes: Iterable[Node]) -> None:
        for node in map(self.base, nodes):
            if node in self.kinds:
                self.stored.update(node.users if isinstance(value(node), tuple | list) else [node])

    def _store_what_is_required(
        self, graph: torch.fx.Graph, lowerings: Mapping[Node, Lowering], isolated: Collection[Node]
    ) -> None:
        for node in graph.nodes:
            if node not in lowerings:
                self._store(operands(node) if _reads_memory(node) else ())
            elif node in self.writes:
                self._store([node, *([] if _changes_only_itself(node) else [node.args[1]])])
            elif node in isolated and self.kinds[node] is not Kind.VIEW:
                self._store([node, *(x for each in operands(node) for x in self._without_positional(self.base(each)))])
            else:
                self._store([node] if self.kinds[node] is Kind.UPDATE else ())
                self._store(x for each in lowerings[node].args if isinstance(each, QuantizedArgument) for x in each.parts)

    def _assign_stages(self, isolated: Collection[Node]) -> None:
        last_draw = 0
        anchors: dict[Node, set[Node]] = {}  # the products and reductions of its own stage that each comes of
        for node in self.nodes:
            kind, stage = self.kinds.get(node), max(map(self._readable_from, operands(node)), default=0)
            before = {anchor for x in operands(node) if self.stages[x] == stage for anchor in anchors[x]}
            if is_item(node):
                stage = self.stages[node.args[0]]
            elif kind is None or node in isolated:
                stage = stage + 2 - stage % 2 if operands(node) else 0
                if is_random(node):  # these keep their order
                    stage = last_draw = max(stage, last_draw)
            elif self._is_worth_recomputing(node):
                stage += stage % 2
            elif kind is Kind.REDUCTION:
                stage += stage % 2 or 2 * any(self._has_other_rows(x, node) for x in before)
            elif kind is Kind.PRODUCT:
                stage += 1 + stage % 2
            elif kind is Kind.UPDATE:
                stage |= 1
            elif node.target is aten.cat.default and any(map(has_few_rows, before)):
                stage += 1  # to mix columns a tile must be wide, and too few of those would stream the weight
            self.stages[node] = stage
            anchors[node] = {x for x in before if self.stages[x] == stage}
            if kind in (Kind.PRODUCT, Kind.REDUCTION) and not is_item(node):
                anchors[node].add(node)
        last = max(self.stages.values(), default=0)
        self.stages |= dict.fromkeys(self.writes, last + 2 - last % 2)

    def _readable_from(self, node: Node) -> int:
        """The first stage that can read it."""
        return self.stages[node] + (self.kinds.get(node) is Kind.UPDATE)

    def _has_other_rows(self, earlier: Node, reduction: Node) -> bool:
        """As the mean of the rows' losses has. One launch cannot do both."""
        return self.kinds[earlier] is Kind.REDUCTION and _rows(earlier) != _rows(reduction)

    def _is_worth_recomputing(self, node: Node) -> bool:
        """A shallow product that is larger than its operands may go straight into the next, a block at a time."""
        if node.target is not aten.bmm.default or hint(value(node.args[0]).shape[-1]) > _DEEPEST_RECOMPUTED:
            return False
        return elements(node) > sum(map(elements, operands(node)))

    # Epilogues

    def _end_epilogues(self) -> None:
        odd = [node for node in self.nodes if node in self.kinds and self.stages[node] % 2]
        links = [(node, x) for node in odd for x in operands(node) if self.stages[x] == self.stages[node]]
        for group in connected(odd, links):
            kept = self._epilogue(group)
            self._store(self._leaving(kept))
            self.stages |= {node: self.stages[node] + 1 for node in group if node not in kept}

    def _epilogue(self, group: list[Node]) -> set[Node]:
        """As much of it as leaves the fewest bytes to store. The readers of those bytes compute the rest."""
        kept = {x for node in group for x in self._needed_by_product(node)}
        kept |= {node for node in group if node in self.stored or self.kinds[node] in (Kind.PRODUCT, Kind.UPDATE)}
        for node in reversed(group):
            if node in kept:
                kept.update(x for x in operands(node) if self.stages[x] == self.stages[node])
        kept &= set(group)
        best, least = set(kept), self._cost(kept)
        for node in group:
            kept.add(node)
            if (cost := self._cost(kept)) <= least:
                best, least = set(kept), cost
        return best

    def _needed_by_product(self, node: Node) -> Iterator[Node]:
        """Each tile of a product would compute its operand again."""
        if any(self.kinds.get(user) is Kind.PRODUCT and not is_item(user) for user in node.users):
            base = self.base(node)
            yield from self.positional.get(base, [base])

    def _leaving(self, kept: set[Node]) -> set[Node]:
        read_outside = {self.base(x) for x in kept if x in self.stored or not kept.issuperset(x.users)}
        return {source for x in read_outside for source in self._without_positional(x) if source in kept}

    def _without_positional(self, node: Node) -> Iterable[Node]:
        return [node] if node in self.stored else self.positional.get(node, [node])

    def _cost(self, kept: set[Node]) -> int:
        return sum(map(size_in_bytes, self._leaving(kept)))

    # All else

    def _store_what_is_shared(self) -> None:
        readers: dict[Node, set[int]] = {node: set() for node in self.nodes}  # the stages of the kernels that need it
        for node in reversed(self.nodes):
            if node not in self.kinds:
                continue
            if node not in self.stored and self._is_better_stored(node, readers[node]):
                self._store([node])
            for x in operands(node):
                readers[x] |= {self.stages[node]} if node in self.stored else readers[node]

    def _is_better_stored(self, node: Node, readers: set[int]) -> bool:
        kind, stage = self.kinds[node], self.stages[node]
        if kind is Kind.VIEW or node in self.positional or isinstance(value(node), tuple | list) or not readers:
            return False
        if kind not in _MAPS:
            return readers not in ({stage}, {stage | 1})
        if size_in_bytes(node) > sum(size_in_bytes(self.base(x)) for x in operands(node)) and kind is Kind.MAP:
            return False
        return len(readers) > 1 or (stage % 2 == 0 and any(map(_wants_stored_operands, self._products_of(node))))

    def _products_of(self, operand: Node) -> Iterator[Node]:
        for user in operand.users:
            if self.kinds.get(user) is Kind.VIEW:
                yield from self._products_of(user)
            elif self.kinds.get(user) is Kind.PRODUCT:
                yield user


def _wants_stored_operands(product: Node) -> bool:
    """Each of many tiles would compute an operand again. A few rows are computed on their way out of LDS, but a
    quantised weight needs that way for itself.
    """
    return is_kernel_call(product) or (product.target is aten.mm.default and not has_few_rows(product))


def has_few_rows(product: Node) -> bool:
    """Such a product only streams its weight, as in decoding."""
    is_plain = product.target is aten.mm.default and hint(value(product.args[0]).stride(-1)) == 1
    rows = prod(map(hint, tensors_of(product)[0].shape[:-1])) if is_plain or is_kernel_call(product) else None
    return rows is not None and rows <= _ONE_TILE


def _rows(reduction: Node) -> int:
    shape = tensors_of(reduction)[0].shape
    return prod(map(hint, shape[:-1] if reduction.target in _ALONG_ROWS else shape))


def _reads_memory(node: Node) -> bool:
    """Not just sizes."""
    return bool(node.op == "output" or tensors_of(node)) or not str(node.target).startswith("aten.sym_")


def _is_in_place(node: Node) -> bool:
    """It changes a part of an input and is written back to it, and nothing else reads that input."""
    if node.target not in _PARTIAL_WRITES or (given := node.args[0]).op != "placeholder":
        return False
    others = [user for user in given.users if user is not node and _reads_memory(user)]
    is_written_back = [(user.target, user.args[:2]) for user in others] == [(aten.copy_.default, (given, node))]
    return is_written_back and given not in torch.utils._pytree.tree_leaves(node.args[1:]) and not _is_returned(node)


def _is_returned(node: Node) -> bool:
    is_view = (user for user in node.users if getattr(user.target, "is_view", False) or is_item(user))
    return any(user.op == "output" for user in node.users) or any(map(_is_returned, is_view))


def _changes_only_itself(write: Node) -> bool:
    """As in `x += 1`. Each element is then read and written by one lane."""
    given, new = write.args[:2]
    is_pointwise = torch.Tag.pointwise in getattr(new.target, "tags", ())
    return is_pointwise and all(x is given or (x.op == "placeholder" and not is_mutated(x)) for x in operands(new))
