"""Checking a call's arrays against all that a saved kernel assumes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tileroller.api.calls import check_writable, common_device
from tileroller.api.saved.arguments import parts_of
from tileroller.api.saved.interface import CONTIGUOUS, Array, Condition, Interface, Range
from tileroller.api.saved.wording import in_python, needs, spelled
from tileroller.errors import Error
from tileroller.expr import Expr, evaluate
from tileroller.program.tensor import Strided, Tensor
from tileroller.runtime.arrays import array_kind
from tileroller.runtime.device import Device, FrameworkArray

_ADVICE = "pass arrays like those that it was compiled for, or compile and save it for these"


class GivenArray(NamedTuple):
    array: Array
    shape: tuple[int, ...]  # in elements
    tensor: Strided


def described_arrays(
    interface: Interface, arguments: Sequence[Any], out: Sequence[FrameworkArray]
) -> tuple[list[GivenArray], Device | None]:
    """Those of a call, and where they are."""
    parameters = [p for p in interface.parameters if not p.constant]
    if out and len(out) != len(interface.results):
        raise Error(f"out= has {len(out)} arrays, but {interface.name} returns {len(interface.results)}")
    pairs = [pair for p, argument in zip(parameters, arguments, strict=True) for pair in parts_of(p, argument)]
    given, devices = [], []
    for array, value in (*pairs, *zip(interface.results, out, strict=False)):
        kind = array_kind(type(value))  # type: ignore[arg-type]
        if kind is None or isinstance(getattr(value, "array", value), Tensor):
            raise Error(f"{array.label} is a {type(value).__name__}; the saved kernel takes an array there")
        tensor = _of_type(array, kind.describe(value))
        given.append(GivenArray(array, tuple(value.shape), tensor))
        devices.append(kind.device(value))
    check_writable(out)
    return given, common_device(devices)


class CheckedCall:
    """What tracing would have found, read from the interface instead. Results that are not `given` are row-major."""

    def __init__(self, interface: Interface, given: Sequence[GivenArray]) -> None:
        self._interface, self._values = interface, dict[str, int]()
        self.tensors = {array.name: tensor for array, _, tensor in given}
        self._take_sizes([(array, shape) for array, shape, _ in given])
        allocated = {result.name: result for result in interface.results if result.name not in self.tensors}
        for name, result in allocated.items():
            self.tensors[name] = _of_type(result, Tensor([*map(self.value, result.shape)], result.dtype).strided())
        for array in interface.arrays:
            _check_layout(array, self.tensors[array.name], "give out=" if array.name in allocated else _ADVICE)
        self._take_strides()

    def value(self, x: Expr) -> int:
        try:
            return int(evaluate(x, self._values))
        except ZeroDivisionError:
            raise Error(f"the saved kernel needs {spelled(x, in_python)}, which divides by 0 here; {_ADVICE}") from None

    def _take_sizes(self, shapes: Sequence[tuple[Array, tuple[int, ...]]]) -> None:
        for array, shape in shapes:
            if len(shape) != len(array.shape):
                raise self._wrong_shape(array, shape)
            for wanted, size in zip(array.shape, shape, strict=True):
                if wanted.op == "var":
                    self._values.setdefault(wanted.value, size)
        for array, shape in shapes:
            if any(x.op == "var" and self.value(x) != size for x, size in zip(array.shape, shape, strict=True)):
                raise self._wrong_shape(array, shape)
        for named in self._interface.sizes:
            size = self._values[named.name] if named.equals is None else self.value(named.equals)
            if self._values.setdefault(named.name, size) not in named.allowed:
                raise Error(f"{in_python(named.name)} is {size}, and the saved kernel takes {named.allowed}; {_ADVICE}")
        # Shapes that follow from others may mean nothing until these hold.
        on_sizes = [x for x in self._interface.conditions if self._values.keys() >= set(_names_in(x))]
        if refusal := self._refusal(on_sizes):
            raise refusal
        for array, shape in shapes:
            if shape != tuple(map(self.value, array.shape)):
                raise self._wrong_shape(array, shape)

    def _wrong_shape(self, array: Array, shape: tuple[int, ...]) -> Error:
        def shown(x: Expr) -> str:
            is_known = x.variables and all(var.value in self._values for var in x.variables)
            return spelled(x, in_python) + (f"={self.value(x)}" if is_known else "")

        wanted = ", ".join(map(shown, array.shape))
        return Error(f"{array.label} has shape {shape}, and the saved kernel takes ({wanted})")

    def _take_strides(self) -> None:
        """A dimension that is never stepped along may claim any stride: its own, or else that of a row-major array."""
        refusals = []
        for is_row_major in (False, True):
            for array in self._interface.arrays:
                self._values |= _layout_values(array, self.tensors[array.name], is_row_major)
            if (refusal := self._refusal(self._interface.conditions)) is None:
                return
            refusals.append(str(refusal))
        raise Error(refusals[0])

    def _refusal(self, conditions: Sequence[Condition]) -> Error | None:
        for condition in conditions:
            if not self.value(condition.unless) and not self.value(condition.test):
                names = sorted(var.value for var in condition.test.variables or condition.unless.variables)
                found = ", ".join(f"{in_python(name)} is {self._values[name]}" for name in names)
                unit = " (strides are in bytes)" * any(".stride" in name for name in names)
                return Error(f"the saved kernel {needs(condition, in_python)}, and {found}{unit}; {_ADVICE}")
        return None


def _names_in(condition: Condition) -> list[str]:
    return [var.value for x in (condition.test, condition.unless) for var in x.variables]


def _layout_values(array: Array, tensor: Strided, is_row_major: bool) -> dict[str, int]:
    values, row_major = {array.name: tensor.address}, tensor.dtype.bits
    for d in reversed(range(len(tensor.shape))):
        bits, allowed, is_idle = tensor.strides[d], array.strides[d], tensor.shape[d] == 1 or 0 in tensor.shape
        bits = row_major if is_idle and is_row_major else bits
        if isinstance(allowed, Range):
            values[array.stride_name(d)] = bits // 8 if bits // 8 in allowed else 0
        row_major = bits * tensor.shape[d]
    return values


def _of_type(array: Array, tensor: Strided) -> Strided:
    if tensor.dtype is not array.dtype:
        raise Error(f"{array.label} is an array of {tensor.dtype}, and the saved kernel takes {array.dtype}")
    if tensor.indexing != array.indexing:
        raise Error(f"{array.label} has another layout, block or axis of blocks than the saved kernel takes; {_ADVICE}")
    return tensor


def _check_layout(array: Array, tensor: Strided, advice: str) -> None:
    if 0 in tensor.shape:
        return
    if tensor.address % max(array.alignment, 1):
        raise Error(
            f"the address of {array.label} is no multiple of {array.alignment}, as the saved kernel needs; {advice}"
        )
    for dimension, (size, bits, allowed) in enumerate(zip(tensor.shape, tensor.strides, array.strides, strict=True)):
        suits = bits % 8 == 0 and bits // 8 in allowed if isinstance(allowed, Range) else bits == array.dtype.bits
        if size > 1 and not suits:
            wanted = "contiguous elements" if allowed == CONTIGUOUS else allowed
            raise Error(
                f"{array.label} has a stride of {bits / 8:.15g} bytes along dimension {dimension}, "
                f"where the saved kernel takes {wanted}; {advice}"
            )
