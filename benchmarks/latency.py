"""What a call costs the host: when it is warm, has new sizes, has its kernel on disk, or has to be compiled.

`python -m benchmarks.latency` prints the first two, for kernels and for converted layers.
"""

import json
import os
import random
import subprocess
import sys
import time
from copy import deepcopy
from functools import partial
from importlib import import_module
from itertools import cycle, islice
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

import tileroller as tr

_CALLS, _ROUNDS = 200, 25  # so few calls never fill the GPU's queue
_SHAPES = [(4096, 4096, 4096), (16, 8192, 8192), (1024, 6144, 4096), (128, 4096, 14336), (1024, 1024, 1024)]
_WIDTH, _STEPS = 2048, 100
_DEVICE = "cuda"
# cuDNN's attention builds a plan for each new length, which would flatter us and take long.
_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Figure(NamedTuple):
    what: str
    ours: str
    peer_name: str = ""
    peer: str = ""

    def __str__(self):
        return f"{self.what:52} {self.ours:>14}  {self.peer_name} {self.peer}"


def normal(*shape):
    return torch.randn(shape, device=_DEVICE, dtype=torch.bfloat16)


def operands(m, n, k):
    a, b = (normal(rows, k) for rows in (m, n))
    return a, b.T


def warm_microseconds(sides):
    """Each side is a list of calls that take turns, so that no address stays as it was."""
    samples = [(list(islice(cycle(calls), _CALLS)), []) for calls in sides]
    for _ in range(_ROUNDS):
        for calls, times in samples:
            torch.cuda.synchronize()
            start = time.perf_counter()
            for function, arguments in calls:
                function(*arguments)
            times.append((time.perf_counter() - start) / _CALLS * 1e6)
    return [median(times) for _, times in samples]


