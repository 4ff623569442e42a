"""The part of a call that a compiled graph holds fixed, and the shapes of its results."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import torch

from tileroller.api.building import COMPILING
from tileroller.api.calls import Signature
from tileroller.api.kernel import CompiledKernel, Kernel, options_of, signature_of
from tileroller.errors import Error
from tileroller.library.matmul import gemm
from tileroller.library.quantized import ARRAYS, Quantized, dequantizer
from tileroller.numerics.recipes import Assembling
from tileroller.numerics.types import as_dtype
from tileroller.program.tensor import Tensor
from tileroller.pytorch.symbols import guard, symbolic
from tileroller.runtime.arrays import Stored
from tileroller.runtime.pytorch import element_type
from tileroller.schedule import Schedule

Item = tuple[Any, ...]  # an argument's kind, and what is fixed about it
_PROCESS = uuid4().hex
_ANY_SIZE = 256  # for one that depends on data


@dataclass
class Form:
    kernel: Kernel
    items: tuple[Item, ...]
    keywords: tuple[str, ...]  # of the last items
    options: dict[str, Any]
    # These are known once `empty_results` has traced the kernel.
    returns_tuple: bool = False
    assemblers: tuple[Assembling | None, ...] = ()  # for each thing returned, if it is a Quantized

    def run(
        self, tensors: Sequence[torch.Tensor], integers: Sequence[int], floats: Sequence[float], out: Any
    ) -> list[torch.Tensor]:
        """A quantized result gives its arrays."""
        args, kwargs = self.arguments(tensors, integers, floats)
        if self.kernel is dequantizer:  # which needs no target for CPU tensors
            return [args[0].dequantize()]
        return flattened(self.kernel(*args, **kwargs, **self.options, out=out))

    @property
    def all_options(self) -> dict[str, Any]:
        """With those that a compiled kernel has of its own."""
        return options_of(self.kernel) if isinstance(self.kernel, CompiledKernel) else self.options

    def empty_results(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Traces the kernel on example sizes."""
        stand_ins = [Tensor([_example(size) for size in tensor.shape], tensor.dtype) for tensor in tensors]
        integers = [-1 if item[1] else 0 for item in self.items if item[0] == "integer"]  # within 64 bits
        args, kwargs = self.arguments(stand_ins, integers, [0.0] * len(self.items))
        with COMPILING:
            signature = signature_of(self.kernel, args, kwargs)
            trace = signature.trace
            parts = [part for x in (*args, *kwargs.values()) for part in getattr(x, "parts", [x])]
            symbols = _symbols(signature, parts, dict(zip(map(id, stand_ins), tensors, strict=True)))
            guard(trace.program.sizes, symbols)
            shapes = [[symbolic(size, symbols) for size in result.shape] for result in trace.results]
        self.returns_tuple, self.assemblers = trace.returns_tuple, trace.assemblers
        return [
            tensors[0].new_empty(shape, dtype=element_type(result.dtype))
            for shape, result in zip(shapes, trace.results, strict=True)
        ]

    def arguments(
        self,
        tensors: Sequence[torch.Tensor],
        integers: Sequence[int],
        floats: Sequence[float],
        *,
        has_memory: bool = True,
    ) -> tuple[list[Any], dict[str, Any]]:
        given = {"tensor": iter(tensors), "integer": iter(integers), "float": iter(floats)}

        def argument(item: Item) -> Any:
            match item:
                case "quantized", format, names, block, axis, layout, is_transposed:
                    arrays: dict[str, Any] = {"scales": None} | {name: next(given["tensor"]) for name in names}
                    fields = {"format": format, "block": block, "axis": axis, "layout": layout}
                    if not has_memory:
                        return _described(dict.fromkeys(ARRAYS) | arrays | fields | {"is_transposed": is_transposed})
                    q = Quantized(**arrays, **fields)
                    return q.T if is_transposed else q
                case "integer", offset:
                    return next(given["integer"]) + offset
                case "dtype", name:
                    return as_dtype(name)
                case "constant", value:
                    return value
            return next(given[item[0]])

        values, positional = list(map(argument, self.items)), len(self.items) - len(self.keywords)
        return values[:positional], dict(zip(self.keywords, values[positional:], strict=True))


def _described(fields: dict[str, Any]) -> Quantized:
    """Of tensors that are being traced, which its constructor could not look at."""
    q = Quantized.__new__(Quantized)
    vars(q).update(fields)
    return q


def flattened(returned: Any) -> list[Any]:
    """The arrays of all that a kernel returns."""
    if isinstance(returned, tuple | list):
        return [part for thing in returned for part in flattened(thing)]
    return (
        list(returned.arrays().values()) if isinstance(returned, Quantized) else [returned] * torch.is_tensor(returned)
    )


_FORMS: dict[str, Form] = {}


def find_form(name: str) -> Form:
    if name not in _FORMS:
        raise Error("a graph refers to a kernel of another process, as after torch.export; use torch.compile here")
    return _FORMS[name]


def register(
    identity: int,
    items: tuple[Item, ...],
    keywords: tuple[str, ...],
    target: Any,
    fields: Any,
    passes: Any,
    has_gradient: bool,
) -> str:
    """The name is part of the key of PyTorch's disk cache, so only our own kernels keep theirs between processes."""
    kernel = ctypes.cast(identity, ctypes.py_object).value  # TorchDynamo holds it, but passes on only constants
    name = kernel.__name__ if kernel in (gemm, dequantizer) and not has_gradient else f"{_PROCESS}.{identity}"
    name += repr((items, keywords, target, fields, passes))
    schedule = Schedule(**dict(fields)) if isinstance(fields, tuple) else fields
    options = {"target": target, "schedule": schedule, "passes": passes and dict(passes)}
    _FORMS.setdefault(name, Form(kernel, items, keywords, {key: value for key, value in options.items() if value}))
    return name


def _example(size: int | torch.SymInt) -> int:
    hint = size.node.hint if isinstance(size, torch.SymInt) else size
    return _ANY_SIZE if hint is None else int(hint)


def _symbols(signature: Signature, parts: Sequence[Any], tensors: dict[int, torch.Tensor]) -> dict[str, Any]:
    """PyTorch's size for each of the trace's. `tensors` has the one that each stand-in is for, by its `id`."""
    named, symbols = dict(zip(signature.names, parts, strict=False)), dict[str, Any]()
    for argument in signature.trace.program.arguments:
        part = named[argument.name]
        shape = list(tensors[id(part.array if isinstance(part, Stored) else part)].shape)
        if isinstance(part, Stored):
            if part.role:  # it has the sizes of the codes
                continue
            shape[-1] = shape[-1] * 8 // part.dtype.bits
        symbols |= {size.value: own for size, own in zip(argument.shape, shape, strict=True)}
    return symbols
