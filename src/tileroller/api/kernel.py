"""`kernel`, and what its `compile` returns."""

import inspect
import os
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import astuple, replace
from functools import partial, update_wrapper
from itertools import count, islice
from typing import Any
from weakref import WeakSet

from tileroller.api.building import COMPILING, Built, Options, build
from tileroller.api.calls import Call, Calls, Signature, as_list, keys_and_values
from tileroller.api.families import Families, Family, family_of
from tileroller.api.guards import Guard
from tileroller.api.hooks import in_torch_compile, kernel_in_graph, mark_written, with_gradient
from tileroller.api.launches import Launches
from tileroller.api.lazy import any_lazy, call_on_plain_arrays
from tileroller.api.report import Report, report
from tileroller.api.saved import Contents, Example, save
from tileroller.api.tuned import look_again, tuned_schedule
from tileroller.errors import Error
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.verify import verify
from tileroller.passes.own import UserPass, blaming
from tileroller.passes.pipeline import PASSES, built_in, lower, run_built_in
from tileroller.plan.problem import Problem
from tileroller.program.program import Program, value_name
from tileroller.runtime.device import Device, Key, NeedsGradient
from tileroller.runtime.emulated import Emulator, Statistics
from tileroller.runtime.gpu import Gpu
from tileroller.schedule import Schedule
from tileroller.tracing.recording import is_tracing, refuse

_OPTIONS = ("out", "target", "schedule", "passes")


