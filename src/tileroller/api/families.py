"""Calls that differ only in their sizes and strides, and the quick way to a new one.

Two things are remembered, each for all sizes that lead to it: the trace with its partition and problems, and for each
problem the kernel that is chosen. The second changes far more often with the sizes, and is far cheaper to learn.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import repeat
from typing import NamedTuple

from tileroller.api.building import COMPILING, Built, Options
from tileroller.api.calls import Call, Layout, Places, Signature
from tileroller.api.decisions import Decisions
from tileroller.api.tuned import has_results, tuned_schedule
from tileroller.plan.problem import Problem
from tileroller.runtime.device import Device, Key
from tileroller.schedule import Schedule
from tileroller.targets import Target

Builder = Callable[[Problem, dict[str, int], Options, Schedule | None], Built]  # the last is a tuned schedule
_MOST_MEMORIES = 8192  # families and paths that a kernel keeps, of a few kilobytes each


def family_of(keys: Sequence[Key], *rest: Hashable) -> tuple[tuple[Hashable, ...], list[int]]:
    """The keys in two parts: all but the sizes and strides, after the `rest` of the call; and those."""
    form = list(rest)
    numbers: list[int] = []
    for key in keys:
        numbers += key[0]
        numbers += key[1]
        form += len(key[0]), len(numbers), key[2:]
    return tuple(form), numbers


class _Request(NamedTuple):
    """For the kernel of one launch."""

    problem: Problem
    sizes: dict[str, int]
    target: Target
    given: Schedule
    kernels: Decisions[Built]  # for this problem, by its sizes


class _Outline(NamedTuple):
    layout: Layout
    places: Places
    requests: Sequence[_Request]


class Family:
    def __init__(self, device: Device, *, allocates: bool) -> None:
        self.device, self.allocates = device, allocates
        self.outlines = Decisions[_Outline]()
        self.kernels: defaultdict[tuple[Problem, Schedule], Decisions[Built]] = defaultdict(Decisions)


class Families:
    """Those of one function with one set of options, which has no passes."""

    def __init__(self, options: Options, build: Builder) -> None:
        self._options, self._build = options, build
        self._families: dict[Hashable, Family] = {}
        self._memories = 0
        self.get = self._families.get

    def add(self, form: Hashable, family: Family) -> None:
        self._count_memory()
        self._families[form] = family

    def recall(self, family: Family, numbers: Sequence[int]) -> Call | None:
        """Without a trace, and as a rule without the compiler's lock."""
        outline = family.outlines.find(numbers)
        return self._call(family, outline) if outline else None

    def learn(self, family: Family, numbers: Sequence[int], trace: Callable[[Sequence[int]], Signature]) -> Call:
        """`trace` takes numbers that stand for the arrays' sizes and strides."""
        self._count_memory()
        return self._call(family, family.outlines.learn(numbers, lambda watched: self._outline(family, trace(watched))))

    def _outline(self, family: Family, signature: Signature) -> _Outline:
        target, schedule = self._options.target or family.device.default_target, self._options.schedule
        launches, requests = signature.launches(schedule), []
        for launch in launches.each:
            problem, given = launch.problem, launches.schedule_for(launch, schedule)
            requests.append(_Request(problem, launch.sizes, target, given, family.kernels[problem, given]))
        layout = signature.layout(schedule)
        return _Outline(layout.settled(allocates=family.allocates), Places.of(layout), requests)

    def _call(self, family: Family, outline: _Outline) -> Call:
        layout, places, requests = outline
        kernels = list(map(self._kernel, requests, repeat(family.device)))
        return Call(layout, kernels, family.device, allocates=family.allocates, places=places)

    def _kernel(self, request: _Request, device: Device) -> Built:
        problem, sizes, target, given, kernels = request
        tuned = tuned_schedule(request, device, target, given) if has_results() else None
        numbers = tuple(sizes.values())
        if not tuned and (built := kernels.find(numbers)):
            return built
        with COMPILING:
            if tuned:  # it holds for these sizes alone
                return self._build(problem, sizes, Options(target, given), tuned)
            self._count_memory()
            return kernels.learn(numbers, partial(self._choose, request))

    def _choose(self, request: _Request, numbers: Sequence[int]) -> Built:
        sizes = dict(zip(request.sizes, numbers, strict=True))
        return self._build(request.problem, sizes, Options(request.target, request.given), None)

    def _count_memory(self) -> None:
        self._memories += 1
        if self._memories > _MOST_MEMORIES:
            self._families.clear()
            self._memories = 1
