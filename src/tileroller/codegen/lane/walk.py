"""The one walk from a lowered graph to the lane program. Operations that have no order take turns."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, zip_longest

from tileroller.codegen.lane import across, transfers
from tileroller.codegen.lane import statements as lane
from tileroller.codegen.lane.naming import name_of
from tileroller.codegen.lane.statements import THREAD, WORKGROUP, LaneProgram, Statement
from tileroller.codegen.lane.tiles import Place, Tiles
from tileroller.codegen.lane.words import any_of
from tileroller.errors import GraphError
from tileroller.expr import TRUE, Expr, Stage, apply, assume, const, convert, equal, select, variable
from tileroller.graph import operations as ops
from tileroller.graph.control import Link
from tileroller.graph.coordinates import Buffer, Dimension, Tensor
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.text import show_operation
from tileroller.numerics.types import boolean, i32
from tileroller.targets import Capability, Target

Turn = tuple[Statement, ...]
_FIRST_WAVE_BARRIER = 2  # after the workgroup's and a branch's
_FIRST_WAY_BARRIER = 10  # after those of 8 warpgroups


def lane_program(graph: KernelGraph, target: Target) -> LaneProgram:
    c, walk, kernel = graph.coordinates, _Walk(graph, target), graph.control.get(graph.kernel, ops.Kernel)
    grid, threads = graph.mapper.one(graph.kernel, "grid"), kernel.waves * kernel.lanes
    start = (
        lane.Set(c.value(grid), WORKGROUP // kernel.cluster),
        *(lane.Set(c.value(rank), WORKGROUP % kernel.cluster) for rank in graph.mapper.all(graph.kernel, "rank")),
        lane.Set(walk.tiles.lane, THREAD % kernel.lanes),
        lane.Set(walk.wave_in_workgroup, apply("uniform", THREAD // kernel.lanes)),
        lane.Set(walk.wave, walk.wave_in_workgroup),
    )
    body = walk.body(graph.kernel, Place(threads))
    buffers = [c.get(tag, Buffer) for tag in c.find(Buffer)]
    lds_bytes = max(((buffer.offset or 0) + buffer.size for buffer in buffers), default=0)
    scratch = tuple(tensor for tag in c.find(Tensor) if (tensor := c.get(tag, Tensor)).scratch_bytes is not None)
    return LaneProgram(
        name=graph.name,
        body=start + body,
        grid=c.size(grid) * kernel.cluster,
        threads=threads,
        lds_bytes=lds_bytes,
        checks=tuple(walk.checks),
        scratch=scratch,
        cluster=kernel.cluster,
        holds_next=kernel.holds_next,
        occupancy=kernel.occupancy,
    )


class _Walk:
    def __init__(self, graph: KernelGraph, target: Target) -> None:
        self.graph, self.tiles = graph, Tiles(graph, target)
        self.kernel = graph.control.get(graph.kernel, ops.Kernel)
        self.wave = graph.coordinates.value(graph.mapper.one(graph.kernel, "wave"))
        self.wave_in_workgroup = variable("wave", stage=Stage.UNIFORM, hi=self.kernel.waves - 1)
        self.checks: list[tuple[Expr, str]] = []

    def body(self, parent: Tag, place: Place, link: Link = Link.BODY) -> Turn:
        return tuple(chain.from_iterable(self.children(parent, place, link)))

    def children(self, parent: Tag, place: Place, link: Link = Link.BODY) -> Iterator[Turn]:
        for layer in self.graph.control.layers(parent, link):
            for turns in zip_longest(*(self.turns(tag, place) for tag in layer), fillvalue=()):
                yield tuple(
                    x for tag, turn in zip(layer, turns, strict=True) if turn for x in (lane.Origin(tag), *turn)
                )

    def turns(self, tag: Tag, place: Place) -> Iterator[Turn]:
        c, mapper, tiles = self.graph.coordinates, self.graph.mapper, self.tiles
        match self.graph.control[tag]:
            case ops.Block():
                yield self.body(tag, place)
            case ops.Scope():
                yield (lane.Scope(self.body(tag, place)),)
            case ops.Unroll():
                for digits in tiles.registers.combinations(mapper.all(tag, "counter"), {}):
                    yield from self.children(tag, place.binding(tiles.registers.constants(digits)))
            case ops.SetCoordinate(values):
                pairs = zip(map(c.value, mapper.all(tag, "bound")), values, strict=True)
                bound = {leaf: assume(self.scalar(value, place), leaf.lo, leaf.hi) for leaf, value in pairs}
                yield from self.children(tag, place.binding(bound))
            case ops.ForLoop() as loop:
                yield self.body(tag, place, Link.INITIALIZE) + self.loop(tag, loop, place)
            case ops.DoWhile(condition):
                yield (
                    lane.Repeat(self.body(tag, place), self.scalar(condition, place), name=name_of(self.graph, tag)),
                )
            case ops.Conditional(condition):
                taken = self.scalar(condition, place)
                yield (lane.Branch(taken, self.body(tag, place), self.body(tag, place, Link.ELSE)),)
            case ops.Waves() as waves:
                yield (self.waves(tag, waves, place),)
            case _:
                try:
                    yield tuple(self.statements(tag, place))
                except GraphError as error:
                    raise type(error)(f"{show_operation(self.graph, tag)}: {error}") from None

    def scalar(self, value: Expr, place: Place) -> Expr:
        first, *others = self.tiles.elements(value, place)
        if others:
            raise GraphError(f"{value} should be one value, and is a whole tile")
        return first

    def loop(self, tag: Tag, loop: ops.ForLoop, place: Place) -> Turn:
        counter = self.graph.coordinates.value(self.graph.mapper.one(tag, "counter"))
        start, stop, step = (self.scalar(bound, place) for bound in (loop.start, loop.stop, loop.step))
        body = (*self.body(tag, place), *self.body(tag, place, Link.INCREMENT), lane.Set(counter, counter + step))
        again = convert(counter, i32) < convert(stop, i32)  # not as indices: the counter has left its range
        turns = lane.Repeat(body, again, loop.is_short, name := name_of(self.graph, tag))
        return (lane.Branch(start < stop, (lane.Set(counter, start), turns), name=name),)

    def waves(self, tag: Tag, waves: ops.Waves, place: Place) -> Statement:
        number = self.wave_in_workgroup - waves.first
        inner = replace(place, threads=1 if waves.single_lane else waves.count * self.kernel.lanes, barrier=1)
        c, teams = self.graph.coordinates, self.graph.mapper.all(tag, "team")
        body: Turn = (
            *(lane.Set(c.value(team), number // waves.count) for team in teams),
            lane.Set(self.wave, number % waves.count if teams else number),
            *self.body(tag, inner),
        )
        if waves.single_lane:
            body = (self.in_one_lane(waves.first * self.kernel.lanes + waves.part * self.tiles.target.wave_size, body),)
        if waves.registers is not None:
            body = (lane.SetRegisters(waves.registers), *body)
        if self.graph.control.ancestors(tag) == [self.graph.kernel] and not self.graph.control.successors(tag):
            body += (lane.Exit(),)
        return lane.Branch((number >= 0) & (number < waves.count * c.count(teams)), body, name=name_of(self.graph, tag))

    def in_one_lane(self, first_thread: int, body: Turn) -> Statement:
        """An election tells the assembler that one lane is active. Without it, it loops over the lanes at each copy."""
        size, elected = self.tiles.target.wave_size, variable("elected", boolean)
        is_first = equal(apply("uniform", THREAD // size), first_thread // size)
        return lane.Branch(
            is_first, (lane.Elect(elected), lane.Branch(elected, body, name="one lane")), name="one wave"
        )

    def wave_barrier(self, *, publish: bool) -> lane.Barrier:
        return lane.Barrier(self.wave_in_workgroup + _FIRST_WAVE_BARRIER, self.kernel.lanes, publish)

    def statements(self, tag: Tag, place: Place) -> Iterator[Statement]:
        """For an operation that has no children."""
        c, mapper, tiles = self.graph.coordinates, self.graph.mapper, self.tiles

        def barrier(at: Place = place) -> Expr:
            return tiles.offset(mapper.one(tag, "barrier"), at) // 8

        def one_lane_in(count: int) -> Expr:
            return TRUE if place.threads == 1 else equal(tiles.lane % count, 0)

        match self.graph.control[tag]:
            case ops.Assign(value) if isinstance(c[mapper.one(tag, "dest")], Dimension):
                value = self.scalar(value, place)  # all lanes agree, even on what each has loaded for itself
                yield lane.Set(
                    c.value(mapper.one(tag, "dest")), apply("uniform", value) if place.threads > 1 else value
                )
            case ops.Assign(value, changes):
                steps = tuple(tiles.assign(mapper.one(tag, "dest"), value, place))
                in_lane = any_of(tiles.elements(changes, place))
                yield from steps if changes is TRUE else [lane.Branch(lane.in_any_lane(in_lane), steps, name="update")]
            case ops.Assert(condition, message) if condition.stage <= Stage.LAUNCH and tag in self.graph.body():
                self.checks.append((condition, message))
            case ops.Assert(condition, message):
                yield from (
                    lane.Trap(x, message, place.threads == 1) for x in dict.fromkeys(tiles.elements(condition, place))
                )
            case ops.LoadTile(guard):
                yield from transfers.load(tiles, tag, guard, place)
            case ops.StoreTile(guard):
                yield from transfers.store(tiles, tag, guard, place)
            case ops.Reduce(combine):
                yield from across.reduce(tiles, tag, combine, place.digits)
            case ops.Scan():
                yield from across.scan(tiles, tag)
            case ops.Rearrange():
                across.rename(tiles, tag)
            case ops.Multiply(str(name), _, accumulates):
                yield from tiles.multiply(tag, tiles.target.instruction(name), accumulates, place)
            case ops.CopyTile(by_lanes=True, guard=guard):
                yield transfers.copy_by_lanes(tiles, tag, guard, place)
            case ops.CopyTile(_, guard) if tiles.target.has(Capability.QUEUED_TENSOR_COPY):  # a scalar instruction
                yield transfers.copy_by_engine(tiles, tag, self.scalar(guard, place), place)
            case ops.CopyTile(_, guard):
                starts_it = self.scalar(guard, place) & one_lane_in(self.kernel.lanes)
                yield transfers.copy_by_engine(tiles, tag, starts_it, place)
            case ops.Barrier(whole_cluster=True):
                yield lane.ClusterBarrier()
            case ops.Barrier(within_wave=True, publish=publish):
                yield self.wave_barrier(publish=publish)
            case ops.Barrier(_, publish):
                yield lane.Barrier(const(place.barrier), place.threads, publish)
            case ops.TakeWay():
                yield lane.Barrier(self.wave + _FIRST_WAY_BARRIER, 2 * self.kernel.lanes, False)
            case ops.GiveWay(at_start):
                is_last = equal(self.wave, place.threads // self.kernel.lanes - 1)
                arrival = lane.Signal(select(is_last, 0, self.wave + 1) + _FIRST_WAY_BARRIER, 2 * self.kernel.lanes)
                yield lane.Branch(is_last, (arrival,)) if at_start else arrival
            case ops.Meet(amount, whole):
                view = mapper.one(tag, "source")
                address = c.get(c.storage(view), Tensor).address + tiles.offset(view, place) // 8
                dest, guard = c.value(mapper.one(tag, "dest")), one_lane_in(self.kernel.lanes)
                together = self.wave_barrier(publish=False)
                yield lane.Meet(dest, address, guard, together, self.scalar(amount, place), whole)
            case ops.Wait(queue, pending):
                yield lane.Wait(queue, pending)
            case ops.InitBarrier(arrivals):
                stages = tiles.registers.combinations(mapper.all(tag, "stage"), {})
                offsets = (barrier(place.binding(tiles.registers.constants(stage))) for stage in stages)
                yield lane.InitBarriers(tuple(offsets), arrivals, equal(THREAD, 0))
            case ops.Arrive(every, expected_bytes, peers) if peers:  # a lane goes to each
                own = rank = c.value(mapper.one(self.graph.kernel, "rank"))
                number, last = tiles.lane % every, 0
                for ranks in peers:
                    rank = (
                        select(number > last, ranks.after(own, number - last), rank)
                        if last
                        else ranks.after(own, number)
                    )
                    last += ranks.size - 1
                yield lane.Arrive(barrier(), expected_bytes, number <= last, rank)
            case ops.Arrive(every, expected_bytes):
                yield lane.Arrive(barrier(), expected_bytes, one_lane_in(every))
            case ops.Await(parity, publish):
                yield lane.Await(barrier(), self.scalar(parity, place), publish)
            case _:
                raise GraphError("no code can be generated for this operation until a pass has lowered it")
