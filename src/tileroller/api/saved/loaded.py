"""Calling a saved kernel. It cannot compile a variant, so a call that its code does not suit is refused."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tileroller.api.building import COMPILING
from tileroller.api.calls import Call, Calls, Layout, SettledLaunch, as_list, keys_and_values
from tileroller.api.hooks import in_torch_compile, mark_written, outside_graph
from tileroller.api.lazy import any_lazy, call_on_plain_arrays
from tileroller.api.report import Report
from tileroller.api.saved.archive import read_contents, save
from tileroller.api.saved.arguments import bind
from tileroller.api.saved.checking import CheckedCall, described_arrays
from tileroller.api.saved.contents import Contents, Step
from tileroller.expr import FALSE
from tileroller.numerics.recipes import Assembler, Recipe
from tileroller.runtime.device import Device, FrameworkArray
from tileroller.runtime.emulated import Emulator


@dataclass(frozen=True, eq=False, repr=False)
class SavedKernel:
    """It is called like the kernel that was saved, on arrays of the same types, layouts and alignment."""

    _contents: Contents
    _device: Device | None = None  # that stands in for the arrays' own
    _quantized: Callable[..., object] | None = None  # the class `Quantized`
    _calls: Calls = field(default_factory=Calls, init=False)

    def __repr__(self) -> str:
        return f"<saved kernel {self._contents.interface.name} for {self._contents.code.target}>"

    def __call__(self, /, *args: Any, out: FrameworkArray | None = None, **kwargs: Any) -> Any:
        if in_torch_compile():
            return outside_graph(self, *args, **kwargs, out=out)
        results = as_list(out)
        given = bind(self._contents.interface, args, kwargs)
        key, parts, values = keys_and_values([*given, *results])
        if (call := self._calls.get(key)) is None:
            if any_lazy(parts):
                return call_on_plain_arrays(lambda a, k, out: self(*a, **k, out=out), args, kwargs, results)
            with COMPILING:
                call = self._calls.add(key, self._prepare(given, results))
        if results:
            mark_written(results)
        return call.run(parts, values)

    def _prepare(self, arguments: Sequence[Any], out: Sequence[FrameworkArray]) -> Call:
        interface = self._contents.interface
        given, own_device = described_arrays(interface, arguments, out)
        checked, device = CheckedCall(interface, given), self._device or own_device or Emulator()
        device.check(self._contents.code.target)
        layout = call_layout(self._contents, checked, list(map(self._assembler, interface.recipes)))
        return Call(layout, self._contents.steps, device, allocates=not out)

    def _assembler(self, recipe: Recipe | None) -> Assembler | None:
        if recipe is None:
            return None
        assert self._quantized is not None
        return Assembler(self._quantized, recipe)

    @property
    def assembly(self) -> str:
        """AMDGPU assembly or PTX, of the launch with the most work."""
        return self._contents.code.assembly

    @property
    def binary(self) -> bytes:
        """A code object or cubin."""
        return self._contents.code.binary()

    @property
    def report(self) -> Report:
        return self._contents.report

    def save(self, path: str | os.PathLike[str]) -> None:
        """So an archive becomes assembly to edit, and that an archive again."""
        save(self._contents, path)


def open_kernel(path: object, quantized: Callable[..., object]) -> SavedKernel:
    return SavedKernel(read_contents(path), _quantized=quantized)


def call_layout(contents: Contents, checked: CheckedCall, assemblers: Sequence[Assembler | None]) -> Layout:
    interface = contents.interface
    parameters = [p for p in interface.parameters if not p.constant]
    names = [name for p in parameters for name in [array.name for array in p.arrays] or [p.value_name]]
    return Layout(
        [*names, *(result.name for result in interface.results)],
        checked.tensors,
        [(tuple(map(checked.value, result.shape)), result.dtype) for result in interface.results],
        interface.returns_tuple,
        assemblers,
        [_settled(step, checked) for step in contents.steps],
        {name: checked.value(size) for name, size in contents.temporaries.items()},
        [array.name for array in (*contents.loaded, *interface.results)],
        lambda result, argument: bool(checked.value(interface.in_place.get((result, argument), FALSE))),
    )


def _settled(step: Step, call: CheckedCall) -> SettledLaunch:
    """A copied pair at one address has one layout too, or else the call is refused for its overlap."""
    fixed = {name: call.value(x) for name, x in step.values.items()}
    views = {name: (base, call.value(offset)) for name, (base, offset) in step.views.items()}
    return SettledLaunch(fixed, views, bool(call.value(step.is_skipped)), step.copied)
