"""`scaled_dot_product_attention`, and attention that a model spells out."""

import math
from functools import partial

import pytest
import torch
from backend.support import Compiled, check, device_of, normal, places
from torch.nn.functional import scaled_dot_product_attention as attention

from tileroller.pytorch.backend import support


def qkv(place, queries=9, keys=12, key_heads=2, dtype=torch.float32, grad=True):
    shapes = (queries, 2), (keys, key_heads), (keys, key_heads)
    return [normal(place, 1, *shape, 16, dtype=dtype, grad=grad).detach().requires_grad_(grad) for shape in shapes]


def heads_first(function):
    return lambda q, k, v, *others: function(*(x.transpose(1, 2) for x in (q, k, v)), *others)


def windowed(q, k, v):
    """As a model builds its mask and repeats its keys."""
    distance = torch.arange(q.shape[2], device=q.device)[:, None] - torch.arange(k.shape[2], device=q.device)
    k, v = (x[:, :, None].expand(-1, -1, 2, -1, -1).flatten(1, 2) for x in (k, v))
    return attention(q, k, v, (distance >= 0) & (distance < 50)).transpose(1, 2).flatten(2)


def spelled_out(q, k, v):
    return (torch.tanh(q @ k.mT / 4).softmax(-1)) @ v


def case(name, place):
    if name == "causal":
        return partial(attention, is_causal=True, enable_gqa=True, scale=0.3), qkv(place, key_heads=1)
    if name == "mask":
        mask = normal(place, 9, 12) > 0
        mask[3] = False
        return attention, [*qkv(place), mask]
    if name == "bias":
        return attention, [*qkv(place), normal(place, 2, 1, 12, grad=True)]
    return spelled_out, qkv(place, 40, 48)


@pytest.mark.sampled(share=1 / 8)
@pytest.mark.parametrize("name", ["causal", "mask", "bias", "spelled out"])
@places("gfx942", "sm_90a")
def test_results_and_gradients(name, place):
    function, arguments = case(name, place)
    check(heads_first(function), place, *arguments)


@pytest.mark.parametrize("name", ["mask", "bias"])
def test_the_operators_also_run_in_pytorch(name, monkeypatch):
    monkeypatch.setattr(support, "rule_of", lambda node: None)
    function, arguments = case(name, "cpu")
    compiled = Compiled(heads_first(function), "gfx942")
    compiled(*arguments).sum().backward()
    assert {"tileroller.attention", "tileroller.attention_backward"} <= compiled.in_pytorch.keys()
    check(heads_first(function), "gfx942", *arguments, compiled=compiled, in_pytorch=compiled.in_pytorch)


@places("gfx942")
def test_no_mask_or_repeated_key_is_stored_in_either_direction(place):
    length, saved = 96, []
    arguments = qkv(place, length, length, key_heads=1, dtype=torch.float16)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x, lambda x: x):
        compiled = Compiled(heads_first(windowed), place)
        compiled(*arguments)
    q, k, v = (x.numel() for x in arguments)
    assert sum(saved) == 2 * q + k + v + 2 * length  # the operands, the result and a number for each row
    check(heads_first(windowed), place, *arguments, compiled=compiled, tolerance=5e-3)
    assert compiled.launches[0] == 1
    kernels = [use.compiled for report in compiled.reports for use in report.kernels]
    stored = [store.memory.shape for kernel in kernels for store in kernel.program.stores]
    assert all(math.prod(map(int, shape)) < length * length for shape in stored)
    assert all(kernel.report.temporary_bytes < 2 * length * length for kernel in kernels)


@pytest.mark.sampled(share=0)
@pytest.mark.parametrize("rate", [0.25, 0.5])
@places("gfx942")
def test_dropout_is_the_same_in_both_directions(rate, place):
    """With an identity for `v`, the result is the weights themselves."""
    q, k, _ = (x.detach().transpose(1, 2).requires_grad_() for x in qkv(place, 16, 16))
    v = torch.eye(16, device=device_of(place)).repeat(1, 2, 1, 1).requires_grad_()
    gradient = normal(place, 1, 2, 16, 16)
    found = Compiled(lambda *all: attention(*all, dropout_p=rate), place)(q, k, v)
    expected = (q @ k.mT / 4).softmax(-1) * (found != 0) / (1 - rate) @ v
    assert abs((found == 0).float().mean() - rate) < 0.1
    torch.testing.assert_close(*([y, *torch.autograd.grad(y, (q, k, v), gradient)] for y in (found, expected)))
