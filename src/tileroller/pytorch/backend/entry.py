"""From TorchDynamo's graph to ATen graphs, by way of AOTAutograd."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from tileroller.errors import Error
from tileroller.pytorch.backend.compiler import BackendOptions, compile_aten_graph
from tileroller.pytorch.backend.decompositions import decompositions
from tileroller.pytorch.backend.operators import keep_attention_whole
from tileroller.pytorch.backend.recomputation import split_joint_graph
from tileroller.targets import find_target


def compile_dynamo_graph(
    module: GraphModule, example_inputs: Sequence[object], options: Mapping[str, Any], mode: str | None
) -> Callable[..., Any]:
    if mode is not None:
        raise Error(f"mode={mode!r} is Inductor's; leave it out, and for CUDA graphs use torch.cuda.graph")
    compiler = partial(compile_aten_graph, options=_checked(options))
    needs_gradient = (getattr(x, "requires_grad", False) for x in example_inputs)
    keep_attention_whole(module)
    _guard_signs(module)
    compiled: Callable[..., Any] = aot_autograd(
        inference_compiler=partial(compiler, name="inference"),
        fw_compiler=partial(compiler, name="forward"),
        bw_compiler=partial(compiler, name="backward"),
        decompositions=decompositions(has_gradients=torch.is_grad_enabled() and any(needs_gradient)),
        partition_fn=split_joint_graph,
        keep_inference_input_mutations=True,
    )(module, example_inputs)
    return compiled


def _guard_signs(module: GraphModule) -> None:
    """An integer argument can be a size of a kernel only while it is not negative. Asking adds the guard."""
    for node in module.graph.find_nodes(op="placeholder"):
        if isinstance(seen := node.meta.get("example_value"), torch.SymInt) and seen.node.hint is not None:
            bool(seen >= 0)


def _checked(options: Mapping[str, Any]) -> BackendOptions:
    if unknown := [name for name in options if name not in BackendOptions._fields]:
        raise Error(f"the back end has no option {unknown[0]!r}; it has {' and '.join(BackendOptions._fields)}")
    target, report = options.get("target"), options.get("report")
    if not (report is None or callable(report)):
        raise Error(f"the option report is {report!r}; give a function, such as print, that takes each graph's report")
    return BackendOptions(None if target is None else find_target(target).name, report)
