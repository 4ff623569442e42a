"""A nest with the layout and alignment class of its tensors: all that a kernel is specialised on.

Sizes, strides and addresses stay launch-time variables. The class gives them the ranges and multiples from
which the compiler proves that a vector access is aligned or that an offset fits 32 bits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import gcd, lcm

from tileroller.errors import Error
from tileroller.expr import TRUE, ZERO, Expr, Stage, const, substitute, variable
from tileroller.expr.watched import coarsely
from tileroller.numerics.mx import BLOCK
from tileroller.plan.nest import Access, Fold, Load, Nest, along, axes_of, is_batch, is_depth, is_inner_depth, tile_axis
from tileroller.program.program import label
from tileroller.program.sizes import LIMIT
from tileroller.program.tensor import Strided

VECTOR_BYTES = 16
NEAR_STRIDE = 2**22  # bytes: any tile then spans less than 2 GiB
FEW_ROWS = 8  # a lane then holds at most one of them
SMALL, LARGE_SIZE = 2**24, 2**30
DEPTH_LIMIT = 2**32  # a K loop counts in 32 bits
_SHORTEST_BLOCK, _WIDEST_BLOCK = 16, 128  # that is copied at once
_LONGEST_RUN = 32  # elements in a vector


@dataclass(frozen=True)
class Placement:
    """A tensor's address, and the stride of each dimension in bits."""

    address: Expr
    strides: tuple[Expr, ...]
    scratch_bytes: Expr | None = None  # if the launcher provides it
    has_room: bool = False  # each row may be written to the end of its last vector


