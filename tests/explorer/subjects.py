"""Kernels to explore, each compiled once."""

from functools import cache

import tileroller as tr
from tileroller import Tensor
from tileroller.explorer import examine

MARKUP = """</script><!--<i id="name">&amp; "x' \\N \\"""


@tr.kernel
def product(a, b):
    return a @ b


@tr.kernel
def layer(x, w, bias):
    return tr.relu(x @ w.T + bias).astype(tr.bf16)


@tr.kernel
def shift(x, bias):
    return 2 * x + bias


def multiplied(target="gfx950", m=256, n=384, k=256, passes=None, **schedule):
    a, b = Tensor((m, k), tr.f16), Tensor((k, n), tr.f16)
    return examine(product, a, b, target=target, schedule=tr.Schedule(**schedule), passes=passes)


@cache
def f16():
    return multiplied(tile=(64, 64, 64), waves=(2, 2), instruction=(16, 16, 32), tile_order=("m", 2), xcc=1)


@cache
def mx():
    q = tr.Quantized(Tensor((128, 256), tr.u8), Tensor((128, 16), tr.u8), "mxfp4")
    schedule = tr.Schedule(tile=(64, 64, 256), waves=(2, 2), instruction=(16, 16, 128), scales="lds")
    return examine(product, q, q.T, target="gfx950", schedule=schedule)


@cache
def hopper():
    x, w, bias = Tensor((512, 256), tr.bf16), Tensor((192, 256), tr.bf16), Tensor((192,), tr.f32)
    return examine(layer, x, w, bias, target="sm_90a", schedule=tr.Schedule(tile=(128, 64, 64), workgroups=4))


@cache
def no_product():
    x, bias = Tensor((70, 3000), tr.f16), Tensor((3000,), tr.f32)
    return examine(shift, x, bias, target="gfx950", schedule=tr.Schedule(tile=(1, 2048), waves=(1, 4)))


@cache
def stream_k():
    return multiplied(tile=(64, 64, 64), stream_k="standard", workgroups=7)


@cache
def waves_along_k():
    return multiplied(tile=(32, 32, 128), waves=(1, 1, 2))


@cache
def across_lanes():
    """Two launches, which have a Reduce, a Scan and a Rearrange between them."""

    def function(x, w, y):
        h = x @ w.T
        return h * h.reshape(32, -1, 2)[..., ::-1].reshape(h.shape), tr.cumsum(tr.softmax(y), axis=-1)

    x, y = Tensor((32, 64), tr.f16), Tensor((3, 60), tr.f32)
    return examine(tr.kernel(function), x, x, y, target="gfx950")


@cache
def attention(target):
    q = Tensor((1, 2, 128, 32), tr.bf16)
    return examine(tr.attention, q, q, q, causal=True, target=target)


@cache
def grouped(target):
    a, b, ends = Tensor((100, 64), tr.f16), Tensor((3, 64, 64), tr.f16), Tensor((3,), tr.i32)
    return examine(tr.grouped_matmul, a, b, ends, target=target)


@cache
def gradient(target):
    """Of a softmax with a bias, whose own gradient takes a second launch."""

    def backward(x, bias, dy):
        return tr.vjp(lambda x, bias: tr.softmax(x + bias), x, bias)[1](dy)

    x = Tensor((64, 64), tr.f32)
    return examine(tr.kernel(backward), x, Tensor((64,), tr.f32), x, target=target)


@cache
def one_deep_tile():
    """Which 40 workgroups share."""
    return multiplied(m=32, n=32, k=40 * 64, tile=(32, 32, 32), stream_k="standard", workgroups=40, xcc=1)


@cache
def oddly_named():
    """The function, its argument, its pass and what that adds are all called `MARKUP`. No tag is %999."""

    def function(**arrays):
        return arrays[MARKUP] + 1

    def rename(graph):
        graph.coordinates.update(graph.mapper.one(graph.kernel, "lane"), name=f"{MARKUP} %999")

    function.__name__ = rename.__name__ = rename.__doc__ = MARKUP
    return examine(tr.kernel(function), **{MARKUP: Tensor((4, 64), tr.f32)}, passes={"distribute": rename})


ALL = (f16, mx, hopper, no_product, stream_k)
