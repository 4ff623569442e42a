"""Any kernel in PyTorch's autograd."""

import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tileroller as tr

SETTINGS = {"factor": 1.0}


def formula(xp, x, w, bias, scale=1.0):
    hidden = xp.tanh(x @ w.mT + bias) * scale
    return xp.softmax(hidden, -1), hidden.argmax(-1)


layer = tr.kernel(lambda x, w, bias, scale=1.0: formula(tr, x, w, bias, scale))


def inputs(device, rows=5, dtype=torch.float64):
    torch.manual_seed(rows)
    return [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in ((rows, 8), (6, 8), (6,))]


def gradients(function, arrays, **options):
    return torch.autograd.grad((function(*arrays, scale=2.0)[0] ** 2).sum(), arrays, **options)


def by_pytorch(*arrays, scale):
    return formula(torch, *arrays, scale)


def test_on_one_size_after_another(device):
    for rows in (5, 9, 12, 1):
        arrays = inputs(device, rows)
        torch.testing.assert_close(gradients(layer, arrays), gradients(by_pytorch, arrays))
    assert not layer(*arrays)[1].requires_grad


def test_twice(device):
    def second(function, arrays):
        return torch.autograd.grad(sum((x**2).sum() for x in gradients(function, arrays, create_graph=True)), arrays)

    arrays = inputs(device)
    torch.testing.assert_close(second(layer, arrays), second(by_pytorch, arrays))


@pytest.mark.parametrize("dynamic", [False, True])
def test_under_torch_compile(device, compiled, dynamic):
    function = compiled(lambda *arrays, scale: layer(*arrays, scale=scale), dynamic=dynamic)
    for rows in (5, 9)[: 1 + dynamic]:
        arrays = inputs(device, rows)
        torch.testing.assert_close(gradients(function, arrays), gradients(by_pytorch, arrays))


def test_under_checkpointing(device):
    arrays = inputs(device)
    found = gradients(lambda *own, scale: checkpoint(layer, *own, scale=scale, use_reentrant=False), arrays)
    torch.testing.assert_close(found, gradients(by_pytorch, arrays))


def test_under_autocast_each_gradient_has_its_arrays_type(device):
    def model(last, x, w, bias, scale):
        with torch.autocast(device, torch.bfloat16):
            narrow = x @ torch.eye(8, device=device)
        return last(narrow, w, bias, scale=scale)

    def whole(x, w, bias, scale):
        with torch.autocast(device, torch.bfloat16):
            return model(layer, x, w, bias, scale)

    arrays = inputs(device, dtype=torch.float32)
    wanted = gradients(
        lambda *own, scale: model(lambda x, *rest, scale: by_pytorch(x.float(), *rest, scale=scale), *own, scale),
        arrays,
    )
    torch.testing.assert_close(gradients(whole, arrays), wanted, rtol=0.02, atol=1e-3)


def test_a_compiled_kernel(device):
    arrays = inputs(device)
    kernel = layer.compile(*(x.detach() for x in arrays), scale=2.0, target=None if device == "cuda" else "gfx950")
    torch.testing.assert_close(gradients(kernel, arrays), gradients(by_pytorch, arrays))


def test_what_the_backward_pass_does_not_read_is_not_held(tensor):
    x, other = tensor(4, 8, grad=True), tensor(4, 8, grad=True) * 1
    result, reference = tr.kernel(lambda x, other: x * x + other)(x, other), weakref.ref(other)
    del other
    assert reference() is None
    assert torch.equal(*torch.autograd.grad(result.sum(), x), 2 * x)


def test_a_sparse_gradient(tensor):
    x = tensor(4, 8, grad=True)
    rows = torch.tensor([1], device=x.device)
    picked = torch.nn.functional.embedding(rows, tr.kernel(lambda x: x * x)(x), sparse=True)
    assert torch.equal(*torch.autograd.grad(picked.sum(), x), torch.zeros_like(x).index_copy(0, rows, 2 * x[rows]))


def test_the_backward_pass_is_that_of_its_own_forward_pass(tensor, monkeypatch):
    scaled, x = tr.kernel(lambda x: x * SETTINGS["factor"]), tensor(4, 8, grad=True)
    first = scaled(x).sum()
    monkeypatch.setitem(SETTINGS, "factor", 3.0)
    second = scaled(x).sum()
    assert [torch.autograd.grad(y, x)[0].unique().item() for y in (first, second)] == [1, 3]


def test_a_pullback_refuses_an_overwritten_tensor():
    x = torch.ones(4)
    _, pullback = tr.vjp(lambda x: x * x, x, target="gfx942")
    x.add_(1)
    with pytest.raises(tr.Error, match="overwritten"):
        pullback(torch.ones(4))
