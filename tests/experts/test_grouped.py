"""Operands are small integers, so every element is compared exactly."""

import numpy as np
import pytest
from experts.support import ends_of, grouped
from machines import BF16, F16, F32, Padded, assert_same, in_turns, integers, on_both_vendors, on_hopper, run
from quantized import example

import tileroller as tr

# Rows, K and N; the type; the ends
CASES = {
    "uneven": ((150, 72, 80), F16, ends_of(10, 10, 100, 150)),
    "rows after the last end": ((90, 40, 24), BF16, ends_of(0, 33, 50)),
    "one takes all": ((140, 24, 16), F16, ends_of(0, 0, 140, 140)),
    "none has any": ((20, 16, 16), F16, ends_of(0, 0)),
    "one row": ((1, 72, 80), F16, ends_of(1)),
    "one row, many groups": ((1, 16, 16), F16, ends_of(0, 0, 1, 1)),
    "no rows": ((0, 16, 16), F16, ends_of(0, 0)),
    "512 groups": ((12, 16, 16), BF16, np.searchsorted([0, 0, 7, 8, 63, 64, 64, 300, 510, 511, 511], range(1, 513))),
    "odd widths": ((37, 13, 9), F16, ends_of(5, 36, 37)),
    "f32": ((40, 12, 20), F32, ends_of(9, 40)),
    "int8": ((40, 32, 16), np.int8, ends_of(9, 40)),
}


def operands(rows, k, n, dtype, count):
    rng = np.random.default_rng(rows)
    return integers(rng, (rows, k), dtype), integers(rng, (count, k, n), dtype)


@in_turns(CASES)
@pytest.mark.sampled
def test_groups_of_rows(case, target):
    (rows, k, n), dtype, ends = CASES[case]
    a, b = operands(rows, k, n, dtype, len(ends))
    out = Padded.result((rows, n), F32, align=8 if n % 8 == 0 else 1)
    run(tr.grouped_matmul, target, Padded.of(a), Padded.of(b, transposed=rows > 50), ends, out=out)
    assert_same(out.view, grouped(a, b, ends).astype(F32))
    assert out.padding_is_intact()


@in_turns([(10, 10, 200, 290), (0, 300), (64, 128, 129)])
def test_groups_of_terms(case, target):
    """A NaN in one group stays there."""
    rng, ends = np.random.default_rng(0), ends_of(*case)
    a, b = integers(rng, (300, 24), F16), integers(rng, (300, 40), F16)
    a[ends[0], 3] = b[ends[-1] :] = np.nan
    schedule = tr.Schedule(workgroups=2 if len(ends) > 2 else None)
    result = run(tr.grouped_matmul, target, Padded.of(a.T, transposed=True), b, ends, schedule=schedule)
    assert_same(result, grouped(a.T, b, ends).astype(F16))


@on_hopper
@pytest.mark.parametrize(
    "fields",
    [
        {"tile": (128, 64, 64), "cluster": 2},
        {"tile": (256, 32, 64)},
        {"tile": (24, 64, 64), "workgroups": 2},
        {"tile": (64, 64, 64), "ping_pong": True, "workgroups": 1},
        {"store": "lds"},
        {"store": "registers", "load_a": "registers"},
    ],
    ids=str,
)
def test_schedules(target, fields):
    a, b, ends = *operands(200, 72, 80, F16, 3), ends_of(3, 140, 190)
    result = run(tr.grouped_matmul, target, a, b, ends, schedule=tr.Schedule(**fields))
    assert_same(result, grouped(a, b, ends).astype(F16))


@in_turns(["int4", "nvfp4", "e4m3"])
def test_quantized_matrices(case, target):
    rng, ends = np.random.default_rng(0), ends_of(7, 9, 30)
    options = {"int4": {"block": 64, "zeros": True}, "nvfp4": {"outer": True}, "e4m3": {"block": (16, 64)}}[case]
    a, (w, exact) = integers(rng, (30, 128), BF16), example(rng, case, (3, 32, 128), **options)
    result = run(tr.kernel(lambda a, w, ends: tr.grouped_matmul(a, w.T, ends).astype(tr.f32)), target, a, w, ends)
    assert_same(result, grouped(a, exact.mT, ends).astype(F32))


def gated(xp, product, x, rows, w, ends):
    h = product(x[rows], w, ends)
    return (xp.maximum(h[:, :16], 0) * h[:, 16:]).astype(F32)


