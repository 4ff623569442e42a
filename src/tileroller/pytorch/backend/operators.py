"""Operators that stand for PyTorch's attention and random numbers, the same on every device.

PyTorch would pick one of its own attention kernels while tracing, and first make a mask into a padded array of floats.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tileroller.numerics.random import random_words
from tileroller.pytorch.backend.nodes import SYMBOLIC, has_no_elements, hint

# Dropout leaves the weights that are `kept`, times `gain`.
_ATTENTION = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? kept, float scale, float gain"


def keep_attention_whole(module: GraphModule) -> None:
    """In TorchDynamo's graph, and in those of its checkpointed parts."""
    for part in (part for part in module.modules() if isinstance(part, torch.fx.GraphModule)):
        for node in part.graph.nodes:
            if node.op == "call_function" and node.target is torch.nn.functional.scaled_dot_product_attention:
                operands = [x.meta.get("example_value") for x in node.all_input_nodes]
                tensors = [x for x in operands if not isinstance(x, SYMBOLIC)]
                if all(map(_is_plain, [result := node.meta.get("example_value"), *tensors])):
                    order = sorted(range(result.ndim), key=lambda d: -hint(result.stride(d)))
                    node.target, node.kwargs = scaled_dot_product_attention, {**node.kwargs, "order": order}
        part.recompile()


def _is_plain(x: object) -> bool:
    is_ordinary = isinstance(x, torch._subclasses.FakeTensor) and not x.is_nested
    return is_ordinary and not has_no_elements(x) and not torch._C._functorch.is_functorch_wrapped_tensor(x)


