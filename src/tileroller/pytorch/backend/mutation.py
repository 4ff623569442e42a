"""Inputs that a graph changes. AOTAutograd computes each one's new value, and copies it back at the end."""

from collections.abc import Container, Sequence

import torch
from torch.fx import Node

from tileroller.pytorch.backend.nodes import is_item, is_mutated, mutates, operands, reads_memory

aten = torch.ops.aten
_PARTIAL_WRITES = aten.index_put.default, aten.slice_scatter.default, aten.select_scatter.default


class Mutation:
    def __init__(self, nodes: Sequence[Node], lowered: Container[Node]) -> None:
        self.in_place = {node for node in nodes if node in lowered and _can_be_in_place(node)}
        self.needless = {user for node in self.in_place for user in node.args[0].users if mutates(user)}
        self.writes = [node for node in nodes if mutates(node) and node not in self.needless]
        # The input that a node's result is stored in
        self.destinations = {node: node.args[0] for node in (*self.in_place, *self.writes)}


def _can_be_in_place(node: Node) -> bool:
    """It changes a part of an input and is copied back to it, and nothing else reads that input."""
    if node.target not in _PARTIAL_WRITES or (given := node.args[0]).op != "placeholder":
        return False
    others = [(user.target, user.args[:2]) for user in given.users if user is not node and reads_memory(user)]
    is_own_operand = given in torch.utils._pytree.tree_leaves(node.args[1:])
    return others == [(aten.copy_.default, (given, node))] and not is_own_operand and not _is_returned(node)


def _is_returned(node: Node) -> bool:
    views = (user for user in node.users if getattr(user.target, "is_view", False) or is_item(user))
    return any(user.op == "output" for user in node.users) or any(map(_is_returned, views))


def changes_only_itself(write: Node) -> bool:
    """As in `x += 1`. Each element is then read and written by one lane."""
    given, new = write.args[:2]
    pending, seen = [new], set()
    while pending:
        if (node := pending.pop()) is given or node in seen or (node.op == "placeholder" and not is_mutated(node)):
            continue
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            return False
        seen.add(node)
        pending += operands(node)
    return True
