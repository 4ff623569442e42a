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

from tileroller.api.kernel import Kernel
from tileroller.library.matmul import gemm, matmul
from tileroller.library.quantized import Quantized
from tileroller.numerics.types import DType, as_dtype
from tileroller.pytorch.forms import Item, find_form, flattened, register
from tileroller.pytorch.gradient import differentiable_call
from tileroller.schedule import Schedule


def _run(
    form: str, tensors: Sequence[torch.Tensor], integers: Sequence[int], floats: Sequence[float]
) -> list[torch.Tensor]:
    return find_form(form).run(tensors, integers, floats, None)


def _run_into(
    form: str, tensors: Sequence[torch.Tensor], integers: Sequence[int], floats: Sequence[float], out: Any
) -> None:
    find_form(form).run(tensors, integers, floats, out)


def _run_with_gradient(
    name: str, tensors: Sequence[torch.Tensor], integers: Sequence[int], floats: Sequence[float]
) -> Any:
    form = find_form(name)
    if all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in tensors):
        return form.run(tensors, integers, floats, None)
    plain = torch.ops.tileroller.kernel
    if not needs_gradient(tensors):
        return plain(name, tensors, integers, floats)
    form.empty_results(tensors)  # so that it knows what the kernel returns
    args, kwargs = form.arguments(tensors, integers, floats, has_memory=False)
    return flattened(differentiable_call(form.kernel, args, kwargs, None, form.all_options, _traced))


def _traced(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    floats: list[float] = []
    items = tuple(_describe(argument, tensors, integers, floats) for argument in (*args, *kwargs.values()))
    passes = tuple(options["passes"].items()) if options.get("passes") else None
    form = register(id(kernel), items, tuple(kwargs), options.get("target"), options.get("schedule"), passes, False)
    find_form(form).empty_results(tensors)
    return _assembled(torch.ops.tileroller.kernel(form, tensors, integers, floats), form)


def _check(form: str, tensors: Sequence[torch.Tensor], *rest: Any) -> None:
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
# As a graph is traced for its gradient, this comes apart into the operators of a forward and a backward pass.
torch.library.define("tileroller::differentiable", f"({_PARAMETERS}) -> Tensor[]", tags=[torch.Tag.pt2_compliant_tag])
torch.library.impl(
    "tileroller::differentiable", "CompositeImplicitAutograd", torch.compiler.disable(_run_with_gradient)
)
_register = torch.compiler.assume_constant_result(register)
_returns_tuple = torch.compiler.assume_constant_result(lambda form: find_form(form).returns_tuple)
_returns_quantized = torch.compiler.assume_constant_result(lambda form: any(find_form(form).assemblers))

outside_graph = torch.compiler.disable(
    lambda function, /, *args, **kwargs: function(*args, **kwargs),
    reason="this call of tileroller quantises, is of a loaded kernel, has an argument that is no PyTorch tensor, "
    "Quantized or Python number, needs a gradient that it cannot have, or is wrong; make it without torch.compile "
    "to see which",
)


def call_operator(
    kernel: Kernel,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    out: Any,
    target: Any = None,
    schedule: Any = None,
    passes: Any = None,
) -> Any:
    tensors: list[torch.Tensor] = []
    integers: list[int] = []
    floats: list[float] = []
    items = tuple([_describe(argument, tensors, integers, floats) for argument in (*args, *kwargs.values())])
    results = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
    arrays = tensors + results
    is_plain = tensors and all(isinstance(array, torch.Tensor) for array in arrays) and all(items)
    has_gradient = needs_gradient(arrays)
    parts = [part for q in (*args, *kwargs.values()) if isinstance(q, Quantized) for part in q.arrays().values()]
    if not is_plain or (has_gradient and (out is not None or needs_gradient(parts))):
        options = {"target": target, "schedule": schedule, "passes": passes}
        given = {name: value for name, value in options.items() if value is not None}
        return outside_graph(kernel, *args, **kwargs, **given, out=out)
    if isinstance(schedule, Schedule):
        schedule = tuple([(name, _fixed(value)) for name, value in schedule.given().items()])
    passes = None if passes is None else tuple(passes.items())
    # Taking the id makes TorchDynamo check that it is still this kernel.
    form = _register(id(kernel), items, tuple(kwargs), target, schedule, passes, has_gradient)
    if has_gradient:
        results = torch.ops.tileroller.differentiable(form, tensors, integers, floats)
    elif results:
        torch.ops.tileroller.kernel_into(form, tensors, integers, floats, results)
    else:
        results = torch.ops.tileroller.kernel(form, tensors, integers, floats)
    returns_tuple = _returns_tuple(form)
    if _returns_quantized(form):
        results = outside_graph(_assembled, results, form)
    return tuple(results) if returns_tuple else results[0]


def call_matmul(operands: tuple[Any, ...], out: Any, dtype: Any, target: Any, schedule: Any) -> Any:
    a, b, c, alpha, beta = operands
    has_stray_beta = c is None and beta is not None and not (isinstance(beta, int | float) and beta == 0)
    if has_stray_beta or (
        isinstance(out, torch.Tensor) and dtype is not None and as_dtype(out.dtype) is not as_dtype(dtype)
    ):
        return outside_graph(
            matmul, a, b, c, alpha=alpha, beta=beta, out=out, out_dtype=dtype, target=target, schedule=schedule
        )
    arguments = a, b, c, alpha, None if c is None else beta, None if dtype is None else as_dtype(dtype)
    return call_operator(gemm, arguments, {}, out, target, schedule)


def _assembled(tensors: Sequence[torch.Tensor], form: str) -> list[Any]:
    """No graph can make a `Quantized`."""
    parts = iter(tensors)
    return [assemble(parts) if assemble else next(parts) for assemble in find_form(form).assemblers]


def needs_gradient(arguments: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, torch.Tensor) and x.requires_grad for x in arguments)


def _describe(argument: Any, tensors: list[torch.Tensor], integers: list[int], floats: list[float]) -> Item:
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
    if isinstance(argument, torch.SymInt):
        integers.append(argument)
        return "integer", 0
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
