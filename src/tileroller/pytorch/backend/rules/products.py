"""Products of matrices, grouped ones, and convolutions."""

from typing import Any

from tileroller.api.gradients import vjp
from tileroller.library.experts import grouped_matmul
from tileroller.pytorch.backend.rules.table import OpKind, ResultSpec, rule
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array
from tileroller.tracing.recording import refuse


@rule(OpKind.PRODUCT, "mm.default", "bmm.default", "mv", "dot", "_int_mm")
def _product(result: ResultSpec, a: Array, b: Array) -> Array:
    return a @ b


@rule(OpKind.PRODUCT, "_grouped_mm", "transformers::grouped_mm_fallback")
def _grouped(
    result: ResultSpec, a: Array, b: Array, ends: Array | None = None, bias: Array | None = None, dtype: object = None
) -> Array:
    if a.ndim != 2 or ends is None or bias is not None:
        refuse("only the rows of a matrix, or the depth of two, can be grouped, and with no bias")
    product: Array = grouped_matmul(a, b, ends)
    return product


@rule(OpKind.PRODUCT, "transformers::grouped_mm_fallback_backward")
def _grouped_gradients(result: ResultSpec, a: Array, b: Array, ends: Array, gradient: Array) -> tuple[Array, ...]:
    return grouped_matmul(gradient, b.mT, ends), grouped_matmul(a.mT, gradient, ends)


@rule(OpKind.PRODUCT, "convolution")
def _convolution(result: ResultSpec, x: Array, weight: Array, bias: Array | None, *geometry: Any) -> Array:
    total = _convolved(x, weight, *geometry)
    return total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2))


@rule(OpKind.PRODUCT, "convolution_backward")
def _convolution_gradients(
    result: ResultSpec, gradient: Array, x: Array, weight: Array, bias_shape: object, *others: Any
) -> tuple[Array, ...]:
    *geometry, _ = others
    _, pullback = vjp(lambda x, weight: _convolved(x, weight, *geometry), x, weight)
    return *pullback(gradient), gradient.sum((0, *range(2, x.ndim)))


def _convolved(
    x: Array,
    weight: Array,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    dilation: tuple[int, ...],
    transposed: bool,
    output_padding: tuple[int, ...],
    groups: int,
) -> Array:
    if transposed or groups != 1:
        refuse("it is transposed, or has groups")
    rank = x.ndim - 2
    stride, padding, dilation = (each * rank if len(each) == 1 else each for each in (stride, padding, dilation))
    if any(padding):
        x = tr.pad(x, [(0, 0), (0, 0), *((width, width) for width in padding)])
    spans = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilation, strict=True)]
    steps = [slice(None, None, step) for step in (*stride, *dilation)]
    windows = tr.sliding_window_view(x, spans, tuple(range(2, x.ndim)))[:, :, *steps]
    places, taps = "xyz"[:rank], "ijk"[:rank]
    return tr.einsum(f"nc{places}{taps},oc{taps}->no{places}", windows, weight)
