"""The coordinate graph: dimensions, the storage that they index, and how they follow from each other."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import prod
from typing import TypeVar

from tileroller.errors import GraphError
from tileroller.expr import Expr, Operand, Stage, as_expr, substitute, variable
from tileroller.graph import edges
from tileroller.graph.edges import CoordinateEdge, IndexEdge
from tileroller.graph.hypergraph import Edge, Hypergraph, Tag
from tileroller.numerics.types import DType
from tileroller.program.source_lines import SourceLine


class Kind(Enum):
    OFFSET = auto()  # into storage, in bits
    SUBDIMENSION = auto()  # of a tensor. It may pass its size, and accesses test for that
    INDEX = auto()  # of a tensor that stores its elements at other indices
    TILE_NUMBER = auto()
    TILE_INDEX = auto()
    STRAND = auto()  # the places along a position that one lane reduces by itself
    LINEAR = auto()  # any step in between
    WORKGROUP = auto()
    WAVE = auto()
    LANE = auto()
    BLOCK = auto()  # a wave's sub-tile
    STEP = auto()  # counts instructions, while generating code
    ELEMENT = auto()  # within one instruction or one lane's run
    LOOP = auto()
    COUNTER = auto()  # assigned while the kernel runs


class Space(Enum):
    VALUE = auto()  # registers, written once
    CARRIED = auto()  # registers that are overwritten in place
    ACCUMULATOR = auto()  # the same, for a matrix instruction's result
    MEMORY = auto()  # no registers: the operation works on memory directly


@dataclass(frozen=True)
class Dimension:
    """An index from 0 up to `size`. `axis` names the axis of the problem that it runs along, if one."""

    kind: Kind
    size: Expr
    name: str
    axis: str | None = None
    is_edited: bool = False  # a user's pass has defined it, so nothing may be assumed of its order


@dataclass(frozen=True)
class Tensor:
    """Global memory at `address`, which is known at launch. With `scratch_bytes`, the launcher provides it."""

    name: str
    dtype: DType
    address: Expr
    scratch_bytes: Expr | None = None
    is_kept: bool = False  # scratch that starts as zeros, and then stays as the last launch left it


@dataclass(frozen=True)
class Buffer:
    """LDS: `size` bytes from `offset`, which a late pass chooses."""

    name: str
    dtype: DType
    size: int
    alignment: int = 16
    offset: int | None = None
    has_scales: bool = False


@dataclass(frozen=True)
class MacroTile:
    """The elements that a workgroup works on at once."""

    name: str
    dtype: DType
    space: Space = Space.VALUE
    block: int = 1  # elements along the depth that one stored scale stands for
    source_line: SourceLine | None = field(default=None, repr=False)


Coordinate = Dimension | Tensor | Buffer | MacroTile
CoordinateT = TypeVar("CoordinateT", bound=Coordinate)


class CoordinateGraph(Hypergraph[Coordinate, CoordinateEdge]):
    """A dimension has at most one outgoing index edge, which *defines* it. One with none is a *leaf*."""

    def get(self, tag: Tag, kind: type[CoordinateT]) -> CoordinateT:
        node = self.nodes.get(tag)
        if not isinstance(node, kind):
            raise GraphError(f"%{tag} should be a {kind.__name__} but is {node}")
        return node

    def update(self, tag: Tag, **changes: object) -> None:
        self.replace(tag, replace(self[tag], **changes))  # type: ignore[arg-type]

    # Dimensions

    def dimension(self, kind: Kind, size: Operand, name: str, axis: str | None = None) -> Tag:
        return self.add(Dimension(kind, as_expr(size), name, axis))

    def dimensions(self, *kinds: Kind) -> list[Tag]:
        return [tag for tag, node in self.nodes.items() if isinstance(node, Dimension) and node.kind in kinds]

    def size(self, tag: Tag) -> Expr:
        return self.get(tag, Dimension).size

    def axis(self, tag: Tag) -> str | None:
        return self.get(tag, Dimension).axis

    def kind(self, tag: Tag) -> Kind:
        return self.get(tag, Dimension).kind

    def count(self, tags: Iterable[Tag]) -> int:
        """The number of combinations of dimensions with constant sizes."""
        return prod(int(self.size(tag)) for tag in tags)

    def value(self, tag: Tag) -> Expr:
        """Stands in an expression for a dimension's index, or for an element of a tile."""
        match self[tag]:
            case MacroTile(dtype=dtype):
                return variable(tag, dtype)
            case Dimension(kind=Kind.WORKGROUP | Kind.WAVE | Kind.LOOP | Kind.COUNTER | Kind.TILE_NUMBER, size=size):
                return variable(tag, stage=Stage.UNIFORM, hi=max(size.hi - 1, 0))
        return variable(tag, hi=max(self.size(tag).hi - 1, 0))

    def definition(self, tag: Tag) -> Edge[CoordinateEdge] | None:
        return next((edge for edge in self.outgoing[tag] if isinstance(edge.kind, IndexEdge)), None)

    def define(self, inputs: Tag | Iterable[Tag], kind: IndexEdge, outputs: Tag | Iterable[Tag]) -> None:
        """Make `inputs` follow from `outputs`, in place of whatever defined them before."""
        defined = (inputs,) if isinstance(inputs, Tag) else tuple(inputs)
        for tag in defined:
            if old := self.definition(tag):
                self.unlink(old)
        self.link(kind, defined, (outputs,) if isinstance(outputs, Tag) else tuple(outputs))

    def define_as(self, tag: Tag, value: Expr) -> None:
        """Define a dimension by an expression over other dimensions' `value`s."""
        if tag in (sources := referenced(value)):
            raise GraphError(f"%{tag} cannot follow from itself; take its old value from interpose, or from recount")
        self.define(tag, edges.Formula(value), sources)

    def interpose(self, tag: Tag) -> Tag:
        """Move a dimension's definition to a new twin and return that, leaving `tag` to be defined from it."""
        twin = self.add(self[tag])
        if old := self.definition(tag):
            self.unlink(old)
            self.link(old.kind, tuple(twin if other == tag else other for other in old.inputs), old.outputs)
        return twin

    def redirect(self, root: Tag, replacements: Mapping[Tag, Tag]) -> None:
        """Make what `root` follows from depend on other dimensions in place of some."""
        for edge in dict.fromkeys(map(self.definition, self.reachable([root]))):
            if edge and isinstance(edge.kind, IndexEdge) and not replacements.keys().isdisjoint(edge.outputs):
                kind = edge.kind
                if isinstance(kind, edges.Formula):
                    moved = {self.value(old): self.value(new) for old, new in replacements.items()}
                    kind = edges.Formula(substitute(kind.value, moved))
                self.define(edge.inputs, kind, [replacements.get(tag, tag) for tag in edge.outputs])

    def at_most(self, size: Expr) -> Expr:
        """A size that grows with counters, as the host can know it."""
        counters = (tag for tag in referenced(size) if self.kind(tag) is Kind.COUNTER)
        return substitute(size, {self.value(tag): self.size(tag) - 1 for tag in counters})

    def reachable(self, roots: Iterable[Tag]) -> list[Tag]:
        """`roots` and all the dimensions that they follow from."""
        found = dict.fromkeys(roots)
        pending = list(found)
        while pending:
            if edge := self.definition(pending.pop()):
                pending += [tag for tag in edge.outputs if tag not in found]
                found.update(dict.fromkeys(edge.outputs))
        return list(found)

    def edited(self, roots: Iterable[Tag]) -> list[Tag]:
        """Those that a user's pass has defined, of `roots` and all that they follow from."""
        return [tag for tag in self.reachable(roots) if isinstance(node := self[tag], Dimension) and node.is_edited]

    # Tiles

    def tile(self, node: MacroTile, shape: Iterable[Tag]) -> Tag:
        tag = self.add(node)
        self.link(edges.ConstructMacroTile(), tuple(shape), (tag,))
        return tag

    def shape(self, tile: Tag) -> tuple[Tag, ...]:
        """The dimensions that give an element's position in the tile."""
        return next(e.inputs for e in self.incoming[tile] if isinstance(e.kind, edges.ConstructMacroTile))

    def along(self, tile: Tag) -> dict[str, Tag]:
        """The tile's shape, by axis."""
        return {str(self.axis(tag)): tag for tag in self.shape(tile)}

    def derived(self, position: Tag) -> list[Tag]:
        """The positions of what is reduced along this one: of strands, and of blocks."""
        inputs = (edge.inputs[0] for edge in self.incoming[position] if isinstance(edge.kind, edges.Formula))
        return [tag for tag in inputs if self.kind(tag) in (Kind.STRAND, Kind.TILE_INDEX)]

    def registers(self, tile: Tag) -> tuple[Tag, ...]:
        """The leaves that number a lane's share of the tile, slowest first. Until it is shared out, its shape."""
        found = (e.outputs for e in self.outgoing[tile] if isinstance(e.kind, edges.DestructMacroTile))
        return next(found, self.shape(tile))

    def reshape(self, tile: Tag, shape: Iterable[Tag]) -> None:
        self.unlink(next(e for e in self.incoming[tile] if isinstance(e.kind, edges.ConstructMacroTile)))
        self.link(edges.ConstructMacroTile(), tuple(shape), (tile,))

    def set_registers(self, tile: Tag, registers: Iterable[Tag]) -> None:
        for edge in self.outgoing[tile]:
            if isinstance(edge.kind, edges.DestructMacroTile):
                self.unlink(edge)
        self.link(edges.DestructMacroTile(), (tile,), tuple(registers))

    # Storage

    def view(self, storage: Tag, dimensions: Iterable[Tag], strides: Iterable[Operand]) -> Tag:
        """A new offset into `storage`: `dimensions` times their `strides` in bits."""
        tag = self.dimension(Kind.OFFSET, 2**62, f"in {self[storage].name}")
        self.link(edges.View(), (storage,), (tag,))
        self.set_strides(tag, dict(zip(dimensions, strides, strict=True)))
        return tag

    def set_strides(self, view: Tag, strides: Mapping[Tag, Operand]) -> None:
        self.define(view, edges.Split(tuple(map(as_expr, strides.values()))), strides)

    def views(self, storage: Tag) -> list[Tag]:
        return [edge.outputs[0] for edge in self.outgoing[storage] if isinstance(edge.kind, edges.View)]

    def storage(self, tag: Tag) -> Tag:
        """What a view looks into. Anything else is its own storage."""
        return next((edge.inputs[0] for edge in self.incoming[tag] if isinstance(edge.kind, edges.View)), tag)

    def memory(self, view: Tag) -> Tensor | Buffer:
        node = self[self.storage(view)]
        if not isinstance(node, Tensor | Buffer):
            raise GraphError(f"%{view} is not a view of a tensor or buffer")
        return node

    def is_lds(self, view: Tag) -> bool:
        return isinstance(self.memory(view), Buffer)

    def strides(self, view: Tag) -> dict[Tag, Expr]:
        """The dimensions directly under a view, with their strides in bits."""
        edge = self.definition(view)
        if edge is None or not isinstance(edge.kind, edges.Split):
            raise GraphError(f"%{view} should be split into dimensions with strides")
        return dict(zip(edge.outputs, edge.kind.strides, strict=True))

    def owner(self, buffer: Tag) -> Tag:
        """The buffer whose memory `buffer` uses."""
        return next((self.owner(e.inputs[0]) for e in self.incoming[buffer] if isinstance(e.kind, edges.Alias)), buffer)


def referenced(*expressions: Expr) -> list[Tag]:
    """The coordinates that expressions mention. Launch-time variables have text for names."""
    return sorted({var.value for x in expressions for var in x.variables if isinstance(var.value, Tag)})
