"""Layers for PyTorch models. `torch.compile` and gradients work without importing this."""

from tileroller.pytorch.backend import register as _register_back_end
from tileroller.pytorch.conversion import convert
from tileroller.pytorch.experts import Experts
from tileroller.pytorch.linear import Linear
from tileroller.pytorch.loading import load

_register_back_end()

__all__ = ["Experts", "Linear", "convert", "load"]
