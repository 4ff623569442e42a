"""gfx950's conversions that widen a pair of fp8, bf8 or fp4 values and scale them."""

from functools import partial

import numpy as np

from tileroller.emulator.decoders.vector.operands import Field, check_long_encoding, field_reader, reader
from tileroller.emulator.hardware.floats import encode, format_info, values_of
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.hardware.units import Unit
from tileroller.emulator.instruction import Instruction
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave


def _widen(wide: str, narrow: str, statement: Statement) -> Instruction:
    """op_sel numbers the pair within its register. Of the scale, an f32, only the exponent counts."""
    statement.expect(3)
    first = statement.result(0, "v", 2 if wide == "f32" else 1).first
    data, scale = statement.source(1, "vsc"), statement.source(2, "vsc")
    check_long_encoding([(data, "u32"), (scale, "f32")], statement.mode)
    bits = format_info(narrow).bits
    pair = sum(bit << n for n, bit in enumerate(statement.bits("op_sel", 1 if bits == 8 else 2)))
    readers = [field_reader(data, "u32", Field((2 * pair + n) * bits, bits)) for n in range(2)]
    read_scale = reader(scale, "u32")

    def run(wave: Wave) -> None:
        factor = values_of("e8m0")[read_scale(wave) >> 23 & 0xFF]
        values = values_of(narrow)[np.array([read(wave) for read in readers])] * factor
        rows = values.astype(np.float32) if wide == "f32" else encode(wide, values.T.copy()).view(np.uint32).T
        wave.write(first, rows.view(np.uint32))

    return statement.finish(Unit.VALU, run)


def decoders(target: Target) -> dict[str, Decoder]:
    if not target.has(Feature.SCALED_CONVERSIONS):
        return {}
    return {
        f"v_cvt_scalef32_pk_{wide}_{alias}": partial(_widen, wide, narrow)
        for wide in ("f32", "f16", "bf16")
        for alias, narrow in (("fp8", target.fp8), ("bf8", target.bf8), ("fp4", "e2m1"))
    }
