"""Plain products against the vendor's library. Shapes are M×N×K."""

import random
from dataclasses import replace
from functools import partial
from itertools import cycle, product

import torch

import tileroller as tr
from benchmarks import triton_peer
from benchmarks.case import Case
from benchmarks.inputs import named, normal
from benchmarks.quantized import LLAMA_70B

BLAS = "hipBLAS" if torch.version.hip else "cuBLAS"
TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64}

# N and K of the fused QKV, output, gate (or up) and down projections
LLAMA_8B = ((6144, 4096), (4096, 4096), (14336, 4096), (4096, 14336))
CUBES = [(size,) * 3 for size in (1024, 2048, 4096, 8192)]
DENSE = [
    *CUBES,
    *((m, n, k) for m in (16, 128, 1024, 4096) for n, k in LLAMA_8B + LLAMA_70B if (m, n, k) not in CUBES),
    (2176, 2176, 8192),
    (256, 256, 65536),
    (64, 512, 512, 512),
]
# The hidden, intermediate and fused QKV widths of other models
MODELS = {
    "BERT large": (1024, 4096, 3072),
    "ViT huge": (1280, 5120, 3840),
    "GPT-2 XL": (1600, 6400, 4800),
    "Qwen3 1.7B": (2048, 6144, 4096),
    "Gemma 2 2B": (2304, 9216, 4096),
    "Qwen3 4B": (2560, 9728, 6144),
    "gpt-oss": (2880, 2880, 5120),
    "Llama 3.2 3B": (3072, 8192, 5120),
    "Qwen2.5 7B": (3584, 18944, 4608),
    "Llama 2 7B": (4096, 11008, 12288),
    "Falcon 7B": (4544, 18176, 4672),
    "Qwen2.5 14B": (5120, 13824, 7168),
    "Phi-3 medium": (5120, 17920, 7680),
    "Llama 33B": (6656, 17920, 19968),
    "Yi 34B": (7168, 20480, 9216),
}
# The cost model is not fitted to these pairs of N and K.
HELD_OUT = sorted({pair for h, i, qkv in MODELS.values() for pair in ((qkv, h), (h, h), (i, h), (h, i))})
AWKWARD = [((2304, 2048, 7168), "NT"), ((1280, 1280, 2560), "NT"), ((200, 6656, 6656), "TT"), ((384, 512, 40960), "NT")]
UNALIGNED = [
    ((4095, 4097, 4093), "NT"),
    ((4096, 50257, 768), "NT"),
    ((1000, 1001, 1003), "NT"),
    ((4096, 768, 50257), "NN"),  # the gradients of the second
    ((50257, 768, 4096), "TN"),
    ((2048, 30522, 1024), "NN"),
    ((8192, 2730, 1024), "NT"),  # a gated layer of 8/3 its width
    ((8192, 1024, 2730), "NT"),
    ((1023, 4096, 4096), "TN"),
    ((777, 3001, 2500), "TT"),
    ((16, 32001, 4096), "NT"),
    ((128, 4096, 4099), "NT"),
]
SMALL = [(m, n, k) for m in (16, 128) for n, k in LLAMA_8B] + CUBES[:2]
# For each of a and b: N if it is row-major, T if it is the transpose of such an array. A linear layer is NT.
FORMS = list(product(("bf16", "f16"), ("NT", "NN", "TN", "TT")))


def dense_case(shape, dtype="bf16", layout="NT"):
    *batch, m, n, k = shape

    def matrix(rows, columns, order):
        made = partial(normal, *batch, dtype=TYPES[dtype])
        return made(rows, columns) if order == "N" else made(columns, rows).mT

    precise = torch.float32 if dtype in ("bf16", "f16") else torch.float64
    return Case(
        f"{dtype} {layout} {named(shape)}",
        lambda: (matrix(m, k, layout[0]), matrix(k, n, layout[1])),
        tr.matmul,
        torch.matmul,
        BLAS,
        lambda a, b: a.to(precise) @ b.to(precise),
        noise={"f32": 1e-4, "f64": 1e-12}.get(dtype, 1e-3),
        has_triton=precise is torch.float32,
    )


def suite():
    """Each shape as a bf16 linear layer, and again in one of the other seven forms, which take turns."""
    for shape, form in zip(DENSE, cycle(FORMS[1:]), strict=False):
        yield dense_case(shape)
        yield dense_case(shape, *form)


def in_every_form():
    """Without Triton, whose tuning would take most of the time."""
    return (replace(dense_case(shape, *form), has_triton=False) for shape in DENSE for form in FORMS)


def drawn(seed, count=120):
    """Half of the M are even over 1 to 8192, and half over their logarithms."""
    draw = random.Random(seed)
    for number, form in zip(range(count), cycle(FORMS[:4]), strict=False):
        m = draw.randint(1, 8192) if number // 4 % 2 else round(8192 ** draw.random())
        yield replace(dense_case((m, *draw.choice(HELD_OUT)), *form), has_triton=False)


def awkward():
    return (replace(dense_case(shape, "bf16", layout), has_triton=False) for shape, layout in AWKWARD)


def behind_another():
    """Each product follows one of PyTorch's kernels, which lets none start early. That one is in both times."""

    def after_a_kernel(multiply, a, b, counter):
        counter.add_(1)
        return multiply(a, b)

    for case in map(dense_case, SMALL):
        yield replace(
            case,
            inputs=lambda case=case: (*case.inputs(), normal(1)),
            ours=partial(after_a_kernel, case.ours),
            peer=partial(after_a_kernel, case.peer),
            reference=lambda a, b, counter: a.float() @ b.float(),
            has_triton=False,
        )


def mma_sync():
    """Ampere's code, which later NVIDIA GPUs run too."""
    for shape, layout in () if torch.version.hip else product([*CUBES[2:], (2048, 14336, 4096)], ("NT", "NN")):
        yield replace(
            dense_case(shape, "bf16", layout),
            ours=partial(tr.matmul, target="sm_80"),
            peer=triton_peer.matmul_by_mma_sync,
            peer_name="Triton by mma.sync",
            has_triton=False,
        )


def unaligned():
    return (replace(dense_case(shape, "bf16", layout), has_triton=False) for shape, layout in UNALIGNED)


def wide():
    return (dense_case(CUBES[2], dtype) for dtype in ("f32", "f64"))
