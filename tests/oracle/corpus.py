"""Small kernels that between them contain every instruction that we generate."""

import os
from functools import cache, partial
from unittest import mock

import numpy as np

import tileroller as tr
from tileroller.api import building
from tileroller.codegen import amdgpu
from tileroller.errors import Unfit
from tileroller.numerics import mx
from tileroller.targets import find_target

THOROUGH = bool(os.environ.get("ORACLE_THOROUGH"))
_SCHEDULERS = ("sequential", "round_robin", "random", "cooperative", "priority")
_FAR = 2**28  # a stride that puts a tile's rows beyond a buffer's reach


def _matrix(dtype, strides=None):
    return tr.Tensor((512, 512), dtype, strides)


def _quantized(format, axis=-1):
    data = np.zeros((512, 64 * mx.FORMATS[format].bits), np.uint8)
    return tr.Quantized(data, np.zeros((512, 16) if axis == -1 else (16, 512), np.uint8), format, axis=axis)


def _operand(dtype):
    formats = {element: name for name, element in mx.FORMATS.items()}
    return tr.Quantized(_quantized(formats[dtype]).data, None, formats[dtype]) if dtype.bits < 8 else _matrix(dtype)


def _compile(function, *arguments, target, out=None, **schedule):
    tr.kernel(function).compile(*arguments, out=out, target=target, schedule=tr.Schedule(**schedule))


def _gemm(a, b, function=lambda a, b: a @ b, *more, **schedule):
    return partial(_compile, function, a, b, *more, **{"tile": (32, 32, 32), "waves": (1, 1), **schedule})


def _elementwise(function, *dtypes):
    arrays = (tr.Tensor((512,), dtype) for dtype in dtypes)
    return partial(_compile, function, *arrays, tile=(1, 64), waves=(1, 1))


def _floats(x, y):
    return tr.where((x < y) & (x != 1) | ~(x >= 2) ^ (y == 0), x / y, abs(x) * y - x) + tr.maximum(x, -y), x <= y


def _functions(x):
    return tr.gelu(x) + tr.log(x) * tr.sqrt(x) - tr.tanh(x) + tr.minimum(x, 3)


def _integers(x, y):
    mixed = tr.where(x < y, x * y, ~x & y) - tr.maximum(x, y) + (abs(x) ^ 5) | tr.minimum(x, 9)
    return mixed, x.astype(tr.f32), x >= y


def _conversions(*types):
    return _elementwise(lambda x: tuple(x.astype(dtype) for dtype in types), tr.f32)


def _widened(*arrays):
    return sum(x.astype(tr.f32) for x in arrays)


def _rounded(x):
    generator = tr.Generator(1, per_thread=True)
    types = tr.f16, tr.bf16, tr.e4m3, tr.e5m2, tr.e4m3fnuz, tr.e5m2fnuz
    return tuple(tr.stochastic_round(x, dtype, generator) for dtype in types)


def _quotients(x, y):
    return (x / (x + 1)).astype(tr.f64) / y, x < 3


def _chain(q, k, v):
    return tr.softmax(q @ k.T * 0.3).astype(v.dtype) @ v


def _few(target):
    """These have every class of instruction, but for some matrix instructions."""
    half, far, depth = _matrix(tr.f16), _matrix(tr.f16, (_FAR, 1)), 32 if target in ("gfx950", "gfx1250") else 16
    small = {"tile": (16, 32, depth) if target.startswith("gfx10") else (16, 16, depth)}
    chained = tr.f32 if target.startswith("gfx10") else tr.f16
    return {
        "Stream-K": _gemm(half, half, **small, stream_k="standard", load_a="registers", load_b="registers"),
        "direct loads": _gemm(half, half.T, **small, load_a="direct", load_b="direct", scheduler="random"),
        "tensor copies": _gemm(half, half.T, **small, load_a="tdm", load_b="tdm"),
        "quotients": _elementwise(_quotients, tr.f32, tr.f64),
        "a chain": partial(_compile, _chain, *[tr.Tensor((512, 32), chained)] * 3, tile=(32, 32, 32), waves=(1, 1)),
        "far strides": partial(_compile, lambda x: x + 1, far, out=far, tile=(16, 32), waves=(1, 1)),
    }


