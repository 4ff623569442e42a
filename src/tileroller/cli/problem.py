"""The product that the command line describes."""

from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec

from tileroller.api.kernel import CompiledKernel
from tileroller.api.matmul import gemm
from tileroller.command.tensor import Tensor
from tileroller.numerics.types import DType
from tileroller.runtime.device import Device
from tileroller.runtime.emulated import Emulator
from tileroller.schedule import Schedule


def local_gpu() -> Device | None:
    if not find_spec("torch"):
        return None
    from tileroller.runtime.pytorch import current_gpu

    return current_gpu()


def local_target() -> str:
    return (local_gpu() or Emulator()).default_target.name


@dataclass(frozen=True)
class GemmProblem:
    sizes: tuple[int, int, int]
    factors: tuple[float, float]
    types: dict[str, DType]
    row_major: set[str]
    target: str
    schedule: Schedule

    def tensor(self, name: str) -> Tensor:
        m, n, k = self.sizes
        shape = {"a": (m, k), "b": (k, n)}.get(name, (m, n))
        return Tensor(shape, self.types[name]) if name in self.row_major else Tensor(shape[::-1], self.types[name]).T

    @cached_property
    def kernel(self) -> CompiledKernel:
        a, b, c, d = map(self.tensor, "abcd")
        return gemm.compile(a, b, c, *self.factors, None, out=d, target=self.target, schedule=self.schedule)
