"""The driver, the limits of a workgroup, and what workgroups and launches see of each other."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from tileroller.api.kernel import kernel
from tileroller.cli.check.case import Case, Check, HostOrTraced, Random, exact, integers, product_case
from tileroller.errors import Unfit
from tileroller.numerics.types import f16, f32, i8
from tileroller.schedule import Schedule
from tileroller.targets import Target

_ROOM = "a workgroup fits at the limits"
_VISIBLE = "workgroups see each other's partial sums"
_ROUNDS = 8
_TILES = (384, 192), (256, 192), (192, 192), (128, 192), (128, 96)


def first_checks() -> Iterator[Check]:
    yield Check("code loads, and its arguments arrive", "arrays, a float and an integer", _arguments)


def checks(target: Target, *, on_gpu: bool) -> Iterator[Check]:
    waves = target.max_threads // target.wave_size
    yield Check(_ROOM, f"{target.max_threads} threads", partial(_many_waves, waves, target.max_threads))
    yield Check(_ROOM, "the largest tile that 12 waves have the registers for", partial(_full_registers, target))
    yield Check("a grid may be large", "over 2¹⁷ workgroups", _large_grid, needs_gpu=True)
    if target.chiplets > 1:
        schedule = Schedule(tile=(32, 32, 32), xcc=target.chiplets)
        yield Check("workgroups are renumbered for chiplets", "35 tiles", partial(_product, (160, 224, 32), schedule))

    # A race needs many workgroups to show on a GPU. The emulator objects to a missing release with a few.
    sizes, workgroups = ((840, 840, 4096), None) if on_gpu else ((136, 72, 320), 5)
    for mode in ("standard", "two_tile", "split"):
        schedule = Schedule(tile=(64, 64, 64), stream_k=mode, workgroups=workgroups)
        yield Check(_VISIBLE, f"Stream-K, {mode}", partial(_product, sizes, schedule), _ROUNDS)
    one_tile = partial(_product, (64, 64, 16 * sizes[2] if on_gpu else 640), schedule)
    yield Check(_VISIBLE, "all on one tile", one_tile, _ROUNDS)
    centred = partial(_centred, 2048 if on_gpu else 64)
    yield Check("a launch sees what the one before has written", "a temporary", centred, _ROUNDS)
    for name, case in (("Stream-K's counters", one_tile), ("several launches", centred)):
        yield Check("launches can be captured in a graph", name, case, needs_gpu=True, is_captured=True)


def _arguments(random: Random) -> Case:
    x, y = (integers(random, (1024,), f32) for _ in range(2))

    def formula(x: HostOrTraced, factor: HostOrTraced, y: HostOrTraced, shift: HostOrTraced) -> HostOrTraced:
        return x * factor + y + shift

    return Case(formula, (x, 0.5, y, -7), formula(x, 0.5, y, -7))


def _many_waves(waves: int, threads: int, random: Random) -> Case:
    x = integers(random, (3, 4 * threads), f32)
    schedule = Schedule(tile=(1, 4 * threads), waves=(1, waves))
    return Case(lambda x: x - x.sum(axis=-1, keepdims=True), (x,), x - x.sum(axis=-1, keepdims=True), schedule)


def _product(sizes: tuple[int, int, int], schedule: Schedule, random: Random) -> Case:
    a, b = (integers(random, (rows, sizes[2]), f16) for rows in sizes[:2])
    return product_case(a, b, schedule)


def _full_registers(target: Target, random: Random) -> Case:
    """A GPU refuses it if its register file is smaller, or its granule coarser, than the compiler believes."""
    lanes = max(row.lanes for row in target.instructions)
    waves = (4, 3) if lanes == target.wave_size else (384 // lanes, 1)
    *larger, last = (_product((m, n, 64), Schedule(tile=(m, n, 32), waves=waves), random) for m, n in _TILES)
    for case in larger:
        with suppress(Unfit):  # only the code generator knows how many registers a kernel takes
            kernel(case.formula).compile(*case.arguments, out=case.wanted, target=target.name, schedule=case.schedule)
            return case
    return last


def _large_grid(random: Random) -> Case:
    x = integers(random, (64 * 2**17 + 100,), i8, largest=60)
    return Case(lambda x: x + x, (x,), x + x, Schedule(tile=(1, 64), waves=(1, 1), persistent=False))


def _centred(size: int, random: Random) -> Case:
    """Sums along both axes take two launches."""

    def formula(x: HostOrTraced) -> HostOrTraced:
        return x - x.sum(axis=0) - x.sum(axis=1, keepdims=True)

    x = integers(random, (size, size), f32)
    return Case(formula, (x,), formula(exact(x)).astype(np.float32))
