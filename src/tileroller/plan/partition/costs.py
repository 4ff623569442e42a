"""Cuts that are not needed, but pay."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from math import prod

from tileroller.expr import subexpressions, terms
from tileroller.plan.nest import Fold, Load, Operand, Product, Shifted, is_batch, nodes_of
from tileroller.plan.partition.folds import is_strided
from tileroller.plan.partition.fusing import Fuser, Request
from tileroller.plan.partition.strips import ROWS_FOR_ALL_STRIPS
from tileroller.plan.partition.weights import steps
from tileroller.program.program import sources_of, stages_in
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import Computed, Contract, Reduce, used_shape

_WORKGROUPS = 128  # that keep a GPU busy
_COLUMNS_IN_A_TILE = 64  # of a strided reduction
_TILE_SIDE = 128  # of a product
# What is worth a launch of some microseconds
_TERMS_IN_A_WORKGROUP, _TERMS_IN_A_KEPT_ROW, _WEIGHTS_IN_A_WORKGROUP = 2**15, 2**18, 2**22
_LARGE_PRODUCT, _SPARE_PRODUCT, _SPARE_TERMS = 2**27, 2**24, 2**22
_SHORTEST_CHUNK, _CHUNKS_OF_A_PRODUCT = 2**13, (256, 128, 64)
_CHEAP_STEPS, _MOST_STEPS, _MOST_PIECES = 6, 64, 4
_WIDEST_FOR_A_COMPUTED_OPERAND = 16384  # even a cheap one slows a product by 8%, which then outweighs a launch
_DEPTH_OF_A_ROUND_TRIP = 640  # storing an element and loading it takes as long as a product so deep
_FOR_MEMORY = 2  # times as often is a shallow product computed, if it would take far more memory than its operands
_NOMINAL_ROWS = 4096


def cuts_that_pay(fuser: Fuser, transient: Container[Computed], *, is_batch_invariant: bool) -> Iterator[Request]:
    size = {axis: fuser.sizes.of(extent) for axis, extent in fuser.extents.items()}
    if is_batch_invariant:  # a cut may move a rounding
        size |= {axis: 1 for axis in size if is_batch(axis)} | {"m": _NOMINAL_ROWS}
    batches = prod(extent for axis, extent in size.items() if is_batch(axis))
    yield from fuser.wishes
    for node, stage in fuser.stages.items():
        if isinstance(node, Product) and fuser.fusion.nest.inner_products:
            yield from _for_chain(node, stage, size, batches, fuser)
        elif isinstance(node, Product) and isinstance(stage, Contract):
            yield from _for_few_rows(node, stage, size, batches, fuser, is_transient=stage in transient)
            yield from _for_blocks(node, stage, size, batches, fuser)
            yield from _for_product(node, stage, size, batches, fuser)
    if not is_batch_invariant:
        yield from _for_long_folds(fuser, size, batches)
        yield from _for_folds_of_tiles(fuser, size, batches)


def _for_few_rows(
    node: Product, stage: Contract, size: dict[str, int], batches: int, fuser: Fuser, *, is_transient: bool
) -> Iterator[Request]:
    """Where a workgroup would take whole rows. If they are too few for strips, a transient product is not stored."""
    rows, columns, reason = batches * size["m"], size[node.b.axis], "it has too few rows to fill the GPU"
    is_alone = node.b.axis != "n" or fuser.fusion.nest.owns_rows
    if not is_alone or columns * size[node.depth] < _WEIGHTS_IN_A_WORKGROUP or rows >= 48 * _WORKGROUPS:
        return
    folds = [own for x, own in fuser.stages.items() if isinstance(x, Fold) and x.axis == node.b.axis]
    if is_transient and folds and rows < ROWS_FOR_ALL_STRIPS and columns > _CHUNKS_OF_A_PRODUCT[0]:
        chunk = next((x for x in _CHUNKS_OF_A_PRODUCT if columns % x == 0), _CHUNKS_OF_A_PRODUCT[-1])
        yield from (Request(fold, reason, chunk=chunk) for fold in folds)
    else:
        yield Request(stage, reason)


def _for_blocks(node: Product, stage: Contract, size: dict[str, int], batches: int, fuser: Fuser) -> Iterator[Request]:
    """A tile holds whole blocks that are reduced, and all of their depth."""
    block = max((fold.block or 1 for fold in fuser.fusion.nest.folds_of_results), default=1)
    tiles = batches * -(-2 * size["m"] // _TILE_SIDE) * size[node.b.axis] // block
    if block > 1 and 2 * tiles < _WORKGROUPS and block * size[node.depth] >= _WEIGHTS_IN_A_WORKGROUP // 16:
        yield Request(stage, "it has too few blocks to fill the GPU")


def _for_product(node: Product, stage: Contract, size: dict[str, int], batches: int, fuser: Fuser) -> Iterator[Request]:
    weights = size[node.b.axis] * size[node.depth]
    for operand, other, number in zip((node.a, node.b), (node.b, node.a), fuser.operand_numbers[node], strict=True):
        if _work(operand) > _CHEAP_STEPS and any(load.dtype.bits < 8 for load in operand.loads):
            yield Request(stage, "its operand takes many steps from packed elements, which come 32 to a lane", number)
        if _work(operand) * max(operand.value.dtype.bits // 32, 1) > _MOST_STEPS:
            yield Request(stage, "its operand takes so many steps that they would crowd its registers", number)
        if weights >= _WEIGHTS_IN_A_WORKGROUP // 4 and _is_gathered_along_rows(operand):
            yield Request(stage, "each of its tiles would gather the operand's elements again, one by one", number)
        if weights >= _WEIGHTS_IN_A_WORKGROUP // 16 and _skips_neighbours(operand, fuser):
            yield Request(stage, "it is read in steps, which would skip neighbours in its operand")
        if batches * size["m"] * weights < _LARGE_PRODUCT or size[operand.axis] <= 32 or size[other.axis] <= 256:
            continue
        is_computed = not operand.is_as_stored and size[other.axis] > _WIDEST_FOR_A_COMPUTED_OPERAND and _work(operand)
        if is_computed or not _is_cheap(operand):
            yield Request(stage, "each of its tiles would compute the operand again", number)


def _for_chain(node: Product, stage: Computed, size: dict[str, int], batches: int, fuser: Fuser) -> Iterator[Request]:
    is_large = batches * size["m"] * size[node.b.axis] * size[node.depth] >= _LARGE_PRODUCT
    if is_large and size["m"] > 256 and not isinstance(node.b.value.value, Load):
        yield Request(stage, "each of its tiles would compute the operand again", fuser.operand_numbers[node][1])


def _is_gathered_along_rows(operand: Operand) -> bool:
    last = (index for x in operand.loads for d, index in x.access.indices if d == len(x.access.axes) - 1)
    return any(operand.depth in node.axes for node in nodes_of(last))


def _skips_neighbours(operand: Operand, fuser: Fuser) -> bool:
    """As `(x @ w)[:, ::2]` would, unless `w` is stored by columns."""
    for access in (load.access for load in operand.loads if operand.axis in load.access.axes):
        stride = fuser.fusion.views[access.tensor].memory.strides[access.axes.index(operand.axis)]
        is_stepped = any(1 < factor <= _MOST_PIECES for _, factor in terms(stride)[0])
        if is_stepped and fuser.sizes.holds(stride <= _MOST_PIECES * access.dtype.bits):
            return True
    return False


def _work(operand: Operand) -> int:
    return sum(steps(x) for x in subexpressions([operand.value]) if x.op not in ("convert", "scaled"))


def _is_cheap(operand: Operand) -> bool:
    """It is only read, or it takes a few steps from one narrow matrix."""
    work = _work(operand)
    nodes = nodes_of([operand.value], into=Load)
    if isinstance(operand.value.value, Shifted) or (not work and all(isinstance(node, Load) for node in nodes)):
        return True
    matrices = [x for x in nodes if {operand.axis, operand.depth} <= x.axes]
    is_plain = all(isinstance(node, Load) and node.is_regular for node in nodes)
    return is_plain and work <= _CHEAP_STEPS and [x.dtype.bits for x in matrices] == [16]


def _for_long_folds(fuser: Fuser, size: dict[str, int], batches: int) -> Iterator[Request]:
    nest = fuser.fusion.nest
    looped = {
        node: stage
        for node, stage in fuser.stages.items()
        if isinstance(node, Fold)
        and isinstance(stage, Reduce)
        and node.axis.startswith("r")
        and node.axis not in nest.resident
    }
    long_axes = {node.axis for node in looped if size[node.axis] >= _SHORTEST_CHUNK}
    for node, stage in looped.items():
        rows = min(size["m"], _COLUMNS_IN_A_TILE) if is_strided(stage, fuser.sizes) else 1
        if rows > 1 and not nest.owns_rows and size["n"] >= 1024:
            yield Request(stage, "each tile of the result would compute it again")
        workgroups, summed = batches * -(-size["m"] // max(rows, 1)), rows * size[node.axis]
        least = _TERMS_IN_A_KEPT_ROW if size["n"] >= size[node.axis] else _TERMS_IN_A_WORKGROUP
        is_tall = rows > 1 and summed >= 4 * least  # a unit has too few loads in flight with just one of those
        leaves_idle = 0 < workgroups < (3 if is_tall else 1) * _WORKGROUPS and summed >= least
        if leaves_idle and len(long_axes) <= 2 and not stages_in(stage.formulas, Contract):
            chunk = max(_SHORTEST_CHUNK, summed * workgroups // (4 * _WORKGROUPS)) // rows
            yield Request(stage, "it has too few results to fill the GPU", chunk=1 << chunk.bit_length() - 1)


def _for_folds_of_tiles(fuser: Fuser, size: dict[str, int], batches: int) -> Iterator[Request]:
    for fold in fuser.fusion.nest.folds_of_tiles:
        tiles = batches // max(size[fold.axis], 1) * -(-size["m"] // _TILE_SIDE) * -(-size["n"] // _TILE_SIDE)
        if tiles < _WORKGROUPS and 4 * tiles < size[fold.axis]:
            yield from (
                Request(x, "its sums have too few tiles to fill the GPU") for x in sources_of(fuser.stages[fold])
            )


def repeated_work(launches: Sequence[Fuser]) -> Iterator[Request]:
    done = sum((fuser.work() for fuser in launches), Counter[Computed]())
    for stage, summed in done.items():
        assert isinstance(stage, Reduce | Contract)
        needed = launches[0].sizes.of(count((*stage.shape, stage.length)))
        repeats = 1.25 + _DEPTH_OF_A_ROUND_TRIP // max(launches[0].sizes.of(stage.length), 1)
        repeats *= _FOR_MEMORY if isinstance(stage, Contract) and _is_shallow_and_large(stage, launches[0].sizes) else 1
        if summed > (repeats * needed + _SPARE_PRODUCT if isinstance(stage, Contract) else 2 * needed + _SPARE_TERMS):
            yield Request(stage, "it would be computed several times")


def _is_shallow_and_large(stage: Contract, sizes: Sizes) -> bool:
    operands = (sizes.of(count(used_shape(stage.shape, x)) * stage.length) for x in stage.formulas)
    return bool(sizes.of(stage.length) <= _DEPTH_OF_A_ROUND_TRIP and sizes.of(count(stage.shape)) > 2 * sum(operands))
