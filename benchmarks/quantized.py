"""Weights in the formats of checkpoints. Their codes are random."""

from itertools import product

import torch

import tileroller as tr
from benchmarks.case import Case
from benchmarks.inputs import DEVICE, named, normal

LLAMA_70B = ((10240, 8192), (8192, 8192), (28672, 8192), (8192, 28672))
BLOCK_FP8 = (4096, 7168, 16384), (4096, 4096, 7168), (128, 7168, 16384)
GROUP = 128


def _nibbles(n, k):
    return torch.randint(256, (n, k // 2), dtype=torch.uint8, device=DEVICE)


def _scales(*shape, dtype):
    return (torch.rand(shape, device=DEVICE) + 0.5).to(dtype)


def int4_weight(n, k, *, has_zeros=False):
    scales = _scales(n, k // GROUP, dtype=torch.bfloat16)
    zeros = torch.randint_like(scales, -2, 3, dtype=torch.int8) if has_zeros else None
    return tr.Quantized(_nibbles(n, k), scales, "int4", block=GROUP, zeros=zeros)


def nvfp4_weight(n, k):
    scales, outer = _scales(n, k // 16, dtype=torch.float8_e4m3fn), torch.tensor(0.25, device=DEVICE)
    return tr.Quantized(_nibbles(n, k), scales, "nvfp4", outer_scale=outer)


def against_dense(name, weight, m, n, k):
    def inputs():
        q = weight(n, k)
        return normal(m, k), q.relayout().T, q.dequantize().bfloat16().T

    return Case(
        f"bf16 × {name}, re-laid out {m}×{n}×{k}",
        inputs,
        lambda x, q, dense: tr.matmul(x, q),
        lambda x, q, dense: x @ dense,
        "dense cuBLAS",
        lambda x, q, dense: x.float() @ dense.float(),
        bytes_read=n * k // 2,
    )


def int4():
    return (against_dense("int4", int4_weight, m, n, k) for m, (n, k) in product((1, 16), LLAMA_70B))


def other_four_bits():
    for m in (1, 16):
        yield against_dense("int4 with zeros", lambda n, k: int4_weight(n, k, has_zeros=True), m, 8192, 8192)
        yield against_dense("nvfp4", nvfp4_weight, m, 8192, 8192)


def int4_against_pytorch():
    return (_int4pack_case(m, 8192, 8192) for m in (1, 16, 64))


def _int4pack_case(m, n, k):
    def inputs():
        q = int4_weight(n, k)
        unsigned = q.data ^ 0x88
        packed = torch._convert_weight_to_int4pack(unsigned << 4 | unsigned >> 4, 8)  # it has even k in the high half
        with_zeros = torch.stack([q.scales.T, torch.zeros_like(q.scales.T)], -1).contiguous()
        return normal(m, k), q.relayout().T, packed, with_zeros

    return Case(
        f"bf16 × int4 {m}×{n}×{k}",
        inputs,
        lambda x, q, *theirs: tr.matmul(x, q),
        lambda x, q, packed, scales: torch._weight_int4pack_mm(x, packed, GROUP, scales),
        "_weight_int4pack_mm",
        lambda x, q, *theirs: x.float() @ q.dequantize().bfloat16().float(),
        bytes_read=n * k // 2,
        checks_peer=True,
    )


def block_fp8():
    return () if torch.version.hip else (block_fp8_case(*shape) for shape in BLOCK_FP8)


def block_fp8_case(m, n, k):
    """Both sides get the scales as the peer needs them: those of `a` are contiguous along M."""

    def inputs():
        a, b = (normal(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
        of_a, of_b = _scales(k // GROUP, m, dtype=torch.float32).T, _scales(n // GROUP, k // GROUP, dtype=torch.float32)
        return tr.Quantized(a, of_a, "e4m3", block=GROUP), tr.Quantized(b, of_b, "e4m3", block=(GROUP, GROUP)).T

    return Case(
        f"fp8 in blocks {named((m, n, k))}",
        inputs,
        tr.matmul,
        lambda a, b: torch._scaled_mm(a.data, b.data.T, a.scales, b.scales.T, out_dtype=torch.bfloat16),
        "_scaled_mm",
        lambda a, b: a.dequantize() @ b.dequantize(),
        bytes_read=(m + n) * k,
        noise=0.005,
        checks_peer=True,
    )
