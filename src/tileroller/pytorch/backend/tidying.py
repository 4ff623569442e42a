"""Removing what would hide from the later steps that two nodes are the same value."""

from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from tileroller.pytorch.backend.folding import fold_uniform_values
from tileroller.pytorch.backend.nodes import is_mutated, is_operator, mutates, tensors_of, value
from tileroller.pytorch.backend.permutations import read_through_inverses

aten = torch.ops.aten
_ALIASES = aten.alias.default, aten.detach.default
_UNLESS_THE_SHAPE_CHANGES = aten.view.default, aten._unsafe_view.default, aten.expand.default, aten.slice.Tensor
_MOVES = aten._to_copy.default, torch.ops.prims.device_put.default
_SCATTERS = aten.slice_scatter.default, aten.select_scatter.default
_RESHAPES = aten.view.default, aten._unsafe_view.default
_FILLS = dict.fromkeys((aten.zeros_like.default, aten.new_zeros.default), 0)
_FILLS |= dict.fromkeys((aten.empty_like.default, aten.new_empty.default), 0)
_FILLS |= dict.fromkeys((aten.ones_like.default, aten.new_ones.default), 1)
_SMOOTH = aten.tanh.default, aten.mm.default, aten.bmm.default


def tidied(module: GraphModule) -> GraphModule:
    """A new graph, of one pass."""
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    simplify(graph, module)
    _read_before_writing(graph)
    _multiply_by_reciprocals(graph)
    graph.eliminate_dead_code()
    return graph


def simplify(graph: Graph, module: GraphModule) -> None:
    views: dict[str, Node] = {}
    for node in list(graph.nodes):
        _write_out_number(node, module)
        if node.target in _RESHAPES and node.args[0].target in _RESHAPES:
            node.update_arg(0, node.args[0].args[0])
        _forget_example(node)
        _move_number(node)
        _skip_copy(node)
        same = _same_value(node)
        if same is None and is_operator(node) and node.target.is_view and "recompute" not in node.meta:
            same = views.setdefault(str((node.target, node.args, node.kwargs)), node)
        if same not in (None, node):
            # A result must stay a tensor of its own.
            node.replace_all_uses_with(same, lambda user: user.op != "output")
    read_through_inverses(graph)
    fold_uniform_values(graph)


def _same_value(node: Node) -> Node | None:
    if not is_operator(node):
        return None
    if node.target in _ALIASES or (node.target in _UNLESS_THE_SHAPE_CHANGES and _are_alike(node, node.args[0])):
        return node.args[0]
    is_whole = node.target is aten.slice_scatter.default and _are_alike(node, node.args[1])
    return node.args[1] if is_whole and all(map(_only_reads, node.users)) else None


def _skip_copy(node: Node) -> None:
    """`x[a:b] = y` is traced as a copy of y over that slice, which would make it seem that x is read."""
    if node.target in _SCATTERS and node.args[1].target is aten.copy.default:
        source = node.args[1].args[1]
        if isinstance(source, torch.fx.Node) and _kind_of(source) == _kind_of(node.args[1]):
            node.update_arg(1, source)


def _kind_of(node: Node) -> tuple[str, Any, Any]:
    return str(value(node).shape), value(node).dtype, value(node).device


def _only_reads(user: Node) -> bool:
    """It makes no view, which might be returned."""
    return is_operator(user) and not user.target.is_view


def _are_alike(a: Node, b: Node) -> bool:
    return _kind_of(a) == _kind_of(b) and str(value(a).stride()) == str(value(b).stride())


def _write_out_number(node: Node, module: GraphModule) -> None:
    """`torch.tensor(0.5)` is a constant of the module, which may then be moved. A kernel wants just the number."""
    if node.target not in (aten.lift_fresh_copy.default, *_MOVES) or value(node).ndim:
        return
    source, seen = node.args[0], value(node)
    if source.op == "get_attr" and type(constant := getattr(module, source.target)) is torch.Tensor:
        with _disable_current_modes():
            number = None if constant.is_meta else constant.item()
    else:
        number = source.args[1] if source.target is aten.full.default and value(source).dtype == seen.dtype else None
    if number is not None:
        node.target, node.args = aten.full.default, ([], number)
        node.kwargs = {"dtype": seen.dtype, "device": seen.device}


def _forget_example(node: Node) -> None:
    """`zeros_like(x)` would keep x alive, and seem to be a part of its epilogue."""
    if node.target not in _FILLS or (seen := value(node)).layout != torch.strided:
        return
    if all(type(size) is int for size in seen.shape) and seen.is_contiguous():
        node.target, node.args = aten.full.default, (list(seen.shape), _FILLS[node.target])
        node.kwargs = {"dtype": seen.dtype, "device": seen.device}


def _move_number(node: Node) -> None:
    """One on the CPU that only a GPU's operators read."""
    if node.target in (aten.full.default, aten.zeros.default) and value(node).ndim == 0 and value(node).is_cpu:
        devices = [{x.device for x in tensors_of(user)} for user in node.users]
        if devices and all(own == devices[0] and len(own) == 1 for own in devices):
            node.kwargs = {**node.kwargs, "device": (device := min(devices[0]))}
            with value(node).fake_mode:
                node.meta = node.meta | {"val": torch.empty((), dtype=value(node).dtype, device=device)}


def _read_before_writing(graph: Graph) -> None:
    """The inputs are written last, in turn. One that is copied to another is therefore copied first."""
    for node in [node for node in graph.nodes if mutates(node) and node.target is aten.copy_.default]:
        source = base = node.args[1]
        while is_operator(base) and base.target.is_view:
            base = base.args[0]
        if is_mutated(base):
            with graph.inserting_before(node):
                copy = graph.call_function(aten.clone.default, (source,))
            with tensors_of(source)[0].fake_mode:
                copy.meta["val"] = value(source).clone()
            node.update_arg(1, copy)


def _multiply_by_reciprocals(graph: Graph) -> None:
    """Only where the last bit decides nothing, as it would before `floor`."""

    def is_smooth(user: Node) -> bool:
        return user.target in _SMOOTH or (is_operator(user) and user.target.is_view and all(map(is_smooth, user.users)))

    for node in graph.find_nodes(op="call_function", target=aten.div.Tensor):
        x, divisor = node.args
        is_number = isinstance(divisor, int | float) and 2.0**-100 < abs(divisor) < 2.0**100
        if is_number and value(x).is_floating_point() and all(map(is_smooth, node.users)):
            node.target, node.args = aten.mul.Tensor, (x, 1 / divisor)
