"""Choosing what a schedule leaves out."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from math import expm1, log2, prod

from tileroller.errors import Unfit
from tileroller.expr.watched import coarsely
from tileroller.plan.choosing.aligning import aligned
from tileroller.plan.choosing.candidates import traits_of
from tileroller.plan.choosing.chains import chain_schedules
from tileroller.plan.choosing.menu import rung
from tileroller.plan.choosing.plans import instruction_shape, make_plan
from tileroller.plan.choosing.products import grouped_schedules, modelled_schedules
from tileroller.plan.choosing.rows import fold_tiles
from tileroller.plan.choosing.tiles import elementwise_tiles, product_schedules
from tileroller.plan.nest import Fold
from tileroller.plan.plan import Plan
from tileroller.plan.problem import Problem
from tileroller.schedule import Schedule
from tileroller.targets import Capability, Target

_NOMINAL_ROWS, _NOMINAL_MATRICES = 1024, 96
_GROUP_ROWS = 2048  # the tiles of one round then make a rough square, which has the fewest operands
_SMALLER_GROUPS = (512, 1024)  # where groups of rows have their own matrices, a taller square only reaches into more


@dataclass(frozen=True)
class Choice:
    problem: Problem  # that is left after the copies
    plan: Plan
    schedule: Schedule  # the same, as a user would write it
    copies: tuple["Choice", ...] = ()

    @property
    def kernels(self) -> tuple[tuple[Problem, Plan], ...]:
        """All that decides the code: of the kernel, and then of its copies."""
        return tuple((part.problem, part.plan) for part in (self, *self.copies))


def choices(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Choice]:
    """Those that agree with `given`, best first. Code generation may yet find that one does not fit."""
    if target.has(Capability.TENSOR_COPY) and "registers" not in (given.load_a, given.load_b) and not given.launches:
        rest, copies = aligned(problem, sizes, widest=32 if given.accumulation == "tf32" else 16)
        with suppress(Unfit):
            for choice in _choices(rest, sizes, target, given) if copies else ():
                if choice.plan.uses_engine:
                    yield replace(choice, copies=tuple(_copying(copy, sizes, target) for copy in copies))
    yield from _choices(problem, sizes, target, given)


def _copying(copy: Problem, sizes: Mapping[str, int], target: Target) -> Choice:
    return next(
        _choices(copy, {axis: sizes.get(size.value, size.value) for axis, size in copy.sizes}, target, Schedule())
    )


def _choices(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Choice]:
    fault, seen = None, set()
    for schedule in _schedules(problem, sizes, target, given):
        try:
            plan = _make_plan(problem, target, schedule)
        except Unfit as unfit:
            fault = fault or str(unfit)
        else:
            if plan not in seen:
                seen.add(plan)
                yield Choice(problem, plan, _as_schedule(problem, plan, given, sizes))
    if fault and not seen:
        raise Unfit(fault)


def _schedules(problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule) -> Iterator[Schedule]:
    nest = problem.nest
    if given.batch_invariant:
        sizes, given = _invariant(problem, sizes, target, given)
    if given.tile:
        yield given
    elif nest.inner_products:
        yield from chain_schedules(problem, sizes, target, given)
    elif not nest.products:
        tiles = fold_tiles(problem, sizes, target) if nest.reduces_rows else elementwise_tiles(problem, sizes, given)
        yield from (replace(given, tile=tile) for tile in tiles)
    else:
        batch, main = max(prod(sizes[axis] for axis in nest.axes[:-2]), 1), nest.products[0]
        m, n, k = (max(sizes[axis], 1) for axis in ("m", main.b.axis, main.depth))
        if nest.groups:  # a batch of those that have rows
            count, groups = sizes[nest.groups.axis], coarsely(_filled_groups, m, sizes[nest.groups.axis])
            m, batch = -(-m // groups), batch // max(count, 1) * groups
        n, k, batch = int(n), int(k), int(batch)  # models compute with NumPy, which needs plain numbers
        if traits := _traits_of(problem, target, given):
            if nest.groups:
                yield from grouped_schedules(traits, target, given, int(m), n, k, batch)
            else:
                yield from modelled_schedules(traits, target, given, m, n, k, batch)
        yield from product_schedules(problem, target, given, coarsely(rung, m), n, k, batch)


_traits_of = lru_cache(maxsize=256)(traits_of)
_make_plan = lru_cache(maxsize=1024)(make_plan)


def _filled_groups(rows: int, groups: int) -> int:
    """If rows fall into them at random. It is rounded to a power of two, so that it calls for few kernels."""
    return min(1 << round(log2(groups * -expm1(-rows / groups)) + 0.1), groups) if min(rows, groups) > 1 else 1


def sums_alike_in_any_tile(problem: Problem, target: Target, given: Schedule) -> bool:
    """Of a product without Stream-K."""
    traits = traits_of(problem, target, given) if problem.nest.products and not problem.nest.inner_products else None
    return bool(traits and not traits.promotes and traits.decoded is None and not problem.nest.all(Fold))


def _invariant(
    problem: Problem, sizes: Mapping[str, int], target: Target, given: Schedule
) -> tuple[Mapping[str, int], Schedule]:
    """Where the order of a sum depends on the tile, that is chosen without a look at the number of rows."""
    nest = problem.nest
    given = replace(given, stream_k=given.stream_k or "none") if nest.products else given
    if sums_alike_in_any_tile(problem, target, given):
        return sizes, given
    return {
        **sizes,
        **dict.fromkeys(nest.axes[:-2], 1),
        "m": _NOMINAL_ROWS * (_NOMINAL_MATRICES if nest.inner_products else 1),
    }, given


def _as_schedule(problem: Problem, plan: Plan, given: Schedule, sizes: Mapping[str, int]) -> Schedule:
    schedule = replace(
        given,
        tile=plan.tile,
        waves=plan.waves,
        persistent=plan.persistent,
        tile_order=given.tile_order or _tile_order(problem, plan, sizes),
        xcc=plan.chiplets if plan.target.chiplets > 1 else given.xcc,
    )
    if plan.instruction is None:
        return schedule
    return replace(
        schedule,
        instruction=instruction_shape(plan),
        stages=plan.stages,
        load_a=plan.loads[0],
        load_b=plan.loads[1],
        scales=plan.scales or given.scales,
        store=plan.store,
        stream_k=given.stream_k if plan.stream_k == "none" else plan.stream_k,
        cluster=given.cluster or (plan.cluster_shape if plan.cluster > 1 else None),
        ping_pong=plan.teams > 1 or bool(plan.chain and plan.chain.takes_turns) or given.ping_pong,
    )


def _tile_order(problem: Problem, plan: Plan, sizes: Mapping[str, int]) -> tuple[str, int] | None:
    """A few tiles more in each group are better than a thin group at the end."""
    if (axis := plan.grouped_axis) is None:
        return None
    extent = plan.extent(axis) * plan.cluster_along(axis)
    if (groups := problem.nest.groups) and plan.uses_engine:
        for rows in _SMALLER_GROUPS:
            if 2 * sizes["m"] <= rows * sizes[groups.axis]:
                return axis, max(rows // extent, 1)
    if sizes[axis] <= _GROUP_ROWS:
        return axis, max(_GROUP_ROWS // extent, 1)
    return axis, -(-sizes[axis] // (extent * round(sizes[axis] / _GROUP_ROWS)))
