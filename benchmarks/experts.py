"""Grouped products, and whole layers of experts."""

from functools import lru_cache

import torch
from transformers import GptOssConfig, Qwen3MoeConfig
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

import tileroller as tr
from benchmarks.case import Case
from benchmarks.inputs import named, normal

# Experts, and rows × N × K
GROUPED = (8, 8192, 14336, 4096), (128, 32768, 1536, 2048), (32, 16384, 5760, 2880), (128, 512, 1536, 2048)
TOKENS = 1, 64, 4096


def _popularity(experts):
    """The busiest of many experts gets about three times the mean."""
    return (0.5 * torch.randn(experts, device="cuda")).exp()


def grouped():
    for experts, *shape in GROUPED:
        yield grouped_case(experts, *shape)


def grouped_case(experts, rows, n, k):
    def inputs():
        torch.manual_seed(rows)
        chosen = torch.multinomial(_popularity(experts), rows, replacement=True)
        return normal(rows, k), normal(experts, n, k).mT, chosen.bincount(minlength=experts).cumsum(0).int()

    def reference(a, b, ends):
        parts = a.tensor_split(ends[:-1].tolist())
        return torch.cat([part.float() @ matrix.float() for part, matrix in zip(parts, b, strict=True)])

    name = f"{experts} groups {named((rows, n, k))}"
    return Case(name, inputs, tr.grouped_matmul, torch._grouped_mm, "_grouped_mm", reference)


def _clamped_swiglu(h):
    gate, up = tr.minimum(h[..., ::2], 7.0), tr.clip(h[..., 1::2], -7.0, 7.0)
    return gate * tr.sigmoid(1.702 * gate) * (up + 1)


def _qwen(layer, *routed):
    return tr.moe(routed[0], layer.gate_up_proj, layer.down_proj, *routed[1:])


def _gpt_oss(layer, *routed):
    """transformers stores its matrices transposed."""
    biases = {"gate_up_bias": layer.gate_up_proj_bias, "down_bias": layer.down_proj_bias}
    matrices = layer.gate_up_proj.mT, layer.down_proj.mT
    return tr.moe(routed[0], *matrices, *routed[1:], activation=_clamped_swiglu, **biases)


MODELS = {
    "Qwen3-30B-A3B": (
        Qwen3MoeExperts,
        Qwen3MoeConfig,
        _qwen,
        {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8},
    ),
    "gpt-oss-20b": (
        GptOssExperts,
        GptOssConfig,
        _gpt_oss,
        {"hidden_size": 2880, "intermediate_size": 2880, "num_local_experts": 32, "num_experts_per_tok": 4},
    ),
}


def layers():
    for name in MODELS:
        for tokens in TOKENS:
            yield layer_case(name, tokens)


def layer_case(name, tokens):
    module, configuration, ours, sizes = MODELS[name]
    hidden, top = sizes["hidden_size"], sizes["num_experts_per_tok"]

    @lru_cache(maxsize=1)
    def layer(dtype=torch.bfloat16, implementation="grouped_mm"):
        torch.manual_seed(0)
        with torch.device("cuda"):
            made = module(configuration(**sizes, experts_implementation=implementation)).requires_grad_(False)
        for weight in made.parameters():
            weight.copy_(normal(*weight.shape) * hidden**-0.5)
        return made.to(dtype)

    def inputs():
        count = layer().gate_up_proj.shape[0]
        experts = torch.multinomial(_popularity(count).expand(tokens, count), top)
        return normal(tokens, hidden), experts, normal(tokens, top).softmax(-1)

    def reference(x, experts, weights):
        return layer.__wrapped__(torch.float32, "eager")(x.float(), experts, weights.float())

    @lru_cache(maxsize=1)
    def peer():
        return torch.compile(layer(), dynamic=False, fullgraph=True)

    return Case(
        f"{name}, {tokens} token{'s' * (tokens > 1)}",
        inputs,
        lambda *routed: ours(layer(), *routed),
        lambda *routed: peer()(*routed),
        "transformers, compiled",
        reference,
        bytes_read=min(tokens * top, 32) * 6 * hidden * 768,
        noise=0.03,  # three roundings to bf16 lie between the products
        error_over_peer=1.05,
        checks_peer=True,
    )
