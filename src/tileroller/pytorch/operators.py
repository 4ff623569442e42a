"""Kernels as operators in the graphs of `torch.compile`.

An operator takes only tensors, numbers and text. The rest of a call is a `Form`, which the text names.
TorchDynamo traces the functions from `call_operator` on, so they keep to plain Python. They raise nothing: a call that
is wrong, or that no graph can hold, goes `outside_graph`, where it runs or is refused as it would be anywhere.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch

from tileroller.library.quantized import Quantized
from tileroller.numerics.types import DType
from tileroller.pytorch.forms import Item, find_form, register
from tileroller.schedule import Schedule


def _run(form: str, tensors: Sequence[Any], integers: Sequence[int], floats: Sequence[float]) -> list[Any]:
    return find_form(form).run(tensors, integers, floats, None)


def _run_into(form: str, tensors: Sequence[Any], integers: Sequence[int], floats: Sequence[float], out: Any) -> None:
    find_form(form).run(tensors, integers, floats, out)


def _check(form: str, tensors: Sequence[Any], *rest: Any) -> None:
    find_form(form).empty_results(tensors)


def _define(name: str, schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
    """`torch.library.custom_op` would add more host time to each call than the launch takes."""
    torch.library.define(f"tileroller::{name}", schema, tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(f"tileroller::{name}", "default", torch.compiler.disable(run))
    # Otherwise PyTorch puts a copy of a negated view in the graph, and Inductor's code for that copy loses the sign.
    torch.library.impl(f"tileroller::{name}", "Negative", torch.library.fallthrough_kernel)
    torch.library.register_fake(f"tileroller::{name}", fake)


_PARAMETERS = "str form, Tensor[] tensors, SymInt[] integers, float[] floats"
_define(
    "kernel", f"({_PARAMETERS}) -> Tensor[]", _run, lambda form, tensors, *_: find_form(form).empty_results(tensors)
)
_define("kernel_into", f"({_PARAMETERS}, Tensor(a!)[] out) -> ()", _run_into, _check)
_register = torch.compiler.assume_constant_result(register)
_returns_tuple = torch.compiler.assume_constant_result(lambda form: find_form(form).returns_tuple)
_returns_quantized = torch.compiler.assume_constant_result(lambda form: any(find_form(form).assemblers))

outside_graph = torch.compiler.disable(
    lambda function, /, *args, **kwargs: function(*args, **kwargs),
    reason="this call of tileroller quantises, is of a loaded kernel, has an argument that is no PyTorch tensor, "
    "Quantized or Python number, needs a gradient that it does not have, or is wrong; make it without torch.compile "
    "to see which",
)


def call_operator(
    kernel: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    out: Any,
    target: Any = None,
    schedule: Any = None,
    passes: Any = None,
) -> Any:
    tensors: list[Any] = []
    integers: list[int] = []
    floats: list[float] = []
    items = tuple([_describe(argument, tensors, integers, floats) for argument in (*args, *kwargs.values())])
    results = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
    arrays = tensors + results
    is_plain = tensors and all(isinstance(array, torch.Tensor) for array in arrays) and all(items)
    if not is_plain or needs_gradient(arrays):
        options = {"target": target, "schedule": schedule, "passes": passes}
        given = {name: value for name, value in options.items() if value is not None}
        return outside_graph(kernel, *args, **kwargs, **given, out=out)
    if isinstance(schedule, Schedule):
        schedule = tuple([(name, _fixed(value)) for name, value in schedule.given().items()])
    passes = None if passes is None else tuple(passes.items())
    # Taking the id makes TorchDynamo check that it is still this kernel.
    form = _register(id(kernel), items, tuple(kwargs), target, schedule, passes)
    if results:
        torch.ops.tileroller.kernel_into(form, tensors, integers, floats, results)
    else:
        results = torch.ops.tileroller.kernel(form, tensors, integers, floats)
    returns_tuple = _returns_tuple(form)
    if _returns_quantized(form):
        results = outside_graph(_assembled, results, form)
    return tuple(results) if returns_tuple else results[0]


def _assembled(tensors: Sequence[Any], form: str) -> list[Any]:
    """No graph can make a `Quantized`."""
    parts = iter(tensors)
    return [assemble(parts) if assemble else next(parts) for assemble in find_form(form).assemblers]


def needs_gradient(arguments: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, torch.Tensor) and x.requires_grad for x in arguments)


def _describe(argument: Any, tensors: list[Any], integers: list[int], floats: list[float]) -> Item:
    """Adds the parts that can change from call to call to the lists, and returns the rest: () if it is of no kind."""
    if isinstance(argument, torch.Tensor):
        tensors.append(argument)
        return ("tensor",)
    if isinstance(argument, Quantized):
        arrays, block, axis = argument.arrays(), _fixed(argument.block), _fixed(argument.axis)
        tensors += list(arrays.values())
        return "quantized", argument.format, tuple(arrays), block, axis, argument.layout, argument.is_transposed
    if isinstance(argument, DType):
        return "dtype", argument.name
    if argument is None or isinstance(argument, bool | str | type | torch.dtype | FunctionType):
        return "constant", argument
    if isinstance(argument, int) and -(2**63) <= argument < 2**64:
        offset = 2**64 if argument >= 2**63 else 0  # an operator's integers are signed
        integers.append(argument - offset)
        return "integer", offset
    if isinstance(argument, float):
        floats.append(argument)
        return ("float",)
    return ()


def _fixed(value: Any) -> Any:
    """TorchDynamo may have made a symbol of any integer."""
    if isinstance(value, tuple):
        return tuple([_fixed(part) for part in value])
    return operator.index(value) if isinstance(value, int) and not isinstance(value, bool) else value
