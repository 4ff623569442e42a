"""`load`. transformers builds the dense model around weights that take no memory, and ours then replace those."""

import copy
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.library.checkpoints.layer import ACTIVATION_SCALE
from tileroller.pytorch.conversion import widening_layers
from tileroller.pytorch.experts import adopt_experts, is_experts
from tileroller.pytorch.linear import adopt_linear
from tileroller.pytorch.loading.files import CheckpointTensors, open_tensors
from tileroller.pytorch.loading.layers import StoredLayer, find_layers
from tileroller.pytorch.loading.places import WeightSlot, find_places
from tileroller.pytorch.loading.schemes import CONFIG_ENTRIES, find_scheme
from tileroller.pytorch.module import check_target
from tileroller.pytorch.saving import CONFIG_KEY


def load(
    folder: str | os.PathLike[str], *, target: str | None = None, zero_overflow: str | None = None
) -> torch.nn.Module:
    """The transformers model in `folder`, on the CPU. It runs there if it has a `target`.

    `zero_overflow` is that of `Quantized.from_checkpoint`, for the few GPTQ checkpoints that need it.
    """
    check_target(target)
    _check_packages()
    import transformers

    path = Path(folder)
    if not (path / "config.json").is_file():
        raise Error(f"{path} has no config.json; give the folder of a checkpoint, or one that save_pretrained wrote")
    scheme = find_scheme(path)
    if zero_overflow is not None and (scheme is None or scheme.name != "gptq"):
        raise Error(f"zero_overflow is for the scheme gptq, which {path} does not have; leave it out")
    skeleton = _skeleton(path)
    with open_tensors(path) as tensors:
        layers = find_layers(tensors, scheme)
        places = find_places(skeleton, layers)
        state = _dense_tensors(skeleton, tensors, layers, places)
        dtype = skeleton.config.dtype or _first_type(tensors)
        for place in places:
            is_dense = place.is_router
            state[place.key] = (
                place.read(tensors, None, zero_overflow).dequantize() if is_dense else _stand_in(skeleton, place, dtype)
            )
        model = _dense_model(path, skeleton, state, dtype, is_strict=scheme is not None)
        if layers and scheme is None:
            _restore_types(model, tensors)
        _quantize(model, [place for place in places if not place.is_router], tensors, target, zero_overflow)
    if (path / "generation_config.json").is_file():
        try:
            model.generation_config = transformers.GenerationConfig.from_pretrained(path)
        except (OSError, ValueError, TypeError) as error:
            raise Error(f"{path / 'generation_config.json'} cannot be read: {error}") from None
    return model


def _check_packages() -> None:
    for name, oldest in {"transformers": (5, 17), "safetensors": (0, 8)}.items():
        version = import_module(name).__version__ if find_spec(name) else "0.0"
        if tuple(map(int, version.split(".")[:2])) < oldest:
            raise Error(f"load needs the package {name}, {oldest[0]}.{oldest[1]} or later; install it")


