"""One way of calling a function: the arguments' types and layouts, and all that follows from them."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import compress, islice, product, starmap
from numbers import Integral, Real
from threading import Lock
from types import FunctionType
from typing import Any, NamedTuple, Protocol

import numpy as np

from tileroller.api.building import Runnable, order_values
from tileroller.api.launches import Launches
from tileroller.errors import Error
from tileroller.numerics.recipes import Assembling
from tileroller.numerics.types import DType, as_dtype, bf16, u8
from tileroller.plan.partition import partition
from tileroller.program.program import value_name
from tileroller.program.tensor import Strided, Tensor
from tileroller.runtime.arrays import Composite, array_kind, described_with, stored_key_and_address
from tileroller.runtime.device import Device, Key, Launcher, LaunchValues
from tileroller.runtime.overlap import OverlapCheck, can_be_in_place
from tileroller.schedule import Schedule
from tileroller.tracing.recording import recording
from tileroller.tracing.trace import Given, Tracer
from tileroller.tracing.value import scalar_type

_MOST_CALLS = 4096  # that a kernel remembers
_CONSTANTS = (type(None), bool, np.bool_, str, DType, np.dtype, type, FunctionType)  # the function sees these as is


def as_list(out: Any) -> Sequence[Any]:
    """The arrays of an `out=`."""
    return () if out is None else out if type(out) in (tuple, list) else (out,)


def keys_and_values(arguments: Sequence[Any]) -> tuple[tuple[Key, ...], list[Any], list[Any]]:
    """What decides a call's signature; the arguments' parts; and what may change: each part's address or value."""
    keys: list[Key] = []
    parts, values = [], []
    for argument in arguments:
        if look := _look(argument.__class__):
            key, value = look(argument)
            parts.append(argument)
            values.append(value)
        else:
            for part in argument.parts:
                key, value = stored_key_and_address(part)
                keys.append(key)
                parts.append(part)
                values.append(value)
            key = (), (), len(argument.parts), argument.is_transposed
        keys.append(key)
    return tuple(keys), parts, values


@cache
def _look(cls: type) -> Callable[[Any], tuple[Key, Any]] | None:
    """How to take the key and value of an argument of this class, unless it has parts."""
    if issubclass(cls, Composite):
        return None
    if kind := array_kind(cls):  # type: ignore[arg-type]
        return kind.key_and_address
    return _constant if issubclass(cls, _CONSTANTS) else _other


def _constant(argument: object) -> tuple[Key, None]:
    return ((), (), argument.__class__, argument), None  # True is not np.True_: `~` tells them apart


def _other(argument: object) -> tuple[Key, Any]:
    if isinstance(argument, _CONSTANTS) or type(argument).__module__ == "torch":
        return _constant(argument)
    if isinstance(argument, Integral):
        if not -(2**63) <= (whole := int(argument)) < 2**64:
            raise Error(f"an integer of {whole.bit_length()} bits does not fit 64 bits; give a float")
        return ((), (), "i64", argument.__class__, whole >= 2**63), np.uint64(whole % 2**64).view(np.int64)
    if isinstance(argument, Real | bf16.numpy.type):
        return ((), (), "f64", argument.__class__), np.float64(argument)
    raise Error(
        f"a {type(argument).__name__} cannot be a kernel's argument; pass NumPy arrays, PyTorch tensors or numbers"
    )


