"""Convert a Hugging Face language model to quantised weights, and report its memory, speed and change in logits.

It needs a GPU, PyTorch and transformers.
"""

import argparse
import statistics
import time
from itertools import chain

import torch
import transformers

import tileroller as tr
from tileroller.pytorch import convert

TEXT = (
    "A graphics processor multiplies matrices by cutting them into tiles. Each tile is copied from main memory into a "
    "small, fast memory, where many threads use it again and again. When a language model writes one word at a time, "
    "there is little to use again, and most of the time goes into reading the weights. Storing each weight in four or "
    "six bits instead of sixteen makes the model smaller, and it can make it faster too. The price is a small error in "
    "every number that the model computes, so it is wise to measure how much its answers change."
)
SMOLLM2 = {  # hidden size, intermediate size, layers, heads, heads of keys and values
    "135M": (576, 1536, 30, 9, 3),
    "1.7B": (2048, 8192, 24, 32, 32),
}
TOKEN_COUNTS = (1, 512)


def trained(name):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
        tokens = transformers.AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    except OSError as error:
        raise SystemExit(f"cannot load {name}: {error}\nWithout the hub, use --random-weights 135M") from None
    return model.cuda(), tokens.cuda(), f"{name}, with its trained weights"


def untrained(size):
    names = "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"
    sizes = dict(zip(names, SMOLLM2[size], strict=True))
    config = transformers.LlamaConfig(vocab_size=49152, tie_word_embeddings=True, **sizes)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(config.vocab_size, (1, 128))
    return model, tokens, f"SmolLM2-{size}'s architecture, with random weights and tokens"


def milliseconds(run):
    times = []
    for _ in range(20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def speed(model, count):
    """Of one forward pass. Replayed as a graph it leaves out the host's time, which dominates a small model."""
    tokens = torch.randint(model.config.vocab_size, (1, count), device="cuda")
    mask = torch.ones(1, 1, count, count, dtype=torch.bool, device="cuda").tril()  # making it would wait for the GPU

    def forward():
        model(tokens, attention_mask=mask, use_cache=False)

    eager = milliseconds(forward)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        forward()
    label = "1 token" if count == 1 else f"{count} tokens"
    return {f"{label}, eager (ms)": eager, f"{label}, graph (ms)": milliseconds(graph.replay)}


def measure(model):
    figures = {"weights (MB)": sum(tensor.nbytes for tensor in chain(model.parameters(), model.buffers())) / 1e6}
    for count in TOKEN_COUNTS:
        figures |= speed(model, count)
    return figures


def change(before, after):
    before, after = before[0].float(), after[0].float()
    divergence = torch.nn.functional.kl_div(
        after.log_softmax(-1), before.log_softmax(-1), log_target=True, reduction="batchmean"
    )
    return (
        f"logits over {len(before)} tokens: relative RMS change {(after - before).norm() / before.norm():.3f}, "
        f"KL divergence {divergence:.4f}, "
        f"same likeliest token {(after.argmax(-1) == before.argmax(-1)).float().mean():.0%}"
    )


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the hub, or a folder")
    source.add_argument("--random-weights", type=str.upper, choices=SMOLLM2, help="download nothing")
    parser.add_argument("--format", default="mxfp4", help="such as mxfp4, nvfp4, int4, int8 or e4m3")
    parser.add_argument("--block", type=int, help="how many weights share a scale, for the integer and fp8 formats")
    given = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this example needs a GPU")

    model, tokens, title = untrained(given.random_weights) if given.random_weights else trained(given.model)
    logits, dense = model.eval()(tokens).logits, measure(model)
    try:
        layers = convert(model, given.format, block=given.block)
    except tr.Error as error:
        raise SystemExit(error) from None

    print(f"{title}, on {torch.cuda.get_device_name()}")
    print(f"{len(layers)} layers converted\n\n{'':24}{'bf16':>12}{given.format:>12}")
    for name, figure in measure(model).items():
        print(f"{name:24}{dense[name]:12.2f}{figure:12.2f}")
    print(f"\n{change(logits, model(tokens).logits)}")


if __name__ == "__main__":
    main()
