"""Running a function through the back end and in eager mode."""

import pytest
import torch
from machines import GPU_MARKS
from torch.utils._pytree import tree_leaves, tree_map_only

import tileroller.pytorch  # noqa: F401 (in a checkout, this registers the back end)

GPU = pytest.param("cuda", marks=GPU_MARKS)


def places(*targets):
    """CPU tensors for these targets, and the GPU."""
    return pytest.mark.parametrize("place", [*targets, GPU])


def device_of(place):
    return "cuda" if place == "cuda" else "cpu"


def normal(place, *shape, dtype=torch.float32, grad=False):
    return torch.randn(shape).to(device_of(place), dtype).requires_grad_(grad)


def integers(place, low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape).to(device_of(place), dtype)


class Compiled:
    """With the reports of its graphs."""

    def __init__(self, function, place, **settings):
        self.reports = []
        options = {"report": self.reports.append} | ({} if place == "cuda" else {"target": place})
        self._function = torch.compile(
            function, backend="tileroller", options=options, **{"fullgraph": True} | settings
        )

    def __call__(self, *args, **kwargs):
        return self._function(*args, **kwargs)

    @property
    def in_pytorch(self):
        assert self.reports
        return {left.name: left.reason for report in self.reports for left in report.in_pytorch}

    @property
    def launches(self):
        return [report.launches for report in self.reports]


def copied(arguments):
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), arguments)


def with_gradients(function, arguments):
    """Its results, its arguments afterwards, and their gradients for fixed random ones of the results."""
    arguments = copied(arguments)
    results = tree_leaves(function(*arguments))
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    if followed := [x for x in results if getattr(x, "requires_grad", False)]:
        generator = torch.Generator().manual_seed(1)
        torch.autograd.backward(followed, [torch.randn(x.shape, generator=generator).to(x) for x in followed])
    return {"results": results, "arguments": tensors, "gradients": [x.grad for x in tensors]}


def check(function, place, *arguments, tolerance=1e-4, in_pytorch=(), compiled=None):
    """Every element, type and shape is that of eager mode, and just the named operators were left to PyTorch."""
    compiled = compiled or Compiled(function, place)
    found, expected = with_gradients(compiled, arguments), with_gradients(function, arguments)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    assert compiled.in_pytorch.keys() == set(in_pytorch), compiled.in_pytorch
    return compiled
