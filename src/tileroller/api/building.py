"""From a problem to code, once for each plan."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from threading import RLock

from tileroller.codegen import Code, generate
from tileroller.command.problem import Problem
from tileroller.errors import Error, Unfit
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.passes.pipeline import UserPass, check_user_passes, lower
from tileroller.passes.plan import Plan
from tileroller.schedule import Schedule
from tileroller.targets import Target, find_target
from tileroller.tuning import choices

# Expressions are compared by identity, so two threads must not both create the same one.
COMPILING = RLock()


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


@dataclass(frozen=True)
class Built:
    graph: KernelGraph
    code: Code
    schedule: Schedule


def build(problem: Problem, sizes: Mapping[str, int], target: Target, options: Options) -> Built:
    faults = []
    for choice in choices(problem, sizes, target, options.schedule):
        try:
            return Built(*_generate(problem, choice.plan, options.passes), choice.schedule)
        except Unfit as fault:
            faults.append(fault)
    raise faults[0]


@lru_cache(maxsize=512)
def _generate(problem: Problem, plan: Plan, passes: tuple[tuple[str, UserPass], ...]) -> tuple[KernelGraph, Code]:
    *_, graph = lower(problem, plan, dict(passes))
    return graph, generate(graph, plan.target, plan.scheduler)
