"""The instructions that reach global memory: scalar loads, global_ and buffer_."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from tileroller.emulator.decoders.access.addressing import Locator, buffer_locator, global_locator
from tileroller.emulator.decoders.access.caches import atomic_policy, load_path, store_is_coherent
from tileroller.emulator.decoders.access.transfer import Transfer
from tileroller.emulator.hardware.registers import EXEC_SET, LANE, M0, M0_SET, Array, signed, span
from tileroller.emulator.hardware.targets import Family, Feature, Target
from tileroller.emulator.hardware.units import Counter, Unit
from tileroller.emulator.instruction import Flow, Instruction, Trait
from tileroller.emulator.memory.visibility import Finish, Path
from tileroller.emulator.objection import Objection
from tileroller.emulator.text.statement import Decoder, Statement
from tileroller.emulator.wave import Wave

_DWORDS = {"dword": Transfer(4), **{f"dwordx{n}": Transfer(4 * n) for n in (2, 3, 4)}}
_LOADS = _DWORDS | {
    "ubyte": Transfer(1),
    "sbyte": Transfer(1, signed=True),
    "ushort": Transfer(2),
    "sshort": Transfer(2, signed=True),
    **{
        f"{name}_{form}": Transfer(size, name == "sbyte", half)
        for name, size in (("ubyte", 1), ("sbyte", 1), ("short", 2))
        for half, form in enumerate(("d16", "d16_hi"))
    },
}
_STORES = _DWORDS | {
    "byte": Transfer(1),
    "short": Transfer(2),
    "byte_d16_hi": Transfer(1, half=1),
    "short_d16_hi": Transfer(2, half=1),
}
# From the data registers, then the old value, to the new value.
_ATOMICS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": lambda data, old: old - data,
    "inc": lambda limit, old: 0 if old >= limit else old + 1,
    "dec": lambda limit, old: limit if old == 0 or old > limit else old - 1,
    "swap": lambda data, old: data,
    "cmpswap": lambda data, expected, old: data if old == expected else old,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "umin": min,
    "umax": max,
    "smin": lambda data, old: min(signed(data, 32), signed(old, 32)),
    "smax": lambda data, old: max(signed(data, 32), signed(old, 32)),
}


def _scalar_load(count: int, statement: Statement) -> Instruction:
    statement.expect(3)
    result, base = statement.result(0, "s", count), statement.source(1, "s", 2).first
    if result.registers & (M0_SET | EXEC_SET):
        raise Objection(f"a scalar load cannot write {result.text}")
    index, limit = statement.source(2, "sc"), 1 << (23 if statement.mode.target.generation == 12 else 20)
    from_register = index.file == "s"
    offset = (
        statement.number("offset", -limit, limit - 1) if from_register else statement.immediate(2, -limit, limit - 1)
    )

    def run(wave: Wave) -> None:
        address = wave.pair(base) + offset + (wave.s[index.first] if from_register else 0)
        if (dwords := wave.port.memory.read_constant(address, count)) is None:
            data, _ = wave.port.load(np.array([signed(address % 2**64, 64)]), 4 * count, Path.SCALAR)
            dwords = data.view(np.uint32)[0].tolist()
        wave.s[result.first : result.first + count] = dwords
        wave.issue(Counter.SCALAR, result.registers)

    return statement.finish(Unit.SMEM, run, counter=Counter.SCALAR)


def _expect_operands(statement: Statement, buffer: bool, *, result: bool, data: bool) -> tuple[int, int]:
    """The indices of the data and of the vector address. A result always comes first.

    global_: result, vector address, data, scalar address
    buffer_: result or data (an atomic's are one operand), vector address, descriptor, scalar offset
    """
    if buffer:
        address_at = int(result or data)
        statement.expect(address_at + 3)
        return 0, address_at
    address_at = int(result)
    statement.expect(address_at + data + 2)
    return address_at + 1, address_at


def _locator(statement: Statement, buffer: bool, address_at: int, size: int) -> tuple[Locator, int]:
    """Also returns the instruction's offset."""
    limit = {9: 4096, 10: 4096 if buffer else 2048, 11: 4096, 12: 1 << 23}[statement.mode.target.generation]
    offset = statement.number("offset", 0 if buffer else -limit, limit - 1)
    if buffer:
        return buffer_locator(statement, address_at, size, offset), offset
    return global_locator(statement, address_at, len(statement.operands) - 1, size, offset), offset


def _fetch(wave: Wave, locate: Locator, path: Path) -> tuple[Array, Finish | None]:
    pieces = locate(wave)
    data, finish = wave.port.load(pieces.addresses, pieces.size, path)
    return pieces.spread(data), finish


def _load(buffer: bool, transfer: Transfer, statement: Statement) -> Instruction:
    target = statement.mode.target
    # CDNA3 has global_load_lds_* in place of the flag.
    has_lds_flag = target.generation < 11 and (buffer or target.family is not Family.CDNA3)
    if has_lds_flag and statement.flag("lds"):
        return _load_to_lds(buffer, transfer, statement)
    _, address_at = _expect_operands(statement, buffer, result=True, data=False)
    result = statement.result(0, statement.data_files, transfer.registers)
    locate, _ = _locator(statement, buffer, address_at, transfer.size)
    path, ecc = load_path(statement), statement.mode.ecc

    def run(wave: Wave) -> None:
        data, finish = _fetch(wave, locate, path)
        transfer.load(wave, result.first, data, ecc)
        wave.issue(Counter.LOAD, result.registers, finish)

    flow = Flow.YIELD if path is Path.COHERENT else Flow.NEXT
    return statement.finish(Unit.VMEM, run, flow=flow, counter=Counter.LOAD, uses_descriptor=buffer)


def _load_to_lds(buffer: bool, transfer: Transfer, statement: Statement) -> Instruction:
    if transfer.size == 8 or transfer.half is not None:
        raise Objection(f"{statement.mnemonic} cannot load into LDS")
    target = statement.mode.target
    if transfer.size > 4 and not target.has(Feature.WIDE_DIRECT_LOADS):
        raise Objection(f"{target.name} has no loads into LDS of more than a dword")
    _, address_at = _expect_operands(statement, buffer, result=False, data=False)
    statement.reads |= M0_SET
    locate, offset = _locator(statement, buffer, address_at, transfer.size)
    path = load_path(statement)
    pitch = 16 if transfer.size > 4 else 4  # so narrow data is widened, and 12 bytes leave a hole
    places = (LANE[: target.lanes] * pitch).astype(np.uint32)

    def run(wave: Wave) -> None:
        data, _ = _fetch(wave, locate, path)
        if transfer.size < 4:
            data = transfer.to_registers(data).reshape(-1, 1).view(np.uint8)
        wave.lds.issue(wave, 0, Counter.LOAD)
        wave.lds.write(wave, places, wave.s[M0] + offset, data, direct=True)

    return statement.finish(Unit.VMEM, run, trait=Trait.DIRECT_LOAD, counter=Counter.LOAD, stores=True)


def _store(buffer: bool, transfer: Transfer, statement: Statement) -> Instruction:
    data_at, address_at = _expect_operands(statement, buffer, result=False, data=True)
    data = statement.source(data_at, statement.data_files, transfer.registers)
    locate, _ = _locator(statement, buffer, address_at, transfer.size)
    coherent = store_is_coherent(statement)

    def run(wave: Wave) -> None:
        pieces = locate(wave)
        stored = pieces.select(transfer.from_registers(wave.v, data.first))
        wave.issue(Counter.STORE, 0, wave.port.store(pieces.addresses, stored, wave.line, coherent=coherent))

    return statement.finish(
        Unit.VMEM,
        run,
        flow=Flow.YIELD if coherent else Flow.NEXT,
        wide_store_data=data.registers if transfer.size > 8 else 0,
        counter=Counter.STORE,
        stores=True,
        uses_descriptor=buffer,
    )


def _atomic(buffer: bool, name: str, statement: Statement) -> Instruction:
    returns, coherent = atomic_policy(statement)
    counter = Counter.LOAD if returns else Counter.STORE
    data_at, address_at = _expect_operands(statement, buffer, result=returns, data=True)
    data = statement.source(data_at, statement.data_files, 2 if name == "cmpswap" else 1)
    locate, _ = _locator(statement, buffer, address_at, 4)
    result = statement.result(0, data.file).first if returns and not buffer else data.first
    written = statement.writes = span(result, 1) if returns else 0  # one register, even where the data has two

    def run(wave: Wave) -> None:
        pieces = locate(wave)
        lanes = LANE[: wave.lanes] if pieces.chosen is None else np.flatnonzero(pieces.chosen)
        old, finishes = np.zeros((1, wave.lanes), np.uint32), []
        for lane, address in zip(lanes.tolist(), pieces.addresses.tolist(), strict=True):
            update = partial(_ATOMICS[name], *wave.v[data.first : data.first + data.count, lane].tolist())
            old[0, lane], finish = wave.port.atomic(address, update, wave.line, returns=returns, coherent=coherent)
            finishes.append(finish)
        if returns:
            wave.write(result, old)
        wave.issue(counter, written, lambda: [finish() for finish in finishes])

    return statement.finish(
        Unit.VMEM, run, flow=Flow.YIELD, trait=Trait.ATOMIC, counter=counter, stores=True, uses_descriptor=buffer
    )


def decoders(target: Target) -> dict[str, Decoder]:
    table: dict[str, Decoder] = {
        "s_load_dword": partial(_scalar_load, 1),
        **{f"s_load_dwordx{count}": partial(_scalar_load, count) for count in (2, 4, 8, 16)},
    }
    if target.generation == 12:
        table["s_load_b96"] = partial(_scalar_load, 3)
    if target.family is Family.CDNA3:
        sizes = (1, 2, 4, 12, 16) if target.has(Feature.WIDE_DIRECT_LOADS) else (1, 2, 4)
        for name, load in _LOADS.items():
            if load.size in sizes and load.half is None:
                table[f"global_load_lds_{name}"] = partial(_load_to_lds, False, load)
    for prefix, buffer in (("global", False), ("buffer", True)):
        table |= {f"{prefix}_load_{name}": partial(_load, buffer, transfer) for name, transfer in _LOADS.items()}
        table |= {f"{prefix}_store_{name}": partial(_store, buffer, transfer) for name, transfer in _STORES.items()}
        table |= {f"{prefix}_atomic_{name}": partial(_atomic, buffer, name) for name in _ATOMICS}
    return table
