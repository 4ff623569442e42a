"""Quantizing, dequantizing and rearranging arrays that are in host memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.api.building import COMPILING
from tileroller.expr import Expr, evaluate, variable
from tileroller.numerics import packing
from tileroller.numerics.formats import WHOLE, Block, held_as
from tileroller.numerics.recipes import Recipe
from tileroller.numerics.rounding import converted
from tileroller.numerics.types import as_dtype, f32
from tileroller.program.evaluation import spread
from tileroller.program.indexing import Indexing, stored_indices, stored_shape
from tileroller.runtime.arrays import Stored
from tileroller.tracing.encoding import encoded


def quantized(values: NDArray[Any], recipe: Recipe) -> list[NDArray[Any]]:
    """The recipe's arrays."""
    blocks = _Blocks(values.shape)
    with COMPILING, np.errstate(all="ignore"):
        made = encoded(blocks.named(values.astype(np.float32)), as_dtype(values.dtype), recipe, blocks)
        return [_held(blocks.value(made[name])) for name in recipe.arrays]


def _held(elements: NDArray[Any]) -> NDArray[Any]:
    dtype = as_dtype(elements.dtype)
    elements = np.ascontiguousarray(elements)
    return packing.pack(elements, dtype) if dtype.bits < 8 else elements.view(held_as(dtype).numpy)


class _Blocks:
    """See `encoding.Blocks`. Each array that has been computed is a variable."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._arrays = shape, dict[str, NDArray[Any]]()

    def named(self, array: NDArray[Any]) -> Expr:
        self._arrays[name := f"array{len(self._arrays)}"] = array
        return variable(name, as_dtype(array.dtype))

    def value(self, x: Expr) -> NDArray[Any]:
        return np.asarray(evaluate(x, self._arrays))

    def _lengths(self, block: Block) -> list[tuple[int, int]]:
        return [(d, block[d]) for d in (-1, -2)[: len(self._shape)] if block[d] != 1]

    def largest(self, of_elements: Expr, block: Block) -> Expr:
        array = self.value(of_elements)
        for d, length in self._lengths(block):
            if length == WHOLE:
                array = array.max(d, keepdims=True, initial=-np.inf)
            else:
                array = np.maximum.reduceat(array, np.arange(0, self._shape[d], length), d)
        return self.named(array)

    def kept(self, of_blocks: Expr, block: Block) -> Expr:
        return self.named(self.value(of_blocks))

    def spread(self, of_blocks: Expr, block: Block) -> Expr:
        array = self.value(of_blocks)
        for d, length in self._lengths(block):
            if length != WHOLE:
                array = array.repeat(np.diff([*range(0, self._shape[d], length), self._shape[d]]), d)
        return self.named(array)


def dequantized(parts: Sequence[Stored]) -> NDArray[np.float32]:
    elements = {part.role: _elements(part) for part in parts}
    codes, zeros, scales, outer = (
        np.asarray(converted(elements.get(role, int(role != "zeros")), f32))
        for role in ("", "zeros", "scales", "outer_scale")
    )
    with np.errstate(all="ignore"):
        values: NDArray[np.float32] = (codes - zeros) * scales * outer
    if "order" in elements:
        return np.take_along_axis(values, np.broadcast_to(np.argsort(elements["order"]), values.shape), -1)
    return values


def rearranged(stored: Stored, order: Indexing) -> NDArray[np.uint8]:
    elements = np.zeros(stored_shape(order, stored.shape), stored.dtype.numpy)
    elements[tuple(stored_indices(order, np.indices(stored.shape, sparse=True)))] = _elements(stored)
    return packing.pack(elements, stored.dtype)


def _elements(stored: Stored) -> NDArray[Any]:
    """Each at its own index."""
    array = np.asarray(stored.array)
    array = array.view(stored.dtype.numpy) if stored.dtype.bits >= 8 else packing.unpack(array, stored.dtype)
    return spread(array, stored.indexing, stored.shape)
