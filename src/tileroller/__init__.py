"""A GPU kernel generator: a few lines of tensor arithmetic become one kernel."""

from tileroller.api.kernel import kernel
from tileroller.api.matmul import matmul
from tileroller.command.tensor import Tensor
from tileroller.errors import Error
from tileroller.numerics.types import bf16, f16, f32, f64, i32, u32
from tileroller.schedule import Schedule

__all__ = ["Error", "Schedule", "Tensor", "bf16", "f16", "f32", "f64", "i32", "kernel", "matmul", "u32"]
