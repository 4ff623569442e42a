"""Formulas for both tileroller and PyTorch. `xp` has the functions, under tileroller's names."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional

import tileroller as tr


def _pad(x, widths):
    return functional.pad(x, [width for pair in reversed(widths) for width in pair])


def _take(x, indices, axis, fill):
    is_inside = (indices >= 0) & (indices < x.shape[axis])
    shape = (*indices.shape, *[1] * (x.ndim - axis - 1))
    return torch.where(is_inside.reshape(shape), x[(*[slice(None)] * axis, indices * is_inside)], fill)


def _set(x, rows, y):
    x = x.clone()
    for row, values in zip(rows, y, strict=True):
        x[row] = values
    return x


TORCH = SimpleNamespace(
    **{
        name: getattr(torch, name)
        for name in ["exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt", "sin", "cos", "erf", "tanh", "sigmoid"]
    },
    **{
        name: getattr(torch, name)
        for name in ["abs", "sign", "floor", "relu", "clip", "where", "minimum", "maximum", "einsum", "topk"]
    },
    **{
        name: getattr(torch, name)
        for name in ["softmax", "log_softmax", "logsumexp", "cumsum", "broadcast_to", "stack", "arange"]
    },
    silu=functional.silu,
    gelu=functional.gelu,
    max=torch.amax,
    min=torch.amin,
    var=partial(torch.var, correction=0),
    concat=torch.cat,
    repeat=torch.repeat_interleave,
    pad=_pad,
    take=_take,
    take_along_axis=lambda x, indices, axis: torch.take_along_dim(x, indices.long(), axis),
    windows=lambda x, length, axis: x.unfold(axis, length, 1),
    flip=lambda x: x.flip(-1),
    permute=torch.permute,
    set=_set,
    add=lambda x, rows, y: x.index_add(0, rows, y),
)
OURS = SimpleNamespace(
    **{name: getattr(tr, name) for name in tr.__all__ if name in vars(TORCH) and name != "take"},
    take=lambda x, indices, axis, fill: tr.take(x, indices, axis, fill=fill),
    windows=tr.sliding_window_view,
    flip=lambda x: x[..., ::-1],
    permute=lambda x, order: x.transpose(order),
    set=lambda x, rows, y: x.at[rows].set(y),
    add=lambda x, rows, y: x.at[rows].add(y),
)


def indices(below, *shape, least=0):
    return lambda rng: rng.integers(least, below, shape)


def whole(*shape):
    """With ties and zeros."""
    return lambda rng: rng.integers(-2, 3, shape).astype(float)


def spelled_attention(xp, q, k, v):
    j, i = xp.arange(k.shape[-2]), xp.arange(q.shape[-2])[:, None] + k.shape[-2] - q.shape[-2]
    s = xp.where(j <= i, q @ k.mT * 0.3, -math.inf)
    weights = xp.exp(s - xp.max(s, -1)[..., None])
    return weights / weights.sum(-1)[..., None] @ v


def convolution(xp, x, w):
    windows = xp.windows(xp.windows(xp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), 3, 1), 3, 2)
    return xp.einsum("nhwcrs,krsc->nhwk", windows[:, ::2], w)


def rope(xp, x, cos):
    heads = x.reshape(x.shape[0], -1, 8)
    a, b, cos = heads[..., :4], heads[..., 4:], cos[:, None]
    return xp.concat([a * cos - b, b * cos + a], -1).reshape(x.shape)


M = (5, 7)
# A shape stands for an array of normal numbers.
FORMULAS = {
    **{
        name: (lambda xp, x, name=name: getattr(xp, name)(x), M)
        for name in ["exp", "exp2", "sin", "cos", "erf", "tanh", "sigmoid", "silu", "gelu", "abs"]
    },
    **{
        name: (lambda xp, x, name=name: getattr(xp, name)(x * x + 0.1), M)
        for name in ["log", "log2", "log1p", "sqrt", "rsqrt"]
    },
    "gelu by tanh": (lambda xp, x: xp.gelu(x, approximate="tanh"), M),
    "arithmetic": (lambda xp, x, y: (x - y) * x / (y * y + 1) + x % 0.7 - xp.floor(y) * xp.sign(x), M, M),
    "powers": (lambda xp, x, y: (x * x + 1) ** y + x**3 + 2.5**y + xp.abs(x) ** 1.7, M, M),
    "remainder": (lambda xp, x, y: x % (y * y + 0.3), M, M),
    "ties": (lambda xp, x, y: xp.maximum(x, y) + 3 * xp.minimum(x, y) + xp.abs(x), whole(*M), whole(*M)),
    "kinks": (lambda xp, x: xp.relu(x) + 3 * xp.clip(x, -1, 1), whole(*M)),
    "broadcasts": (lambda xp, x, y, z: x * y + z, (4, 1, 6), (3, 1), ()),
    "unused": (lambda xp, x, y: x * 2, M, M),
    "two results": (lambda xp, x: (x.sum(0), xp.exp(x).mT), M),
    "sums": (lambda xp, x: x.sum((0, 2))[:, None] * x.mean(0) + xp.var(x, 0) + x.sum(), (3, 4, 5)),
    "extremes": (lambda xp, x: xp.max(x, 1)[:, None] * xp.min(x, 0), M),
    "tied extremes": (lambda xp, x: xp.max(x, (0, 2)), whole(3, 4, 5)),
    "a maximum that does not cancel": (lambda xp, x: xp.exp(x - xp.max(x, 1)[:, None]).sum(1), M),
    "a maximum along the other axis": (
        lambda xp, x: (e := xp.exp(x - xp.max(x, 0))) / e.sum(1)[:, None],
        (6, 6),
    ),
    "softmax": (lambda xp, x: xp.softmax(x, 0) + xp.log_softmax(x, 1) + xp.logsumexp(x, 1)[:, None], M),
    "cumsum": (lambda xp, x: xp.cumsum(x, 0) * xp.cumsum(x, 1), M),
    "topk": (lambda xp, x: xp.softmax(xp.topk(x, 3)[0], -1), M),
    "slices": (lambda xp, x: x[1:, ::2][:, 1:] * x[:-1, 1::2] + x[2, 3], M),
    "reversal": (lambda xp, x: xp.flip(x) * x + xp.flip(x[:, 1::3]).sum(), M),
    "reshapes": (lambda xp, x: xp.exp(xp.permute(x.reshape(4, 3, 5), (2, 0, 1))).reshape(10, 6), (6, 10)),
    "reshaped views": (lambda xp, x: x.mT.reshape(-1)[3:27].reshape(2, 3, 4)[:, ::2].mT.reshape(8, 2) ** 2, M),
    "repeat": (lambda xp, x: xp.exp(xp.repeat(x, 3, 1))[:, 2:-3], M),
    "repeat by a reshape": (lambda xp, x: xp.broadcast_to(x[:, None], (5, 3, 7)).reshape(15, 7) ** 2, M),
    "concat": (lambda xp, x, y: xp.exp(xp.concat([x, y, x[:2]], 0)), M, (3, 7)),
    "stack": (lambda xp, x: xp.stack([xp.sin(x), x * x], -1).reshape(5, 14), M),
    "rope": (rope, (5, 24), (5, 4)),
    "pad": (lambda xp, x: xp.exp(xp.pad(x, ((1, 2), (0, 3)))).reshape(-1, 4), M),
    "windows": (lambda xp, x: xp.max(xp.windows(x, 3, 1)[:, ::2], -1), M),
    "diagonal": (lambda xp, x: xp.einsum("ii->i", x * x), (4, 4)),
    "few rows": (lambda xp, x, rows: xp.exp(x[rows]), M, indices(5, 9, least=-5)),
    "many rows": (lambda xp, x, rows: x[rows] ** 2, (9, 3), indices(7, 3, 100)),
    "one row many times": (lambda xp, x, rows: x[rows] ** 2, (2, 3), indices(1, 300)),
    "columns": (lambda xp, x, columns: x[:, columns] ** 2, M, indices(7, 40)),
    "pairs": (lambda xp, x, i, j: x[i, j] ** 2, M, indices(5, 50), indices(7, 50)),
    "sentinels": (lambda xp, x, rows: xp.take(x, rows, 0, 1.5) ** 2, M, indices(8, 40, least=-2)),
    "along an axis": (lambda xp, x, i: xp.take_along_axis(x, i, 1) ** 2, M, indices(7, 5, 40)),
    "cross-entropy": (
        lambda xp, x, i: xp.logsumexp(x, 1) - xp.take_along_axis(x, i[:, None], 1)[:, 0],
        M,
        indices(7, 5),
    ),
    "clipped places": (lambda xp, t: t[xp.clip(xp.arange(9)[:, None] - xp.arange(9), -3, 3) + 3] ** 2, (7,)),
    "set": (lambda xp, x, rows, y: xp.set(x, rows, y) ** 2, M, indices(5, 4), (4, 7)),
    "add": (lambda xp, x, rows, y: xp.add(x, rows, y) ** 2, M, indices(5, 8), (8, 7)),
    "layer": (lambda xp, x, w, b: xp.gelu(x @ w.mT + b), (3, 5, 8), (6, 8), (6,)),
    "vectors": (lambda xp, a, m, b: a @ m @ b + (a @ a), (5,), M, (7,)),
    "batches": (lambda xp, a, b: a @ b, (2, 1, 3, 4), (3, 4, 5)),
    "one row": (lambda xp, a, b: a @ b, (1, 4), (4, 5)),
    "empty": (lambda xp, a, b: a @ b, (0, 4), (4, 5)),
    "square": (lambda xp, a: a @ a.mT @ a, M),
    "gathered product": (lambda xp, x, rows, w: x[rows] @ w, M, indices(5, 40), (7, 3)),
    "largest product": (lambda xp, a, b: xp.max(a @ b, 1), (9, 3), (3, 11)),
    "norm and product": (lambda xp, x, g, w: (x * xp.rsqrt((x * x).mean(-1))[:, None] * g) @ w, M, (7,), (7, 4)),
    "convolution": (convolution, (2, 5, 4, 3), (4, 3, 3, 3)),
    "attention": (spelled_attention, (2, 9, 4), (2, 12, 4), (2, 12, 3)),
    "shared keys": (
        lambda xp, q, k, v: xp.softmax(q @ xp.repeat(k, 2, 0).mT, -1) @ xp.repeat(v, 2, 0),
        (4, 9, 4),
        (2, 10, 4),
        (2, 10, 4),
    ),
    "learned scores": (
        lambda xp, q, k, factor, bias: xp.softmax(q @ k.mT * factor + bias, -1) @ k,
        (2, 9, 4),
        (2, 10, 4),
        (),
        (10,),
    ),
    "two softmaxes": (
        lambda xp, q, k, v: (xp.softmax(q @ k.mT, -1) - 0.5 * xp.softmax(q @ v.mT, -1)) @ v,
        *[(9, 4)] * 3,
    ),
}


def arguments(name, rng):
    return [each(rng) if callable(each) else np.asarray(rng.standard_normal(each)) for each in FORMULAS[name][1:]]


def by_pytorch(formula, arrays, rng):
    """Gradients for the results, drawn at random, and then those of the arrays."""
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    returned = formula(TORCH, *tensors)
    results = returned if isinstance(returned, tuple) else (returned,)
    given = tuple(np.asarray(rng.standard_normal(x.shape)) for x in results)
    torch.autograd.backward(results, list(map(torch.tensor, given)))
    wanted = [(np.zeros(x.shape) if x.grad is None else x.grad.numpy()) if x.requires_grad else None for x in tensors]
    return given if isinstance(returned, tuple) else given[0], wanted
