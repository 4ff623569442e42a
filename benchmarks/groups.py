"""What is compared with what. Shapes are M×N×K, and schedules are the default ones."""

from functools import partial

import torch
from torch.nn import functional

import tileroller as tr
from benchmarks.case import Case

BLAS = "hipBLAS" if torch.version.hip else "cuBLAS"


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def dense():
    for size in (4096, 8192):
        yield Case(
            f"bf16 {size}×{size}×{size}",
            lambda size=size: (normal(size, size), normal(size, size).T),
            tr.matmul,
            torch.matmul,
            BLAS,
            lambda a, b: a.float() @ b.float(),
        )


@tr.kernel
def layer(x, w, bias, residual, seed):
    return tr.dropout(tr.gelu(x @ w.T + bias), 0.1, seed) + residual


def torch_layer(x, w, bias, residual, seed):
    return functional.dropout(functional.gelu(functional.linear(x, w, bias)), 0.1) + residual


def layer_reference(x, w, bias, residual, seed):
    kept = torch.from_numpy(tr.random_words(residual.shape, seed) >= int(0.1 * 2**32)).cuda()
    return functional.gelu(x.float() @ w.float().T + bias) * kept / 0.9 + residual


def fused():
    for m, n, k in ((4096, 4096, 4096), (8192, 4096, 1024)):
        yield Case(
            f"bias + gelu + dropout + residual {m}×{n}×{k}",
            lambda m=m, n=n, k=k: (normal(m, k), normal(n, k) / k**0.5, normal(n), normal(m, n), 7),
            layer,
            torch.compile(torch_layer, dynamic=False),
            "torch.compile",
            layer_reference,
        )


def mx_case(format, m, n, k, *, relayout=False):
    def inputs():
        q = tr.quantize(normal(n, k), format)
        return normal(m, k), (q.relayout() if relayout else q).T, q.dequantize().bfloat16().T

    return Case(
        f"bf16 × {format}{', re-laid out' * relayout} {m}×{n}×{k}",
        inputs,
        lambda x, q, dense: tr.matmul(x, q),
        lambda x, q, dense: x @ dense,
        f"dense {BLAS}",
        lambda x, q, dense: x.float() @ dense.float(),
        bytes_read=n * k // 2,
    )


def mx():
    for m in (1, 16, 4096):
        for relayout in (False, True):
            yield mx_case("mxfp4", m, 8192, 8192, relayout=relayout)
    for format in ("mxfp6_e2m3", "mxfp6_e3m2"):
        yield mx_case(format, 16, 8192, 8192)


@tr.kernel
def scaled_product(a, b, scale_a, scale_b):
    return a @ b * (scale_a * scale_b)


def fp8_case(m, n, k, *, fast=False):
    is_fnuz = torch.version.hip and torch.cuda.get_device_properties().gcnArchName.startswith("gfx942")

    def inputs():
        a, b = (normal(rows, k, dtype=torch.float8_e4m3fnuz if is_fnuz else torch.float8_e4m3fn) for rows in (m, n))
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
    for size in (4096, 8192):
        for fast in (False,) if torch.version.hip else (False, True):  # AMD's matrix units have one way to sum
            yield fp8_case(size, size, size, fast=fast)


GROUPS = {"dense": dense, "fused": fused, "mx": mx, "fp8": fp8}
