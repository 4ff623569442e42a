"""NVIDIA's GPUs."""

import re
from dataclasses import replace
from itertools import product

from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.types import DType, bf16, e4m3, e5m2, f16, f32, f64, i8, i32
from tileroller.targets.target import Capability, Exchange, MatrixInstruction, Target, fused_multiply_add


def _result(warps: int, width: int) -> Layout:
    """Each warp takes 16 rows. A lane holds two rows of every eight columns, two columns wide."""
    lanes = Digit("row", warps, 16), Digit("row", 8), Digit("col", 4, 2)
    return Layout(lanes, (Digit("col", width // 8, 8), Digit("row", 2, 8), Digit("col", 2)))


def _wgmma(width: int, lhs: DType, rhs: DType, *, from_registers: bool = False) -> MatrixInstruction:
    depth, types = 256 // lhs.bits, "s32.s8.s8" if lhs is i8 else f"f32.{lhs}.{rhs}"
    types = types.replace(".f32", ".tf32")
    return MatrixInstruction(
        f"wgmma.mma_async.sync.aligned.m64n{width}k{depth}.{types}{' from registers' * from_registers}",
        (64, width, depth),
        (lhs, rhs),
        i32 if lhs is i8 else f32,
        _result(4, depth).renamed({"row": "row", "col": "k"}) if from_registers else None,
        None,
        _result(4, width),
        sums_narrowly=lhs.bits == 8 and lhs.is_float,
        opt_in="tf32" if lhs is f32 else None,
    )


def _mma(lhs: DType, rhs: DType, accumulator: DType) -> MatrixInstruction:
    """Four neighbouring lanes share a row of each operand. They take turns with its words."""
    in_word = 32 // lhs.bits
    half, quad, word = Digit("k", 2, 4 * in_word), Digit("k", 4, in_word), Digit("k", in_word)
    sums, *inputs = ({i8: "s8", i32: "s32"}.get(x, x.name) for x in (accumulator, lhs, rhs))
    types = f"{sums}.{'.'.join(inputs).replace('f32', 'tf32')}.{sums}"
    return MatrixInstruction(
        f"mma.sync.aligned.m16n8k{8 * in_word}.row.col.{types}",
        (16, 8, 8 * in_word),
        (lhs, rhs),
        accumulator,
        Layout((Digit("row", 8), quad), (half, Digit("row", 2, 8), word)),
        Layout((Digit("col", 8), quad), (half, word)),
        _result(1, 8),
        sums_narrowly=lhs.bits == 8 and lhs.is_float,
        opt_in="tf32" if lhs is f32 else "f16" if accumulator is f16 else None,
    )


def _matrices(verb: str, count: int, bits: int = 16, *, transposes: bool = False) -> Exchange:
    """Each has 8 rows of 16 bytes, and a word for every lane. Eight lanes give the addresses of its rows."""
    registers = [f"r{i}" for i in range((32 * count // bits).bit_length() - 1)]
    in_word = (32 // bits).bit_length() - 1
    along_row, down_column = (*registers[:in_word], "l0", "l1"), ("l2", "l3", "l4")
    run, rows = (down_column, along_row) if transposes else (along_row, down_column)
    name = f"{verb}matrix.sync.aligned.m8n8.x{count}{'.trans' * transposes}"
    return Exchange(name, verb == "st", bits, run, (*rows, *registers[in_word:]), transposes)


_WIDTHS = range(256, 0, -8)
_SMALL_F64_MMA = MatrixInstruction(
    "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64",
    (8, 8, 4),
    (f64, f64),
    f64,
    Layout((Digit("row", 8), Digit("k", 4)), (Digit("k", 1),)),
    Layout((Digit("col", 8), Digit("k", 4)), (Digit("k", 1),)),
    Layout((Digit("row", 8), Digit("col", 4, 2)), (Digit("col", 2),)),
)
_F64_MMA = MatrixInstruction(
    "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64",
    (16, 8, 8),
    (f64, f64),
    f64,
    # The manual has k = lane % 4 + 4·i. Any order will do that both sides share, and this one loads as vectors.
    Layout((Digit("row", 8), Digit("k", 4, 2)), (Digit("k", 2), Digit("row", 2, 8))),
    Layout((Digit("col", 8), Digit("k", 4, 2)), (Digit("k", 2),)),
    _result(1, 8),
)

SM_80 = Target(
    name="sm_80",
    language="ptx",
    dialect="sm_80",
    wave_size=32,
    compute_units=108,
    lds_bytes=163 * 1024,
    bank_row_bytes=128,
    lane_registers=255,
    unit_registers=64 * 1024,
    instructions=(
        *(_mma(dtype, dtype, f32) for dtype in (f16, bf16, f32)),
        _mma(f16, f16, f16),
        _mma(i8, i8, i32),
        _SMALL_F64_MMA,
        fused_multiply_add(f32, 32),
    ),
    capabilities=frozenset(
        {Capability.SATURATION, Capability.PACKED_BF16, Capability.NAN_EXTREMES, Capability.TF32_ROUNDING}
    ),
    exchanges=(
        *(_matrices("ld", count, bits) for count in (4, 2) for bits in (8, 16, 32)),
        *(_matrices("ld", count, transposes=True) for count in (4, 2)),
    ),
    paired_conversions=frozenset({f16, bf16}),
    direct_bytes=16,
)
SM_86 = replace(SM_80, name="sm_86", compute_units=82, lds_bytes=99 * 1024, unit_threads=1536)
SM_89 = replace(
    SM_86,
    name="sm_89",
    compute_units=128,
    instructions=(*SM_86.instructions, *(_mma(lhs, rhs, f32) for lhs, rhs in product((e4m3, e5m2), repeat=2))),
    paired_conversions=frozenset({f16, bf16, e4m3, e5m2}),
)
SM_90A = Target(
    name="sm_90a",
    language="ptx",
    dialect="sm_90a",
    wave_size=32,
    compute_units=132,
    lds_bytes=227 * 1024,
    bank_row_bytes=128,
    lane_registers=255,
    unit_registers=64 * 1024,
    instructions=(
        *(_wgmma(width, t, t, from_registers=r) for t in (f16, bf16) for r in (False, True) for width in _WIDTHS),
        *(_wgmma(width, lhs, rhs) for lhs in (e4m3, e5m2) for rhs in (e4m3, e5m2) for width in _WIDTHS),
        *(_wgmma(width, i8, i8) for width in _WIDTHS if width <= 32 or width % 16 == 0),
        *(_wgmma(width, f32, f32) for width in _WIDTHS),
        _F64_MMA,
        fused_multiply_add(f32, 32),
    ),
    capabilities=SM_80.capabilities
    | {
        Capability.TENSOR_COPY,
        Capability.ARRIVING_COPY,
        Capability.CLUSTERS,
        Capability.REGISTER_TRADING,
        Capability.EARLY_START,
    },
    exchanges=tuple(_matrices(verb, 4, transposes=x) for verb in ("ld", "st") for x in (False, True)),
    direct_bytes=16,
    paired_conversions=frozenset({f16, bf16, e4m3, e5m2}),
)

GPUS = (SM_80, SM_86, SM_89, SM_90A)


def generation(name: str) -> int | None:
    """The compute capability in a name such as sm_86 or sm_120a, times ten."""
    found = re.fullmatch("sm_([0-9]{2,3})[af]?", name)
    return int(found[1]) if found else None


def runs_on(target: Target, name: str) -> bool:
    """Later GPUs run the PTX of earlier ones, unless its name ends in "a"."""
    own, other = generation(target.name), generation(name)
    return own is not None and other is not None and (other == own if target.name.endswith("a") else other >= own)