class Signature:
    """The traced function. `out` is empty unless the caller has brought arrays for the results.

    If there are `numbers`, they stand for the sizes and then the strides in each array's key.
    """

    def __init__(
        self,
        name: str,
        run: Callable[..., object],
        arguments: Mapping[str, Any],
        out: Sequence[Any],
        numbers: Sequence[int] = (),
    ) -> None:
        given: dict[str, Any] = {}
        for parameter, argument in arguments.items():
            given |= {part_name(parameter, role): part for role, part in _parts(argument).items()}
        given |= {f"out{i}": array for i, array in enumerate(out)}
        kinds = {name: kind for name, value in given.items() if (kind := array_kind(type(value)))}  # type: ignore[arg-type]
        self.parameters, self.names = list(arguments), list(given)
        self.tensors: dict[str, Strided] = {name: kind.describe(given[name]) for name, kind in kinds.items()}
        shapes, left = {name: tuple(given[name].shape) for name in kinds}, iter(numbers)
        for array in kinds if numbers else ():
            shapes[array] = tuple(islice(left, len(shapes[array])))
            strides = tuple(islice(left, len(self.tensors[array].strides)))
            self.tensors[array] = described_with(given[array], shapes[array], strides)
        self.device = common_device([kind.device(given[name]) for name, kind in kinds.items()])
        self.has_stand_ins = any(isinstance(getattr(value, "array", value), Tensor) for value in given.values())
        for i, array in enumerate(out):
            if f"out{i}" not in kinds:
                raise Error(f"out= has a {type(array).__name__}; give an array for each result")
        check_writable(out)

        def part(name: str) -> Given:
            return Given(name, shapes[name], self.tensors[name])

        def traced(parameter: str, argument: Any) -> object:
            if isinstance(argument, Composite):
                array = tracer.quantized({role: part(part_name(parameter, role)) for role in _parts(argument)})
                return array.T if argument.is_transposed else array
            if part_name(parameter) in self.tensors:
                return tracer.array(part(part_name(parameter)))
            if (value := _other(argument)[1]) is None:
                return argument
            is_huge = isinstance(argument, Integral) and int(argument) >= 2**63
            return tracer.number(part_name(parameter), as_dtype(value.dtype), scalar_type(argument), is_huge=is_huge)

        with recording():
            tracer = Tracer()
            returned = run(*starmap(traced, arguments.items()))
            self.trace = tracer.finish(name, returned, [part(f"out{i}") for i in range(len(out))])
        for result in () if out else self.trace.results:
            self.tensors[result.name] = result.placed(self.trace.program.sizes, 0)
            self.names.append(result.name)
        self._launches: dict[Hashable, Launches] = {}

    def launches(self, schedule: Schedule = Schedule()) -> Launches:  # noqa: B008
        if (key := (schedule.launches, schedule.batch_invariant)) not in self._launches:
            self._launches[key] = Launches.of(partition(self.trace.program, schedule), self.tensors)
        return self._launches[key]

    def layout(self, schedule: Schedule) -> "Layout":
        results = [(shape, result.dtype) for shape, result in zip(self.trace.shapes, self.trace.results, strict=True)]
        launches, trace = self.launches(schedule), self.trace
        return Layout(
            self.names,
            self.tensors,
            results,
            trace.returns_tuple,
            trace.assemblers,
            launches.each,
            launches.temporaries,
            [launch.array_of(name) for launch in launches.each for name in launch.tensors],
            partial(can_be_in_place, launches=launches.placed),
        )


class BoundLaunch(Protocol):
    """A `launches.Launch`, or its like in a saved kernel."""

    @property
    def fixed(self) -> Mapping[str, int]: ...

    @property
    def views(self) -> Mapping[str, tuple[str, int]]: ...

    @property
    def is_empty(self) -> bool: ...

    def copied_pairs(self) -> Sequence[tuple[str, str]]: ...


class SettledLaunch(NamedTuple):
    """A `BoundLaunch` as plain data."""

    fixed: Mapping[str, int]
    views: Mapping[str, tuple[str, int]]
    is_empty: bool
    copied: Sequence[tuple[str, str]]

    def copied_pairs(self) -> Sequence[tuple[str, str]]:
        return self.copied


class Layout(NamedTuple):
    """All that a call needs to know, apart from the code."""

    names: Sequence[str]  # of the parts of the arguments, and then of the results
    tensors: Mapping[str, Strided]  # those of them that are arrays
    results: Sequence[tuple[tuple[int, ...], DType]]
    returns_tuple: bool
    assemblers: Sequence[Assembling | None]  # for each thing returned, if it is no plain array
    launches: Sequence[BoundLaunch]
    temporaries: Mapping[str, int]  # their bytes
    touched: Sequence[str]  # the arrays that a launch reads or writes
    can_be_in_place: Callable[[str, str], bool]  # of a result and an argument

    def settled(self, *, allocates: bool) -> "Layout":
        """As plain data, with all worked out that a call may ask. Only the check of `out=` needs the tensors."""
        first = len(self.names) - len(self.results)
        pairs = () if allocates else product(self.names[first:], set(self.touched).intersection(self.names[:first]))
        in_place = {pair for pair in sorted(pairs) if self.can_be_in_place(*pair)}
        return self._replace(
            tensors={} if allocates else self.tensors,
            launches=[SettledLaunch(x.fixed, x.views, x.is_empty, x.copied_pairs()) for x in self.launches],
            can_be_in_place=lambda *pair: pair in in_place,
        )


def _parts(argument: Any) -> dict[str, Any]:
    return {part.role: part for part in argument.parts} if isinstance(argument, Composite) else {"": argument}


def part_name(parameter: str, role: str = "") -> str:
    return f"{value_name(parameter)}.{role}" if role else value_name(parameter)


def check_writable(out: Sequence[Any]) -> None:
    if any(isinstance(array, np.ndarray) and not array.flags.writeable for array in out):
        raise Error("out= is a read-only array; give one that can be written")


def common_device(devices: Sequence[Device | None]) -> Device | None:
    distinct = list(dict.fromkeys(device for device in devices if device is not None))
    if len(distinct) > 1:
        raise Error(f"the arrays are in different places: {' and '.join(map(str, distinct))}; move them to one")
    return distinct[0] if distinct else None


