"""Refusing results that share memory with other tensors, since workgroups run in no fixed order."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import product
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error, Overlap
from tileroller.expr import ONE
from tileroller.plan.nest import Access, Fold, Load
from tileroller.plan.partition import Fusion
from tileroller.program.program import label
from tileroller.program.tensor import Strided

_EFFORT = 10_000


# A launch, its tensors, and for each of those the array that it is a part of
Placed = tuple[Fusion, Mapping[str, Strided], Callable[[str], str]]


class OverlapCheck:
    """A result may be the very memory of an input, if no element is read after it has been stored."""

    def __init__(
        self,
        results: Sequence[str],
        arrays: Mapping[str, Strided],
        touched: Iterable[str],
        may_be_one: Callable[[str, str], bool],
    ) -> None:
        """`may_be_one` is asked of a result and an argument that are at one address."""
        self._results, self._arrays, self._may_be_one = results, arrays, may_be_one
        for name in results:
            if _overlaps_itself(arrays[name]):
                raise Error("out= overlaps itself, as a broadcast view does; pass an array whose elements are apart")
        used = {name: None for name in touched if name in arrays}
        spans = {name: (name, *arrays[name].extent()) for name in {*results, *used}}
        self._pairs = [(*spans[a], *spans[b]) for a in results for b in used if a != b]
        self._in_place: dict[tuple[str, str], bool] = {}

    def __call__(self, addresses: Mapping[str, int]) -> None:
        for a, a_first, a_end, b, b_first, b_end in self._pairs:
            if a_first - b_end < addresses[b] - addresses[a] < a_end - b_first:
                if addresses[a] == addresses[b]:
                    if (a, b) not in self._in_place:
                        self._in_place[a, b] = b not in self._results and self._may_be_one(a, b)
                    if self._in_place[a, b]:
                        continue
                if _may_overlap(*(self._arrays[name]._replace(address=addresses[name]) for name in (a, b))):
                    raise Overlap(f"out= overlaps {label(b)}; give the result memory of its own")


class Walk(NamedTuple):
    """How a launch goes through a tensor."""

    launch: int
    tensor: str
    indices: tuple[Hashable, ...]  # for each dimension: an axis, a formula, or None


def can_be_in_place(result: str, argument: str, launches: Sequence[Placed]) -> bool:
    """If both are at one address."""

    def steps(walk: Walk) -> dict[Hashable, int]:
        tensor = launches[walk.launch][1][walk.tensor]
        return {
            x: stride for x, stride, size in zip(walk.indices, tensor.strides, tensor.shape, strict=True) if size > 1
        }

    pairs = walks_in_place(result, argument, launches)
    return pairs is not None and all(steps(read) == steps(written) for read, written in pairs)


def walks_in_place(result: str, argument: str, launches: Sequence[Placed]) -> list[tuple[Walk, Walk]] | None:
    """The loads and stores that must take the same steps through memory. None if no sizes or strides would do."""
    is_written, pairs = False, []
    for number, (fusion, _, array_of) in enumerate(launches):
        nest = fusion.nest
        loads = [load for load in nest.all(Load) if array_of(load.access.tensor) == argument]
        stores = [output.access for output in nest.outputs if array_of(output.access.tensor) == result]
        if loads and is_written:
            return None
        for load, store in product(loads, stores):
            if load not in nest.loads or _form(fusion, load.access) != _form(fusion, store):
                return None
            if _is_repeated(store, fusion):  # other waves may not have read it yet
                return None
            # A workgroup that has whole rows reduces them before it stores any of them.
            reduced = {fold.axis: "n" for fold in nest.all(Fold) if nest.owns_rows and not nest.products}
            pairs.append((_walk(number, load.access, reduced), _walk(number, store, reduced)))
        is_written |= bool(stores) and not (fusion.is_copy and loads)
    return pairs


def _is_repeated(store: Access, fusion: Fusion) -> bool:
    """Whether several places of the launch share an element of it."""
    spread = {axis for axis in fusion.nest.axes if fusion.extents[axis] is not ONE}
    return not spread <= store.all_axes or bool(store.indexing)


def _form(fusion: Fusion, access: Access) -> Hashable:
    return access.dtype.bits, access.indexing, fusion.views[access.tensor].offset


def _walk(launch: int, access: Access, renamed: Mapping[str, str]) -> Walk:
    indices = (dict(access.indices).get(d, renamed.get(axis or "", axis)) for d, axis in enumerate(access.axes))
    return Walk(launch, access.tensor, tuple(indices))


def _overlaps_itself(tensor: Strided) -> bool:
    reach = tensor.dtype.bits
    for stride, size in sorted((abs(s), n) for s, n in zip(tensor.strides, tensor.shape, strict=True) if n > 1):
        if stride < reach:
            return 0 not in tensor.shape
        reach += stride * (size - 1)
    return False


def _may_overlap(a: Strided, b: Strided) -> bool:
    """Views of one buffer may interleave without touching. NumPy can tell from addresses alone."""

    def stand_in(tensor: Strided) -> NDArray[Any]:
        shape, strides = list(tensor.shape), [stride // 8 for stride in tensor.strides]
        if tensor.strides[-1:] == (tensor.dtype.bits,) and tensor.dtype.bits < 8:  # packed: take the row's bytes
            shape[-1], strides[-1] = shape[-1] * tensor.dtype.bits // 8, 1
        layout = {"shape": tuple(shape), "strides": tuple(strides), "typestr": f"|V{tensor.dtype.numpy.itemsize}"}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"data": (tensor.address, True)}))

    return bool(np.may_share_memory(stand_in(a), stand_in(b), max_work=_EFFORT))  # type: ignore[arg-type]
