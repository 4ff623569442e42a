"""Tensors past 4 GiB. On the emulator their untouched pages take no memory."""

import numpy as np
import pytest
from machines import F16, GPU_MARKS, HOPPER_MARKS, assert_same, exact, integers, spread

import tileroller as tr

rng = np.random.default_rng(2)


def test_batches_past_32_bits():
    a = integers(rng, (3, 16, 16), F16)
    assert_same(tr.matmul(spread(a, 2**32 + 32), a), exact(a) @ exact(a))


class TestOnTheGpu:
    pytestmark = GPU_MARKS

    @pytest.mark.parametrize("k", [pytest.param(48, marks=HOPPER_MARKS), 47], ids=["tma", "registers"])
    def test_a_product_of_8_gib(self, k):
        import torch

        m = 2**24 + 131
        a, b = (torch.randint(-2, 3, shape, device="cuda", dtype=torch.bfloat16) for shape in ((m, k), (k, 256)))
        out = torch.full((m, 256), torch.nan, device="cuda", dtype=torch.bfloat16)
        tr.matmul(a, b, out=out, schedule=tr.Schedule(store="tma" if k == 48 else "registers"))
        for rows, results in zip(a.split(2**20), out.split(2**20), strict=True):
            assert torch.equal(results, rows @ b)

    def test_one_dimension_past_32_bits(self):
        import torch

        x = torch.randint(-100, 100, (2**32 + 9,), device="cuda", dtype=torch.int8)
        for given, result in zip(x.split(2**29), tr.kernel(lambda x: x + 1)(x).split(2**29), strict=True):
            assert torch.equal(result, given + 1)
