"""The formats of quantized arrays, as data. An element is (code - zero) · scale · outer scale."""

from dataclasses import dataclass

from tileroller.errors import Error
from tileroller.numerics import mx
from tileroller.numerics.types import DType, bf16, e2m1, e4m3, e5m2, e8m0, f16, f32, i4, i8

_ANY_FLOAT = f32, f16, bf16


@dataclass(frozen=True)
class Format:
    name: str
    codes: DType
    scales: tuple[DType, ...]  # the types that they may have. One of 8 bits may come as plain bytes
    block: int | None = None  # how many codes share a scale, unless each array says so itself

    @property
    def has_zeros(self) -> bool:
        """Whether it may."""
        return self.codes.is_integer


FORMATS = {
    each.name: each
    for each in (
        *(Format(name, codes, (e8m0,), mx.BLOCK) for name, codes in mx.FORMATS.items()),
        Format("nvfp4", e2m1, (e4m3,), 16),
        Format("int4", i4, _ANY_FLOAT),
        Format("int8", i8, _ANY_FLOAT),
        Format("e4m3", e4m3, _ANY_FLOAT),
        Format("e5m2", e5m2, _ANY_FLOAT),
    )
}


def find_format(name: object) -> Format:
    if isinstance(name, str) and name.lower() in FORMATS:
        return FORMATS[name.lower()]
    raise Error(f"unknown format {name!r}; use one of {', '.join(FORMATS)}")
