"""Tensors past 4 GiB. On the emulator their untouched pages take no memory."""

import mmap

import numpy as np
import pytest
from machines import AMD, F16, GPU_MARKS, HOPPER_MARKS, assert_same, exact, integers

import tileroller as tr

rng = np.random.default_rng(2)


def spread(values, pitch):
    memory = mmap.mmap(-1, pitch * len(values), mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000))
    array = np.ndarray(values.shape, values.dtype, memory, strides=(pitch, *values.strides[1:]))
    array[...] = values
    return array


@pytest.mark.parametrize("target", AMD)
@pytest.mark.parametrize(("rows", "pitch"), [(40, 2**27 + 16), (1100, 2**22)], ids=["within a tile", "between tiles"])
def test_offsets_past_32_bits(target, rows, pitch):
    a, b = integers(rng, (rows, 24), F16), integers(rng, (24, 16), F16)
    out = tr.matmul(spread(a, pitch), spread(b, 2**28), out=spread(np.zeros((rows, 16), F16), pitch), target=target)
    assert_same(out, exact(a) @ exact(b))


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
        assert torch.equal(out, a @ b)

    def test_one_dimension_past_32_bits(self):
        import torch

        x = torch.randint(-100, 100, (2**32 + 9,), device="cuda", dtype=torch.float16)
        assert torch.equal(tr.kernel(lambda x: x + 1)(x), x + 1)
