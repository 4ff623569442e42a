"""From a read at any indices to an access that is as regular as it can be.

Indices that are affine in the axes only change an address and strides, which the host works out. Such a view is a
tensor of its own to the kernel.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_
from typing import NamedTuple

from tileroller.expr import (
    ONE,
    TRUE,
    ZERO,
    Expr,
    apply,
    assume,
    bitcast,
    const,
    convert,
    equal,
    partition,
    rewrite,
    subexpressions,
    terms,
)
from tileroller.numerics.mx import BLOCK
from tileroller.numerics.types import i32, index, u8, u32
from tileroller.plan.nest import ONE_ROW, Access, AlongAxis, Load, along, axes_of, is_batch, is_depth
from tileroller.program.indexing import stored_indices
from tileroller.program.rewrites import unrounded
from tileroller.program.sizes import Sizes
from tileroller.program.stages import Memory
from tileroller.program.tensor import Strided


class View(NamedTuple):
    """`memory` has the name of the array that it is a part of."""

    memory: Memory
    offset: Expr = ZERO  # bytes

    def placed(self, sizes: Sizes, address: int) -> Strided:
        """In the example, where the array is at `address`."""
        return self.memory.placed(sizes, address + sizes.of(self.offset))


def linear(x: Expr, sizes: Sizes) -> dict[Expr, Expr]:
    """As atoms with coefficients that the host knows. The atom 1 has the rest. It has no remainders in it."""
    found: dict[Expr, Expr] = defaultdict(lambda: ZERO)

    def add(part: Expr, scale: Expr) -> None:
        if sizes.knows(part):
            found[ONE] += part * scale
        elif part.op == "sum":
            for atom, coefficient in (*terms(part)[0], (ONE, terms(part)[1])):
                add(atom, scale * coefficient)
        elif part.op == "mul" and any(map(sizes.knows, part.args)):
            rest, factor = sorted(part.args, key=sizes.knows)
            add(rest, scale * factor)
        elif part.op == "mod" and sizes.knows(part.args[1]):
            add(part.args[0], scale)
            add(part.args[0] // part.args[1], -scale * part.args[1])
        else:
            found[part] += scale

    add(x, ONE)
    return {atom: coefficient for atom, coefficient in found.items() if coefficient is not ZERO}


def axis_of(x: Expr) -> str | None:
    """If it is just a position."""
    return x.value.axis if isinstance(x.value, AlongAxis) else None


class Tensors:
    """Those of one launch."""

    def __init__(self, sizes: Sizes, extents: Mapping[str, Expr], packed_axes: str, *, keeps_lengths: bool) -> None:
        """Only along axes that start with one of the letters in `packed_axes` do lanes hold whole bytes."""
        self._sizes, self._extents, self._packed_axes = sizes, extents, tuple(packed_axes)
        self._keeps_lengths = keeps_lengths
        self._names: dict[View, str] = {}
        self._rows: set[Memory] = set()

    @property
    def views(self) -> dict[str, View]:
        return {name: view for view, name in self._names.items()}

    def as_one_row(self, memory: Memory) -> Memory:
        """With one more dimension before its own."""
        self._rows.add(row := replace(memory, shape=(ONE, *memory.shape), strides=(ZERO, *memory.strides)))
        return row

    def element(self, memory: Memory, indices: Sequence[Expr], guard: Expr) -> Expr:
        is_whole = self._keeps_layout(memory, indices) and not self._splits_bytes(memory, indices)
        if memory.indexing and not is_whole:
            plain = replace(memory, shape=memory.stored_shape, indexing=())
            return self.element(plain, stored_indices(memory.indexing, indices), guard)
        if not is_whole:
            return self._from_bytes(memory, indices, guard)
        access, is_inside = self.access(memory, indices)
        return Load(access, guard & is_inside).element

    def access(self, memory: Memory, indices: Sequence[Expr]) -> tuple[Access, Expr]:
        """With the condition that the indices which come from arrays are inside."""
        if not self._covers(memory, indices) and (affine := self._as_view(memory, indices)):
            view, indices = affine
        else:
            view = View(memory)
        axes: list[str | None] = []
        for axis in map(axis_of, reversed(indices)):
            axes.insert(0, None if axis in axes else axis)
        others = {d: x for d, x in enumerate(indices) if axes[d] is None and x is not ZERO}
        loaded = [x for x in subexpressions(others.values()) if x.op == "convert" and x.dtype is index]
        trusted = {x: assume(x, 0, int(i32.largest)) for x in loaded}
        irregular = tuple((d, rewrite(x, lambda same: same, trusted)) for d, x in others.items())
        sizes = {d: self._sizes.resolve(view.memory.shape[d]) for d in others}
        wild = axes_of(*(x for d, x in others.items() if not self._is_clipped(x, sizes[d])))
        name, confined = (
            self._name(view, is_whole=view.memory is memory),
            tuple(sorted(axes_of(*others.values()) - wild)),
        )
        lengths = tuple(sizes.values()) if self._keeps_lengths else ()
        access = Access(name, memory.dtype, tuple(axes), memory.indexing, irregular, confined, lengths)
        return access, reduce(and_, (x >= 0 for x in loaded), TRUE)

    def whole(self, memory: Memory) -> Access:
        """For a pass to index."""
        return Access(self._name(View(memory), is_whole=True), memory.dtype, (None,) * len(memory.shape))

    def _is_clipped(self, index: Expr, size: Expr) -> bool:
        """Whether it is inside its dimension wherever the axes are."""
        if index.lo >= 0 and index.hi < size.lo:
            return True
        least, greatest = (_limit(index, op, self._sizes) for op in ("max", "min"))
        if least is None or greatest is None or not self._sizes.of(is_inside := (least >= 0) & (greatest < size)):
            return False
        return self._sizes.holds(is_inside)

    def _covers(self, memory: Memory, indices: Sequence[Expr]) -> bool:
        """Whether it goes through the whole of it, an axis to a dimension."""
        extents = (self._sizes.resolve(self._extents.get(axis_of(x) or "", ONE)) for x in indices)
        return _is_regular(indices) and tuple(extents) == tuple(map(self._sizes.resolve, memory.shape))

    def _name(self, view: View, *, is_whole: bool) -> str:
        if view not in self._names:
            own = view.memory.name + ONE_ROW * (view.memory in self._rows)
            is_first = is_whole and own not in self._names.values()
            self._names[view] = own if is_first else f"{view.memory.name}.view{len(self._names)}"
        return self._names[view]

    def _packed(self, memory: Memory) -> int | None:
        """The dimension whose neighbours share bytes, counted from the end."""
        own = (
            d for d in range(-1, -len(memory.shape) - 1, -1) if self._sizes.of(memory.strides[d]) == memory.dtype.bits
        )
        return next(own, None) if memory.dtype.bits < 8 else None

    def _laid_out(self, memory: Memory) -> int:
        """How many of the last dimensions are packed or shuffled."""
        return max(len(memory.indexing), -(self._packed(memory) or 0))

    def _keeps_layout(self, memory: Memory, indices: Sequence[Expr]) -> bool:
        first, (indices, _) = len(indices) - self._laid_out(memory), self._from_a_block(memory, indices)
        if (d := self._packed(memory)) and (
            indices[d] is ZERO or is_batch(axis_of(indices[d]) or "")
        ):  # a lane loads whole bytes
            return False
        return _is_regular(indices[first:]) and not any(axis_of(x) and x in indices[:first] for x in indices[first:])

    def _from_a_block(self, memory: Memory, indices: Sequence[Expr]) -> tuple[Sequence[Expr], Expr]:
        """Where rows come in blocks, a view may start at any of those. Gives its own indices, and its offset."""
        if len(memory.indexing) < 2:
            return indices, ZERO
        row, start = partition(indices[-2], lambda atom: not self._sizes.knows(atom))
        rows = memory.indexing[0][0].divisor
        if start is ZERO or not axis_of(row) or not self._sizes.holds(equal(start % rows, 0)):
            return indices, ZERO
        return [*indices[:-2], row, indices[-1]], start // rows * memory.strides[-2]

    def _splits_bytes(self, memory: Memory, indices: Sequence[Expr]) -> bool:
        if not (d := self._packed(memory)):
            return False
        if any(map(is_depth, axes_of(*indices))):  # an operand gets a layout that suits it, in whole blocks
            whole = self._sizes.resolve(memory.shape[d])
            length = self._sizes.resolve(self._extents.get(axis_of(indices[d]) or "", whole))
            return length is not whole and not self._sizes.holds(equal(length % BLOCK, 0))
        return not (axis_of(indices[d]) or "").startswith(self._packed_axes)

    def _as_view(self, memory: Memory, indices: Sequence[Expr]) -> tuple[View, list[Expr]] | None:
        kept = len(indices) - self._laid_out(memory)
        steps: dict[Expr, Expr] = defaultdict(lambda: ZERO)
        indices, steps[ONE] = self._from_a_block(memory, indices)
        for x, stride in zip(indices[:kept], memory.strides, strict=False):
            for atom, coefficient in linear(x, self._sizes).items():
                steps[atom] += coefficient * stride
        offset, others = steps.pop(ONE, ZERO), [step for atom, step in steps.items() if not axis_of(atom)]
        if any(map(self._sizes.of, others)) or any(atom in steps for atom in indices[kept:]):
            return None
        for step in others:  # the dimensions that it mixes lie end to end
            self._sizes.holds(equal(step, 0))
        axes = [axis for axis in self._extents if along(axis) in steps]
        if self._keeps_lengths:  # so that two products that read one tile name one view
            axes.sort(
                key=lambda axis: (not is_batch(axis), not is_batch(axis) and self._is_dense(steps[along(axis)], memory))
            )
        laid_out = list(memory.shape[kept:])
        if len(memory.indexing) > 1 and (row := axis_of(indices[-2])):
            laid_out[-2] = self._extents[row]
        shape = (*(self._extents[axis] for axis in axes), *laid_out)
        strides = (*(steps[along(axis)] for axis in axes), *memory.strides[kept:])
        return View(replace(memory, shape=shape, strides=strides), offset // 8), [*map(along, axes), *indices[kept:]]

    def _is_dense(self, step: Expr, memory: Memory) -> bool:
        return bool(self._sizes.of(step) == memory.dtype.bits)

    def _from_bytes(self, memory: Memory, indices: Sequence[Expr], guard: Expr) -> Expr:
        bits, d = memory.dtype.bits, len(indices) - self._laid_out(memory)
        shape = (*memory.shape[:d], (memory.shape[d] * bits + 7) // 8, *memory.shape[d + 1 :])
        in_bytes = Memory(memory.name, u8, shape, (*memory.strides[:d], const(8), *memory.strides[d + 1 :]))
        first, word = indices[d] * bits, const(0, u32)
        for number, bit in enumerate((first, first + bits - 1) if 8 % bits else (first,)):
            byte = self.element(in_bytes, [*indices[:d], bit // 8, *indices[d + 1 :]], guard)
            word |= convert(byte, u32) << 8 * number
        return bitcast(word >> convert(first % 8, u32) & (1 << bits) - 1, memory.dtype)


def _limit(index: Expr, op: str, sizes: Sizes) -> Expr | None:
    """A lower limit that a `max` in it sets, or an upper one that a `min` does."""
    if sizes.knows(index):
        return index
    moving, rest = partition(index, lambda atom: not sizes.knows(atom))
    if moving.op not in ("min", "max"):
        return None
    limits = [x for x in (_limit(arg, op, sizes) for arg in moving.args) if x is not None]
    if moving.op == op:
        return limits[0] + rest if limits else None
    return apply(moving.op, *limits) + rest if len(limits) == 2 else None


def as_guarded_load(value: Expr) -> Expr:
    """A choice between a load and zero is that load with one more guard."""
    chosen = unrounded(value)
    if chosen.op == "select":
        condition, *options = chosen.args
        for test, (taken, other) in ((condition, options), (~condition, options[::-1])):
            load = unrounded(taken).value
            if isinstance(load, Load) and load.dtype is value.dtype and other is const(0, other.dtype):
                return replace(load, guard=load.guard & test).element
    return value


def _is_regular(indices: Sequence[Expr]) -> bool:
    moving = [x for x in indices if x is not ZERO]
    return all(map(axis_of, moving)) and len(set(moving)) == len(moving)