FORMULAS = {
    "a gather and an activation": (2, gated),
    "transposed": (3, lambda xp, product, x, rows, w, ends: (product(x, w, ends).T + 1).astype(F32)),
    "rows in another order": (3, lambda xp, product, x, rows, w, ends: product(x, w, ends)[rows].astype(F32)),
    "sums of rows": (3, lambda xp, product, x, rows, w, ends: product(x, w, ends).max(axis=1).astype(F32)),
}


@in_turns(FORMULAS)
def test_inside_a_kernel(case, target):
    (launches, formula), (x, w) = FORMULAS[case], operands(48, 64, 32, F16, 3)
    arrays = x, np.random.default_rng(0).integers(48, size=48), w, ends_of(20, 21, 45)
    kernel = tr.kernel(lambda *arrays: formula(tr, tr.grouped_matmul, *arrays))
    assert_same(run(kernel, target, *arrays), formula(np, grouped, *arrays))
    assert kernel.compile(*arrays, target=target).report.launches <= launches


@pytest.mark.parametrize("target", ["gfx950", "sm_90a"])
@pytest.mark.parametrize(
    "ends", [(30, 10, 40), (10, 20, 41), (-1, 20, 40), (5, 2**31 - 1, 2**31 - 1), (2**32, 2**32, 2**32 + 1)]
)
@pytest.mark.parametrize("sums", [False, True])
def test_wild_ends_stop_the_kernel(target, ends, sums):
    """The emulator and the interpreter would raise another error at a stray access."""
    a, b = operands(40, 16, 16, F16, 3)
    with pytest.raises(tr.Error, match="ends must not fall, or pass the last row"):
        tr.grouped_matmul(*((a.T, a) if sums else (a, b)), np.array(ends), target=target)


@on_both_vendors
def test_a_rows_bits_do_not_depend_on_the_others(target):
    rng, schedule = np.random.default_rng(0), tr.Schedule(batch_invariant=True)
    a, b = rng.standard_normal((200, 520)).astype(BF16), rng.standard_normal((2, 520, 16)).astype(BF16)
    many = run(tr.grouped_matmul, target, a, b, ends_of(150, 200), schedule=schedule)
    assert_same(run(tr.grouped_matmul, target, a[149:151], b, ends_of(1, 2), schedule=schedule), many[149:151])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((8, 4), (3, 5, 2), (3,)), r"b is .* shape \[E, 4, N\]"),
        (((8, 4), (3, 4, 2), (2,)), r"ends is .* shape \[3\]"),
        (((2, 8, 4), (3, 4, 2), (3,)), r"give \[T, K\] and \[E, K, N\]"),
        (((8, 4), (0, 4, 2), (0,)), "one group at least"),
    ],
)
def test_shapes_that_do_not_fit(shapes, message):
    with pytest.raises(tr.Error, match=message):
        tr.grouped_matmul.compile(*map(tr.Tensor, shapes, (tr.f16, tr.f16, tr.i32)), target="gfx950")


@pytest.mark.parametrize("target", ["gfx942", "sm_90a"])
def test_groups_of_terms_take_only_their_own_turns(target):
    loops, kernel = [], tr.kernel(lambda a, b, ends: tr.grouped_matmul(a.T, b, ends))
    arrays = tr.Tensor((8192, 1024), tr.bf16), tr.Tensor((8192, 2048), tr.bf16), tr.Tensor((8,), tr.i32)
    report = kernel.compile(
        *arrays, target=target, passes={"bound_loops": lambda graph: loops.append(str(graph))}
    ).report
    assert (report.launches, report.temporary_bytes) == (1, 0)
    assert "end of tiles" in loops[0]


def test_no_box_is_shortened_where_a_group_may_start_at_any_row():
    """The length of the last box would depend on the group, and a tensor map has just one."""
    a, b, ends = tr.Tensor((1000, 256), tr.bf16), tr.Tensor((4, 256, 256), tr.bf16), tr.Tensor((4,), tr.i32)
    assert tr.grouped_matmul.compile(a, b.T, ends, target="sm_90a").assembly.count("the tensor map of $a,") == 1
    assert tr.kernel(lambda a, b: a @ b).compile(a, b.T, target="sm_90a").assembly.count("the tensor map of $a,") > 1
