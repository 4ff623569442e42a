"""From a line of code to an instruction, and from the kernel's lines to straight-line blocks."""

from dataclasses import dataclass, field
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
from tileroller.emulator.descriptor import Descriptor
from tileroller.emulator.execution import batched
from tileroller.emulator.hazards import History, check_hazards
from tileroller.emulator.instruction import Flow, Instruction, Mode, Objection, Step
from tileroller.emulator.registers import lowest, name_of
from tileroller.emulator.source import Source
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


@dataclass(frozen=True)
class Block:
    """Code that is left only after its last instruction."""

    steps: list[Step]
    batches: list[Step]  # the same, as it is run
    following: int
    checked: dict[History, History] = field(default_factory=dict)


class Code:
    def __init__(self, source: Source, descriptor: Descriptor) -> None:
        self.source = source
        self._mode = descriptor.mode
        self._steps: list[Step] = []
        self._blocks: dict[int, Block] = {}
        forbidden = ~descriptor.registers
        for line, text in source.code:
            try:
                instruction = decode(text, descriptor.mode)
                if beyond := instruction.touches & forbidden:
                    raise Objection(f"{name_of(lowest(beyond))} is beyond the descriptor's register counts")
                if instruction.label and instruction.label not in source.labels:
                    raise Objection(f"there is no label {instruction.label}")
            except Objection as objection:
                raise source.error(line, objection) from None
            self._steps.append((line, instruction))

    def enter(self, start: int, history: History) -> tuple[Block, History]:
        """The block at `start` and the history after it. Hazards are checked once for each way into a block."""
        block = self._blocks.get(start) or self._cut_block(start)
        after = block.checked.get(history)
        if after is None:
            after = block.checked[history] = check_hazards(history, block.steps, self._mode)
        return block, after

    def _cut_block(self, start: int) -> Block:
        for index in range(start, len(self._steps)):
            if self._steps[index][1].flow is not Flow.NEXT:
                steps = self._steps[start : index + 1]
                block = self._blocks[start] = Block(steps, batched(steps), index + 1)
                return block
        raise Objection("execution runs past the last instruction", self._steps[-1][0])
