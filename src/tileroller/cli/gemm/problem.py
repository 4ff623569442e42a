"""The product that the settings describe, as the arguments of `matmul`'s kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from math import frexp
from typing import Any

from tileroller.api.kernel import CompiledKernel
from tileroller.cli.gemm.settings import Settings
from tileroller.cli.gemm.translation import ELEMENT_TYPES, Note, Unsupported, accumulation
from tileroller.errors import Error
from tileroller.library.matmul import gemm
from tileroller.library.quantized import Quantized
from tileroller.library.quantized_layouts import CHECKPOINT, PRESWIZZLED, SCALE_TILES, scale_order
from tileroller.numerics import mx
from tileroller.numerics.formats import spelled
from tileroller.numerics.rounding import converted
from tileroller.numerics.types import DType, e4m3, e4m3fnuz, e5m2, e5m2fnuz, e5m3, e8m0, f64, u8
from tileroller.program.indexing import stored_shape
from tileroller.program.tensor import Tensor
from tileroller.runtime.device import FrameworkArray
from tileroller.schedule import Schedule
from tileroller.targets import Target

_FNUZ = {e4m3: e4m3fnuz, e5m2: e5m2fnuz}
_SCALE_TYPES = {"None": e8m0, "E8M0": e8m0, "E4M3": e4m3, "E5M3": e5m3}
_LAYOUTS = {"None": CHECKPOINT, "PreSwizzleScale": SCALE_TILES, "PreSwizzleScaleGFX950": PRESWIZZLED}


@dataclass(frozen=True)
class Matrix:
    """A, B, C or D. A column-major one is the transpose of the row-major array that is stored."""

    name: str
    shape: tuple[int, int]
    dtype: DType
    is_row_major: bool
    scaling: str = "None"
    layout: str = CHECKPOINT
    scale_type: DType = e8m0
    block: int = mx.BLOCK

    @property
    def stored_shape(self) -> tuple[int, int]:
        return self.shape if self.is_row_major else self.shape[::-1]

    @property
    def is_quantized(self) -> bool:
        return self.dtype.bits < 8 or self.scaling != "None"

    @property
    def block_axis(self) -> int:
        """Of what is stored: the one along K."""
        return -1 if self.is_row_major == (self.name == "A") or self.scaling != "Separate" else -2

    @property
    def scale_shape(self) -> tuple[int, ...]:
        """As stored, before any shuffle."""
        rows, columns = self.stored_shape
        blocks = (rows, columns // self.block) if self.block_axis == -1 else (rows // self.block, columns)
        return blocks if self.scaling == "Separate" else ()

    def argument(self, data: FrameworkArray, scales: FrameworkArray | None = None) -> FrameworkArray:
        """From the arrays that are stored, of any kind."""
        if self.is_quantized:
            format = spelled(self.dtype, self.scale_type, self.block)
            data = Quantized(data, scales, format, axis=self.block_axis, layout=self.layout)
        return data if self.is_row_major else data.T

    def stand_in(self) -> Any:
        rows, columns = self.stored_shape
        if not self.is_quantized:
            return self.argument(Tensor((rows, columns), self.dtype))
        shape = stored_shape(scale_order(self.layout, 1), self.scale_shape)
        scales = None if self.scaling == "None" else Tensor(shape, u8)
        return self.argument(Tensor((rows, columns * self.dtype.bits // 8), u8), scales)


@dataclass(frozen=True)
class GemmProblem:
    settings: Settings
    target: Target

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.settings["M"], self.settings["N"], self.settings["K"]

    @property
    def factors(self) -> tuple[float, float]:
        return self.settings["alpha"], self.settings["beta"]

    def matrix(self, name: str) -> Matrix:
        (m, n, k), settings = self.sizes, self.settings
        dtype, scaling = ELEMENT_TYPES[settings[f"type_{name}"]], settings[f"scale_{name}"] if name in "AB" else "None"
        if _FNUZ.get(dtype) in self.target.paired_conversions and scaling == "None":
            dtype = _FNUZ[dtype]
        if name in "CD":
            return Matrix(name, (m, n), dtype, is_row_major=False)
        layout = _LAYOUTS[settings["scaleSkipPermlane"]] if scaling == "Separate" else CHECKPOINT
        shape = (m, k) if name == "A" else (k, n)
        scale_type = _SCALE_TYPES[settings[f"scaleType_{name}"]] if scaling != "None" else e8m0
        block = settings["scaleBlockSize"] if scaling == "Separate" and settings["scaleBlockSize"] > 0 else mx.BLOCK
        return Matrix(name, shape, dtype, settings[f"trans_{name}"] == "T", scaling, layout, scale_type, block)

    def scale_value(self, name: str) -> float:
        """As its type keeps it. E8M0 keeps only the exponent."""
        value, dtype = self.settings[f"scaleValue_{name}"], self.matrix(name).scale_type
        return 2.0 ** (frexp(value)[1] - 1) if dtype is e8m0 else float(converted(converted(value, dtype), f64))

    def compile(self, schedule: Schedule) -> CompiledKernel:
        def compiled(*arguments: Any, out: Any) -> CompiledKernel:
            return gemm.compile(*arguments, out=out, target=self.target.name, schedule=schedule)

        kernel: CompiledKernel = self.call(compiled, *(self.matrix(name).stand_in() for name in "ABCD"))
        return kernel

    def call(
        self, kernel: Callable[..., Any], a: FrameworkArray, b: FrameworkArray, c: FrameworkArray, d: FrameworkArray
    ) -> FrameworkArray:
        return kernel(a, b, c, *self.factors, None, out=d)

    def check(self, note: Note) -> None:
        """`note` hears of each setting that has no effect."""
        block, has_blocks = self.settings["scaleBlockSize"], "Separate" in (self.settings[f"scale_{x}"] for x in "AB")
        if has_blocks and block > 0 and block not in (16, 32):
            raise Unsupported(f"scaleBlockSize is {block}; only blocks of 16 and 32 are supported")
        for name in "AB":
            self._check_scales(self.matrix(name), note)
            self._check_sizes(self.matrix(name))
        self._check_instruction()
        if not has_blocks and (block > 0 or not self.settings.is_default("scaleSkipPermlane")):
            note(f"{'scaleBlockSize' if block > 0 else 'scaleSkipPermlane'} has no meaning without Separate scales")

    def _check_instruction(self) -> None:
        """Narrow or mixed operands may be widened for another type's instruction."""
        (m, n, k), types = (self.settings[f"wave_{axis}"] for axis in "mnk"), tuple(self.matrix(x).dtype for x in "AB")
        opt_in = accumulation(self.settings, self.target)
        rows = [row for row in self.target.instructions if row.opt_in == opt_in]
        own = [row for row in rows if row.inputs == types and types[0].bits > 8]
        if m and n and k and not any(row.shape in ((m, n, k), (n, m, k)) for row in own or rows):
            raise Unsupported(
                f"{self.target} has no matrix instruction of {m}x{n}x{k} for these types; "
                "leave wave_m, wave_n and wave_k out"
            )

    def _check_scales(self, matrix: Matrix, note: Note) -> None:
        name, settings = matrix.name, self.settings
        value, scale_type = settings[f"scaleValue_{name}"], settings[f"scaleType_{name}"]
        if matrix.scaling != "SingleScale":
            if value != 1:
                note(f"scaleValue_{name} has no meaning without scale_{name}=SingleScale")
        elif value < 2.0**-127:
            raise Error(f"scaleValue_{name} is {value}; use a power of two from 2^-127 to 2^127")
        elif value != (kept := self.scale_value(name)):
            rule = "is a power of two" if matrix.scale_type is e8m0 else "has three bits of mantissa"
            note(f"scaleValue_{name} becomes {kept}: an {matrix.scale_type.name.upper()} scale {rule}")
        if matrix.scaling == "None":
            if scale_type != "None":
                note(f"scaleType_{name} has no meaning without scale_{name}")
        elif matrix.dtype.bits > 8:
            raise Error(f"scale_{name} needs a type of 8 bits or fewer, and type_{name} is {settings[f'type_{name}']}")
        elif matrix.layout != CHECKPOINT and (matrix.scale_type, matrix.block) != (e8m0, mx.BLOCK):
            raise Unsupported(f"scaleSkipPermlane needs E8M0 scales for blocks of {mx.BLOCK}")
        elif matrix.layout != CHECKPOINT and matrix.block_axis != -1:
            raise Error("scaleSkipPermlane needs trans_A=T and trans_B=N")

    def _check_sizes(self, matrix: Matrix) -> None:
        stored = ("MK" if matrix.name == "A" else "KN")[:: 1 if matrix.is_row_major else -1]
        for axis in dict.fromkeys((stored[-1], stored[matrix.block_axis])) if matrix.is_quantized else ():
            if (size := self.settings[axis]) % mx.BLOCK:
                raise Error(f"{axis} is {size}; with {matrix.name} packed or scaled, use a multiple of {mx.BLOCK}")
