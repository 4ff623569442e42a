"""From a problem to code, once for each plan."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import inf, prod
from pathlib import Path
from typing import Protocol, TypeVar

from tileroller.codegen import Code, assembler, generate
from tileroller.errors import Error, PathError, Unfit
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.own import UserPass, blame, blaming
from tileroller.passes.pipeline import check_user_passes, lower
from tileroller.passes.tiling.remap_output_tiles import GROUP
from tileroller.plan.choosing.defaults import Choice, choices
from tileroller.plan.plan import Plan
from tileroller.plan.problem import Problem
from tileroller.runtime import cache
from tileroller.runtime.collector import CompilerLock
from tileroller.runtime.device import Launchable
from tileroller.schedule import Schedule
from tileroller.targets import Target, find_target

# Expressions are compared by identity, so two threads must not both create the same one.
COMPILING = CompilerLock()
_NEAR_MISSES = 3  # after so many schedules that do not fit, only much smaller tiles are worth the time
_LAST_RESORTS = 4  # of those that were passed over, before a kernel is refused
_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Options:
    target: Target | None = None
    schedule: Schedule = field(default_factory=Schedule)
    passes: tuple[tuple[str, UserPass], ...] = ()

    @staticmethod
    def of(target: object, schedule: object, passes: object) -> "Options":
        if not isinstance(schedule, Schedule | None):
            raise Error(f"schedule= is {schedule!r}; give a tileroller.Schedule")
        own = () if passes is None else tuple(check_user_passes(passes).items())
        return Options(None if target is None else find_target(target), schedule or Schedule(), own)


class Runnable(Launchable, Protocol):
    """A kernel that has been built, or loaded from a file."""

    @property
    def schedule(self) -> Schedule: ...


@dataclass(frozen=True)
class Built:
    choice: Choice
    code: Code
    own_graph: KernelGraph | None = None  # that a user's passes have had a hand in

    @property
    def schedule(self) -> Schedule:
        return self.choice.schedule

    @property
    def graph(self) -> KernelGraph:
        """Code from the cache comes without one, so it is lowered when it is asked for."""
        with COMPILING:
            return self.own_graph or _lowered(self.choice.problem, self.choice.plan)

    @property
    def graphs(self) -> list[KernelGraph]:
        with COMPILING:
            return [*(_lowered(copy.problem, copy.plan) for copy in self.choice.copies), self.graph]


def build(
    problem: Problem, sizes: Mapping[str, int], target: Target, options: Options, tuned: Schedule | None = None
) -> Built:
    if options.passes:
        return _build_with_passes(problem, sizes, target, options.schedule, dict(options.passes))
    return first_that_fits(ranked(problem, sizes, target, options.schedule, tuned), build_choice)[1]


def _build_with_passes(
    problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule, passes: Mapping[str, UserPass]
) -> Built:
    """Only after a user's passes have run is it known whether the faster ways into LDS can follow their addresses."""

    def built(choice: Choice) -> Built:
        """They may read anything at all, so they run every time, and the key is what comes of them."""
        *_, graph = lower(choice.problem, choice.plan, passes, {**sizes, **order_values(choice.schedule)})
        with blaming(blame(passes.values()), "code generation"):
            code = _shared(generate(graph, target, choice.plan.scheduler))
        return Built(choice, _with_copies(code, choice), graph)

    given = replace(given, cluster=given.cluster or 1)  # one that moves tiles about would part those of a cluster
    try:
        return first_that_fits(choices(problem, sizes, target, given), built)[1]
    except (PathError, Unfit) as fault:
        load_a, load_b, store = (path or "registers" for path in (given.load_a, given.load_b, given.store))
        by_lanes = replace(given, load_a=load_a, load_b=load_b, store=store)
        if not problem.nest.products or by_lanes == given:
            raise
        try:
            return first_that_fits(choices(problem, sizes, target, by_lanes), built)[1]
        except Unfit:
            raise fault from None


def order_values(schedule: Schedule) -> dict[str, int]:
    """The launch-time values of its order of tiles."""
    return {GROUP.value: schedule.tile_order[1]} if schedule.tile_order else {}


