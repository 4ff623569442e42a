"""AMD's GPUs."""

from dataclasses import replace

from tileroller.numerics.types import bf16, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16, f32, f64, i32
from tileroller.targets.amd_matrix import CDNA1, CDNA2, CDNA4, CDNA5, RDNA3, RDNA4, XF32, cdna3
from tileroller.targets.target import Capability, Exchange, Target, fused_multiply_add


def _transposing_read(name: str, bits: int, width: int) -> Exchange:
    """16 lanes fetch 2^width rows of 16 columns, and each gets a column."""
    lanes, registers = [f"l{i}" for i in range(6)], [f"r{i}" for i in range(width)]
    address = (*lanes[width:4], *registers, *lanes[4:])
    return Exchange(name, False, bits, tuple(lanes[:width]), address, transposes=True)


def _lane_groups(*groups: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Each group is given by the first lanes of its quads, in the lower half of a wave."""
    return tuple(tuple(half + quad + i for quad in quads for i in range(4)) for half in (0, 32) for quads in groups)


GFX908 = Target(
    name="gfx908",
    language="amdgpu",
    dialect="gfx908",
    wave_size=64,
    compute_units=120,
    lds_bytes=64 * 1024,
    bank_row_bytes=128,
    lane_registers=512,
    unit_registers=512 * 256,
    instructions=(*CDNA1, fused_multiply_add(f64, 64)),
    capabilities=frozenset({Capability.ACCUMULATOR_FILE}),
    direct_bytes=4,
    features=("sramecc", "xnack"),
)
GFX90A = replace(
    GFX908,
    name="gfx90a",
    dialect="gfx90a",
    compute_units=104,
    instructions=CDNA2,
    capabilities=GFX908.capabilities | {Capability.UNIFIED_REGISTERS, Capability.FLUSHING_PRODUCTS},
)
GFX942 = replace(
    GFX90A,
    name="gfx942",
    dialect="gfx942",
    compute_units=304,
    instructions=(*cdna3(e4m3fnuz, e5m2fnuz), *XF32),
    capabilities=GFX908.capabilities | {Capability.UNIFIED_REGISTERS, Capability.STOCHASTIC_FP8},
    paired_conversions=frozenset({e4m3fnuz, e5m2fnuz}),
    chiplets=8,
    lds_read_groups=_lane_groups((0, 20), (4, 16), (8, 28), (12, 24)),
)
GFX950 = replace(
    GFX942,
    name="gfx950",
    dialect="gfx950",
    compute_units=256,
    lds_bytes=160 * 1024,
    bank_row_bytes=256,
    instructions=CDNA4,
    capabilities=GFX942.capabilities | {Capability.PRNG, Capability.NAN_EXTREMES},
    exchanges=(
        _transposing_read("ds_read_b64_tr_b16", 16, 2),
        _transposing_read("ds_read_b64_tr_b8", 8, 3),
        _transposing_read("ds_read_b96_tr_b6", 6, 4),
        _transposing_read("ds_read_b64_tr_b4", 4, 4),
    ),
    paired_conversions=frozenset({f16, bf16, e4m3, e5m2}),
    direct_bytes=16,
    fp6_padding=4,
    lds_read_groups=_lane_groups((0, 12, 20, 24), (4, 8, 16, 28)),
)

_PLAIN_F32, _PLAIN_I32 = (fused_multiply_add(dtype, 32) for dtype in (f32, i32))
# With 16 elements of each value in a lane, a long formula in f64 has too few registers.
_PLAIN_F64 = fused_multiply_add(f64, 32), fused_multiply_add(f64, 32, side=2)
GFX1012 = Target(
    name="gfx1012",
    language="amdgpu",
    dialect="gfx1010",
    wave_size=32,
    compute_units=22,
    lds_bytes=64 * 1024,
    bank_row_bytes=128,
    lane_registers=256,
    unit_registers=2 * 1024 * 32,
    unit_threads=1024,
    instructions=(_PLAIN_F32, *_PLAIN_F64, _PLAIN_I32),
    capabilities=frozenset({Capability.PAIRED_UNITS}),
    features=("xnack",),
)
GFX1030 = replace(GFX1012, name="gfx1030", dialect="gfx1030", compute_units=80, register_granule=16, features=())
GFX1100 = replace(
    GFX1030,
    name="gfx1100",
    dialect="gfx1100",
    compute_units=96,
    unit_registers=2 * 1536 * 32,
    instructions=(*RDNA3, _PLAIN_F32, *_PLAIN_F64),
    register_granule=24,
)
_SMALLER_RDNA3 = replace(GFX1100, unit_registers=2 * 1024 * 32, register_granule=16)
_RDNA3_SIBLINGS = tuple(
    replace(like, name=name, dialect=dialect, compute_units=units)
    for like, name, dialect, units in (
        (GFX1100, "gfx1101", "gfx1101", 60),
        (_SMALLER_RDNA3, "gfx1102", "gfx1100", 32),
        (_SMALLER_RDNA3, "gfx1103", "gfx1101", 12),
        (_SMALLER_RDNA3, "gfx1150", "gfx1150", 16),
        (GFX1100, "gfx1151", "gfx1150", 40),
        (_SMALLER_RDNA3, "gfx1152", "gfx1150", 8),
        (_SMALLER_RDNA3, "gfx1153", "gfx1150", 4),
    )
)
GFX1200 = replace(
    GFX1100,
    name="gfx1200",
    dialect="gfx1200",
    compute_units=32,
    instructions=(*RDNA4, _PLAIN_F32, *_PLAIN_F64),
    capabilities=GFX1100.capabilities | {Capability.NAN_EXTREMES},
)
GFX1201 = replace(GFX1200, name="gfx1201", compute_units=64)
GFX1250 = replace(
    GFX1200,
    name="gfx1250",
    dialect="gfx1250",
    compute_units=256,
    lds_bytes=320 * 1024,
    bank_row_bytes=256,
    unit_registers=4 * 1024 * 32,
    unit_threads=2048,
    instructions=(*CDNA5, *_PLAIN_F64),
    register_granule=16,
    capabilities=frozenset({Capability.NAN_EXTREMES, Capability.QUEUED_TENSOR_COPY}),
    paired_conversions=frozenset({f16, bf16}),
    chiplets=8,
)

GPUS = (GFX908, GFX90A, GFX942, GFX950, GFX1012, GFX1030, GFX1100, *_RDNA3_SIBLINGS, GFX1200, GFX1201, GFX1250)
