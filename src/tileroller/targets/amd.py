"""AMD's GPUs."""

from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.types import DType, bf16, e4m3, e4m3fnuz, e5m2, e5m2fnuz, f16, f32
from tileroller.targets.target import Capability, MatrixInstruction, Target


def _mfma(size: int, depth: int, dtype: DType) -> MatrixInstruction:
    """Groups of `size` lanes take a run of k each, and four rows of the result at a time."""
    groups = 64 // size
    run = depth // groups
    lhs, rhs = (Layout((Digit("k", groups, run), Digit(axis, size)), (Digit("k", run),)) for axis in ("row", "col"))
    result = Layout(
        (Digit("row", groups, 4), Digit("col", size)), (Digit("row", size // (4 * groups), 4 * groups), Digit("row", 4))
    )
    name, passes = f"v_mfma_f32_{size}x{size}x{depth}_{dtype}", size // 4 * (2 if dtype is f32 else 1)
    return MatrixInstruction(name, (size, size, depth), dtype, f32, lhs, rhs, result, passes)


_CDNA3 = (
    *(_mfma(size, depth, dtype) for dtype in (f16, bf16) for size, depth in ((16, 16), (32, 8))),
    _mfma(16, 4, f32),
    _mfma(32, 2, f32),
)
_CDNA4 = tuple(_mfma(size, depth, dtype) for dtype in (f16, bf16) for size, depth in ((16, 32), (32, 16)))

GFX942 = Target(
    name="gfx942",
    language="amdgpu",
    wave_size=64,
    compute_units=304,
    lds_bytes=64 * 1024,
    bank_row_bytes=128,
    lane_registers=512,
    unit_registers=512 * 256,
    instructions=_CDNA3,
    capabilities=frozenset({Capability.ACCUMULATOR_FILE}),
    paired_conversions=frozenset({e4m3fnuz, e5m2fnuz}),
    chiplets=8,
    matrix_latency=3,
)

GFX950 = Target(
    name="gfx950",
    language="amdgpu",
    wave_size=64,
    compute_units=256,
    lds_bytes=160 * 1024,
    bank_row_bytes=256,
    lane_registers=512,
    unit_registers=512 * 256,
    instructions=_CDNA4 + _CDNA3,
    capabilities=frozenset({Capability.ACCUMULATOR_FILE, Capability.PRNG}),
    paired_conversions=frozenset({f16, bf16, e4m3, e5m2}),
    chiplets=8,
    matrix_latency=4,
)
