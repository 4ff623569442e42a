"""What the quantised layers share: holding weights in buffers, through moves, casts, and saving and loading."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.library.quantized import ARRAYS, Quantized
from tileroller.pytorch.dense import quantized_weight, recipe_of, why_not_dense
from tileroller.pytorch.kept import KeptWeight
from tileroller.pytorch.saving import guard_save_pretrained
from tileroller.pytorch.stacking import stacked, unstacked
from tileroller.pytorch.stored import PARTS, description, stored_weight
from tileroller.pytorch.weight import Weight
from tileroller.targets import find_target


class QuantizedModule(torch.nn.Module):  # type: ignore[misc]
    """A weight called `w` is in the buffers `w_data`, `w_scales` and so on, as [..., outputs, inputs]."""

    target: str | None = None
    _name: str | None = None  # in the model that was converted
    _dtype: torch.dtype  # that the dense weights would have
    _quantized_forms: dict[str, tuple[str, Any, str]]  # each weight's format, block and layout
    _kept: dict[str, KeptWeight]

    @classmethod
    def adopt(cls, layer: torch.nn.Module, weights: Mapping[str, Quantized], name: str, target: str | None) -> None:
        """Make a dense layer one of ours. It stays the same object, so its hooks and references to it stay good."""
        weights = {weight: laid_out(q, target) for weight, q in weights.items()}
        for weight in weights:
            layer._dtype = getattr(layer, weight).dtype
            delattr(layer, weight)
        layer.__class__, layer._name, layer.target = cls, name, target
        layer._hold(weights)

    def extra_repr(self) -> str:
        formats = "/".join(dict.fromkeys(form[0] for form in self._quantized_forms.values()))
        return f"format={formats}" + (f", target={self.target}" if self.target else "")

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_kept": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        guard_save_pretrained()

    def _hold(self, weights: Mapping[str, Quantized]) -> None:
        weights = {name: laid_out(q, self.target) for name, q in weights.items()}
        for name, q in weights.items():
            for part in ARRAYS:
                self.register_buffer(f"{name}_{part}", getattr(q, part))
        self._quantized_forms = {name: (q.format, q.block, q.layout) for name, q in weights.items()}
        self._kept = {}
        guard_save_pretrained()

    def _weight(self, name: str) -> Weight:
        return Weight(self._transposed(name).T, self._dtype, self._name)

    def _transposed(self, name: str) -> Quantized:
        format, block, layout = self._quantized_forms[name]
        if torch.compiler.is_dynamo_compiling():  # it cannot trace the checks, so the operator makes them
            q = object.__new__(Quantized)
            q.data, q.scales, q.zeros, q.outer_scale, q.order = [getattr(self, f"{name}_{part}") for part in ARRAYS]
            q.format, q.block, q.axis, q.layout, q.parts, q.is_transposed = format, block, -1, layout, (), True
            return q
        if (kept := self._kept.get(name)) and kept.is_of(self._buffers):
            return kept.transposed
        arrays = {part: self._buffers[f"{name}_{part}"] for part in ARRAYS}
        q = Quantized(**arrays, format=format, block=block, layout=layout).T
        self._kept[name] = KeptWeight(q, [(f"{name}_{part}", x) for part, x in arrays.items() if x is not None])
        return q

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> torch.nn.Module:
        """Behind `to`, `cuda` and `half`. Scales pass as integers, so that no cast rounds them."""
        own = [array for name in self._quantized_forms for array in self._transposed(name).arrays().values()]

        def move(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.is_floating_point() and any(tensor is buffer for buffer in own):
                return fn(tensor.view(getattr(torch, f"int{8 * tensor.element_size()}"))).view(tensor.dtype)
            return fn(tensor)

        self._dtype = fn(own[0].new_empty(0, dtype=self._dtype)).dtype
        super()._apply(move, recurse)
        self._hold({name: self._transposed(name).T for name in self._quantized_forms})
        return self

    def _save_to_state_dict(self, destination: dict[str, torch.Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name in self._quantized_forms:
            destination[f"{prefix}{name}_format"] = description(self._transposed(name))

    def _load_from_state_dict(
        self,
        state: dict[str, torch.Tensor],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        *rest: Any,
    ) -> None:
        assigns = bool(metadata.get("assign_to_params_buffers"))
        given = {name: self._weight_in(state, prefix, name, assigns) for name in self._quantized_forms}
        state = dict(state)
        for name, q in given.items():
            key = prefix + name
            if q is None:
                missing.append(f"{key}_format")
                continue
            if state.pop(f"{key}_format", None) is None:
                dense = state.pop(key)
                self._dtype = dense.dtype if assigns else self._dtype
            elif key in state and state[key].dtype == torch.uint8:  # the stand-in that save_pretrained adds
                del state[key]
            self._make_room(name, q)
            state |= {f"{key}_{part}": array for part, array in q.arrays().items()}
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, *rest)
        self._kept = {}

    def _weight_in(self, state: Mapping[str, torch.Tensor], prefix: str, name: str, assigns: bool) -> Quantized | None:
        key, own = prefix + name, self._transposed(name).T
        device = None if assigns else own.data.device
        if any(f"{key}_{part}" in state for part in PARTS):
            q = stored_weight(state, key, own.format, device)
            _check_shape(f"{key}_data", q.shape, own.shape)
        elif key in state:
            siblings = [each.removeprefix(prefix) for each in state if each.startswith(prefix)]
            if reason := why_not_dense(state[key], siblings):
                raise Error(f"{key} is not dense: {reason}; use tileroller.pytorch.load, or dequantise the checkpoint")
            _check_shape(key, tuple(as_rows(self, state[key]).shape), own.shape)
            q = quantized_weight(as_rows(self, state[key]).to(device), recipe_of(own))
        else:
            return None
        return laid_out(q, self.target)

    def _make_room(self, name: str, q: Quantized) -> None:
        """Buffers that fit stay, so that captured graphs see the new weight."""
        data = self._buffers[f"{name}_data"]
        for part in ARRAYS:
            old, new = self._buffers[key := f"{name}_{part}"], getattr(q, part)
            if new is None:
                self._buffers[key] = None
            elif old is None or (old.shape, old.dtype) != (new.shape, new.dtype):
                self._buffers[key] = data.new_empty(new.shape, dtype=new.dtype)
        self._quantized_forms = self._quantized_forms | {name: (q.format, q.block, q.layout)}


def as_rows(layer: torch.nn.Module, weight: torch.Tensor) -> torch.Tensor:
    """With a row for each output. Some of transformers' experts have a column."""
    is_transposed = weight.ndim > 2 and getattr(layer, "is_transposed", False)
    return weight.mT if is_transposed else weight


def check_target(target: str | None) -> None:
    if target is not None:
        find_target(target)


def _check_shape(key: str, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise Error(f"{key} holds a weight of shape {shape}, and this layer's is {wanted}")


def laid_out(q: Quantized, target: str | None) -> Quantized:
    if q.data.is_cpu and target and q.data.ndim > 2:  # NumPy's temporaries are several times what it lays out
        if next(unstacked(q)).relayout(target).layout == q.layout:
            return q
        return stacked((each.relayout(target) for each in unstacked(q)), q.shape[0], "the experts")
    return q.relayout(target) if q.data.is_cuda or (q.data.is_cpu and target) else q
