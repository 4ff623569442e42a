"""What differs between the GPUs."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property


class Feature(Enum):
    """Instructions, or a property of the hardware, that only some targets have."""

    MFMA = auto()  # and accumulation registers
    UNIFIED_REGISTERS = auto()  # accumulation registers share the vector file, and serve memory instructions
    ALIGNED_TUPLES = auto()
    PACKED_THREAD_IDS = auto()
    SCRATCH_REGISTERS = auto()  # the descriptor can ask for SGPRs that locate scratch memory
    PRELOADED_ARGUMENTS = auto()
    XNACK = auto()  # these two are settings in the target's name
    SRAMECC = auto()
    MAD_F32 = auto()
    FMA_LITERAL = auto()
    PACKED_F32 = auto()
    FMAC_F64 = auto()
    MOVE_64 = auto()
    WIDE_VOP2 = auto()  # 64-bit integer arithmetic, and f64 FMAs with a literal
    FP8 = auto()
    XF32 = auto()
    DOUBLE_RATE_MATRIX = auto()
    SCALED_MATRIX = auto()
    TRANSPOSING_READS = auto()
    WIDE_DIRECT_LOADS = auto()
    BITOP3 = auto()
    PRNG = auto()
    PERMLANE_SWAP = auto()
    CONVERSIONS_16 = auto()
    STOCHASTIC_16 = auto()
    MINIMUM3 = auto()
    PACKED_MINIMUM3 = auto()
    SCALED_CONVERSIONS = auto()
    XOR3 = auto()
    FMAC_F16 = auto()  # and f16 FMAs with a literal
    TRUE16 = auto()  # operands name halves of VGPRs, and there are moves and logic for those
    MINMAX = auto()
    DOT_BF16 = auto()
    SCALAR_FLOATS = auto()
    DPP_SCALAR_SOURCE = auto()  # as the second one
    # Faults that software must work around.
    TRANS_USE_HAZARD = auto()
    MAD_FORWARDING_BUG = auto()
    USER_SGPR_BUG = auto()
    TRAP_BUG = auto()


class Family(Enum):
    """Targets of one family share their caches, counters and hazards. The value's whole part is the generation."""

    CDNA1 = 9.0
    CDNA2 = 9.1
    CDNA3 = 9.4  # and CDNA4
    RDNA1 = 10.1
    RDNA2 = 10.3
    RDNA3 = 11.0  # and RDNA3.5
    RDNA4 = 12.0
    CDNA5 = 12.5


@dataclass(frozen=True)
class MatrixWaits:
    """Wait states after a matrix instruction, by the next use of its result."""

    alu_read: int
    memory_read: int
    overwrite: int
    overlapping_accumulator: int


@dataclass(frozen=True)
class RegisterFile:
    """The vector registers of one SIMD, which its waves are given in whole granules."""

    size: int
    granule: int


def _quads(*firsts: int) -> tuple[int, ...]:
    return tuple(first + lane for first in firsts for lane in range(4))


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    family: Family
    features: frozenset[Feature]
    fp8: str = "e4m3"  # the formats that "fp8" and "bf8" stand for in a mnemonic
    bf8: str = "e5m2"
    lds_bytes: int = 64 * 1024
    wide_read_banks: int = 32  # LDS banks seen by reads of 64 bits and more
    # Lanes below 32 that are served together.
    read128_groups: tuple[tuple[int, ...], ...] = (_quads(0, 20), _quads(4, 16), _quads(8, 28), _quads(12, 24))
    xdl_extra_wait: int = 0  # wait states after an MFMA with narrow inputs, beyond gfx942's
    f64_matrix_waits: MatrixWaits = MatrixWaits(alu_read=11, memory_read=18, overwrite=11, overlapping_accumulator=9)
    lanes: int = 64
    sgprs: int = 102
    vector_registers: int = 256  # the most for one wave
    register_file: RegisterFile = RegisterFile(512, granule=8)
    simds_per_cu: int = 4

    @cached_property
    def generation(self) -> int:
        return int(self.family.value)

    def has(self, feature: Feature | None) -> bool:
        return feature is None or feature in self.features


def _features(names: str) -> frozenset[Feature]:
    return frozenset(Feature[name] for name in names.split())


