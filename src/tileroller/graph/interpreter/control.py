"""The interpreter's control flow. The graph becomes a tree of generators, so that branches can wait for each other."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tileroller.errors import GraphError
from tileroller.expr import Expr
from tileroller.expr.random import generator_state
from tileroller.graph import operations as ops
from tileroller.graph.control import Link
from tileroller.graph.coordinates import MacroTile
from tileroller.graph.dominance import uses
from tileroller.graph.hypergraph import Tag
from tileroller.graph.interpreter import arithmetic, synchronisation, transfers
from tileroller.graph.interpreter.registers import Part
from tileroller.graph.interpreter.state import Branch
from tileroller.graph.interpreter.steps import Placed
from tileroller.graph.interpreter.sweeps import Bindings
from tileroller.graph.text import show_operation

# A run yields the operations that it is stuck at, or none at each point where its unordered siblings get a turn.
Run = Iterator[tuple[Tag, ...]]
Routine = Callable[[Branch, Bindings], Run]


def body(parent: Placed, link: Link = Link.BODY) -> Routine:
    graph, layers = parent.graph, []
    site = parent.site if link is Link.INITIALIZE else parent.site.binding(_bound_by(parent))
    for layer in graph.control.layers(parent.tag, link):
        routines = [_routine(replace(parent, tag=tag, site=site)) for tag in layer]
        layers.append((routines, any(isinstance(graph.control[tag], ops.Waves) for tag in layer)))

    def run(branch: Branch, bound: Bindings) -> Run:
        for routines, are_branches in layers:
            if len(routines) == 1:
                yield from routines[0](branch, bound)
            else:
                yield from (side_by_side if are_branches else _in_turns)([each(branch, bound) for each in routines])

    return run


def side_by_side(running: list[Run]) -> Run:
    """For different waves: each goes on until it is stuck."""
    while running:
        stuck = [(run, next(filter(None, run), ())) for run in running]
        if running := [run for run, waits in stuck if waits]:
            yield tuple(tag for _, waits in stuck for tag in waits)


def _in_turns(running: list[Run]) -> Run:
    """For the same waves, in the order that code generation gives them."""
    while running:
        for run in tuple(running):
            while waits := next(run, None):
                yield waits
            if waits is None:
                running.remove(run)
        if running:
            yield ()


def _bound_by(placed: Placed) -> list[Tag]:
    """Waves and lanes stay unbound, since an operation covers them all."""
    spanned = placed.of_kernel("wave"), placed.of_kernel("lane")
    return [leaf for leaf in placed.graph.connected(placed.tag, ops.Role.BOUND) if leaf not in spanned]


def _routine(placed: Placed) -> Routine:
    match operation := placed.operation:
        case ops.Scope() | ops.Block():
            return _in_one_turn(body(placed))
        case ops.ForLoop():
            return _in_one_turn(_for_loop(placed, operation))
        case ops.DoWhile():
            return _in_one_turn(_do_while(placed, operation))
        case ops.Conditional():
            return _in_one_turn(_conditional(placed, operation))
        case ops.Mask() | ops.Merge() | ops.TakeWay() | ops.GiveWay() | ops.LoadTile(only_to_cache=True):
            return lambda branch, bound: iter([()])
        case ops.Waves():
            return _waves(placed, operation)
        case ops.Unroll():
            return _unroll(placed)
        case ops.SetCoordinate():
            return _set_coordinate(placed, operation)
        case ops.Await(parity):
            return _waiting(placed, synchronisation.await_phase(placed, parity))
        case ops.Barrier(whole_cluster=True):
            return _waiting(placed, synchronisation.cluster_barrier)
    return _leaf(placed, _step(placed))


def _step(placed: Placed) -> Callable[[Branch, Bindings], object]:
    """For an operation that has no children and cannot get stuck."""
    match operation := placed.operation:
        case ops.Assign(value):
            return arithmetic.assign(placed, placed.one("dest"), value)
        case ops.SeedGenerator(seed):  # there are no threads yet, so there is one state
            return arithmetic.assign(placed, placed.one("dest"), generator_state(seed, None))
        case ops.Draw():
            return arithmetic.draw(placed)
        case ops.Assert():
            return arithmetic.check(placed, operation)
        case ops.Contract():
            return arithmetic.Product(placed, ops.Multiply(accumulates=False))
        case ops.Multiply():
            return arithmetic.Product(placed, operation)
        case ops.Reduce():
            return arithmetic.reduce(placed, operation)
        case ops.Scan():
            return arithmetic.scan(placed)
        case ops.Rearrange():
            return arithmetic.rearrange(placed, operation)
        case ops.LoadTile(guard):
            return transfers.Load(placed, placed.one("source"), placed.one("dest"), guard)
        case ops.StoreTile(guard):
            return transfers.store(placed, guard)
        case ops.CopyTile():
            return transfers.Copy(placed, operation)
        case ops.Barrier():
            return synchronisation.barrier(operation)
        case ops.Meet():
            return synchronisation.meet(placed, operation)
        case ops.Wait():
            return synchronisation.wait(operation)
        case ops.InitBarrier(arrivals):
            return synchronisation.initialise(placed, arrivals)
        case ops.Arrive():
            return synchronisation.arrive(placed, operation)
    raise _fault(placed, "the interpreter does not know this operation")


def _fault(placed: Placed, what: GraphError | str) -> GraphError:
    return GraphError(f"{show_operation(placed.graph, placed.tag)}: {what}")


def _register_use(placed: Placed) -> Callable[[Branch, Bindings], None]:
    """Tells the branch's registers which parts of tiles an operation reads and writes, as its roles declare."""
    graph, c = placed.graph, placed.graph.coordinates
    read, written = (
        {t: [d for d in c.registers(t) if d in placed.site.bound] for t in tags if isinstance(c[t], MacroTile)}
        for tags in (uses(graph, placed.site.indexer, placed.tag), graph.writes(placed.tag))
    )
    asynchronous = isinstance(placed.operation, ops.Multiply) and placed.operation.asynchronous

    def parts(tiles: dict[Tag, list[Tag]], bound: Bindings) -> list[Part]:
        return [Part(tile, frozenset((digit, bound[digit]) for digit in digits)) for tile, digits in tiles.items()]

    def use(branch: Branch, bound: Bindings) -> None:
        if read or written:
            branch.registers.use(placed.tag, parts(read, bound), parts(written, bound), asynchronous=asynchronous)

    return use


