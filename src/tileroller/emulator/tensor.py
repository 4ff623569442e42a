"""gfx1250's tensor data mover, for tiles of one or two dimensions."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tileroller.emulator.instruction import Counter, Instruction, Objection, Unit
from tileroller.emulator.lds import Pattern, tile_pattern
from tileroller.emulator.statement import Decoder, Statement
from tileroller.emulator.targets import Family, Target
from tileroller.emulator.visibility import Path
from tileroller.emulator.wave import Wave

_MOST_IN_FLIGHT = 11


class Tile(NamedTuple):
    """Sizes are in elements, but for the padding, which is in bytes."""

    element_bytes: int
    columns: int
    rows: int
    pad_every: int
    pad: int


def _field(group: int, low: int, width: int) -> int:
    return group >> low & (1 << width) - 1


def _group(wave: Wave, first: int, count: int) -> int:
    return sum(word << 32 * n for n, word in enumerate(wave.s[first : first + count]))


def _refuse_other_modes(places: int, shape: int) -> None:
    if _field(places, 126, 2) != 2 or _field(places, 0, 2) != 1:
        raise Objection("the tensor descriptor must have a count of 1 and a type of 2")
    modes = {
        "gathering": _field(places, 30, 2),
        "multicast": _field(shape, 0, 16),
        "a barrier": _field(shape, 18, 1),
        "iteration": _field(shape, 19, 1),
        "a third dimension": _field(shape, 144, 16),
    }
    for name, wanted in modes.items():
        if wanted:
            raise Objection(f"the tensor descriptor asks for {name}, which is not emulated")


@lru_cache(maxsize=64)
def _placement(tile: Tile, lds_bytes: int) -> Pattern:
    if not 0 < tile.rows * tile.columns * tile.element_bytes <= lds_bytes:
        raise Objection(f"a tile of {tile.rows} by {tile.columns} elements is empty or larger than LDS")
    offsets = np.arange(tile.rows * tile.columns) * tile.element_bytes
    return tile_pattern(offsets + offsets // tile.pad_every * tile.pad, tile.element_bytes)


def _load(statement: Statement) -> Instruction:
    statement.expect(2)
    first, second = statement.source(0, "s", 4), statement.source(1, "s", 8)
    if not first.count or not second.count:
        raise Objection("a tensor descriptor cannot be null")
    lds_bytes = statement.mode.target.lds_bytes

    def run(wave: Wave) -> None:
        places, shape = _group(wave, first.first, 4), _group(wave, second.first, 8)
        _refuse_other_modes(places, shape)
        if len(wave.in_flight[Counter.TENSOR]) == _MOST_IN_FLIGHT:
            raise Objection(f"more than {_MOST_IN_FLIGHT} tensor loads are in flight; that takes s_wait_tensorcnt")
        size, rows = 1 << _field(shape, 16, 2), _field(shape, 128, 16)
        pad = 4 * (_field(shape, 25, 7) + 1) * _field(shape, 20, 1)
        tile = Tile(size, _field(shape, 112, 16), max(rows, 1), 8 << _field(shape, 22, 3), pad)
        pattern = _placement(tile, lds_bytes)

        width = min(tile.columns, _field(shape, 48, 32))
        height = min(rows, _field(shape, 80, 32)) if rows else 1  # a tile without rows has one dimension
        elements = np.arange(height)[:, None] * _field(shape, 160, 48) + np.arange(width)
        inside, _ = wave.port.load(_field(places, 64, 57) + size * elements.ravel(), size, Path.VECTOR)
        data = np.zeros((tile.rows, tile.columns, size), np.uint8)
        data[:height, :width] = inside.reshape(height, width, size)
        wave.lds.issue(wave, 0, Counter.TENSOR)
        wave.lds.write_tile(wave, pattern, _field(places, 32, 32), data.reshape(-1, size))

    return statement.finish(Unit.VMEM, run, counter=Counter.TENSOR)


def decoders(target: Target) -> dict[str, Decoder]:
    return {"tensor_load_to_lds": _load} if target.family is Family.CDNA5 else {}
