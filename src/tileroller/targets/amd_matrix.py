"""AMD's matrix instructions: MFMA on 64 lanes and WMMA on 32."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product

from tileroller.graph.layout import Digit, Layout
from tileroller.numerics.types import DType, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, e5m3, e8m0, f16, f32, f64, i8, i32
from tileroller.targets.target import MatrixInstruction

Rows = tuple[MatrixInstruction, ...]
_F8F6F4 = {e4m3: "FP8", e5m2: "BF8", e2m3: "FP6", e3m2: "BF6", e2m1: "FP4"}  # in the order of their numbers
_SCALES = {e8m0: "E8", e4m3: "E4M3", e5m3: "E5M3"}


def _operand(axis: str, size: int, depth: int, lanes: int, run: int | None = None) -> Layout:
    """Groups of `size` lanes take turns with runs of k. Where no scale shows it, the order of k cannot matter."""
    groups = lanes // size
    run = run or depth // groups
    if run == 16 and groups > 2:  # one digit for the scale's block, and one within it
        threads: tuple[Digit, ...] = Digit("k", groups // 2, 32), Digit("k", 2, 16)
    else:
        threads = (Digit("k", groups, run),)
    registers = [Digit("k", depth // (groups * run), groups * run)] * (depth > groups * run)
    return Layout((*threads, Digit(axis, size)), (*registers, Digit("k", run)))


def _row(name: str, size: int, depth: int, inputs: tuple[DType, DType], lanes: int, passes: int) -> MatrixInstruction:
    accumulator, groups = {f64: f64, i8: i32}.get(inputs[0], f32), lanes // size
    rows = 8 if lanes == 32 else 1 if accumulator is f64 else 4  # that a group takes at a time
    registers = Digit("row", size // (rows * groups), rows * groups), Digit("row", rows)
    result = Layout((Digit("row", groups, rows), Digit("col", size)), registers)
    lhs, rhs = (_operand(axis, size, depth, lanes) for axis in ("row", "col"))
    name = name.format(f"{accumulator}_{size}x{size}x{depth}")
    return MatrixInstruction(name, (size, size, depth), inputs, accumulator, lhs, rhs, result, passes)


def _mfma(suffix: str, depth: int, lhs: DType, rhs: DType, passes: int) -> Rows:
    """`depth` and `passes` are those of 16×16. 32×32 is half as deep and takes twice as long."""
    steps = (1,) if lhs is f64 else (1, 2)
    return tuple(_row("v_mfma_{}" + suffix, 16 * n, depth // n, (lhs, rhs), 64, passes * n) for n in steps)


def _wmma(suffix: str, depth: int, lhs: DType, rhs: DType) -> MatrixInstruction:
    return _row("v_wmma_{}" + suffix, 16, depth, (lhs, rhs), 32, 4)


def _repeating_wmma(suffix: str, dtype: DType) -> MatrixInstruction:
    """RDNA3's: both halves of a wave hold the whole of each operand, and they get the even and the odd rows.

    We give it the rows in another order, so that a lane gets runs of four, and eight lanes still read neighbours.
    """
    halves, depth, pairs = Digit(None, 2), (Digit("k", 16),), Digit("row", 2, 4)
    runs = Digit("row", 2, 8), Digit("row", 4)
    return replace(
        _wmma(suffix, 16, dtype, dtype),
        lhs=Layout((halves, *runs, pairs), depth),
        rhs=Layout((halves, Digit("col", 16)), depth),
        result=Layout((pairs, Digit("col", 16)), runs),
        passes=8,
    )


def _fp8_pairs(types: Iterable[DType]) -> list[tuple[str, DType, DType]]:
    names = dict(zip(types, ("fp8", "bf8"), strict=True))
    return [(f"_{names[lhs]}_{names[rhs]}", lhs, rhs) for lhs, rhs in product(names, names)]


def _plain(rows: Iterable[tuple[str, int, DType, int]]) -> Rows:
    return tuple(row for suffix, depth, dtype, passes in rows for row in _mfma(suffix, depth, dtype, dtype, passes))


def _scaled(row: MatrixInstruction, runs: Iterable[int], scales: tuple[Layout, Layout]) -> MatrixInstruction:
    size, _, depth = row.shape
    lhs, rhs = (_operand(axis, size, depth, row.lanes, run) for axis, run in zip(("row", "col"), runs, strict=True))
    return replace(row, lhs=lhs, rhs=rhs, scaled_name=row.opcode.replace("ma_f32", "ma_scale_f32"), scales=scales)


def _f8f6f4_mfma(lhs: DType, rhs: DType) -> Rows:
    """A lane's scale is for the block that the lane would hold of 4-bit data."""
    formats = f"_f8f6f4 cbsz:{list(_F8F6F4).index(lhs)} blgp:{list(_F8F6F4).index(rhs)}"
    runs = [16 if dtype.bits == 8 else 32 for dtype in (lhs, rhs)]
    rows = _mfma(formats, 128, lhs, rhs, 8 if 16 in runs else 4)
    return tuple(_scaled(row, runs, (row.lhs, row.rhs)) for row in rows if row.lhs and row.rhs)


