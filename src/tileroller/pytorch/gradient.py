"""`matmul` as PyTorch sees it. All the arithmetic of its gradient is `matmul`s, so that has a gradient too."""

from math import prod
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.library.matmul import gemm, matmul
from tileroller.library.quantized import Quantized
from tileroller.numerics.types import as_dtype
from tileroller.pytorch.operators import call_operator, needs_gradient, outside_graph

Shape = tuple[int, ...]


def differentiable_matmul(operands: tuple[Any, ...], out: Any, dtype: Any, target: Any, schedule: Any) -> Any:
    """The operands are a, b, c, alpha and beta."""
    if torch.compiler.is_dynamo_compiling():
        return _in_graph(operands, out, dtype, target, schedule)
    if out is not None:
        raise Error("matmul has no gradient with out=; leave out= out, or use torch.no_grad()")
    if needs_gradient(_quantized_parts(operands)):
        raise Error("the data or scales of a Quantized require a gradient, which they cannot have; detach them")
    if torch._C._are_functorch_transforms_active():
        raise Error("matmul has no gradient under torch.func; use backward() or torch.autograd.grad")
    return _Matmul.apply(*operands, dtype, target, schedule)


def _in_graph(operands: tuple[Any, ...], out: Any, dtype: Any, target: Any, schedule: Any) -> Any:
    a, b, c, alpha, beta = operands
    has_gradient = needs_gradient([*operands, out])
    is_refused = (
        (c is None and beta is not None and not (isinstance(beta, int | float) and beta == 0))
        or (isinstance(out, torch.Tensor) and dtype is not None and as_dtype(out.dtype) is not as_dtype(dtype))
        or (has_gradient and out is not None)
        or needs_gradient(_quantized_parts(operands))
    )
    if is_refused:
        return outside_graph(
            matmul, a, b, c, alpha=alpha, beta=beta, out=out, out_dtype=dtype, target=target, schedule=schedule
        )
    operands, dtype = (a, b, c, alpha, None if c is None else beta), None if dtype is None else as_dtype(dtype)
    if not has_gradient:
        return call_operator(gemm, (*operands, dtype), {}, out, target, schedule)
    distinct = [x.view_as(x) if isinstance(x, torch.Tensor) else x for x in operands]  # as TorchDynamo wants them
    return _Matmul.apply(*distinct, dtype, target, schedule)


def _quantized_parts(operands: Any) -> list[Any]:
    return [part for q in operands if isinstance(q, Quantized) for part in q.arrays().values()]


class _Matmul(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, a: Any, b: Any, c: Any, alpha: Any, beta: Any, dtype: Any, target: Any, schedule: Any) -> Any:
        result = matmul(a, b, c, alpha=alpha, beta=beta, out_dtype=dtype, target=target, schedule=schedule)
        operands = a, b, c, alpha, beta
        for_a, for_b, for_c, for_alpha, for_beta = ctx.needs_input_grad[:5]
        needed = for_b or for_alpha, for_a or for_alpha, for_beta, for_a or for_b, for_c
        kept = [x if is_needed else None for x, is_needed in zip(operands, needed, strict=True)]
        # A Quantized's parts are saved only so that autograd notices when they are overwritten.
        ctx.save_for_backward(*[x if isinstance(x, torch.Tensor) else None for x in kept], *_quantized_parts(kept))
        ctx.others = [None if isinstance(x, torch.Tensor) else x for x in kept]
        ctx.like = [(x.shape, x.dtype) if isinstance(x, torch.Tensor) else None for x in operands]
        ctx.ranks, ctx.target = [_stored(x).ndim for x in (a, b)], target
        return result

    @staticmethod
    def backward(ctx: Any, d: Any) -> tuple[Any, ...]:
        a, b, c, alpha, beta = [
            other if saved is None else saved for saved, other in zip(ctx.saved_tensors[:5], ctx.others, strict=True)
        ]
        for_a, for_b, for_c, for_alpha, for_beta = ctx.needs_input_grad[:5]
        gradients: list[Any] = [None] * 8
        target = ctx.target
        d = d.contiguous()  # that of a sum has strides of 0, which no fast copy reads
        # A vector counts as a row on the left, and as a column on the right.
        is_row, is_column = ctx.ranks[0] == 1, ctx.ranks[1] == 1
        matrix = d.unsqueeze(-1) if is_column else d
        matrix = matrix.unsqueeze(-2) if is_row else matrix
        if for_a:
            shape, dtype = ctx.like[0]
            right = _dense(b).unsqueeze(0) if is_column else _transposed(b)
            as_matrix = (1, *shape) if is_row else shape
            gradients[0] = _product(matrix, right, alpha, as_matrix, dtype, target).reshape(shape)
        if for_b:
            shape, dtype = ctx.like[1]
            left = _dense(a).unsqueeze(1) if is_row else _transposed(a)
            as_matrix = (*shape, 1) if is_column else shape
            gradients[1] = _product(left, matrix, alpha, as_matrix, dtype, target).reshape(shape)
        if for_c:
            shape, dtype = ctx.like[2]
            gradients[2] = _sum(d, beta, shape, dtype, target)
        if for_alpha:
            shape, dtype = ctx.like[3]
            gradients[3] = _dot(matmul(a, b, out_dtype=_wide(d.dtype), target=target), d, shape, dtype, target)
        if for_beta:
            shape, dtype = ctx.like[4]
            gradients[4] = _dot(_dense(c).expand_as(d), d, shape, dtype, target)
        return tuple(gradients)