def _leaf(placed: Placed, step: Callable[[Branch, Bindings], object]) -> Routine:
    use_registers = _register_use(placed)

    def run(branch: Branch, bound: Bindings) -> Run:
        try:
            use_registers(branch, bound)
            step(branch, branch.counters | bound)
        except GraphError as error:
            raise _fault(placed, error) from None
        branch.cluster.steps += 1
        yield ()

    return run


def _waiting(placed: Placed, waiting: synchronisation.Waiting) -> Routine:
    def run(branch: Branch, bound: Bindings) -> Run:
        try:
            for _ in waiting(branch, branch.counters | bound):
                yield (placed.tag,)
        except GraphError as error:
            raise _fault(placed, error) from None
        branch.cluster.steps += 1
        yield ()

    return run


def _scalars(placed: Placed, *values: Expr) -> Callable[[Branch, Bindings], list[int]]:
    sweep, use_registers = placed.sweep(values), _register_use(placed)

    def evaluate(branch: Branch, bound: Bindings) -> list[int]:
        try:
            use_registers(branch, bound)
            return branch.scalar(sweep, branch.counters | bound)
        except GraphError as error:
            raise _fault(placed, error) from None

    return evaluate


def _in_one_turn(routine: Routine) -> Routine:
    def run(branch: Branch, bound: Bindings) -> Run:
        yield from filter(None, routine(branch, bound))
        yield ()

    return run


def _for_loop(placed: Placed, loop: ops.ForLoop) -> Routine:
    initialize, inside, increment = (body(placed, link) for link in (Link.INITIALIZE, Link.BODY, Link.INCREMENT))
    bounds, counter = _scalars(placed, loop.start, loop.stop, loop.step), placed.one("counter")

    def run(branch: Branch, bound: Bindings) -> Run:
        yield from initialize(branch, bound)
        for value in range(*bounds(branch, bound)):
            yield from inside(branch, bound | {counter: value})
            yield from increment(branch, bound | {counter: value})

    return run


def _do_while(placed: Placed, loop: ops.DoWhile) -> Routine:
    inside, condition = body(placed), _scalars(placed, loop.condition)

    def run(branch: Branch, bound: Bindings) -> Run:
        yield from inside(branch, bound)
        while all(condition(branch, bound)):
            yield from inside(branch, bound)

    return run


def _conditional(placed: Placed, operation: ops.Conditional) -> Routine:
    if operation.only_saves_work:  # waves may disagree on it, and here they run in step
        return body(placed)
    taken, otherwise, condition = body(placed), body(placed, Link.ELSE), _scalars(placed, operation.condition)
    return lambda branch, bound: (taken if all(condition(branch, bound)) else otherwise)(branch, bound)


def _unroll(placed: Placed) -> Routine:
    inside, counter = body(placed), placed.one("counter")
    count = placed.graph.coordinates.count([counter])

    def run(branch: Branch, bound: Bindings) -> Run:
        for value in range(count):
            yield from inside(branch, bound | {counter: value})

    return run


def _set_coordinate(placed: Placed, operation: ops.SetCoordinate) -> Routine:
    inside, leaves, values = body(placed), placed.all("bound"), _scalars(placed, *operation.values)
    return lambda branch, bound: inside(branch, bound | dict(zip(leaves, values(branch, bound), strict=True)))


def _waves(placed: Placed, operation: ops.Waves) -> Routine:
    """Each team gets registers and counters of its own, and nothing that it writes there outlives it."""
    graph, team = placed.graph, placed.all("team")
    kernel, teams = graph.control.get(graph.kernel, ops.Kernel), graph.coordinates.count(team)
    waves, lanes = (1, 1) if operation.single_lane else (operation.count, kernel.lanes)
    extents = {placed.of_kernel("wave"): waves, placed.of_kernel("lane"): lanes}
    narrowed = {leaf: extent for leaf, extent in extents.items() if leaf is not None}
    inside = body(replace(placed, site=replace(placed.site, narrowed=narrowed)))
    in_wave, in_use = (placed.machine.warps(count) for count in (kernel.lanes, lanes))

    def run(branch: Branch, bound: Bindings) -> Run:
        runs = []
        for number in range(teams):
            first = (
                branch.workgroup.warps.start + (operation.first + number * operation.count) * in_wave + operation.part
            )
            own = tuple(range(start, start + in_use) for start in range(first, first + waves * in_wave, in_wave))
            part = Branch(branch.workgroup, own, waves * lanes, branch.registers.copy(), dict(branch.counters))
            runs.append(inside(part, bound | dict.fromkeys(team, number)))
        return side_by_side(runs)

    return run
