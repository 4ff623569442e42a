"""One line of code taken apart into operands and modifiers, which a decoder then claims one by one."""

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from tileroller.emulator.hardware.registers import (
    DISCARDED,
    FIRST_AGPR,
    FIRST_SGPR,
    SCC_SET,
    SPECIAL,
    TTMP_SET,
    VCC,
    WORD,
    ZERO,
    scalars,
    signed,
    span,
)
from tileroller.emulator.hardware.targets import Feature
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction, Mode
from tileroller.emulator.objection import Objection
from tileroller.emulator.wave import Wave

_TOKEN = re.compile(r"(?:[^\s,\[]+|\[[^\]]*\]?)+")
_MODIFIER = re.compile(r"(\w+):(.+)")
_REGISTER = re.compile(r"([vas])(?:(\d+)|\[\s*(\d+)\s*(?::\s*(\d+)\s*)?\])")
_HALF = re.compile(r"(v\d+)\.([lh])")
_INTEGER = re.compile(r"-?(0x[0-9a-fA-F]+|0b[01]+|[1-9]\d*|0)")
_FLOAT = re.compile(r"-?\d+(\.\d*([eE][-+]?\d+)?|[eE][-+]?\d+)")
_SOURCE_MODIFIERS = {
    "negate": r"-([^-].*)|neg\((.+)\)",
    "absolute": r"\|(.+)\||abs\((.+)\)",
    "sign_extend": r"sext\((.+)\)",
}
_FLAGS = frozenset({"offen", "idxen", "lds", "gds", "sc0", "sc1", "nt", "glc", "slc", "dlc", "clamp", "scale_offset"})
_FLAGS |= {"row_mirror", "row_half_mirror"}
_LONGEST_OPERAND = 80
_FILE_NAMES = {"v": "VGPR", "a": "AGPR", "s": "SGPR", "c": "constant", "o": "`off`"}

_FLOAT_CODES = {16: "<e", 32: "<f", 64: "<d"}
_INLINE_INTEGERS = range(-16, 65)
_INLINE_FLOATS = (0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, 0.15915494309189532)  # the last is 1 / 2π


def _float_bits(value: float, bits: int) -> int:
    try:
        return int.from_bytes(struct.pack(_FLOAT_CODES[bits], value), "little")
    except OverflowError:
        raise Objection(f"{value} does not fit in {bits} bits") from None


_INLINE = {
    bits: frozenset(n % (1 << bits) for n in _INLINE_INTEGERS) | {_float_bits(x, bits) for x in _INLINE_FLOATS}
    for bits in _FLOAT_CODES
}


@dataclass(frozen=True, slots=True)
class Operand:
    text: str
    file: str  # a key of _FILE_NAMES
    first: int = 0  # a row of the wave's vector registers, or a place among its scalar ones
    count: int = 0
    registers: int = 0
    value: int | float = 0
    negate: bool = False
    absolute: bool = False
    sign_extend: bool = False
    half: int | None = None  # 0 for a VGPR written with .l, and 1 with .h

    @property
    def modified(self) -> bool:
        return self.negate or self.absolute or self.sign_extend


def integer(text: str) -> int:
    if len(text) > _LONGEST_OPERAND or not _INTEGER.fullmatch(text):
        raise Objection(f"`{text}` is not an integer")
    return int(text, 0)


@lru_cache(maxsize=16384)
def parse_operand(text: str) -> Operand:
    if len(text) > _LONGEST_OPERAND:
        raise Objection(f"an operand has at most {_LONGEST_OPERAND} characters")
    if found := _REGISTER.fullmatch(text):
        file, first = found[1], int(found[2] or found[3])
        count = int(found[4] or first) - first + 1
        if count < 1 or first + count > (VCC if file == "s" else FIRST_AGPR):
            raise Objection(f"there is no register {text}")
        first += FIRST_AGPR if file == "a" else 0
        return Operand(text, file, first, count, span(first + (FIRST_SGPR if file == "s" else 0), count))
    if found := _HALF.fullmatch(text):
        return replace(parse_operand(found[1]), text=text, half="lh".index(found[2]))
    if text in SPECIAL:
        return Operand(text, "s", *SPECIAL[text], scalars(*SPECIAL[text]))
    if text == "null":
        return Operand(text, "s", ZERO)
    if text == "off":
        return Operand(text, "o")
    if _INTEGER.fullmatch(text):
        return Operand(text, "c", value=int(text, 0))
    if _FLOAT.fullmatch(text):
        return Operand(text, "c", value=float(text))
    for modifier, pattern in _SOURCE_MODIFIERS.items():
        if found := re.fullmatch(pattern, text):
            inner = parse_operand(found[1] or found[2])
            if inner.negate or inner.sign_extend or (inner.absolute and modifier != "negate"):
                raise Objection(f"{text} nests its modifiers; only neg may stand around abs")
            return replace(inner, text=text, **{modifier: True})  # type: ignore[arg-type]
    raise Objection(f"`{text}` is no known operand or modifier")


