"""Which of a model's weights each of a checkpoint's layers goes to, by transformers' own table of old names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from tileroller.errors import Error
from tileroller.library.quantized import Quantized
from tileroller.pytorch.experts import PROJECTIONS, is_experts, why_not_experts
from tileroller.pytorch.loading.files import CheckpointTensors
from tileroller.pytorch.loading.layers import StoredLayer
from tileroller.pytorch.module import as_rows, laid_out
from tileroller.pytorch.stacking import concatenated, stacked

# transformers' steps that make a stack of experts, and the axis of each.
_STACKING = [("MergeModulelist", 0)], [("MergeModulelist", 0), ("Concatenate", 1)]
_EXPERT_NUMBER = re.compile(r"\.(\d+)\.[^.]+$")


class WeightSlot(NamedTuple):
    """A weight of the model, and the layers that make it."""

    key: str
    shape: tuple[int, ...]  # with a row for each output
    layers: list[list[StoredLayer]]  # one in all, or for each expert its gate and up projections, or its down
    is_stacked: bool
    is_router: bool  # which the model multiplies by itself, so it must be dense

    def read(self, tensors: CheckpointTensors, target: str | None, zero_overflow: str | None) -> Quantized:
        def checked(layer: StoredLayer, shape: tuple[int, ...]) -> Quantized:
            q = layer.read(tensors, zero_overflow)
            if q.shape != shape:
                raise Error(f"{layer.name} has a weight of shape {q.shape}, and the config's model needs {shape}")
            return q

        def expert(layers: list[StoredLayer]) -> Quantized:
            shape = self.shape[1] // len(layers), self.shape[2]
            q = concatenated([checked(layer, shape) for layer in layers], [layer.name for layer in layers])
            return laid_out(q, target)

        if self.is_stacked:
            return stacked(map(expert, self.layers), len(self.layers), self.key)
        return laid_out(checked(self.layers[0][0], self.shape), target)


def find_places(model: torch.nn.Module, layers: Sequence[StoredLayer]) -> list[WeightSlot]:
    """`model` may be on the meta device."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

    state, table = model.state_dict(), get_model_conversion_mapping(model)
    renamings = [entry for entry in table if isinstance(entry, WeightRenaming)]
    converters = [entry for entry in table if isinstance(entry, WeightConverter)]
    by_pattern = {pattern: entry for entry in converters for pattern in entry.source_patterns}
    found: dict[str, dict[tuple[int, int], StoredLayer]] = defaultdict(dict)  # by expert, and by gate or up
    widths: dict[str, int] = {}  # of the stacks: how many layers make one expert
    for layer in layers:
        key, pattern, position = layer.weight_key, None, (0, 0)
        if layer.scheme:
            key, pattern = rename_source_key(key, renamings, converters, model.base_model_prefix, state)
        if key not in state and layer.weight_key in state:
            key, pattern = layer.weight_key, None
        if key not in state:
            if any(re.search(unused, key) for unused in model._keys_to_ignore_on_load_unexpected or ()):
                continue
            raise Error(f"the checkpoint has a quantised {layer.name}, which is no layer of {type(model).__name__}")
        if pattern is not None:
            converter = by_pattern[pattern]
            position = _expert_number(layer, converter), converter.source_patterns.index(pattern)
            widths[key] = len(converter.source_patterns)
        if (other := found[key].setdefault(position, layer)) is not layer:
            raise Error(f"the checkpoint has both {other.name} and {layer.name} for {key}")
    places = [_place(model, key, positions, widths.get(key)) for key, positions in found.items()]
    for key in found:
        owner, _, name = key.rpartition(".")
        if name in PROJECTIONS and (absent := [part for part in PROJECTIONS if f"{owner}.{part}" not in found]):
            raise Error(f"{key} is quantised, and {owner}.{absent[0]} is missing or dense; experts need both")
    return places


def _expert_number(layer: StoredLayer, converter: Any) -> int:
    steps = [(type(step).__name__, getattr(step, "dim", None)) for step in converter.operations]
    number = _EXPERT_NUMBER.search(layer.name)
    if steps not in _STACKING or not number:
        names = " and ".join(name for name, _ in steps)
        raise Error(f"transformers rearranges {layer.name} as it loads, by {names}; tileroller cannot do so to codes")
    return int(number[1])


def _place(
    model: torch.nn.Module, key: str, found: dict[tuple[int, int], StoredLayer], width: int | None
) -> WeightSlot:
    owner, _, name = key.rpartition(".")
    module, some = model.get_submodule(owner), next(iter(found.values()))
    shape = tuple(as_rows(module, getattr(module, name)).shape)
    is_router = False
    if is_experts(module):
        if reason := why_not_experts(module):
            raise Error(f"{some.name} cannot be loaded: {reason}")
        if module.is_transposed and some.scheme and some.scheme.name != "gpt-oss":
            raise Error(
                f"{some.name} has a column for each output, and {some.scheme.name} does not say how it packs those"
            )
    elif type(module) is not torch.nn.Linear or width:
        siblings = model.get_submodule(owner.rpartition(".")[0]).children()
        is_router = name == "weight" and len(shape) == 2 and any(map(is_experts, siblings))
        if not is_router:
            raise Error(
                f"the checkpoint has a quantised {some.name}, which is no linear layer: {type(module).__name__}"
            )
    count = shape[0] if width else 1
    wanted = [[(expert, part) for part in range(width or 1)] for expert in range(count)]
    for expert, part in sorted(found.keys() ^ {position for row in wanted for position in row}):
        if expert >= count:
            raise Error(f"the checkpoint has {found[expert, part].name}, and the config's model has {count} experts")
        which = ("gate", "up")[part] if width == 2 else name.removesuffix("_proj")
        raise Error(f"the {which} projection of {owner}.{expert} is missing or dense, beside a quantised {some.name}")
    return WeightSlot(key, shape, [[found[position] for position in row] for row in wanted], bool(width), is_router)