def _stored(x: Any) -> Any:
    return x.data if isinstance(x, Quantized) else x


def _dense(x: Any) -> Any:
    return x.dequantize() if isinstance(x, Quantized) else x


def _transposed(x: Any) -> Any:
    return x.T if isinstance(x, Quantized) else x.mT


def _wide(dtype: Any) -> Any:
    return torch.float64 if dtype == torch.float64 else torch.float32


def _product(left: Any, right: Any, alpha: Any, shape: Shape, dtype: Any, target: Any) -> Any:
    """`alpha * (left @ right)`, summed over the batches that `shape` was broadcast to, and rounded once."""
    if len(shape) == 2 and all(isinstance(x, torch.Tensor) and x.ndim > 2 for x in (left, right)):
        left, right = left.mT.flatten(0, -2).T, right.flatten(0, -2)  # the batches join the sum, and take no memory
    if torch.broadcast_shapes(_stored(left).shape[:-2], _stored(right).shape[:-2]) == tuple(shape[:-2]):
        return matmul(left, right, alpha=_scalar(alpha), out_dtype=dtype, target=target)
    return _sum(matmul(left, right, out_dtype=_wide(dtype), target=target), alpha, shape, dtype, target)


def _sum(x: Any, factor: Any, shape: Shape, dtype: Any, target: Any) -> Any:
    """`factor * x`, summed along the dimensions that `shape` was broadcast to: its product with ones."""
    sizes = (1,) * (x.ndim - len(shape)) + tuple(shape)
    summed = [i for i in range(x.ndim) if sizes[i] != x.shape[i]]
    if summed:
        count = prod([x.shape[i] for i in summed])
        rows = x.movedim(summed, list(range(len(summed)))).reshape(count, prod(shape))
        return matmul(x.new_ones(count), rows, alpha=_scalar(factor), out_dtype=dtype, target=target).reshape(shape)
    if factor is None:
        return x.reshape(shape)
    rows = _rows(x)
    nothing = x.new_empty(rows.shape[0], 0), x.new_empty(0, rows.shape[1])
    return matmul(*nothing, rows, beta=_scalar(factor), out_dtype=dtype, target=target).reshape(shape)


def _dot(x: Any, y: Any, shape: Shape, dtype: Any, target: Any) -> Any:
    """Row by row first, so that the whole GPU has work."""
    of_rows = matmul(_rows(x).unsqueeze(1), _rows(y).unsqueeze(2), out_dtype=_wide(dtype), target=target).flatten()
    return matmul(of_rows, torch.ones_like(of_rows), out_dtype=dtype, target=target).reshape(shape)


def _rows(x: Any) -> Any:
    return torch.atleast_2d(x).flatten(0, -2)


def _scalar(factor: Any) -> Any:
    """With no dimensions, so that it adds none to a result."""
    return factor.reshape(()) if isinstance(factor, torch.Tensor) else factor
