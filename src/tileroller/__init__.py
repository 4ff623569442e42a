"""A GPU kernel generator: a few lines of tensor arithmetic become one kernel."""

from tileroller.api.kernel import kernel
from tileroller.api.matmul import matmul
from tileroller.api.quantized import Quantized, quantize
from tileroller.api.saved import load
from tileroller.api.tuner import tune
from tileroller.command.functions import (
    abs,
    clip,
    exp,
    gelu,
    log,
    maximum,
    minimum,
    relu,
    sigmoid,
    silu,
    sqrt,
    tanh,
    where,
)
from tileroller.command.random import Generator, dropout, random, stochastic_round
from tileroller.command.tensor import Tensor
from tileroller.errors import Error
from tileroller.numerics.random import random_words
from tileroller.numerics.types import (
    bf16,
    e2m1,
    e2m3,
    e3m2,
    e4m3,
    e4m3fnuz,
    e5m2,
    e5m2fnuz,
    e8m0,
    f16,
    f32,
    f64,
    i8,
    i32,
    u8,
    u32,
)
from tileroller.schedule import Schedule

__all__ = [
    "Error",
    "Generator",
    "Quantized",
    "Schedule",
    "Tensor",
    "abs",
    "bf16",
    "clip",
    "dropout",
    "e2m1",
    "e2m3",
    "e3m2",
    "e4m3",
    "e4m3fnuz",
    "e5m2",
    "e5m2fnuz",
    "e8m0",
    "exp",
    "f16",
    "f32",
    "f64",
    "gelu",
    "i8",
    "i32",
    "kernel",
    "load",
    "log",
    "matmul",
    "maximum",
    "minimum",
    "quantize",
    "random",
    "random_words",
    "relu",
    "sigmoid",
    "silu",
    "sqrt",
    "stochastic_round",
    "tanh",
    "tune",
    "u8",
    "u32",
    "where",
]
