"""Inputs for a kernel, and the results that it may give for them. The host works those out; no kernel is trusted.

The tuner validates each launch by itself. A temporary is then an input like any other, so rounding never piles up.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.autotune.bounds import Bounds
from tileroller.autotune.buffers import GuardedBuffer
from tileroller.autotune.inputs import Inputs
from tileroller.autotune.intervals import Intervals
from tileroller.errors import Error
from tileroller.program.evaluation import BadValue, Evaluation, spread
from tileroller.program.program import Store
from tileroller.program.sizes import Sizes
from tileroller.program.tables import Table
from tileroller.program.tensor import Strided

_SEED = 27182
_MOST_BYTES = 2**33
_MOST_SAMPLED = 2**16


class Uncheckable(Error):
    """A right result could not be told from a wrong one."""


class TooLarge(Error):
    """The arrays would take too much memory."""


class Validation:
    """`numbers` are the call's scalar arguments, and `accumulation` is the schedule's. It creates expressions."""

    def __init__(
        self,
        name: str,
        stores: Sequence[Store],
        sizes: Sizes,
        arrays: Mapping[str, Strided],
        numbers: Mapping[str, Any],
        accumulation: str | None = None,
    ) -> None:
        self._name, self._stores, self._sizes = name, stores, sizes
        self._inputs, self._intervals = Inputs(stores, sizes), Intervals(accumulation)
        self.numbers, self.results = numbers, [store.memory.name for store in stores]
        self.buffers = _buffers({name: arrays[name] for name in (*self._inputs.names, *self.results)})
        self._passed: list[NDArray[np.uint8]] = []
        self._has_signs, self._shrinkings = True, 0
        self.bounds = self._work_out()
        if not self._is_telling(allows_nan=False):  # as when it takes logarithms
            self._has_signs = False
            self.bounds = self._work_out()
        if not self._is_telling(allows_nan=True):
            raise Uncheckable(
                f"{self._name} cannot be checked, since most of its results follow from "
                "a Generator's numbers, which change with the schedule, or from the low bits of an inexact value"
            )

    def buffers_at(self, sizes: Sizes, arrays: Mapping[str, Strided]) -> dict[str, GuardedBuffer]:
        """With inputs of the same kind, for timing at sizes whose results would take too long to work out."""
        inputs, buffers = Inputs(self._stores, sizes), _buffers({name: arrays[name] for name in self.buffers})
        for _ in range(self._shrinkings):
            inputs.shrink_indices()
        self._fill(inputs, buffers)
        return buffers

    def fault(self, written: list[NDArray[np.uint8]]) -> str | None:
        """What is wrong with the bytes of these results, if anything."""
        if self._passed and all(map(np.array_equal, written, self._passed)):
            return None
        for store, data, bounds in zip(self._stores, written, self.bounds, strict=True):
            name = store.memory.name
            if not replace(self.buffers[name], data=data).has_only_poison_around():
                return f"wrote outside {name}"
            got = _comparable(self._elements(store, data))
            if not (is_right := bounds.allow(got)).all():
                at = np.unravel_index(is_right.argmin(), is_right.shape)
                return (
                    f"wrong in {is_right.size - is_right.sum()} of {is_right.size} elements: {name}"
                    f"{list(map(int, at))} is {got[at]:.7g}, not from {bounds.low[at]:.7g} to {bounds.high[at]:.7g}"
                )
        self._passed = written
        return None

    def _elements(self, store: Store, data: NDArray[np.uint8]) -> Table:
        """As the launch sees them, which for packed codes is in another type than the caller's."""
        memory, buffer = store.memory, self.buffers[store.memory.name]
        stored = replace(buffer, tensor=memory.placed(self._sizes, buffer.tensor.address), data=data).read()
        return spread(stored, memory.indexing, tuple(map(self._sizes.of, memory.shape)))

    def _work_out(self) -> list[Bounds]:
        while True:
            given = {**self.numbers, **self._fill(self._inputs, self.buffers)}
            evaluation = Evaluation(self._intervals, self._sizes, given)
            try:  # what a launch does not store must stay poisoned
                poisoned = (self._elements(store, self.buffers[store.memory.name].data) for store in self._stores)
                found = map(evaluation.stored, self._stores, poisoned)
                return [Bounds(_comparable(low), _comparable(high), lost) for low, high, lost in found]
            except BadValue as error:
                if not self._inputs.shrink_indices():
                    raise Uncheckable(f"{self._name} cannot be checked, since on the tuner's inputs {error}") from None
                self._shrinkings += 1

    def _fill(self, inputs: Inputs, buffers: Mapping[str, GuardedBuffer]) -> dict[str, Table]:
        random, tables = np.random.default_rng(_SEED), {}
        for name in inputs.names:
            buffer = buffers[name]
            buffer.write(inputs.values(name, buffer.tensor, random, has_signs=self._has_signs))
            tables[name] = buffer.read()  # where strides make elements share memory, the last one has won
        return tables

    def _is_telling(self, *, allows_nan: bool) -> bool:
        """NaN is also what an update leaves alone."""
        return all(
            _vague_share(bounds, allows_nan=allows_nan or store.update.shape != store.memory.shape) <= 0.5
            for store, bounds in zip(self._stores, self.bounds, strict=True)
            if bounds.low.size
        )


def _buffers(tensors: Mapping[str, Strided]) -> dict[str, GuardedBuffer]:
    if (size := sum(end - first for first, end in map(Strided.extent, tensors.values()))) > _MOST_BYTES:
        limit = _MOST_BYTES >> 30
        raise TooLarge(f"the arrays span {size / 2**30:.3g} GiB, and checking or tuning is limited to {limit}")
    return {name: GuardedBuffer.like(tensor) for name, tensor in tensors.items()}


def _vague_share(bounds: Bounds, *, allows_nan: bool) -> float:
    """Of the elements that are not known to within their usual size."""
    places = np.random.default_rng(_SEED).integers(bounds.low.size, size=_MOST_SAMPLED)
    low, high, lost = (np.broadcast_to(part, bounds.low.shape).flat[places].astype(np.float64) for part in bounds)
    sizes = np.minimum(abs(low), abs(high))
    usual = sizes[np.isfinite(sizes)].sum() / max(np.isfinite(sizes).sum(), 1)
    with np.errstate(invalid="ignore"):
        return float(np.mean((lost > 0) | (high - low > usual) | (np.isnan(low) & (not allows_nan))))


def _comparable(values: Table) -> Table:
    return values.astype(np.float32) if values.itemsize < 4 else values
