"""Each built-in pass alone, on a small graph. `texts/` shows the graph before it (-) and after it (+).

Run with TILEROLLER_REWRITE=1 to write those again, and read the difference.
"""

import difflib
import math
import os
from functools import cache
from pathlib import Path

import formulas
import pytest

import tileroller as tr
from tileroller.passes.pipeline import PASSES

TEXTS = Path(__file__).with_name("texts")


def f16(*shape):
    return tr.Tensor(shape, tr.f16)


def quantized(format, bits, block=None):
    scales = tr.Tensor((64, 256 // (block or 32)), tr.f32 if block else tr.u8)
    data = tr.Tensor((64, 256), tr.e4m3) if block else tr.Tensor((64, 32 * bits), tr.u8)
    return tr.Quantized(data, scales, format, block=block)


def product(a, b):
    return a @ b.T


def attend(q, k, v):
    return (
        tr.softmax(tr.where(tr.arange(k.shape[0]) <= tr.arange(q.shape[0])[:, None], q @ k.T, -math.inf)).astype(
            v.dtype
        )
        @ v
    )


def paired(q, k, v, factors):
    return ((q @ k.T) * (q @ v.T) * factors).astype(v.dtype) @ v


def rotated(*arguments):
    return formulas.projected(formulas.rope_by_halves)(tr, *arguments)


A, Q = f16(64, 256), f16(128, 16)
FP6 = tr.Quantized(tr.Tensor((128, 48), tr.u8), tr.Tensor((4, 64), tr.u8), "mxfp6_e2m3", axis=-2)
SMALL, HOPPER = {"tile": (32, 32, 16), "waves": (1, 1)}, {"tile": (64, 16, 64)}
# A target, a function, its arguments, and a schedule
CASES = {
    "copy": ("gfx942", lambda x: -x, [A], {"tile": (4, 256)}),
    "random": ("gfx942", lambda x, seed: x + tr.Generator(seed).next(), [tr.Tensor((4, 256), tr.i32), 1], {}),
    "product": ("gfx942", product, [A, A], SMALL),
    "two blocks": ("gfx942", product, [A, A], {"tile": (32, 16, 16), "waves": (1, 1), "instruction": (16, 16, 16)}),
    "Stream-K": ("gfx942", product, [A, A], SMALL | {"stream_k": "standard"}),
    "waves along K": ("sm_90a", product, [A, A], {"tile": (64, 16, 128), "waves": (1, 1, 2)}),
    "TDM": ("gfx1250", product, [A, A], {"tile": (32, 32, 32), "waves": (1, 1)}),
    "Ampere": ("sm_80", product, [A, A], {"tile": (32, 32, 32), "waves": (1, 1)}),
    "Hopper": ("sm_90a", product, [A, A], HOPPER),
    "cluster": ("sm_90a", product, [A, A], HOPPER | {"cluster": 2}),
    "ping-pong": ("sm_90a", product, [A, A], HOPPER | {"ping_pong": True}),
    "residual": ("sm_90a", lambda a, b, c: a @ b.T + c, [A, A, f16(64, 64)], HOPPER),
    "fp8": ("sm_90a", product, [tr.Tensor((64, 256), tr.e4m3)] * 2, {"tile": (64, 16, 128)}),
    "fp8 in blocks": ("sm_90a", product, [quantized("e4m3", 8, 128)] * 2, {"tile": (64, 64, 128)}),
    "f16 sums": ("gfx1201", product, [A, A], SMALL | {"accumulation": "f16"}),
    "mxfp4": ("gfx942", product, [A, quantized("mxfp4", 4)], {"tile": (32, 32, 64), "waves": (1, 1)}),
    "mxfp4 on Hopper": ("sm_90a", product, [tr.Tensor((8, 256), tr.bf16), quantized("mxfp4", 4)], {}),
    "mxfp6": ("gfx950", lambda a, b: a.T @ b, [FP6, FP6], {}),
    "long softmax": ("gfx942", tr.softmax, [f16(4, 2**16)], {"tile": (1, 1024)}),
    "groups": ("gfx942", tr.grouped_matmul, [A, f16(2, 32, 256).T, tr.Tensor((2,), tr.i32)], SMALL),
    "table": ("sm_90a", rotated, [A, f16(256, 256), f16(64, 32), f16(64, 32)], {"tile": (64, 128, 64)}),
    "attention": ("sm_90a", attend, [Q, Q, Q], {"tile": (64, 16, 16)}),
    "two inner products": ("sm_90a", paired, [Q, Q, Q, tr.Tensor((128,), tr.f32)], {"tile": (64, 16, 16)}),
    "attention on RDNA": ("gfx1100", attend, [Q, Q, Q], {"tile": (16, 16, 16)}),
}
SHOWS = {
    "copy": "tile_outputs remap_output_tiles distribute prune",
    "Ampere": "connect_workgroups lower_contraction avoid_bank_conflicts allocate_lds add_direct_loads read_ahead",
    "random": "add_generators",
    "Hopper": "add_lds loop_over_tiles add_tensor_copies keep_neighbours stage_stores",
    "TDM": "swizzle_lds add_queued_copies",
    "mxfp4 on Hopper": "prefetch decode_fragments",
    "two blocks": "unroll_epilogue order_epilogue",
    "Stream-K": "stream_k",
    "waves along K": "sum_over_waves",
    "fp8": "specialise_waves promote_sums",
    "cluster": "form_clusters",
    "ping-pong": "ping_pong",
    "fp8 in blocks": "scale_sums",
    "f16 sums": "narrow_sums",
    "mxfp4": "decode_operands",
    "long softmax": "reuse_cached_rows reduce_over_waves",
    "groups": "cut_at_groups",
    "table": "load_tables_early",
    "attention": "bound_loops guard_copies overlap_products split_plain_turns",
    "attention on RDNA": "exchange_lanes",
    "mxfp6": "pad_fp6",
    "residual": "fetch_ahead",
    "two inner products": "stage_tables",
}
SHOWN_ON = {name: case for case, names in SHOWS.items() for name in names.split()}


@cache
def compiled(case):
    target, function, arguments, schedule = CASES[case]
    return tr.kernel(lambda *own: function(*own)).compile(*arguments, target=target, schedule=tr.Schedule(**schedule))


def difference(case, name):
    before = compiled(case).graph_before(name)
    texts = (str(graph).splitlines()[2:] for graph in (before, compiled(case).run_pass(name, before)))
    return list(difflib.unified_diff(*texts, n=2, lineterm=""))[2:]


@pytest.mark.parametrize("name", [step.__name__ for step in PASSES])
def test_the_text_before_and_after(name):
    lines, path = difference(SHOWN_ON[name], name), TEXTS / f"{name}.diff"
    text = "\n".join([f"{name}, on {SHOWN_ON[name]}", *lines, ""])
    if os.environ.get("TILEROLLER_REWRITE"):
        path.write_text(text, "utf-8")
    assert lines and text == path.read_text("utf-8")


def test_a_pass_on_a_graph_that_is_not_ready_for_it():
    with pytest.raises(tr.Error, match="on this graph: "):
        compiled("product").run_pass("tile_outputs", compiled("product").graph_before("lower_contraction"))
