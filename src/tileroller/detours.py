"""The `Detours` into `tileroller.pytorch`. That imports PyTorch, so it waits for the first call that needs it."""

import sys
from typing import Any

from tileroller.api.building import COMPILING


def kernel_in_graph(*call: Any) -> Any:
    from tileroller.pytorch.operators import call_operator

    return call_operator(*call)


def outside_graph(*call: Any, **keywords: Any) -> Any:
    from tileroller.pytorch.operators import outside_graph

    return outside_graph(*call, **keywords)


def matmul_in_graph(*call: Any) -> Any:
    from tileroller.pytorch.operators import call_matmul

    return call_matmul(*call)


def with_gradient(*call: Any) -> Any:
    if "tileroller.pytorch.gradient" not in sys.modules:
        with COMPILING:  # in a capture, importing TorchDynamo would set off the collector as compiling does
            import tileroller.pytorch.gradient  # noqa: F401
    from tileroller.pytorch.gradient import differentiable_call

    return differentiable_call(*call)