def _instructions(target):
    """A product for each matrix instruction, but for those that differ only in formats that take equally long."""
    for matrix in {(i.opcode, i.passes): i for i in reversed(find_target(target).instructions)}.values():
        (m, n, k), (left, right) = matrix.shape, (_operand(tr.i8 if t is tr.i32 else t) for t in matrix.inputs)
        fields = {"instruction": matrix.shape, "stages": 1, "accumulation": matrix.opt_in}
        yield matrix.name, _gemm(left, right.T, tile=(m, n, max(2 * k, 16)), **fields)


def _many(target):
    half, byte, double = _matrix(tr.f16), _matrix(tr.e4m3), _matrix(tr.f64)
    far, odd = _matrix(tr.f16, (_FAR, 1)), _matrix(tr.f16, (513, 1))
    fp4, fp6, fp8 = (_quantized(format) for format in ("mxfp4", "mxfp6_e2m3", "mxfp8_e4m3"))
    deep = {"tile": (32, 32, 128)}
    return {
        **dict(_instructions(target)),
        **{name: _gemm(half, half, tile=(64, 64, 32), waves=(2, 2), scheduler=name) for name in _SCHEDULERS},
        "large": _gemm(half, half.T, tile=(256, 256, 64), waves=(2, 2)),
        "registers": _gemm(half, half.T, load_a="registers", load_b="registers", stages=1),
        "three stages": _gemm(half, half.T, load_a="direct", load_b="direct", stages=3),
        "direct and registers": _gemm(half, half.T, load_a="direct", load_b="registers", scheduler="random"),
        "transposed bytes": _gemm(byte.T, byte, tile=(16, 32, 128)),
        "unaligned": _gemm(odd, odd, tile=(16, 32, 32)),
        "far operands": _gemm(far, far.T),
        "MX": _gemm(fp4, fp8.T, **deep),
        "MX, 32×32": _gemm(fp4, fp4.T, **deep, instruction=(32, 32, 64)),
        "MX, scales in LDS": _gemm(fp6, fp4.T, **deep, scales="lds", scheduler="random"),
        "MX, transposed": _gemm(_quantized("mxfp6_e2m3", -2).T, _quantized("mxfp4", -2), **deep),
        "two-tile Stream-K": _gemm(half, half.T, stream_k="two_tile", waves=(2, 1)),
        "waves along K": _gemm(half, half.T, tile=(32, 32, 64), waves=(1, 1, 2)),
        "two products": _gemm(half, half.T, lambda a, b, c: tr.relu(a @ b) * (a @ c), half.T, tile=(16, 32, 32)),
        "f64 epilogue": _gemm(double, double, lambda a, b, c: a @ b / c, double, tile=(16, 32, 8), scheduler="random"),
        "f32 arithmetic": _elementwise(_floats, tr.f32, tr.f32),
        "f64 arithmetic": _elementwise(_floats, tr.f64, tr.f64),
        "functions": _elementwise(_functions, tr.f32),
        "i32 arithmetic": _elementwise(_integers, tr.i32, tr.i32),
        "u32 arithmetic": _elementwise(_integers, tr.u32, tr.u32),
        "i64 arithmetic": _elementwise(_integers, np.int64, np.int64),
        "to floats": _conversions(tr.f16, tr.bf16, tr.f64, tr.e4m3, tr.e5m2, tr.e4m3fnuz, tr.e5m2fnuz),
        "to integers": _conversions(tr.i8, tr.i32, tr.u32),
        "widening": _elementwise(_widened, tr.f16, tr.bf16, tr.f64, tr.e4m3, tr.e5m2, tr.e4m3fnuz, tr.e5m2fnuz, tr.i8),
        "dropout": _elementwise(lambda x: tr.dropout(x, 0.25, 7), tr.f32),
        "stochastic rounding": _elementwise(_rounded, tr.f32),
        "wide stores": partial(_compile, lambda x: x + 1, _matrix(tr.f32), tile=(4, 256), waves=(1, 1)),
    }


@cache
def kernels(target, thorough):
    """By name, the instructions of each kernel that the target has the hardware for, before they get any waits."""
    found = {}
    for name, recipe in (_few(target) | (_many(target) if thorough else {})).items():
        with (
            mock.patch.object(building, "_code", building._code.__wrapped__),  # which remembers
            mock.patch.object(amdgpu, "protect", wraps=amdgpu.protect) as protect,
        ):
            try:
                recipe(target=target)
            except Unfit:
                continue
        found |= {f"{name} {n}": call.args[0] for n, call in enumerate(protect.call_args_list)}
    return found
