"""What is compared with what. Shapes are M×N×K, and schedules are the default ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, product
from typing import NamedTuple

import torch
from torch.nn import functional

import tileroller as tr
from benchmarks import attention, convolutions, experts, projections, quantized, reductions, triton_peer
from benchmarks.case import Case
from benchmarks.inputs import named, normal, weights
from benchmarks.quantized import LLAMA_70B

BLAS = "hipBLAS" if torch.version.hip else "cuBLAS"
IS_FNUZ = torch.version.hip and torch.cuda.get_device_properties().gcnArchName.startswith("gfx942")
FP8 = torch.float8_e4m3fnuz if IS_FNUZ else torch.float8_e4m3fn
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
# Projections of other models. The cost model was not fitted to these, and must not be.
UNSEEN = ((20480, 7168), (7168, 20480), (16384, 4096), (4096, 16384), (9728, 2560), (2560, 9728))
UNSEEN += ((6656, 6656), (17920, 6656), (8960, 1536), (1536, 8960))
FUSED = [(4096, 4096, 4096), (8192, 4096, 1024)]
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


def dense():
    """Each shape as a bf16 linear layer, and again in one of the other seven forms, which take turns."""
    for shape, form in zip(DENSE, cycle(FORMS[1:]), strict=False):
        yield dense_case(shape)
        yield dense_case(shape, *form)


def dense_in_every_form():
    """Without Triton, whose tuning would take most of the time."""
    return (replace(dense_case(shape, *form), has_triton=False) for shape in DENSE for form in FORMS)


def unseen(rows):
    """The four layouts take turns."""
    for (i, m), (j, (n, k)) in product(enumerate(rows), enumerate(UNSEEN)):
        yield replace(dense_case((m, n, k), *FORMS[(i + j) % 4]), has_triton=False)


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
    for shape in ((4095, 4097, 4093), (4096, 50257, 768), (1000, 1001, 1003)):
        yield dense_case(shape)


def wide():
    return (dense_case(CUBES[2], dtype) for dtype in ("f32", "f64"))


@tr.kernel
def layer(x, w, bias, residual, seed):
    return tr.dropout(tr.gelu(x @ w.T + bias), 0.1, seed) + residual


def torch_layer(x, w, bias, residual, seed):
    return functional.dropout(functional.gelu(functional.linear(x, w, bias)), 0.1) + residual


def layer_reference(x, w, bias, residual, seed):
    kept = torch.from_numpy(tr.random_words(residual.shape, seed) >= int(0.1 * 2**32)).cuda()
    return functional.gelu(x.float() @ w.float().T + bias) * kept / 0.9 + residual


@tr.kernel
def swiglu(x, gate, up):
    return tr.silu(x @ gate.T) * (x @ up.T)


def torch_swiglu(x, gate, up):
    return functional.silu(x @ gate.T) * (x @ up.T)


@tr.kernel
def to_fp8(x, w, scale):
    return (x @ w.T * scale).astype(FP8)


def torch_to_fp8(x, w, scale):
    return (x @ w.T * scale).to(FP8)


def fused():
    for shape in FUSED:
        yield from fused_cases(*shape)


def fused_cases(m, n, k):
    def case(name, others, ours, peer, reference):
        compiled = torch.compile(peer, dynamic=False)
        inputs = lambda: (normal(m, k), weights(n, k), *others())  # noqa: E731
        return Case(f"{name} {m}×{n}×{k}", inputs, ours, compiled, "torch.compile", reference)

    return (
        case(
            "bias + gelu + dropout + residual",
            lambda: (normal(n), normal(m, n), 7),
            layer,
            torch_layer,
            layer_reference,
        ),
        case(
            "SwiGLU",
            lambda: (weights(n, k),),
            swiglu,
            torch_swiglu,
            lambda *all: torch_swiglu(*(x.float() for x in all)),
        ),
        case(
            "scale and convert to fp8",
            lambda: (torch.tensor(16.0, device="cuda"),),
            to_fp8,
            torch_to_fp8,
            lambda x, w, scale: x.float() @ w.float().T * scale,
        ),
    )


@tr.kernel
def scaled_product(a, b, scale_a, scale_b):
    return a @ b * (scale_a * scale_b)


def fp8_case(m, n, k, *, fast=False):
    def inputs():
        a, b = (normal(rows, k, dtype=FP8) for rows in (m, n))
        return a, b.T, torch.tensor(0.5, device="cuda"), torch.tensor(0.25, device="cuda")

    return Case(
        f"fp8{', fast accumulation' * fast} {m}×{n}×{k}",
        inputs,
        partial(scaled_product, schedule=tr.Schedule(accumulation="fast") if fast else None),
        partial(torch._scaled_mm, out_dtype=torch.bfloat16, use_fast_accum=fast),
        "_scaled_mm",
        lambda a, b, scale_a, scale_b: a.float() @ b.float() * scale_a * scale_b,
        noise=0.1 if fast else 0.005,
    )


def fp8():
    return (fp8_case(*shape) for shape in DENSE if shape[0] >= 1024)


def fp8_fast():
    """AMD's matrix units have only one way to sum."""
    return () if torch.version.hip else (fp8_case(*shape, fast=True) for shape in CUBES[2:])


