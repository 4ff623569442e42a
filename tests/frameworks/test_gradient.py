"""The gradient of `matmul`, and the refusal of every other one."""

import pytest

import tileroller as tr

torch = pytest.importorskip("torch")
double = tr.kernel(lambda x: 2 * x)


def ours(a, b, c=None, alpha=None, beta=None):
    return tr.matmul(a, b, c, alpha=alpha, beta=beta)


def theirs(a, b, c=0, alpha=1, beta=1):
    return alpha * (a @ b) + beta * c


def assert_same_gradients(function, reference, operands, tensor):
    got, wanted = function(*operands), reference(*operands)
    assert torch.equal(got, wanted)
    d, learned = tensor(*wanted.shape, dtype=wanted.dtype), [x for x in operands if getattr(x, "requires_grad", False)]
    gradients = [torch.autograd.grad(result, learned, d) for result in (got, wanted)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


@pytest.mark.parametrize(
    "shapes",
    [
        [(8, 16), (16, 12)],
        [(8, 16), (16, 12), (12,)],
        [(8, 16), (16, 12), (8, 1)],
        [(8, 16), (16, 12), (8, 12), (), (1, 1)],
        [(16,), (16, 12)],
        [(8, 16), (16,)],
        [(16,), (16,), (), (), ()],
        [(2, 8, 16), (16, 12)],
        [(8, 16), (2, 16, 12)],
        [(2, 1, 8, 16), (3, 16, 12), (3, 1, 12)],
        [(0, 16), (16, 12), (12,)],
    ],
    ids=str,
)
def test_each_operand_has_its_gradient(tensor, shapes):
    assert_same_gradients(ours, theirs, [tensor(*shape, grad=True) for shape in shapes], tensor)


def test_numbers_as_factors_in_bf16(tensor):
    a, b, c = (tensor(*shape, dtype=torch.bfloat16, grad=True) for shape in [(8, 16), (16, 8), (8,)])
    assert_same_gradients(ours, theirs, [a, b, c, 0.5, 2], tensor)


def test_a_quantized_operand_passes_the_gradient_on(tensor):
    x, w = tensor(8, 32, dtype=torch.bfloat16, grad=True), tensor(16, 32, dtype=torch.bfloat16)
    q = tr.quantize(w, "mxfp4").relayout()
    assert_same_gradients(lambda x: ours(x, q.T), lambda x: x @ w.T, [x], tensor)
    y = ours(x, q.T)
    q.data.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_the_gradient_has_a_gradient(tensor):
    def penalty(product):
        def run(a, b):
            (gradient,) = torch.autograd.grad(product(a, b).square().sum(), a, create_graph=True)
            return gradient

        return run

    assert_same_gradients(penalty(ours), penalty(theirs), [tensor(8, 16, grad=True), tensor(16, 12, grad=True)], tensor)


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_in_a_graph(compiled, tensor, dynamic):
    operands = [tensor(*shape, grad=True) for shape in [(2, 8, 16), (16, 12), (12,), (), ()]]
    assert_same_gradients(compiled(ours, dynamic=dynamic), theirs, operands, tensor)


def test_one_tensor_twice_in_a_graph(compiled, tensor):
    run = compiled(lambda x: ours(x, x, x, 0.5, 2))
    assert_same_gradients(run, lambda x: theirs(x, x, x, 0.5, 2), [tensor(8, 8, grad=True)], tensor)


def test_a_kernel_does_not_drop_a_gradient(tensor):
    x, learned = tensor(8, 8), tensor(8, 8, grad=True)
    assert torch.equal(double(x), 2 * x)  # so that the calls below are warm
    with torch.no_grad():
        assert torch.equal(double(learned), 2 * learned)
    for call in (lambda: double(x, out=learned), lambda: tr.matmul(learned, x, out=x)):
        with pytest.raises(tr.Error, match="gradient"):
            call()
    with torch.autograd.forward_ad.dual_level(), pytest.raises(tr.Error, match="forward-mode"):
        double(torch.autograd.forward_ad.make_dual(x, x))
    with pytest.raises(tr.Error, match=r"under torch\.func"):
        torch.func.grad(lambda x: tr.matmul(x, x).sum())(x)
    with pytest.raises(tr.Error, match=r"torch\.vmap"):
        torch.vmap(double)(x)


def test_autograd_notices_what_out_overwrites(tensor):
    x, learned = tensor(8, 8), tensor(8, 8, grad=True)
    y = (x * learned).sum()
    double(tensor(8, 8), out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()
