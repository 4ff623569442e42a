"""Block-scaled tensors inside a kernel."""

from dataclasses import replace

from tileroller.command.command import BlockMax
from tileroller.command.values import Axes, Space, Value, derived
from tileroller.expr import Expr, apply_scale, bitcast, convert, equal, maximum, select
from tileroller.numerics.mx import BLOCK, largest_exponent
from tileroller.numerics.types import DType, e8m0, f32, i32


def scaled(data: Value, scales: Value | None = None) -> Value:
    def element(code: Expr, scale: Expr) -> Expr:
        return apply_scale(convert(code, data.dtype), convert(scale, e8m0))

    return replace(data if scales is None else derived(data.dtype, element, data, scales), is_quantized=True)


def quantized(x: Value, dtype: DType) -> tuple[Value, Value]:
    """The elements, and each one's scale. `numerics.mx.quantize` gives the rules."""

    def largest_field(space: Space, axes: Axes) -> Expr:
        return BlockMax(bitcast(convert(space.element(x, axes), f32), i32) >> 23 & 0xFF, "n", BLOCK).element

    def scale(field: Expr) -> Expr:
        return select(equal(field, 0xFF), 0xFF, maximum(field - largest_exponent(dtype), 0))

    def element(value: Expr, byte: Expr) -> Expr:
        return select(equal(byte, 0xFF), 0, convert(value, f32) * bitcast(254 - byte << 23, f32))

    scales = derived(i32, scale, Value(x.shape, i32, largest_field))
    return derived(dtype, element, x, scales), scales
