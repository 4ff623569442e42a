"""The experts of a transformers model, with quantised weights, on `moe`."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch

from tileroller.api.kernel import kernel
from tileroller.errors import Error
from tileroller.library.experts import moe
from tileroller.library.quantized import Quantized
from tileroller.pytorch.gates import Gate, find_gate, gated
from tileroller.pytorch.module import QuantizedModule, as_rows
from tileroller.pytorch.weight import Weight
from tileroller.tracing import functions
from tileroller.tracing.array import Array, ArrayOrNumber

PROJECTIONS = "gate_up_proj", "down_proj"
_BIASES = "gate_up_proj_bias", "down_proj_bias"


class Experts(QuantizedModule):
    """Frozen, quantised experts, called as transformers calls its own. `convert` and `load` make these."""

    _gate: Gate

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise Error("Experts are made of a model's own, by convert or load; for bare weights, use tileroller.moe")

    @property
    def gate_up_proj(self) -> Weight:
        return self._as_the_model_had("gate_up_proj")

    @property
    def down_proj(self) -> Weight:
        return self._as_the_model_had("down_proj")

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        x, place = hidden_states, "cuda" if hidden_states.is_cuda else "cpu"
        if torch.is_autocast_enabled(place) and x.dtype != torch.float64:
            x = x.to(torch.get_autocast_dtype(place))
        gate_up, down = self._transposed("gate_up_proj").T, self._transposed("down_proj").T
        biases = [getattr(self, name, None) for name in _BIASES]
        result = _experts(x, gate_up, down, top_k_index, top_k_weights, *biases, *self._gate, target=self.target)
        return result.to(hidden_states.dtype)

    def extra_repr(self) -> str:
        count, hidden, intermediate = self._weight("down_proj").shape
        sizes = f"experts={count}, hidden={hidden}, intermediate={intermediate}"
        return f"{sizes}, activation={self._gate[0]}, {super().extra_repr()}"

    def _as_the_model_had(self, name: str) -> Weight:
        return self._weight(name).T if self.is_transposed else self._weight(name)


@kernel
def _experts(
    x: Array,
    gate_up: Array,
    down: Array,
    experts: Array,
    weights: Array,
    gate_up_bias: Array | None,
    down_bias: Array | None,
    formula: str,
    is_interleaved: bool,
    limit: ArrayOrNumber | None,
    alpha: ArrayOrNumber | None,
) -> Array:
    """The activation comes as text and numbers, which a compiled graph and a pickled model can hold."""

    def activation(h: Array) -> Array:
        activated: Array = gated(functions, h, formula, is_interleaved, limit, alpha)
        return activated

    mixed: Array = moe(
        x, gate_up, down, experts, weights, activation=activation, gate_up_bias=gate_up_bias, down_bias=down_bias
    )
    return mixed.astype(x.dtype)


def is_experts(module: torch.nn.Module) -> bool:
    """Whether it has transformers' common interface for experts."""
    return hasattr(module, "_apply_gate") and hasattr(module, "is_transposed") and not isinstance(module, Experts)


def why_not_experts(module: torch.nn.Module) -> str | None:
    """Of a module that `is_experts`."""
    kind = type(module).__name__
    names = {name for name, _ in chain(module.named_parameters(), module.named_buffers())}
    if not names.issuperset(PROJECTIONS):
        return f"the experts of a {kind} have no gate_up_proj and down_proj"
    if others := names - {*PROJECTIONS, *_BIASES}:
        return f"the experts of a {kind} also have {min(others)}"
    if getattr(module, "has_post_expert_norm", False) or getattr(module, "_is_expert_parallel", False):
        return f"the experts of a {kind} end in a norm, or are spread over devices"
    if _gate_of(module) is None:
        return f"the experts of a {kind} have an activation that tileroller does not know"
    return None


def adopt_experts(module: torch.nn.Module, weights: Mapping[str, Quantized], name: str, target: str | None) -> None:
    gate = _gate_of(module)
    Experts.adopt(module, weights, name, target)
    module._gate = gate


def _gate_of(module: torch.nn.Module) -> Gate | None:
    return find_gate(module, as_rows(module, module.gate_up_proj).shape[-2])
