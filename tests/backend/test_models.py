"""Models from transformers give what eager mode does, with no product, softmax or attention left to PyTorch."""

import functools

import pytest
import torch
from backend.support import GPU, Compiled, device_of, integers, normal, places

transformers = pytest.importorskip("transformers")

_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "initializer_range": 0.1}
_DECODER = _SIZES | {"vocab_size": 40, "num_key_value_heads": 1, "head_dim": 16}
_CAUSAL = "AutoModelForCausalLM"
KINDS = {
    "llama": (_CAUSAL, _DECODER),
    "qwen3": (_CAUSAL, _DECODER),
    "qwen3_moe": (_CAUSAL, _DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    "gemma2": (_CAUSAL, _DECODER | {"sliding_window": 4, "query_pre_attn_scalar": 16}),
    "gpt2": (_CAUSAL, _SIZES | {"vocab_size": 40, "bos_token_id": 0, "eos_token_id": 0}),
    "bert": ("AutoModelForMaskedLM", _SIZES | {"vocab_size": 40, "max_position_embeddings": 16}),
    "vit": ("AutoModelForImageClassification", _SIZES | {"image_size": 8, "patch_size": 4, "num_labels": 3}),
}
ROUTING = {"aten.sort", "aten.histc"}


def tiny(kind, place, dtype=torch.float32, **settings):
    """With two layers on the GPU. It has no dropout, though it may be trained."""
    auto, sizes = KINDS[kind]
    config = transformers.AutoConfig.for_model(kind, num_hidden_layers=2 if place == "cuda" else 1, **sizes)
    model = getattr(transformers, auto).from_config(config, dtype=dtype, **settings)
    if kind == "gpt2":
        model.loss_type = "ForCausalLM"  # or it logs a warning, which breaks the graph
    return model.to(device_of(place)).eval()


def batch(kind, place, dtype=torch.float32, length=7):
    if kind == "vit":
        return {"pixel_values": normal(place, 2, 3, 8, 8, dtype=dtype), "labels": integers(place, 0, 3, 2)}
    tokens, mask = integers(place, 0, 40, 2, length), integers(place, 1, 2, 2, length)
    mask[1, -2:] = 0
    return {"input_ids": tokens, "attention_mask": mask, "labels": tokens}


def outcome(function, model, inputs):
    result = function(**inputs)
    found = {"logits": result.logits, "loss": result.loss}
    if torch.is_grad_enabled():
        names, parameters = zip(*model.named_parameters(), strict=True)
        found |= zip(names, torch.autograd.grad(result.loss, parameters, materialize_grads=True), strict=True)
    return found


def check_model(kind, model, compiled, inputs, tolerance=1e-4):
    found, expected = (outcome(function, model, inputs) for function in (compiled, model))
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
    assert compiled.in_pytorch.keys() <= (ROUTING if kind == "qwen3_moe" else set()), compiled.in_pytorch


@pytest.mark.sampled(share=2 / 7)
@pytest.mark.parametrize("kind", KINDS)
@places("gfx942")
def test_inference(kind, place):
    model = tiny(kind, place)
    with torch.no_grad():
        check_model(kind, model, Compiled(model, place), batch(kind, place))


@pytest.mark.sampled(share=1 / 7)
@pytest.mark.parametrize("kind", KINDS)
@places("gfx950")
def test_training(kind, place):
    dtype = torch.bfloat16 if kind == "qwen3_moe" and place == "cuda" else torch.float32  # for `_grouped_mm`
    model = tiny(kind, place, dtype)
    if dtype is torch.bfloat16:
        for layer in model.model.layers:
            layer.mlp.gate.top_k = 4  # so that no rounding changes a token's experts
    check_model(kind, model, Compiled(model, place), batch(kind, place, dtype), 1e-4 if dtype.itemsize == 4 else 0.05)


@pytest.mark.sampled(share=0)
@pytest.mark.parametrize(("kind", "attention"), [("llama", "sdpa"), ("gemma2", "eager")])
@places("sm_90a")
def test_training_in_bf16_at_any_length(kind, attention, place):
    model = tiny(kind, place, torch.bfloat16, attn_implementation=attention)
    compiled = Compiled(model, place, dynamic=True)
    for length in (18, 21):
        found, expected = (outcome(x, model, batch_of(kind, place, length)) for x in (compiled, model))
        torch.testing.assert_close(found, expected, rtol=0.05, atol=0.05)
    assert [report.name for report in compiled.reports] == ["forward", "backward"]
    assert not {name for name, reason in compiled.in_pytorch.items() if "another device" not in reason}


def batch_of(kind, place, length):
    torch.manual_seed(length)
    return batch(kind, place, length=length)


@pytest.mark.parametrize("place", ["gfx942", GPU])
def test_decoding_with_a_static_cache(place):
    model, tokens = tiny("llama", place), integers(place, 0, 40, 1, 6)
    compiled, logits = Compiled(model, place), []
    caches = [transformers.StaticCache(config=model.config, max_cache_len=8) for _ in range(2)]
    with torch.no_grad():
        for function, cache in zip((compiled, model), caches, strict=True):
            model(tokens[:, :3], past_key_values=cache)
            logits.append([function(token[None].clone(), past_key_values=cache).logits for token in tokens.T[3:]])
    torch.testing.assert_close(*logits, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(*([(x.keys, x.values, x.cumulative_length) for x in each.layers] for each in caches))
    assert not compiled.in_pytorch and len(compiled.reports) == 1
    assert all(use.compiled.report.temporary_bytes < 8 * 16 * 4 for use in compiled.reports[0].kernels)


@pytest.mark.sampled(share=0)
@pytest.mark.parametrize("name", ["distilbert/distilgpt2"])
def test_a_pretrained_model_writes_the_same_text(name):
    """It downloads the model, and takes minutes."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    prompt = tokenizer("The capital of France is", return_tensors="pt")

    def text():
        return tokenizer.decode(model.generate(**prompt, max_new_tokens=3, do_sample=False)[0])

    expected = text()
    model.half()  # which the interpreter multiplies far faster
    compiled = Compiled(model.forward, "sm_90a")
    model.forward = functools.wraps(model.forward)(lambda *args, **kwargs: compiled(*args, **kwargs))
    assert text() == expected and len(expected.split()) > 6
    assert not compiled.in_pytorch
