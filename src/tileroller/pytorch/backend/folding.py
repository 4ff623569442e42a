"""Integers and conditions that follow from sizes alone, and turn out to be the same everywhere.

A model may work out from `arange` which positions belong to one sequence. If all do, its mask then needs no loads.
"""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from tileroller.pytorch.backend.nodes import elements, is_random, mutates, rule_of, value

_MOST_ELEMENTS = 2**20


def fold_uniform_values(graph: Graph) -> None:
    known: dict[Node, Any] = {}
    for node in graph.nodes:
        if _is_small_table(node) and all(x in known for x in node.all_input_nodes):
            known[node] = table = _evaluated(node, known)
            if node.all_input_nodes and not node.target.is_view and (number := _only_value(table)) is not None:
                node.target, node.args = torch.ops.aten.full.default, (list(table.shape), number)
                node.kwargs = {"dtype": table.dtype, "device": value(node).device}


def _is_small_table(node: Node) -> bool:
    seen = value(node)
    if rule_of(node) is None or is_random(node) or mutates(node) or not isinstance(seen, torch.Tensor):
        return False
    is_fixed = all(isinstance(size, int) for size in seen.shape) and "empty" not in str(node.target)
    return is_fixed and seen.dtype in (torch.bool, torch.int32, torch.int64) and 0 < elements(node) <= _MOST_ELEMENTS


def _evaluated(node: Node, known: dict[Node, Any]) -> Any:
    args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
    with _disable_current_modes():
        return node.target(*args, **{name: "cpu" if name == "device" else x for name, x in kwargs.items()})


def _only_value(table: torch.Tensor) -> Any:
    with _disable_current_modes():
        return table.max().item() if torch.equal(table.min(), table.max()) else None
