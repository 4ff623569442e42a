"""What sets v_mad_u64_u32 and v_mad_i64_i32 apart from the other lane-by-lane instructions."""

from collections.abc import Callable

from tileroller.emulator.hardware.registers import VECTOR_SET, span
from tileroller.emulator.hardware.targets import Feature, Target
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Operand
from tileroller.emulator.wave import Wave


def tracking_high_word(
    run: Callable[[Wave], None], results: list[Operand], sources: list[Operand], target: Target
) -> Callable[[Wave], None]:
    """LLVM uses these for a 32-bit multiply-add, and then leaves anything in the addend's high word.

    So that word need not hold a value. Where it has none, neither have the carry and the high word of the result.
    """
    (result, carry), (a, b, addend) = results, sources
    high = addend.first + 1 if addend.file == "v" else None
    needed = (a.registers | b.registers | addend.registers & -addend.registers) & VECTOR_SET
    has_bug = target.has(Feature.MAD_FORWARDING_BUG)
    if has_bug and result.registers & needed:
        raise Objection(f"hazard: on {target.name} the result of a 64-bit multiply-add cannot overlap its sources")
    spoils_high_word = has_bug and result.first == high

    def tracked(wave: Wave) -> None:
        wave.require(needed, wave.exec)
        sound = wave.all_lanes if high is None else 0 if spoils_high_word else wave.written_lanes(high)
        run(wave)
        wave.define(result.registers | carry.registers, wave.exec)
        if unsound := wave.exec & ~sound:
            wave.forget(span(result.first + 1, 1) | carry.registers, unsound)

    return tracked
