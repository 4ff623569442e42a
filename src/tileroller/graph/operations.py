"""The nodes of the control graph. Each declares its `roles`: the coordinates that the mapper connects to it.

An operation on tiles covers every value of their register dimensions that no enclosing operation has bound.
"""

from dataclasses import dataclass
from enum import Flag, auto
from typing import ClassVar, Literal, TypeVar

from tileroller.expr import FALSE, ONE, TRUE, Expr

Queue = Literal["multiply", "load", "store"]
Combine = Literal["add", "max", "min", "fast_max"]  # the last may lose a NaN


class Role(Flag):
    """What an operation does with a coordinate. It has exactly one in each role that is not `OPTIONAL`."""

    READ = auto()
    WRITTEN = auto()
    BOUND = auto()  # a leaf, which has a value in the operation and under it
    NAMED = auto()  # only for its indices
    OPTIONAL = auto()  # there may be none, or several


Roles = dict[str, Role]


@dataclass(frozen=True)
class Operation:
    roles: ClassVar[Roles] = {}

    def roles_with(self, use: Role) -> list[str]:
        return [name for name, role in self.roles.items() if use in role]


# Structure


@dataclass(frozen=True)
class Kernel(Operation):
    """The root. Its body runs once for each point of the `grid`, with `wave` and `lane` bound by the hardware.

    `tiles` say which tile of the result is being computed along each axis, and `tile` which in the order of work.
    The `result` has the positions and the layout in which results are computed.
    A `cluster` of several workgroups runs each point together, and their `rank` tells them apart. It
    comes apart into their `places` along the axes.
    If rows come in groups, `group` has the tiles with its first row and its end, until `row_tiles` counts their tiles.
    """

    roles: ClassVar[Roles] = {
        "grid": Role.BOUND | Role.OPTIONAL,
        "rank": Role.BOUND | Role.OPTIONAL,
        "places": Role.NAMED | Role.OPTIONAL,
        "wave": Role.BOUND | Role.OPTIONAL,
        "lane": Role.BOUND | Role.OPTIONAL,
        "tiles": Role.NAMED | Role.OPTIONAL,
        "tile": Role.NAMED | Role.OPTIONAL,
        "result": Role.NAMED | Role.OPTIONAL,
        "group": Role.NAMED | Role.OPTIONAL,
        "row_tiles": Role.NAMED | Role.OPTIONAL,
    }

    waves: int = 1
    lanes: int = 1
    cluster: int = 1
    holds_next: Expr = FALSE  # the next kernel may not start until this one has ended
    occupancy: int = 1  # the assembler is to leave registers for so many workgroups in a compute unit


@dataclass(frozen=True)
class Scope(Operation):
    """No instruction moves into or out of the body, and what it computes is not kept long."""


@dataclass(frozen=True)
class Block(Operation):
    """Nothing else is interleaved with the body."""


@dataclass(frozen=True)
class ForLoop(Operation):
    """Binds `counter`. Initialize children run once before, Increment children after each turn.

    From the turn `first_plain` on, the body may take the dimension `plain` for 1, where it is defined as 0.
    """

    roles: ClassVar[Roles] = {
        "counter": Role.BOUND,
        "plain": Role.NAMED | Role.OPTIONAL,
        "first_plain": Role.NAMED | Role.OPTIONAL,
    }

    start: Expr
    stop: Expr
    step: Expr = ONE
    is_short: bool = False  # so nothing is worth a register from one turn to the next


@dataclass(frozen=True)
class Unroll(Operation):
    """The body is generated once for each value of `counter`."""

    roles: ClassVar[Roles] = {"counter": Role.BOUND}


@dataclass(frozen=True)
class DoWhile(Operation):
    condition: Expr


@dataclass(frozen=True)
class Conditional(Operation):
    """Body or Else children. All lanes of a wave must agree on the condition."""

    condition: Expr


@dataclass(frozen=True)
class Assert(Operation):
    """Stops the kernel if the condition fails in any lane."""

    condition: Expr
    message: str


@dataclass(frozen=True)
class SetCoordinate(Operation):
    """Gives the leaves `bound` these values in its body. They are worked out outside it."""

    roles: ClassVar[Roles] = {"bound": Role.BOUND | Role.OPTIONAL}

    values: tuple[Expr, ...]


