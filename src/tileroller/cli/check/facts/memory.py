"""Accesses to memory, and the ways into and out of LDS."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tileroller.cli.check.case import Case, Check, Random, block_scaled, exact, integers, padded, product, product_case
from tileroller.numerics import mx
from tileroller.numerics.types import DType, f16, f32, i8
from tileroller.schedule import Schedule
from tileroller.targets import Capability, Exchange, Target
from tileroller.tracing.functions import take

_RANGE = "accesses out of range give zeros, and write nothing"
_NARROW = "loads and stores of less than a word"
_TILE = 64, 64, 64


def range_checks() -> Iterator[Check]:
    for dtype in (f32, f16, i8):
        yield Check(_RANGE, f"rows of {dtype} that end inside a vector", partial(_ragged_rows, dtype))
    yield Check(_RANGE, "a gather with indices outside", _gather)
    for dtype in (f16, i8):
        yield Check(_NARROW, f"every third {dtype}, from an odd address", partial(_strided, dtype))
    yield Check("addresses have 64 bits", "rows that span over 4 GiB", _far_rows)


def lds_checks(target: Target) -> Iterator[Check]:
    through_registers = Schedule(load_a="registers", load_b="registers")
    yield Check(_RANGE, "a product of 37×45×51 with odd strides", partial(_product, (37, 45, 51), 3, through_registers))
    yield Check(
        "barriers order LDS", "a long loop with one buffer", partial(_long_loop, replace(through_registers, stages=1))
    )
    has_matrix_unit = any(row.inputs[0] is f16 for row in target.instructions)
    for side in "ab" if has_matrix_unit else ():
        yield Check("operands that are transposed in LDS", f"{side} of f16", partial(_transposed, side))
    for_operands = () if any(row.reads_lds for row in target.instructions) else target.exchanges
    for exchange in {x.bits: x for x in reversed(for_operands) if x.transposes and not x.is_store}.values():
        yield Check("the order of k in transposing reads", exchange.name, partial(_transposing_read, exchange))
    if target.direct_bytes:
        yield from _path_checks(target, "direct", "loads straight into LDS")
    if target.has(Capability.QUEUED_TENSOR_COPY):
        yield from _path_checks(target, "tdm", "the Tensor Data Mover")
    if target.has(Capability.TENSOR_COPY):
        yield from _path_checks(target, "tma", "the copy engine")
        for store in ("tma", "lds"):
            schedule = Schedule(tile=_TILE, store=store)
            yield Check("results leave by way of LDS", f"store={store}", partial(_narrow_result, schedule))
    if target.has(Capability.ARRIVING_COPY):
        yield Check("a producer's lanes copy into LDS", "gathered rows", _gathered_product)
    if target.has(Capability.CLUSTERS):
        schedule = Schedule(tile=_TILE, cluster=2)
        yield Check("workgroups of a cluster share copies", "two", partial(_product, (200, 136, 264), 8, schedule))
    if target.has(Capability.REGISTER_TRADING):
        schedule = Schedule(tile=(128, 128, 64), ping_pong=True, workgroups=1)
        yield Check("waves trade registers", "ping-pong", partial(_product, (264, 264, 136), 8, schedule))


def _path_checks(target: Target, path: str, fact: str) -> Iterator[Check]:
    schedule = Schedule(tile=_TILE, load_a=path, load_b=path, stages=3)
    yield Check(fact, "whole tiles", partial(_product, (64, 64, 256), 0, schedule))
    yield Check(fact, "zeros beyond the edges", partial(_product, (70, 9, 200), 8, schedule))
    yield Check(fact, "fewer turns than stages", partial(_product, (70, 72, 8), 8, schedule))
    # These show whether a copy reaches all of LDS, and whether many in flight finish in order.
    stage_bytes = 2 * 128 * 64 * f16.itemsize
    stages = max(min(target.lds_bytes * 7 // 8 // stage_bytes, 16), 2)  # the rest is for padding and barriers
    deep = replace(schedule, tile=(128, 128, 64), stages=stages, store="registers")
    yield Check(fact, f"{stages} stages, in {stages * stage_bytes >> 10} KiB", partial(_long_loop, deep), rounds=4)


def _ragged_rows(dtype: DType, random: Random) -> Case:
    x = padded(integers(random, (5, 77), dtype), gap=3)
    return Case(lambda x: x + x, (x,), padded(x + x, gap=3))


def _gather(random: Random) -> Case:
    x, rows = integers(random, (20, 24), f32), random.integers(-10, 30, 50, np.int32)
    wanted = np.where(((rows >= 0) & (rows < len(x)))[:, None], x[rows % len(x)], np.float32(7))
    return Case(lambda x, rows: take(x, rows, axis=0, fill=7), (x, rows), wanted)


def _strided(dtype: DType, random: Random) -> Case:
    x = integers(random, (6, 200), dtype)[:, 1::3]
    wanted = np.zeros((6, 200), dtype.numpy)[:, 1::3]
    wanted[...] = x + x[::-1]
    return Case(lambda x: x + x[::-1], (x,), wanted)


def _far_rows(random: Random) -> Case:
    """The pages between the rows are never touched, so they take no memory on the host."""
    pitch, values = 2**31 + 64, integers(random, (3, 64), i8)
    x = as_strided(np.zeros(2 * pitch + 64, np.int8), values.shape, (pitch, 1))
    x[...] = values
    return Case(lambda x: x + x, (x,), values + values)


def _product(sizes: tuple[int, int, int], gap: int, schedule: Schedule, random: Random) -> Case:
    a, b = (padded(integers(random, (rows, sizes[2]), f16), gap) for rows in sizes[:2])
    case = product_case(a, b, schedule)
    return replace(case, wanted=padded(case.wanted, gap))


def _long_loop(schedule: Schedule, random: Random) -> Case:
    """It goes round its buffers twice."""
    return _product((128, 128, 64 * (2 * (schedule.stages or 1) + 3)), 0, schedule, random)


def _transposed(side: str, random: Random) -> Case:
    """Only one, since a wrong order of k would not show if both had it."""
    a, b = (integers(random, (72, 136), f16) for _ in range(2))
    return product_case(*((np.asfortranarray(a), b) if side == "a" else (a, np.asfortranarray(b))), Schedule())


def _transposing_read(exchange: Exchange, random: Random) -> Case:
    if exchange.bits == f16.bits:
        return replace(_transposed("b", random), uses=exchange.name)
    dtype = next(dtype for dtype in mx.FORMATS.values() if dtype.bits == exchange.bits)
    (a, x), (b, y) = (block_scaled(random, 64, 256, dtype, along_rows=along_rows) for along_rows in (True, False))
    return Case(product, (a, b), (x @ y.T).astype(np.float32), uses=exchange.name)


def _gathered_product(random: Random) -> Case:
    x, w, rows = integers(random, (50, 200), f16), integers(random, (72, 200), f16), random.integers(0, 50, 130)
    wanted = (exact(x[rows]) @ exact(w).T).astype(np.float32)
    return Case(lambda x, rows, w: x[rows] @ w.T, (x, rows, w), wanted, Schedule(load_a="direct"))


def _narrow_result(schedule: Schedule, random: Random) -> Case:
    case = _product((70, 72, 72), 8, schedule, random)
    return replace(case, wanted=padded(case.wanted.astype(np.float16), 8 if schedule.store == "tma" else 3))
