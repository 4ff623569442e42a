"""A linear layer with MX weights."""

from collections.abc import Callable
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.library.matmul import matmul
from tileroller.library.quantized import Quantized
from tileroller.pytorch.dense import quantized_weight, why_not_dense, zero_weight
from tileroller.pytorch.saving import guard_save_pretrained
from tileroller.pytorch.stored import PARTS, description, stored_weight
from tileroller.pytorch.weight import Weight
from tileroller.runtime.pytorch import describe
from tileroller.targets import find_target


class Linear(torch.nn.Module):  # type: ignore[misc]
    """`torch.nn.Linear` with a frozen MX weight, which is zero until a state is loaded. `convert` makes these.

    CPU tensors need a `target` to emulate.
    """

    target: str | None = None
    _name: str | None = None  # in the model that was converted
    _widens = False  # whether the model wants results of the layer's type, where that is wider than the input's

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        format: str = "mxfp4",
        target: str | None = None,
    ) -> None:
        super().__init__()
        check_target(target)
        self.in_features, self.out_features, self.target = in_features, out_features, target
        self.bias = torch.nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None
        self._dtype = dtype or torch.get_default_dtype()
        self._hold(zero_weight(out_features, in_features, format, device))

    @property
    def weight(self) -> Weight:
        return Weight(self._operand().T, self._dtype, self._name)

    def forward(self, input: Any) -> Any:
        if input.is_nested:
            describe(input)  # which refuses it by name
        place = "cuda" if input.is_cuda else "cpu"
        dtype = input.dtype
        if torch.is_autocast_enabled(place) and dtype != torch.float64:
            input = input.to(dtype := torch.get_autocast_dtype(place))
        elif self._widens:
            dtype = torch.promote_types(dtype, self._dtype)
        rows = input.flatten(0, -2) if input.ndim > 2 else input  # one product, so that the weight is read once
        result = matmul(rows, self._operand(), self.bias, out_dtype=dtype, target=self.target)
        return result.view(*input.shape[:-1], self.out_features) if input.ndim > 2 else result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        target = f", target={self.target}" if self.target else ""
        return f"{sizes}, bias={self.bias is not None}, format={self.format}{target}"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kept": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        guard_save_pretrained()

    def _hold(self, q: Quantized) -> None:
        q = _laid_out(q, self.target)
        self.register_buffer("weight_data", q.data)
        self.register_buffer("weight_scales", q.scales)
        self.format, self._layout = q.format, q.layout
        self._kept: Quantized | None = None
        guard_save_pretrained()

    def _operand(self) -> Quantized:
        """The transposed weight. It is kept while the buffers stay, since checking one takes longer than a launch."""
        if torch.compiler.is_dynamo_compiling():  # it cannot trace the checks, so the operator makes them
            q = object.__new__(Quantized)
            q.data, q.scales, q.format, q.axis = self.weight_data, self.weight_scales, self.format, -1
            q.zeros, q.outer_scale, q.order, q.block = None, None, None, None
            q.layout, q.parts, q.is_transposed = self._layout, (), True
            return q
        kept, data, scales = self._kept, self._buffers["weight_data"], self._buffers["weight_scales"]
        if kept is None or kept.data is not data or kept.scales is not scales:
            kept = self._kept = Quantized(data, scales, self.format, layout=self._layout).T
        return kept

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Behind `to`, `cuda` and `half`."""
        self._dtype = fn(self.weight_data.new_empty(0, dtype=self._dtype)).dtype
        super()._apply(fn, recurse)
        self._hold(self._operand().T)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight_format"] = description(self.weight)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], strict: bool, missing: list[str], *rest: Any
    ) -> None:
        assigns = metadata.get("assign_to_params_buffers")
        device = None if assigns else self.weight_data.device
        keys, dense = [prefix + part for part in PARTS], f"{prefix}weight"
        if any(key in state for key in keys):
            q = stored_weight(state, prefix, self.format, device)
            self._check_shape(keys[0], q.shape)
            if dense in state and state[dense].dtype == torch.uint8:  # the stand-in that save_pretrained adds
                keys.append(dense)
        elif dense in state:
            siblings = [key.removeprefix(prefix) for key in state if key.startswith(prefix)]
            if reason := why_not_dense(state[dense], siblings):
                raise Error(f"{dense} is not dense: {reason}; dequantise the checkpoint, and then load it")
            self._check_shape(dense, tuple(state[dense].shape))
            q, keys = quantized_weight(state[dense].to(device), self.format), [dense]
            if assigns:
                self._dtype = state[dense].dtype
        else:
            missing.append(keys[-1])
            super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
            return
        q = _laid_out(q, self.target)
        if q.layout != self._layout:  # otherwise the buffers stay, and captured graphs see the new weight
            self.register_buffer("weight_scales", self.weight_scales.new_empty(q.scales.shape))
            self._layout = q.layout
        state = {key: value for key, value in state.items() if key not in keys}
        state |= {f"{prefix}weight_data": q.data, f"{prefix}weight_scales": q.scales}
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        self._kept = None

    def _check_shape(self, key: str, shape: tuple[int, ...]) -> None:
        if shape != self.weight.shape:
            raise Error(f"{key} holds a weight of shape {shape}, and this layer's is {self.weight.shape}")


def adopt(layer: Any, q: Quantized, name: str, target: str | None, *, widens: bool) -> None:
    """Make a `torch.nn.Linear` one of ours. It stays the same object, so its hooks and references to it stay good."""
    q = _laid_out(q, target)
    layer._dtype, layer._name, layer._widens, layer.target = layer.weight.dtype, name, widens, target
    del layer.weight
    layer.__class__ = Linear
    layer._hold(q)


def check_target(target: str | None) -> None:
    if target is not None:
        find_target(target)


def _laid_out(q: Quantized, target: str | None) -> Quantized:
    return q.relayout(target) if q.data.is_cuda or (q.data.is_cpu and target) else q
