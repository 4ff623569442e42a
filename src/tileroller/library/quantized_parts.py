"""Checking the arrays that a `Quantized` is made of, and saying how a kernel reads each."""

from tileroller.errors import Error
from tileroller.numerics.formats import Block, Format
from tileroller.numerics.types import DType, e2m1, i32, u8
from tileroller.program.indexing import Indexing, in_blocks, stored_shape
from tileroller.program.tensor import Strided
from tileroller.runtime.arrays import Stored, array_kind
from tileroller.runtime.device import Device, FrameworkArray
from tileroller.runtime.emulated import Emulator

Shape = tuple[int, ...]


def describe(name: str, array: FrameworkArray, allowed: tuple[DType, ...] = ()) -> Strided:
    if not (kind := array_kind(type(array))):  # type: ignore[arg-type]
        raise Error(f"{name} is a {type(array).__name__}; give an array")
    described = kind.describe(array)
    if allowed and described.dtype not in allowed:
        wanted = " or ".join("bytes, as uint8" if dtype is u8 else dtype.name for dtype in allowed)
        raise Error(f"{name} is an array of {described.dtype}; give {wanted}")
    return described


def device_of(array: FrameworkArray) -> Device:
    kind = array_kind(type(array))  # type: ignore[arg-type]
    return (kind and kind.device(array)) or Emulator()


def unpaired(data: FrameworkArray, format: Format) -> FrameworkArray:
    """PyTorch's type for two fp4 codes in a byte becomes that byte."""
    if type(getattr(data, "dtype", None)).__module__ != "torch":
        return data
    import torch

    if data.dtype != getattr(torch, "float4_e2m1fn_x2", None):
        return data
    if format.codes is not e2m1:
        raise Error(f"data is an array of {data.dtype}, and {format.name} has codes of {format.codes}")
    return data.view(torch.uint8)


def codes_of(data: FrameworkArray, format: Format) -> Stored:
    dtype = format.codes
    given = describe("data", data, (u8, dtype) if dtype.bits == 8 else (u8,))
    if not given.shape or 8 * given.shape[-1] % dtype.bits:
        raise Error(f"data of shape {given.shape} has no rows of whole {dtype.bits}-bit elements")
    if dtype.bits < 8 and 0 not in given.shape:
        if given.strides[-1] != 8:
            raise Error("the bytes of a packed row must be adjacent; use .T of the Quantized, not of its data")
        if dtype.bits == 6 and any(bits % 32 for bits in (8 * given.address, *given.strides[:-1])):
            raise Error("rows of 6-bit data must start at multiples of 4 bytes; copy the data first")
    return Stored(data, dtype, (*given.shape[:-1], 8 * given.shape[-1] // dtype.bits), ())


def for_blocks(
    role: str,
    array: FrameworkArray,
    types: tuple[DType, ...],
    shape: Shape,
    block: Block | None,
    shuffle: Indexing = (),
) -> Stored:
    """Scales or zeros, for codes of this `shape`."""
    given = describe(role, array, (u8, *types) if types[0].is_float and types[0].bits == 8 else types)
    dtype = types[0] if given.dtype is u8 else given.dtype
    if not given.shape:
        return Stored(array, dtype, (), (), role)
    if block is None:
        return broadcast(role, array, types, shape)
    rows, columns = block
    if rows > 1 and len(shape) < 2:
        raise Error(f"blocks of {block} need a matrix, and the data has shape {shape} in elements")
    blocks = shuffle or in_blocks(rows, columns)
    if given.shape != (wanted := stored_shape(blocks, shape)):
        raise Error(f"the {role} have shape {given.shape}; data of shape {shape} in elements needs {wanted}")
    if dtype.bits > 8 and rows == 1 and columns >= shape[-1] > 0:  # which a product can apply to its sums
        return Stored(array, dtype, given.shape, (), role)
    return Stored(array, dtype, shape, blocks, role)


def broadcast(role: str, array: FrameworkArray, types: tuple[DType, ...], shape: Shape) -> Stored:
    given = describe(role, array, types)
    lengths = enumerate(given.shape, -len(given.shape))
    if len(given.shape) > len(shape) or any(length not in (1, shape[d]) for d, length in lengths):
        hint = "" if role == "outer_scale" else ", unless you give block="
        raise Error(f"{role} has shape {given.shape}, and must broadcast to {shape}{hint}")
    return Stored(array, given.dtype, given.shape, (), role)


def column_order(array: FrameworkArray, shape: Shape) -> Stored:
    given = describe("order", array, (i32,)).shape
    if given not in (shape[-1:], (*shape[:-2], 1, shape[-1])):
        raise Error(f"order has shape {given}; give {shape[-1:]}, or one such row for each matrix")
    return Stored(array, i32, given, (), "order")