class Constant(NamedTuple):
    bits: int  # what hardware feeds to the operand
    is_literal: bool  # it takes a dword after the instruction, as it is no inline constant


def constant(operand: Operand, kind: str) -> Constant:
    """A number as an operand of a kind such as "f32"."""
    width, value = max(int(kind[1:]), 16), operand.value
    narrow_integer = width == 16 and kind[0] != "f"  # these take no inline floats
    if isinstance(value, float):
        if narrow_integer:
            raise Objection(f"{operand.text} must be an integer")
        bits = _float_bits(value, width)
        literal = bits not in _INLINE[width]
        if literal and width == 64 and (kind != "f64" or bits & WORD):
            raise Objection(f"{operand.text} does not fit in a 32-bit literal")
        return Constant(bits, literal)
    if not -(1 << width - 1) <= value < 1 << width:
        raise Objection(f"{operand.text} does not fit in {width} bits")
    bits = value % (1 << width)
    inline = signed(bits, width) in _INLINE_INTEGERS if narrow_integer else bits in _INLINE[width]
    if inline or width < 64:
        return Constant(bits, not inline)
    # A literal has 32 bits. It is the high half of an f64, and is extended to other kinds by their signedness.
    if not (-(1 << 31) <= value < 1 << 31 if kind == "i64" else 0 <= value < 1 << 32):
        raise Objection(f"a 32-bit literal does not extend to {operand.text}")
    return Constant(bits << 32 if kind == "f64" else bits, True)


def whole_constant(operand: Operand, kind: str) -> int:
    """All 32 bits that a number feeds to an operand of which a field is selected."""
    bits = constant(operand, kind if kind[0] == "f" else "u32").bits
    # An inline integer is sign-extended even for an f16 operand. An inline f16 has zeros above it.
    return signed(bits, 16) & WORD if kind == "f16" and signed(bits, 16) in _INLINE_INTEGERS else bits


def split_mnemonic(text: str) -> tuple[str, str]:
    words = text.strip().split(None, 1)
    return "".join(words[:1]), "".join(words[1:])


