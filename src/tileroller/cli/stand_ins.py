"""Arrays that a command line describes."""

from tileroller.errors import Error
from tileroller.library.quantized import Quantized
from tileroller.library.quantized_layouts import CHECKPOINT, can_have, scale_order
from tileroller.numerics.formats import FORMATS, WHOLE, held_as, rows_and_columns
from tileroller.numerics.recipes import Recipe
from tileroller.numerics.types import as_dtype, bf16, f32, i8, i32
from tileroller.program.indexing import stored_shape
from tileroller.program.tensor import Tensor


def is_only_a_format(name: str) -> bool:
    """Those with codes of a byte and no blocks of their own have the names of element types."""
    return name.lower() in FORMATS and FORMATS[name.lower()].row_multiple > 1


def stand_in(
    type_name: str,
    shape: tuple[int, ...],
    axis: int = -1,
    layout: str = CHECKPOINT,
    *,
    block: int | tuple[int, int] | None = None,
    scales: str | None = None,
    zeros: bool = False,
    order: bool = False,
) -> Tensor | Quantized:
    """Row-major, of an element type or a format. What is left out is as `quantize` would make it of bf16."""
    if not is_only_a_format(type_name) and block is None and scales is None:
        if (axis, layout, zeros, order) != (-1, CHECKPOINT, False, False):
            hint = ", which block= or scales= makes of it" * (type_name.lower() in FORMATS)
            raise Error(f"an array of {type_name} has no blocks and no other layouts; only a quantized one does{hint}")
        return Tensor(shape, type_name)
    recipe = Recipe.of(type_name, block, zeros)
    format, (rows, columns) = recipe.format, recipe.block
    multiple = format.row_multiple
    if len(shape) < -axis or shape[axis] % multiple or shape[-1] % multiple:
        sizes = "×".join(map(str, shape))
        raise Error(f"{type_name} is stored as {sizes} here; K and rows must be multiples of {multiple} long")
    blocks = list(shape)
    lengths = rows_and_columns(columns, axis) if rows == 1 else recipe.block
    for d in (-1, -2)[: len(shape)]:
        blocks[d] = 1 if lengths[d] == WHOLE else -(-shape[d] // lengths[d])
    shuffle = scale_order(layout, 1) if can_have(layout, format, shape, axis) else ()
    return Quantized(
        Tensor((*shape[:-1], shape[-1] * format.codes.bits // 8), held_as(format.codes)),
        Tensor(stored_shape(shuffle, blocks), as_dtype(scales) if scales else held_as(recipe.scale_type(bf16))),
        type_name,
        block=recipe.given_block,
        zeros=Tensor(blocks, i8) if zeros else None,
        outer_scale=Tensor((*shape[:-2], 1, 1)[: len(shape)], f32) if format.has_outer_scale else None,
        order=Tensor(shape[-1:], i32) if order else None,
        axis=axis,
        layout=layout,
    )
