"""Kernels as operators in the graphs of `torch.compile`.

An operator takes only tensors, numbers and text. The rest of a call is a `Form`, which the text names.
TorchDynamo traces `call_operator` and `_describe`, so they keep to plain Python.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tileroller.api.quantized import Quantized
from tileroller.errors import Error
from tileroller.numerics.types import DType
from tileroller.pytorch.forms import FORMS, Item, register
from tileroller.runtime.device import NeedsGradient
from tileroller.schedule import Schedule


def _run(form: str, tensors: Sequence[Any], integers: Sequence[int], floats: Sequence[float]) -> list[Any]:
    results = FORMS[form].run(tensors, integers, floats, None)
    return list(results) if isinstance(results, tuple) else [results]


def _run_into(form: str, tensors: Sequence[Any], integers: Sequence[int], floats: Sequence[float], out: Any) -> None:
    FORMS[form].run(tensors, integers, floats, out)


_PARAMETERS = "str form, Tensor[] tensors, SymInt[] integers, float[] floats"
_kernel = torch.library.custom_op("tileroller::kernel", _run, mutates_args=(), schema=f"({_PARAMETERS}) -> Tensor[]")
_kernel.register_fake(lambda form, tensors, integers, floats: FORMS[form].empty_results(tensors))
_kernel_into = torch.library.custom_op(
    "tileroller::kernel_into", _run_into, mutates_args=("out",), schema=f"({_PARAMETERS}, Tensor(a!)[] out) -> ()"
)
_register = torch.compiler.assume_constant_result(register)
_returns_tuple = torch.compiler.assume_constant_result(lambda form: FORMS[form].returns_tuple)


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
    if not all(isinstance(result, torch.Tensor) for result in results):
        raise Error("inside torch.compile, out= takes PyTorch tensors")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors + results):
        raise NeedsGradient("a tensor requires a gradient, which this kernel does not have; detach it")
    if isinstance(schedule, Schedule):
        schedule = tuple([(name, _fixed(value)) for name, value in schedule.given().items()])
    passes = None if passes is None else tuple(passes.items())
    # Taking the id makes TorchDynamo check that it is still this kernel.
    form = _register(kernel, id(kernel), items, tuple(kwargs), target, schedule, passes)
    if out is not None:
        _kernel_into(form, tensors, integers, floats, results)
        return tuple(results) if isinstance(out, tuple | list) else out
    results = _kernel(form, tensors, integers, floats)
    return tuple(results) if _returns_tuple(form) else results[0]


def _describe(argument: Any, tensors: list[Any], integers: list[int], floats: list[float]) -> Item:
    """Adds the parts that can change from call to call to the lists, and returns the rest."""
    if isinstance(argument, torch.Tensor):
        tensors.append(argument)
        return ("tensor",)
    if isinstance(argument, Quantized):
        has_scales = argument.scales is not None
        tensors += [argument.data, argument.scales] if has_scales else [argument.data]
        return "quantized", argument.format, _fixed(argument.axis), argument.layout, has_scales, argument.is_transposed
    if isinstance(argument, DType):
        return "dtype", argument.name
    if argument is None or isinstance(argument, bool | str | type | torch.dtype):
        return "constant", argument
    if isinstance(argument, int):
        integers.append(argument - 2**64 if 2**63 <= argument < 2**64 else argument)
        return ("integer",)
    if isinstance(argument, float):
        floats.append(argument)
        return ("float",)
    raise Error("inside torch.compile, a kernel takes PyTorch tensors, Quantized ones, and Python's own numbers")


def _fixed(value: Any) -> Any:
    """TorchDynamo may have made a symbol of any integer."""
    if isinstance(value, tuple):
        return tuple([_fixed(part) for part in value])
    return operator.index(value) if isinstance(value, int) and not isinstance(value, bool) else value
