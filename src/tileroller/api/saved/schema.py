"""`kernel.json` as version 2 of the format has it. The rules of `codegen.stored.schema` hold here too."""

from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType

from tileroller.codegen.stored.schema import Code, Expression, Json, Record, Value

FORMAT, VERSION = "tileroller kernel", 2


class Range(Record):
    min: int
    max: int
    multiple: int = 1


class Size(Record):
    name: str
    allowed: Range
    equals: Value | UnsetType = UNSET


class IndexPart(Record):
    dimension: int
    divisor: Annotated[int, Meta(ge=1)] = 1
    modulus: Annotated[int, Meta(ge=1)] | None = None
    weight: int = 1


class Array(Record):
    name: str
    dtype: str
    shape: tuple[Value, ...]
    strides: tuple[Range | Literal["contiguous"], ...]
    alignment: int
    indexing: tuple[tuple[IndexPart, ...], ...] = ()


class Parameter(Record):
    name: str
    is_positional: bool
    arrays: tuple[Array, ...] = ()
    is_quantized: bool = False
    is_transposed: bool = False
    number: str | None = None  # its type
    constant: str | None = None
    value_name: str | UnsetType = UNSET  # of a number, unless that is $ and its name


class Condition(Record, omit_defaults=True):
    test: Value
    reason: str
    unless: Value | None = None


class InPlace(Record):
    result: str
    argument: str
    when: Value


class Recipe(Record):
    """Of a result in a format whose name does not tell its blocks. -1 stands for all rows or columns."""

    format: str
    block: tuple[int, int]
    zero_points: bool


class Interface(Record):
    name: str
    sizes: tuple[Size, ...]
    parameters: tuple[Parameter, ...]
    results: tuple[Array, ...]
    returns_tuple: bool
    formats: tuple[str | Recipe | None, ...]
    conditions: tuple[Condition, ...]
    in_place: tuple[InPlace, ...]


class View(Record):
    array: str
    offset: Value


class Step(Record, omit_defaults=True):
    launches: Annotated[int, Meta(ge=1)]  # how many of them are its own: aligning copies, and then its kernel
    schedule: dict[str, Json]  # by the public names of its fields
    values: dict[str, Value]
    is_skipped: Value
    views: dict[str, View] = msgspec.field(default_factory=dict)
    copied: tuple[tuple[str, str], ...] = ()
    is_spare: bool = False


class Description(msgspec.Struct, omit_defaults=True):
    """Every release passes over other keys beside these, such as those in the files of `tileroller gemm`."""

    format: str
    version: int
    interface: Interface
    steps: Annotated[tuple[Step, ...], Meta(min_length=1)]
    expressions: dict[str, Expression]  # those of the interface, the steps and the temporaries
    launches: Annotated[tuple[Code, ...], Meta(min_length=1)]
    signed: tuple[str, ...] = ()  # the whole-number parameters that must stay below 2^63
    temporaries: dict[str, Value] = msgspec.field(default_factory=dict)  # their bytes
    main: Annotated[int, Meta(ge=0)] = 0
    cuts: tuple[str, ...] = ()
    temporary_bytes: int = 0
    formula: Json = None  # a `formula_schema.Formula`, which loading leaves unread
