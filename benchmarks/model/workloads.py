"""The products that the model is fitted to: each is a kind of kernel, with sizes that are drawn at random."""

import random
from functools import cached_property, partial
from typing import NamedTuple

import torch

import tileroller as tr
from benchmarks import groups, projections
from benchmarks.convolutions import convolve
from benchmarks.dense import HELD_OUT
from tileroller.api.kernel import signature_of
from tileroller.plan.choosing.candidates import traits_of
from tileroller.plan.choosing.model import Sizes
from tileroller.targets import find_target

TARGET = find_target("sm_90a")
LAYOUTS = ("NT", "NN", "TN", "TT")
_MOST_MULTIPLIES = 2**38  # larger products teach little more, and take long to time
product, gather_project = tr.kernel(lambda a, b: a @ b), tr.kernel(projections.gather_project)


@tr.kernel
def with_residual(x, w, residual):
    return x @ w.T + residual


@tr.kernel
def gated(x, w, gate):
    up = x @ w.T
    return up, tr.silu(gate) * up


@tr.kernel
def gate_gradients(given, w, gate, up):
    return tr.vjp(lambda gate, up: tr.silu(gate) * up, gate, up)[1](given @ w)


class Arrays(NamedTuple):
    device: str

    def __call__(self, *shape, dtype=torch.bfloat16):
        if self.device == "meta":
            return torch.empty(shape, dtype=dtype, device="meta")
        return torch.randn(shape, dtype=torch.bfloat16, device=self.device).to(dtype)

    def whole(self, low, high, *shape, dtype=torch.uint8):
        return torch.randint(low, high, shape, dtype=dtype, device=self.device)


def dense(layout, new, m, n, k):
    return product, new(m, k) if layout[0] == "N" else new(k, m).T, new(k, n) if layout[1] == "N" else new(n, k).T


def batched(new, m, n, k):
    return product, new(24, m // 4 + 1, k // 8), new(24, n // 8, k // 8).mT


def fp8(new, m, n, k):
    scale = new(dtype=torch.float32)
    return groups.scaled_product, new(m, k, dtype=groups.FP8), new(n, k, dtype=groups.FP8).T, scale, scale


def fp8_blocks(new, m, n, k):
    of_a, of_b = new(k // 128, m, dtype=torch.float32).T, new(n // 128, k // 128, dtype=torch.float32)
    a = tr.Quantized(new(m, k, dtype=groups.FP8), of_a, "e4m3", block=128)
    return product, a, tr.Quantized(new(n, k, dtype=groups.FP8), of_b, "e4m3", block=(128, 128)).T


def four_bits(format, layout, new, m, n, k):
    scales, block = (new(n, k // 128), 128) if format == "int4" else (new.whole(120, 127, n, k // 32), None)
    return product, new(m, k), tr.Quantized(new.whole(0, 256, n, k // 2), scales, format, block=block, layout=layout).T


def convolution(new, m, n, k):
    side, channels, kernels = (14, 28, 56)[m % 3], 64 << k // 128 % 4, 64 << n // 128 % 4
    return convolve, new(m % 61 + 4, side, side, channels), new(kernels, 3, 3, channels)


# With how often each is drawn, and its most rows.
KINDS = {
    **{layout: (partial(dense, layout), 16, 8192) for layout in LAYOUTS},
    "batched": (batched, 2, 8192),
    "ragged": (lambda new, m, n, k: dense("NT", new, m, n + 1, k), 1, 8192),
    "fp8": (fp8, 4, 8192),
    "fp8 blocks": (fp8_blocks, 2, 8192),
    "layer": (lambda new, m, n, k: (groups.layer, new(m, k), new(n, k), new(n), new(m, n), 7), 3, 8192),
    "swiglu": (lambda new, m, n, k: (groups.swiglu, new(m, k), new(n, k), new(n, k)), 2, 8192),
    "residual": (lambda new, m, n, k: (with_residual, new(m, k), new(n, k), new(m, n)), 2, 8192),
    "gate": (lambda new, m, n, k: (gated, new(m, k), new(n, k), new(m, n)), 2, 8192),
    "gate's gradient": (lambda new, m, n, k: (gate_gradients, new(m, k), new(k, n), new(m, n), new(m, n)), 2, 8192),
    "to fp8": (lambda new, m, n, k: (groups.to_fp8, new(m, k), new(n, k), new(dtype=torch.float32)), 1, 8192),
    "norm": (lambda new, m, n, k: (projections.norm_project, new(m, k), new(k), new(n, k)), 2, 8192),
    "gather": (
        lambda new, m, n, k: (gather_project, new(m, k), new.whole(0, m, m, dtype=torch.int64), new(n, k)),
        2,
        8192,
    ),
    "convolution": (convolution, 1, 8192),
    "mxfp4": (partial(four_bits, "mxfp4", "checkpoint"), 7, 1024),
    "mxfp4 re-laid out": (partial(four_bits, "mxfp4", "lane_words.1"), 3, 256),
    "int4 re-laid out": (partial(four_bits, "int4", "lane_words.1"), 2, 256),
}


class Workload:
    def __init__(self, kind, m, n, k):
        self.name, self._make = (kind, m, n, k), partial(KINDS[kind][0], m=m, n=n, k=k)

    def call(self, device):
        """The kernel, and then its arguments."""
        return self._make(Arrays(device))

    @cached_property
    def launch(self):
        kernel, *arguments = self.call("meta")
        return signature_of(kernel, arguments, {}).launches().main

    @cached_property
    def traits(self):
        return traits_of(self.launch.problem, TARGET, tr.Schedule())

    @property
    def sizes(self):
        nest, sizes = self.launch.problem.nest, self.launch.sizes
        main, batch = nest.products[0], torch.Size(sizes[axis] for axis in nest.axes[:-2]).numel()
        return Sizes(sizes["m"], sizes[main.b.axis], sizes[main.depth], batch)


def drawn(seed):
    """Without end. They have none of the pairs of N and K that the benchmarks hold the model to."""
    draw = random.Random(seed)

    def width(least, most):
        step = draw.choice((128, 256, 512, 1024))
        return max(round(least * (most / least) ** draw.random() / step), 1) * step

    while True:
        (kind,) = draw.choices(list(KINDS), [weight for _, weight, _ in KINDS.values()])
        most = KINDS[kind][2]
        m = draw.choice([most * draw.random(), 8 * (most / 8) ** draw.random(), 64 * (most / 64) ** draw.random()])
        m = 2 ** round(m).bit_length() // 2 if draw.random() < 0.25 else int(m)
        m = -(-max(m, 1) // 8) * 8 if kind in ("TN", "TT") else max(m, 2)  # or else `a` would be copied first
        n, k = width(1024, 32768), width(768, 32768)
        if kind in LAYOUTS:
            n, k = (size + 64 * (draw.random() < 0.12) for size in (n, k))
        if draw.random() < 0.04:
            n, k = width(128, 1024), width(4096, 65536)
        if m * n * k <= _MOST_MULTIPLIES and n * k <= 2**28 and (n, k) not in HELD_OUT:
            yield Workload(kind, m, n, k)
