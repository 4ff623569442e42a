"""Telling a dense weight from the codes of another library's quantised one, and quantising it."""

import re
from collections.abc import Iterable
from typing import cast

import torch

from tileroller.errors import Error
from tileroller.library.quantized import Quantized, quantize
from tileroller.numerics.formats import MATRIX, ROW, WHOLE, held_as
from tileroller.numerics.recipes import Assembler, Recipe
from tileroller.numerics.types import as_dtype, f32, i8
from tileroller.pytorch.stacking import stacked
from tileroller.runtime.pytorch import element_type

# Floats of 8 bits come with a scale, even when that is in another file of the checkpoint.
_DENSE_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# What libraries keep beside a weight to give it its meaning: weight_scale, weight.absmax, qzeros, bitsandbytes' SCB.
_COMPANION = re.compile(r"^weight.|scale|zero|^SCB$")


def why_not_dense(weight: torch.Tensor, siblings: Iterable[str]) -> str | None:
    """`siblings` are the names of the layer's other tensors."""
    if companion := next(filter(_COMPANION.search, siblings), None):
        return f"its weight comes with {companion}"
    if not isinstance(weight, torch.Tensor) or type(weight).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"its weight is a {type(weight).__name__}"
    if weight.dtype not in _DENSE_TYPES:
        return f"its weight is of {weight.dtype}"
    if weight.layout != torch.strided:
        return f"its weight has the layout {weight.layout}"
    return None


def quantized_weight(weight: torch.Tensor, recipe: Recipe) -> Quantized:
    if weight.is_meta:
        return zero_weight(tuple(weight.shape), recipe, weight.dtype, weight.device)

    def quantized(values: torch.Tensor) -> Quantized:
        return quantize(values, recipe.format.name, block=recipe.block, zero_points=recipe.zero_points)

    if weight.is_cuda:
        return quantized(weight.detach())
    values = weight.detach().cpu()
    # NumPy's temporaries are several times the size of what it quantises.
    q = stacked(map(quantized, values), len(values), "the experts") if values.ndim > 2 else quantized(values)
    return Quantized(**{part: x.to(weight.device) for part, x in q.arrays().items()}, format=q.format, block=q.block)


def zero_weight(shape: tuple[int, ...], recipe: Recipe, dtype: torch.dtype, device: torch.device) -> Quantized:
    *batch, rows, columns = shape
    format = recipe.format
    if columns % format.row_multiple:
        raise Error(f"in_features is {columns}; an {format.name} weight needs a multiple of {format.row_multiple}")
    blocks = [1 if x == WHOLE else -(-size // x) for size, x in zip((rows, columns), recipe.block, strict=True)]
    kinds = {
        "data": ((rows, columns * format.codes.bits // 8), format.codes),
        "scales": (blocks, recipe.scale_type(as_dtype(dtype))),
        "zeros": (blocks, i8),
        "outer_scale": ((1, 1), f32),
    }
    arrays = (
        torch.zeros(*batch, *sizes, dtype=element_type(held_as(kind)), device=device)
        for sizes, kind in map(kinds.__getitem__, recipe.arrays)
    )
    return cast(Quantized, Assembler(Quantized, recipe)(arrays))


def recipe_of(q: Quantized) -> Recipe:
    """For other values in the same form."""
    block = q.block or (MATRIX if q.scales.shape[-2:] in ((), (1, 1)) else ROW)
    return Recipe.of(q.format, block, q.zeros is not None)
