"""`matmul`, which is a kernel like any user's."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from tileroller.api.calls import as_list
from tileroller.api.hooks import in_torch_compile, matmul_in_graph
from tileroller.api.kernel import Kernel, kernel
from tileroller.api.tuner.request import register_wrapper
from tileroller.errors import Error
from tileroller.expr import Stage, convert
from tileroller.numerics.types import DType, as_dtype, boolean
from tileroller.program.stages import guarded, or_zero
from tileroller.runtime.device import FrameworkArray, NeedsGradient
from tileroller.schedule import Schedule
from tileroller.tracing.array import Array, array
from tileroller.tracing.recording import refuse, sizes
from tileroller.tracing.value import Value, as_value, only_element


@kernel
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    alpha: Array | None = None,
    beta: Array | None = None,
    dtype: DType | None = None,
) -> Array:
    result = product = array(as_value(a)) @ b
    alpha, beta = _factor("alpha", alpha), _factor("beta", beta)
    if alpha is not None:
        result = result * alpha
    if c is not None:
        if not isinstance(c, Array) or (c + product).example_shape != product.example_shape:
            refuse(f"c is {c!r}; give an array that broadcasts to the result's shape, {product.example_shape}")
        for size, wanted in zip((c + product).sizes, product.sizes, strict=True):
            sizes().unify(size, wanted)
        result += c if beta is None else _read_only_if(beta, c) * beta
    return result if dtype is None else result.astype(dtype)


def _factor(name: str, given: object) -> Array | None:
    if given is not None and not as_value(given).has_one_element:
        refuse(f"{name} has shape {as_value(given).example_shape}; give a number or an array of one element")
    return None if given is None else array(only_element(as_value(given)))


def _read_only_if(factor: Array, c: Array) -> Array:
    """Zeros, unless the factor is non-zero."""
    is_wanted = convert(factor.element, boolean)
    element = guarded(c.element, is_wanted)
    return array(
        Value(
            c.sizes,
            c.dtype,
            element if c.element.stage > Stage.LAUNCH else or_zero(element, is_wanted),
            c.strength,
            c.is_quantized,
        )
    )


_plain_product = gemm._plain.call
_NO_KEYWORDS: dict[str, Any] = {}


def matmul(
    a: FrameworkArray,
    b: FrameworkArray,
    c: FrameworkArray | None = None,
    *,
    alpha: FrameworkArray | float | None = None,
    beta: FrameworkArray | float | None = None,
    out: FrameworkArray | None = None,
    out_dtype: object = None,
    target: str | None = None,
    schedule: Schedule | None = None,
) -> FrameworkArray:
    """`alpha * (a @ b) + beta * c`. Both factors are 1 if left out, and `c` is never read if `beta` is 0."""
    if in_torch_compile():
        return matmul_in_graph((a, b, c, alpha, beta), out, out_dtype, target, schedule)
    if c is None and alpha is None and beta is None and out_dtype is None and target is None and schedule is None:
        try:
            return _plain_product((a, b), _NO_KEYWORDS, out)
        except NeedsGradient:
            pass
    return gemm(*gemm_arguments(a, b, c, alpha, beta, out_dtype, out), out=out, target=target, schedule=schedule)


def gemm_arguments(
    a: FrameworkArray,
    b: FrameworkArray,
    c: FrameworkArray,
    alpha: FrameworkArray | float | None,
    beta: FrameworkArray | float | None,
    out_dtype: object,
    out: FrameworkArray,
) -> tuple[Any, ...]:
    """Those of `matmul`, checked and as its kernel takes them."""
    if c is None and beta is not None and not (isinstance(beta, Real) and beta == 0):
        raise Error(f"beta is {beta}, but there is no c for it to scale; give c, or leave beta out")
    dtype = None if out_dtype is None else as_dtype(out_dtype)
    for result in as_list(out):
        if dtype and hasattr(result, "dtype") and as_dtype(result.dtype) is not dtype:
            raise Error(f"out_dtype is {dtype}, but out is an array of {as_dtype(result.dtype)}; leave one out")
    return a, b, c, alpha, None if c is None else beta, dtype


def _unwrap(args: Sequence[Any], kwargs: Mapping[str, Any], out: FrameworkArray) -> tuple[Kernel, Sequence[Any]]:
    names = ("a", "b", "c", "alpha", "beta", "out_dtype")
    given = dict(zip(names[:3], args, strict=False))
    if len(args) > 3 or kwargs.keys() - (names - given.keys()) or not {"a", "b"} <= {*given, *kwargs}:
        listed = ", ".join([*[f"{len(args)} arguments"] * bool(args), *kwargs]) or "nothing"
        raise Error(f"matmul takes a, b and optionally c, alpha=, beta= and out_dtype=; it was given {listed}")
    a, b, c, alpha, beta, out_dtype = map({**given, **kwargs}.get, names)
    return gemm, gemm_arguments(a, b, c, alpha, beta, out_dtype, out)


register_wrapper(matmul, _unwrap)
