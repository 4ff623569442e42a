"""What a checkpoint's config says of its quantisation.

The tensors say which layers are quantised, and with how many bits. The config names the scheme, gives what the shapes
may leave open, and shows packings and transforms that would look like the ones we read.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tileroller.errors import Error
from tileroller.pytorch.loading.files import read_json
from tileroller.pytorch.saving import CONFIG_KEY

CONFIG_ENTRIES = "quantization_config", "compression_config"
_SIDE_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq", "quant_config.json": "awq"}
_COMPRESSED_FORMATS = (
    *("dense", "int-quantized", "float-quantized", "naive-quantized", "pack-quantized", "mixed-precision"),
    *("nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized"),
)
_MODELOPT_ALGORITHMS = (
    *("nvfp4", "w4a16_nvfp4", "mxfp4", "w4a16_mxfp4", "w4a8_mxfp4_fp8", "mxfp8", "w8a16", "mixed_precision"),
    *("fp8", "fp8_per_channel_per_token", "fp8_pb_wo"),
)


class LayerGroup(NamedTuple):
    """Layers that were quantised alike."""

    block: Any = None
    needs: tuple[str, ...] = ()  # tensors without which the others would still read, wrongly
    targets: tuple[str | re.Pattern[str], ...] = ("Linear",)


class Scheme(NamedTuple):
    name: str
    groups: tuple[LayerGroup, ...] = ()

    def group_of(self, layer: str) -> LayerGroup:
        """In compressed-tensors' order: by name, by pattern, by class."""
        targets = [(target, group) for group in self.groups for target in group.targets]
        found = [group for target, group in targets if target == layer]
        found += [group for target, group in targets if isinstance(target, re.Pattern) and target.match(layer)]
        found += [group for target, group in targets if target == "Linear"]
        return found[0] if found else self.groups[0] if len(self.groups) == 1 else LayerGroup()


def find_scheme(folder: Path) -> Scheme | None:
    config = read_json(folder / "config.json")
    if CONFIG_KEY in config and "tileroller" in str(config[CONFIG_KEY]):  # perhaps saved over another's checkpoint
        return None
    try:
        entries = [part.get(key) for part in (config, config.get("text_config") or {}) for key in CONFIG_ENTRIES]
        settings: dict[str, Any] = next(filter(None, entries), {})
        for name, method in _SIDE_FILES.items():
            if (folder / name).is_file() and settings.get("quant_method", method) == method:
                settings = {"quant_method": method} | read_json(folder / name) | settings
        return _scheme(settings) if settings else None
    except (AttributeError, KeyError, TypeError, re.error) as error:
        raise Error(f"the quantization_config of {folder} is malformed: {error!r}") from None


def _scheme(settings: Mapping[str, Any]) -> Scheme:
    readers = {"gptq": _gptq, "awq": _awq, "compressed-tensors": _compressed_tensors, "fp8": _fp8}
    readers |= {"modelopt": _modelopt, "mxfp4": lambda settings: Scheme("gpt-oss")}
    method = "modelopt" if "quant_algo" in settings and "quant_method" not in settings else None
    return readers[_one_of(settings, "quant_method", tuple(readers), method)](settings)


def _gptq(settings: Mapping[str, Any]) -> Scheme:
    _one_of(settings, "bits", (4, 8), 4)
    _absent(settings, "is_marlin_format", "rotation", "adapter")
    keys = [key for key in ("checkpoint_format", "format") if settings.get(key)]
    name, *others = {_one_of(settings, key, ("gptq", "gptq_v2")) for key in keys} or {"gptq"}
    if others:
        raise Error("the checkpoint's format and checkpoint_format disagree on whether it is gptq or gptq_v2")
    block = None if settings.get("dynamic") else settings.get("group_size")  # which gives some layers their own
    is_reordered = settings.get("desc_act") and not settings.get("static_groups") and block != -1
    return Scheme(name, (LayerGroup(block, ("g_idx",) if is_reordered else ()),))


def _awq(settings: Mapping[str, Any]) -> Scheme:
    for key in ("bits", "w_bit"):
        _one_of(settings, key, (4,), 4)
    for key in ("version", "format", "checkpoint_format"):
        _one_of(settings, key, ("gemm",), "gemm")
    _absent(settings, "rotation", "adapter")
    block = None if settings.get("dynamic") else settings.get("group_size", settings.get("q_group_size"))
    return Scheme("awq", (LayerGroup(block),))


def _fp8(settings: Mapping[str, Any]) -> Scheme:
    return Scheme("fp8", (LayerGroup(settings.get("weight_block_size")),))


def _modelopt(settings: Mapping[str, Any]) -> Scheme:
    inner = {**settings.get("quantization", {}), **settings}
    if inner.get("quant_algo") is not None:  # as when only the KV cache is quantised
        _one_of(inner, "quant_algo", _MODELOPT_ALGORITHMS)
    _absent(inner, "pre_quant_scale")
    return Scheme("modelopt")


def _compressed_tensors(settings: Mapping[str, Any]) -> Scheme:
    _one_of(settings, "format", _COMPRESSED_FORMATS, "dense")
    _one_of(settings.get("sparsity_config") or {}, "format", ("dense",), "dense", "sparsity_config's ")
    for transform in (settings.get("transform_config") or {}).get("config_groups", {}).values():
        for use in transform["apply"]:  # these two are already in the weights
            _one_of(use, "location", ("weight_input", "weight_output"), None, "transform_config's ")
    groups = (settings.get("config_groups") or {}).values()
    return Scheme("compressed-tensors", tuple(_compressed_group(group) for group in groups if group.get("weights")))


def _compressed_group(group: Mapping[str, Any]) -> LayerGroup:
    weights = group["weights"]
    _one_of(group, "format", _COMPRESSED_FORMATS, "dense")
    _one_of(weights, "type", ("int", "float"), "int")
    blocks = {"tensor": (-1, -1), "channel": -1, "block": weights.get("block_structure")}
    needs = [] if weights.get("symmetric", True) else ["weight_zero_point"]
    if weights.get("actorder") in (True, "group", "dynamic"):
        needs.append("weight_g_idx")
    targets = tuple(re.compile(x.removeprefix("re:")) if x.startswith("re:") else x for x in group["targets"])
    return LayerGroup(blocks.get(weights.get("strategy"), weights.get("group_size")), tuple(needs), targets)


def _one_of(settings: Mapping[str, Any], key: str, known: tuple[Any, ...], default: Any = None, owner: str = "") -> Any:
    value = default if settings.get(key) is None else settings[key]
    value = value.lower() if isinstance(value, str) else value
    if value not in known:
        raise Error(f"the checkpoint's {owner}{key} is {value!r}, and tileroller reads {', '.join(map(str, known))}")
    return value


def _absent(settings: Mapping[str, Any], *keys: str) -> None:
    for key in keys:
        if settings.get(key):
            raise Error(f"the checkpoint's config has {key}={settings[key]!r}, which tileroller does not read")
