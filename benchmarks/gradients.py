"""A forward and a backward pass together. What is compared is the gradients."""

from functools import partial

import torch
from torch.nn import functional

import tileroller as tr
from benchmarks import attention
from benchmarks.case import Case
from benchmarks.inputs import normal, weights


def both_passes(function, *arrays):
    """The last array is the gradient of the result."""
    *inputs, given = (x.detach() for x in arrays)
    floats = [x.requires_grad_() for x in inputs if x.is_floating_point()]
    return torch.autograd.grad(function(*inputs), floats, given)


def attention_reference(q, k, v, given, *, causal):
    """In f32, a head at a time."""

    def plain(q, k, v):
        scores = q @ k.T * q.shape[-1] ** -0.5
        return (
            scores.masked_fill(~torch.ones_like(scores, dtype=torch.bool).tril(), -torch.inf) if causal else scores
        ).softmax(-1) @ v

    heads = (both_passes(plain, *own) for own in zip(*(x.flatten(0, 1).float() for x in (q, k, v, given)), strict=True))
    return tuple(torch.stack(parts).view(q.shape) for parts in zip(*heads, strict=True))


def attention_case(shape, causal):
    return Case(
        f"{'causal' if causal else 'full'} attention and its gradients {shape}",
        lambda: (*shape.inputs(), normal(shape.batch, shape.heads, shape.keys, shape.dim)),
        partial(both_passes, partial(tr.attention, causal=causal)),
        partial(both_passes, partial(attention.vendor_attention, causal=causal)),
        attention.VENDOR,
        partial(attention_reference, causal=causal),
        noise=0.1,
        has_noise_by_row=True,
        shares_peers_noise=causal,  # with few keys the terms nearly cancel, and the result's rounding to bf16 shows
        error_over_peer=1.25,
    )


def attention_cases():
    return (attention_case(attention.HEADLINE, causal) for causal in (False, True))


def torch_losses(x, w, targets):
    return functional.cross_entropy((x @ w.T).float(), targets, reduction="none")


def loss_cases():
    rows, hidden, words = 8192, 4096, 128256

    def inputs():
        targets = torch.randint(words, (rows,), device="cuda")
        return normal(rows, hidden), weights(words, hidden), targets, normal(rows, dtype=torch.float32)

    yield Case(
        f"linear cross-entropy and its gradients {rows}×{words}×{hidden}",
        inputs,
        partial(both_passes, tr.linear_cross_entropy),
        partial(both_passes, torch.compile(torch_losses, dynamic=False)),
        "torch.compile",
        lambda x, w, *others: both_passes(torch_losses, x.float(), w.float(), *others),
        noise=0.1,
        has_noise_by_row=True,
        prints_memory=True,
    )