@dataclass(frozen=True)
class Waves(Operation):
    """Only these waves run the body, numbered from 0 again, beside the waves of unordered siblings.

    With a `team`, there are that many such groups, one after another.
    """

    roles: ClassVar[Roles] = {"team": Role.BOUND | Role.OPTIONAL}

    first: int
    count: int
    single_lane: bool = False
    registers: int | None = None  # each lane's share, where waves can trade them
    part: int = 0  # the hardware wave that a single lane is in, where one of ours is several


# What passes may do with a loop. These do nothing themselves


@dataclass(frozen=True)
class Mask(Operation):
    """A turn of its loop may be left out if no element of `tile` is `needed`; and is `plain` if all are `unmasked`.

    Both conditions are on the indices `row` and `column`.
    """

    roles: ClassVar[Roles] = {
        "tile": Role.NAMED,
        "row": Role.NAMED,
        "column": Role.NAMED,
        "plain": Role.NAMED | Role.OPTIONAL,
    }

    needed: Expr
    unmasked: Expr


@dataclass(frozen=True)
class Merge(Operation):
    """The loop before it may be cut into pieces. Its body would then fold a piece's `others` into the `state`.

    A piece without turns has the `identities`. Only tiles' rows whose index in `rows` is inside its size matter.
    """

    roles: ClassVar[Roles] = {
        "state": Role.NAMED | Role.OPTIONAL,
        "others": Role.BOUND | Role.OPTIONAL,
        "rows": Role.NAMED | Role.OPTIONAL,
    }

    identities: tuple[Expr, ...]


# Arithmetic


@dataclass(frozen=True)
class Assign(Operation):
    """Sets `dest`, a tile or a counter. A tile in the value stands for its element at the same place."""

    roles: ClassVar[Roles] = {"dest": Role.WRITTEN}

    value: Expr
    changes: Expr = TRUE  # elsewhere the value is what `dest` has, so a wave with no such element may skip it


@dataclass(frozen=True)
class Contract(Operation):
    """`dest` is the sum of `lhs` times `rhs` along the axis that it lacks.

    If that axis is taken in several turns, the sum so far is multiplied by any `factor` in each.
    """

    roles: ClassVar[Roles] = {
        "dest": Role.WRITTEN,
        "lhs": Role.READ,
        "rhs": Role.READ,
        "lhs_scale": Role.READ | Role.OPTIONAL,
        "rhs_scale": Role.READ | Role.OPTIONAL,
        "factor": Role.READ | Role.OPTIONAL,
    }


@dataclass(frozen=True)
class Multiply(Operation):
    """Adds `lhs` times `rhs` to `dest`. An operand that stays in LDS has a `lhs_view` or `rhs_view`.

    Either is first multiplied by its `lhs_scale` or `rhs_scale`, as in a Contract. A second tile there has its zeros.
    An asynchronous one is a group in the multiply queue.
    """

    roles: ClassVar[Roles] = {
        **Contract.roles,
        "lhs_view": Role.READ | Role.OPTIONAL,
        "rhs_view": Role.READ | Role.OPTIONAL,
    }

    instruction: str | None = None
    asynchronous: bool = False
    accumulates: bool = True  # or else it overwrites


@dataclass(frozen=True)
class Reduce(Operation):
    """Each element of `dest` combines, in any order, those of `source` that are at its positions."""

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN}

    combine: Combine


@dataclass(frozen=True)
class Scan(Operation):
    """Each element of `dest` is the sum of `source` along the last axis, up to and including its own place."""

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN}


@dataclass(frozen=True)
class Rearrange(Operation):
    """`dest` gets the elements of `source` that are at `indices`, whichever lanes hold them."""

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN}

    indices: tuple[Expr, ...]  # for the last positions of `source`. Along the others the tiles agree


@dataclass(frozen=True)
class SeedGenerator(Operation):
    """Sets the state `dest`, which differs from thread to thread if `per_thread`."""

    roles: ClassVar[Roles] = {"dest": Role.WRITTEN}

    value: Expr
    per_thread: bool


@dataclass(frozen=True)
class Draw(Operation):
    """Each element of `dest` is the next state of the generator `source`."""

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN}


# Memory


