"""Calls that a saved kernel takes: the one that it was compiled for, and smaller ones that are quicker to check."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from math import prod

from tileroller.api.saved import Contents
from tileroller.api.saved.checking import CheckedCall, GivenArray
from tileroller.api.saved.formula import ArrayLayout, symbol_values
from tileroller.api.saved.interface import Array, Size
from tileroller.errors import Error
from tileroller.expr import evaluate
from tileroller.program.indexing import stored_shape
from tileroller.program.program import Store, stages_of
from tileroller.program.sizes import Sizes
from tileroller.program.stages import Contract, Reduce
from tileroller.program.tensor import Strided

_KEPT_MULTIPLES = 128, 16  # a size first changes by these, so that one which was ragged stays so
_LONGEST_RESIDENT = 2**16
_SHORTEST_SIDE = 96


class SizedCall:
    """Raises an `Error` unless the kernel takes these arrays."""

    def __init__(self, contents: Contents, arrays: Mapping[str, ArrayLayout]) -> None:
        self._contents, self.arrays = contents, arrays
        self.checked = CheckedCall(contents.interface, [_given(x, arrays[x.name]) for x in contents.interface.arrays])
        self.sizes = Sizes()
        self.sizes.example = symbol_values(arrays)
        self.skipped = [bool(self.checked.value(step.is_skipped)) for step in contents.steps]

    def __str__(self) -> str:
        shown = (parameter.arrays[0] for parameter in self._contents.interface.parameters if parameter.arrays)
        return ", ".join(f"{x.label} {x.dtype}{list(self.arrays[x.name].shape)}" for x in shown) or "no arrays"

    def work(self, stores: Sequence[Store], products_in_a_step: int) -> int:
        """Roughly, in elements that are computed."""
        work = sum(prod(array.shape) for array in self.arrays.values())
        for stage in stages_of(x for store in stores for x in store.update.formulas):
            terms = self.sizes.of(stage.length) if isinstance(stage, Contract | Reduce) else 1
            count = prod(map(self.sizes.of, stage.shape))
            work += count + count * terms // (products_in_a_step if isinstance(stage, Contract) else 1)
        return work

    def smaller(self) -> "SizedCall | None":
        """With one size about halved, or all that are equal to it. It makes the same launches."""
        free = [size for size in self._contents.interface.sizes if size.equals is None]
        values = {size.name: self.checked.value(size.allowed.variable(size.name)) for size in free}
        for size in sorted(free, key=lambda x: values[x.name] / self._least(x), reverse=True):
            old = values[size.name]
            for half in (half for half in _halves(size, old) if half >= self._least(size)):
                for names in ([size.name], [name for name in values if values[name] == old]):
                    with suppress(Error, ZeroDivisionError):
                        call = self._at(values | dict.fromkeys(names, half))
                        if call.skipped == self.skipped:
                            return call
        return None

    def _least(self, size: Size) -> int:
        """More matrices in a batch run no more of the code. A row in registers runs all of it only at full length."""
        if size.allowed.max <= _LONGEST_RESIDENT:
            return max(size.allowed.max, 1)
        sides = (x for array in self._contents.interface.arrays for x in array.shape[-2:] if len(array.shape) > 1)
        return _SHORTEST_SIDE if any(var.value == size.name for x in sides for var in x.variables) else 1

    def _at(self, values: Mapping[str, int]) -> "SizedCall":
        arrays = {}
        for array in self._contents.interface.arrays:
            old, shape = self.arrays[array.name], tuple(int(evaluate(x, values)) for x in array.shape)
            if (0 in shape) != (0 in old.shape):
                raise Error("an empty array would show nothing")
            before, after = (stored_shape(array.indexing, each) for each in (old.shape, shape))
            arrays[array.name] = ArrayLayout(shape, _strides(old.strides, before, after), old.offset)
        return SizedCall(self._contents, arrays)


def _given(array: Array, layout: ArrayLayout) -> GivenArray:
    shape = stored_shape(array.indexing, layout.shape)
    return GivenArray(array, layout.shape, Strided(shape, array.dtype, layout.strides, layout.offset, array.indexing))


def _halves(size: Size, value: int) -> Iterator[int]:
    for multiple in (*_KEPT_MULTIPLES, max(size.allowed.multiple, 1)):
        half = value - value // 2 // multiple * multiple
        if half != value and half in size.allowed:
            yield half


def _strides(old: Sequence[int], before: Sequence[int], after: Sequence[int]) -> tuple[int, ...]:
    """The dimensions keep their order in memory, and the gaps between them."""
    new, old_span, new_span = list(old), 0, 0
    for d in sorted((d for d, stride in enumerate(old) if stride), key=lambda d: (abs(old[d]), before[d])):
        if (gap := abs(old[d]) - old_span) >= 0:
            new[d] = (new_span + gap) * (1 if old[d] > 0 else -1)
        old_span, new_span = abs(old[d]) * before[d], abs(new[d]) * after[d]
    return tuple(new)
