"""How each of PyTorch's operators is said in the language of kernels. Nothing here imports PyTorch."""

from tileroller.pytorch.backend.rules import attention, elementwise, indexing, products, reductions, views  # noqa: F401
from tileroller.pytorch.backend.rules.table import OpKind, OpRule, ResultSpec, conformed, find_rule

__all__ = ["OpKind", "OpRule", "ResultSpec", "conformed", "find_rule"]
