"""What a model gets when it reads the weight of a quantised layer."""

from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves

from tileroller.errors import Error
from tileroller.library.quantized import Quantized
from tileroller.numerics import mx


class _NoSuchAttribute(Error, AttributeError):
    """`hasattr` must still answer."""


class Weight(Quantized):
    """With the `device` and `dtype` that models ask for. Any other use as a tensor is refused, naming the layer."""

    def __init__(self, q: Quantized, dtype: torch.dtype, layer_name: str | None) -> None:
        self._quantized, self._layer_name = q, layer_name
        self.scales, self.format, self.axis, self.layout = q.scales, q.format, q.axis, q.layout
        self.zeros, self.outer_scale, self.order, self.block = q.zeros, q.outer_scale, q.order, q.block
        self.parts, self.is_transposed = q.parts, q.is_transposed
        self.device, self.dtype = q.data.device, dtype

    @property
    def data(self) -> torch.Tensor:
        return self._quantized.data

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        raise Error("assigning to the data of a quantised weight would not change its layer; use load_state_dict")

    @property
    def T(self) -> "Weight":
        return Weight(self._quantized.T, self.dtype, self._layer_name)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> NoReturn:
        """That this exists also keeps `TransformerEncoderLayer` off its fused path, which reads weights itself."""
        weight = next(x for x in tree_leaves((args, kwargs)) if isinstance(x, Weight))
        raise Error(weight._refusal(function.__name__))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        raise _NoSuchAttribute(self._refusal(f".{name}"))

    def _refuse(self, *operands: object) -> NoReturn:
        raise Error(self._refusal("arithmetic or indexing"))

    __matmul__ = __rmatmul__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __getitem__ = __setitem__ = _refuse

    def _refusal(self, operation: str) -> str:
        problem = f"{operation} cannot read an {'MX' if self.format in mx.FORMATS else self.format} weight"
        if self._layer_name is None:
            return f"{problem}; use its dequantize(), or have convert skip the layer"
        return (
            f"{problem}, that of {self._layer_name or 'the layer'}. If the model reads it itself, keep this layer and "
            f"its like dense with convert(model, skip=[{self._layer_name!r}, ...]); otherwise use its dequantize()"
        )
