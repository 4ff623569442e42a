"""Filling in a kernel's block of arguments."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from struct import Struct
from typing import Any

import numpy as np

from tileroller.codegen import Launch
from tileroller.codegen.arguments import Slot
from tileroller.codegen.lane.statements import TensorMap
from tileroller.errors import Error
from tileroller.expr import ZERO, Expr
from tileroller.expr.script import Script, Term, function_of, tuple_of
from tileroller.numerics.types import DType, index
from tileroller.runtime.device import LaunchValues
from tileroller.runtime.identity import cache_by_identity

_ALIGNMENT = 64
_WORDS = {4: "I", 8: "Q"}
_write_address = Struct("<Q").pack_into
_Scalars = Sequence[tuple[Slot, Expr]]
_Checks = Sequence[tuple[Expr, str]]


class _Form:
    """How a kernel's block follows from values, of which some names are fixed. It serves all sizes."""

    def __init__(self, launch: Launch, fixed_names: tuple[str, ...]) -> None:
        def changes(x: Expr) -> bool:
            return any(var.value not in fixed_names for var in x.variables)

        scalars = [(argument.slot, argument.value) for argument in launch.arguments if isinstance(argument.value, Expr)]
        fixed = sorted((pair for pair in scalars if not changes(pair[1])), key=lambda pair: pair[0])
        self.addresses = [(slot.offset, x.value) for slot, x in scalars if changes(x) and _is_address(slot, x)]
        computed = [(slot, x) for slot, x in scalars if changes(x) and not _is_address(slot, x)]
        late_checks = [check for check in launch.checks if changes(check[0])]
        roots = [*(x for _, x in computed), *(condition for condition, _ in late_checks)]
        self.inputs = list({var.value for x in roots for var in x.variables}.difference(fixed_names))

        self.scratch_names, self.are_kept = [x.name for x in launch.scratch], [x.is_kept for x in launch.scratch]
        scratch = [ZERO if tensor.scratch_bytes is None else tensor.scratch_bytes for tensor in launch.scratch]
        maps = [_numbers_of(x.value) for x in launch.arguments if isinstance(x.value, TensorMap)]
        early_checks = [check for check in launch.checks if not changes(check[0])]
        self.fixed_values = _evaluator(early_checks, fixed, [launch.grid], scratch, *maps)
        self.write_fixed = Struct(_format(fixed)).pack_into
        self.computed_values = _evaluator(late_checks, computed) if self.inputs else None
        self.computed_writers = [(Struct("<" + _code(slot, x)).pack_into, slot.offset) for slot, x in computed]
        self.memory = ctypes.c_ubyte * (launch.argument_bytes + _ALIGNMENT)


_form = cache_by_identity(_Form)


class ArgumentBlock:
    """What follows from sizes and strides is written once. Only addresses and scalars are written for each launch.

    `maps` has the numbers of each tensor map: its rows in a box, its sizes and its strides.
    """

    __slots__ = ("_fixed", "_form", "_last_inputs", "address", "data", "grid", "maps", "scratch")

    def __init__(self, launch: Launch, fixed: LaunchValues) -> None:
        self._form = form = _form(launch, tuple(fixed))
        scalars, (grid,), scratch, *maps = form.fixed_values(fixed)
        self.grid: int = grid
        self.maps: list[tuple[int, ...]] = maps
        self.scratch: Sequence[tuple[str, int, bool]] = scratch and list(
            zip(form.scratch_names, scratch, form.are_kept, strict=True)
        )
        start = ctypes.addressof(memory := form.memory())
        self.address = start + (skipped := -start % _ALIGNMENT)
        self.data = memoryview(memory).cast("B")[skipped : skipped + launch.argument_bytes]
        form.write_fixed(self.data, 0, *scalars)
        self._fixed = fixed
        self._last_inputs: list[bytes] | None = None

    def update(self, changing: LaunchValues) -> None:
        form, data = self._form, self.data
        for offset, name in form.addresses:
            _write_address(data, offset, changing[name])
        if (
            form.computed_values
            and (inputs := [np.asarray(changing[name]).tobytes() for name in form.inputs]) != self._last_inputs
        ):
            (values,) = form.computed_values({**self._fixed, **changing})
            for (write, offset), value in zip(form.computed_writers, values, strict=True):
                write(data, offset, value)
            self._last_inputs = inputs


def _numbers_of(tensor: TensorMap) -> list[Expr | int]:
    return [tensor.box[1] if tensor.rows is None else tensor.rows, *tensor.sizes, *tensor.strides]


def _evaluator(checks: _Checks, scalars: _Scalars, *groups: Iterable[Expr | int]) -> Callable[[LaunchValues], Any]:
    """It makes the checks, and gives the scalars as `_code` packs them, and then each group of whole numbers."""

    def compiled(*, is_plain: bool) -> Callable[[LaunchValues], Any]:
        script = Script()

        def whole(x: Expr | int) -> Any:
            if isinstance(x, int):
                return x
            return script.formula(x, script.given) if is_plain else script.evaluated(x, script.given, int)

        def packed(slot: Slot, x: Expr) -> Term:
            if x.dtype.is_float:
                return script.evaluated(x, script.given, _to_bytes(x.dtype))
            bits = 8 * slot.size if x.dtype is index else x.dtype.bits
            is_narrowed = x.op == "convert" and x.args[0].dtype is index and x.dtype.is_integer  # as the mask does
            return script.term("{} & {}", whole(x.args[0] if is_narrowed else x), (1 << bits) - 1)

        tests = [Term("if not {}: raise {}({})", (whole(test), Error, message)) for test, message in checks]
        results = [[packed(*pair) for pair in scalars], *(list(map(whole, group)) for group in groups)]
        return function_of([*tests, Term("return {}", (tuple_of(list(map(tuple_of, results))),))])

    quickly, slowly = compiled(is_plain=True), cache(partial(compiled, is_plain=False))

    def values_of(given: LaunchValues) -> Any:
        try:
            return quickly(given)
        except (ZeroDivisionError, ValueError):  # where NumPy's integers have a result, and Python's have none
            return slowly()(given)

    return values_of


@cache
def _to_bytes(dtype: DType) -> Callable[[Any], bytes]:
    return lambda value: np.asarray(value, dtype.numpy).tobytes()


def _code(slot: Slot, x: Expr) -> str:
    """For `struct`."""
    return f"{slot.size}s" if x.dtype.is_float else _WORDS[slot.size]


def _format(scalars: _Scalars) -> str:
    """They are in order, and what lies between them becomes zeros."""
    text, end = "<", 0
    for slot, x in scalars:
        if slot.offset < end:
            raise Error(f"the kernel's arguments overlap at byte {slot.offset}; save it again")
        text, end = f"{text}{slot.offset - end}x{_code(slot, x)}", slot.offset + slot.size
    return text


def _is_address(slot: Slot, x: Expr) -> bool:
    return x.op == "var" and x.dtype is index and slot.size == 8