def first_that_fits(ranking: Iterable[Choice], make: Callable[[Choice], _Made]) -> tuple[int, _Made]:
    """Its place in the ranking, and what is made of it."""
    faults: list[str] = []
    for place, choice in _worth_trying(ranking):
        try:
            return place, make(choice)
        except Unfit as fault:
            faults.append(str(fault))  # its traceback would keep the caller's frames, and so their arrays
    raise Unfit(faults[0])


def _worth_trying(ranking: Iterable[Choice]) -> Iterator[tuple[int, Choice]]:
    """Each with its place, and only once those before it have failed."""
    largest = {False: inf, True: inf}  # without Stream-K and with it, which may be the cause at any size
    passed_over = []
    for place, choice in enumerate(ranking):
        is_streamed = choice.schedule.stream_k not in (None, "none")
        if (volume := prod(choice.plan.tile)) > largest[is_streamed]:
            passed_over.append((place, choice))
            continue
        yield place, choice
        if place + 1 >= _NEAR_MISSES:
            largest[is_streamed] = volume / 2
    yield from sorted(passed_over, key=lambda each: _elements_of_a_wave(each[1]))[:_LAST_RESORTS]


def _elements_of_a_wave(choice: Choice) -> float:
    """Of the result and of the operands' tiles."""
    m, n, *depth = choice.plan.tile
    return (m * n + sum(depth) * (m + n)) / choice.plan.wave_count


def ranked(
    problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule, tuned: Schedule | None
) -> Iterator[Choice]:
    """The tuned schedule comes first, if it still fits."""
    if tuned and given.given().items() <= tuned.given().items():
        with suppress(Unfit):
            yield from choices(problem, sizes, target, tuned)
    yield from choices(problem, sizes, target, given)


def build_choice(choice: Choice) -> Built:
    return Built(choice, _with_copies(_code(choice.problem, choice.plan), choice))


def generate_all(choice: Choice) -> list[Code]:
    """The kernel and then its copies, for another process to `adopt`."""
    return [_generated(problem, plan) for problem, plan in choice.kernels]


def adopt(choice: Choice, codes: Sequence[Code]) -> Built:
    for entry, code in zip(_entries(choice), codes, strict=True):
        if entry:
            cache.save(entry, code)
    return Built(choice, codes[0].after(tuple(codes[1:])))


def find_cached(choice: Choice) -> Built | None:
    """Only if all its launches are on disk."""
    entries = _entries(choice)
    codes = [code for entry in entries if entry and (code := cache.load(entry))]
    return Built(choice, codes[0].after(tuple(codes[1:]))) if len(codes) == len(entries) else None


def _entries(choice: Choice) -> list[Path | None]:
    return [_entry(choice.plan.target, kernel) for kernel in choice.kernels]


def _entry(target: Target, inputs: object) -> Path | None:
    tool = assembler(target)
    return cache.entry(inputs, tool) if tool else None


def _with_copies(code: Code, choice: Choice) -> Code:
    return code.after(tuple(_code(copy.problem, copy.plan) for copy in choice.copies)) if choice.copies else code


def _lowered(problem: Problem, plan: Plan) -> KernelGraph:
    *_, graph = lower(problem, plan, {})
    return graph


def _generated(problem: Problem, plan: Plan) -> Code:
    return generate(_lowered(problem, plan), plan.target, plan.scheduler)


@lru_cache(maxsize=512)
def _code(problem: Problem, plan: Plan) -> Code:
    return _cached(plan.target, (problem, plan), lambda: _generated(problem, plan))


@lru_cache(maxsize=64)
def _shared(code: Code) -> Code:
    return _cached(code.target, (code.assembly, code.launch, code.origins), lambda: code)


def _cached(target: Target, inputs: object, make: Callable[[], Code]) -> Code:
    entry = _entry(target, inputs)
    if entry and (found := cache.load(entry)):
        return found
    code = make()
    if assembler(target):
        code.registers()  # ptxas may find it unfit, while another schedule can still be tried
    if entry:
        cache.save(entry, code)
    return code
