"""Which values go to memory. All others are computed by the kernels that read them."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import torch
from torch.fx import Node

from tileroller.program.walking import postorder
from tileroller.pytorch.backend.kernel_calls import QuantizedArgument
from tileroller.pytorch.backend.mutation import Mutation, changes_only_itself
from tileroller.pytorch.backend.nodes import elements, is_item, operands, reads_memory, size_in_bytes, value
from tileroller.pytorch.backend.positional import positional_values
from tileroller.pytorch.backend.rules import OpKind
from tileroller.pytorch.backend.stages import Stages, has_few_rows, is_attention, rows_summed, wants_stored_operands
from tileroller.pytorch.backend.support import BoundRule

_FEW = 16  # one element in so many


class StoragePlan:
    """The nodes in `isolated` are stored, and so are their operands, except positional ones."""

    def __init__(self, graph: torch.fx.Graph, lowerings: Mapping[Node, BoundRule], isolated: Collection[Node]) -> None:
        self.nodes = [node for node in graph.nodes if node.op != "output"]
        self.mutation = Mutation(self.nodes, lowerings)
        self.kinds = {node: lowering.rule.kind for node, lowering in lowerings.items()}
        self.kinds |= dict.fromkeys(self.mutation.in_place, OpKind.UPDATE)
        self.positional = positional_values(self.nodes, self.kinds)
        self.stored: set[Node] = set()
        for node in graph.nodes:
            self._store(self._required_by(node, lowerings.get(node), is_isolated=node in isolated))
        required, stages = set(self.stored), Stages(self.nodes, self.kinds, isolated)
        self._place(stages)
        while in_vain := [product for product in stages.recomputed if self._is_stored_anyway(product)]:
            stages.compute_once(in_vain)
            self.stored = set(required)
            self._place(stages)

    def _place(self, stages: Stages) -> None:
        stages.separate([self._rivals(group) for group in stages.epilogues()])
        self.stages = dict(stages.of)
        last = max(self.stages.values(), default=0)
        self.stages |= dict.fromkeys(self.mutation.writes, last + 4 - last % 2)  # after all else, and even
        for group in stages.epilogues():
            kept = self._worth_keeping(group)
            self._store(self._leaving(kept))
            self.stages |= {node: self.stages[node] + 1 for node in group if node not in kept}
        self._store_what_is_shared()

    def _is_stored_anyway(self, product: Node) -> bool:
        """Computing it again saves nothing if something as large is stored of it, before the next product."""

        def users(node: Node) -> list[Node]:
            return [
                x
                for x in node.users
                if self.kinds.get(x, OpKind.PRODUCT) is not OpKind.PRODUCT and elements(x) >= elements(product)
            ]

        return not self.stored.isdisjoint(postorder([product], users))

    def base(self, node: Node) -> Node:
        while self.kinds.get(node) is OpKind.VIEW:
            node = node.args[0]
        return node

    def is_in_memory(self, node: Node) -> bool:
        return node in self.stored or node not in self.kinds

    def _store(self, nodes: Iterable[Node]) -> None:
        for node in list(map(self.base, nodes)):
            if node in self.kinds:
                self.stored.update(node.users if isinstance(value(node), tuple | list) else [node])

    def _sources(self, node: Node) -> Iterable[Node]:
        """What a kernel that needs it reads, if it is to do no more than index arithmetic."""
        base = self.base(node)
        return [base] if base in self.stored else self.positional.get(base, [base])

    def _required_by(self, node: Node, lowering: BoundRule | None, *, is_isolated: bool) -> Iterator[Node]:
        if lowering is None:
            yield from operands(node) if reads_memory(node) else ()
        elif node in self.mutation.writes:
            yield from [node] if changes_only_itself(node) else [node, node.args[1]]
        elif is_isolated or (self.kinds[node] is OpKind.UPDATE and node not in self.mutation.in_place):
            yield from (node, *(source for x in operands(node) for source in self._sources(x)))
        elif self.kinds[node] is OpKind.UPDATE:
            yield node
        if lowering:
            yield from (part for x in lowering.args if isinstance(x, QuantizedArgument) for part in x.parts)

    # Epilogues

    def _rivals(self, group: list[Node]) -> list[Node]:
        """Large products that would halve each other's tiles, with no operand in common and no store saved."""
        products = [node for node in group if node.target is torch.ops.aten.mm.default and not has_few_rows(node)]
        has_common_rows = len({self.base(product.args[0]) for product in products}) == 1
        return [] if has_common_rows and self.stored.isdisjoint(products) else products

    def _worth_keeping(self, group: list[Node]) -> set[Node]:
        """As much of an epilogue as leaves the fewest bytes to store. The readers of those bytes compute the rest."""
        kept = {source for node in group if any(self._products_of(node)) for source in self._sources(node)}
        kept |= {node for node in group if node in self.stored or self.kinds[node] in (OpKind.PRODUCT, OpKind.UPDATE)}
        for node in reversed(group):
            if node in kept:
                kept.update(operands(node))
        kept &= set(group)
        best, least = set(kept), self._bytes_leaving(kept)
        for node in group:
            kept.add(node)
            if (size := self._bytes_leaving(kept)) <= least:
                best, least = set(kept), size
        return best

    def _leaving(self, kept: set[Node]) -> set[Node]:
        read_outside = (node for node in kept if node in self.stored or not kept.issuperset(node.users))
        return {source for node in read_outside for source in self._sources(node) if source in kept}

    def _bytes_leaving(self, kept: set[Node]) -> int:
        return sum(map(size_in_bytes, self._leaving(kept)))

    def _products_of(self, operand: Node) -> Iterator[Node]:
        for user in operand.users:
            if self.kinds.get(user) is OpKind.VIEW:
                yield from self._products_of(user)
            elif self.kinds.get(user) is OpKind.PRODUCT and not is_item(user):
                yield user

    # All else

    def _store_what_is_shared(self) -> None:
        growing = self._growing()
        readers: dict[Node, set[int]] = {node: set() for node in self.nodes}  # the stages of the kernels that need it
        whole_readers: dict[Node, set[int]] = {node: set() for node in self.nodes}  # without those that pick a few
        for node in reversed(self.nodes):
            if node not in self.kinds or node in self.mutation.needless:
                continue
            is_repeated = len(whole_readers[node]) > 1 and node not in growing
            if readers[node] and self._is_better_stored(node, readers[node], is_repeated=is_repeated):
                self._store([node])
            for x in operands(node):
                readers[x] |= {self.stages[node]} if node in self.stored else readers[node]
                if not _picks_a_few(node, x):
                    whole_readers[x] |= {self.stages[node]} if node in self.stored else whole_readers[node]

    def _growing(self) -> set[Node]:
        """Cheap values that are larger than all that they are made of, as a conversion to a wider type is."""
        found, least = set(), dict[Node, int]()
        for node in self.nodes:
            least[node] = size_in_bytes(node)
            if self.kinds.get(node) is OpKind.MAP and node not in self.stored:
                made_of = sum(least[self.base(x)] for x in operands(node))
                if made_of < least[node]:
                    least[node] = made_of
                    found.add(node)
        return found

    def _is_better_stored(self, node: Node, readers: set[int], *, is_repeated: bool) -> bool:
        kind, stage = self.kinds[node], self.stages[node]
        if kind is OpKind.VIEW or isinstance(value(node), tuple | list):
            return False
        products = list(self._products_of(node))
        wanting = list(filter(wants_stored_operands, products))
        if node in self.positional:  # attention reads its mask and its repeated keys as indices
            return not all(map(is_attention, wanting))
        if wanting or sum(not has_few_rows(product) for product in products) > 1:
            return True
        if kind in (OpKind.MAP, OpKind.FUNCTION):
            return is_repeated
        return readers not in ({stage}, {stage if rows_summed(node) else stage | 1})  # an epilogue loads rows slowly


def _picks_a_few(node: Node, operand: Node) -> bool:
    return node.target is torch.ops.aten.gather.default and _FEW * elements(node) <= elements(operand)
