"""The orders in which a `Quantized` may store its codes and scales, and going from one to another."""

import numpy as np

from tileroller.api.hooks import mark_unseen
from tileroller.api.kernel import kernel
from tileroller.library import quantized_numpy
from tileroller.library.quantized_parts import device_of
from tileroller.numerics import mx
from tileroller.numerics.formats import Format
from tileroller.numerics.types import e8m0, u8
from tileroller.program import indexing
from tileroller.program.indexing import Indexing, stored_shape
from tileroller.runtime.arrays import Stored
from tileroller.runtime.device import FrameworkArray
from tileroller.targets import Capability, Target
from tileroller.tracing.array import Array

# These names are stored with users' weights. A layout that changes gets a new one.
CHECKPOINT, LANE_WORDS, SCALE_TILES, PRESWIZZLED = "checkpoint", "lane_words.1", "scale_tiles.1", "preswizzled.1"
LAYOUTS = (CHECKPOINT, LANE_WORDS, SCALE_TILES, PRESWIZZLED)
_SHUFFLED_SCALES = {SCALE_TILES: indexing.scale_tiles, PRESWIZZLED: indexing.preswizzled_scales}


def code_order(layout: str) -> Indexing:
    return indexing.LANE_WORDS if layout == LANE_WORDS else ()


def scale_order(layout: str, block: int = mx.BLOCK) -> Indexing:
    """If they are shuffled. With a `block` of 1 it takes the indices of scales, and not those of codes."""
    return _SHUFFLED_SCALES[layout](block) if layout in _SHUFFLED_SCALES else ()


def can_have(layout: str, format: Format, shape: tuple[int, ...], axis: int) -> bool:
    is_mx = format.scales == (e8m0,) and format.block == mx.BLOCK
    suits = format.codes.bits == 4 if layout == LANE_WORDS else len(shape) > 1 and is_mx
    return layout == CHECKPOINT or (axis == -1 and suits)


def layout_for(target: Target) -> str:
    if target.has(Capability.PACKED_BF16):
        return LANE_WORDS
    return SCALE_TILES if any(instruction.scaled_name for instruction in target.instructions) else CHECKPOINT


def rearranged(stored: Stored, order: Indexing) -> FrameworkArray:
    """Bytes, in the kind of array that it has."""
    if order == stored.indexing:
        return stored.array
    if isinstance(stored.array, np.ndarray):
        return quantized_numpy.rearranged(stored, order)
    *outer, length = stored_shape(order, stored.shape)
    has_padding = len(order) > 1  # tiles of scales overhang
    array, _ = device_of(stored.array).allocator((*outer, length * stored.dtype.bits // 8), u8, zeroed=has_padding)()
    mark_unseen(array)
    return rearranger(stored, out=Stored(array, stored.dtype, stored.shape, order)).array


@kernel
def rearranger(x: Array) -> Array:
    return x
