"""Floats that a backward pass tests for equality, as the gradient of `amax` does to find the largest element.

Computed again in other kernels, they would be rounded at other places, and no element might equal the largest.
"""

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from tileroller.pytorch.backend.nodes import operands, rule_of, value
from tileroller.pytorch.backend.rules import OpKind

aten = torch.ops.aten


def keep_compared_floats(joint: GraphModule) -> None:
    """Unless a checkpoint has both sides computed again, which then agree."""
    for test in joint.graph.find_nodes(op="call_function", target=aten.eq.Tensor):
        sides = [_exact_source(x) for x in operands(test) if value(x).is_floating_point()]
        if not all("recompute" in x.meta for x in sides):
            for side in filter(operands, sides):
                side.meta |= {"recompute": CheckpointPolicy.MUST_SAVE}


def _exact_source(node: Node) -> Node:
    """Before the steps that round nothing."""
    while node.target is aten.abs.default or ((rule := rule_of(node)) and rule.kind is OpKind.VIEW):
        node = node.args[0]
    return node
