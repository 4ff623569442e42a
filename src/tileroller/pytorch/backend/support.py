"""Which nodes become parts of kernels, and why the others run in PyTorch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, Node

from tileroller.pytorch.backend import kernel_calls
from tileroller.pytorch.backend.nodes import (
    has_no_elements,
    is_broadcast,
    is_item,
    operands,
    reads_memory,
    rule_of,
    tensors_of,
)
from tileroller.pytorch.backend.rules import OpKind, OpRule, ResultSpec
from tileroller.pytorch.backend.sizes import Symbols

aten = torch.ops.aten
_TYPES = {torch.float64, torch.float32, torch.float16, torch.bfloat16}
_TYPES |= {torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool}
_NARROW_FLOATS = {torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz}
# What these say is already in the type and the strides of the node's result.
_IMPLIED = {"dtype", "out_dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}


class BoundRule(NamedTuple):
    rule: OpRule
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


class Support:
    """`lowerings` has the nodes that have a rule, and `reasons` the other operators."""

    def __init__(self, graph: Graph, symbols: Symbols, device: torch.device, target: str | None) -> None:
        self._symbols, self._device, self._target = symbols, device, target
        self.lowerings: dict[Node, BoundRule] = {}
        self.reasons: dict[Node, str] = {}
        for node in graph.nodes:
            if is_item(node):
                if parent := self.lowerings.get(node.args[0]):
                    self.lowerings[node] = BoundRule(OpRule(parent.rule.kind, _item), node.args, {})
            elif node.op == "call_function" and (tensors_of(node) or reads_memory(node)):
                if reason := self._obstacle(node):
                    self.reasons[node] = reason
                else:
                    self.lowerings[node] = _lowering(node)

    def refuse(self, node: Node, reason: str) -> None:
        node = node.args[0] if is_item(node) else node
        self.reasons[node] = reason
        for each in (node, *filter(is_item, node.users)):
            self.lowerings.pop(each, None)

    def _obstacle(self, node: Node) -> str | None:
        is_kernel = kernel_calls.is_kernel_call(node)
        if not is_kernel and rule_of(node) is None:
            return "there is no rule for it"
        results, given = tensors_of(node), [x for operand in operands(node) for x in tensors_of(operand)]
        given = [x for x in given if not (is_number(x, self._device) and node.target is not aten.copy_.default)]
        if self._target is None or any(x.device != self._device for x in (*results, *given)):
            return "a tensor is on another device" if self._target else "its tensors are on the CPU"
        if any(x.layout != torch.strided for x in (*results, *given)):
            return "a tensor is sparse"
        if any(self._symbols.find(size) is None for x in (*results, *given) for size in (*x.shape, *x.stride())):
            return "a size depends on the data"
        if any(map(has_no_elements, results)):
            return "its result is empty"
        return kernel_calls.why_not_inlined(node, self._target) if is_kernel else _obstacle_to_rule(node, given)


def is_number(tensor: torch.Tensor, device: torch.device) -> bool:
    """PyTorch lets a CPU tensor of no dimensions meet a GPU's."""
    return bool(tensor.ndim == 0 and tensor.device.type == "cpu" and device.type != "cpu")


def _item(result: ResultSpec, items: Any, number: int) -> Any:
    return items[number]


def _lowering(node: Node) -> BoundRule:
    if kernel_calls.is_kernel_call(node):
        lower, args = kernel_calls.inlined(node)
        return BoundRule(OpRule(OpKind.PRODUCT, lower), args, {})
    rule = rule_of(node)
    assert rule is not None
    kwargs = {name: x for name, x in node.kwargs.items() if name not in _IMPLIED}
    args = tuple(None if isinstance(x, torch.dtype) else x for x in node.args)
    return BoundRule(rule, args, kwargs)


def _obstacle_to_rule(node: Node, given: list[Any]) -> str | None:
    rule, args, _ = _lowering(node)
    results = tensors_of(node)
    is_view = rule.kind is OpKind.VIEW
    readable = _TYPES | _NARROW_FLOATS if is_view or node.target is aten._to_copy.default else _TYPES
    odd = {x.dtype for x in given} - readable | {x.dtype for x in results} - (readable if is_view else _TYPES)
    if odd:
        return f"it has a tensor of {odd.pop()}"
    if any(isinstance(x, complex) for x in args):
        return "it has a complex number"
    if not is_view and any(map(is_broadcast, results)):
        return "elements of its result share memory"
    return None
