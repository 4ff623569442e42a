"""The matrix unit: where its operands, scales and results lie, and what it does to unusual values."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from tileroller.cli.check.case import Case, Check, Random, Table, block_scaled, exact, integers, product, product_case
from tileroller.numerics import mx
from tileroller.numerics.types import DType, bf16, e2m1, e2m3, e3m2, e4m3, e5m2, f16, f32, i8, i32
from tileroller.schedule import Schedule
from tileroller.targets import Capability, MatrixInstruction, Target
from tileroller.tracing.array import Array

_WIDTH = 64  # to take of an instruction that comes in many
_ONE_OF_EACH_WIDTH = e4m3, e2m3, e2m1


def checks(target: Target) -> Iterator[Check]:
    rows = [row for row in target.instructions if not row.reads_lds or row.shape[1] == _WIDTH]
    for row in rows:
        if not row.scaled_name:
            yield Check("layouts of matrix instructions", row.name, partial(_layout, row))
    yield from _scale_checks(target, [row for row in rows if row.scaled_name])
    for dtype in (f16, bf16, f32):
        is_flushed = dtype.bits == 16 and target.has(Capability.FLUSHING_PRODUCTS)
        fact = "the matrix unit flushes subnormals" if is_flushed else "products keep subnormals"
        yield Check(fact, str(dtype), partial(_subnormals, dtype, is_flushed))
    if any(row.opt_in == "tf32" for row in rows):
        rounds = target.has(Capability.TF32_ROUNDING)
        yield Check(f"tf32 operands are {'rounded' if rounds else 'truncated'}", "a product", partial(_tf32, rounds))


def _scale_checks(target: Target, rows: list[MatrixInstruction]) -> Iterator[Check]:
    """The order of k depends on an operand's width, and shows only beside another width or with scales."""
    for row in rows:
        a, b = row.inputs
        name = f"{row.opcode}, {a} by {b}"
        if row.needs_scales:
            if a is e2m1 and b in (e2m1, e5m2):
                name += f", scales of {row.scale_types[0]} for {row.scale_block}"
                yield Check("shorter blocks, and scales with a mantissa", name, partial(_scaled, row, has_scales=True))
            continue
        if a is not b and {a, b} <= set(_ONE_OF_EACH_WIDTH):
            yield Check("the order of k in operands of different widths", name, partial(_scaled, row, has_scales=False))
        if a is b or {a, b} <= set(_ONE_OF_EACH_WIDTH):
            yield Check("layouts of block scales", name, partial(_scaled, row, has_scales=True))
    for path in ("registers", "lds") if rows else ():
        yield Check("the choice of a scale's byte", f"scales by way of {path}", partial(_packed_scales, target, path))
    for dtype in (e2m1, e3m2, e5m2):
        yield Check(
            "block-scaled weights are decoded in registers", f"bf16 by {dtype}", partial(_decoded, target, dtype)
        )


def _laid_out(row: MatrixInstruction, values: Table) -> Table:
    """The compiler would exchange the operands for a result in the other order."""
    return np.asfortranarray(values) if row.run_axis == "row" else values


def _negated_product(a: Array, b: Array) -> Array:
    return -a @ b.T


def _layout(row: MatrixInstruction, random: Random) -> Case:
    """Sums in 16 bits get smaller terms, to stay exact."""
    depth, types = 2 * max(row.shape[2], 8) + 16, [i8 if dtype is i32 else dtype for dtype in row.inputs]
    a, b = (integers(random, (80, depth), dtype, 2 if row.accumulator.bits == 16 else 3) for dtype in types)
    sums = (exact(a) @ exact(b).T).astype((f32 if row.accumulator.bits == 16 else row.accumulator).numpy)
    schedule = Schedule(instruction=row.shape, accumulation=row.opt_in)
    if row.decodes_late:  # an operand comes from registers only if it is computed
        return Case(_negated_product, (a, b), _laid_out(row, -sums), schedule, row.name)
    return Case(product, (a, b), _laid_out(row, sums), schedule, row.name)


def _scaled(row: MatrixInstruction, random: Random, *, has_scales: bool) -> Case:
    (a, x), (b, y) = (
        block_scaled(random, 64, 2 * row.shape[2], dtype, scales, row.scale_block, has_scales=has_scales)
        for dtype, scales in zip(row.inputs, row.scale_types, strict=True)
    )
    schedule = Schedule(tile=(64, 64, row.shape[2]), instruction=row.shape)
    return Case(product, (a, b), _laid_out(row, (x @ y.T).astype(np.float32)), schedule, row.name)


def _packed_scales(target: Target, path: str, random: Random) -> Case:
    (a, x), (b, y) = (block_scaled(random, 128, 16 * mx.BLOCK, e2m1) for _ in range(2))
    operands = (a.relayout(target.name), b.relayout(target.name)) if path == "registers" else (a, b)
    return Case(product, operands, (x @ y.T).astype(np.float32), Schedule(tile=(64, 64, 256), scales=path))


def _decoded(target: Target, dtype: DType, random: Random) -> Case:
    x, (w, values) = integers(random, (16, 256), bf16), block_scaled(random, 64, 256, dtype)
    return Case(product, (x, w.relayout(target.name)), (exact(x) @ values.T).astype(np.float32))


def _subnormals(dtype: DType, is_flushed: bool, random: Random) -> Case:
    """Those of f32 give subnormal sums too."""
    a = np.ldexp(exact(integers(random, (32, 32), dtype)), dtype.least_exponent - dtype.mantissa_bits)
    b = np.ldexp(exact(integers(random, (32, 32), dtype)), 0 if dtype is f32 else 12)
    case = product_case(a.astype(dtype.numpy), b.astype(dtype.numpy), Schedule())
    return replace(case, wanted=np.zeros_like(case.wanted)) if is_flushed else case


def _tf32(rounds: bool, random: Random) -> Case:
    """Each value lies a quarter or three quarters of the way between two of tf32's."""
    steps = random.integers(2**10, 2**11, (64, 32)) + random.choice([0.25, 0.75], (64, 32))
    signs = random.choice([-1, 1], steps.shape)
    a, wanted = ((signs * x).astype(np.float32) for x in (steps, np.rint(steps) if rounds else np.floor(steps)))
    return Case(product, (a, np.eye(32, dtype=np.float32)), wanted, Schedule(accumulation="tf32"))