def scaled_dot_product_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    order: Sequence[int],
) -> torch.Tensor:
    """The result's dimensions lie in memory in the `order` that TorchDynamo has seen, since views may rely on it."""
    q, k, v = (_autocast(x) for x in (query, key, value))
    mask = None if attn_mask is None else _autocast(attn_mask)
    if enable_gqa:
        k, v = (_repeated(x, q.shape[-3] // x.shape[-3]) for x in (k, v))
    batch = torch.broadcast_shapes(*(x.shape[:-2] for x in (q, k, v)))
    q, k, v = (x.expand(*batch, *x.shape[-2:]) for x in (q, k, v))
    if is_causal:
        rows, columns = (torch.arange(x.shape[-2], device=q.device) for x in (q, k))
        is_seen = columns <= rows[:, None]
        mask = is_seen if mask is None else torch.where(is_seen, mask, False if mask.dtype == torch.bool else -math.inf)
    kept = uniform((*q.shape[:-1], k.shape[-2]), q.device) >= dropout_p if dropout_p else None
    scale = float(int(q.shape[-1]) ** -0.5 if scale is None else scale)
    return _attention(q, k, v, mask, kept, scale, float(1 / (1 - dropout_p) if dropout_p < 1 else 0), order)[0]


def _autocast(x: torch.Tensor) -> torch.Tensor:
    if not x.is_floating_point() or x.dtype == torch.float64 or x.is_meta:
        return x
    return x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x


def _repeated(heads: torch.Tensor, times: int) -> torch.Tensor:
    *batch, count, length, dim = heads.shape
    return heads.unsqueeze(-3).expand(*batch, count, times, length, dim).reshape(*batch, count * times, length, dim)


def _wide(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _scores(q: torch.Tensor, k: torch.Tensor, mask: torch.Tensor | None, scale: float) -> torch.Tensor:
    scores = _wide(q) @ _wide(k).mT * scale
    if mask is None:
        return scores
    return scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask


def _attention_in_pytorch(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    kept: torch.Tensor | None,
    scale: float,
    gain: float,
    order: Sequence[int],
) -> tuple[torch.Tensor, torch.Tensor]:
    scores = _scores(q, k, mask, scale)
    lse = scores.logsumexp(-1)
    lse = lse.masked_fill(lse == -math.inf, 0)
    weights = (scores - lse[..., None]).exp() * (1 if kept is None else kept * gain)
    result, _ = _empty_attention(q, k, v, order)
    return result.copy_(weights @ _wide(v)), lse.contiguous()


def _empty_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *others: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    result = torch.empty_permuted((*q.shape[:-1], v.shape[-1]), others[-1], dtype=q.dtype, device=q.device)
    return result, _wide(q.new_empty(q.shape[:-1]))


def _gradients_in_pytorch(
    gradient: torch.Tensor,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor | None,
    kept: torch.Tensor | None,
    scale: float,
    gain: float,
    lse: torch.Tensor,
    delta: torch.Tensor,
) -> tuple[torch.Tensor, ...]:
    weights, kept = (_scores(q, k, mask, scale) - lse[..., None]).exp(), 1 if kept is None else kept * gain
    of_scores = weights * (_wide(gradient) @ _wide(v).mT * kept - delta[..., None])
    found = of_scores @ _wide(k) * scale, of_scores.mT @ _wide(q) * scale, (weights * kept).mT @ _wide(gradient)
    empty = _empty_gradients(gradient, q, k, v)
    return tuple(room.copy_(x) for room, x in zip(empty, (*found, of_scores), strict=True))


def _empty_gradients(
    gradient: torch.Tensor, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *others: Any
) -> tuple[torch.Tensor, ...]:
    """Of q, k and v, laid out as the result's is; and of the scores, which is computed only if a mask needs it."""
    order = sorted(range(q.ndim - 1), key=lambda d: -hint(gradient.stride(d)))
    own = (torch.empty_permuted(x.shape, [*order, q.ndim - 1], dtype=x.dtype, device=x.device) for x in (q, k, v))
    return *own, _wide(q.new_empty((*q.shape[:-1], k.shape[-2])))


def _save(ctx: torch.autograd.function.FunctionCtx, inputs: Sequence[Any], output: Sequence[torch.Tensor]) -> None:
    *tensors, ctx.scale, ctx.gain, _ = inputs
    ctx.save_for_backward(*tensors, *output)


def _backward(
    ctx: torch.autograd.function.FunctionCtx, gradient: torch.Tensor, of_lse: torch.Tensor
) -> tuple[torch.Tensor | None, ...]:
    q, k, v, mask, kept, result, lse = ctx.saved_tensors
    delta = (_wide(gradient) * _wide(result)).sum(-1)
    *own, of_scores = _attention_backward(gradient, q, k, v, mask, kept, ctx.scale, ctx.gain, lse, delta)
    of_mask = of_scores.sum_to_size(mask.shape).to(mask.dtype) if ctx.needs_input_grad[3] else None
    return *own, of_mask, None, None, None, None


def uniform(shape: Sequence[int | torch.SymInt], device: torch.device) -> torch.Tensor:
    """Numbers from 0 to 1 that follow from a seed, so that a mask of them need not be kept."""
    return _uniform(torch.randint(2**62, (1,), device=device), shape)


def _uniform_in_pytorch(seed: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    words = torch.from_numpy(random_words(tuple(shape), int(seed)).astype("int64"))
    return ((words >> 8) * 2.0**-24).to(seed.device, torch.float32)


def define_operator(
    name: str, schema: str, run: Callable[..., object], fake: Callable[..., object]
) -> torch.library.CustomOpDef:
    defined = torch.library.custom_op(f"tileroller::{name}", run, mutates_args=(), schema=schema)
    defined.register_fake(fake)
    return defined


_attention = define_operator(
    "attention", f"({_ATTENTION}, int[] order) -> (Tensor, Tensor)", _attention_in_pytorch, _empty_attention
)
_attention.register_autograd(_backward, setup_context=_save)
_attention_backward = define_operator(
    "attention_backward",
    f"(Tensor gradient, {_ATTENTION}, Tensor lse, Tensor delta) -> (Tensor, Tensor, Tensor, Tensor)",
    _gradients_in_pytorch,
    _empty_gradients,
)
_uniform = define_operator(
    "uniform",
    "(Tensor seed, SymInt[] shape) -> Tensor",
    _uniform_in_pytorch,
    lambda seed, shape: seed.new_empty(shape, dtype=torch.float32),
)
