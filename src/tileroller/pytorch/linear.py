"""A linear layer with a quantised weight."""

import torch

from tileroller.library.matmul import matmul
from tileroller.library.quantized import Quantized
from tileroller.numerics.recipes import Recipe
from tileroller.pytorch.dense import zero_weight
from tileroller.pytorch.module import QuantizedModule, check_target
from tileroller.pytorch.projection import projected
from tileroller.pytorch.weight import Weight
from tileroller.runtime.pytorch import describe


class Linear(QuantizedModule):
    """`torch.nn.Linear` with a frozen, quantised weight, which is zero until a state is loaded. `convert` makes these.

    CPU tensors need a `target` to emulate.
    """

    _widens = False  # whether the model wants results of the layer's type, where that is wider than the input's

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: torch.device | None = None,
        dtype: torch.dtype | None = None,
        *,
        format: str = "mxfp4",
        block: int | tuple[int, int] | None = None,
        zero_points: bool = False,
        target: str | None = None,
    ) -> None:
        super().__init__()
        check_target(target)
        recipe = Recipe.of(format, block, zero_points)
        self.in_features, self.out_features, self.target = in_features, out_features, target
        self.bias = torch.nn.Parameter(torch.zeros(out_features, device=device, dtype=dtype)) if bias else None
        self._dtype = dtype or torch.get_default_dtype()
        self._hold({"weight": zero_weight((out_features, in_features), recipe, self._dtype, device)})

    @property
    def weight(self) -> Weight:
        return self._weight("weight")

    @property
    def format(self) -> str:
        return self._quantized_forms["weight"][0]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if input.is_nested:
            describe(input)  # which refuses it by name
        dtype, is_eager = input.dtype, not torch.compiler.is_dynamo_compiling()
        may_cast = not is_eager or torch._C._is_any_autocast_enabled()  # which is quicker to ask
        if (
            may_cast
            and dtype != torch.float64
            and torch.is_autocast_enabled(place := "cuda" if input.is_cuda else "cpu")
        ):
            input = input.to(dtype := torch.get_autocast_dtype(place))
        elif self._widens:
            dtype = torch.promote_types(dtype, self._dtype)
        if is_eager and (kept := self._kept.get("weight")):
            parameters = self._parameters  # `self.bias` would first fail, and then ask `__getattr__`
            bias = parameters["bias"] if "bias" in parameters else self.bias  # noqa: SIM401
            if (result := projected(input, kept, self._buffers, bias, dtype, self.target)) is not None:
                return result
        rows = input.flatten(0, -2) if input.ndim > 2 else input  # one product, so that the weight is read once
        result = matmul(rows, self._transposed("weight"), self.bias, out_dtype=dtype, target=self.target)
        return result.view(*input.shape[:-1], self.out_features) if input.ndim > 2 else result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, {super().extra_repr()}"


def adopt_linear(layer: torch.nn.Module, q: Quantized, name: str, target: str | None, *, widens: bool) -> None:
    Linear.adopt(layer, {"weight": q}, name, target)
    layer._widens = widens
