"""A linear layer with MX weights."""

import json
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import torch

from tileroller.api.hooks import in_torch_compile
from tileroller.api.matmul import matmul
from tileroller.api.quantized import CHECKPOINT, Quantized, quantize
from tileroller.errors import Error
from tileroller.numerics import mx

_VERSION = 1  # of what `state_dict` holds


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
        bits = mx.element_type(format).bits
        if in_features % mx.BLOCK:
            raise Error(f"in_features is {in_features}; an MX weight needs a multiple of {mx.BLOCK}")
        self.in_features, self.out_features, self.format = in_features, out_features, format.lower()
        self._layout = CHECKPOINT
        self._cached: Quantized | None = None
        for name, length in (("weight_data", in_features * bits // 8), ("weight_scales", in_features // mx.BLOCK)):
            self.register_buffer(name, torch.zeros(out_features, length, dtype=torch.uint8, device=device))
        self.bias = torch.nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None
        self._hold(self.weight)

    @property
    def weight(self) -> Quantized:
        data, scales = self.weight_data, self.weight_scales
        if in_torch_compile():
            return _Unchecked(data, scales, self.format, self._layout)
        if self._cached is None or self._cached.data is not data or self._cached.scales is not scales:
            self._cached = Quantized(data, scales, self.format, layout=self._layout)
        return self._cached

    def forward(self, input: Any) -> Any:
        if torch.is_autocast_enabled(input.device.type):
            input = input.to(torch.get_autocast_dtype(input.device.type))
        rows = input.flatten(0, -2) if input.ndim > 2 else input  # one product, so that the weight is read once
        result = matmul(rows, self.weight.T, self.bias, out_dtype=input.dtype)
        return result.unflatten(0, input.shape[:-1]) if input.ndim > 2 else result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, format={self.format}"

    def _hold(self, q: Quantized) -> None:
        self._cached = q = _laid_out(q)
        self.weight_data, self.weight_scales, self._layout = q.data, q.scales, q.layout

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        super()._apply(fn, recurse)
        self._hold(self.weight)
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        text = json.dumps({"version": _VERSION, "format": self.format, "layout": self._layout})
        # As bytes, since formats such as safetensors hold nothing but tensors.
        destination[f"{prefix}weight_format"] = torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu")

    def _load_from_state_dict(
        self, state: dict[str, Any], prefix: str, metadata: dict[str, Any], strict: bool, missing: list[str], *rest: Any
    ) -> None:
        keys = [f"{prefix}weight_{part}" for part in ("data", "scales", "format")]
        absent = [key for key in keys if key not in state]
        if len(absent) == len(keys):
            missing.append(keys[2])
        elif absent:
            raise Error(f"the state has no {absent[0]}; a weight's data, scales and format are loaded together")
        else:
            data, scales, description = (state[key] for key in keys)
            layout = self._saved_layout(keys[2], description)
            if not metadata.get("assign_to_params_buffers"):
                data, scales = data.to(self.weight_data.device), scales.to(self.weight_data.device)
            q = _laid_out(Quantized(data, scales, self.format, layout=layout))
            if q.shape != (self.out_features, self.in_features):
                raise Error(f"{keys[0]} holds a weight of shape {q.shape}, and this layer's is {self.weight.shape}")
            if q.layout != self._layout:  # otherwise the buffers stay, and captured graphs see the new weight
                self.weight_scales = self.weight_scales.new_empty(q.scales.shape)
                self._layout, self._cached = q.layout, None
            state = {key: value for key, value in state.items() if key not in keys}
            state |= {keys[0]: q.data, keys[1]: q.scales}
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)

    def _saved_layout(self, key: str, description: Any) -> str:
        try:
            saved = json.loads(bytes(description.tolist()))
            if saved["version"] != _VERSION:
                raise Error(f"{key} is of version {saved['version']}, and this tileroller reads {_VERSION}; upgrade it")
            format, layout = saved["format"], saved["layout"]
        except (ValueError, TypeError, KeyError):
            raise Error(
                f"{key} does not describe a weight; load a state from state_dict, with its types kept"
            ) from None
        if format != self.format:
            raise Error(f"{key} says {format}, and this layer holds {self.format}; make it with format={format!r}")
        return str(layout)


class _Unchecked(Quantized):
    """TorchDynamo cannot trace the checks. The operator makes them when it runs."""

    def __init__(self, data: Any, scales: Any, format: str, layout: str) -> None:
        self.data, self.scales, self.format, self.layout = data, scales, format, layout
        self.axis, self.is_transposed = -1, False


def _laid_out(q: Quantized) -> Quantized:
    return q.relayout() if q.data.is_cuda else q


def convert(model: Any, format: str = "mxfp4", *, skip: Collection[str] = ()) -> list[str]:
    """Replace the `torch.nn.Linear` layers inside `model` with `Linear`s, in place, and return their names.

    Left alone: the modules named in `skip` with all that they hold, subclasses, layers whose `in_features` is no
    multiple of 32, and those whose weight is tied to another module's, such as an embedding's.
    """
    mx.element_type(format)
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(skip, str) or set(skip) - set(modules):
        raise Error(f"skip is {skip!r}; give a list of names from the model's named_modules()")
    owners = Counter(id(parameter) for module in model.modules() for parameter in module.parameters(recurse=False))
    skipped = {inner for name in skip for inner in modules[name].modules()}
    places: dict[int, list[str]] = {}
    for name, module in modules.items():
        is_plain = name and type(module) is torch.nn.Linear and module not in skipped
        if is_plain and module.in_features % mx.BLOCK == 0 and owners[id(module.weight)] == 1:
            places.setdefault(id(module), []).append(name)
    if not places:
        raise Error(f"the model holds no torch.nn.Linear with a weight of its own and a multiple of {mx.BLOCK} inputs")
    modules.clear()  # so that each dense weight is freed as soon as it is replaced
    for names in places.values():
        layer = _converted(model.get_submodule(names[0]), format)
        for name in names:
            model.set_submodule(name, layer)
    return [name for names in places.values() for name in names]


def _converted(dense: Any, format: str) -> Any:
    layer = Linear(dense.in_features, dense.out_features, False, "meta", format=format)
    weight, layer.bias = dense.weight.detach(), dense.bias
    if weight.is_cuda:
        layer._hold(quantize(weight, format))
    elif not weight.is_meta:
        q = quantize(weight.cpu().float().numpy(), format)
        data, scales = (torch.from_numpy(part).to(weight.device) for part in (q.data, q.scales))
        layer._hold(Quantized(data, scales, format))
    return layer.train(dense.training)
