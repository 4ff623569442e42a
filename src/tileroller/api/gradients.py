"""A kernel's forward and backward passes, which are kernels like any other."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple

from tileroller.api.kernel import CompiledKernel, Kernel, function_of
from tileroller.errors import Error
from tileroller.runtime.arrays import array_kind
from tileroller.schedule import Schedule
from tileroller.tracing.gradients import ForwardRecord, as_cotangents, forward_pass, vjp_in_trace
from tileroller.tracing.recording import is_tracing, refuse

_MOST_FUNCTIONS = 64  # that are no kernels, and whose passes are remembered
_of_functions: dict[Hashable, Kernel] = {}


def forward_kernel(kernel: Kernel | CompiledKernel, wanted: tuple[int, ...]) -> Kernel:
    """It returns the results, and then a `Saver` with the kept arrays. Keywords count as the last places."""
    owner = function_of(kernel)
    if wanted not in owner.passes:
        function = owner.function

        @wraps(function)
        def forward(*args: Any, **kwargs: Any) -> Any:
            return forward_pass(function(*args, **kwargs), [*args, *kwargs.values()], wanted)

        owner.passes[wanted] = Kernel(forward)
    found: Kernel = owner.passes[wanted]
    return found


class Backward(NamedTuple):
    """One call of a backward pass. It takes the forward pass's own arguments, so that their symbols are the same."""

    kernel: Kernel
    args: Sequence[Any]
    kwargs: dict[str, Any]

    @staticmethod
    def of(
        forward: Kernel,
        record: ForwardRecord,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        kept: Sequence[Any] | None,
        cotangents: Sequence[Any],
    ) -> "Backward":
        """The names are none that Python allows, and differ from those of any earlier backward pass."""
        more = {f"kept {len(kwargs) + i}": x for i, x in enumerate(kept or ())}
        more |= {f"gradient {len(kwargs) + i}": x for i, x in enumerate(cotangents)}
        if (key := (len(kwargs), kept is None)) not in (own := record.kernels):
            own[key] = _backward_kernel(forward, record, *key)
        return Backward(own[key], args, {**kwargs, **more})


def _backward_kernel(forward: Kernel, record: ForwardRecord, keywords: int, repeats_all: bool) -> Kernel:
    def backward(*args: Any, **kwargs: Any) -> Any:
        given, count = list(kwargs.values()), len(record.results)
        kept = None if repeats_all else given[keywords:-count]
        return record.gradients([*args, *given[:keywords]], kept, given[-count:])

    owner = function_of(forward)
    positional = [x for x in owner.parameters.parameters.values() if x.kind <= x.VAR_POSITIONAL]
    others = inspect.Parameter("_others", inspect.Parameter.VAR_KEYWORD)
    backward.__signature__ = inspect.Signature([*positional, others])  # type: ignore[attr-defined]
    backward.__name__ = f"{owner.name}_backward"
    return Kernel(backward)


def vjp(
    function: Callable[..., Any],
    /,
    *args: Any,
    target: str | None = None,
    schedule: Schedule | None = None,
    **kwargs: Any,
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """The result, and a function from its gradient to that of each of `args`: None for what is no array of floats."""
    if is_tracing():
        if target or schedule:
            refuse("vjp is called inside a kernel, and so becomes a part of it; leave its options out")
        return vjp_in_trace(function, args, kwargs)
    wanted = tuple(i for i, x in enumerate(args) if _has_floats(x))
    args, kwargs = tuple(map(_snapshot, args)), {name: _snapshot(x) for name, x in kwargs.items()}
    forward = forward_kernel(_as_kernel(function), wanted)
    *results, (saver, kept) = forward(*args, **kwargs, target=target, schedule=schedule)
    returned = tuple(results) if saver.returns_tuple else results[0]

    versions = _versions([*args, *kwargs.values()])

    def pullback(given: Any) -> tuple[Any, ...]:
        if _versions([*args, *kwargs.values()]) != versions:
            raise Error("an argument of vjp has been overwritten, and the pullback reads it again; pass a clone")
        cotangents = as_cotangents(given, returned)
        is_followed = any(getattr(x, "requires_grad", False) for x in (*args, *kwargs.values()))
        kernel, own, named = Backward.of(forward, saver.record, args, kwargs, None if is_followed else kept, cotangents)
        found = dict(zip(wanted, kernel(*own, **named, target=target) if wanted else (), strict=True))
        return tuple(map(found.get, range(len(args))))

    return returned, pullback


def _snapshot(x: Any) -> Any:
    """A pullback reads the arguments again. NumPy's and CuPy's arrays cannot tell whether they have changed since."""
    return x.copy(order="K") if type(x).__module__.partition(".")[0] in ("numpy", "cupy") and x.ndim else x


def _versions(arguments: Sequence[Any]) -> list[int]:
    """PyTorch counts the writes to each tensor, outside inference mode."""
    return [x._version for x in arguments if hasattr(x, "is_inference") and not x.is_inference()]


def _has_floats(x: Any) -> bool:
    kind = array_kind(type(x))  # type: ignore[arg-type]
    return bool(kind and kind.describe(x).dtype.is_float)


def _as_kernel(function: Callable[..., Any]) -> Kernel | CompiledKernel:
    if isinstance(function, Kernel | CompiledKernel):
        return function
    key = function if isinstance(function, Hashable) else id(function)  # its kernel keeps it alive
    if key not in _of_functions:
        if len(_of_functions) >= _MOST_FUNCTIONS:
            _of_functions.clear()
        takes_options = callable(function) and "target" in inspect.signature(function).parameters  # as matmul does
        _of_functions[key] = Kernel((lambda *args, **kwargs: function(*args, **kwargs)) if takes_options else function)
    return _of_functions[key]
