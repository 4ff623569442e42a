"""A call that is to be tuned or built, and not run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import isfunction
from typing import Any

from tileroller.api.calls import keys_and_values
from tileroller.api.kernel import Kernel, example_of
from tileroller.api.saved import Example
from tileroller.errors import Error
from tileroller.runtime.arrays import Composite
from tileroller.runtime.device import FrameworkArray

Unwrap = Callable[[Sequence[Any], Mapping[str, Any], Any], tuple[Kernel, Sequence[Any]]]  # takes args, kwargs and out
_wrappers: dict[object, Unwrap] = {}


def register_wrapper(function: Callable[..., Any], unwrap: Unwrap) -> None:
    """Lets a plain function of the library be tuned. `unwrap` gives the kernel that it calls, and with what."""
    _wrappers[function] = unwrap


@dataclass(frozen=True)
class TuningRequest:
    example: Example
    numbers: Mapping[str, Any]  # the values of the scalar arguments

    @staticmethod
    def of(function: object, args: Sequence[Any], kwargs: Mapping[str, Any], out: FrameworkArray) -> "TuningRequest":
        if isfunction(function) and function in _wrappers:
            (function, args), kwargs = _wrappers[function](args, kwargs, out), {}
        if not isinstance(function, Kernel):
            raise Error(f"{function!r:.80} is neither tileroller.matmul nor a function with @tileroller.kernel")
        if "passes" in kwargs:
            raise Error("a kernel with passes of your own cannot be tuned; tune it without, and pass on the schedule")
        example = example_of(function, args, kwargs, out)
        # Only numbers go through `keys_and_values`, which would refuse a stand-in or an array that needs a gradient.
        parts = [p for x in (*args, *kwargs.values()) for p in (x.parts if isinstance(x, Composite) else [x])]
        named = zip(example.signature.names, parts, strict=False)
        return TuningRequest(
            example, {name: keys_and_values([x])[2][0] for name, x in named if name not in example.signature.tensors}
        )
