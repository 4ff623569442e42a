"""Loading a transformers model from a quantised checkpoint, or from what `save_pretrained` wrote of ours."""

from tileroller.pytorch.loading.model import load

__all__ = ["load"]