def _f8f6f4_wmma(lhs: DType, rhs: DType) -> MatrixInstruction:
    """Each of the first 16 lanes has all four scales of its row."""
    formats = f"_f8f6f4 matrix_a_fmt:MATRIX_FMT_{_F8F6F4[lhs]} matrix_b_fmt:MATRIX_FMT_{_F8F6F4[rhs]}"
    first, second = (
        Layout((Digit(None, 2), Digit(a, 16)), (Digit("k", 4, 32), Digit("k", 32))) for a in ("row", "col")
    )
    return _scaled(_wmma(formats, 128, lhs, rhs), [16 if t.bits == 8 else 32 for t in (lhs, rhs)], (first, second))


def _with_other_scales(row: MatrixInstruction) -> Iterator[MatrixInstruction]:
    """Blocks may be half as long. FP4 may have scales with a mantissa, but of one type on both sides."""
    narrow = [(a, b) for a, b in ((e8m0 if x is not e2m1 else t for x in row.inputs) for t in (e4m3, e5m3))]
    for block, (lhs, rhs) in product((32, 16), dict.fromkeys([(e8m0, e8m0), *narrow])):
        if (block, lhs, rhs) != (row.scale_block, *row.scale_types):
            opcode = row.opcode.replace("ma_f32", "ma_scale16_f32" if block == 16 else "ma_scale_f32")
            formats = (f"matrix_{x}_scale_fmt:MATRIX_SCALE_FMT_{_SCALES[t]}" for x, t in (("a", lhs), ("b", rhs)))
            name = " ".join([opcode, *row.name.split()[1:], *formats])
            yield replace(row, name=name, scaled_name=opcode, scale_types=(lhs, rhs), scale_block=block)


def _with_narrow_sums(*rows: MatrixInstruction) -> Rows:
    """These, and then their twins whose results are packed in 16 bits."""
    twins = []
    for row in rows:
        dtype = bf16 if row.inputs[0] is bf16 else f16
        twins.append(replace(row, name=row.name.replace("f32", dtype.name), accumulator=dtype, opt_in=dtype.name))
    return (*rows, *twins)


def cdna3(*fp8: DType) -> Rows:
    plain = _plain(
        [("_f16", 16, f16, 4), ("_bf16", 16, bf16, 4), ("_f32", 4, f32, 8), ("_i8", 32, i8, 4), ("_f64", 4, f64, 8)]
    )
    return (*plain, *(row for suffix, lhs, rhs in _fp8_pairs(fp8) for row in _mfma(suffix, 32, lhs, rhs, 4)))


CDNA1 = _plain([("f16", 16, f16, 8), ("bf16", 8, bf16, 8), ("f32", 4, f32, 8), ("i8", 16, i8, 8)])
CDNA2 = (*_plain([("bf16_1k", 16, bf16, 8), ("f64", 4, f64, 8)]), *CDNA1)
XF32 = tuple(replace(row, opt_in="tf32") for row in _plain([("_xf32", 8, f32, 4)]))
CDNA4 = (
    *_plain([("_f16", 32, f16, 4), ("_bf16", 32, bf16, 4), ("_i8", 64, i8, 4)]),
    *(row for lhs, rhs in product(_F8F6F4, _F8F6F4) for row in _f8f6f4_mfma(lhs, rhs)),
    *cdna3(e4m3, e5m2),
)
_SIGNED = "_iu8 neg_lo:[1,1,0]"
_OCP_PAIRS = _fp8_pairs((e4m3, e5m2))
RDNA3 = _repeating_wmma("_f16", f16), _repeating_wmma("_bf16", bf16), _repeating_wmma(_SIGNED, i8)
RDNA4 = (
    *_with_narrow_sums(_wmma("_f16", 16, f16, f16), _wmma("_bf16", 16, bf16, bf16)),
    _wmma(_SIGNED, 16, i8, i8),
    *(_wmma(suffix, 16, lhs, rhs) for suffix, lhs, rhs in _OCP_PAIRS),
)
_F8F6F4_WMMA = [_f8f6f4_wmma(lhs, rhs) for lhs, rhs in product(_F8F6F4, _F8F6F4)]
CDNA5 = (
    *_with_narrow_sums(_wmma("_f16", 32, f16, f16), _wmma("_bf16", 32, bf16, bf16)),
    _wmma("_f32", 4, f32, f32),
    _wmma(_SIGNED, 64, i8, i8),
    *_with_narrow_sums(*(_wmma(suffix, depth, lhs, rhs) for depth in (128, 64) for suffix, lhs, rhs in _OCP_PAIRS)),
    *_F8F6F4_WMMA,
    *(other for row in _F8F6F4_WMMA for other in _with_other_scales(row)),
)