class _Function:
    """A user's function, with its arguments as one flat list."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise Error(f"kernel takes a function, and was given {function!r}")
        self.function, self.name = function, getattr(function, "__name__", "kernel")
        try:
            self.parameters = inspect.signature(function)
        except ValueError:
            raise Error(f"the parameters of {self.name} are unknown; call it from a function of your own") from None
        if taken := [name for name in _OPTIONS if name in self.parameters.parameters]:
            raise Error(f"{self.name} has a parameter {taken[0]}, which is an option of every kernel; rename it")
        self.passes: dict[Hashable, Any] = {}  # the kernels that its gradients have called for
        self.guard, self.dispatchers = Guard(function), WeakSet[_Dispatcher]()

    def follow_changes(self) -> None:
        """Forgets the traces if Python state that they have read has changed."""
        with COMPILING:
            if not self.guard.holds():
                for dispatcher in self.dispatchers:
                    dispatcher.forget()
                self.guard.reset()

    def names(self, positional: int, keywords: Container[str]) -> list[str]:
        """Of so many positional arguments."""
        named = [p.name for p in self.parameters.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
        numbers = (name for name in map(str, count()) if name not in keywords)
        return [
            named[i] if i < len(named) and named[i] not in keywords else n
            for i, n in zip(range(positional), numbers, strict=False)
        ]

    def signature(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Sequence[Any], watched: Sequence[int] = ()
    ) -> Signature:
        try:
            self.parameters.bind(*args, **kwargs)
        except TypeError as error:
            raise Error(f"{self.name}{self.parameters}: {error}") from None
        names = self.names(len(args), kwargs)

        def run(*traced: object) -> object:
            with self.guard.watching(x for x in traced if isinstance(x, type)):
                return self.function(*traced[: len(args)], **dict(zip(kwargs, traced[len(args) :], strict=True)))

        self.follow_changes()
        return Signature(self.name, run, {**dict(zip(names, args, strict=True)), **kwargs}, out, watched)


class _Dispatcher:
    """Calls of one function with one set of options."""

    def __init__(
        self, function: _Function, options: Options, variants: dict[tuple[Problem, Options], Built] | None = None
    ) -> None:
        self.function, self.options = function, options
        self.variants = variants  # if there are any, they are used whatever the sizes
        self.forget()
        with COMPILING:
            _dispatchers.add(self)
            function.dispatchers.add(self)

    def forget(self) -> None:
        """A thread that is preparing a call without the lock adds it to what is dropped here."""
        self._families = Families(self.options, self._build)
        self.calls = Calls()

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
        if is_tracing():
            return self._inlined(args, kwargs, out)
        if out is None and not kwargs:
            keys, arguments, values = keys_and_values(args)
            key: Hashable = keys
            results: Sequence[Any] = ()
        else:
            results = as_list(out)
            keys, arguments, values = keys_and_values([*args, *kwargs.values(), *results])
            key = (len(args), keys, *kwargs)
        if (guard := self.function.guard).reads and not guard.holds():
            self.function.follow_changes()
        call = self.calls.get(key) or self._new_call(key, keys, arguments, args, kwargs, results)
        if call is None:
            return call_on_plain_arrays(self.call, args, kwargs, results)
        if results:
            mark_written(results)
        return call.run(arguments, values)

    def prepared(self, args: Sequence[Any], keys: tuple[Key, ...], parts: Sequence[Any]) -> Call | None:
        """For a caller that has the keys already, and whose function reads no state. None if an array is lazy."""
        return self.calls.get(keys) or self._new_call(keys, keys, parts, args, {}, ())

    def _new_call(
        self,
        key: Hashable,
        keys: Sequence[Key],
        parts: Sequence[Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        out: Sequence[Any],
    ) -> Call | None:
        calls, families = self.calls, self._families
        form, numbers = family_of(keys, len(args), *kwargs)
        if (family := families.get(form)) and (call := families.recall(family, numbers)):
            return calls.add(key, call)
        if any_lazy(parts):
            return None
        with COMPILING:
            call = self._traced(form, numbers, partial(self.function.signature, args, kwargs, out), bool(out))
            return self.calls.add(key, call)

    def _inlined(self, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Any:
        if out is not None or (self.options != Options() and self.variants is None):
            refuse(
                f"{self.function.name} is called inside a kernel, and so becomes a part of it; leave its options out"
            )
        return self.function.function(*args, **kwargs)

    def built(self, signature: Signature) -> list[Built]:
        """For each launch."""
        launches, all_built = signature.launches(self.options.schedule), []
        target = self.options.target or (signature.device or Emulator()).default_target
        for launch in launches.each:
            schedule = launches.schedule_for(launch, self.options.schedule)
            options = Options(target, schedule, self.options.passes if launch is launches.main else ())
            tuned = None if options.passes else tuned_schedule(launch, signature.device, target, schedule)
            all_built.append(self._build(launch.problem, launch.sizes, options, tuned))
        return all_built

    def _build(self, problem: Problem, sizes: Mapping[str, int], options: Options, tuned: Schedule | None) -> Built:
        assert options.target is not None
        if self.variants is None:
            return build(problem, sizes, options.target, options, tuned)
        if (problem, options) not in self.variants:
            self.variants[problem, options] = build(problem, sizes, options.target, options, tuned)
        return self.variants[problem, options]

    def call_for(self, signature: Signature, device: Device, *, allocates: bool) -> Call:
        return Call(signature.layout(self.options.schedule), self.built(signature), device, allocates=allocates)

    def _traced(self, form: Hashable, numbers: Sequence[int], trace: Callable[..., Signature], has_out: bool) -> Call:
        """The first call of a family is traced plainly, since it may well be the only one."""
        self.function.follow_changes()
        if family := self._families.get(form):
            return self._families.learn(family, numbers, trace)
        signature = trace()
        device = signature.device or Emulator()
        if signature.has_stand_ins:
            raise Error(f"{self.function.name} needs arrays to run on; a Tensor has no values, and is for compile only")
        device.check(self.options.target or device.default_target)
        call = self.call_for(signature, device, allocates=not has_out)
        if not self.options.passes:  # a user's pass runs for each new size
            self._families.add(form, Family(device, allocates=not has_out))
        return call


_dispatchers: WeakSet[_Dispatcher] = WeakSet()


def forget_calls() -> None:
    """So that each looks for a tuned schedule again."""
    with COMPILING:
        look_again()
        for dispatcher in _dispatchers:
            dispatcher.forget()


class CompiledLaunch:
    def __init__(self, built: Built) -> None:
        self._built = built

    @property
    def assembly(self) -> str:
        """AMDGPU assembly or PTX."""
        return self._built.code.assembly

    @property
    def binary(self) -> bytes:
        """A code object or cubin."""
        return self._built.code.binary()

    @property
    def graph(self) -> KernelGraph:
        """After the last pass."""
        return self._built.graph.copy()

    def graph_before(self, name: str) -> KernelGraph:
        """What the built-in passes hand to the one of this name."""
        choice, place = self._built.choice, PASSES.index(built_in(name))
        with COMPILING:
            return next(islice(lower(choice.problem, choice.plan, {}), place, None))

    def run_pass(self, name: str, graph: KernelGraph) -> KernelGraph:
        """A built-in pass alone, with this kernel's schedule. It leaves `graph` as it is."""
        step = built_in(name)
        with COMPILING, blaming("on this graph", name):
            verify(result := run_built_in(step, graph, self._built.choice.plan))
        return result

    @property
    def report(self) -> Report:
        return report([self._built], self._built)