class Statement:
    """Gathers the registers of the operands that a decoder claims. A modifier that it leaves is an objection."""

    def __init__(self, mnemonic: str, rest: str, mode: Mode) -> None:
        self.mnemonic = mnemonic
        self.rest = rest
        self.mode = mode
        self._parts: tuple[list[Operand], dict[str, str]] | None = None
        self.reads = 0
        self.writes = 0
        self.merges = 0  # results that take in their old value, which need not exist

    def _split(self) -> tuple[list[Operand], dict[str, str]]:
        """Done on demand, as branches, waits and hints have a syntax of their own and read `rest` instead."""
        operands: list[Operand] = []
        modifiers: dict[str, str] = {}
        for token in _TOKEN.findall(self.rest.replace(": ", ":")):
            if token in _FLAGS:
                name, value = token, ""
            elif found := _MODIFIER.fullmatch(token):
                name, value = found.groups()
            else:
                operands.append(parse_operand(token))
                if modifiers:
                    raise Objection(f"the operand {token} follows a modifier")
                continue
            if name in modifiers:
                raise Objection(f"the modifier {name} is given twice")
            modifiers[name] = value
        self._parts = operands, modifiers
        return self._parts

    @property
    def operands(self) -> list[Operand]:
        return (self._parts or self._split())[0]

    @property
    def modifiers(self) -> dict[str, str]:
        return (self._parts or self._split())[1]

    def expect(self, count: int) -> None:
        if len(self.operands) != count:
            raise Objection(f"{self.mnemonic} takes {count} operands, not {len(self.operands)}")

    def width(self, kind: str) -> int:
        """The registers that an operand of a kind such as "f32" takes. A mask has a bit for each lane."""
        return max((self.mode.target.lanes if kind == "mask" else int(kind[1:])) // 32, 1)

    @property
    def data_files(self) -> str:
        """The files that memory instructions load to and store from, and that matrix results can go to."""
        return "va" if self.mode.target.has(Feature.UNIFIED_REGISTERS) else "v"

    def operand(
        self, index: int, files: str, count: int, *, modified: bool = False, aligned: bool = True, half: bool = False
    ) -> Operand:
        operand, target = self.operands[index], self.mode.target
        if operand.half is not None and not (half and target.has(Feature.TRUE16)):
            raise Objection(f"{operand.text} cannot be half of a register here")
        if operand.text == "null" and target.generation == 9:
            raise Objection(f"{target.name} has no null")
        if operand.file not in files:
            raise Objection(f"{operand.text} must be one of: {', '.join(_FILE_NAMES[file] for file in files)}")
        if not modified and operand.modified:
            raise Objection(f"{operand.text} can take no modifier here")
        if operand.count and operand.count != count:
            raise Objection(f"{operand.text} must be {count} registers wide")
        if aligned and operand.count > 1:
            vector_alignment = 2 if target.has(Feature.ALIGNED_TUPLES) else 1
            scalar_alignment = 4 if count > 2 else 2
            alignment = scalar_alignment if operand.file == "s" else vector_alignment
            if operand.first % alignment:
                raise Objection(f"the register tuple {operand.text} must start at a multiple of {alignment}")
        return operand

    def source(self, index: int, files: str, count: int = 1, *, modified: bool = False, half: bool = False) -> Operand:
        operand = self.operand(index, files, count, modified=modified, half=half)
        self.reads |= operand.registers
        return operand

    def result(self, index: int, files: str, count: int = 1, *, aligned: bool = True, half: bool = False) -> Operand:
        operand = self.operand(index, files, count, aligned=aligned, half=half)
        saves_m0 = operand.text == "ttmp2" and self.mode.target.has(Feature.TRAP_BUG)  # in LLVM's stand-in for a trap
        if operand.registers & (TTMP_SET | SCC_SET) and not saves_m0:
            raise Objection(f"{operand.text} can only be read")
        self.writes |= operand.registers
        return replace(operand, first=DISCARDED) if operand.text == "null" else operand

    def immediate(self, index: int, low: int, high: int) -> int:
        value = self.operand(index, "c", 1).value
        if not isinstance(value, int) or not low <= value <= high:
            raise Objection(f"{value} must be an integer from {low} to {high}")
        return value

    def flag(self, name: str) -> bool:
        if self.modifiers.get(name):
            raise Objection(f"the modifier {name} takes no value")
        return self.modifiers.pop(name, None) is not None

    def number(self, name: str, low: int, high: int, default: int = 0) -> int:
        value = integer(self.modifiers.pop(name)) if name in self.modifiers else default
        if not low <= value <= high:
            raise Objection(f"{name}:{value} must be from {low} to {high}")
        return value

    def choice(self, name: str, choices: dict[str, Any], default: str) -> Any:
        value = self.modifiers.pop(name, default)
        if value not in choices:
            raise Objection(f"{name}:{value} must be one of {', '.join(choices)}")
        return choices[value]

    def bits(self, name: str, count: int, default: int = 0) -> list[int]:
        """A modifier such as op_sel:[0,1]. The assembler fills a short list with zeros."""
        if name not in self.modifiers:
            return [default] * count
        text = self.modifiers.pop(name).replace(" ", "")
        values = [int(bit) for bit in text[1:-1:2]] if re.fullmatch(r"\[[01](,[01]){0,3}\]", text) else None
        if values is None or any(values[count:]):
            raise Objection(f"{name}:{text} must be a list of {count} bits")
        return (values + [0] * count)[:count]

    def finish(
        self, unit: Unit, run: Callable[[Wave], object], *, run_requires: int = 0, run_defines: int = 0, **facts: Any
    ) -> Instruction:
        """For the registers in `run_requires` and `run_defines`, `run` itself says which lanes it reads or writes."""
        if self._parts and self.modifiers:
            raise Objection(f"{self.mnemonic} takes no modifier {next(iter(self.modifiers))} here")
        reads, writes = self.reads | self.merges, self.writes
        needs, defines = self.reads & ~run_requires, writes & ~run_defines
        return Instruction(unit, run, reads, writes, reads | writes, needs, defines, **facts)


Decoder = Callable[[Statement], Instruction]
