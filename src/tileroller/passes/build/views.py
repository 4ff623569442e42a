"""The view of a tensor that an access takes."""

from collections.abc import Callable, Iterable

from tileroller.expr import ONE, ZERO, Expr, ceil_div
from tileroller.graph.coordinates import Kind, Tensor
from tileroller.graph.edges import MakeOutput, PassThrough
from tileroller.graph.hypergraph import Tag
from tileroller.passes.build.frames import Frame, Frames
from tileroller.plan.nest import Access, Fold, Output, is_batch, is_depth
from tileroller.plan.problem import LARGE_SIZE, VECTOR_BYTES
from tileroller.program.indexing import stored_indices, stored_shape


class Views:
    def __init__(self, frames: Frames, value: Callable[[Expr, Frame], Expr]) -> None:
        self._frames, self._value, self._problem, self._coordinates = frames, value, frames.problem, frames.coordinates
        self._tensors: dict[str, Tag] = {}

    def to_load(self, access: Access, frame: Frame, axes: Iterable[str]) -> Tag:
        """Loads give zeros past the end of a sum, also where the address does not move along it."""
        summed = {fold.axis for fold in self._problem.nest.all(Fold)}
        bounded = [
            axis
            for axis in sorted(axes)
            if is_depth(axis)
            or axis in summed
            or (access.indices and not is_batch(axis) and axis not in access.confined)
        ]
        return self._view(access, frame, PassThrough(), {axis: self._problem.size(axis) for axis in bounded})

    def to_store(self, output: Output, frame: Frame) -> Tag:
        """A vector is one row of a tile. Were the others stored too, they would race with its loads."""
        access = output.access
        axes = [axis for axis in self._problem.nest.axes if axis not in access.axes]
        bounds = {axis: self._problem.size(axis) if axis in output.axes else ONE for axis in axes}
        return self._view(access, frame, MakeOutput(), {axis: x for axis, x in bounds.items() if not is_batch(axis)})

    def to_table(self, access: Access, column: Expr) -> Tag:
        """An element of the first row, which is known to be inside."""
        c, placement = self._coordinates, self._problem.placement(access)
        dimensions = [c.dimension(Kind.INDEX, LARGE_SIZE, name) for name in ("row of table", "column of table")]
        for dimension, index in zip(dimensions, (ZERO, column), strict=True):
            c.define_as(dimension, index)
        return c.view(self._tensor(access), dimensions, placement.strides)

    def _tensor(self, access: Access) -> Tag:
        if access.tensor not in self._tensors:
            placement = self._problem.placement(access)
            tensor = Tensor(placement.address.value, access.dtype, placement.address, placement.scratch_bytes)
            self._tensors[access.tensor] = self._coordinates.add(tensor)
        return self._tensors[access.tensor]

    def _view(self, access: Access, frame: Frame, edge: PassThrough, bounds: dict[str, Expr]) -> Tag:
        """Along the axes of `bounds` it ends there, even if its address does not move."""
        c, problem = self._coordinates, self._problem
        strides, placement = problem.strides(access), problem.placement(access)
        tensor = self._tensor(access)
        strides |= {axis: strides.get(axis, ZERO) for axis in bounds}
        own = {}
        for axis in dict.fromkeys([*filter(None, access.axes if access.indexing else ()), *strides]):
            size = bounds.get(axis, problem.size(axis))
            if placement.has_room and axis == problem.contiguous_axis(access):
                size = ceil_div(size, run := 8 * VECTOR_BYTES // access.dtype.bits) * run
            own[axis] = self._frames.dimension(Kind.SUBDIMENSION, size, f"{access.tensor}.{axis}", frame, axis, edge)
        if access.indexing:
            self._store_elsewhere(access, own)
        dimensions = {own[axis]: stride for axis, stride in strides.items()}
        for number, (d, index) in enumerate(access.indices):
            moving = access.runs_along(d)
            size, name = problem.size(moving or "m"), moving and c.axis(frame.positions[moving])
            size = problem.classified(access.lengths[number]) if access.lengths else size
            c.define_as(tag := c.dimension(Kind.INDEX, size, f"{access.tensor}.{d}", name), self._value(index, frame))
            dimensions[tag] = placement.strides[d]
        return c.view(tensor, dimensions, dimensions.values())

    def _store_elsewhere(self, access: Access, own: dict[str, Tag]) -> None:
        """Put the stored dimensions, which alone are tested against their sizes, in place of the tensor's own."""
        c = self._coordinates
        indices = stored_indices(access.indexing, [c.value(own[axis]) if axis else ZERO for axis in access.axes])
        sizes = stored_shape(access.indexing, [self._problem.size(axis) if axis else ZERO for axis in access.axes])
        for axis, index, size in zip(access.axes, indices, sizes, strict=True):
            if axis and index is not c.value(own[axis]):
                c.update(own[axis], kind=Kind.INDEX)
                own[axis] = c.dimension(Kind.SUBDIMENSION, size, f"{access.tensor}.{axis} as stored", c.axis(own[axis]))
                c.define_as(own[axis], index)
