"""Finding the quantised weights among a checkpoint's tensors, and reading one."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from tileroller.errors import Error
from tileroller.library.quantized import Quantized
from tileroller.pytorch.loading.files import CheckpointTensors
from tileroller.pytorch.loading.schemes import Scheme
from tileroller.pytorch.stored import PARTS, described_weight, stored_weight

_SIGNS = {"qweight", "qzeros", "weight_packed", "weight_scale", "weight_scale_inv", "blocks"}
_STACK = re.compile(r"(gate_up_proj|down_proj)(?:_(.+))?")  # of all experts, with the part's name run on
_STACK_PARTS = {None: "weight", "scale": "weight_scale", "scale_inv": "weight_scale_inv"}


class StoredLayer(NamedTuple):
    name: str
    weight_key: str  # that a dense checkpoint would have in its place
    keys: dict[str, str]  # in the file, by part, the bias aside
    bias_key: str | None = None
    scheme: Scheme | None = None  # None for our own

    def read(self, tensors: CheckpointTensors, zero_overflow: str | None) -> Quantized:
        if self.scheme is None:
            return stored_weight({key: tensors[key] for key in self.keys.values()}, self.weight_key, None, None)
        group = self.scheme.group_of(self.name)
        parts = {part: tensors[key] for part, key in self.keys.items()}
        try:
            if absent := [part for part in group.needs if part not in parts]:
                raise Error(f"{absent[0]} is missing, and the config says that there is one")
            return Quantized.from_checkpoint(parts, self.scheme.name, block=group.block, zero_overflow=zero_overflow)
        except Error as error:
            raise Error(f"{self.name} cannot be loaded: {error}") from None


def find_layers(tensors: CheckpointTensors, scheme: Scheme | None) -> list[StoredLayer]:
    keys = set(tensors)
    layers = [_our_layer(weight, keys) for weight in filter(None, map(described_weight, tensors))]
    keys -= {key for layer in layers for key in layer.keys.values()}
    grouped: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for key in sorted(keys):
        name, _, part = key.rpartition(".")
        weight_key = f"{name}.weight"
        if stack := _STACK.fullmatch(part):
            name = weight_key = f"{name}.{stack[1]}"
            part = _STACK_PARTS.get(stack[2], stack[2])
        grouped[name, weight_key][part] = key
    for (name, weight_key), parts in grouped.items():
        if _SIGNS & parts.keys() or ("weight" in parts and not tensors.is_dense(parts["weight"])):
            if scheme is None:
                raise Error(f"{name} is quantised, as {', '.join(parts)}, and config.json has no quantization_config")
            bias_key = parts.pop("bias", None)
            layers.append(StoredLayer(name, weight_key, parts, bias_key, scheme))
    return layers


def _our_layer(weight: str, keys: set[Any]) -> StoredLayer:
    parts = {part: f"{weight}_{part}" for part in PARTS} | {"stand-in": weight}
    return StoredLayer(weight.removesuffix(".weight"), weight, {part: x for part, x in parts.items() if x in keys})
