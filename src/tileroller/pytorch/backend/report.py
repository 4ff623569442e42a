"""What a graph has become."""

from dataclasses import dataclass
from typing import NamedTuple

from tileroller.api.kernel import CompiledKernel


class KernelUse(NamedTuple):
    operators: tuple[str, ...]  # its products and reductions, or if it has none, what it stores
    calls: int
    compiled: CompiledKernel  # for the sizes that the graph was traced with


class LeftOut(NamedTuple):
    name: str
    calls: int
    reason: str


@dataclass(frozen=True)
class GraphReport:
    name: str  # inference, forward or backward
    kernels: tuple[KernelUse, ...]
    in_pytorch: tuple[LeftOut, ...]
    not_inlined: tuple[LeftOut, ...]  # the model's own kernels, which are called as they are

    @property
    def launches(self) -> int:
        """Of its `kernels`, in one call."""
        return sum(use.calls * use.compiled.report.launches for use in self.kernels)

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.launches} launches, from {len(self.kernels)} kernels"]
        for operators, calls, compiled in self.kernels:
            launches = compiled.report.launches
            lines.append(f"  {calls} × {', '.join(operators)}" + f" ({launches} launches)" * (launches > 1))
        lines += [f"  {calls} × {name} by itself: {reason}" for name, calls, reason in self.not_inlined]
        lines += [f"  {calls} × {name} in PyTorch: {reason}" for name, calls, reason in self.in_pytorch]
        return "\n".join(lines)
