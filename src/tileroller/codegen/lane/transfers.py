"""Expanding loads, stores and copies of tiles into one lane's accesses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import and_

from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.boxes import box_padding, box_swizzle, tensor_map, with_sliding_end
from tileroller.codegen.lane.statements import Statement
from tileroller.codegen.lane.tiles import Place, Tiles
from tileroller.codegen.lane.vectors import WIDEST_BITS, Transfer, Vector, vectors
from tileroller.codegen.lane.words import pack, shifted, unpack
from tileroller.errors import PathError, Unfit
from tileroller.expr import FALSE, TRUE, ZERO, Expr, Stage, conjuncts, node, rewrite, substitute, variable
from tileroller.expr.algebra import READ
from tileroller.graph import operations as ops
from tileroller.graph.coordinates import Buffer, Kind, MacroTile
from tileroller.graph.hypergraph import Tag
from tileroller.targets import Capability


def load(tiles: Tiles, tag: Tag, guard: Expr, place: Place) -> Iterator[Statement]:
    view, tile, registers = tiles.mapper.one(tag, "source"), tiles.mapper.one(tag, "dest"), tiles.registers
    guard &= tiles.indexer.in_bounds(view, tiles.mapper.all(tag, "inside"))
    dtype = tiles.coordinates.memory(view).dtype
    firsts: dict[tuple[lane.Access, ...], Vector] = {}
    for vector in _vectors(tiles, view, tile, guard, place, registers.longest_load(tile), is_store=False):
        first = firsts.setdefault(vector.accesses, vector)
        if tiles.graph.control.get(tag, ops.LoadTile).only_to_cache:
            yield from map(lane.Touch, vector.accesses[:1] if first is vector else ())
            continue
        if first is not vector and vector.window is None and not registers.is_fixed(tile):  # as along a diagonal
            for same, (earlier, *_) in zip(vector.elements, first.elements, strict=True):
                registers.define(tile, same, registers.read(tile, earlier))
            continue
        if vector.window is None:
            words = registers.destination(tile, vector.elements)
            if words[0].dtype.bits == 64:  # a load fills single words
                halves = registers.fresh(2 * len(words))
                yield from map(lane.Load, _shares(halves, vector), _hinted(tiles, tag, vector))
                yield from (lane.Set(word, unpack(halves, i, word.dtype)) for i, word in enumerate(words))
                continue
        else:
            words = registers.fresh(sum(access.size for access in vector.accesses) // 4)
            run, pitch, first_bit = vector.window
            for number, same in enumerate(vector.elements):
                own = shifted(words, number // run * pitch * dtype.bits, first_bit, run * dtype.bits)
                registers.define(tile, same, unpack([own], number % run, dtype))
        yield from map(lane.Load, _shares(words, vector), _hinted(tiles, tag, vector))


def store(tiles: Tiles, tag: Tag, guard: Expr, place: Place) -> Iterator[Statement]:
    """Where its own guard fails for a whole wave, that skips the arithmetic too."""
    view, tile = tiles.mapper.one(tag, "dest"), tiles.mapper.one(tag, "source")
    found = _vectors(tiles, view, tile, guard & tiles.indexer.in_bounds(view), place, None, is_store=True)
    own = tiles.resolve(guard, place)

    def for_the_wave(vector: Vector) -> Expr:
        tests = conjuncts(tiles.element(own, vector.elements[0][0])) if guard is not TRUE else ()
        is_global = vector.accesses[0].base is not None
        return reduce(and_, (x for x in tests if x.stage <= Stage.UNIFORM and is_global), TRUE)

    for is_stored, alike in groupby((x for x in found if x.accesses[0].guard is not FALSE), for_the_wave):
        stores: list[Statement] = []
        for vector in alike:
            words = pack([tiles.registers.read(tile, same[0]) for same in vector.elements])
            stores += map(lane.Store, _shares(words, vector), _hinted(tiles, tag, vector))
        yield from stores if is_stored is TRUE else [lane.Branch(is_stored, tuple(stores))]


def copy_by_lanes(tiles: Tiles, tag: Tag, guard: Expr, place: Place) -> Statement:
    source, tile, dest = (tiles.mapper.one(tag, role) for role in ("source", "tile", "dest"))
    guard &= tiles.indexer.in_bounds(source, tiles.mapper.all(tag, "inside"))
    loads = []
    for vector in _vectors(tiles, source, tile, guard, place, None, is_store=False):
        access = vector.accesses[0]
        where = tiles.offset(dest, place.binding(tiles.registers.constants(vector.elements[0][0]))) // 8
        loads.append((where, access))
    if barriers := tiles.mapper.all(tag, "barrier"):
        if any(access.size != WIDEST_BITS // 8 for _, access in loads):
            raise Unfit("the elements of an operand do not come apart into vectors; load it through 'registers'")
        return lane.ArrivingCopy(tuple(loads), tiles.offset(barriers[0], place) // 8)
    loads = [(where - access.size * tiles.lane, access) for where, access in loads]
    if any(where.stage > Stage.UNIFORM or access.size != tiles.target.direct_bytes for where, access in loads):
        size = tiles.target.direct_bytes
        raise PathError(f"in a direct load each lane puts {size} bytes after its neighbour's; load through registers")
    return lane.LoadToLds(tuple(loads))


def copy_by_engine(tiles: Tiles, tag: Tag, guard: Expr, place: Place) -> Statement:
    c, tile = tiles.coordinates, tiles.mapper.one(tag, "tile")
    in_tensor, in_lds = sorted((tiles.mapper.one(tag, role) for role in ("source", "dest")), key=c.is_lds)
    inside = [d for d in c.registers(tile) if c.kind(d) is Kind.ELEMENT]
    *outer, columns = map(c.value, inside)
    rows = outer[0] if outer else variable("only row", hi=0)
    indices = {d: tiles.resolve(c.value(d), place) for d in c.strides(in_tensor)}
    tensor, starts = tensor_map(c, in_tensor, indices, (*outer, columns))
    if tensor.sizes[1].stage > Stage.LAUNCH:
        tensor, starts = with_sliding_end(tensor, starts)
    boxes = []
    for digits in tiles.registers.combinations([d for d in c.registers(tile) if c.kind(d) is Kind.STEP], {}):
        known = tiles.registers.constants(digits)
        offset = tiles.offset(in_lds, place.binding(known))
        if tiles.target.has(Capability.QUEUED_TENSOR_COPY):
            tensor = replace(tensor, padding=box_padding(offset, rows, columns, c.memory(in_lds).dtype.bits))
        else:
            tensor = replace(tensor, swizzle=box_swizzle(offset, rows, columns, c.memory(in_lds).dtype.bits))
        start = substitute(offset, {rows: ZERO, columns: ZERO}) // 8
        first = digits | dict.fromkeys(inside, 0)  # an index that comes from a tile is the same for a whole box
        boxes.append((start, tuple(tiles.element(x, first) for x in starts)))
    barrier = next((tiles.offset(view, place) // 8 for view in tiles.mapper.all(tag, "barrier")), None)
    copy, into_lds = tiles.graph.control.get(tag, ops.CopyTile), in_lds == tiles.mapper.one(tag, "dest")
    own = map(c.value, tiles.mapper.all(tiles.graph.kernel, "rank") if copy.receivers.size > 1 else ())
    receivers = tuple(receiver for rank in own for receiver in copy.receivers.around(rank))
    unfilled = next((i for i, d in enumerate(reversed(inside)) if c.axis(d) == copy.unfilled), None)
    if unfilled is not None and starts[unfilled] % tensor.box[unfilled] is not ZERO:
        unfilled = None  # the last box has one length only if boxes start at multiples of theirs, which groups' do not
    tensor = replace(tensor, to_tf32=copy.to_tf32)
    return lane.TensorCopy(tensor, tuple(boxes), into_lds, barrier, guard, receivers, unfilled)


def _hinted(tiles: Tiles, tag: Tag, vector: Vector) -> Sequence[lane.Access]:
    operation = tiles.graph.control[tag]
    is_last_use = isinstance(operation, ops.LoadTile | ops.StoreTile) and operation.is_last_use
    return [replace(access, is_last_use=True) for access in vector.accesses] if is_last_use else vector.accesses


def _shares(words: lane.Words, vector: Vector) -> list[lane.Words]:
    each = len(words) // len(vector.accesses)
    return [words[start : start + each] for start in range(0, len(words), each)]


def _vectors(
    tiles: Tiles, view: Tag, tile: Tag, guard: Expr, place: Place, longest: int | None, *, is_store: bool
) -> Iterator[Vector]:
    c, bound = tiles.coordinates, place.digits
    memory = c.memory(view)
    elsewhere: tuple[Expr, ...] = ()
    if not is_store and tiles.registers.is_fixed(tile):
        elsewhere = tiles.first_loads.setdefault(tile, (tiles.indexer.index(view), tiles.indexer.resolve(guard)))
    offset, guard = tiles.offset(view, place), tiles.resolve(guard, place)
    # A tile in an address or a guard is a function of its register dimensions, until those have their values.
    lookups = {
        var: node(
            READ,
            tuple(tiles.resolve(c.value(d), place) for d in c.registers(var.value)),
            var.dtype,
            var.value,
            stage=Stage.LANE,
        )
        for var in offset.variables | guard.variables
        if isinstance(var.value, Tag) and isinstance(c[var.value], MacroTile)
    }
    transfer = Transfer(
        None if isinstance(memory, Buffer) else memory.address,
        substitute(offset, lookups),
        substitute(guard, lookups),
        memory.dtype.bits,
        [c.value(tag) for tag in c.registers(tile) if tag not in bound],
        {tag: bound[tag] for tag in c.registers(tile) if tag in bound},
        is_store,
        elsewhere,
    )
    done: dict[Expr, Expr] = {}

    def element(x: Expr) -> Expr:
        if x.op != READ:
            return x
        return tiles.registers.read(x.value, dict(zip(c.registers(x.value), map(int, x.args), strict=True)))

    def looked_up(access: lane.Access) -> lane.Access:
        return replace(access, offset=rewrite(access.offset, element, done), guard=rewrite(access.guard, element, done))

    for vector in vectors(transfer, longest, tiles.target.exchanges, tiles.lane):
        yield replace(vector, accesses=tuple(map(looked_up, vector.accesses))) if lookups else vector
