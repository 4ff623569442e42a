"""Where a call leaves the direct path for a framework.

`in_torch_compile` must be the first thing that an entry point asks, since TorchDynamo can read nothing after it.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol


class Detours(Protocol):
    """What a layer above does with such a call. `tileroller` installs them as it is imported."""

    def kernel_in_graph(self, *call: Any) -> Any: ...

    def outside_graph(self, *call: Any, **keywords: Any) -> Any: ...

    def matmul_in_graph(self, *call: Any) -> Any: ...

    def with_gradient(self, *call: Any) -> Any: ...


_detours: Detours


def install(detours: Detours) -> None:
    global _detours
    _detours = detours


def _has_dynamo() -> bool:
    return "torch._dynamo" in sys.modules


# TorchDynamo then calls it. Reading it, it would walk all of `sys.modules`, and fail if that grew meanwhile.
_has_dynamo._dynamo_marked_constant = True  # type: ignore[attr-defined]


def in_torch_compile() -> bool:
    """True only to TorchDynamo, as it reads the caller's code."""
    if not _has_dynamo():
        return False
    import torch

    return bool(torch.compiler.is_dynamo_compiling())


def kernel_in_graph(*call: Any) -> Any:
    return _detours.kernel_in_graph(*call)


def outside_graph(*call: Any, **keywords: Any) -> Any:
    return _detours.outside_graph(*call, **keywords)


def untraced(function: Callable[..., Any], *args: Any) -> Any:
    """TorchDynamo passes over a frame that holds no tensor of its own, and would then trace the functions it calls."""
    return outside_graph(function, *args) if _has_dynamo() else function(*args)


def matmul_in_graph(*call: Any) -> Any:
    return _detours.matmul_in_graph(*call)


def with_gradient(*call: Any) -> Any:
    return _detours.with_gradient(*call)


def mark_written(out: Sequence[Any]) -> None:
    """So that autograd notices when a tensor that it has saved is overwritten."""
    if torch := sys.modules.get("torch"):
        torch._C._increment_version([array for array in out if isinstance(array, torch.Tensor)])
    if jax := sys.modules.get("tileroller.runtime.jax"):
        jax.claim([getattr(array, "array", array) for array in out])


def mark_unseen(array: Any) -> None:
    """Of one that we have just made. It may be an `out=` once, even where arrays never change."""
    if jax := sys.modules.get("tileroller.runtime.jax"):
        jax.offer(array)
