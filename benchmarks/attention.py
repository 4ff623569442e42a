"""Attention in bf16. Shapes are batch × heads × keys × dim; heads such as 32/8 are those of q and those of k and v."""

import math
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

import tileroller as tr
from benchmarks.case import Case
from benchmarks.inputs import normal, permutation

WINDOW, CAP, PREFIX = 1024, 50.0, 1000
_NOISE = 0.03  # the weights are rounded to bf16, and the reference's are not: 0.002 typically, with long tails
_SCORES_AT_ONCE = 2**26  # in the reference
_BACKEND, VENDOR = (
    (SDPBackend.FLASH_ATTENTION, "FlashAttention") if torch.version.hip else (SDPBackend.CUDNN_ATTENTION, "cuDNN")
)


class Shape(NamedTuple):
    batch: int
    heads: int
    key_heads: int
    keys: int
    dim: int

    def __str__(self):
        heads = self.heads if self.heads == self.key_heads else f"{self.heads}/{self.key_heads}"
        return f"{self.batch}×{heads}×{self.keys}×{self.dim}"

    def inputs(self, queries=None):
        k, v = (normal(self.batch, self.key_heads, self.keys, self.dim) for _ in range(2))
        return normal(self.batch, self.heads, queries or self.keys, self.dim), k, v


HEADLINE = Shape(4, 16, 16, 4096, 128)
FORWARD = (  # and whether it is causal
    (HEADLINE, False),
    (HEADLINE, True),
    (Shape(1, 16, 16, 16384, 128), True),
    (Shape(16, 16, 16, 1024, 128), True),
    (Shape(4, 32, 32, 4096, 64), True),
    (Shape(4, 8, 8, 4096, 256), True),
    (Shape(2, 32, 8, 3001, 128), True),
    (Shape(5, 28, 4, 1543, 128), False),
)
DECODING = (Shape(1, 32, 8, 32768, 128), Shape(32, 32, 8, 4096, 128), Shape(1, 32, 8, 1024, 128))


def reference(q, k, v, *, score_mod=None, mask_mod=None):
    """In f32, a few rows at a time. The two functions are as FlexAttention takes them."""
    (batch, heads, queries, dim), (_, key_heads, keys, _) = q.shape, k.shape
    group = heads // key_heads
    step = max(_SCORES_AT_ONCE // (group * keys), 1)
    arange = partial(torch.arange, device=q.device)
    all_heads, all_rows, j = arange(heads)[:, None, None], arange(queries)[:, None], arange(keys)
    result = q.new_empty(q.shape, dtype=torch.float32)
    for b, key_head, first in product(range(batch), range(key_heads), range(0, queries, step)):
        own_heads, rows = slice(key_head * group, (key_head + 1) * group), slice(first, first + step)
        place = b, all_heads[own_heads], all_rows[rows], j
        scores = q[b, own_heads, rows].float() @ k[b, key_head].float().T * dim**-0.5
        if score_mod:
            scores = score_mod(scores, *place)
        if mask_mod:
            scores = scores.where(mask_mod(*place), -math.inf)
        result[b, own_heads, rows] = scores.softmax(-1) @ v[b, key_head].float()
    return result


def is_earlier(b, h, i, j):
    return j <= i


def vendor_attention(q, k, v, *, causal):
    with sdpa_kernel(_BACKEND):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])


def vendor_case(name, inputs, *, causal=False):
    return Case(
        name,
        inputs,
        partial(tr.attention, causal=causal),
        partial(vendor_attention, causal=causal),
        VENDOR,
        partial(reference, mask_mod=is_earlier if causal else None),
        noise=_NOISE,
        has_noise_by_row=True,
        error_over_peer=1.1,
    )


def forward_case(shape, causal):
    return vendor_case(f"{'causal' if causal else 'full'} attention {shape}", shape.inputs, causal=causal)


def forward():
    return (forward_case(*case) for case in FORWARD)


def decoding():
    return (vendor_case(f"decoding {shape}", partial(shape.inputs, 1)) for shape in DECODING)