def mx_case(format, m, n, k, *, relayout=False):
    def inputs():
        q = tr.quantize(normal(n, k), format)
        return normal(m, k), (q.relayout() if relayout else q).T, q.dequantize().bfloat16().T

    return Case(
        f"bf16 × {format}{', re-laid out' * relayout} {m}×{n}×{k}",
        inputs,
        lambda x, q, dense, **options: tr.matmul(x, q, **options),
        lambda x, q, dense: x @ dense,
        f"dense {BLAS}",
        lambda x, q, dense: x.float() @ dense.float(),
        bytes_read=n * k // 2,
    )


def mxfp4(rows=(1, 16), *, relayout=False):
    return (mx_case("mxfp4", m, n, k, relayout=relayout) for m in rows for n, k in LLAMA_70B)


def mx_others():
    yield from mxfp4((64, 256))
    yield from (mx_case("mxfp4", 4096, 8192, 8192, relayout=relayout) for relayout in (False, True))
    yield from (mx_case(format, 16, 8192, 8192) for format in ("mxfp6_e2m3", "mxfp6_e3m2"))


def elementwise():
    """Each input is 256 MB."""

    def case(name, dtype, count, ours, peer):
        rows = 2**28 // 8192 // dtype.itemsize
        inputs = lambda: tuple(normal(rows, 8192, dtype=dtype) for _ in range(count))  # noqa: E731
        return Case(
            f"{name} {rows}×8192", inputs, tr.kernel(ours), peer, "PyTorch", lambda *all: peer(*all).float(), noise=0
        )

    yield case("add bf16", torch.bfloat16, 2, lambda x, y: x + y, torch.add)
    yield case("convert f32 to bf16", torch.float32, 1, lambda x: x.astype(tr.bf16), torch.Tensor.bfloat16)
    yield case("transpose bf16", torch.bfloat16, 1, lambda x: x.T, lambda x: x.T.contiguous())


def headlines():
    yield from map(dense_case, CUBES[2:])
    yield dense_case((4095, 4097, 4093))
    yield from (fused_cases(*shape)[0] for shape in FUSED)
    yield fp8_case(*CUBES[3])
    yield mx_case("mxfp4", 16, 8192, 8192)
    yield from (attention.forward_case(attention.HEADLINE, causal) for causal in (False, True))


class Group(NamedTuple):
    title: str
    cases: Callable
    is_sustained: bool = False


GROUPS = {
    "dense": Group("dense bf16 and f16", dense),
    "unaligned": Group("unaligned rows", unaligned),
    "mma-sync": Group("code for sm_80", mma_sync),
    "fused": Group("fused layers", fused),
    "rows": Group("softmax, norms and cross-entropy", reductions.cases),
    "projections": Group("a norm, gather or RoPE with a product", projections.cases),
    "convolutions": Group("3×3 convolutions", convolutions.cases),
    "attention": Group("attention", attention.forward),
    "attention-variants": Group("attention's variants, as formulas", attention.variants),
    "decoding": Group("attention for one new token", attention.decoding),
    "paged": Group("the same, from pages", attention.paged),
    "grouped": Group("grouped products", experts.grouped),
    "moe": Group("layers of experts", experts.layers),
    "fp8": Group("fp8", fp8),
    "fp8-fast": Group("fp8, fast accumulation", fp8_fast),
    "fp8-blocks": Group("fp8 in blocks of 128", quantized.block_fp8),
    "int4": Group("int4 weights, M ≤ 16", quantized.int4),
    "int4-pytorch": Group("int4 weights, against PyTorch's", quantized.int4_against_pytorch),
    "four-bits": Group("int4 with zeros, and NVFP4", quantized.other_four_bits),
    "mxfp4": Group("MXFP4 weights, M ≤ 16", mxfp4),
    "mxfp4-relaid": Group("the same, re-laid out", partial(mxfp4, relayout=True)),
    "mx-others": Group("MXFP6, and larger M", mx_others),
    "wide": Group("true f32 and f64", wide),
    "elementwise": Group("element-wise", elementwise),
    "sustained": Group("under sustained load", headlines, is_sustained=True),
}
ON_REQUEST = {
    "dense-every-form": Group("dense, in all eight forms", dense_in_every_form),
    "unseen": Group("other models' projections", partial(unseen, (16, 128, 1024, 4096))),
    "unseen-between": Group("the same, at other powers of two", partial(unseen, (32, 64, 256, 512))),
    "unseen-ragged": Group("the same, at ragged M", partial(unseen, (48, 200, 384, 3000))),
}