@dataclass(frozen=True)
class LoadTile(Operation):
    """From the view `source` to the tile `dest`, which gets zeros outside the tensor and where `guard` fails.

    Subdimensions connected as `inside` are known not to pass their size.
    """

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN, "inside": Role.NAMED | Role.OPTIONAL}

    guard: Expr = TRUE
    is_last_use: bool = False  # so a cache had better keep something else
    only_to_cache: bool = False  # for a later load, and nothing reads `dest`


@dataclass(frozen=True)
class StoreTile(Operation):
    """From the tile `source` to the view `dest`, except outside the tensor and where `guard` fails."""

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN}

    guard: Expr = TRUE
    is_last_use: bool = False


_Rank = TypeVar("_Rank", int, Expr)


@dataclass(frozen=True)
class Ranks:
    """Some workgroups of a cluster, evenly spaced, with this one among them."""

    size: int = 1
    stride: int = 1

    def around(self, rank: _Rank) -> list[_Rank]:
        """In order."""
        first = rank - rank // self.stride % self.size * self.stride
        return [first + i * self.stride for i in range(self.size)]

    def after(self, rank: _Rank, steps: _Rank | int) -> _Rank:
        """They form a ring."""
        return self.around(rank)[0] + (rank // self.stride + steps) % self.size * self.stride


@dataclass(frozen=True)
class CopyTile(Operation):
    """The copy engine moves `tile` from view `source` to view `dest`, one box for each value of its steps.

    Or else the lanes move it, `by_lanes`, as they would load it. It pays its bytes to a `barrier` if it has one
    (or each lane arrives there once its share has landed), and is otherwise a group in the load or the store queue.
    It writes and pays in each of its `receivers`.
    What is outside the source arrives as zero; but along the axis `unfilled`, it may be anything.
    """

    roles: ClassVar[Roles] = {
        "source": Role.READ,
        "dest": Role.WRITTEN,
        "tile": Role.NAMED,
        "inside": Role.NAMED | Role.OPTIONAL,
        "barrier": Role.NAMED | Role.OPTIONAL,
    }

    by_lanes: bool = False
    guard: Expr = TRUE
    receivers: Ranks = Ranks()
    unfilled: str | None = None
    to_tf32: bool = False  # the engine rounds each f32 on the way


# Synchronisation


@dataclass(frozen=True)
class Barrier(Operation):
    """Among the waves that run this branch, or the lanes of each. `publish` shows LDS writes to async units.

    One for the `whole_cluster` shows its workgroups each other's new barriers, and orders no other use of LDS.
    """

    within_wave: bool = False
    publish: bool = False
    whole_cluster: bool = False


@dataclass(frozen=True)
class TakeWay(Operation):
    """A wave waits until the one before it in its branch, or the last, gives way. That orders nothing but time."""


@dataclass(frozen=True)
class GiveWay(Operation):
    at_start: bool = False  # only the last wave does, so that the first can begin


@dataclass(frozen=True)
class Meet(Operation):
    """Waves of different workgroups each add an `amount` at the view `source`, which together are one `whole`.

    That is a power of two, and more than any amount. `dest` becomes 1 in the last to arrive, which then sees all
    that the others have stored. Nobody waits.
    """

    roles: ClassVar[Roles] = {"source": Role.READ, "dest": Role.WRITTEN}

    amount: Expr
    whole: int


@dataclass(frozen=True)
class Wait(Operation):
    """Until at most `pending` groups of the queue are unfinished."""

    queue: Queue
    pending: int = 0


@dataclass(frozen=True)
class InitBarrier(Operation):
    """Sets up the LDS `barrier` of every `stage` to change phase after `arrivals`."""

    roles: ClassVar[Roles] = {"barrier": Role.NAMED, "stage": Role.BOUND}

    arrivals: int


@dataclass(frozen=True)
class Arrive(Operation):
    """One lane in `every` arrives at `barrier`, which will then also wait for `expected_bytes` from copies."""

    roles: ClassVar[Roles] = {"barrier": Role.NAMED}

    every: int
    expected_bytes: int = 0
    peers: tuple[Ranks, ...] = ()  # at that barrier in each of these too; they have only this workgroup in common


@dataclass(frozen=True)
class Await(Operation):
    """Until `barrier` has left the phase of this parity. `publish` then shows async units what lanes have copied."""

    roles: ClassVar[Roles] = {"barrier": Role.NAMED}

    parity: Expr
    publish: bool = False
