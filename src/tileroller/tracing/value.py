"""What a traced function computes with: a shape, a type, and a formula for the element at each position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real

import numpy as np

from tileroller.errors import Error
from tileroller.expr import FALSE, ONE, TRUE, ZERO, Expr, Stage, const, convert, rewrite
from tileroller.expr.algebra import READ
from tileroller.numerics.types import DType, as_dtype, bf16, boolean, f32, f64, i32, i64, index, working_type
from tileroller.program.stages import Computed, Map, Shape, asserted, at, position, read_whole
from tileroller.tracing.limits import check_rank, count_operation
from tileroller.tracing.promotion import Strength, common_type, in_type
from tileroller.tracing.recording import Recording, current, is_tracing, note_source_line, refuse, sizes, user_line
from tileroller.tracing.size import Size, as_size


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """An array or a number. Its `dtype` is what it would be stored as, and its element has 32 bits at least."""

    sizes: Shape
    dtype: DType
    element: Expr
    strength: Strength = Strength.ARRAY
    is_quantized: bool = False  # its dtype is only that of its codes
    recording: Recording = field(default_factory=current)

    def __post_init__(self) -> None:
        check_rank(len(self.sizes))

    def __repr__(self) -> str:
        return f"<traced {self.dtype}{list(self.example_shape)}>"

    @staticmethod
    def refuse_as_argument() -> None:
        """Called by whatever needs an array with memory."""
        refuse("this cannot be called inside a kernel; write @ for matmul, and share code as plain Python functions")

    @property
    def ndim(self) -> int:
        return len(self.sizes)

    @property
    def example_shape(self) -> tuple[int, ...]:
        """For messages."""
        return tuple(map(self.recording.sizes.of, self.sizes))

    @property
    def has_one_element(self) -> bool:
        """In the example."""
        return all(size == 1 for size in self.example_shape)

    @property
    def default_type(self) -> DType:
        """What it is stored as."""
        return f32 if self.is_quantized else self.dtype

    @property
    def is_number(self) -> bool:
        """The host knows it."""
        return self.strength < Strength.ARRAY and self.element.stage <= Stage.LAUNCH

    @property
    def working(self) -> Expr:
        """Its element, in no more bits than its dtype calls for."""
        return in_type(self.element, self.dtype, working_type(self.dtype))

    def viewed(self, shape: Sequence[Expr], indices: Sequence[Expr]) -> "Value":
        """With this shape, and at each position the element at `indices`."""
        strength = Strength.ARRAY if shape else min(self.strength, Strength.SCALAR)
        return Value(tuple(shape), self.dtype, at(self.element, indices), strength, self.is_quantized)


def traced(name: str, *given: object) -> list[Value]:
    """The arguments of a function that users call."""
    if not is_tracing():
        refuse(f"{name} works only inside a function that is decorated with tileroller.kernel")
    return [as_value(x) for x in given]


def as_value(given: object) -> Value:
    if isinstance(given, Value):
        if given.recording is not current():
            refuse("a traced value was kept from another call; pass its array as an argument of this one")
        return given
    if type(given) is Size:
        formula = as_size(given) if given.formula.dtype is index else given.formula
        assert formula is not None
        return scalar(convert(formula, i64) if formula.dtype is index else formula)
    if isinstance(given, bool | np.bool_):
        return scalar(const(bool(given), boolean), scalar_type(given))
    if isinstance(given, Integral) and i64.least <= int(given) <= i64.largest:
        return scalar(const(int(given), i64), scalar_type(given))
    if getattr(given, "shape", None) is not None and not isinstance(given, np.generic):
        refuse("an array from outside cannot be used inside a kernel; pass it as an argument of the function")
    if not isinstance(given, Real | bf16.numpy.type):
        refuse(f"{given!r:.60} is used where a kernel needs an array or a real number")
    try:
        return scalar(const(float(given), f64), None if isinstance(given, Integral) else scalar_type(given))
    except OverflowError:
        refuse("this number is too large for any type; use inf")


def scalar(number: Expr, dtype: DType | None = None) -> Value:
    """Python's, unless it has a `dtype`."""
    element = convert(number, working_type(dtype or number.dtype))
    return Value((), dtype or number.dtype, element, Strength.SCALAR if dtype else Strength.NUMBER)


def scalar_type(given: object) -> DType | None:
    """Of one of NumPy's scalars; or the nearest that holds it."""
    if not isinstance(given, np.generic):
        return None
    try:
        return as_dtype(given.dtype)
    except Error:
        return f64 if not isinstance(given, Integral) else i32 if given.itemsize < 4 else i64


