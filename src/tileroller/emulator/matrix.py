"""The dense single-block MFMA instructions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from tileroller.emulator.floats import flush, values_of
from tileroller.emulator.instruction import Instruction, MatrixUse, Objection, Pipe, Unit
from tileroller.emulator.registers import LANE, LANES, Array
from tileroller.emulator.statement import Decoder, Operand, Statement
from tileroller.emulator.targets import Feature, Target
from tileroller.emulator.vector_operands import REGISTERS, check_scalar_sources, flushes_sources, reader
from tileroller.emulator.wave import Wave

_WIDTHS = {"f64": 64, "f32": 32, "xf32": 32, "f16": 16, "bf16": 16, "e2m3": 6, "e3m2": 6, "e2m1": 4}  # others have 8
_FORMAT_CODES = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")  # by cbsz for A and blgp for B
_SCALE_BLOCK = 32


@dataclass(frozen=True)
class Shape:
    """D (size × size) = A (size × depth) B (depth × size) + C."""

    size: int
    depth: int
    a: str
    b: str
    result: str
    passes: int
    pipe: Pipe = Pipe.XDL
    feature: Feature | None = None


def width_of(element: str) -> int:
    return _WIDTHS.get(element, 8)


@cache
def factor_layout(size: int, depth: int, width: int) -> tuple[Array, Array]:
    """The lane and the slot of element [i, k], where i is A's row or B's column. Slot s starts at bit s * width."""
    i, k = np.indices((size, depth))
    groups = LANES // size
    run = depth // groups
    if width == 8:
        run = min(run, 16)  # a lane with 32 bytes holds two separate runs of k
    return i + size * (k // run % groups), run * (k // (run * groups)) + k % run


@cache
def result_layout(size: int, width: int) -> tuple[Array, Array]:
    """The row and the column of D at [slot, lane]."""
    groups = LANES // size
    slot, lane = np.indices((size // groups, LANES))
    run = 1 if width == 64 else 4
    return run * groups * (slot // run) + run * (lane // size) + slot % run, lane % size


@cache
def _remembering_unpacker(size: int, depth: int, element: str) -> Callable[[bytes], Array]:
    """A fragment usually feeds several MFMAs in a row."""
    unpack = _unpacker(size, depth, element)
    return lru_cache(maxsize=64)(lambda registers: unpack(np.frombuffer(registers, np.uint32)))


def _unpacker(size: int, depth: int, element: str) -> Callable[[Array], Array]:
    """From a factor's registers to its values at [i, k], as f64."""
    width = width_of(element)
    lane, slot = factor_layout(size, depth, width)

    def byte_at(byte: Array) -> Array:
        index: Array = (byte // 4 * LANES + lane) * 4 + byte % 4
        return index

    byte, shift = byte_at(slot * width // 8), (slot * width % 8).astype(np.uint8)
    match element:
        case "f64":
            words = np.stack([byte // 4, byte // 4 + LANES], axis=-1)
            return lambda rows: rows.take(words).view(np.float64)[..., 0]
        case "f32" | "xf32":
            word, kept = byte // 4, np.uint32(0xFFFFE000 if element == "xf32" else 0xFFFFFFFF)
            return lambda rows: (rows.take(word) & kept).view(np.float32).astype(np.float64)
        case "i8":
            return lambda rows: rows.view(np.int8).take(byte).astype(np.float64)
    values = values_of(element)
    if width >= 8:
        index, code = byte // (width // 8), np.dtype(f"u{width // 8}")
        return lambda rows: values.take(rows.view(code).take(index))
    last_byte, ones = byte_at((slot * width + width - 1) // 8), (1 << width) - 1

    def unpack(rows: Array) -> Array:
        data = rows.view(np.uint8)
        window = data.take(last_byte).astype(np.uint16) << 8 | data.take(byte)
        return np.asarray(values.take(window >> shift & ones))

    return unpack


def _factor(statement: Statement, index: int, shape: Shape, element: str) -> Callable[[Wave], Array]:
    operand = statement.source(index, "va", shape.size * shape.depth * width_of(element) // (32 * LANES))
    rows = slice(operand.first, operand.first + operand.count)
    unpack = _remembering_unpacker(shape.size, shape.depth, element)
    if element == "f32" and flushes_sources(element, statement.mode):
        return lambda wave: unpack(flush(wave.views["f32"][rows]).tobytes())
    return lambda wave: unpack(wave.v[rows].tobytes())


@cache
def _scale_lanes(size: int, depth: int) -> Array:
    i, k = np.indices((size, depth))
    lanes: Array = i + size * (k // _SCALE_BLOCK)
    return lanes


def _scaled(read: Callable[[Wave], Array], scales: Operand, byte: int, shape: Shape) -> Callable[[Wave], Array]:
    lanes, values, where = _scale_lanes(shape.size, shape.depth), values_of("e8m0"), 4 * LANE + byte
    return lambda wave: read(wave) * values.take(wave.v[scales.first].view(np.uint8).take(where)).take(lanes)


def _accumulator(operand: Operand, kind: str) -> Callable[[Wave], Array]:
    """Reads C at [slot, lane]."""
    if operand.file == "c":
        check_scalar_sources([(operand, kind)], literal_allowed=False)
        return reader(operand, kind)
    rows = slice(operand.first, operand.first + operand.count)
    if kind == "f64":
        return lambda wave: wave.v[rows].T.copy().view(np.float64).T
    return lambda wave: wave.views[kind][rows].astype(np.float64)


@cache
def _result_order(size: int, kind: str) -> Array:
    row, column = result_layout(size, 32 * REGISTERS[kind])
    order: Array = row * size + column
    return order


def _decode(shape: Shape, statement: Statement, scaled: bool = False) -> Instruction:
    statement.require(shape.feature)
    statement.expect(6 if scaled else 4)
    kind = shape.result
    count = shape.size * shape.size // LANES * REGISTERS[kind]
    result = statement.result(0, "va", count)
    a, b = _factor(statement, 1, shape, shape.a), _factor(statement, 2, shape, shape.b)
    if scaled:
        low, high = statement.bits("op_sel", 2), statement.bits("op_sel_hi", 2)
        a = _scaled(a, statement.source(4, "v"), low[0] + 2 * high[0], shape)
        b = _scaled(b, statement.source(5, "v"), low[1] + 2 * high[1], shape)
    factors = statement.reads
    accumulator = statement.source(3, result.file + "c", count)
    if count > 4 and accumulator.registers & result.registers and accumulator.first != result.first:
        raise Objection("C must be the same registers as the result, or apart from it")
    c, order = _accumulator(accumulator, kind), _result_order(shape.size, kind)
    rows = slice(result.first, result.first + count)

    def run(wave: Wave) -> None:
        total = a(wave).dot(b(wave).T).take(order)
        total += c(wave)
        if kind == "f32":
            wave.views[kind][rows] = total
        elif kind == "i32":
            wave.v[rows] = total.astype(np.int64)
        else:
            wave.v[rows] = total.T.copy().view(np.uint32).T

    use = MatrixUse(shape.pipe, shape.passes, factors, accumulator.registers)
    return statement.finish(Unit.MATRIX, run, ignores_exec=True, matrix=use)


def _decode_mixed_formats(shape: Shape, scaled: bool, statement: Statement) -> Instruction:
    statement.split()
    a, b = (_FORMAT_CODES[statement.number(name, 0, len(_FORMAT_CODES) - 1)] for name in ("cbsz", "blgp"))
    passes = shape.passes * (2 if 8 in (width_of(a), width_of(b)) else 1)
    return _decode(replace(shape, a=a, b=b, passes=passes), statement, scaled)


def shapes(target: Target) -> dict[str, Shape]:
    """The instructions whose name gives their types."""
    table = {"v_mfma_f64_16x16x4_f64": Shape(16, 4, "f64", "f64", "f64", 8, Pipe.DGEMM)}
    bytes_wide = {"fp8": target.fp8, "bf8": target.bf8}
    for size in (16, 32):
        passes, groups = size // 4, LANES // size
        named = [
            ("f32", Shape(size, groups, "f32", "f32", "f32", 2 * passes, Pipe.SGEMM)),
            ("xf32", Shape(size, 2 * groups, "xf32", "xf32", "f32", passes, feature=Feature.XF32)),
        ]
        for rate, feature in ((1, None), (2, Feature.DOUBLE_RATE_MATRIX)):
            for element, slots, result in (("f16", 4, "f32"), ("bf16", 4, "f32"), ("i8", 8, "i32")):
                shape = Shape(size, rate * slots * groups, element, element, result, passes, feature=feature)
                named.append((element, shape))
        for a in bytes_wide:
            named += [
                (f"{a}_{b}", Shape(size, 8 * groups, bytes_wide[a], bytes_wide[b], "f32", passes)) for b in bytes_wide
            ]
        table |= {f"v_mfma_{shape.result}_{size}x{size}x{shape.depth}_{name}": shape for name, shape in named}
    return table


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {}
    for name, shape in shapes(target).items():
        table[name] = partial(_decode, shape)
        if shape.a in ("f64", "f32", "xf32", "f16", "bf16", "i8"):  # the assembler also takes the older spelling
            table["".join(name.rsplit("_", 1)) + ("_1k" if shape.a == "bf16" and not shape.feature else "")] = table[
                name
            ]
    for size, depth in ((16, 128), (32, 64)):
        shape = Shape(size, depth, "", "", "f32", size // 4, feature=Feature.SCALED_MATRIX)
        table[f"v_mfma_f32_{size}x{size}x{depth}_f8f6f4"] = partial(_decode_mixed_formats, shape, False)
        table[f"v_mfma_scale_f32_{size}x{size}x{depth}_f8f6f4"] = partial(_decode_mixed_formats, shape, True)
    return table