_SINCE_CDNA2 = _features(
    "MFMA XNACK SRAMECC UNIFIED_REGISTERS ALIGNED_TUPLES PACKED_THREAD_IDS PRELOADED_ARGUMENTS PACKED_F32 FMAC_F64"
)
_SINCE_CDNA3 = _SINCE_CDNA2 | _features("MOVE_64 FP8 FMA_LITERAL")
_SINCE_CDNA4 = _SINCE_CDNA3 | _features(
    "SCALED_MATRIX BITOP3 PRNG PERMLANE_SWAP CONVERSIONS_16 MINIMUM3 PACKED_MINIMUM3"
)
_SINCE_RDNA1 = _features("FMA_LITERAL XOR3 FMAC_F16")
_SINCE_RDNA3 = _SINCE_RDNA1 | _features("PACKED_THREAD_IDS TRUE16 MINMAX DOT_BF16")
_SINCE_RDNA35 = _SINCE_RDNA3 | _features("SCALAR_FLOATS DPP_SCALAR_SOURCE")
_FULL_FILE, _SMALL_FILE = RegisterFile(1536, granule=24), RegisterFile(1024, granule=16)

GFX908 = Target(
    "gfx908",
    Family.CDNA1,
    _features("MFMA XNACK SRAMECC MAD_F32 SCRATCH_REGISTERS"),
    register_file=RegisterFile(256, granule=4),  # and as many accumulation registers, in a file of their own
)
GFX90A = Target("gfx90a", Family.CDNA2, GFX908.features | _SINCE_CDNA2, vector_registers=512)
GFX942 = Target(
    "gfx942", Family.CDNA3, _SINCE_CDNA3 | {Feature.XF32}, fp8="e4m3fnuz", bf8="e5m2fnuz", vector_registers=512
)
GFX950 = Target(
    "gfx950",
    Family.CDNA3,
    _SINCE_CDNA4 | _features("DOUBLE_RATE_MATRIX TRANSPOSING_READS WIDE_DIRECT_LOADS STOCHASTIC_16 SCALED_CONVERSIONS"),
    lds_bytes=160 * 1024,
    wide_read_banks=64,
    read128_groups=(_quads(0, 12, 20, 24), _quads(4, 8, 16, 28)),
    xdl_extra_wait=1,
    f64_matrix_waits=MatrixWaits(alu_read=19, memory_read=18, overwrite=11, overlapping_accumulator=17),
    vector_registers=512,
)
GFX1012 = Target(
    "gfx1012",
    Family.RDNA1,
    _SINCE_RDNA1 | _features("XNACK MAD_F32 SCRATCH_REGISTERS"),
    read128_groups=tuple(_quads(first, first + 4) for first in range(0, 32, 8)),
    lanes=32,
    sgprs=106,
    register_file=RegisterFile(1024, granule=8),
    simds_per_cu=2,
)
GFX1030 = replace(
    GFX1012,
    name="gfx1030",
    family=Family.RDNA2,
    features=_SINCE_RDNA1 | {Feature.SCRATCH_REGISTERS},
    register_file=_SMALL_FILE,
)
_RDNA3_WITH_FAULTS = _SINCE_RDNA3 | _features("TRANS_USE_HAZARD MAD_FORWARDING_BUG TRAP_BUG")
_GFX11 = [
    replace(GFX1012, name=name, family=Family.RDNA3, features=features, register_file=file)
    for name, features, file in (
        ("gfx1100", _RDNA3_WITH_FAULTS | {Feature.USER_SGPR_BUG}, _FULL_FILE),
        ("gfx1101", _RDNA3_WITH_FAULTS, _FULL_FILE),
        ("gfx1102", _RDNA3_WITH_FAULTS | {Feature.USER_SGPR_BUG}, _SMALL_FILE),
        ("gfx1103", _RDNA3_WITH_FAULTS, _SMALL_FILE),
        ("gfx1150", _SINCE_RDNA35, _SMALL_FILE),
        ("gfx1151", _SINCE_RDNA35, _FULL_FILE),
        ("gfx1152", _SINCE_RDNA35, _SMALL_FILE),
        ("gfx1153", _SINCE_RDNA35, _SMALL_FILE),
    )
]
GFX1200 = replace(
    GFX1012,
    name="gfx1200",
    family=Family.RDNA4,
    features=_SINCE_RDNA35 | _features("FP8 MINIMUM3"),
    register_file=_FULL_FILE,
)
GFX1201 = replace(GFX1200, name="gfx1201")
GFX1250 = replace(
    GFX1200,
    name="gfx1250",
    family=Family.CDNA5,
    features=(_SINCE_CDNA4 | _SINCE_RDNA35 | {Feature.WIDE_VOP2}) - _features("MFMA UNIFIED_REGISTERS DOT_BF16"),
    lds_bytes=320 * 1024,
    vector_registers=1024,
    register_file=RegisterFile(1024, granule=16),
    simds_per_cu=4,
)

TARGETS = {
    target.name: target
    for target in (GFX908, GFX90A, GFX942, GFX950, GFX1012, GFX1030, *_GFX11, GFX1200, GFX1201, GFX1250)
}
