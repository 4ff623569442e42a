"""A linear layer with MX weights."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import torch

from tileroller.api.matmul import matmul
from tileroller.api.quantized import Quantized, quantize
from tileroller.errors import Error
from tileroller.numerics import mx
from tileroller.pytorch.stored import PARTS, description, stored_weight


class Linear(torch.nn.Module):  # type: ignore[misc]
    """`torch.nn.Linear` with a frozen MX weight, which is zero until a state is loaded. `convert` makes these."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        format: str = "mxfp4",
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.bias = torch.nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None
        self._dtype = dtype or torch.get_default_dtype()
        self._hold(_zeros(out_features, in_features, format, device))

    @property
    def weight(self) -> "_Weight":
        return _Weight(self, is_transposed=False)

    def forward(self, input: Any) -> Any:
        if input.is_cuda and torch.is_autocast_enabled("cuda"):
            input = input.to(torch.get_autocast_dtype("cuda"))
        rows = input.flatten(0, -2) if input.ndim > 2 else input  # one product, so that the weight is read once
        result = matmul(rows, self._operand(), self.bias, out_dtype=input.dtype)
        return result.view(*input.shape[:-1], self.out_features) if input.ndim > 2 else result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kept": None}

    def _hold(self, q: Quantized) -> None:
        q = _laid_out(q)
        self.register_buffer("weight_data", q.data)
        self.register_buffer("weight_scales", q.scales)
        self.format, self._layout = q.format, q.layout
        self._kept: Quantized | None = None

    def _operand(self) -> Quantized:
        """The transposed weight. It is kept while the buffers stay, since checking one takes longer than a launch."""
        if torch.compiler.is_dynamo_compiling():
            return _Weight(self, is_transposed=True)
        kept, buffers = self._kept, self._buffers
        if kept is None or kept.data is not buffers["weight_data"] or kept.scales is not buffers["weight_scales"]:
            kept = self._kept = _Weight(self, is_transposed=True)
        return kept

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        """Behind `to`, `cuda` and `half`."""
        self._dtype = fn(self.weight_data.new_empty(0, dtype=self._dtype)).dtype
        super()._apply(fn, recurse)
        self._hold(self.weight)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}weight_format"] = description(self.weight)

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], strict: bool, missing: list[str], *rest: Any
    ) -> None:
        device = None if metadata.get("assign_to_params_buffers") else self.weight_data.device
        keys = [prefix + part for part in PARTS]
        if any(key in state for key in keys):
            q = stored_weight(state, prefix, self.format, device)
        elif (dense := f"{prefix}weight") in state:
            q, keys = _quantized(state[dense].to(device), self.format), [dense]
        else:
            missing.append(keys[-1])
            super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
            return
        if q.shape != self.weight.shape:
            raise Error(f"{keys[0]} holds a weight of shape {q.shape}, and this layer's is {self.weight.shape}")
        q = _laid_out(q)
        if q.layout != self._layout:  # otherwise the buffers stay, and captured graphs see the new weight
            self.register_buffer("weight_scales", self.weight_scales.new_empty(q.scales.shape))
            self._layout = q.layout
        state = {key: value for key, value in state.items() if key not in keys}
        state |= {f"{prefix}weight_data": q.data, f"{prefix}weight_scales": q.scales}
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        self._kept = None


class _Weight(Quantized):
    """With what models ask of a layer's weight: its `device`, and the `dtype` to give their activations."""

    def __init__(self, layer: Linear, *, is_transposed: bool) -> None:
        data, scales = layer.weight_data, layer.weight_scales
        if torch.compiler.is_dynamo_compiling():  # it cannot trace the checks, so the operator makes them
            self.data, self.scales, self.format, self.axis, self.layout = data, scales, layer.format, -1, layer._layout
            self.parts = ()
        else:
            super().__init__(data, scales, layer.format, layout=layer._layout)
        self.device, self.dtype, self.is_transposed = data.device, layer._dtype, is_transposed

    @classmethod
    def __torch_function__(cls, function: Any, *call: Any, **options: Any) -> NoReturn:
        """That this exists also keeps `TransformerEncoderLayer` off its fused path, which reads weights itself."""
        raise Error(
            f"{function.__name__} cannot read an MX weight; use its dequantize(), or have convert skip the layer"
        )


def _laid_out(q: Quantized) -> Quantized:
    return q.relayout() if q.data.is_cuda else q


def _zeros(rows: int, columns: int, format: str, device: Any) -> Quantized:
    if columns % mx.BLOCK:
        raise Error(f"in_features is {columns}; an MX weight needs a multiple of {mx.BLOCK}")
    lengths = columns * mx.element_type(format).bits // 8, columns // mx.BLOCK
    data, scales = (torch.zeros(rows, length, dtype=torch.uint8, device=device) for length in lengths)
    return Quantized(data, scales, format)


def _quantized(weight: Any, format: str) -> Quantized:
    if weight.is_cuda:
        return quantize(weight.detach(), format)
    if weight.is_meta:
        return _zeros(weight.shape[0], weight.shape[1], format, weight.device)
    q = quantize(weight.detach().cpu().float().numpy(), format)
    data, scales = (torch.from_numpy(part).to(weight.device).contiguous() for part in (q.data, q.scales))
    return Quantized(data, scales, format)


def convert(model: Any, format: str = "mxfp4", *, skip: Collection[str] = ()) -> list[str]:
    """Turn the `torch.nn.Linear` layers of `model` into `Linear`s, in place, and return their names.

    Left alone: the modules named in `skip` with all that they hold, subclasses, layers whose `in_features` is no
    multiple of 32, and those whose weight is tied to another module's, such as an embedding's.
    """
    mx.element_type(format)
    if not isinstance(model, torch.nn.Module):
        raise Error(f"convert takes a torch.nn.Module, and was given a {type(model).__name__}")
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(skip, str) or set(skip) - set(modules):
        raise Error(f"skip is {skip!r}; give a list of names from the model's named_modules()")
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    skipped = {inner for name in skip for inner in modules[name].modules()}
    layers = {
        name: module
        for name, module in model.named_modules()
        if type(module) is torch.nn.Linear and module not in skipped
        if module.in_features % mx.BLOCK == 0 and owners[id(module.weight)] == 1
    }
    if not layers:
        raise Error(f"the model holds no torch.nn.Linear with a weight of its own and a multiple of {mx.BLOCK} inputs")
    for layer in layers.values():
        q, layer._dtype = _laid_out(_quantized(layer.weight, format)), layer.weight.dtype
        del layer.weight
        layer.__class__ = Linear  # the same object, so that its hooks and every reference to it stay good
        layer._hold(q)
    return list(layers)
