"""What the forward pass keeps for the backward pass."""

from typing import Any

from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.utils.checkpoint import CheckpointPolicy

from tileroller.pytorch.backend.equality import keep_compared_floats
from tileroller.pytorch.backend.nodes import is_mutated, operands, rule_of
from tileroller.pytorch.backend.positional import positional_values
from tileroller.pytorch.backend.rules import OpKind
from tileroller.pytorch.backend.tidying import simplify


def split_joint_graph(joint: GraphModule, inputs: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """By PyTorch's minimum cut, which takes every operand of a product to be in memory. Positional ones are not."""
    keep_compared_floats(joint)
    simplify(joint.graph, joint)
    nodes = list(joint.graph.nodes)
    kinds = {node: rule.kind for node in nodes if (rule := rule_of(node))}
    positional = positional_values(nodes, kinds)
    again = {node for node, sources in positional.items() if not any(map(is_mutated, sources))}
    for node in nodes:
        if kinds.get(node) is OpKind.VIEW and operands(node)[0] in again:
            again.add(node)
        if node in again and "recompute" not in node.meta:
            node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": 2**62}
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    return forward, backward
