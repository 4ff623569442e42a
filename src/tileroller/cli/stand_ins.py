"""Arrays that a command line describes."""

from tileroller.errors import Error
from tileroller.library.quantized import Quantized
from tileroller.library.quantized_layouts import CHECKPOINT, SCALE_TILES
from tileroller.numerics import mx
from tileroller.numerics.types import u8
from tileroller.program.indexing import scale_tiles, stored_shape
from tileroller.program.tensor import Tensor


def stand_in(type_name: str, shape: tuple[int, ...], axis: int = -1, layout: str = CHECKPOINT) -> Tensor | Quantized:
    """Row-major, of an element type or an MX format. `axis` and `layout` are those of the second."""
    if not type_name.lower().startswith("mx"):
        if (axis, layout) != (-1, CHECKPOINT):
            raise Error(f"an array of {type_name} has no blocks and no other layouts; only MX formats do")
        return Tensor(shape, type_name)
    bits = mx.element_type(type_name).bits
    if len(shape) < -axis or shape[axis] % mx.BLOCK or shape[-1] % mx.BLOCK:
        sizes = "×".join(map(str, shape))
        raise Error(f"{type_name} is stored as {sizes} here; K and rows must be multiples of {mx.BLOCK} long")
    blocks = list(shape)
    blocks[axis] //= mx.BLOCK
    is_tiled = layout == SCALE_TILES and len(shape) > 1
    scales = Tensor(stored_shape(scale_tiles(1), blocks) if is_tiled else blocks, u8)
    return Quantized(Tensor((*shape[:-1], shape[-1] * bits // 8), u8), scales, type_name, axis=axis, layout=layout)