def _skeleton(path: Path) -> torch.nn.Module:
    """The dense model, on the meta device."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=False)
        architecture = getattr(transformers, config.architectures[0])
        if not issubclass(architecture, transformers.PreTrainedModel):
            raise TypeError(f"{architecture.__name__} is no model")
        _forget_loader_settings(config)
        with torch.device("meta"):
            return architecture(config)
    except Exception as error:  # configs are validated by several libraries, each with errors of its own
        raise Error(f"{path / 'config.json'} describes no model of transformers' own: {error}") from None


def _forget_loader_settings(config: Any) -> None:
    for key in (CONFIG_KEY, *CONFIG_ENTRIES):
        vars(config).pop(key, None)
    for key in ("_attn_implementation_internal", "_experts_implementation_internal"):
        if "/" in str(vars(config).get(key)):  # code on the hub, which transformers would fetch and run
            vars(config)[key] = None
    for name in config.sub_configs:
        if (inner := getattr(config, name, None)) is not None:
            _forget_loader_settings(inner)


def _first_type(tensors: CheckpointTensors) -> torch.dtype | None:
    """For a config that names none. A norm's gain or a bias has the model's, and is small."""
    keys = (key for key in tensors if key.endswith((".weight", ".bias")) and tensors.is_dense(key))
    key = min(keys, key=lambda key: tensors.lazy(key).get_shape()[1:], default=None)
    return tensors.dense_type(key) if key else torch.get_default_dtype()


def _dense_tensors(
    skeleton: torch.nn.Module, tensors: CheckpointTensors, layers: Sequence[StoredLayer], places: Sequence[WeightSlot]
) -> dict[str, Any]:
    own = skeleton.state_dict()
    own_names = {key.rpartition(".")[2] for key in own}
    taken = {key for layer in layers for key in layer.keys.values()}
    taken |= {
        key for key in tensors if (x := key.rpartition(".")[2]) not in own_names and ACTIVATION_SCALE.fullmatch(x)
    }
    for place in places:
        has_bias = f"{place.key.removesuffix('weight')}bias" in own or f"{place.key}_bias" in own
        for key in [layer.bias_key for row in place.layers for layer in row if layer.bias_key and not has_bias]:
            if tensors[key].any():  # AutoGPTQ gives every layer one, of zeros if need be
                raise Error(f"the checkpoint has {key}, and that layer of {type(skeleton).__name__} has no bias")
            taken.add(key)
    return {key: tensors.lazy(key) for key in tensors if key not in taken}


def _stand_in(skeleton: torch.nn.Module, place: WeightSlot, dtype: torch.dtype) -> torch.Tensor:
    """Of the type that transformers wants, since its cast would write out every element."""
    plan = skeleton._get_dtype_plan(dtype)
    dtype = next((kept for name, kept in plan.items() if re.search(name.replace("*", ".*"), place.key)), dtype)
    return torch.zeros((), dtype=dtype, device="cpu").expand(skeleton.get_parameter(place.key).shape)


def _dense_model(
    path: Path, skeleton: torch.nn.Module, state: dict[str, torch.Tensor], dtype: torch.dtype, *, is_strict: bool
) -> torch.nn.Module:
    """Another writer's tensor that the model has no use for may be a transform, or a scale."""
    options = {"output_loading_info": True, "ignore_mismatched_sizes": True, "use_kernels": False}
    try:
        model, found = type(skeleton).from_pretrained(
            None, config=copy.deepcopy(skeleton.config), state_dict=state, dtype=dtype, **options
        )
    except RuntimeError as error:
        raise Error(f"the dense weights in {path} do not fit its config: {error}") from None
    if found["missing_keys"]:
        raise Error(f"{path} has no {min(found['missing_keys'])}; save or download the whole model again")
    if found["mismatched_keys"]:
        key, shape, wanted = min(found["mismatched_keys"])
        raise Error(f"{key} has shape {tuple(shape)}, and the config's model needs {tuple(wanted)}")
    if found["unexpected_keys"] and is_strict:
        key = min(found["unexpected_keys"])
        raise Error(
            f"{path} has {key}, which {type(model).__name__} has no place for, and which may change its weights"
        )
    return model


def _restore_types(model: torch.nn.Module, tensors: CheckpointTensors) -> None:
    """What we saved comes back bit for bit. transformers has given each tensor the type that it would choose."""
    for key, tensor in model.state_dict(keep_vars=True).items():
        if key in tensors and tensors.dense_type(key) not in (None, tensor.dtype):
            tensor.data = tensors[key]


def _quantize(
    model: torch.nn.Module,
    places: Sequence[WeightSlot],
    tensors: CheckpointTensors,
    target: str | None,
    overflow: str | None,
) -> None:
    by_module: dict[str, dict[str, WeightSlot]] = defaultdict(dict)
    for place in places:
        name, _, weight = place.key.rpartition(".")
        by_module[name][weight] = place
    widening = widening_layers(model, by_module)
    for name, own in by_module.items():
        module = model.get_submodule(name)
        weights = {weight: place.read(tensors, target, overflow) for weight, place in own.items()}
        if is_experts(module):
            adopt_experts(module, weights, name, target)
        else:
            adopt_linear(module, weights["weight"], name, target, widens=name in widening)
