"""An interface as the records of `schema`, and back."""

from collections.abc import Collection

from msgspec import UNSET

from tileroller.api.saved import schema
from tileroller.api.saved.interface import CONTIGUOUS, Array, Condition, Interface, Parameter, Range, Size
from tileroller.codegen.stored.expressions import ExpressionReader, ExpressionWriter
from tileroller.expr import FALSE
from tileroller.numerics.recipes import Recipe
from tileroller.numerics.types import as_dtype
from tileroller.program.indexing import Indexing, Part


def write_interface(interface: Interface, write: ExpressionWriter) -> schema.Interface:
    return schema.Interface(
        name=interface.name,
        sizes=tuple(
            schema.Size(size.name, _write_range(size.allowed), UNSET if size.equals is None else write(size.equals))
            for size in interface.sizes
        ),
        parameters=tuple(_write_parameter(parameter, write) for parameter in interface.parameters),
        results=tuple(_write_array(result, write) for result in interface.results),
        returns_tuple=interface.returns_tuple,
        formats=tuple(x and _write_recipe(x) for x in interface.recipes),
        conditions=tuple(
            schema.Condition(write(x.test), x.reason, None if x.unless is FALSE else write(x.unless))
            for x in interface.conditions
        ),
        in_place=tuple(schema.InPlace(*pair, write(when)) for pair, when in interface.in_place.items()),
    )


def read_interface(record: schema.Interface, signed: Collection[str], read: ExpressionReader) -> Interface:
    return Interface(
        name=record.name,
        sizes=tuple(
            Size(size.name, _read_range(size.allowed), None if size.equals is UNSET else read(size.equals))
            for size in record.sizes
        ),
        parameters=tuple(_read_parameter(parameter, signed, read) for parameter in record.parameters),
        results=tuple(_read_array(result, read) for result in record.results),
        returns_tuple=record.returns_tuple,
        recipes=tuple(None if x is None else _read_recipe(x) for x in record.formats),
        conditions=tuple(
            Condition(read(x.test), x.reason, FALSE if x.unless is None else read(x.unless)) for x in record.conditions
        ),
        in_place={(x.result, x.argument): read(x.when) for x in record.in_place},
    )


def _write_recipe(recipe: Recipe) -> str | schema.Recipe:
    name = recipe.format.name
    return name if recipe.format.block else schema.Recipe(name, recipe.block, recipe.zero_points)


def _read_recipe(record: str | schema.Recipe) -> Recipe:
    return Recipe.of(record) if isinstance(record, str) else Recipe.of(record.format, record.block, record.zero_points)


def _write_parameter(parameter: Parameter, write: ExpressionWriter) -> schema.Parameter:
    is_renamed = parameter.number is not None and parameter.value_name != f"${parameter.name}"
    return schema.Parameter(
        name=parameter.name,
        is_positional=parameter.is_positional,
        arrays=tuple(_write_array(array, write) for array in parameter.arrays),
        is_quantized=parameter.is_quantized,
        is_transposed=parameter.is_transposed,
        number=None if parameter.number is None else parameter.number.name,
        constant=parameter.constant,
        value_name=parameter.value_name if is_renamed else UNSET,
    )


def _read_parameter(record: schema.Parameter, signed: Collection[str], read: ExpressionReader) -> Parameter:
    return Parameter(
        name=record.name,
        is_positional=record.is_positional,
        arrays=tuple(_read_array(array, read) for array in record.arrays),
        is_quantized=record.is_quantized,
        is_transposed=record.is_transposed,
        number=None if record.number is None else as_dtype(record.number),
        constant=record.constant,
        value_name=f"${record.name}" if record.value_name is UNSET else record.value_name,
        is_signed=record.name in signed,
    )


def _write_array(array: Array, write: ExpressionWriter) -> schema.Array:
    return schema.Array(
        name=array.name,
        dtype=array.dtype.name,
        shape=tuple(map(write, array.shape)),
        strides=tuple(_write_range(x) if isinstance(x, Range) else "contiguous" for x in array.strides),
        alignment=array.alignment,
        indexing=write_indexing(array.indexing),
    )


def _read_array(record: schema.Array, read: ExpressionReader) -> Array:
    return Array(
        name=record.name,
        dtype=as_dtype(record.dtype),
        shape=tuple(map(read, record.shape)),
        strides=tuple(_read_range(x) if isinstance(x, schema.Range) else CONTIGUOUS for x in record.strides),
        alignment=record.alignment,
        indexing=read_indexing(record.indexing),
    )


def write_indexing(indexing: Indexing) -> tuple[tuple[schema.IndexPart, ...], ...]:
    return tuple(tuple(map(_write_part, parts)) for parts in indexing)


def read_indexing(records: tuple[tuple[schema.IndexPart, ...], ...]) -> Indexing:
    return tuple(tuple(map(_read_part, parts)) for parts in records)


def _write_part(part: Part) -> schema.IndexPart:
    return schema.IndexPart(part.dimension, part.divisor, part.modulus, part.weight)


def _read_part(record: schema.IndexPart) -> Part:
    return Part(dimension=record.dimension, divisor=record.divisor, modulus=record.modulus, weight=record.weight)


def _write_range(allowed: Range) -> schema.Range:
    return schema.Range(allowed.min, allowed.max, allowed.multiple)


def _read_range(record: schema.Range) -> Range:
    return Range(min=record.min, max=record.max, multiple=record.multiple)
