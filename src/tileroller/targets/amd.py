"""AMD's GPUs."""

from itertools import product

from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.types import (
    DType,
    bf16,
    e2m1,
    e2m3,
    e3m2,
    e4m3,
    e4m3fnuz,
    e5m2,
    e5m2fnuz,
    f16,
    f32,
    f64,
    i8,
    i32,
)
from tileroller.targets.target import Capability, Exchange, MatrixInstruction, Target

_F8F6F4 = (e4m3, e5m2, e2m3, e3m2, e2m1)  # in the order of their numbers in an instruction


def _operand(axis: str, size: int, depth: int) -> Layout:
    """Groups of `size` lanes take a run of k each."""
    groups = 64 // size
    return Layout((Digit("k", groups, depth // groups), Digit(axis, size)), (Digit("k", depth // groups),))


def _result(size: int, dtype: DType) -> Layout:
    """The groups take four rows at a time, or one of f64."""
    groups, rows = 64 // size, 1 if dtype is f64 else 4
    registers = Digit("row", size // (rows * groups), rows * groups), Digit("row", rows)
    return Layout((Digit("row", groups, rows), Digit("col", size)), registers)


def _mfma(size: int, depth: int, lhs: DType, rhs: DType | None = None) -> MatrixInstruction:
    accumulator = {f64: f64, i8: i32}.get(lhs, f32)
    kinds = "_".join("fp8" if t.name.startswith("e4") else "bf8" for t in (lhs, rhs)) if rhs else lhs.name
    return MatrixInstruction(
        f"v_mfma_{accumulator}_{size}x{size}x{depth}_{kinds}",
        (size, size, depth),
        (lhs, rhs or lhs),
        accumulator,
        _operand("row", size, depth),
        _operand("col", size, depth),
        _result(size, accumulator),
        passes=size // 4 * max(lhs.bits // 16, 1),
    )


def _f8f6f4(size: int, lhs: DType, rhs: DType) -> MatrixInstruction:
    depth, groups = 2048 // size, 64 // size

    def operand(axis: str, dtype: DType) -> Layout:
        if dtype.bits < 8:
            return _operand(axis, size, depth)
        lanes = Digit("k", groups // 2, 32), Digit("k", 2, 16), Digit(axis, size)  # 16 bytes from each half of k
        return Layout(lanes, (Digit("k", 2, depth // 2), Digit("k", 16)))

    shape, formats = f"f32_{size}x{size}x{depth}_f8f6f4", f"cbsz:{_F8F6F4.index(lhs)} blgp:{_F8F6F4.index(rhs)}"
    return MatrixInstruction(
        f"v_mfma_{shape} {formats}",
        (size, size, depth),
        (lhs, rhs),
        f32,
        operand("row", lhs),
        operand("col", rhs),
        _result(size, f32),
        passes=size // 4 * (2 if 8 in (lhs.bits, rhs.bits) else 1),
        scaled_name=f"v_mfma_scale_{shape}",
        scales=(_operand("row", size, depth), _operand("col", size, depth)),
    )


def _both_sizes(depth: int, *types: DType) -> list[MatrixInstruction]:
    return [_mfma(16, depth, *types), _mfma(32, depth // 2, *types)]


def _cdna3(*fp8: DType) -> tuple[MatrixInstruction, ...]:
    plain = (_both_sizes(depth, dtype) for depth, dtype in ((16, f16), (16, bf16), (4, f32), (32, i8)))
    pairs = (_both_sizes(32, *pair) for pair in product(fp8, fp8))
    return (*(instruction for rows in (*plain, *pairs) for instruction in rows), _mfma(16, 4, f64))


_CDNA4 = (
    *(instruction for depth, dtype in ((32, f16), (32, bf16), (64, i8)) for instruction in _both_sizes(depth, dtype)),
    *(_f8f6f4(size, lhs, rhs) for lhs, rhs in product(_F8F6F4, _F8F6F4) for size in (16, 32)),
)


def _transposing_read(name: str, bits: int, width: int) -> Exchange:
    """16 lanes fetch 2^width rows of 16 columns, and each gets a column."""
    lanes, registers = [f"l{i}" for i in range(6)], [f"r{i}" for i in range(width)]
    return Exchange(name, False, bits, tuple(lanes[:width]), (*lanes[width:4], *registers, *lanes[4:]))


GFX942 = Target(
    name="gfx942",
    language="amdgpu",
    wave_size=64,
    compute_units=304,
    lds_bytes=64 * 1024,
    bank_row_bytes=128,
    lane_registers=512,
    unit_registers=512 * 256,
    instructions=_cdna3(e4m3fnuz, e5m2fnuz),
    capabilities=frozenset({Capability.ACCUMULATOR_FILE, Capability.STOCHASTIC_FP8}),
    paired_conversions=frozenset({e4m3fnuz, e5m2fnuz}),
    chiplets=8,
    matrix_latency=3,
    direct_bytes=4,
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
    instructions=_CDNA4 + _cdna3(e4m3, e5m2),
    capabilities=frozenset({Capability.ACCUMULATOR_FILE, Capability.STOCHASTIC_FP8, Capability.PRNG}),
    exchanges=(
        _transposing_read("ds_read_b64_tr_b16", 16, 2),
        _transposing_read("ds_read_b64_tr_b8", 8, 3),
        _transposing_read("ds_read_b96_tr_b6", 6, 4),
        _transposing_read("ds_read_b64_tr_b4", 4, 4),
    ),
    paired_conversions=frozenset({f16, bf16, e4m3, e5m2}),
    chiplets=8,
    matrix_latency=4,
    direct_bytes=16,
    fp6_padding=4,
)