def paged_case(shape, page_size):
    """The pages lie in random order."""
    pages = shape.keys // page_size

    def inputs():
        q, k, v = shape.inputs(1)
        order = permutation(shape.batch * pages)
        in_order = (x.unflatten(2, (pages, page_size)).transpose(1, 2).flatten(0, 1).contiguous() for x in (k, v))
        key_pages, value_pages = (x[order] for x in in_order)
        table = order.argsort().int().reshape(shape.batch, pages)
        return q, k, v, key_pages, value_pages, table, table.new_full((shape.batch,), shape.keys)

    def ours(q, k, v, key_pages, value_pages, table, lengths, **options):
        return tr.attention(q, key_pages, value_pages, page_table=table, lengths=lengths, **options)

    return Case(
        f"decoding from pages of {page_size} {shape}",
        inputs,
        ours,
        lambda q, k, v, *paged: tr.attention(q, k, v),
        "our own, unpaged",
        lambda q, k, v, *paged: reference(q, k, v),
        bytes_read=4 * shape.batch * shape.key_heads * shape.keys * shape.dim,
        noise=_NOISE,
        has_noise_by_row=True,
    )


def paged():
    return (paged_case(shape, page_size) for page_size in (16, 256) for shape in DECODING)


@tr.kernel
def window_with_cap(q, k, v):
    i, j = tr.arange(q.shape[-2])[:, None], tr.arange(k.shape[-2])
    s = CAP * tr.tanh(q @ k.T * (q.shape[-1] ** -0.5 / CAP))
    return tr.softmax(tr.where((j <= i) & (i - j < WINDOW), s, -math.inf)).astype(v.dtype) @ v


@tr.kernel
def prefix(q, k, v):
    i, j = tr.arange(q.shape[-2])[:, None], tr.arange(k.shape[-2])
    s = q @ k.T * q.shape[-1] ** -0.5
    return tr.softmax(tr.where((j <= i) | (j < PREFIX), s, -math.inf)).astype(v.dtype) @ v


@tr.kernel
def alibi(q, k, v):
    i, j, heads = tr.arange(q.shape[-2])[:, None], tr.arange(k.shape[-2]), q.shape[1]
    slopes = tr.exp2((tr.arange(heads)[:, None, None] + 1) * (-8 / heads))
    s = q @ k.T * q.shape[-1] ** -0.5 + slopes * (j - i)
    return tr.softmax(tr.where(j <= i, s, -math.inf)).astype(v.dtype) @ v


def capped(score, b, h, i, j):
    return CAP * torch.tanh(score / CAP)


def is_in_window(b, h, i, j):
    return (j <= i) & (i - j < WINDOW)


def is_earlier_or_in_prefix(b, h, i, j):
    return (j <= i) | (j < PREFIX)


def with_alibi(score, b, h, i, j):
    return score + torch.exp2((h + 1) * (-8 / HEADLINE.heads)) * (j - i)


@cache
def block_mask(mask_mod, keys, device):
    """Made by the first call, which is not timed."""
    return create_block_mask(mask_mod, None, None, keys, keys, device=device)


def variant_case(name, ours, score_mod, mask_mod):
    flex = torch.compile(flex_attention, dynamic=False, fullgraph=True)
    return Case(
        f"{name} {HEADLINE}",
        HEADLINE.inputs,
        ours,
        lambda q, k, v: flex(q, k, v, score_mod=score_mod, block_mask=block_mask(mask_mod, k.shape[2], k.device)),
        "FlexAttention",
        partial(reference, score_mod=score_mod, mask_mod=mask_mod),
        noise=_NOISE,
        has_noise_by_row=True,
        checks_peer=True,
    )


def variants():
    yield variant_case(f"window of {WINDOW}, soft cap", window_with_cap, capped, is_in_window)
    yield variant_case(f"prefix of {PREFIX}", prefix, None, is_earlier_or_in_prefix)
    yield variant_case("causal with ALiBi", alibi, with_alibi, is_earlier)
