"""What differs between the GPUs."""

from dataclasses import dataclass, replace
from enum import Enum, auto


class Feature(Enum):
    """A group of instructions that only some targets have."""

    XF32 = auto()
    DOUBLE_RATE_MATRIX = auto()
    SCALED_MATRIX = auto()
    TRANSPOSING_READS = auto()
    WIDE_DIRECT_LOADS = auto()
    BITOP3 = auto()
    PRNG = auto()
    PERMLANE_SWAP = auto()
    CONVERSIONS_16 = auto()
    MINIMUM3 = auto()


@dataclass(frozen=True)
class MatrixWaits:
    """Wait states after a matrix instruction, by the next use of its result."""

    alu_read: int
    memory_read: int
    overwrite: int
    overlapping_accumulator: int


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    features: frozenset[Feature]
    fp8: str  # the formats that "fp8" and "bf8" stand for in a mnemonic
    bf8: str
    lds_bytes: int
    wide_read_banks: int  # LDS banks seen by reads of 64 bits and more
    read128_groups: tuple[tuple[int, ...], ...]  # lanes below 32 that are served together
    xdl_extra_wait: int
    f64_matrix_waits: MatrixWaits
    max_vmcnt: int = 63
    max_lgkmcnt: int = 15
    sgprs: int = 102
    vector_registers: int = 512


def _lanes(*quads: int) -> tuple[int, ...]:
    return tuple(first + lane for first in quads for lane in range(4))


GFX942 = Target(
    name="gfx942",
    features=frozenset({Feature.XF32}),
    fp8="e4m3fnuz",
    bf8="e5m2fnuz",
    lds_bytes=64 * 1024,
    wide_read_banks=32,
    read128_groups=(_lanes(0, 20), _lanes(4, 16), _lanes(8, 28), _lanes(12, 24)),
    xdl_extra_wait=0,
    f64_matrix_waits=MatrixWaits(alu_read=11, memory_read=18, overwrite=11, overlapping_accumulator=9),
)

GFX950 = replace(
    GFX942,
    name="gfx950",
    features=frozenset(Feature) - {Feature.XF32},
    fp8="e4m3",
    bf8="e5m2",
    lds_bytes=160 * 1024,
    wide_read_banks=64,
    read128_groups=(_lanes(0, 12, 20, 24), _lanes(4, 8, 16, 28)),
    xdl_extra_wait=1,
    f64_matrix_waits=MatrixWaits(alu_read=19, memory_read=18, overwrite=11, overlapping_accumulator=17),
)

TARGETS = {target.name: target for target in (GFX942, GFX950)}
