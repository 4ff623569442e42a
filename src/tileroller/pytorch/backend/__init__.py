"""The back end of `torch.compile`.

TorchDynamo's graph
   |  entry, operators, decompositions   AOTAutograd traces it, forward and backward, to ATen's operators
   |  recomputation, equality            chooses what the forward pass keeps for the backward pass
ATen graph
   |  tidying, support, kernel_calls     finds a rule for each node, or a reason to leave it to PyTorch
   |  stages, placement, regions         chooses which values are stored, and which of those share a kernel
   |  translation, formulas, rules       says each region in the language of kernels; equal ones are one kernel
   |  generation, compiler               compiles those, and goes round any that is refused
steps                                    kernels, views and PyTorch's operators, run in order
"""

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import entry_points
from typing import Any

import torch


def compile_graph(
    module: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Callable[..., Any]:
    """What `torch.compile` calls."""
    from tileroller.pytorch.backend.entry import compile_dynamo_graph  # which imports much of PyTorch

    return compile_dynamo_graph(module, example_inputs, options or {}, mode)


def register() -> None:
    """An installed package has an entry point for this, and a checkout has none."""
    if not entry_points(group="torch_dynamo_backends", name="tileroller"):
        torch._dynamo.register_backend(compile_graph, name="tileroller")
