"""A write through a permutation is a read through its inverse, which needs no search for repeats and fuses.

    x[p] = v               becomes    x = v[inverse(p)]
    x[p // k] += v                    x += v[inverse(p)].unflatten(0, (-1, k)).sum(1)

The order that a sort returns is a permutation, and so is the inverse of one.
"""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.fx.node import map_arg

from tileroller.pytorch.backend.nodes import is_item, value
from tileroller.pytorch.backend.operators import define_operator

aten = torch.ops.aten
_SORTS = aten.sort.default, aten.sort.stable
_ORDERS = aten.argsort.default, aten.argsort.stable, aten.randperm.default
_RANGES = aten.arange.default, aten.arange.start

define_operator("inverse_permutation", "(Tensor order) -> Tensor", lambda x: x.argsort().to(x.dtype), torch.empty_like)
_INVERSE = torch.ops.tileroller.inverse_permutation.default


def read_through_inverses(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.index_put.default):
        x, (first, *others), values, *adds = node.args
        if first is None or others:
            continue
        order, times = _undivided(first) if any(adds) else (first, 1)
        while order.target is aten.clone.default:
            order = order.args[0]
        if _is_permutation(order) and _fits(value(x), value(values), value(order).shape[0], times):
            with graph.inserting_before(node):
                new = _in_order(values, order, node)
                if times > 1:
                    new = _call(node, aten.sum.dim_IntList, _in_runs(new, times, node), [1])
            node.target, node.args = (aten.add.Tensor, (x, new)) if any(adds) else (aten.clone.default, (new,))


def _is_permutation(node: Node) -> bool:
    is_order = node.target in _ORDERS or (is_item(node) and node.args[0].target in _SORTS and node.args[1] == 1)
    return (is_order or node.target is _INVERSE) and bool(value(node).ndim == 1)


def _undivided(indices: Node) -> tuple[Node, int]:
    is_rounded = indices.target is aten.div.Tensor_mode and indices.kwargs.get("rounding_mode") is not None
    if (is_rounded or indices.target is aten.floor_divide.default) and type(divisor := indices.args[1]) is int:
        return indices.args[0], divisor
    return indices, 1


def _fits(x: torch.Tensor, values: torch.Tensor, count: int, times: int) -> bool:
    """Each row of `x` gets so many whole rows of `values`."""
    is_alike = (x.dtype, x.device, x.ndim) == (values.dtype, values.device, values.ndim) and x.dtype != torch.bool
    is_even = times == 1 or (x.is_floating_point() and all(type(size) is int and size for size in x.shape[1:]))
    sizes = sym_eq((times * x.shape[0], count, *x.shape[1:]), (count, *values.shape)) if is_alike else False
    return is_even and bool(statically_known_true(sizes))


def _in_order(values: Node, order: Node, origin: Node) -> Node:
    inverse = order.args[0] if order.target is _INVERSE else _inverse_of(order)
    is_range = values.target in _RANGES and values.args[:-1] in ((), (0,)) and value(values).dtype == torch.int64
    return inverse if is_range else _call(origin, aten.index.Tensor, values, [inverse])


def _inverse_of(order: Node) -> Node:
    """It belongs to the pass of `order`, and is computed once."""
    if found := next((user for user in order.users if user.target is _INVERSE), None):
        return found
    with order.graph.inserting_after(order):
        return _call(order, _INVERSE, order)


def _in_runs(values: Node, length: int, origin: Node) -> Node:
    return _call(origin, aten.view.default, values, [-1, length, *value(values).shape[1:]])


def _call(origin: Node, target: Any, *args: Any) -> Node:
    node = origin.graph.call_function(target, args)
    with value(origin).fake_mode:
        node.meta = origin.meta | {"val": target(*map_arg(args, value))}
    node.meta.pop("tensor_meta", None)
    return node
