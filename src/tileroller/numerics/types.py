"""Element types."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import ml_dtypes
import numpy as np

from tileroller.errors import Error

# An array or a scalar. NumPy's stubs lose track of which, and of the element type, at the first operator.
NumpyValue: TypeAlias = Any


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. There is one object for each, so `is` compares them."""

    name: str
    bits: int
    kind: Literal["f", "i", "u", "b", "index"]  # NumPy's letters
    numpy: np.dtype[Any]
    nan_code: int | None = None  # of a float of 8 bits or fewer

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        """Inside a kernel, `x.dtype == np.float16` must not be quietly false."""
        return self is other or (not isinstance(other, DType) and _named(other) is self)

    def __hash__(self) -> int:
        return hash(self.numpy)

    def __reduce__(self) -> str:
        return "boolean" if self.kind == "b" else self.name

    @property
    def dtype(self) -> np.dtype[Any]:
        """By this NumPy takes one of ours wherever it takes its own, as in `np.finfo(x.dtype)`."""
        return self.numpy

    @property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @property
    def type(self) -> Any:
        return self.numpy.type

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("i", "u")

    @cached_property
    def _limits(self) -> Any:
        limits: Any = ml_dtypes.finfo if self.is_float else ml_dtypes.iinfo
        return limits(self.numpy)

    @property
    def largest(self) -> float:
        return float(self._limits.max) if self.is_float else int(self._limits.max)

    @property
    def least(self) -> float:
        return float(self._limits.min) if self.is_float else int(self._limits.min)

    @property
    def mantissa_bits(self) -> int:
        return int(self._limits.nmant)

    @property
    def least_exponent(self) -> int:
        """Of a normal value."""
        return int(self._limits.minexp)


class _E5M3(DType):
    """A type of block scales, which has no sign. Only the latest ml_dtypes knows it, so NumPy holds opaque bytes."""

    _limits = SimpleNamespace(max=114688.0, min=0.0, nmant=3, minexp=-14)


f64 = DType("f64", 64, "f", np.dtype(np.float64))
f32 = DType("f32", 32, "f", np.dtype(np.float32))
f16 = DType("f16", 16, "f", np.dtype(np.float16))
bf16 = DType("bf16", 16, "f", np.dtype(ml_dtypes.bfloat16))
e4m3 = DType("e4m3", 8, "f", np.dtype(ml_dtypes.float8_e4m3fn), 0x7F)
e5m2 = DType("e5m2", 8, "f", np.dtype(ml_dtypes.float8_e5m2), 0x7F)
e4m3fnuz = DType("e4m3fnuz", 8, "f", np.dtype(ml_dtypes.float8_e4m3fnuz), 0x80)
e5m2fnuz = DType("e5m2fnuz", 8, "f", np.dtype(ml_dtypes.float8_e5m2fnuz), 0x80)
e2m3 = DType("e2m3", 6, "f", np.dtype(ml_dtypes.float6_e2m3fn))
e3m2 = DType("e3m2", 6, "f", np.dtype(ml_dtypes.float6_e3m2fn))
e2m1 = DType("e2m1", 4, "f", np.dtype(ml_dtypes.float4_e2m1fn))
e5m3 = _E5M3("e5m3", 8, "f", np.dtype("V1"), 0xFF)
e8m0 = DType("e8m0", 8, "f", np.dtype(ml_dtypes.float8_e8m0fnu), 0xFF)
i4 = DType("i4", 4, "i", np.dtype(ml_dtypes.int4))  # only for the codes of quantized arrays
i8 = DType("i8", 8, "i", np.dtype(np.int8))
u8 = DType("u8", 8, "u", np.dtype(np.uint8))
i32 = DType("i32", 32, "i", np.dtype(np.int32))
u32 = DType("u32", 32, "u", np.dtype(np.uint32))
i64 = DType("i64", 64, "i", np.dtype(np.int64))  # for seeds
boolean = DType("bool", 8, "b", np.dtype(np.bool_))
index = DType("index", 64, "index", np.dtype(np.int64))  # never overflows: its range picks 32 or 64 bits

ELEMENT_TYPES = (
    f64,
    f32,
    f16,
    bf16,
    e4m3,
    e5m2,
    e4m3fnuz,
    e5m2fnuz,
    e2m3,
    e3m2,
    e2m1,
    e8m0,
    e5m3,
    i4,
    i8,
    u8,
    i32,
    u32,
    i64,
    boolean,
)
_BY_NAME = {name: dtype for dtype in ELEMENT_TYPES for name in (dtype.name, dtype.numpy.name)}
_BY_NAME |= {"float": f64, "double": f64, "single": f32, "half": f16, "int": i64, "|v1": e5m3}
_BY_CODE = {code: t for t in (f64, f32, f16, i8, u8, i32, u32, i64, boolean) for code in (t.numpy.str, t.numpy.str[1:])}


def _named(given: object) -> DType | None:
    if isinstance(given, type):
        return _BY_NAME.get(given.__name__.lower())
    is_name = isinstance(given, str | DType | np.dtype) or type(given).__name__ == "dtype"  # PyTorch's
    # Our i8 has 8 bits, and NumPy's "i8" 8 bytes. Ours wins.
    return _BY_NAME.get(str(given).lower().removeprefix("torch."), _BY_CODE.get(str(given))) if is_name else None


def as_dtype(given: object) -> DType:
    """The element type meant by one of ours, NumPy's or PyTorch's, or by its name."""
    if dtype := _named(given):
        return dtype
    name = given.__name__ if isinstance(given, type) else str(given)
    raise Error(f"unknown element type {name}; use one of {', '.join(t.name for t in ELEMENT_TYPES)}")


def wider(a: DType, b: DType) -> DType:
    """The type of a result that combines an `a` with a `b`."""
    if a is b or b is boolean:
        return a
    if a is boolean:
        return b
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if u32 in (a, b) and "i" in (a.kind, b.kind):
        return i64
    if a.bits != b.bits:
        return a if a.bits > b.bits else b
    return (f32 if a.bits > 8 else bf16) if a.is_float else i32


def working_type(dtype: DType) -> DType:
    """The type that arithmetic on `dtype` is done in."""
    if dtype.bits >= 32 or dtype is boolean:
        return dtype
    return f32 if dtype.is_float else i32


def is_wide_integer(dtype: DType) -> bool:
    """An f32 cannot hold it."""
    return dtype.is_integer and dtype.bits > 24
