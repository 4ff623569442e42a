"""Each test that takes `device` runs on the GPU, and on CPU tensors, which these tests alone send to the emulator."""

from functools import partial

import numpy as np
import pytest
from machines import GPU_MARKS, integers

from tileroller.numerics.types import as_dtype
from tileroller.runtime.arrays import array_kind
from tileroller.runtime.emulated import Emulator


class TensorEmulator(Emulator):
    def allocator(self, shape, dtype, *, zeroed=False):
        import torch

        def allocate():
            tensor = (torch.zeros if zeroed else torch.empty)(shape, dtype=getattr(torch, dtype.numpy.name))
            return tensor, tensor.data_ptr()

        return allocate

    def launcher(self, *arguments):
        launch = super().launcher(*arguments)
        return lambda changing, arrays: launch(changing, [in_place(getattr(x, "array", x)) for x in arrays])


def in_place(tensor):
    import torch

    bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))
    return np.asarray(bits).view(as_dtype(tensor.dtype).numpy)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=GPU_MARKS)])
def device(request, monkeypatch):
    from tileroller.runtime import pytorch

    on_a_gpu = pytorch.device
    monkeypatch.setattr(pytorch, "device", lambda tensor: TensorEmulator() if tensor.is_cpu else on_a_gpu(tensor))
    array_kind.cache_clear()
    yield request.param
    array_kind.cache_clear()


@pytest.fixture
def compiled(device):
    """`torch.compile`. Inductor would need a C++ compiler for CPU tensors."""
    import torch

    torch.compiler.reset()
    return partial(torch.compile, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")


@pytest.fixture
def tensor(device):
    """Makes tensors of small integers, whose products are exact."""
    import torch

    rng = np.random.default_rng(7)

    def make(*shape, dtype=torch.float32, grad=False):
        return torch.tensor(integers(rng, shape, largest=2), device=device, dtype=dtype, requires_grad=grad)

    return make
