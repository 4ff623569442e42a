"""From a line of code to an instruction."""

from functools import cache, lru_cache

from tileroller.emulator.decoders import control, scalar, scalar_floats, waits
from tileroller.emulator.decoders.access import caches, global_access, lds_access, swizzle, tensor
from tileroller.emulator.decoders.matrix import mfma, wmma
from tileroller.emulator.decoders.spelling import respelled
from tileroller.emulator.decoders.vector import dual, lanes, lanewise, packed, permlane, scaled
from tileroller.emulator.hardware.targets import TARGETS, Target
from tileroller.emulator.instruction import Instruction, Mode
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement, split_mnemonic


@cache
def decoders(target: Target) -> dict[str, Decoder]:
    table = lanewise.decoders(target) | dual.decoders(target, decode)
    for group in (control, waits, caches, lanes, permlane, scaled, swizzle, mfma, wmma, tensor):
        table |= group.decoders(target)
    for group in (scalar, scalar_floats, packed, lds_access, global_access):
        table |= respelled(group.decoders(target), target)
    return table


@lru_cache(maxsize=1 << 15)  # lines repeat within a kernel and between kernels
def decode(text: str, mode: Mode) -> Instruction:
    mnemonic, rest = split_mnemonic(text)
    mnemonic = mnemonic.lower()
    decoder = decoders(mode.target).get(mnemonic)
    if decoder is None:
        elsewhere = any(mnemonic in decoders(target) for target in TARGETS.values())
        raise Objection(f"{mode.target.name} has no {mnemonic}" if elsewhere else f"unknown opcode {mnemonic}")
    return decoder(Statement(mnemonic, rest, mode))
