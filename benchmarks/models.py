"""Whole models under `torch.compile`, against Inductor.

`python -m benchmarks llama other-models` times their steps and prints the peak memory. `python -m benchmarks.models`
times the first call of each of the Llama's in a new process with empty caches.
"""

import copy
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import partial

import torch

from benchmarks.case import WrongResult, peak_bytes
from tileroller.pytorch import convert

# Llama 3 8B's widths
SIZES = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
SIZES |= {"num_hidden_layers": 4, "vocab_size": 32000, "max_position_embeddings": 8192}
KEYS, TOKENS = 2048, 4096
BACKENDS = {"ours": "tileroller", "peer": "inductor"}
_MOST_DISTANCE = 0.1  # from eager mode, over the norm. Its own gradients are up to 0.05 from those in f32
_MOST_WITH_EXPERTS = 0.3  # a rounding can send a token to other experts, on both sides


def causal_model(kind, attention="sdpa", **sizes):
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation=attention
        )
    model.loss_type = "ForCausalLM"  # or GPT-2 logs that it assumes so, which breaks the graph
    return model


llama = partial(causal_model, "llama", **SIZES)
# The widths of Qwen3 4B, Gemma 2 2B and GPT-2 medium. Only eager attention caps Gemma's scores.
_SMALL = {"num_hidden_layers": 2, "vocab_size": 32768}
qwen3 = partial(causal_model, "qwen3", hidden_size=2560, intermediate_size=9728, num_key_value_heads=8, **_SMALL)
gemma2 = partial(causal_model, "gemma2", "eager", sliding_window=1024, **_SMALL)
qwen3_moe = partial(causal_model, "qwen3_moe", num_experts=32, head_dim=128, **_SMALL)  # a quarter of 30B's experts
gpt2 = partial(causal_model, "gpt2", n_embd=1024, n_head=16, n_layer=2, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)


def _tokens(model, *shape):
    generator = torch.Generator(model.device).manual_seed(1)
    return torch.randint(model.config.vocab_size, shape, device=model.device, generator=generator)


def decode(model, compiled, batch):
    """Each step writes the last place of a full static cache."""
    import transformers

    config, tokens = model.config, _tokens(model, batch, 1)
    cache = transformers.StaticCache(config=config, max_cache_len=KEYS)
    cache.early_initialization(batch, config.num_key_value_heads, config.head_dim, torch.bfloat16, model.device)
    torch.manual_seed(2)
    for layer in cache.layers:
        layer.keys.normal_()
        layer.values.normal_()
        layer.cumulative_length.fill_(KEYS - 1)

    @torch.no_grad()
    @compiled
    def step():
        logits = model(tokens, past_key_values=cache).logits
        for layer in cache.layers:
            layer.cumulative_length.sub_(1)
        return (logits,)

    return step


def prefill(model, compiled):
    tokens = _tokens(model, 1, TOKENS)
    return torch.no_grad()(compiled(lambda: (model(tokens, use_cache=False).logits,)))


def training(model, compiled, shape=(1, TOKENS)):
    tokens = _tokens(model, *shape)
    loss = compiled(lambda: model(tokens, labels=tokens, use_cache=False).loss)
    return lambda: torch.autograd.grad(loss(), list(model.parameters()))


@dataclass
class ModelCase:
    """It stands in for a `Case`. The weights are far larger than any cache, so one set of inputs will do."""

    name: str
    step: object  # makes a function of no arguments, from a model and a way to compile
    format: str | None = None  # of our weights. The peer's stay bf16
    model: object = llama
    most_distance: float = _MOST_DISTANCE
    peer_name = "Inductor"
    traffic = None

    def inputs(self):
        return ()

    def sides(self, triton=None):
        return {side: self.compiled(side, model) for side, model in self._models().items()}

    def compiled(self, side, model):
        return self.step(model, partial(torch.compile, backend=BACKENDS[side], dynamic=False, fullgraph=True))

    def checked_candidates(self, triton=None):
        models, steps, peaks = self._models(), {}, {}
        for side, model in models.items():
            steps[side] = self.compiled(side, model)
            _check(side, steps[side](), self.step(model, lambda eager: eager)(), self.most_distance)
            peaks[side] = peak_bytes(steps[side])
        weights = {side: sum(x.nbytes for x in model.state_dict().values()) for side, model in models.items()}
        figures = (f"{side} {peaks[side] / 1e6:.1f} MB beside {weights[side] / 1e6:.0f} of weights" for side in peaks)
        print(f"  {self.name}, peak memory: {'; '.join(figures)}")
        return {side: [step] for side, step in steps.items()}

    def _models(self):
        torch.compiler.reset()  # or the cases would together pass its limit on recompiling
        ours = dense = self.model()
        if self.format:
            convert(ours := copy.deepcopy(dense), self.format)
        return {"ours": ours, "peer": dense}


def _check(side, results, references, most_distance):
    for number, (result, reference) in enumerate(zip(results, references, strict=True)):
        distance = float((result.float() - reference.float()).norm() / reference.float().norm())
        if not distance <= most_distance:
            raise WrongResult(f"{side}: result {number} differs from eager mode's by {distance:.3g} of its norm")


def cases():
    for batch in (1, 32):
        yield ModelCase(f"decode, batch {batch}, {KEYS} keys", partial(decode, batch=batch))
    yield ModelCase(f"prefill, {TOKENS} tokens", prefill)
    yield ModelCase(f"forward and backward, {TOKENS} tokens", training)


def other_cases():
    yield ModelCase(f"Qwen3, decode, batch 4, {KEYS} keys", partial(decode, batch=4), model=qwen3)
    for name, model in (("Qwen3", qwen3), ("Gemma 2", gemma2)):
        yield ModelCase(f"{name}, prefill, {TOKENS} tokens", prefill, model=model)
    for name, model, shape in (("Qwen3", qwen3, (2, 2048)), ("Gemma 2", gemma2, (2, 2048)), ("GPT-2", gpt2, (8, 1024))):
        what = f"{name}, forward and backward, {shape[0]}×{shape[1]} tokens"
        yield ModelCase(what, partial(training, shape=shape), model=model)
    with_experts = partial(ModelCase, model=qwen3_moe, most_distance=_MOST_WITH_EXPERTS)
    yield with_experts(f"Qwen3-MoE, prefill, {TOKENS} tokens", prefill)
    yield with_experts("Qwen3-MoE, forward and backward, 2×1024 tokens", partial(training, shape=(2, 1024)))


def quantized_cases():
    for format in ("int4", "mxfp4"):
        yield ModelCase(f"decode, batch 1, {format} weights", partial(decode, batch=1), format)


def _first_call_seconds(number, side):
    step = list(cases())[number].compiled(side, llama())
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _cold_seconds(number, side):
    with tempfile.TemporaryDirectory() as empty:
        caches = {
            name: f"{empty}/{name}" for name in ("TILEROLLER_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        }
        command = [sys.executable, "-m", "benchmarks.models", str(number), side]
        printed = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, text=True, check=True).stdout
    return float(printed.split()[-1])


def main():
    if len(sys.argv) == 3:
        print(_first_call_seconds(int(sys.argv[1]), sys.argv[2]))
        return
    for number, case in enumerate(cases()):
        ours, peer = (_cold_seconds(number, side) for side in BACKENDS)
        print(f"  compiling {case.name:42} {ours:6.1f} s  Inductor {peer:6.1f} s  {peer / ours:.2f}", flush=True)


if __name__ == "__main__":
    main()
