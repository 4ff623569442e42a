"""A row of the vector ALU's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tileroller.emulator.hardware.targets import Feature
from tileroller.emulator.instruction import Trait


@dataclass(frozen=True)
class Operation:
    """`signature` gives the kinds of results and sources, as in "u32 mask = u32 u32". A mask has one bit a lane."""

    signature: str
    compute: Callable[..., Any]
    short: bool = False  # has a 32-bit encoding, and so an SDWA one unless an operand has 64 bits
    saturating: Callable[..., Any] | None = None  # what an integer operation computes under clamp
    accumulates: bool = False  # the result register is also the last source
    literal_at: int | None = None  # the source that is always a literal
    selects_halves: bool = False  # takes op_sel, and a narrow result keeps the rest of its register
    exact_bits: bool = False  # ignores the denormal mode
    flushes: bool = False  # flushes denormals in every mode
    wide_addend: bool = False  # a 64-bit multiply-add, whose low word does not depend on the addend's high one
    only_integer_constants: bool = False  # it is not established which bits an inline float feeds to it
    narrow_bus: bool = False  # reads one scalar even where others read two
    takes_dpp: bool = False
    writes_exec: bool = False
    trait: Trait = Trait.NONE
    feature: Feature | None = None

    @cached_property
    def results(self) -> list[str]:
        return self.signature.split("=")[0].split()

    @cached_property
    def sources(self) -> list[str]:
        return self.signature.split("=")[1].split()

    @cached_property
    def kinds(self) -> list[str]:
        return self.results + self.sources


def same_kind(kind: str, sources: int) -> str:
    """The signature of an operation whose result and sources are all of one kind."""
    return f"{kind} =" + f" {kind}" * sources
