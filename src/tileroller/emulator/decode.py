"""From a line of code to an instruction."""

from functools import cache, lru_cache

from tileroller.emulator import (
    caches,
    control,
    dual,
    global_access,
    lanes,
    lds_access,
    mfma,
    packed,
    scalar,
    tensor,
    vector,
    waits,
    wmma,
)
from tileroller.emulator.instruction import Instruction, Mode, Objection
from tileroller.emulator.spelling import respelled
from tileroller.emulator.statement import Decoder, Statement, split_mnemonic
from tileroller.emulator.targets import TARGETS, Target


@cache
def decoders(target: Target) -> dict[str, Decoder]:
    table = vector.decoders(target) | dual.decoders(target, decode)
    for group in (control, waits, caches, lanes, mfma, wmma, tensor):
        table |= group.decoders(target)
    for group in (scalar, packed, lds_access, global_access):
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
