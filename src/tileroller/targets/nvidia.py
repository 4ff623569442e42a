"""NVIDIA's GPUs."""

from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.types import DType, bf16, e4m3, e5m2, f16, f32
from tileroller.targets.target import Capability, Exchange, MatrixInstruction, Target, fused_multiply_add


def _wgmma(width: int, dtype: DType) -> MatrixInstruction:
    """Four warps take 16 rows each. A lane holds two rows of every eight columns, two columns wide."""
    result = Layout(
        (Digit("row", 4, 16), Digit("row", 8), Digit("col", 4, 2)),
        (Digit("col", width // 8, 8), Digit("row", 2, 8), Digit("col", 2)),
    )
    name = f"wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{dtype}.{dtype}"
    return MatrixInstruction(name, (64, width, 16), dtype, f32, None, None, result)


SM_90A = Target(
    name="sm_90a",
    language="ptx",
    wave_size=32,
    compute_units=132,
    lds_bytes=227 * 1024,
    bank_row_bytes=128,
    lane_registers=255,
    unit_registers=64 * 1024,
    instructions=(
        *(_wgmma(width, dtype) for dtype in (f16, bf16) for width in range(256, 0, -8)),
        fused_multiply_add(f32, 32),
    ),
    capabilities=frozenset(
        {Capability.TENSOR_COPY, Capability.REGISTER_TRADING, Capability.SATURATION, Capability.NAN_EXTREMES}
    ),
    exchanges=(
        Exchange("stmatrix.sync.aligned.m8n8.x4", True, 16, ("r0", "l0", "l1"), ("l2", "l3", "l4", "r1", "r2")),
        Exchange("stmatrix.sync.aligned.m8n8.x4.trans", True, 16, ("l2", "l3", "l4"), ("r0", "l0", "l1", "r1", "r2")),
    ),
    paired_conversions=frozenset({f16, bf16, e4m3, e5m2}),
)
