"""The activations of experts, and finding which of them a model has.

A formula takes its functions from `f`. So it runs in a kernel, and also in PyTorch, to be compared with the model's.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch.nn import functional

_Operand: TypeAlias = Any  # a traced array in a kernel, and otherwise a tensor or a number
_TORCH = SimpleNamespace(
    silu=functional.silu, gelu=functional.gelu, relu=torch.relu, sigmoid=torch.sigmoid, clip=torch.clip
)
# Of the functions, the gate, the up projection, and the factor in the sigmoid.
_FORMULAS: dict[str, Callable[[Any, _Operand, _Operand, _Operand], _Operand]] = {
    "silu": lambda f, gate, up, alpha: f.silu(gate) * up,
    "gelu": lambda f, gate, up, alpha: f.gelu(gate) * up,
    "gelu_tanh": lambda f, gate, up, alpha: f.gelu(gate, approximate="tanh") * up,
    "relu": lambda f, gate, up, alpha: f.relu(gate) * up,
    "gpt_oss": lambda f, gate, up, alpha: gate * f.sigmoid(gate * alpha) * (up + 1),
}
Gate = tuple[str, bool, float | None, float]  # the last four arguments of `gated`


def gated(f: Any, h: _Operand, formula: str, is_interleaved: bool, limit: _Operand, alpha: _Operand) -> _Operand:
    half = h.shape[-1] // 2
    gate, up = (h[..., ::2], h[..., 1::2]) if is_interleaved else (h[..., :half], h[..., half:])
    if limit is not None:
        gate, up = f.clip(gate, None, limit), f.clip(up, -limit, limit)
    return _FORMULAS[formula](f, gate, up, alpha)


def find_gate(experts: torch.nn.Module, width: int) -> Gate | None:
    """By what the module computes, since a model may override any name or flag."""
    limit, alpha = _number(experts, "limit"), _number(experts, "alpha") or 1.0
    random = torch.Generator().manual_seed(0)
    sizes = torch.logspace(-2, 4, 64, dtype=torch.float64, device="cpu")[:, None]
    probe = sizes * torch.randn(64, width, generator=random, dtype=torch.float64, device="cpu")
    wanted = experts._apply_gate(probe.clone()).double()
    for formula in _FORMULAS:
        for is_interleaved in (False, True):
            for gate in ((formula, is_interleaved, None, alpha), (formula, is_interleaved, limit, alpha)):
                got = gated(_TORCH, probe, *gate)
                if got.shape == wanted.shape and torch.allclose(got, wanted, rtol=1e-5, atol=1e-6):
                    return gate
    return None


def _number(experts: torch.nn.Module, name: str) -> float | None:
    value = getattr(experts, name, getattr(experts, f"swiglu_{name}", None))
    return float(value) if isinstance(value, int | float) else None
