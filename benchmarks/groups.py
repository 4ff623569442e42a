"""What is compared with what. Shapes are M×N×K, and schedules are the default ones."""

import torch
from torch.nn import functional

import tileroller as tr
from benchmarks.case import Case


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda").to(dtype)


def dense():
    for size in (4096, 8192):
        yield Case(
            f"bf16 {size}×{size}×{size}",
            lambda size=size: (normal(size, size), normal(size, size).T),
            tr.matmul,
            torch.matmul,
            "cuBLAS",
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


GROUPS = {"dense": dense, "fused": fused}