def microseconds(function, *arguments):
    """Until it returns, with the GPU idle at the start."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    function(*arguments)
    return (time.perf_counter() - start) * 1e6


def on_new_sizes(what, ours, peer, peer_name, arguments, sizes):
    """Every seventh size goes first and is not timed, so that the kernels are compiled and the allocator has room."""
    seen = sizes[::-7]
    unseen = random.Random(0).sample(sorted(set(sizes) - set(seen)), 200)
    times = [[microseconds(side, *arguments(size)) for side in (ours, peer)] for size in (*seen, *unseen)]
    own, other = (quantiles(side, n=10) for side in zip(*times[len(seen) :], strict=True))
    yield Figure(what, f"{own[4]:.0f} µs", peer_name, f"{other[4]:.0f} µs")
    yield Figure("the same, for nine in ten", f"{own[8]:.0f} µs", peer_name, f"{other[8]:.0f} µs")


@tr.kernel
def rms_norm(x, gain):
    return x * tr.rsqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain


def kernels():
    pairs = [operands(128, 128, 128) for _ in range(4)]
    ours, peer = warm_microseconds([[(function, pair) for pair in pairs] for function in (tr.matmul, torch.mm)])
    yield Figure("a warm `tr.matmul(a, b)`", f"{ours:.1f} µs", "`torch.mm`", f"{peer:.1f} µs")

    (x, w), gain, rows = operands(512, _WIDTH, _WIDTH), normal(_WIDTH), range(2, 513)
    yield from on_new_sizes("`tr.matmul` with a new M", tr.matmul, torch.mm, "`torch.mm`", lambda m: (x[:m], w), rows)

    def their_norm(x, gain):
        return functional.rms_norm(x, gain.shape, gain, 1e-6)

    what = "an RMSNorm as a `tr.kernel`, with a new M"
    yield from on_new_sizes(what, rms_norm, their_norm, "PyTorch's", lambda m: (x[:m], gain), rows)

    q, k, v = normal(4, 32, 1, 128), normal(4, 8, 1024, 128), normal(4, 8, 1024, 128)
    their_attention = partial(functional.scaled_dot_product_attention, enable_gqa=True)
    what = "`tr.attention` for one token, with a new length"
    yield from on_new_sizes(
        what, tr.attention, their_attention, "PyTorch's", lambda n: (q, k[:, :, :n], v[:, :, :n]), range(256, 1025)
    )


def converted(dense):
    from tileroller.pytorch import convert

    convert(model := deepcopy(dense), "mxfp4")
    return model


def layers():
    """They are wider than the products above, whose sizes cuBLAS remembers."""
    own = {"bias": False, "device": _DEVICE, "dtype": torch.bfloat16}
    dense = torch.nn.ModuleList(torch.nn.Linear(_WIDTH, 2 * _WIDTH, **own) for _ in range(4))
    quantized, tokens, x = converted(dense), [normal(1, 1, _WIDTH) for _ in dense], normal(1, 256, _WIDTH)
    sides = [[(layer, [token]) for layer, token in zip(side, tokens, strict=True)] for side in (quantized, dense)]
    ours, peer = warm_microseconds(sides)
    yield Figure("a warm converted layer", f"{ours:.1f} µs", "`nn.Linear`", f"{peer:.1f} µs")
    what = "a converted layer with a new M"
    yield from on_new_sizes(what, quantized[0], dense[0], "`nn.Linear`", lambda m: [x[:, :m]], range(2, 257))


def decoding():
    """The layers of a model of 1.7 billion weights, but fewer. The host is the limit for both."""
    import transformers

    sizes = {"hidden_size": _WIDTH, "intermediate_size": 3 * _WIDTH, "num_hidden_layers": 8, "vocab_size": 1024}
    config = transformers.AutoConfig.for_model("llama", **sizes, num_attention_heads=16, num_key_value_heads=8)
    with torch.device(_DEVICE):
        dense = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    token = torch.ones((1, 1), dtype=torch.long, device=_DEVICE)

    def stepper(model):
        return partial(model, token, past_key_values=model(token, use_cache=True).past_key_values, use_cache=True)

    steps = [stepper(converted(dense)), stepper(dense)]
    times = [{step: microseconds(step) for step in random.sample(steps, 2)} for _ in range(_STEPS)]
    ours, peer = (median(each[step] for each in times) / 1e3 for step in steps)
    yield Figure("an eager step of a converted model of 8 layers", f"{ours:.2f} ms", "the dense one", f"{peer:.2f} ms")


def eager_figures():
    with torch.no_grad(), sdpa_kernel(_BACKENDS):
        for part in (kernels, layers, decoding):
            yield from part()


def first_calls():
    """Milliseconds to import the driver's bindings, as a process's first call would, and for a call on each shape."""
    start = time.perf_counter()
    import_module("tileroller.runtime.hip" if torch.version.hip else "tileroller.runtime.cuda")
    times = [(time.perf_counter() - start) * 1e3]
    for shape in _SHAPES:
        a, b = operands(*shape)
        torch.cuda.synchronize()
        start = time.perf_counter()
        tr.matmul(a, b)
        times.append((time.perf_counter() - start) * 1e3)
    return times


def _in_new_process(cache):
    environment = os.environ | {"TILEROLLER_CACHE": cache}
    return json.loads(subprocess.check_output([sys.executable, "-m", __name__, "--first-calls"], env=environment))


def measure():
    figures = list(eager_figures())
    with TemporaryDirectory() as cache:
        for what in ("a first call, which compiles", "a first call, with its kernel in the disk cache"):
            importing, first, *others = _in_new_process(cache)
            figures.append(Figure(what, f"{min(others):.0f} to {max(others):.0f} ms"))
            figures.append(Figure("the same, as the first in a process", f"{first:.0f} ms"))
    return [*figures, Figure("importing the driver's bindings, which that one adds", f"{importing:.0f} ms")]


if __name__ == "__main__":
    if "--first-calls" in sys.argv:
        print(json.dumps(first_calls()))
    elif not torch.cuda.is_available():
        sys.exit("the benchmarks need a GPU")
    else:
        for figure in eager_figures():
            print(figure, flush=True)
