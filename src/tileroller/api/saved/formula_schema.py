"""The key `formula` of `kernel.json`. Only `tileroller check` reads it, so it has a version of its own.

The rules of `codegen.stored.schema` hold here too. A whole number that stands for a node is its place in `nodes`.
"""

from typing import Literal

from tileroller.api.saved.schema import IndexPart
from tileroller.codegen.stored.schema import Record

VERSION = 1
Nodes = tuple[int, ...]


class Node(Record, tag=True, tag_field="kind", omit_defaults=True):
    pass


class Term(Node):
    """`op` is `var`, `const`, `position`, `read`, `draw`, or any other that a program's expressions have."""

    op: str
    type: str
    args: Nodes = ()
    value: str | int | tuple[int, ...] | None = None  # as in an `Expression`, with floats as text; a read has its array
    range: tuple[int, int, int] | None = None  # of an index: least, greatest, and what it is a multiple of


class Memory(Node):
    name: str
    type: str
    shape: Nodes
    strides: Nodes
    indexing: tuple[tuple[IndexPart, ...], ...] = ()


class Update(Node):
    shape: Nodes
    indices: Nodes
    value: int
    guard: int


class Stage(Node):
    shape: Nodes
    element: int


class Map(Stage):
    pass


class Reduce(Stage):
    combine: Literal["add", "max", "min"]
    length: int
    guard: int


class RowGroup(Stage):
    length: int
    use: int


class Contract(Stage):
    other: int
    length: int
    common: str


class Scan(Stage):
    dimension: int


class Scatter(Stage):
    update: int
    replaces_all: bool = False


AnyNode = Term | Memory | Update | Map | Reduce | RowGroup | Contract | Scan | Scatter


class Array(Record):
    """In the call that the kernel was compiled for."""

    shape: tuple[int, ...]  # in elements
    strides: tuple[int, ...]  # in bits, of the dimensions as stored
    offset: int  # of its address from a multiple of 16


class Formula(Record):
    version: int
    arrays: dict[str, Array]
    numbers: dict[str, int | str]  # a float is written as text, since JSON has no NaN or infinity
    arguments: Nodes
    stores: tuple[tuple[int, int], ...]  # a memory and its update
    equalities: tuple[tuple[int, int], ...]  # a size and what it follows from
    guards: Nodes
    nodes: tuple[AnyNode, ...]  # each after those that it refers to
