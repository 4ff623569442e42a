"""Kernels that are kept in files, and run without the function that they came from."""

from tileroller.api.saved.archive import read_contents, save
from tileroller.api.saved.contents import Contents
from tileroller.api.saved.example import Example
from tileroller.api.saved.loaded import SavedKernel, open_kernel

__all__ = ["Contents", "Example", "SavedKernel", "open_kernel", "read_contents", "save"]
