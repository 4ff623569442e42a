"""Layers for PyTorch models. `torch.compile` and gradients work without importing this."""

from tileroller.pytorch.linear import Linear, convert

__all__ = ["Linear", "convert"]
