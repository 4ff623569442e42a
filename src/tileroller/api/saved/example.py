"""Working out a kernel's interface from the call that it was compiled for."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tileroller.api.building import Built, Options, Runnable, build
from tileroller.api.calls import Signature, keys_and_values, part_name
from tileroller.api.launches import Launches
from tileroller.api.saved.assumptions import Assumptions
from tileroller.api.saved.contents import Contents
from tileroller.api.saved.declarations import Declarations
from tileroller.api.saved.formula import ArrayLayout, Formula, write_formula
from tileroller.api.saved.interface import Array, Interface, Parameter, constant_text
from tileroller.errors import Error, Unfit
from tileroller.numerics.recipes import Assembler
from tileroller.numerics.types import as_dtype, i64
from tileroller.plan.partition import partition
from tileroller.program.program import value_name
from tileroller.program.stages import Memory
from tileroller.program.tensor import Tensor
from tileroller.runtime.arrays import Composite, Stored, array_kind
from tileroller.runtime.device import FrameworkArray
from tileroller.targets import Target

Tracer = Callable[[Sequence[Any], Mapping[str, Any], Sequence[Any]], Signature]


class Example:
    """A call, without the memory of its arrays."""

    def __init__(
        self,
        tracer: Tracer,
        function: inspect.Signature,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        out: Sequence[FrameworkArray],
    ) -> None:
        self.signature, self._tracer = tracer(args, kwargs, out), tracer
        self._keywords, self._positional = list(kwargs), len(args)
        arguments = *args, *kwargs.values(), *out
        self._given = [_without_memory(argument) for argument in arguments]
        self._function = function
        parts = (part for x in arguments for part in (x.parts if isinstance(x, Composite) else [x]))
        self._identities = dict(zip(self.signature.names, map(id, parts), strict=False))

    def are_one_array(self, first: str, second: str) -> bool:
        is_same_object = self._identities[first] == self._identities.get(second)
        return is_same_object or self.signature.tensors[first].address == self.signature.tensors[second].address != 0

    def contents(self, options: Options, built: Sequence[Runnable]) -> Contents:
        """`built` has the code of each launch that these options give."""
        trace, launches = self.signature.trace, self.signature.launches(options.schedule)
        declared = Declarations(self.signature, launches)
        # Products and element-wise arithmetic take any strides, which launches that merge dimensions do not.
        spare = self._unmerged(launches, options, built[0].code.target) if declared.has_product_names else None
        declared = Declarations(self.signature, spare[0]) if spare else declared
        assumed = Assumptions(declared, launches, built)
        if spare:
            assumed.fall_back_on(Assumptions(declared, *spare))
        interface = Interface(
            trace.program.name,
            declared.sizes,
            self._parameters(declared.arrays),
            tuple(declared.arrays[result.name] for result in trace.results),
            trace.returns_tuple,
            tuple(x.recipe if isinstance(x, Assembler) else None for x in trace.assemblers),
            assumed.conditions,
            assumed.in_place,
        )
        # The user's line would put paths into the file, and keep equal kernels apart.
        cuts = tuple(cut.partition("\n")[0] for cut in launches.partition.cuts) if len(built) > 1 else ()
        main, temporary_bytes = launches.each.index(launches.main), sum(launches.temporaries.values())
        formula = write_formula(self._formula(declared.memories, interface))
        return Contents(interface, assumed.steps, assumed.temporaries, main, cuts, temporary_bytes, formula)

    def _formula(self, memories: Mapping[str, Memory], interface: Interface) -> Formula:
        program, given = self.signature.trace.program, dict(zip(self.signature.parameters, self._given, strict=False))
        arrays = {
            name: ArrayLayout(tuple(map(program.sizes.of, memories[name].shape)), tensor.strides, tensor.address % 16)
            for name, tensor in self.signature.tensors.items()
        }
        numbers = {p.value_name: keys_and_values([given[p.name]])[2][0] for p in interface.parameters if p.number}
        return Formula(program, arrays, numbers)

    def _unmerged(self, merged: Launches, options: Options, target: Target) -> tuple[Launches, list[Built]] | None:
        """None if nothing was merged, or if the schedule that was given fits only the merged dimensions."""
        cut = partition(self.signature.trace.program, options.schedule, merges=False)
        if [x.extents for x in cut.fusions] == [x.extents for x in merged.partition.fusions]:
            return None
        launches, all_built = Launches.of(cut, self.signature.tensors), []
        for launch in launches.each:
            passes = options.passes if launch is launches.main else ()
            own = Options(target, launches.schedule_for(launch, options.schedule), passes)
            try:
                all_built.append(build(launch.problem, launch.sizes, target, own))
            except Unfit:
                return None
        return launches, all_built

    def _parameters(self, arrays: Mapping[str, Array]) -> tuple[Parameter, ...]:
        names = self.signature.parameters
        given = dict(zip(names, self._given, strict=False))
        bound = self._function.bind(*names[: self._positional], **{name: name for name in self._keywords})
        parameters = (
            _parameter(name, given[name], name in bound.args, arrays) for name in (*bound.args, *bound.kwargs)
        )
        return tuple(replace(p, is_signed=p.number is i64 and not self._is_seed(p.name)) for p in parameters)

    def _is_seed(self, name: str) -> bool:
        """Only a seed may be 2^63 or more."""
        given, count = list(self._given), self._positional
        given[self.signature.parameters.index(name)] = 2**63
        keywords, out = dict(zip(self._keywords, given[count:], strict=False)), given[count + len(self._keywords) :]
        try:
            self._tracer(given[:count], keywords, out)
        except Error:
            return False
        return True


def _without_memory(argument: Any) -> Any:
    if isinstance(argument, Composite):
        composite = Composite()
        composite.parts, composite.is_transposed = tuple(map(_without_memory, argument.parts)), argument.is_transposed
        return composite
    if not (kind := array_kind(type(argument))):  # type: ignore[arg-type]
        return argument
    tensor, shape = kind.describe(argument), tuple(argument.shape)
    return Stored(
        Tensor((1,) * len(shape), tensor.dtype), tensor.dtype, shape, tensor.indexing, getattr(argument, "role", "")
    )


def _parameter(name: str, argument: Any, is_positional: bool, arrays: Mapping[str, Array]) -> Parameter:
    if isinstance(argument, Composite):
        own = tuple(arrays[part_name(name, part.role)] for part in argument.parts)
        return Parameter(name, is_positional, own, is_quantized=True, is_transposed=argument.is_transposed)
    if value_name(name) in arrays:
        return Parameter(name, is_positional, (arrays[value_name(name)],))
    (value,) = keys_and_values([argument])[2]
    if value is None:
        return Parameter(name, is_positional, constant=constant_text(argument))
    return Parameter(name, is_positional, number=as_dtype(value.dtype), value_name=value_name(name))
