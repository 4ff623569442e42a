"""Operators that are replaced by simpler ones as AOTAutograd traces them. Most of the replacements are PyTorch's."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate, pairwise

import torch
from torch._decomp import get_decompositions

from tileroller.pytorch.backend.nodes import has_no_elements, is_one
from tileroller.pytorch.backend.operators import uniform

aten = torch.ops.aten

_PYTORCHS = """
    _fused_rms_norm _fused_rms_norm_backward _log_softmax _log_softmax_backward_data _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training _prelu_kernel _prelu_kernel_backward
    _softmax_backward_data addcdiv addcmul binary_cross_entropy_with_logits celu elu elu_backward eye gelu_backward glu
    glu_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh_backward huber_loss
    huber_loss_backward leaky_relu leaky_relu_backward lerp linalg_vector_norm log_sigmoid_backward log_sigmoid_forward
    logaddexp mish mish_backward mse_loss mse_loss_backward nan_to_num native_batch_norm_backward
    native_dropout_backward native_group_norm native_group_norm_backward native_layer_norm native_layer_norm_backward
    nll_loss2d_forward nll_loss_forward roll select_backward sgn sigmoid_backward silu_backward slice_backward
    smooth_l1_loss smooth_l1_loss_backward softplus softplus_backward split stack tanh_backward
    threshold threshold_backward unbind unsafe_split xlogy
"""
_MEAN = 1  # among the reductions of a loss


@cache
def decompositions(*, has_gradients: bool) -> dict[torch._ops.OpOverload, Callable[..., object]]:
    return {
        **({aten._softmax.default: _softmax} if has_gradients else {}),
        **get_decompositions([getattr(aten, name) for name in _PYTORCHS.split()]),
        aten.addmm.default: _product_and_sum,
        aten.baddbmm.default: _product_and_sum,
        aten.bmm.default: _outer_product,
        aten.mm.default: _outer_product,
        aten.cat.default: _cat,
        aten.index_add.default: _index_add,
        aten.index_copy.default: _index_copy,
        aten.index_fill.int_Scalar: _index_fill,
        aten.index_put.default: _masked_put,
        aten.native_dropout.default: _dropout,
        aten.nll_loss2d_backward.default: _nll_loss_backward,
        aten.nll_loss_backward.default: _nll_loss_backward,
        aten.split_with_sizes.default: _split,
    }


def _product_and_sum(
    c: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *, beta: float = 1, alpha: float = 1
) -> torch.Tensor:
    if not a.is_floating_point():  # its factors are truncated
        alpha, beta = int(alpha), int(beta)
    product = torch.mm(a, b) if a.ndim == 2 else torch.bmm(a, b)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (c if beta == 1 else c * beta)


def _softmax(x: torch.Tensor, dim: int, half_to_float: bool) -> torch.Tensor:
    """In these parts it can be computed again, from what is kept of each row."""
    if has_no_elements(x):
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32)).contiguous()
    powers = (wide - wide.amax(dim, keepdim=True)).exp()
    return (powers * powers.sum(dim, keepdim=True).reciprocal()).to(wide.dtype if half_to_float else x.dtype)


def _outer_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a * b).contiguous() if is_one(a.shape[-1]) else NotImplemented


def _cat(pieces: Sequence[torch.Tensor], dim: int = 0) -> torch.Tensor:
    """Without the empty pieces, which may even have another number of dimensions."""
    kept = [piece for piece in pieces if not has_no_elements(piece)]
    if len(kept) in (0, len(pieces)) or any(piece.dtype != kept[0].dtype for piece in pieces):
        return NotImplemented
    return torch.cat(kept, dim)


def _split(x: torch.Tensor, lengths: Sequence[int], dim: int = 0) -> list[torch.Tensor]:
    """PyTorch's gives `as_strided`, which does not fuse, and takes every call's x to start where the first did."""
    return [aten.slice(x, dim, start, end) for start, end in pairwise(accumulate(lengths, initial=0))]


def _index_copy(x: torch.Tensor, dim: int, indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if not x.ndim or not values.ndim:
        return NotImplemented
    return aten.index_put(x, [*[None] * (dim % x.ndim), indices.reshape(-1)], values)


def _index_fill(x: torch.Tensor, dim: int, indices: torch.Tensor, number: float) -> torch.Tensor:
    if not x.ndim:
        return NotImplemented
    return aten.index_put(x, [*[None] * (dim % x.ndim), indices.reshape(-1)], x.new_full((), number))


def _index_add(
    x: torch.Tensor, dim: int, indices: torch.Tensor, values: torch.Tensor, *, alpha: float = 1
) -> torch.Tensor:
    if not x.ndim or not values.ndim:
        return NotImplemented
    return aten.index_put(x, [*[None] * (dim % x.ndim), indices.reshape(-1)], values * alpha, True)


def _masked_put(
    x: torch.Tensor, indices: Sequence[torch.Tensor | None], values: torch.Tensor, accumulate: bool = False
) -> torch.Tensor:
    """`x[mask] = number`, whose shapes do not depend on the data."""
    mask = indices[0]
    if len(indices) != 1 or mask is None or mask.dtype != torch.bool or values.ndim or mask.device != x.device:
        return NotImplemented
    mask = mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim))
    return aten.copy(x, torch.where(mask, x + values if accumulate else values, x))  # with the strides of x


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> object:
    if train is False or not 0 < p < 1 or not x.is_floating_point():
        return NotImplemented
    kept = uniform(x.shape, x.device) >= p
    return x * kept * (1 / (1 - p)), kept


def _nll_loss_backward(
    gradient: torch.Tensor,
    x: torch.Tensor,
    targets: torch.Tensor,
    weights: torch.Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """By a comparison, where PyTorch's scatters into an array of zeros."""
    is_counted = targets != ignored
    gradient = gradient / total_weight if reduction == _MEAN else gradient
    if weights is not None:
        gradient = gradient * weights[torch.where(is_counted, targets, 0)]
    dim = min(1, x.ndim - 1) - x.ndim  # of the classes, from the end
    classes = torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (-1 - dim))
    return torch.where(classes == targets.unsqueeze(dim), torch.where(is_counted, -gradient, 0).unsqueeze(dim), 0)
