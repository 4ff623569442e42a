"""Kernels as autograd sees them. A backward pass is a kernel too, and so has a gradient of its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tileroller.api.gradients import Backward, forward_kernel
from tileroller.api.kernel import Kernel, argument_names
from tileroller.errors import Error
from tileroller.library.quantized import Quantized

Caller = Callable[[Any, Sequence[Any], Mapping[str, Any], Mapping[str, Any]], Any]  # a kernel, arguments and options


def directly(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    return kernel(*args, **kwargs, **options)


def differentiable_call(
    kernel: Kernel,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    out: Any,
    options: Mapping[str, Any],
    caller: Caller = directly,
) -> Any:
    arguments = [*args, *kwargs.values()]
    if out is not None:
        raise Error("a kernel has no gradient with out=; leave out= out, or use torch.no_grad()")
    if any(part.requires_grad for part in _quantized_parts(arguments)):
        raise Error("the data or scales of a Quantized require a gradient, which they cannot have; detach them")
    if torch._C._are_functorch_transforms_active():
        raise Error("kernels have no gradient under torch.func; use backward(), torch.autograd.grad or tileroller.vjp")
    wanted = tuple(i for i, x in enumerate(arguments) if isinstance(x, torch.Tensor) and x.requires_grad)
    call = _Call(forward_kernel(kernel, wanted), len(args), tuple(kwargs), options, caller)
    results = _Differentiable.apply(call, *arguments)
    return results if call.saver.returns_tuple else results[0]


def _quantized_parts(arguments: Sequence[Any]) -> list[Any]:
    return [part for q in arguments if isinstance(q, Quantized) for part in q.arrays().values()]


@dataclass
class _Call:
    forward: Any
    positional: int
    keywords: tuple[str, ...]
    options: Mapping[str, Any]
    caller: Caller
    saver: Any = None

    def split(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        return arguments[: self.positional], dict(zip(self.keywords, arguments[self.positional :], strict=True))


@dataclass(frozen=True)
class _Unread:
    """A tensor of which the backward pass needs only the shape and the type, and so does not hold on to."""

    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    def stand_in(self, like: torch.Tensor) -> torch.Tensor:
        return like.new_empty((), dtype=self.dtype, device=self.device).expand(self.shape)


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, call: _Call, *arguments: Any) -> Any:
        *results, (call.saver, kept) = call.caller(call.forward, *call.split(arguments), call.options)
        record, names = call.saver.record, argument_names(call.forward, call.positional, call.keywords)
        tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        ctx.read = [i for i in tensors if names[i] in record.needed]
        # A Quantized's parts are saved only so that autograd notices when they are overwritten.
        ctx.save_for_backward(*(tensors[i] for i in ctx.read), *kept, *_quantized_parts(arguments))
        ctx.others = [_Unread(x.shape, x.dtype, x.device) if i in tensors else x for i, x in enumerate(arguments)]
        ctx.call = call
        pairs = zip(results, record.has_gradient, strict=True)
        ctx.mark_non_differentiable(*(x for x, has in pairs if isinstance(x, torch.Tensor) and not has))
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: torch.autograd.function.FunctionCtx, *given: Any) -> tuple[Any, ...]:
        call, saved, gradients = ctx.call, ctx.saved_tensors, [None] * len(ctx.others)
        record, read = call.saver.record, dict(zip(ctx.read, saved, strict=False))
        cotangents = [_dense(x) if has else None for x, has in zip(given, record.has_gradient, strict=True)]
        if (like := next((x for x in cotangents if x is not None), None)) is None:
            return None, *gradients
        arguments = [
            read[i] if i in read else x.stand_in(like) if isinstance(x, _Unread) else x
            for i, x in enumerate(ctx.others)
        ]
        # What was kept has no gradient, so a backward pass that needs one computes it again.
        kept = None if torch.is_grad_enabled() else saved[len(read) : len(read) + len(record.kept)]
        options = {"target": call.options["target"]} if call.options.get("target") else {}
        args, kwargs = call.split(arguments)
        found = call.caller(*Backward.of(call.forward, record, args, kwargs, kept, cotangents), options)
        for place, gradient in zip(record.wanted, found, strict=True):
            gradients[place] = gradient
        return None, *gradients


def _dense(gradient: torch.Tensor) -> torch.Tensor:
    """That of a sum has strides of 0, which no fast copy reads. That of an embedding may be sparse."""
    if gradient is None:
        return None
    if gradient.layout != torch.strided:
        return gradient.to_dense()
    return gradient.contiguous() if 0 in gradient.stride() else gradient
