import numpy as np
import pytest
from machines import F16

import tileroller as tr

X = np.ones((64, 64), F16)
product = tr.kernel(lambda a, b: a @ b)
double = tr.kernel(lambda x: x + x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.matmul(X, X[:63]), r"shapes \(64, 64\) and \(63, 64\)"),
        (lambda: tr.matmul(np.ones((2, 4, 4), F16), np.ones((3, 4, 4), F16)), "do not broadcast"),
        (lambda: tr.matmul(X, X, X[:3]), "do not broadcast"),
        (lambda: tr.matmul(X, X, np.ones((2, 64, 64), F16)), "broadcasts to the result's shape"),
        (lambda: tr.matmul(X, X, out=np.ones((64, 63), F16)), r"out= has shape \(64, 63\)"),
        (lambda: tr.matmul(X, X, out=[1]), "out= has a int"),
        (lambda: tr.matmul(X, X, out=np.broadcast_to(X, (64, 64))), "read-only"),
        (lambda: tr.matmul(X, X, out=X.copy(), out_dtype=tr.f32), "out_dtype is f32"),
        (lambda: tr.matmul(X, X, beta=1), "there is no c"),
        (lambda: tr.matmul(X, X, alpha=X), "alpha has shape"),
        (lambda: tr.matmul(X.astype(np.complex64), X), "unknown element type complex64; use one of f64, f32"),
        (lambda: tr.matmul(X.astype(">f4"), X), "byte order"),
        (lambda: tr.matmul(X.astype(np.int32), X.astype(np.int32)), "cannot multiply i32 by i32"),
        (lambda: tr.matmul(X, X, out_dtype="f17"), "unknown element type f17"),
        (lambda: tr.matmul(X.tolist(), X), "a list cannot be"),
        (lambda: tr.matmul(2.0, X), "cannot multiply shapes"),
        (lambda: tr.matmul(X, X, target="gfx9000"), "unknown target 'gfx9000'; use one of"),
        (lambda: tr.matmul(X, X, schedule={"tile": 1}), "give a tileroller.Schedule"),
        (lambda: tr.matmul(tr.Tensor((4, 64), tr.f16), X), "for compile only"),
        (lambda: tr.Tensor((4, -1), tr.f16), "negative"),
        (lambda: tr.Schedule(tile=(64, 0, 64)), "whole numbers from 1"),
        (lambda: tr.Schedule(load_a="teleport"), "'registers'"),
        (lambda: product(X), "missing a required argument: 'b'"),
        (lambda: product(X, X, passes={"nope": print}), "there is no pass 'nope'"),
        (lambda: product.compile(tr.Tensor((2, 2**33), tr.f16), tr.Tensor((2**33, 2), tr.f16)), r"limit is 2\^32"),
        (lambda: tr.kernel(lambda x: 3)(X), "must return arrays"),
        (lambda: tr.kernel(lambda x, out: x), "option of every kernel"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(tr.Error, match=message):
        call()


@pytest.mark.parametrize(
    ("kernel", "target", "fields", "message"),
    [
        (product, "gfx950", {"tile": (64, 64)}, r"should be \(M, N, K\)"),
        (product, "gfx950", {"tile": (40, 64, 64)}, r"multiple of \(32, 32, 8\)|multiple of \(64, 64, 8\)"),
        (product, "gfx950", {"tile": (512, 512, 16)}, "accumulator registers"),
        (product, "gfx942", {"tile": (256, 256, 64), "stages": 2}, "131072 bytes of LDS, and gfx942 has 65536"),
        (product, "gfx942", {"tile": (64, 64, 16384)}, "bytes of LDS"),
        (
            product,
            "gfx942",
            {"instruction": (16, 16, 32)},
            r"no instruction \(16, 16, 32\) for f16 by f16; it has \(16, 16, 16\)",
        ),
        (product, "gfx950", {"waves": (8, 4)}, "2048 threads"),
        (product, "gfx950", {"load_a": "tma"}, "no copy engine"),
        (product, "gfx950", {"workgroups": 4, "persistent": False}, "needs a persistent grid"),
        (product, "sm_90a", {"xcc": 8}, "one piece"),
        (product, "sm_90a", {"tile": (256, 256, 64)}, "accumulator registers"),
        (product, "sm_90a", {"tile": (128, 256, 64), "stages": 5}, "bytes of LDS"),
        (product, "sm_90a", {"load_a": "tma", "load_b": "registers"}, "one path"),
        (product, "gfx950", {"cluster": 2}, "no clusters"),
        (product, "gfx950", {"ping_pong": True}, "loaded by 'tma'"),
        (product, "gfx950", {"store": "lds"}, "store their results themselves"),
        (product, "sm_90a", {"cluster": 2, "workgroups": 3}, "no multiple of cluster"),
        (product, "sm_90a", {"cluster": (4, 4)}, "at most 8 in all"),
        (product, "sm_90a", {"cluster": (3, 1), "tile": (64, 64, 64)}, "cannot share out 64 rows"),
        (product, "sm_90a", {"ping_pong": True, "stream_k": "standard"}, "do not go together"),
        (double, "gfx950", {"stages": 2}, "needs a product"),
        (double, "gfx950", {"tile": (4096, 4096)}, "more than 256 elements"),
    ],
)
def test_schedules_that_do_not_fit(kernel, target, fields, message):
    with pytest.raises(tr.Error, match=message):
        kernel.compile(*[X] * (2 if kernel is product else 1), target=target, schedule=tr.Schedule(**fields))


def test_a_tma_store_is_refused_for_unaligned_rows():
    with pytest.raises(tr.Error, match="no multiple of 16 bytes"):
        product.compile(X, X[:, :63], target="sm_90a", schedule=tr.Schedule(store="tma"))


def test_a_refusal_leaves_out_untouched():
    out = np.full((64, 64), 7, F16)
    with pytest.raises(tr.Error):
        tr.matmul(X, X, out=out, schedule=tr.Schedule(tile=(256, 256, 128), stages=4))
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("body", "way_out"),
    [
        (lambda x: x.float(), r"no .float; use .astype"),
        (lambda x: x.to("float32"), r"no .to; use .astype"),
        (lambda x: x.view(-1), "use .reshape"),
        (lambda x: x.sum(dim=0), "takes axis= and keepdims=, and not dim="),
        (lambda x: np.exp(x), "use tileroller's functions"),
        (lambda x: x.sum(dtype=tr.f32), "for a type use astype"),
        (lambda x: x if x else -x, "use tileroller.where"),
        (lambda x: x[x > 0], "depends on the data; use tileroller.where"),
        (lambda x: x[[0, 1]], "integer arrays that are arguments"),
        (lambda x: x[64], "index 64 is outside an axis of 64"),
        (lambda x: x[0, 0, 0], "too many indices"),
        (lambda x: x.sum(2), "axis is 2"),
        (lambda x: x.reshape(5, -1), "number of elements differs"),
        (lambda x: tr.topk(x, 17), "at most 16"),
        (lambda x: tr.concat([x, x[:3]], axis=1), "their other sizes differ"),
        (lambda x: tr.pad(x, 1, "edge"), "For others use concat"),
        (lambda x: tr.einsum("ij,jk->il", x, x), "letters of the operands"),
        (lambda x: x.at[0].set(1, mode="clip"), "use 'drop'"),
        (lambda x: tr.quantize(x[:, :33], "mxfp4"), "multiple of 32"),
        (lambda x: tr.quantize(x, "mxfp5"), "use one of mxfp4"),
        (lambda x: x.astype("f17"), "use one of f64"),
    ],
)
def test_a_refusal_names_the_line_and_the_way_out(body, way_out):
    with pytest.raises(tr.Error, match=rf"(?s){way_out}.*at \S*test_errors.py:\d+: .*lambda x"):
        tr.kernel(body)(X)
