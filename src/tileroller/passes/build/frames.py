"""Where the first graph's tiles are, and where its operations go."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce

from tileroller.expr import ONE, TRUE, ZERO, Expr, maximum
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Kind, MacroTile, Space
from tileroller.graph.edges import PassThrough, Tile
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import Connection, KernelGraph
from tileroller.numerics.types import DType, i32
from tileroller.plan.nest import Node, Output, is_batch, is_depth, is_inner_depth, tile_axis
from tileroller.plan.problem import Problem
from tileroller.program.source_lines import SourceLine

_LONGEST_OVERHANG = 256


@dataclass(eq=False)
class Frame:
    """Tiles that share positions, and so a layout. Arithmetic stays within one."""

    positions: dict[str, Tag]  # by the nest's axis. Several of those may take turns with one position
    known: dict[object, Expr] = field(default_factory=dict)  # what has been worked out in it


class Frames:
    def __init__(self, problem: Problem) -> None:
        nest = problem.nest
        self.problem, self.graph = problem, KernelGraph(nest.name)
        self.coordinates = c = self.graph.coordinates
        self._loops: dict[str, Tag] = {}  # those that are open
        self._numbers: dict[str, Tag] = {}
        self._source_line: SourceLine | None = None
        self.kernel = self._kernel = self.graph.add(ops.Kernel())
        in_main = {node.axis for node in nest.folds_of_results} | {x.b.axis for x in nest.products} | {*nest.resident}
        columns = ["n", *sorted(axis for axis in in_main if axis.startswith("r"))]
        self._columns = reduce(maximum, map(problem.size, columns))
        self.main = self.frame([*nest.batch_axes, "m", "n"])
        self.main.positions |= dict.fromkeys(columns, self.main.positions["n"])
        grid = [self._tile_number("m", self.main), self._tile_number("n", self.main)]
        grid[1] = c.dimension(Kind.TILE_NUMBER, 1, "n tile", "n") if nest.owns_rows else grid[1]
        result = self.tile("result", nest.outputs[0].access.dtype, self.main, self.main.positions, Space.MEMORY)
        self.graph.connect(self._kernel, grid=grid, result=result)

    def frame(self, axes: Iterable[str], *, reduced: str | None = None) -> Frame:
        """Along a `reduced` axis its tiles have an extent of their own."""

        def position(axis: str) -> Tag:
            name = "r" if axis == reduced else tile_axis(axis)
            return self.coordinates.dimension(
                Kind.TILE_INDEX, self._columns if name == "n" else self.problem.size(axis), name, name
            )

        frame = Frame({axis: position(axis) for axis in axes})
        if reduced:  # so that it has a tile to take its layout from
            self.tile("terms", i32, frame, frame.positions)
        return frame

    def tile(self, name: str, dtype: DType, frame: Frame, axes: Iterable[str], space: Space = Space.VALUE) -> Tag:
        wanted = {frame.positions[axis] for axis in axes}
        shape = [tag for tag in dict.fromkeys(frame.positions.values()) if tag in wanted]
        return self.coordinates.tile(MacroTile(name, dtype, space, source_line=self._source_line), shape)

    def dimension(
        self, kind: Kind, size: Expr, name: str, frame: Frame, axis: str, edge: PassThrough | None = None
    ) -> Tag:
        """One that runs along the whole of an axis."""
        c, position = self.coordinates, frame.positions[axis]
        tag = c.dimension(kind, size, name, c.axis(position))
        if (
            is_batch(axis)
            or axis in self.problem.nest.resident
            or is_inner_depth(axis)
            or (size is ONE and axis == "n" and self.problem.nest.owns_rows)
        ):
            c.define(tag, edge or PassThrough(), position)
        else:
            c.define(tag, Tile(), (self._tile_number(axis, frame), position))
        return tag

    def place(self, frame: Frame, axis: str) -> Expr:
        """An element's, along the whole of an axis."""
        if axis not in frame.known:
            size = self._columns if axis in self.problem.nest.resident else self.problem.size(axis)
            size = size + _LONGEST_OVERHANG if is_inner_depth(axis) else size  # or tests of a constant would vanish
            frame.known[axis] = self.coordinates.value(self.dimension(Kind.INDEX, size, axis, frame, axis))
        return frame.known[axis]

    def is_inside(self, frame: Frame, axes: Iterable[str]) -> Expr:
        tests = (self.place(frame, axis) < self.problem.size(axis) for axis in sorted(axes) if not is_batch(axis))
        return reduce(Expr.__and__, tests, TRUE)

    def _tile_number(self, axis: str, frame: Frame) -> Tag:
        """The first dimension that follows from it has the size of the whole axis, which is how passes learn that."""
        if axis not in self._numbers:
            c, nest = self.coordinates, self.problem.nest
            is_looped = axis != "m" and (axis != "n" or nest.loops_along_n)
            name = c.axis(frame.positions[axis])
            self._numbers[axis] = c.dimension(Kind.LOOP if is_looped else Kind.TILE_NUMBER, 1, f"{axis} tile", name)
            self.place(frame, axis)
        return self._numbers[axis]

    @contextmanager
    def making(self, part: Node | Output) -> Iterator[None]:
        """New tiles then have its line of Python."""
        outer = self._source_line
        self._source_line = self.problem.nest.source_line_of.get(part) or outer
        yield
        self._source_line = outer

    @contextmanager
    def loop(self, axis: str, frame: Frame, within: Iterable[str] = ()) -> Iterator[None]:
        """It is placed when it is closed, so after all that has been hoisted out of it."""
        self._loops[axis] = self.graph.add(ops.ForLoop(ZERO, ONE), counter=self._tile_number(axis, frame))
        yield
        loop = self._loops.pop(axis)
        self.graph.control.append(self._scope(within), loop)

    @contextmanager
    def inside(self, operation: ops.Operation, **roles: Connection) -> Iterator[None]:
        """Outside all loops."""
        self.graph.control.append(outer := self._kernel, inner := self.graph.add(operation, **roles))
        self._kernel = inner
        yield
        self._kernel = outer

    def emit(self, axes: Iterable[str], operation: ops.Operation, **roles: Connection) -> None:
        """Into the innermost open loop along one of the axes."""
        self.graph.control.append(self._scope(axes), self.graph.add(operation, **roles))

    def _scope(self, axes: Iterable[str]) -> Tag:
        looped = [axis for axis in axes if axis in self._loops]
        return self._loops[max(looped, key=is_depth)] if looped else self._kernel
