"""Choosing which of a model's layers get quantised weights, and saying why the others do not."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import chain
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.numerics.recipes import Recipe
from tileroller.pytorch.dense import quantized_weight, why_not_dense
from tileroller.pytorch.experts import PROJECTIONS, adopt_experts, is_experts, why_not_experts
from tileroller.pytorch.linear import adopt_linear
from tileroller.pytorch.module import QuantizedModule, as_rows, check_target

_SKIPPED, _EMBEDDING = "it is in skip", "it is an embedding's table"
_EMBEDDINGS = (torch.nn.Embedding, torch.nn.EmbeddingBag)


class Converted(list[str]):
    """The names of the converted layers. `left` has the reason for each weight that stayed as it was, by its name."""

    left: dict[str, str]


def convert(
    model: torch.nn.Module,
    format: str = "mxfp4",
    *,
    block: int | tuple[int, int] | None = None,
    zero_points: bool = False,
    skip: Collection[str] = (),
    target: str | None = None,
) -> Converted:
    """Turn the linear layers and the experts of `model` into `Linear`s and `Experts`, in place, and return their names.

    The modules named in `skip` stay with all that they hold, and so do embeddings. A warning says which other weights
    stay dense, and why. A model on the CPU needs a `target` to run.
    """
    recipe = Recipe.of(format, block, zero_points)
    multiple = recipe.format.row_multiple
    check_target(target)
    if not isinstance(model, torch.nn.Module):
        raise Error(f"convert takes a torch.nn.Module, and was given a {type(model).__name__}")
    modules = dict(model.named_modules(remove_duplicate=False))
    if isinstance(skip, str) or set(skip) - set(modules):
        raise Error(f"skip is {skip!r}; give a list of names from the model's named_modules()")
    skipped = {inner for name in skip for inner in modules[name].modules()}
    converted = _choose(model, skipped, multiple)
    summary = _summary(model, converted.left)
    if not converted:
        inputs = f" and a multiple of {multiple} inputs" if multiple > 1 else ""
        wanted = f"torch.nn.Linear or experts with a dense weight of its own{inputs}"
        raise Error(f"the model holds no {wanted}" + (f"; convert {summary}" if summary else ""))
    if summary:
        warnings.warn(f"convert {summary}", stacklevel=2)
    widening = widening_layers(model, converted)
    for name in converted:
        layer = modules[name]
        if is_experts(layer):
            weights = {part: quantized_weight(as_rows(layer, getattr(layer, part)), recipe) for part in PROJECTIONS}
            adopt_experts(layer, weights, name, target)
        else:
            adopt_linear(layer, quantized_weight(layer.weight, recipe), name, target, widens=name in widening)
    return converted


def widening_layers(model: torch.nn.Module, names: Collection[str]) -> set[str]:
    """Those that the model keeps in a wider type than its other weights, because their results overflow that.

    T5 does so with `wo`, and converts the layer's input only if its weight is a tensor, which ours is not.
    """
    sizes = [p.element_size() for p in model.parameters() if _is_weight(p) and p.is_floating_point()]
    narrowest = min((size for size in sizes if size > 1), default=0)
    listed = {  # by transformers, whatever type the model has now
        part
        for module in model.modules()
        for attribute in ("_keep_in_fp32_modules", "_keep_in_fp32_modules_strict")
        for part in getattr(module, attribute, None) or ()
    }
    return {
        name
        for name in names
        if isinstance(layer := model.get_submodule(name), torch.nn.Linear)
        and (layer.weight.element_size() > narrowest or any(f".{x}." in f".{name}." for x in listed))
    }


def _choose(model: torch.nn.Module, skipped: Collection[Any], multiple: int) -> Converted:
    owners = defaultdict(list)
    for module in model.modules():
        for parameter in module.parameters(recurse=False):
            owners[id(parameter)].append(module)
    converted, reasons = Converted(), {}
    for name, module in model.named_modules():
        if isinstance(module, QuantizedModule):
            continue
        if reason := _SKIPPED if module in skipped else _why_left(module, owners, multiple):
            reasons[name] = reason
        else:
            converted.append(name)
    weights = ((name, name.rpartition(".")[0]) for name, p in model.named_parameters() if _is_weight(p))
    converted.left = {name: reasons[owner] for name, owner in weights if owner in reasons}
    return converted


def _why_left(module: torch.nn.Module, owners: Mapping[int, list[Any]], multiple: int) -> str | None:
    if isinstance(module, _EMBEDDINGS):
        return _EMBEDDING
    if is_experts(module):
        if reason := why_not_experts(module):
            return reason
        weights = [getattr(module, part) for part in PROJECTIONS]
    elif not isinstance(module, torch.nn.Linear):
        return f"it belongs to a {type(module).__name__}, which is no torch.nn.Linear"
    elif type(module) is not torch.nn.Linear:
        return f"it belongs to a {type(module).__name__}, a subclass that may compute something else"
    else:
        weights = [module.weight]
    if "forward" in vars(module):
        return "its layer's forward was replaced, as for offloading"
    return next(filter(None, (_why_weight_is_left(module, weight, owners, multiple) for weight in weights)), None)


def _why_weight_is_left(
    module: torch.nn.Module, weight: torch.Tensor, owners: Mapping[int, list[Any]], multiple: int
) -> str | None:
    tensors = chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False))
    if reason := why_not_dense(weight, [name for name, _ in tensors]):
        return f"the layer is not dense: {reason}"
    sharing = owners.get(id(weight), [])
    if any(isinstance(other, _EMBEDDINGS) for other in sharing):
        return _EMBEDDING
    if not sharing:
        return "its layer's weight is no parameter"
    if len(sharing) > 1:
        return "it is tied to another module's"
    if as_rows(module, weight).shape[-1] % multiple:
        return f"its layer's inputs are no multiple of {multiple}"
    return None


def _is_weight(parameter: torch.Tensor) -> bool:
    """Not a bias or a norm's gain, which nobody expects to be quantised."""
    return not torch.nn.parameter.is_lazy(parameter) and parameter.ndim > 1


def _summary(model: torch.nn.Module, left: Mapping[str, str]) -> str | None:
    """Of what the caller may not expect, the largest part first."""
    sizes = {name: p.numel() for name, p in model.named_parameters() if _is_weight(p)}
    elements: Counter[str] = Counter()
    names = defaultdict(list)
    for name, reason in left.items():
        if reason not in (_SKIPPED, _EMBEDDING):
            elements[reason] += sizes[name]
            names[reason].append(name)
    if not elements.total():
        return None
    total = sum(sizes.values())
    lines = [f"leaves {elements.total() / total:.1%} of the model's weights dense:"]
    for reason, count in elements.most_common():
        first, *others = names[reason]
        more = f" and {len(others)} more" if others else ""
        lines.append(f"  {count / total:.1%} in {first}{more}: {reason}")
    return "\n".join(lines)