class CompiledKernel(CompiledLaunch):
    """A kernel for one target. It runs on any sizes, and compiles a variant for another layout or alignment.

    Its own `assembly`, `binary` and `graph` are those of the launch with the most work.
    """

    def __init__(self, dispatcher: _Dispatcher, example: Example) -> None:
        self._dispatcher, self._example = dispatcher, example
        self._launches, self._all_built = (
            example.signature.launches(dispatcher.options.schedule),
            dispatcher.built(example.signature),
        )
        super().__init__(self._all_built[self._launches.each.index(self._launches.main)])

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if in_torch_compile():
            return kernel_in_graph(self, args, kwargs, out)
        try:
            return self._dispatcher.call(args, kwargs, out)
        except NeedsGradient:
            pass
        return with_gradient(self, args, kwargs, out, options_of(self))

    @property
    def launches(self) -> tuple[CompiledLaunch, ...]:
        return tuple(map(CompiledLaunch, self._all_built))

    @property
    def program(self) -> Program:
        return self._example.signature.trace.program

    @property
    def report(self) -> Report:
        """An update that the example makes in place needs no copy."""
        made = []
        for launch, built in zip(self._launches.each, self._all_built, strict=True):
            pairs = launch.copied_pairs()
            if not pairs or not all(self._example.are_one_array(*pair) for pair in pairs):
                made.append(built)
        cuts = self._launches.partition.cuts if len(made) > 1 else ()
        return report(made, self._built, cuts, sum(self._launches.temporaries.values()))

    def statistics(self, /, *args: Any, **kwargs: Any) -> Statistics:
        """What the emulator counts in a call on these NumPy arrays, summed over its launches."""
        target, each = self._built.code.target, list[Statistics]()
        if target.language != "amdgpu":
            raise Error(f"only AMD's code is emulated, and this kernel is for {target}")
        signature = signature_of(self, args, kwargs)
        if signature.has_stand_ins or signature.device != Emulator():
            raise Error("statistics takes NumPy arrays")
        run_on(Emulator(log=each.append), self, args, None, kwargs)
        return Statistics(*map(sum, zip(*map(astuple, each), strict=True))) if each else Statistics(0, 0, 0, 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        """For `load`, or for a program in another language. Variants compiled since are left out."""
        save(contents_of(self), path)


class Kernel:
    """A traced function. It becomes as few launches as pay, which are compiled on first use."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = _Function(function)
        self._plain = _Dispatcher(self._function, Options())
        self._with_options = {Options(): self._plain}
        update_wrapper(self, function, updated=())

    def __call__(
        self,
        /,
        *args: Any,
        out: Any = None,
        target: str | None = None,
        schedule: Schedule | None = None,
        passes: Mapping[str, UserPass] | None = None,
        **kwargs: Any,
    ) -> Any:
        if in_torch_compile():
            return kernel_in_graph(self, args, kwargs, out, target, schedule, passes)
        try:
            if target is None and schedule is None and passes is None:
                return self._plain.call(args, kwargs, out)
            return self._dispatcher(Options.of(target, schedule, passes)).call(args, kwargs, out)
        except NeedsGradient:
            pass
        return with_gradient(self, args, kwargs, out, {"target": target, "schedule": schedule, "passes": passes})

    def _dispatcher(self, options: Options) -> _Dispatcher:
        found = self._with_options.get(options)
        return found or self._with_options.setdefault(options, _Dispatcher(self._function, options))

    def compile(
        self,
        /,
        *args: Any,
        out: Any = None,
        target: str | None = None,
        schedule: Schedule | None = None,
        passes: Mapping[str, UserPass] | None = None,
        **kwargs: Any,
    ) -> CompiledKernel:
        """Generate the kernel for arguments like these, which may be `Tensor`s. It needs no GPU."""
        options = Options.of(target, schedule, passes)
        with COMPILING:
            example = example_of(self, args, kwargs, out)
            signature = example.signature
            device = signature.device if isinstance(signature.device, Gpu) else Emulator()
            options = replace(options, target=options.target or device.default_target)
            dispatcher = _Dispatcher(self._function, options, variants={})
            return CompiledKernel(dispatcher, example)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Turn a function of arrays and numbers into a GPU kernel."""
    return Kernel(function)


def function_of(kernel: Kernel | CompiledKernel) -> _Function:
    return kernel._function if isinstance(kernel, Kernel) else kernel._dispatcher.function


def options_of(compiled: CompiledKernel) -> dict[str, Any]:
    """As a call of its function would give them."""
    target, schedule, passes = (own := compiled._dispatcher.options).target, own.schedule, dict(own.passes)
    return {"target": target and target.name, "schedule": schedule, "passes": passes or None}


def argument_names(kernel: Kernel, positional: int, keywords: Sequence[str]) -> list[str]:
    """As a program has them."""
    return [*map(value_name, (*kernel._function.names(positional, keywords), *keywords))]


def dispatcher_of(kernel: Kernel, target: str | None) -> _Dispatcher:
    return kernel._dispatcher(Options.of(target, None, None))


def example_of(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], out: Any) -> Example:
    with COMPILING:
        return Example(kernel._function.signature, kernel._function.parameters, args, kwargs, as_list(out))


def signature_of(kernel: Kernel | CompiledKernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Signature:
    """What a call would compute, without generating any code."""
    with COMPILING:
        return function_of(kernel).signature(args, kwargs, ())


def contents_of(compiled: CompiledKernel) -> Contents:
    with COMPILING:
        return compiled._example.contents(compiled._dispatcher.options, compiled._all_built)


def making_of(compiled: CompiledKernel) -> tuple[Launches, list[Built], Options]:
    """The example's launches, what was built for each, and with which options."""
    return compiled._launches, compiled._all_built, compiled._dispatcher.options


def run_on(
    device: Device, compiled: CompiledKernel, args: Sequence[Any], out: Any, kwargs: Mapping[str, Any] | None = None
) -> Any:
    """Run on a device that is set up in a special way, such as an emulator that takes a sample."""
    dispatcher, arguments = compiled._dispatcher, [*args, *(kwargs or {}).values(), *as_list(out)]
    with COMPILING:
        signature = dispatcher.function.signature(args, kwargs or {}, as_list(out))
        call = dispatcher.call_for(signature, device, allocates=out is None)
    return call.run(*keys_and_values(arguments)[1:])
