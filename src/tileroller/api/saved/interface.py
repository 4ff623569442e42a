"""What a saved kernel takes and returns, with all that its code assumes of them.

Formulas are over the values of a call: its sizes, and the addresses and strides of its arrays.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import lcm

from tileroller.errors import Error
from tileroller.expr import FALSE, TRUE, ZERO, Expr, Stage, const, equal, variable
from tileroller.numerics.recipes import Recipe
from tileroller.numerics.types import DType, as_dtype
from tileroller.program.indexing import Indexing

CONTIGUOUS = "contiguous"
_ADDRESSES = 2**57


@dataclass(frozen=True)
class Range:
    min: int
    max: int
    multiple: int = 1

    @staticmethod
    def of(x: Expr) -> "Range":
        return Range(x.lo, x.hi, max(x.multiple, 1))

    def __contains__(self, value: int) -> bool:
        return self.min <= value <= self.max and value % max(self.multiple, 1) == 0

    def __and__(self, other: "Range") -> "Range":
        return Range(max(self.min, other.min), min(self.max, other.max), lcm(self.multiple, other.multiple))

    def __str__(self) -> str:
        if self.min == self.max:
            return str(self.min)
        return f"{f'a multiple of {self.multiple}' if self.multiple > 1 else 'a number'} from {self.min} to {self.max}"

    def variable(self, name: str) -> Expr:
        return variable(name, stage=Stage.LAUNCH, lo=self.min, hi=self.max, multiple=max(self.multiple, 1))

    def tests(self, x: Expr) -> list[Expr]:
        """What is left to check before `x` is known to be in it."""
        return [test for test in (x >= self.min, x <= self.max, equal(x % self.multiple, 0)) if test is not TRUE]


@dataclass(frozen=True)
class Size:
    """A dimension of an argument, unless it `equals` a constant or another size."""

    name: str
    allowed: Range
    equals: Expr | None = None


@dataclass(frozen=True)
class Array:
    """Its address is the value `name`, and a stride that has a range is `name.stride0` and so on."""

    name: str
    dtype: DType
    shape: tuple[Expr, ...]  # in elements
    strides: tuple[Range | str, ...]  # in bytes, or CONTIGUOUS
    alignment: int
    indexing: Indexing = ()

    @property
    def label(self) -> str:
        return self.name.removeprefix("$")

    @property
    def address(self) -> Expr:
        return Range(0, _ADDRESSES, self.alignment).variable(self.name)

    def stride_name(self, dimension: int) -> str:
        return f"{self.name}.stride{dimension}"

    def stride_in_bits(self, dimension: int) -> Expr:
        stride = self.strides[dimension]
        if not isinstance(stride, Range):
            return const(self.dtype.bits)
        return 8 * stride.variable(self.stride_name(dimension)) if stride.max else ZERO


@dataclass(frozen=True)
class Parameter:
    """An array, the arrays of a `Quantized`, a number, or a constant that the function was traced with."""

    name: str
    is_positional: bool
    arrays: tuple[Array, ...] = ()
    is_quantized: bool = False
    is_transposed: bool = False
    number: DType | None = None
    constant: str | None = None
    value_name: str = ""  # a number's, at launch
    is_signed: bool = False  # a whole number that is no seed, and would be taken as negative from 2^63 up

    @property
    def roles(self) -> tuple[str, ...]:
        """Of its arrays, as a `Stored` has them."""
        return tuple(array.name.rpartition(".")[2] if number else "" for number, array in enumerate(self.arrays))


@dataclass(frozen=True)
class Condition:
    """A call is refused unless one of `test` and `unless` holds."""

    test: Expr
    reason: str  # follows the test in a message
    unless: Expr = FALSE


@dataclass(frozen=True)
class Interface:
    name: str
    sizes: tuple[Size, ...]
    parameters: tuple[Parameter, ...]
    results: tuple[Array, ...]
    returns_tuple: bool
    recipes: tuple[Recipe | None, ...]  # of each thing returned. One that has a recipe is a `Quantized` of its arrays
    conditions: tuple[Condition, ...]
    in_place: Mapping[tuple[str, str], Expr]  # when a result may be at the very address of an argument

    @property
    def arguments(self) -> list[Array]:
        return [array for parameter in self.parameters for array in parameter.arrays]

    @property
    def arrays(self) -> list[Array]:
        return [*self.arguments, *self.results]


def constant_text(constant: object) -> str:
    """The same for a type of ours, NumPy's or PyTorch's."""
    try:
        return repr(constant) if isinstance(constant, str) else as_dtype(constant).name
    except Error:
        return repr(constant)
