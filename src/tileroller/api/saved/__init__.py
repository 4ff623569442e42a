"""Kernels that are kept in files, and run without the function that they came from."""

from tileroller.api.saved.archive import load, save
from tileroller.api.saved.example import Example
from tileroller.api.saved.loaded import Contents, SavedKernel

__all__ = ["Contents", "Example", "SavedKernel", "load", "save"]
