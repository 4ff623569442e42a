"""What MFMA and WMMA share: where the elements of a product sit in registers, and the product itself."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tileroller.emulator.decoders.vector.operands import Reader, flushes_sources, reader, reading_through
from tileroller.emulator.hardware.floats import encode, flush, format_info, scale_values, values_of
from tileroller.emulator.hardware.registers import Array
from tileroller.emulator.hardware.targets import Family
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, MatrixUse, Pipe
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Operand, Statement, constant
from tileroller.emulator.wave import Wave

FORMAT_CODES = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")  # of the f8f6f4 instructions
SCALE_BLOCK = 32
_WIDTHS = {"f64": 64, "f32": 32, "i32": 32, "xf32": 32, "f16": 16, "bf16": 16, "e2m3": 6, "e3m2": 6, "e2m1": 4}
_NIBBLES = {"u4": np.arange(16.0), "i4": np.roll(np.arange(-8.0, 8), 8)}  # the value of each code


def width_of(element: str) -> int:
    return 4 if element in _NIBBLES else _WIDTHS.get(element, 8)


class Fragment(NamedTuple):
    """A matrix of `size` by `depth` elements in the registers of a wave.

    Index i, which is A's row or the column of B, C or D, picks a lane within a group of `size` lanes.
    The other index, k, is dealt to the groups in runs. If `lanes` is half of the wave, the other half repeats them.
    """

    element: str
    size: int
    depth: int
    lanes: int
    run: int

    @property
    def registers(self) -> int:
        return self.size * self.depth * width_of(self.element) // (32 * self.lanes)

    def places(self) -> tuple[Array, Array]:
        """The lane and the slot of element [i, k]. Slot s starts at bit s * width of the lane's registers."""
        i, k = np.indices((self.size, self.depth))
        turn, group = np.divmod(k // self.run, self.lanes // self.size)
        return i + self.size * group, self.run * turn + k % self.run


class Scales(NamedTuple):
    """The block scales of one factor."""

    element: str
    places: Array  # the byte that scales element [i, k], counted through a register's lanes and then the next one's
    registers: int = 1


@dataclass(frozen=True)
class Product:
    """D = A B + C."""

    a: Fragment
    b: Fragment
    d: Fragment
    pipe: Pipe
    passes: int
    flushes: bool = False  # takes denormals in A, B and C as zero and leaves none in D, in every mode
    half: int | None = None  # the half of each register that C and D take, where 16-bit elements are not packed

    @property
    def result_registers(self) -> int:
        return self.d.registers * (1 if self.half is None else 2)


@cache
def _remembering_unpacker(fragment: Fragment) -> Callable[[bytes], Array]:
    """A fragment usually feeds several instructions in a row."""
    unpack = _unpacker(fragment)
    return lru_cache(maxsize=64)(lambda registers: unpack(np.frombuffer(registers, np.uint32)))


def _unpacker(fragment: Fragment) -> Callable[[Array], Array]:
    """From a fragment's registers to its values at [i, k], as f64."""
    element, lanes, width = fragment.element, fragment.lanes, width_of(fragment.element)
    lane, slot = fragment.places()

    def byte_at(byte: Array) -> Array:
        index: Array = (byte // 4 * lanes + lane) * 4 + byte % 4
        return index

    byte, shift = byte_at(slot * width // 8), (slot * width % 8).astype(np.uint8)
    match element:
        case "f64":
            words = np.stack([byte // 4, byte // 4 + lanes], axis=-1)
            return lambda rows: rows.take(words).view(np.float64)[..., 0]
        case "f32" | "xf32":
            word, kept = byte // 4, np.uint32(0xFFFFE000 if element == "xf32" else 0xFFFFFFFF)
            return lambda rows: (rows.take(word) & kept).view(np.float32).astype(np.float64)
        case "i8" | "u8":
            return lambda rows: rows.view(f"{element[0]}1").take(byte).astype(np.float64)
    values = _NIBBLES[element] if element in _NIBBLES else values_of(element)
    if width >= 8:
        index, code = byte // (width // 8), np.dtype(f"u{width // 8}")
        return lambda rows: values.take(rows.view(code).take(index))
    last_byte, ones = byte_at((slot * width + width - 1) // 8), (1 << width) - 1

    def unpack(rows: Array) -> Array:
        data = rows.view(np.uint8)
        window = data.take(last_byte).astype(np.uint16) << 8 | data.take(byte)
        return np.asarray(values.take(window >> shift & ones))

    return unpack


def _repeated(wave: Wave, operand: Operand, lanes: int) -> Array:
    """The first `lanes` lanes of a factor that the rest of the wave must repeat."""
    registers = wave.v[operand.first : operand.first + operand.count]
    first, second = registers[:, :lanes], registers[:, lanes:]
    if first.tobytes() != second.tobytes():
        register, lane = np.argwhere(first != second)[0]
        raise Objection(
            f"lanes {lanes} to {2 * lanes - 1} of A and B must repeat lanes 0 to {lanes - 1}, "
            f"but v{operand.first + register} differs between lanes {lane} and {lane + lanes}"
        )
    return first


def _scale_reader(statement: Statement, index: int, scales: Scales) -> Reader:
    """Reads the scale of each element [i, k]."""
    first, values = statement.source(index, "v", scales.registers).first, scale_values(scales.element)
    rows, shape = slice(first, first + scales.registers), (scales.registers, statement.mode.target.lanes, 4)

    def read(wave: Wave) -> Array:
        codes = wave.v[rows].view(np.uint8).take(scales.places)
        try:
            return np.asarray(values.take(codes))
        except IndexError:  # AMD's emulator negates such a scale, while hipBLASLt's reference drops the sign
            register, lane, byte = np.unravel_index(scales.places[codes >= len(values)][0], shape)
            raise Objection(
                f"the E4M3 scale in byte {byte} of v{first + register} has its sign bit set in lane {lane}"
            ) from None

    return read


def _factor(statement: Statement, index: int, fragment: Fragment, scales: Scales | None) -> Reader:
    operand = statement.source(index, "va", fragment.registers)
    rows, unpack = slice(operand.first, operand.first + operand.count), _remembering_unpacker(fragment)
    if fragment.lanes < statement.mode.target.lanes:
        return lambda wave: unpack(_repeated(wave, operand, fragment.lanes).tobytes())
    if scales is not None:
        scale = _scale_reader(statement, index + 3, scales)
        return lambda wave: unpack(wave.v[rows].tobytes()) * scale(wave)
    if fragment.element == "f32" and flushes_sources("f32", statement.mode):
        return lambda wave: unpack(flush(wave.views["f32"][rows]).tobytes())
    return lambda wave: unpack(wave.v[rows].tobytes())


def _without_denormals(read: Reader, element: str) -> Reader:
    """For a reader of values that are already widened to f64."""
    least = float((np.finfo(np.float32) if element == "f32" else format_info(element)).smallest_normal)
    return reading_through(read, lambda values: np.where(np.abs(values) < least, 0.0, values))


def _accumulator(operand: Operand, kind: str, half: int | None) -> Reader:
    """Reads C at [slot, lane]."""
    if operand.file == "c":
        if kind == "bf16" and operand.value != 0:
            raise Objection("of the constants, only zero is emulated as a bf16 accumulator")
        kind = kind.replace("bf16", "f16")
        if constant(operand, kind).is_literal:
            raise Objection(f"C cannot be the literal {operand.text}")
        return reader(operand, kind)
    rows = slice(operand.first, operand.first + operand.count)
    if kind == "f64":
        return lambda wave: wave.v[rows].T.copy().view(np.float64).T
    if half is not None:
        return lambda wave: values_of(kind).take(wave.v[rows].view(np.uint16)[:, half::2])
    if width_of(kind) == 16:
        return lambda wave: values_of(kind).take(wave.v[rows].T.copy().view(np.uint16).T)
    return lambda wave: wave.views[kind][rows].astype(np.float64)


@cache
def _result_order(fragment: Fragment) -> Array:
    """The place in D, row by row, of each [slot, lane]."""
    lane, slot = fragment.places()
    column, row = np.indices(lane.shape)
    order = np.empty((lane.size // fragment.lanes, fragment.lanes), np.intp)
    order[slot, lane] = row * fragment.size + column
    return order


def multiply(statement: Statement, product: Product, scales: tuple[Scales, Scales] | None = None) -> Instruction:
    """Takes the operands D, A, B, C and, with `scales`, the scales of A and of B."""
    statement.expect(6 if scales else 4)
    kind, count, order = product.d.element, product.result_registers, _result_order(product.d)
    only_agprs = statement.mode.target.family is Family.CDNA1  # for C and D: no VGPRs, and no constant
    result = statement.result(0, "a" if only_agprs else statement.data_files, count)
    for_a, for_b = scales or (None, None)
    a, b = _factor(statement, 1, product.a, for_a), _factor(statement, 2, product.b, for_b)
    accumulator = statement.source(3, "a" if only_agprs else f"{result.file}c", count)
    if count > 4 and accumulator.registers & result.registers and accumulator.first != result.first:
        raise Objection("C must be the same registers as the result, or apart from it")
    c, rows = _accumulator(accumulator, kind, product.half), slice(result.first, result.first + count)
    if product.flushes:
        a, b = _without_denormals(a, product.a.element), _without_denormals(b, product.b.element)
        c = _without_denormals(c, kind)

    def run(wave: Wave) -> None:
        total = a(wave).dot(b(wave).T).take(order)
        total += c(wave)
        if kind == "f32":
            wave.views[kind][rows] = flush(total.astype(np.float32)) if product.flushes else total
        elif kind == "i32":
            wave.v[rows] = total.astype(np.int64)
        elif product.half is not None:
            wave.v[rows].view(np.uint16)[:, product.half :: 2] = encode(kind, total)
        else:
            wave.v[rows] = (total if kind == "f64" else encode(kind, total)).T.copy().view(np.uint32).T

    registers = [operand.registers for operand in statement.operands]
    of_scales = registers[4] | registers[5] if scales else 0
    use = MatrixUse(product.pipe, product.passes, registers[1] | registers[2], of_scales, accumulator.registers)
    return statement.finish(Unit.MATRIX, run, ignores_exec=True, matrix=use)
