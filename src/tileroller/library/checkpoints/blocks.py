"""Which codes share each of a checkpoint's scales."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error
from tileroller.library.checkpoints.layer import Layer, Shape

_USUAL_BLOCK = 128, 128


def with_all_axes(layer: Layer, name: str, scales: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """Writers drop the axes that have one scale, from the last on."""
    *batch, rows, _ = shape
    if scales.size == 1 and scales.ndim <= len(shape):
        return np.broadcast_to(scales.reshape(()), (*batch, 1, 1))
    if scales.shape in (shape[:-2], shape[:-1]):
        return scales.reshape(*batch, -1, 1)
    if scales.ndim != len(shape) or scales.shape[:-2] != shape[:-2] or not scales.size:
        raise layer.wrong_shape(name, f"needs one for the weight, for each of its {rows} rows, or for each block")
    return scales


def find_block(layer: Layer, name: str, counts: Shape, shape: Shape, *, ragged: bool) -> int | tuple[int, int] | None:
    """From how many scales there are along the last two axes. If `ragged`, the writer allows a short last block."""
    counts, sizes = counts[-2:], shape[-2:]
    if layer.block:
        block = tuple(size if length == -1 else length for length, size in zip(layer.block, sizes, strict=True))
        if _counts(sizes, block) != counts:
            raise layer.wrong_shape(name, f"needs {_counts(sizes, block)} of them for blocks of {block}")
    elif ragged and counts[0] != sizes[0] and _counts(sizes, _USUAL_BLOCK) == counts:
        block = _USUAL_BLOCK
    else:
        block = tuple(_length(layer, name, size, count, ragged) for size, count in zip(sizes, counts, strict=True))
    if counts in ((1, 1), (sizes[0], 1)):
        return None
    return block[1] if block[0] == 1 else (block[0], block[1])


def check_fixed_block(layer: Layer, name: str, scales: NDArray[Any], shape: Shape, length: int) -> None:
    wanted = (*shape[:-1], -(-shape[-1] // length))
    if scales.shape != wanted:
        raise layer.wrong_shape(name, f"needs {wanted}, neither padded nor swizzled")
    if layer.block not in (None, (1, length)):
        raise Error(f"block is {layer.block}, and this layer's format has blocks of {length}")


def sorted_groups(layer: Layer, name: str, groups: int, columns: int) -> tuple[int, NDArray[Any] | None]:
    """The group size, and the order of columns that brings each group together, from each column's group."""
    index = layer.take(name, "int32", "int64", shape=(columns,))
    order = np.argsort(index, kind="stable").astype(np.int32)
    size = int((index == 0).sum())
    if not size or index.max() != groups - 1 or (index[order] != np.arange(columns) // size).any():
        raise Error(f"{name} does not divide the {columns} columns into {groups} groups of one size, the last aside")
    if layer.block and layer.block != (1, size) and not (groups == 1 and _is_whole_row(layer.block, columns)):
        raise Error(f"{name} has groups of {size}, and block is {layer.block}")
    return size, None if (order == np.arange(columns)).all() else order


def _is_whole_row(block: tuple[int, int], columns: int) -> bool:
    return block[0] == 1 and (block[1] == -1 or block[1] >= columns)


def _counts(sizes: Shape, block: Shape) -> Shape:
    return tuple(-(-size // length) for size, length in zip(sizes, block, strict=True))


def _length(layer: Layer, name: str, size: int, count: int, ragged: bool) -> int:
    length = size // count
    # Two scales for 192 columns may be for 96 each, or for 128 and 64.
    has_rival = ragged and count > 1 and -(-size // (1 << length.bit_length())) == count
    if size % count or has_rival:
        raise layer.wrong_shape(name, f"cannot tell from this how {count} blocks cover {size} elements; give block=")
    return length
