"""What is compared with what. Shapes are M×N×K, and schedules are the default ones."""

import torch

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


GROUPS = {"dense": dense}
