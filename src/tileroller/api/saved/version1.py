"""`kernel.json` as version 1 of the format has it, and its migration to version 2.

Version 1 has one step, whose code takes a call's sizes and strides under their own names. An array has a shape for each
way in which it is read, so `x @ x.T` ties `m` to `n` by giving `x` two.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import and_, or_
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from tileroller.api.saved import schema
from tileroller.api.saved.in_place import AccessedDimension, take_same_steps
from tileroller.codegen.stored.expressions import ExpressionWriter
from tileroller.codegen.stored.schema import Code, Json, Record
from tileroller.errors import Error
from tileroller.expr import FALSE, ZERO, Expr, Stage, const, variable
from tileroller.numerics.types import as_dtype

VERSION = 1


class Size(Record):
    name: str
    allowed: schema.Range


class Array(Record):
    name: str
    dtype: str
    shapes: Annotated[tuple[tuple[str | int, ...], ...], Meta(min_length=1)]
    strides: tuple[schema.Range | Literal["contiguous"], ...]
    alignment: int
    indexing: tuple[tuple[schema.IndexPart, ...], ...] = ()


class Parameter(Record):
    name: str
    is_positional: bool
    arrays: tuple[Array, ...] = ()
    is_quantized: bool = False
    is_transposed: bool = False
    number: str | None = None
    constant: str | None = None
    value_name: str | UnsetType = UNSET


class Interface(Record):
    name: str
    sizes: tuple[Size, ...]
    parameters: tuple[Parameter, ...]
    results: tuple[Array, ...]
    returns_tuple: bool


class Description(msgspec.Struct):
    format: str
    version: int
    interface: Interface
    schedule: dict[str, Json]
    launches: Annotated[tuple[Code, ...], Meta(min_length=1, max_length=64)]
    signed: tuple[str, ...] = ()


def migrated(old: Description) -> schema.Description:
    """It creates expressions, so it needs the same lock as compiling does."""
    write, results = ExpressionWriter(), old.interface.results
    arguments = [array for parameter in old.interface.parameters for array in parameter.arrays]
    _check(old.interface, arguments)
    sizes = _sizes(old.interface.sizes, arguments)

    def array(x: Array) -> schema.Array:
        shape = tuple(write(_size(size, sizes)) for size in x.shapes[0])
        return schema.Array(x.name, x.dtype, shape, x.strides, x.alignment, x.indexing)

    def parameter(x: Parameter) -> schema.Parameter:
        fields = msgspec.structs.asdict(x)
        fields["arrays"] = tuple(map(array, x.arrays))
        return schema.Parameter(**fields)

    def size(x: Size) -> schema.Size:
        return schema.Size(x.name, x.allowed, UNSET if sizes[x.name].value == x.name else write(sizes[x.name]))

    interface = schema.Interface(
        name=old.interface.name,
        sizes=tuple(map(size, old.interface.sizes)),
        parameters=tuple(map(parameter, old.interface.parameters)),
        results=tuple(map(array, results)),
        returns_tuple=old.interface.returns_tuple,
        formats=(None,) * len(results),
        conditions=(),
        in_place=tuple(
            schema.InPlace(result.name, argument.name, write(_is_in_place(result, argument, sizes)))
            for result in results
            for argument in arguments
            if (as_dtype(result.dtype).bits, result.indexing) == (as_dtype(argument.dtype).bits, argument.indexing)
        ),
    )
    values = dict(sizes)
    for x in (*arguments, *results):
        values |= {var.value: var for d in range(len(x.strides)) for var in _stride_in_bits(x, d).variables}
    is_empty = reduce(or_, (_size(size, sizes) < 1 for size in results[0].shapes[0]), FALSE)
    step = schema.Step(len(old.launches), old.schedule, {name: write(x) for name, x in values.items()}, write(is_empty))
    return schema.Description(old.format, schema.VERSION, interface, (step,), write.table, old.launches, old.signed)


def _check(interface: Interface, arguments: Sequence[Array]) -> None:
    names = {size.name for size in interface.sizes}
    for array in (*arguments, *interface.results):
        named = {x for shape in array.shapes for x in shape if isinstance(x, str)}
        if {len(shape) for shape in array.shapes} != {len(array.strides)} or named - names:
            raise Error(f"the shapes and strides of {array.name.removeprefix('$')} do not fit together")
    if not interface.results or any(len(result.shapes) > 1 for result in interface.results):
        raise Error("the interface should have results, with one shape each")


def _sizes(declared: Sequence[Size], arguments: Sequence[Array]) -> dict[str, Expr]:
    """Those that name one dimension are all the first of them, or the number that is among them."""
    dimensions = [set(names) for array in arguments for names in zip(*array.shapes, strict=True)]
    sizes: dict[str, Expr] = {}
    for size in declared:
        tied: set[str | int] = {size.name}
        while more := [names for names in dimensions if size.name not in sizes and names & tied and names - tied]:
            tied = tied.union(*more)
        if numbers := [x for x in tied if isinstance(x, int)]:
            value = const(numbers[0])
        elif any(size.name in names for names in dimensions):
            value = _variable(size.name, size.allowed)
        else:  # the dimension that a vector lacks, or that all arguments have as 1
            value = const(max(size.allowed.min, 1))
        sizes = {name: value for name in tied if isinstance(name, str)} | sizes
    return {size.name: sizes[size.name] for size in declared}


def _is_in_place(result: Array, argument: Array, sizes: Mapping[str, Expr]) -> Expr:
    def dimensions(array: Array, shape: tuple[str | int, ...]) -> list[AccessedDimension]:
        return [
            AccessedDimension(x if isinstance(x, str) else None, _size(x, sizes), _stride_in_bits(array, d))
            for d, x in enumerate(shape)
        ]

    written = dimensions(result, result.shapes[0])
    return reduce(and_, (take_same_steps(dimensions(argument, shape), written) for shape in argument.shapes))


def _size(size: str | int, sizes: Mapping[str, Expr]) -> Expr:
    return sizes[size] if isinstance(size, str) else const(size)


def _stride_in_bits(array: Array, dimension: int) -> Expr:
    stride = array.strides[dimension]
    if not isinstance(stride, schema.Range):
        return const(as_dtype(array.dtype).bits)
    return 8 * _variable(f"{array.name}.stride{dimension}", stride) if stride.max else ZERO


def _variable(name: str, allowed: schema.Range) -> Expr:
    return variable(name, stage=Stage.LAUNCH, lo=allowed.min, hi=allowed.max, multiple=max(allowed.multiple, 1))