def only_element(value: Value) -> Value:
    """Of an array that has one, so that neither its dimensions nor its type reach the result."""
    for size in value.sizes:
        sizes().pin(size)
    return value.viewed((), [ZERO] * value.ndim)


def named(stage: Computed) -> Expr:
    """Adds a node to the program, and reads it."""
    count_operation()
    note_source_line(stage)
    if not isinstance(stage, Map):
        current().lines.setdefault(stage, user_line())
    return read_whole(stage)


def computed(shape: Shape, dtype: DType, element: Expr, strength: Strength = Strength.ARRAY) -> Value:
    """An `element` of fewer than 32 bits stays so in the program, in case that is cut here."""
    if element.stage > Stage.LAUNCH and element.op != READ:
        element = named(Map(shape, element))
    else:
        count_operation()
    return Value(shape, dtype, convert(element, working_type(element.dtype)), strength)


def differentiated_as(element: Expr, twin: Expr) -> None:
    """Of a stage that has just been named. Its own formula has no derivative, or not the one that is expected."""
    stage = (element.args[0] if element.op == "convert" else element).value
    if isinstance(stage, Computed) and twin.dtype.is_float:
        current().twins[stage] = twin


def broadcast(*shapes: Shape) -> Shape:
    known, result = sizes(), []
    for d in range(-max(map(len, shapes)), 0):
        column = [shape[d] for shape in shapes if len(shape) >= -d and known.resolve(shape[d]) is not ONE]
        size = next((size for size in column if known.of(size) != 1), column[0] if column else ONE)
        if not all(known.unify(size, other) or known.unify(other, 1) for other in column):
            shown = " and ".join(str(tuple(map(known.of, shape))) for shape in shapes)
            refuse(f"shapes {shown} do not broadcast: sizes must be equal or 1, from the right")
        result.append(size)
    return tuple(result)


def broadcast_index(index: Expr, size: Expr, whole: Expr) -> Expr:
    """Along a dimension of this `size`, which `broadcast` has stretched to `whole` or found equal to it."""
    known = sizes()
    return ZERO if known.resolve(size) is ONE or known.of(size) != known.of(whole) else index


def spread(value: Value, shape: Shape) -> Expr:
    """Its element at the positions of a shape that `broadcast` has given."""
    own = range(-value.ndim, 0)
    return at(value.element, [broadcast_index(position(d), value.sizes[d], shape[d]) for d in own])


def elementwise(
    dtype: DType, function: Callable[..., Expr], *operands: Value, strength: Strength = Strength.ARRAY
) -> Value:
    shape = broadcast(*(operand.sizes for operand in operands))
    return computed(shape, dtype, function(*(spread(operand, shape) for operand in operands)), strength)


def checked(element: Expr, condition: Expr, message: str) -> Expr:
    """A condition on sizes is decided now. Others do not name the user's line, which would keep equal kernels apart."""
    if condition.stage <= Stage.LAUNCH and sizes().knows(condition):
        condition = TRUE if sizes().holds(condition) else FALSE
    return asserted(element, condition, message + user_line() if condition is FALSE else message)


def unchecked(element: Expr) -> Expr:
    return rewrite(element, lambda x: x.args[0] if x.op == "asserted" else x)


def strongest(*values: Value) -> Strength:
    return max(value.strength for value in values)


def as_stored(value: Value) -> Value:
    """With the dtype that decides the type of a result."""
    return Value(value.sizes, f32, value.element, value.strength) if value.is_quantized else value


def result_type(values: Sequence[Value], strength: Strength) -> DType:
    return common_type(list(map(as_stored, values)), strength)


def dimension(value: Value, axis: object, *, extra: int = 0) -> int:
    """From 0. With `extra`, among so many more."""
    rank = value.ndim + extra
    if not isinstance(axis, Integral) or isinstance(axis, bool) or not -rank <= int(axis) < rank:
        refuse(f"axis is {axis!r}, and {value!r} has {value.ndim} dimensions")
    return int(axis) % rank


def dimensions(value: Value, axes: object) -> list[int]:
    """One, several, or for None all."""
    given = range(value.ndim) if axes is None else axes if isinstance(axes, tuple | list) else [axes]
    found = [dimension(value, axis) for axis in given]
    return found if len(set(found)) == len(found) else refuse(f"axis is {axes!r}, which names a dimension twice")
