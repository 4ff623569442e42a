"""The OCP microscaling formats: 32 narrow elements share a power of two."""

from math import frexp

from tileroller.numerics.types import DType, e2m1, e2m3, e3m2, e4m3, e5m2

BLOCK = 32
FORMATS = {"mxfp4": e2m1, "mxfp6_e2m3": e2m3, "mxfp6_e3m2": e3m2, "mxfp8_e4m3": e4m3, "mxfp8_e5m2": e5m2}


def largest_exponent(dtype: DType) -> int:
    return frexp(dtype.largest)[1] - 1
