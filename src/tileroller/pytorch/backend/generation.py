"""Generating the kernel of a region before its first call, so that one that is refused can still be gone round."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from torch.fx import Node

from tileroller.api.building import COMPILING
from tileroller.api.kernel import CompiledKernel, Kernel, example_of
from tileroller.api.workers import CompileJob, compile_all, open_pool
from tileroller.errors import Error
from tileroller.numerics.types import u8
from tileroller.program.tensor import Tensor
from tileroller.pytorch.backend.formulas import RegionFormula, RegionParameter
from tileroller.pytorch.backend.kernel_calls import InlinedKernel, QuantizedArgument
from tileroller.pytorch.backend.nodes import value
from tileroller.pytorch.backend.progress import with_progress
from tileroller.pytorch.backend.sizes import Symbolic, Symbols
from tileroller.pytorch.backend.translation import Argument, Translation, stand_in
from tileroller.runtime import cache
from tileroller.schedule import Schedule

# Fewer kernels take no longer than starting the workers, and fewer cores gain too little.
_LEAST_KERNELS, _LEAST_CORES = 6, 4
_kernels: WeakValueDictionary[RegionFormula, Kernel] = WeakValueDictionary()


class ExampleCall:
    """Of a region's kernel, with stand-ins for the tensors that the graph was traced with."""

    def __init__(self, translation: Translation, destinations: Mapping[Node, Node], symbols: Symbols) -> None:
        self.kernel = _kernel_of(translation)
        examples = {x: _example(x, parameter, symbols) for x, parameter in translation.parameters.items()}
        self._args = list(examples.values())
        results = translation.stored_like.items()
        self._out = [examples.get(destinations.get(x)) or stand_in(value(like)) for x, like in results]

    def compiled(self, target: str) -> CompiledKernel:
        return self.kernel.compile(*self._args, out=self._out, target=target)

    def jobs(self, target: str) -> Iterator[CompileJob]:
        with COMPILING, suppress(Error):  # which `compiled` raises again
            launches = example_of(self.kernel, self._args, {}, self._out).signature.launches().each
            return (CompileJob(launch.problem, launch.sizes, target, Schedule()) for launch in launches)
        return iter(())


def fill_cache(calls: Sequence[ExampleCall], target: str, description: str) -> None:
    """From several processes, if that pays."""
    if len(calls) >= _LEAST_KERNELS and (os.cpu_count() or 1) >= _LEAST_CORES and cache.folder() is not None:
        jobs = [job for call in calls for job in call.jobs(target)]
        with open_pool(None, None) as pool:
            for _ in with_progress(compile_all(pool, jobs), len(jobs), description):
                pass


def _kernel_of(translation: Translation) -> Kernel:
    formula = translation.formula
    if (kernel := _kernels.get(formula)) is None:
        inlined = tuple(x.lower.kernel for x in formula.operations if isinstance(x.lower, InlinedKernel))
        function: Any = partial(RegionFormula.trace, formula, inlined)
        function.__name__ = "_".join(name.rpartition(".")[2] for name in translation.operators[:4])
        kernel = _kernels[formula] = Kernel(function)
    return kernel


def _example(argument: Argument, parameter: RegionParameter, symbols: Symbols) -> Any:
    if isinstance(argument, Symbolic):
        return Tensor((symbols.example[argument.name], 0), u8)
    if isinstance(argument, QuantizedArgument):
        return argument.assembled([stand_in(value(part)) for part in argument.parts])
    if parameter.dtype is not None:
        return 1.0 if parameter.dtype.is_float else 1
    return stand_in(value(argument))
