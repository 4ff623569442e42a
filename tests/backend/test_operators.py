"""Each rule and decomposition gives what eager mode does."""

import math

import pytest
import torch
from backend.support import GPU, check, integers, normal, places
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def arithmetic(x, y, i, j):
    return (
        (torch.add(x, y, alpha=2), 1 - x, x / y, x * i, i / j, -x, x.abs(), x.sign(), x.reciprocal()),
        (x.clamp(-0.5, 0.5), x.clamp(min=y), torch.maximum(x, y), torch.minimum(i, j), x.relu(), x**2, 2**x),
        (x.floor(), x.ceil(), (3 * x).round(), (3 * x).trunc(), x % y, x.fmod(y), x.div(y, rounding_mode="floor")),
    )


def whole_numbers(x, y, i, j):
    small, byte = i.to(torch.int8), i.to(torch.uint8)
    return (
        (i // j, i % j, i.fmod(j), i.div(j, rounding_mode="trunc"), i**2, i & j, i | 3, i ^ j, ~i, i << 2, i >> 1),
        (
            small * 100 // 3,
            (byte + 200) // 2,
            small - i.to(torch.int8) * 3,
            (4 * x).long(),
            i.float(),
            i.bool(),
            i.int() + 0.5,
        ),
    )


def conditions(x, y, i, j):
    a, b = x > 0, i <= j
    return (
        (x == y, i != 2, i < 0.5, x >= i, a & b, a ^ b, ~a, a + b, a * b, a + 1, a.sum(), x.logical_and(i)),
        (x.log().isnan(), (x / 0).isinf(), i.logical_not(), a.any(1), a.all(), x.log().nan_to_num(), x.log().sign()),
        (torch.where(a, x, i), torch.where(a, 1.0, -math.inf), x.masked_fill(b, -1e30), x.tril(), a.triu(1)),
    )


def functions(x, y, i, j):
    positive = x.abs() + 0.5
    return (
        (x.exp(), x.exp2(), positive.log(), positive.log2(), positive.log10(), positive.log1p(), positive.sqrt()),
        (positive.rsqrt(), positive**y, positive**-0.5, x.sin(), i.cos(), x.tanh(), x.erf(), x.sigmoid()),
    )


def activations(x, y, i, j):
    names = [
        "silu",
        "gelu",
        "relu",
        "leaky_relu",
        "softplus",
        "mish",
        "hardtanh",
        "hardswish",
        "hardsigmoid",
        "logsigmoid",
    ]
    return [getattr(functional, name)(x) for name in names], functional.gelu(y, approximate="tanh"), functional.glu(x)


def creation(x, y, i, j):
    here = {"device": x.device}
    return (
        (torch.arange(5, **here), torch.arange(7, -3, -2, **here), torch.arange(0, 1, 0.25, **here)),
        (torch.zeros_like(x), x.new_ones(3), torch.full((2, 3), 2.5, **here), torch.ones((), dtype=bool, **here)),
        (x * torch.tensor(0.5, **here), x.clone().fill_(3), torch.empty_like(i).zero_()),
    )


def views(x, y, i, j):
    z = x + 1
    return (
        (z.T.reshape(-1) * 2, z[1:, ::2] * 2, z[-1, None] * 2, z.view(2, 2, 6).permute(2, 0, 1).contiguous()),
        (z[:, :1].expand(4, 3) + 1, z.flip(0), z.repeat(2, 1, 2), z.roll(2, 1), z.unfold(1, 3, 2) * 2),
        (torch.cat([z, y[None], i], 0), torch.stack([x, z], 1), functional.pad(z, (1, -2, 0, 1), value=3)),
        (sum(z.chunk(3, 1)), sum(z.unbind(0)), z.split([1, 5], 1)[1] * 2, z.repeat_interleave(2, 0)),
    )


def writes(x, y, i, j):
    a, b, c, d, e = (x * 1 for _ in range(5))
    a[1:3], b[:, -2], c[:, 1::2], e[x > 0] = y, y[:4], 7, -1.0
    d[:, :3] += x[:, 3:]
    return a, b, c, d, e


def gathers(x, y, i, j):
    rows = i[0].abs() % 4
    return (
        (x[rows], x[:, i[:, :2] % 6], x[rows[:, None], j - 7], x.index_select(1, rows), x.gather(1, i[:, :2] % 6)),
        functional.embedding(i.abs() % 4, x, padding_idx=1),
    )


def scatters(x, y, i, j):
    rows, one = (i[0, :1] + torch.arange(3, device=x.device)) % 4, i[:, :1] % 6
    return (
        (x.index_copy(0, rows, x[:3] * y), x.index_add(0, i[:, 0] % 4, x * 2, alpha=3), x.scatter(1, one, 2.0)),
        (x.scatter_add(1, i[:, :3] % 6, x[:, :3]), x.index_put((rows,), y), i.index_add(0, i[:, 0] % 4, i)),
    )


def reductions(x, y, i, j):
    return (
        (x.sum(), x.sum(0, keepdim=True), i.sum(1), x.mean((0, 1)), x.amax(1), x.min(), x.argmax(1), i.argmin()),
        (x.var(1), x.std(0, correction=0), x.logsumexp(1), x.norm(dim=1), tuple(x.max(1)), tuple(x.topk(2, 0))),
        (x.cumsum(1), (i > 0).cumsum(0), x.softmax(0), x.log_softmax(1), y.sum().sum()),
    )


def norms(x, y, i, j):
    images, mean, variance = x.view(2, 6, 2), y.detach() * 0, y.detach() ** 2 + 1
    return (
        (functional.layer_norm(x, (6,), y, y), functional.rms_norm(x, (6,), y), functional.group_norm(images, 2, y, y)),
        functional.batch_norm(x, mean.clone(), variance.clone(), y, y),  # cuDNN's gradient would see the update
        functional.batch_norm(x, mean, variance, y, y, training=True),
        (mean, variance),
    )


def losses(x, y, i, j):
    targets = i[:, 0] % 6
    return (
        functional.cross_entropy(x, targets, y.detach().abs(), ignore_index=2),
        functional.cross_entropy(x, targets, reduction="none", label_smoothing=0.1),
        (functional.mse_loss(x[0], y), functional.smooth_l1_loss(x[1], y)),
        functional.binary_cross_entropy_with_logits(x[2], y.detach().sigmoid()),
    )


def products(x, y, i, j):
    batch = x.view(2, 2, 6)
    return (
        (x @ x.T, x @ y, y @ y, torch.addmm(y, x.T, x, beta=2, alpha=3), x[:, :1] @ y[None]),
        (torch.baddbmm(y, batch.mT, batch), torch.einsum("bij,kj->bki", batch, x)),
    )


def convolutions(x, y, i, j):
    image, filters = x.view(1, 2, 3, 4), torch.cat([y, x[0], x[1, :4]]).view(2, 2, 2, 2)
    return (
        functional.conv2d(image, filters, y[:2], stride=(1, 2), padding=1),
        functional.conv1d(x[None], x.view(3, 4, 2), dilation=2),
    )


EXACT = [whole_numbers, conditions, creation]
DIFFERENTIABLE = [arithmetic, functions, activations, views, writes, gathers, scatters, reductions, norms, losses]
DIFFERENTIABLE += [products, convolutions]


def operands(place, dtype=torch.float32, grad=False):
    x, y = (normal(place, *shape, dtype=dtype, grad=grad) for shape in ((4, 6), (6,)))
    return x, y, integers(place, -9, 9, 4, 6), integers(place, 1, 7, 6)


@pytest.mark.sampled(share=1 / 6)
@pytest.mark.parametrize("function", EXACT + DIFFERENTIABLE)
@places("gfx942", "sm_90a")
def test_results(function, place):
    check(function, place, *operands(place))


@pytest.mark.sampled(share=1 / 11)
@pytest.mark.parametrize("function", [x for x in DIFFERENTIABLE if x is not arithmetic])
@places("gfx950")
def test_gradients(function, place):
    check(function, place, *operands(place, grad=True))


@places("sm_90a")
def test_less_common_forms(place):
    def function(x, y, i, j):
        pixels, flags = x.view(2, 3, 2, 2), (i > 0).view(2, 2, 6)
        return (
            (functional.elu(x), functional.prelu(x, y), (y * 1e-6).expm1() * 1e6, x.abs().xlogy(y.exp())),
            (functional.cross_entropy(pixels, i[:2, :4].view(2, 2, 2) % 3, ignore_index=1), x.true_divide(y)),
            (flags.any((0, 1)), flags.all(()), (j - 3) ** i, x[0, 0].gather(0, j[:1] * 0)),
            torch.ops.prims.fma(i.float(), i.float(), i.float()),
        )

    check(function, place, *operands(place, grad=True), in_pytorch=["aten.scatter_add"])


@pytest.mark.parametrize("place", ["gfx942", GPU])
def test_types_are_promoted_and_rounded_as_in_pytorch(place):
    def mixed(half, brain, double, i):
        scalar = double[0]
        return (
            half + brain,
            half * scalar,
            brain * i,
            double + half,
            (half.float() * 1e5).half(),
            (double / 3).bfloat16(),
        )

    arguments = [normal(place, 5, dtype=dtype) for dtype in (torch.float16, torch.bfloat16, torch.float64)]
    check(mixed, place, *arguments, integers(place, -9, 9, 5), tolerance=2e-3)


@places("sm_90a")
def test_16_bit_values_are_rounded_before_they_are_compared(place):
    def function(x):
        return x * 3.3 == (x * 3.3).amax(), (x * 1e6).isinf()

    check(function, place, normal(place, 9, dtype=torch.float16))


@pytest.mark.parametrize("is_checkpointed", [False, True])
@places("sm_90a")
def test_the_gradient_of_a_maximum_in_bf16_finds_its_element(is_checkpointed, place):
    def gated(x, y):
        return functional.silu(x) * y

    def function(x, y):
        z = checkpoint(gated, x, y, use_reentrant=False) if is_checkpointed else gated(x, y)
        return z.amax(1), (z / z.abs().amax(1, keepdim=True)) @ y.T

    x, y = (normal(place, 8, 16, dtype=torch.bfloat16, grad=True) for _ in range(2))
    check(function, place, x, y, tolerance=0.1)


@places("gfx942")
def test_what_has_no_rule_runs_in_pytorch_and_is_reported(place):
    def function(x, y, i, j):
        ordered = (x * 2).sort(1).values
        chosen = x.topk(2, largest=False).values
        return ordered.cumprod(1) + 1, chosen * 2, i.short() + 1, (x * 1000).to(torch.float8_e4m3fn).float()

    left = ["aten.sort", "aten.cumprod", "aten.topk", "aten._to_copy", "aten.add"]
    compiled = check(function, place, *operands(place), in_pytorch=left)
    assert compiled.in_pytorch["aten.topk"] == "it asks for the smallest"
    assert "1 × aten.sort in PyTorch: there is no rule for it" in str(compiled.reports[0])
