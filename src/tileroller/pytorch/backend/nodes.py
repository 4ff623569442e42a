"""Questions about the nodes of an ATen graph. None of them adds a guard."""

import operator
from math import prod
from typing import Any

import torch
from torch.fx import Node

from tileroller.pytorch.backend.rules import OpRule, find_rule

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool
_ANY_SIZE = 256  # for one that depends on data


def value(node: Node) -> Any:
    """What AOTAutograd saw: a fake tensor, a tuple of them, or a number."""
    return node.meta.get("val")


def tensors_of(node: Node) -> list[torch.Tensor]:
    seen = value(node)
    return [x for x in (seen if isinstance(seen, tuple | list) else [seen]) if isinstance(x, torch.Tensor)]


def operands(node: Node) -> list[Node]:
    """Without the numbers."""
    return [x for x in node.all_input_nodes if not isinstance(value(x), (*SYMBOLIC, int, float))]


def hint(size: int | torch.SymInt) -> int:
    """Its value in the call that is being compiled."""
    known = size.node.hint if isinstance(size, SYMBOLIC) else size
    return _ANY_SIZE if known is None else int(known)


def is_one(size: int | torch.SymInt) -> bool:
    return isinstance(size, int) and size == 1


def has_no_elements(tensor: torch.Tensor) -> bool:
    return any(hint(size) == 0 for size in tensor.shape)


def elements(node: Node) -> int:
    return sum(prod(map(hint, x.shape)) for x in tensors_of(node))


def size_in_bytes(node: Node) -> int:
    return sum(prod(map(hint, x.shape)) * x.element_size() for x in tensors_of(node))


def is_broadcast(tensor: torch.Tensor) -> bool:
    return any(hint(stride) == 0 and hint(size) > 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def is_operator(node: Node) -> bool:
    return node.op == "call_function" and isinstance(node.target, torch._ops.OpOverload)


def is_item(node: Node) -> bool:
    """One of an operator's several results."""
    return bool(node.op == "call_function" and node.target is operator.getitem)


def mutates(node: Node) -> bool:
    """AOTAutograd leaves such nodes only at the end of a graph, to write its inputs."""
    return is_operator(node) and bool(node.target._schema.is_mutable)


def is_mutated(node: Node) -> bool:
    return any(mutates(user) and user.args[0] is node for user in node.users)


def rule_of(node: Node) -> OpRule | None:
    if not is_operator(node):
        return None
    return find_rule(node.target._schema.name, node.target._schema.overload_name or "default")


def name_of(node: Node) -> str:
    if is_operator(node):
        return str(node.target._schema.name).replace("::", ".")
    return str(getattr(node.target, "__name__", node.target))


def is_random(node: Node) -> bool:
    return is_operator(node) and torch.Tag.nondeterministic_seeded in node.target.tags


def reads_memory(node: Node) -> bool:
    """Not just sizes."""
    return bool(operands(node)) and not str(node.target).startswith("aten.sym_")