@dataclass(frozen=True)
class Problem:
    nest: Nest
    sizes: tuple[tuple[str, Expr], ...]  # of the axes, and any others that its formulas have
    placements: tuple[tuple[str, Placement], ...]

    def size(self, axis: str) -> Expr:
        return dict(self.sizes)[axis]

    def classified(self, value: Expr) -> Expr:
        """With what is known of the sizes in it."""
        sizes = dict(self.sizes)
        return substitute(value, {var: sizes[var.value] for var in value.variables if var.value in sizes})

    @cached_property
    def least_columns(self) -> int:
        """That a tile must have, for the resident axes."""
        return max((self.size(axis).hi for axis in self.nest.resident), default=1)

    def least_run(self, axis: str) -> int:
        """That a lane takes along m or n, outside the operands of products."""
        accesses = [*(load.access for load in self.nest.loads), *(output.access for output in self.nest.outputs)]
        packed = (self.contiguous_axis(access) for access in accesses if access.dtype.bits < 8)
        return max(BLOCK if axis in map(tile_axis, filter(None, packed)) else 1, self.nest.block if axis == "n" else 1)

    def placement(self, access: Access) -> Placement:
        return dict(self.placements)[access.tensor]

    def strides(self, access: Access) -> dict[str, Expr]:
        """By axis, leaving out those along which the address does not move."""
        pairs = zip(access.axes, self.placement(access).strides, strict=True)
        return {axis: stride for axis, stride in pairs if axis is not None and stride is not ZERO}

    def contiguous_axis(self, access: Access) -> str | None:
        return _contiguous_axis(access, self.placement(access))

    def vector_bytes(self, access: Access, *guards: Expr) -> int:
        """The widest access that is always aligned, and all inside the tensor or all outside."""
        axis, bits, placement = self.contiguous_axis(access), access.dtype.bits, self.placement(access)
        element = -(-bits // 8)
        if axis is None or (axis == "m" and self.nest.groups):  # a group may start at any row
            return element
        size = gcd(placement.address.multiple, max(self.size(axis).multiple // access.block(axis) * bits // 8, 1))
        offset = sum((index * placement.strides[d] for d, index in access.indices), ZERO)
        offset += along(axis) * self.strides(access).get(axis, ZERO)
        guards = tuple(guard for guard in guards if guard is not TRUE)
        while (access.indices or guards) and size > element and not self._is_vector(offset, guards, axis, size, bits):
            size //= 2
        return size

    def is_alike_in_blocks(self, condition: Expr, axis: str, length: int) -> bool:
        within = variable("element", hi=length - 1)
        place = length * variable("block", hi=LARGE_SIZE // length) + within
        return within not in substitute(self.classified(condition), {along(axis): place}).variables

    def _is_vector(self, offset: Expr, guards: tuple[Expr, ...], axis: str, size: int, bits: int) -> bool:
        length = 8 * size // bits
        first, within = length * variable("vector", hi=LARGE_SIZE // length), variable("element", hi=length - 1)
        offset, *tests = (substitute(self.classified(x), {along(axis): first + within}) for x in (offset, *guards))
        rest = [offset - bits * within, *tests]
        return not (rest[0].multiple % (8 * size) or axis in axes_of(*rest) or any(within in x.variables for x in rest))


def _contiguous_axis(access: Access, placement: Placement) -> str | None:
    fixed = (d for d, stride in enumerate(placement.strides) if stride is const(access.dtype.bits))
    return next(filter(None, map(access.runs_along, fixed)), None)


def classify(nest: Nest, sizes: Mapping[str, int], tensors: Mapping[str, Strided]) -> Problem:
    inner: dict[str, set[int]] = {}
    for access in nest.accesses:
        rank = len(access.axes)
        tiled = (d for d, axis in enumerate(access.axes) if axis and not is_batch(axis))
        inner.setdefault(access.tensor, set(range(max(rank - 2, 0), rank))).update(tiled, dict(access.indices))
    placements = {name: _placement(name, tensors[name], sorted(own, reverse=True)) for name, own in inner.items()}

    # Only a size that a vector may straddle gains from being a multiple.
    wanted = dict.fromkeys(sizes, 1)
    for access in nest.accesses:
        contiguous, bits = _contiguous_axis(access, placements[access.tensor]), access.dtype.bits
        for axis in filter(None, {*access.axes, contiguous}):
            run = 8 * VECTOR_BYTES // (bits & -bits) if axis == contiguous else 1
            wanted[axis] = lcm(wanted[axis], run * access.block(axis))
    guarded: list[Load | Fold] = [*nest.all(Load), *nest.all(Fold)]
    formulas = [*(x.guard for x in guarded), *(output.guard for output in nest.outputs)]
    for x in (*formulas, *(x for access in nest.accesses for x in access.formulas)):
        wanted |= {
            var.value: _WIDEST_BLOCK if nest.inner_products else _LONGEST_RUN
            for var in x.variables
            if var.value in sizes
        }
    if nest.inner_products:  # a table of blocks is then read once for each, and not for each part that may be the last
        wanted |= {axis: max(wanted[axis], _SHORTEST_BLOCK) for axis in axes_of(*nest.divisions) if is_depth(axis)}
    pieces = (var.value for output in nest.outputs if output.is_piece for var in output.guard.variables)
    wanted |= {name: _WIDEST_BLOCK for name in pieces if name in sizes}

    has_several = len(nest.inner_products) > len(nest.chain_axes)
    may_share_tiles = has_several and any(sizes[x.depth] == sizes["n"] for x in nest.inner_products)

    def problem(size_class: Callable[[str, int], int]) -> Problem:
        def classified(name: str, size: int) -> Expr:
            if is_inner_depth(name) or (name == "n" and may_share_tiles):
                return const(size)
            most = coarsely(resident_extent, size) if name in nest.resident else size_class(name, size)
            return variable(name, stage=Stage.LAUNCH, hi=most, multiple=coarsely(gcd, size, wanted[name]))

        return Problem(nest, tuple((x, classified(x, size)) for x, size in sizes.items()), tuple(placements.items()))

    is_masked = any(all(x.depth in axes_of(*(y.guard for y in x.loads)) for x in (p.a, p.b)) for p in nest.products)
    # With no fold, a mask may make constants of rows that are known to be absent, and ptxas then serialises wgmma.
    skips_rows = bool(nest.inner_products) and bool(nest.all(Fold))
    is_masked = is_masked or bool(nest.inner_products or nest.folds_of_tiles)
    loose = problem(_chain_size_class if skips_rows else _masked_size_class if is_masked else _size_class)
    return problem(_tight_size_class) if _divides_in_64_bits(loose) else loose


def _divides_in_64_bits(problem: Problem) -> bool:
    for x in problem.nest.divisions:
        places = {along(axis): variable((axis,), hi=problem.size(axis).hi * 3 // 2) for axis in axes_of(x)}
        if any(max(part.hi, -part.lo) >= 2**31 for part in (problem.classified(substitute(y, places)) for y in x.args)):
            return True
    return False


def _chain_size_class(name: str, size: int) -> int:
    return FEW_ROWS if name == "m" and size <= FEW_ROWS else _masked_size_class(name, size)


def _masked_size_class(name: str, size: int) -> int:
    """Sums of a few small sizes cannot overflow, so masks that are made of them can be solved."""
    return SMALL if size <= SMALL else _size_class(name, size)


def _tight_size_class(name: str, size: int) -> int:
    return next((most for most in (2**10, 2**15, 2**20, 2**25) if size <= most), _size_class(name, size))


def resident_extent(size: int) -> int:
    """A power of two; or three quarters of one, where that is long enough to give a wave whole vectors."""
    whole = 1 << max(size - 1, 7).bit_length()
    return whole // 4 * 3 if whole >= 1024 and 4 * size <= 3 * whole else whole


def launch_values(sizes: Mapping[str, int], tensors: Mapping[str, Strided]) -> dict[str, int]:
    """What the variables of `classify` stand for."""
    values = dict(sizes)
    for name, tensor in tensors.items():
        values[name] = tensor.address
        values |= {f"{name}.stride{i}": stride // 8 for i, stride in enumerate(_effective_strides(tensor))}
    return values


def _size_class(axis: str, size: int) -> int:
    limit = DEPTH_LIMIT if is_depth(axis) else LIMIT
    if size > limit:
        raise Error(f"dimension {axis} has {size} elements; the limit is 2^{limit.bit_length() - 1}")
    return LARGE_SIZE if size <= LARGE_SIZE else limit


def _effective_strides(tensor: Strided) -> list[int]:
    """A dimension that is never stepped along may claim any stride, which must not spoil the class."""
    empty = 0 in tensor.shape
    return [0 if size == 1 or empty else stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]


def _placement(name: str, tensor: Strided, inner: list[int]) -> Placement:
    """A tile moves along the `inner` dimensions."""
    bits, rank, strides = tensor.dtype.bits, len(tensor.shape), _effective_strides(tensor)
    element, empty = max(bits // 8, 1), 0 in tensor.shape
    candidates = [d for d in inner if strides[d] == bits]
    candidates += [d for d in inner if (tensor.shape[d] == 1 or empty) and (bits >= 8 or tensor.strides[d] == bits)]
    contiguous = candidates[0] if candidates else None
    others = [stride // 8 for d, stride in enumerate(strides) if d != contiguous]
    if any(value % element for value in (tensor.address, *others)):
        raise Error(f"the address or a stride of {label(name)} is no multiple of its {element}-byte elements; copy it")
    if any(abs(stride) >= LIMIT for stride in others):
        raise Error(f"{label(name)} has a stride of {max(others, key=abs)} bytes; it must be less than 2^40")
    alignment = element if contiguous is None else coarsely(gcd, VECTOR_BYTES, tensor.address, *others)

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
