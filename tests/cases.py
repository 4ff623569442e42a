"""Seeded random products: shapes, layouts and schedules."""

import os
from dataclasses import dataclass

import numpy as np
from machines import BF16, F16, F32, Padded, exact, integers

import tileroller as tr

SIZES = (0, 1, 2, 7, 8, 16, 31, 40, 64, 67, 72, 96, 127, 128, 136, 200, 257, 264)


def seeds(count):
    """TILEROLLER_SEEDS multiplies their number, for a longer search."""
    return range(count * int(os.environ.get("TILEROLLER_SEEDS", 1)))


@dataclass
class Case:
    a: Padded
    b: Padded
    c: Padded
    out: Padded
    schedule: tr.Schedule

    @property
    def expected(self):
        return 2 * exact(self.a) @ exact(self.b) + 0.5 * exact(self.c)


@tr.kernel
def scaled_sum(a, b, c):
    return 2 * (a @ b) + 0.5 * c


def random_case(seed, target, sizes=SIZES):
    rng = np.random.default_rng([seed, len(target), ord(target[-1])])

    def pick(*options):
        return options[rng.integers(len(options))]

    aligned = rng.random() < 0.6

    def layout():
        odd = {"pad": pick(0, 1, 2, 4), "offset": pick(0, 1, 2, 4)}
        return {"transposed": pick(False, True), **({"align": 8, "pad": pick(0, 8)} if aligned else odd)}

    m, n, k = (pick(*sizes) for _ in range(3))
    batch = pick((), (), (), (2,), (3, 1)) if m * n < 10_000 else ()
    dtype, result = pick(F16, BF16, F16, BF16, F32), pick(F16, BF16, F32)
    a = Padded.of(integers(rng, (*batch, m, k), dtype), **layout())
    b = Padded.of(integers(rng, (*pick(batch, ()), k, n), dtype), **layout())
    c = Padded.of(integers(rng, pick((*batch, m, n), (1, n), (m, 1)), result), **layout())
    out = Padded.result((*batch, m, n), result, **layout())
    for _ in range(200):
        schedule = _random_schedule(pick, target, dtype)
        try:
            scaled_sum.compile(a.view, b.view, c.view, out=out.view, target=target, schedule=schedule)
        except tr.Error as error:
            if type(error).__name__ != "Unfit":
                raise
        else:
            return Case(a, b, c, out, schedule)
    raise AssertionError("no schedule fits")


def _random_schedule(pick, target, dtype):
    fields = {"stages": pick(None, 1, 2, 3, 4), "tile_order": pick(None, ("m", 1), ("m", 2), ("n", 3))}
    fields |= pick(
        {}, {"persistent": True}, {"persistent": False}, {"workgroups": 1}, {"workgroups": 2}, {"workgroups": 3}
    )
    if mode := pick(None, None, None, None, "standard", "two_tile", "two_tile_dp_first", "split"):
        fields |= {"stream_k": mode, "workgroups": pick(2, 3, 7, 16)}
    if target == "sm_90a":
        m, n = pick((64, 8), (64, 24), (64, 64), (128, 128), (128, 152), (128, 256), (192, 64), (256, 96), (40, 128))
        fields |= {"load_a": pick(None, None, "registers"), "store": pick(None, None, "registers", "lds")}
        fields |= {"cluster": pick(None, None, None, 2, (1, 2), (2, 2)), "ping_pong": pick(None, None, True)}
        tile = (
            (pick(16, 32, 64), pick(32, 64, 128), pick(4, 8, 16)) if dtype is F32 else (m, n, pick(16, 32, 48, 64, 128))
        )
        return tr.Schedule(tile=pick(None, tile, tile, tile), **fields)
    size = pick(16, 32)
    depth = 64 // size * (1 if dtype is F32 else pick(4, 8) if target == "gfx950" else 4)
    waves = pick((1, 1), (2, 2), (1, 2), (4, 1), (3, 1), (2, 4))
    tile = (*(size * count * pick(1, 2, 3) for count in waves), depth * pick(1, 2, 3, 4))
    shape = pick({}, *[{"tile": tile, "waves": waves, "instruction": (size, size, depth)}] * 3, {"tile": tile})
    return tr.Schedule(xcc=pick(None, 1, 4), **shape, **fields)
