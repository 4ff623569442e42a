"""The kernel's arguments: whatever the host can work out, packed into one block."""

from dataclasses import dataclass
from typing import NamedTuple

from tileroller.codegen.lane.statements import TensorMap
from tileroller.expr import Expr, Stage, variable
from tileroller.numerics.types import DType

TENSOR_MAP_BYTES = 128


class Slot(NamedTuple):
    """Names the variable that stands for an argument."""

    offset: int
    size: int


@dataclass(frozen=True)
class Argument:
    slot: Slot
    value: Expr | TensorMap


class Arguments:
    def __init__(self) -> None:
        self._slots: dict[Expr | TensorMap, Slot] = {}
        self.size = 0

    def listed(self) -> tuple[Argument, ...]:
        return tuple(Argument(slot, value) for value, slot in self._slots.items())

    def scalar(self, value: Expr, dtype: DType) -> Expr:
        """A variable of 32 or 64 bits, whose low bits are those of `value`."""
        return variable(self._place(value, dtype.bits // 8), dtype, Stage.LAUNCH)

    def tensor_map(self, tensor: TensorMap) -> int:
        return self._place(tensor, TENSOR_MAP_BYTES).offset

    def _place(self, value: Expr | TensorMap, size: int) -> Slot:
        if value not in self._slots:
            self.size += -self.size % min(size, 64)
            self._slots[value] = Slot(self.size, size)
            self.size += size
        return self._slots[value]
