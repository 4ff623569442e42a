"""A call that is to be tuned or built, and not run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tileroller.api.calls import glance
from tileroller.api.kernel import Kernel, example_of
from tileroller.api.matmul import gemm, matmul
from tileroller.api.saved import Example
from tileroller.errors import Error
from tileroller.numerics.types import as_dtype
from tileroller.runtime.arrays import Composite


@dataclass(frozen=True)
class Request:
    example: Example
    numbers: Mapping[str, Any]  # the values of the scalar arguments

    @staticmethod
    def of(function: object, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> "Request":
        if function is matmul:
            function, args, kwargs = gemm, _product_arguments(args, kwargs, out), {}
        if not isinstance(function, Kernel):
            raise Error(f"{function!r:.80} is neither tileroller.matmul nor a function with @tileroller.kernel")
        if "passes" in kwargs:
            raise Error("a kernel with passes of your own cannot be tuned; tune it without, and pass on the schedule")
        example = example_of(function, args, kwargs, out)
        parts = [p for x in (*args, *kwargs.values()) for p in (x.parts if isinstance(x, Composite) else [x])]
        named = zip(example.signature.names, parts, strict=False)
        return Request(example, {name: glance([x])[2][0] for name, x in named if name not in example.signature.tensors})


def _product_arguments(args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> list[Any]:
    """Those that `matmul` would give its kernel."""
    names = ("a", "b", "c", "alpha", "beta", "out_dtype")
    given = dict(zip(names[:3], args, strict=False))
    if len(args) > 3 or kwargs.keys() - (names - given.keys()) or not {"a", "b"} <= {*given, *kwargs}:
        listed = ", ".join([*[f"{len(args)} arguments"] * bool(args), *kwargs]) or "nothing"
        raise Error(f"matmul takes a, b and optionally c, alpha=, beta= and out_dtype=; it was given {listed}")
    a, b, c, alpha, beta, dtype = map({**given, **kwargs}.get, names)
    if c is None and beta is not None and not (isinstance(beta, int | float) and beta == 0):
        raise Error(f"beta is {beta}, but there is no c for it to scale; give c, or leave beta out")
    if dtype is not None and hasattr(out, "dtype") and as_dtype(out.dtype) is not as_dtype(dtype):
        raise Error(f"out_dtype is {dtype}, but out is an array of {as_dtype(out.dtype)}; leave out_dtype out")
    return [a, b, c, alpha, None if c is None else beta, None if dtype is None else as_dtype(dtype)]
