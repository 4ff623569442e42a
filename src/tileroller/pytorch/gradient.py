"""The gradient of `matmul`. It is made of `matmul`s, so it has a gradient too."""

from typing import Any

import torch

from tileroller.api.matmul import gemm, matmul
from tileroller.api.quantized import Quantized
from tileroller.errors import Error
from tileroller.pytorch.operators import call_operator


def differentiable_matmul(operands: tuple[Any, ...], out: Any, dtype: Any, target: Any, schedule: Any) -> Any:
    """The operands are a, b, c, alpha and beta."""
    if out is not None:
        raise Error("matmul has no gradient with out=; leave out= out, or use torch.no_grad()")
    for q in operands:
        if isinstance(q, Quantized) and any(getattr(part, "requires_grad", False) for part in (q.data, q.scales)):
            raise Error("the data or scales of a Quantized require a gradient, which they cannot have; detach them")
    if torch.compiler.is_dynamo_compiling():  # which refuses to see one tensor twice
        operands = tuple([x.view_as(x) if isinstance(x, torch.Tensor) else x for x in operands])
    return _Matmul.apply(*operands, dtype, target, schedule)


class _Matmul(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, c: Any, alpha: Any, beta: Any, dtype: Any, target: Any, schedule: Any) -> Any:
        operands = a, b, c, alpha, beta
        for_a, for_b, for_c, for_alpha, for_beta = ctx.needs_input_grad[:5]
        needed = for_b or for_alpha, for_a or for_alpha, for_beta, for_a or for_b, for_c
        kept = [x if is_needed else None for x, is_needed in zip(operands, needed, strict=True)]
        ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept])
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in kept]
        ctx.like = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else None for x in operands]
        ctx.ranks = [(x.data if isinstance(x, Quantized) else x).ndim for x in (a, b)]
        if torch.compiler.is_dynamo_compiling():
            return call_operator(gemm, (*operands, dtype), {}, None, target, schedule)
        return matmul(a, b, c, alpha=alpha, beta=beta, out_dtype=dtype, target=target, schedule=schedule)

    @staticmethod
    def backward(ctx: Any, d: Any) -> tuple[Any, ...]:
        a, b, c, alpha, beta = [
            other if saved is None else saved for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        for_a, for_b, for_c, for_alpha, for_beta = ctx.needs_input_grad[:5]
        gradients: list[Any] = [None] * 8
        # A vector counts as a row on the left, and as a column on the right.
        is_row, is_column = ctx.ranks[0] == 1, ctx.ranks[1] == 1
        matrix = d.unsqueeze(-1) if is_column else d
        matrix = matrix.unsqueeze(-2) if is_row else matrix
        if for_a:
            shape, dtype = ctx.like[0]
            right = _dense(b).unsqueeze(0) if is_column else _transposed(b)
            gradients[0] = _summed(matrix, right, alpha, (1, *shape) if is_row else shape, dtype).reshape(shape)
        if for_b:
            shape, dtype = ctx.like[1]
            left = _dense(a).unsqueeze(1) if is_row else _transposed(a)
            gradients[1] = _summed(left, matrix, alpha, (*shape, 1) if is_column else shape, dtype).reshape(shape)
        if for_c:
            gradients[2] = (d if beta is None else d * beta).sum_to_size(ctx.like[2][0])
        wide = torch.float64 if d.dtype == torch.float64 else torch.float32
        if for_alpha:
            gradients[3] = (matmul(a, b, out_dtype=wide) * d).sum().reshape(ctx.like[3][0])
        if for_beta and c is not None:
            gradients[4] = (_dense(c).to(wide) * d).sum().reshape(ctx.like[4][0])
        return tuple(gradients)


def _dense(x: Any) -> Any:
    return x.dequantize() if isinstance(x, Quantized) else x


def _transposed(x: Any) -> Any:
    return x.T if isinstance(x, Quantized) else x.mT


def _summed(left: Any, right: Any, alpha: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """`alpha * (left @ right)`, summed over the batches that `shape` was broadcast to, and rounded once."""
    if len(shape) == 2 and all(isinstance(x, torch.Tensor) and x.ndim > 2 for x in (left, right)):
        left, right = left.mT.flatten(0, -2).T, right.flatten(0, -2)  # the batches join the sum, and take no memory
    batches = [(x.data if isinstance(x, Quantized) else x).shape[:-2] for x in (left, right)]
    if torch.broadcast_shapes(*batches) == tuple(shape[:-2]):
        return matmul(left, right, alpha=alpha, out_dtype=dtype)
    wide = torch.float64 if dtype == torch.float64 else torch.float32
    return matmul(left, right, alpha=alpha, out_dtype=wide).sum_to_size(shape).to(dtype)
