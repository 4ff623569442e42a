"""Making what transformers' `save_pretrained` writes of a converted model fail in `from_pretrained`.

That function builds the dense model, and draws at random each weight that it does not find. It takes a quantisation
method that it does not know for none, and the process that calls it may never have imported tileroller. So the files
themselves must stop it. transformers has no hook for saving, and `convert` may have seen only a part of the model, so
the method is wrapped for all models. Those without our layers pass straight through.
"""

import inspect
import json
import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch

from tileroller.errors import Error
from tileroller.files import write_atomically
from tileroller.pytorch.stored import described_weight

# The entry of config.json that names a file of weights. from_pretrained refuses this value, and quotes it.
CONFIG_KEY = "transformers_weights"
_ADVICE = "this model has quantised weights; load it with tileroller.pytorch.load(folder)"


def guard_save_pretrained() -> None:
    if base := getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None):
        _guard(base)


@cache
def _guard(base: Any) -> None:
    base.save_pretrained = _guarded(base.save_pretrained)


def _guarded(save: Callable[..., Any]) -> Callable[..., Any]:
    parameters = inspect.signature(save)

    @wraps(save)
    def save_pretrained(model: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not any(hasattr(module, "_quantized_forms") for module in model.modules()):
            return save(model, *args, **kwargs)
        call = parameters.bind(model, *args, **kwargs)
        given = call.arguments
        if given.get("push_to_hub"):
            raise Error(
                "save_pretrained would upload quantised weights before they are marked as such; call push_to_hub()"
            )
        if "save_original_format" in parameters.parameters:
            given["save_original_format"] = False  # its patterns would split and join our tensors like dense ones
        given["state_dict"] = _with_stand_ins(given.get("state_dict") or model.state_dict())
        result = save(*call.args, **call.kwargs)
        if given.get("is_main_process", True):
            _mark(Path(given["save_directory"]) / "config.json")
        return result

    return save_pretrained


def _with_stand_ins(state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """A `weight` of the wrong shape stops even a loader that brings its own config, or one with strict=False."""
    keys = filter(None, map(described_weight, state))
    return state | {key: torch.tensor(list(_ADVICE.encode()), dtype=torch.uint8, device="cpu") for key in keys}


def _mark(config: Path) -> None:
    if config.is_file():  # an adapter is saved without one
        marked = json.loads(config.read_bytes()) | {CONFIG_KEY: _ADVICE}
        write_atomically(config, f"{json.dumps(marked, indent=2, sort_keys=True)}\n".encode())
