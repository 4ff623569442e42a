"""Calls of kernels in the model, such as those of quantised layers, as parts of the regions around them."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from tileroller.api.kernel import Kernel, function_of
from tileroller.library.quantized import Quantized
from tileroller.numerics.types import as_dtype
from tileroller.pytorch import operators  # noqa: F401 (it defines the operator)
from tileroller.pytorch.backend.nodes import name_of
from tileroller.pytorch.backend.rules import ResultSpec
from tileroller.pytorch.forms import Item, find_form
from tileroller.targets import find_target
from tileroller.tracing.array import Array, Assembled, array
from tileroller.tracing.gradients import Saver
from tileroller.tracing.recording import current
from tileroller.tracing.value import as_value


@dataclass(frozen=True)
class QuantizedArgument:
    item: Item
    parts: tuple[Node, ...]

    def assembled(self, arrays: list[Any]) -> Quantized:
        _, format, names, block, axis, layout, is_transposed = self.item
        given = {"scales": None} | dict(zip(names, arrays, strict=True))
        q = Quantized(**given, format=format, block=block, axis=axis, layout=layout)
        return q.T if is_transposed else q


@dataclass(frozen=True)
class InlinedKernel:
    """A rule for one way of calling a kernel."""

    kernel: Kernel
    items: tuple[Item, ...]
    keywords: tuple[str, ...]

    def __call__(self, result: ResultSpec, *given: Any) -> tuple[Array, ...]:
        left = iter(given)
        values: list[Any] = [
            item[1]
            if item[0] == "constant"
            else as_dtype(item[1])
            if item[0] == "dtype"
            else array(as_value(next(left)))
            for item in self.items
        ]
        count = len(values) - len(self.keywords)
        current().uses["counter"] = 0  # its random numbers are those of a call by itself
        returned = self.kernel(*values[:count], **dict(zip(self.keywords, values[count:], strict=True)))
        things = returned if isinstance(returned, tuple | list) else (returned,)
        return tuple(part for x in things for part in (x.parts if isinstance(x, Assembled) else (x,)))


def is_kernel_call(node: Node) -> bool:
    return node.target is torch.ops.tileroller.kernel.default


def shown_name(node: Node) -> str:
    """A kernel's own, or an operator's."""
    return function_of(find_form(node.args[0]).kernel).name if is_kernel_call(node) else name_of(node)


def why_not_inlined(node: Node, target: str) -> str | None:
    form = find_form(node.args[0])
    if not isinstance(form.kernel, Kernel) or form.options.keys() - {"target"}:
        return "it is compiled already, or has a schedule or passes"
    # A backward pass has keywords that Python could not write.
    if any(isinstance(x, Saver) for x in form.assemblers) or not all(map(str.isidentifier, form.keywords)):
        return "it is a pass of a kernel with a gradient"
    if find_target(form.options.get("target", target)).name != target:
        return "it is for another target"
    return "it has a seed of 64 bits" if ("integer", 2**64) in form.items else None


def inlined(node: Node) -> tuple[InlinedKernel, tuple[Any, ...]]:
    """With its arguments."""
    name, *lists = node.args
    form, given = find_form(name), dict(zip(("tensor", "integer", "float"), map(iter, lists), strict=True))
    arguments = [
        QuantizedArgument(item, tuple(next(given["tensor"]) for _ in item[2]))
        if item[0] == "quantized"
        else next(given[item[0]])
        for item in form.items
        if item[0] not in ("constant", "dtype")
    ]
    return InlinedKernel(form.kernel, form.items, form.keywords), tuple(arguments)
