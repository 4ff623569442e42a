"""Random transformers models of one layer."""

import torch
import transformers

_SIZES = {"hidden_size": 64, "intermediate_size": 32, "vocab_size": 64, "num_hidden_layers": 1}
_SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.1}
_LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16, "v_head_dim": 32}
_ROUTED = {"moe_intermediate_size": 32, "num_experts_per_tok": 2}
_KINDS = {
    "llama": {},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": _ROUTED | {"num_experts": 4},
    "deepseek_v3": _ROUTED
    | _LATENT
    | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 32},
}
TOKENS = torch.arange(3, 11)[None]


def tiny(kind, dtype=torch.float32, **changes):
    config = transformers.AutoConfig.for_model(kind, **_SIZES | _KINDS[kind] | changes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation="eager")
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):  # large enough for gpt-oss's limits to matter
            parameter.data.normal_(0, 5 if "gate_up" in name else 0.5)
    return model.eval()


def assert_same_state(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def quantized_weights(model):
    """Their values, by the names of the dense model's parameters."""
    keys = [key.removesuffix("_format").rpartition(".") for key in model.state_dict() if key.endswith("_format")]
    return {f"{owner}.{name}": getattr(model.get_submodule(owner), name).dequantize() for owner, _, name in keys}
