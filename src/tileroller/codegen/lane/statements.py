"""The statements of a lane program. Arithmetic stays in expressions until a statement needs its result."""

from collections.abc import Iterator
from dataclasses import dataclass

from tileroller.expr import Expr, Stage, node, variable
from tileroller.graph.coordinates import Tensor
from tileroller.graph.operations import Queue
from tileroller.targets import Exchange, MatrixInstruction

# What the hardware supplies
THREAD = variable("thread", hi=1023)
WORKGROUP = variable("workgroup", stage=Stage.UNIFORM)

Words = tuple[Expr, ...]


@dataclass(frozen=True)
class Access:
    """`size` bytes at `base + offset`. All lanes share the base, and LDS has none."""

    base: Expr | None
    offset: Expr
    size: int
    guard: Expr
    exchange: Exchange | None = None
    is_last_use: bool = False


@dataclass(frozen=True)
class SwizzledMatrix:
    """An operand that a matrix instruction reads from LDS: panels of rows, each `width` bytes long."""

    offset: Expr
    width: int
    panel_pitch: int
    transposed: bool  # the rows run across k, not along it


@dataclass(frozen=True)
class Fragment:
    """An operand in registers."""

    words: Words
    scales: tuple[Expr, ...]


MatrixOperand = Fragment | SwizzledMatrix


@dataclass(frozen=True)
class TensorMap:
    """A tensor as the copy engine sees it, contiguous dimension first. The host encodes it."""

    address: Expr
    element_bytes: int
    sizes: tuple[Expr, ...]
    strides: tuple[Expr, ...]  # in bytes, from the second dimension on
    box: tuple[int, ...]
    swizzle: int = 16  # the bytes of a row in LDS whose chunks are shuffled
    padding: int = 0  # or else the bytes after each
    rows: Expr | None = None  # in place of box[1]; a map with none is never followed
    to_tf32: bool = False  # its elements are f32, which the engine rounds as it loads them


@dataclass(frozen=True)
class Statement:
    pass


@dataclass(frozen=True)
class Origin(Statement):
    """What follows comes from this operation of the graph."""

    operation: int


@dataclass(frozen=True)
class Set(Statement):
    dest: Expr
    value: Expr


@dataclass(frozen=True)
class Shuffle(Statement):
    """`dest` gets a word from the lane whose number differs in `bit`. All lanes of a hardware wave must take part."""

    dest: Expr
    word: Expr
    bit: int


@dataclass(frozen=True)
class Load(Statement):
    """The words get zeros where the guard fails."""

    dest: Words
    access: Access


@dataclass(frozen=True)
class Touch(Statement):
    """Brings memory into the nearest cache, and does not wait for it."""

    access: Access


@dataclass(frozen=True)
class Store(Statement):
    source: Words
    access: Access


@dataclass(frozen=True)
class LoadToLds(Statement):
    """One group of the load queue. Each access goes to an LDS offset, plus its size times the lane."""

    loads: tuple[tuple[Expr, Access], ...]


@dataclass(frozen=True)
class ArrivingCopy(Statement):
    """Each access goes to its LDS offset. Every lane arrives at `barrier` once its own have landed."""

    loads: tuple[tuple[Expr, Access], ...]
    barrier: Expr


@dataclass(frozen=True)
class MatrixStep:
    dest: Words
    lhs: MatrixOperand
    rhs: MatrixOperand
    accumulates: bool


@dataclass(frozen=True)
class Multiply(Statement):
    instruction: MatrixInstruction
    steps: tuple[MatrixStep, ...]


@dataclass(frozen=True)
class TensorCopy(Statement):
    """Boxes, each an LDS offset and its coordinates. They pay a barrier, or else are a group in a queue."""

    tensor: TensorMap
    boxes: tuple[tuple[Expr, tuple[Expr, ...]], ...]
    into_lds: bool
    barrier: Expr | None
    guard: Expr
    receivers: tuple[Expr, ...] = ()  # their ranks in the cluster, unless it is for this workgroup alone
    spared: int | None = None  # a dimension along which what is outside the tensor need not be written


@dataclass(frozen=True)
class Branch(Statement):
    condition: Expr
    body: tuple[Statement, ...]
    otherwise: tuple[Statement, ...] = ()
    name: str = "if"  # for its labels


@dataclass(frozen=True)
class Repeat(Statement):
    body: tuple[Statement, ...]
    condition: Expr
    is_short: bool = False
    name: str = "loop"


@dataclass(frozen=True)
class Scope(Statement):
    body: tuple[Statement, ...]


@dataclass(frozen=True)
class Elect(Statement):
    """The condition becomes true in one lane of each hardware wave. All lanes must take part."""

    dest: Expr


@dataclass(frozen=True)
class Trap(Statement):
    unless: Expr
    message: str
    is_alone: bool = False  # no other lane of its wave is active


@dataclass(frozen=True)
class Exit(Statement):
    pass


@dataclass(frozen=True)
class Barrier(Statement):
    number: Expr
    threads: int
    publish: bool


@dataclass(frozen=True)
class Signal(Statement):
    """Arrives at a Barrier without waiting."""

    number: Expr
    threads: int


@dataclass(frozen=True)
class ClusterBarrier(Statement):
    """It orders nothing but the setting up of barriers."""


@dataclass(frozen=True)
class Meet(Statement):
    """Release, add `amount` at `address` from one of the barrier's lanes, acquire. All learn whether it is `whole`."""

    dest: Expr
    address: Expr
    guard: Expr
    barrier: Barrier
    amount: Expr
    whole: int


@dataclass(frozen=True)
class Wait(Statement):
    queue: Queue
    pending: int


@dataclass(frozen=True)
class InitBarriers(Statement):
    offsets: tuple[Expr, ...]
    arrivals: int
    guard: Expr


@dataclass(frozen=True)
class Arrive(Statement):
    offset: Expr
    expected_bytes: int
    guard: Expr
    rank: Expr | None = None  # of the workgroup whose barrier it is, if that may be another


@dataclass(frozen=True)
class Await(Statement):
    offset: Expr
    parity: Expr
    publish: bool


@dataclass(frozen=True)
class SetRegisters(Statement):
    count: int


@dataclass(frozen=True)
class LaneProgram:
    name: str
    body: tuple[Statement, ...]
    grid: Expr
    threads: int
    lds_bytes: int
    checks: tuple[tuple[Expr, str], ...]  # for the host, before each launch
    scratch: tuple[Tensor, ...]
    cluster: int
    holds_next: Expr
    occupancy: int


def in_any_lane(condition: Expr) -> Expr:
    """Of a hardware wave. It is only for the condition of a Branch."""
    return node("vote", (condition,), condition.dtype, stage=Stage.UNIFORM)


def flatten(body: tuple[Statement, ...]) -> Iterator[Statement]:
    """The statements at every depth."""
    for statement in body:
        yield statement
        if isinstance(statement, Branch | Repeat | Scope):
            yield from flatten(statement.body + (statement.otherwise if isinstance(statement, Branch) else ()))


def written(statement: Statement) -> Words:
    match statement:
        case Set(dest) | Shuffle(dest) | Meet(dest) | Elect(dest):
            return (dest,)
        case Load(words):
            return words
        case Multiply(_, steps):
            return tuple(word for step in steps for word in step.dest)
    return ()