def schedule_values(schedule: Schedule, resident: Callable[[], Any]) -> dict[str, Any]:
    """The launch-time values that follow from a schedule. `resident` gives the workgroups that the device holds."""
    values: dict[str, Any] = order_values(schedule)
    if schedule.persistent:
        values["workgroups"] = schedule.workgroups or resident()
    return values


class Places(NamedTuple):
    """What each place in a call's list of arrays and numbers holds. It is the same for all sizes."""

    names: Sequence[str]  # of the layout, and then of the temporaries
    is_tensor: Sequence[bool]
    tensors: Sequence[str]
    results: slice
    written: int  # of the last
    is_one_array: bool  # that is returned

    @staticmethod
    def of(layout: Layout) -> "Places":
        names, first = [*layout.names, *layout.temporaries], len(layout.names) - len(layout.results)
        is_tensor = [name in layout.tensors or name in layout.temporaries for name in names]
        results, is_one_array = slice(first, len(layout.names)), not layout.returns_tuple and not any(layout.assemblers)
        return Places(names, is_tensor, list(compress(names, is_tensor)), results, len(names) - first, is_one_array)


class Call:
    """Ready to launch. There is one of `codes` for each launch."""

    __slots__ = ("_allocators", "_assemblers", "_check", "_device", "_launchers", "_places", "_returns_tuple")

    def __init__(
        self,
        layout: Layout,
        codes: Sequence[Runnable],
        device: Device,
        *,
        allocates: bool,
        places: Places | None = None,
    ) -> None:
        self._device, self._places = device, places or Places.of(layout)
        self._assemblers, self._returns_tuple = layout.assemblers, layout.returns_tuple
        self._allocators = list(starmap(device.allocator, layout.results)) if allocates else []
        for size in layout.temporaries.values():
            self._allocators.append(device.allocator((size,), u8))
        self._check = None
        if not allocates:
            results = layout.names[self._places.results]
            self._check = OverlapCheck(results, layout.tensors, layout.touched, layout.can_be_in_place)
        self._launchers = []
        for launch, code in zip(layout.launches, codes, strict=True):
            if not launch.is_empty:
                self._launchers.append(self._launcher(launch, code))

    def _launcher(self, launch: BoundLaunch, built: Runnable) -> Launcher:
        fixed = {**launch.fixed, **schedule_values(built.schedule, partial(self._device.capacity, built.code))}
        start = self._device.launcher(built, fixed, self._places.tensors, self._places.written)
        views, copied = launch.views, launch.copied_pairs()
        return partial(_launch_with_views, start, views, copied) if views or copied else start

    def reshaped(self, shape: tuple[int, ...], dtype: DType) -> "Call":
        """The same, but that its one result is made in another shape of as many elements. A view would take longer."""
        twin = Call.__new__(Call)
        twin._device, twin._places, twin._launchers, twin._check = self._device, self._places, self._launchers, None
        twin._assemblers, twin._returns_tuple = self._assemblers, self._returns_tuple
        twin._allocators = [self._device.allocator(shape, dtype), *self._allocators[1:]]
        return twin

    def run(self, arguments: list[Any], values: list[Any]) -> Any:
        """Both lists are as for `keys_and_values`, with `out` last, and are used up."""
        names, is_tensor, _, results, _, is_one_array = self._places
        for allocate in self._allocators:
            result, address = allocate()
            arguments.append(result)
            values.append(address)
        changing = dict(zip(names, values))  # noqa: B905 (asking costs a third of a microsecond)
        if self._check:
            self._check(changing)
        for launch in self._launchers:
            launch(changing, compress(arguments, is_tensor))
        return arguments[results.start] if is_one_array else self._assembled(iter(arguments[results]))

    def _assembled(self, arrays: Iterator[Any]) -> Any:
        things = [assemble(arrays) if assemble else next(arrays) for assemble in self._assemblers]
        return tuple(things) if self._returns_tuple else things[0]


def _launch_with_views(
    start: Launcher,
    views: Mapping[str, tuple[str, int]],
    copied: Sequence[tuple[str, str]],
    changing: LaunchValues,
    arrays: Iterable[Any],
) -> object:
    if copied and all(changing[source] == changing[dest] for source, dest in copied):
        return None
    return start({**changing, **{name: changing[base] + offset for name, (base, offset) in views.items()}}, arrays)


class Calls(OrderedDict[Hashable, Call]):
    """Those that a kernel has prepared, by what `keys_and_values` sees of their arguments. The oldest makes room."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = Lock()

    def add(self, key: Hashable, call: Call) -> Call:
        with self._lock:
            if len(self) >= _MOST_CALLS:
                self.popitem(last=False)
            self[key] = call
        return call
