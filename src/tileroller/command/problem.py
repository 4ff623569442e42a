"""A command with the layout and alignment class of its tensors: all that a kernel is specialised on.

Sizes, strides and addresses stay launch-time variables. The class gives them the ranges and multiples from
which the compiler proves that a vector access is aligned or that an offset fits 32 bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd

from tileroller.command.command import Access, Command, label
from tileroller.command.tensor import Strided
from tileroller.errors import Error
from tileroller.expr import ZERO, Expr, Stage, const, variable

VECTOR_BYTES = 16
NEAR_STRIDE = 2**22  # bytes: any tile then spans less than 2 GiB
LARGE_SIZE = 2**30
LIMIT = 2**40
DEPTH_LIMIT = 2**32  # a K loop counts in 32 bits


@dataclass(frozen=True)
class Placement:
    """A tensor's address, and the stride of each dimension in bits."""

    address: Expr
    strides: tuple[Expr, ...]
    scratch_bytes: Expr | None = None  # if the launcher provides it
    has_room: bool = False  # each row may be written to the end of its last vector


@dataclass(frozen=True)
class Problem:
    command: Command
    sizes: tuple[tuple[str, Expr], ...]
    placements: tuple[tuple[str, Placement], ...]

    def size(self, axis: str) -> Expr:
        return dict(self.sizes)[axis]

    def placement(self, access: Access) -> Placement:
        return dict(self.placements)[access.tensor]

    def strides(self, access: Access) -> dict[str, Expr]:
        """By axis, leaving out those along which the address does not move."""
        pairs = zip(access.axes, self.placement(access).strides, strict=True)
        return {axis: stride for axis, stride in pairs if axis is not None and stride is not ZERO}

    def contiguous_axis(self, access: Access) -> str | None:
        return next((axis for axis, stride in self.strides(access).items() if stride.op == "const"), None)

    def vector_bytes(self, access: Access) -> int:
        """The widest access that is always aligned, and all inside the tensor or all outside."""
        axis, bits = self.contiguous_axis(access), access.dtype.bits
        if axis is None:
            return -(-bits // 8)
        return gcd(
            self.placement(access).address.multiple, max(self.size(axis).multiple // access.block(axis) * bits // 8, 1)
        )


def classify(command: Command, sizes: Mapping[str, int], tensors: Mapping[str, Strided]) -> Problem:
    placements = {access.tensor: _placement(access.tensor, tensors[access.tensor]) for access in command.accesses}
    # Only an axis that is contiguous or in blocks somewhere gains from being a multiple.
    wanted = dict.fromkeys(sizes, 1)
    for access in command.accesses:
        for axis, stride in zip(access.axes, placements[access.tensor].strides, strict=True):
            if axis is not None:
                is_contiguous, bits = stride.op == "const" and stride is not ZERO, access.dtype.bits
                run = 8 * VECTOR_BYTES // (bits & -bits) if is_contiguous else 1
                wanted[axis] = max(wanted[axis], run * access.block(axis))
    variables = tuple(
        (axis, variable(axis, stage=Stage.LAUNCH, hi=_size_class(axis, size), multiple=gcd(size, wanted[axis])))
        for axis, size in sizes.items()
    )
    return Problem(command, variables, tuple(placements.items()))


def launch_values(sizes: Mapping[str, int], tensors: Mapping[str, Strided]) -> dict[str, int]:
    """What the variables of `classify` stand for."""
    values = dict(sizes)
    for name, tensor in tensors.items():
        values[name] = tensor.address
        values |= {f"{name}.stride{i}": stride // 8 for i, stride in enumerate(_effective_strides(tensor))}
    return values


def _size_class(axis: str, size: int) -> int:
    limit = DEPTH_LIMIT if axis.startswith("k") else LIMIT
    if size > limit:
        raise Error(f"dimension {axis} has {size} elements; the limit is 2^{limit.bit_length() - 1}")
    return LARGE_SIZE if size <= LARGE_SIZE else limit


def _effective_strides(tensor: Strided) -> list[int]:
    """A dimension that is never stepped along may claim any stride, which must not spoil the class."""
    empty = 0 in tensor.shape
    return [0 if size == 1 or empty else stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]


def _placement(name: str, tensor: Strided) -> Placement:
    bits, rank, strides = tensor.dtype.bits, len(tensor.shape), _effective_strides(tensor)
    element, empty = max(bits // 8, 1), 0 in tensor.shape
    inner = range(rank - 1, max(rank - 3, -1), -1)
    candidates = [d for d in inner if strides[d] == bits]
    candidates += [d for d in inner if (tensor.shape[d] == 1 or empty) and (bits >= 8 or tensor.strides[d] == bits)]
    contiguous = candidates[0] if candidates else None
    others = [stride // 8 for d, stride in enumerate(strides) if d != contiguous]
    if any(value % element for value in (tensor.address, *others)):
        raise Error(f"the address or a stride of {label(name)} is no multiple of its {element}-byte elements; copy it")
    if any(abs(stride) >= LIMIT for stride in others):
        raise Error(f"{label(name)} has a stride of {max(others, key=abs)} bytes; the limit is 2^40")
    alignment = element if contiguous is None else gcd(VECTOR_BYTES, tensor.address, *others)

    def stride_in_bits(d: int) -> Expr:
        if d == contiguous:
            return const(bits)
        if strides[d] == 0 and tensor.shape[d] > 1 and not empty:
            return ZERO
        hi = NEAR_STRIDE if d in inner and 0 <= strides[d] // 8 <= NEAR_STRIDE else LIMIT
        lo = 0 if strides[d] >= 0 else -LIMIT
        return 8 * variable(f"{name}.stride{d}", stage=Stage.LAUNCH, lo=lo, hi=hi, multiple=alignment)

    address = variable(name, stage=Stage.LAUNCH, hi=2**57, multiple=alignment)
    return Placement(address, tuple(map(stride_in_bits, range(rank))))
