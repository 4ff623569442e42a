"""What is compared with what. Shapes are M×N×K, and schedules are the default ones."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch.nn import functional

import tileroller as tr
from benchmarks import attention, convolutions, dense, experts, gradients, models, projections, quantized, reductions
from benchmarks.case import Case
from benchmarks.dense import BLAS, CUBES, DENSE, dense_case
from benchmarks.inputs import normal, weights
from benchmarks.quantized import LLAMA_70B

IS_FNUZ = torch.version.hip and torch.cuda.get_device_properties().gcnArchName.startswith("gfx942")
FP8 = torch.float8_e4m3fnuz if IS_FNUZ else torch.float8_e4m3fn
FUSED = [(4096, 4096, 4096), (8192, 4096, 1024)]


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
    "dense": Group("dense bf16 and f16", dense.suite),
    "awkward": Group("dense, in awkward shapes", dense.awkward),
    "behind": Group("small products behind another kernel", dense.behind_another),
    "unaligned": Group("unaligned rows", dense.unaligned),
    "mma-sync": Group("code for sm_80", dense.mma_sync),
    "fused": Group("fused layers", fused),
    "rows": Group("softmax, norms and cross-entropy", reductions.cases),
    "projections": Group("a norm, gather or RoPE with a product", projections.cases),
    "convolutions": Group("3×3 convolutions", convolutions.cases),
    "attention": Group("attention", attention.forward),
    "attention-variants": Group("attention's variants, as formulas", attention.variants),
    "decoding": Group("attention for one new token", attention.decoding),
    "paged": Group("the same, from pages", attention.paged),
    "attention-gradients": Group("attention with its gradients", gradients.attention_cases),
    "loss-gradients": Group("linear cross-entropy with its gradients", gradients.loss_cases),
    "grouped": Group("grouped products", experts.grouped),
    "moe": Group("layers of experts", experts.layers),
    "llama": Group("a Llama under torch.compile", models.cases),
    "llama-quantized": Group("its decoding with 4-bit weights, against bf16", models.quantized_cases),
    "other-models": Group("other models under torch.compile", models.other_cases),
    "fp8": Group("fp8", fp8),
    "fp8-fast": Group("fp8, fast accumulation", fp8_fast),
    "fp8-blocks": Group("fp8 in blocks of 128", quantized.block_fp8),
    "int4": Group("int4 weights, M ≤ 16", quantized.int4),
    "int4-pytorch": Group("int4 weights, against PyTorch's", quantized.int4_against_pytorch),
    "four-bits": Group("int4 with zeros, and NVFP4", quantized.other_four_bits),
    "mxfp4": Group("MXFP4 weights, M ≤ 16", mxfp4),
    "mxfp4-relaid": Group("MXFP4 weights, M ≤ 16, re-laid out", partial(mxfp4, relayout=True)),
    "mxfp4-medium": Group("MXFP4 weights, M from 32 to 256", partial(mxfp4, (32, 64, 128, 256))),
    "mx-others": Group("MXFP6, and large M", mx_others),
    "wide": Group("true f32 and f64", dense.wide),
    "elementwise": Group("element-wise", elementwise),
    "sustained": Group("under sustained load", headlines, is_sustained=True),
}
_IN_README = """attention attention-variants decoding attention-gradients loss-gradients llama llama-quantized
grouped moe rows projections convolutions dense unaligned fused fp8 fp8-blocks int4 mxfp4 wide"""
HEADLINES = [GROUPS[name].title for name in _IN_README.split()]
ON_REQUEST = {
    "dense-every-form": Group("dense, in all eight forms", dense.in_every_form),
    "drawn": Group("other models' projections, at any M", lambda: dense.drawn(os.environ.get("SEED", "1"))),
}
