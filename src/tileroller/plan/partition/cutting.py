"""Deciding where to cut. Nothing is cut at first; then each launch asks for the cuts that it needs, until none does."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tileroller.errors import Error
from tileroller.expr import Stage
from tileroller.plan.nest import Draw, Load
from tileroller.plan.partition import row_groups
from tileroller.plan.partition.costs import cuts_that_pay, repeated_work
from tileroller.plan.partition.fusing import Fusion, Request
from tileroller.plan.partition.grouping import Group, grouped
from tileroller.plan.partition.inlining import Cuts, Inliner, Job, readers
from tileroller.plan.partition.source_lines import SourceLines
from tileroller.plan.partition.strips import in_strips
from tileroller.program.program import Program, sources, stages_of, through_maps, transient_products
from tileroller.program.sizes import Sizes
from tileroller.program.stages import (
    Computed,
    Contract,
    Map,
    Memory,
    Reduce,
    RowGroup,
    Scan,
    Scatter,
    read_whole,
    reads,
)
from tileroller.schedule import Schedule

_KINDS = {Contract: "product", RowGroup: "grouped product", Reduce: "reduction", Scan: "running sum"}


@dataclass(frozen=True)
class Partition:
    fusions: tuple[Fusion, ...]
    temporaries: tuple[Memory, ...]
    cuts: tuple[str, ...]  # where and why, in words
    sizes: Sizes  # the program's, with what has been assumed since


def partition(program: Program, schedule: Schedule, *, merges: bool = True) -> Partition:
    """If it `merges` short dimensions for speed, it assumes that they lie end to end."""
    return _Cutter(program, schedule, merges).finish()


class _Cutter:
    def __init__(self, program: Program, schedule: Schedule, merges: bool) -> None:
        self._program, self._cuts, self._merges = program, Cuts({}, {}), merges
        self._is_free, self._is_batch_invariant = schedule.launches is None, bool(schedule.batch_invariant)
        self._most_launches = schedule.launches
        self._notes: dict[str, None] = {}
        stages = stages_of(x for store in program.stores for x in store.update.formulas)
        self._pickers, self._transient = row_groups.pickers(stages), transient_products(stages)
        for group in (stage for stage in stages if isinstance(stage, RowGroup)):
            table = group.table
            assert isinstance(table, Computed)
            self._cuts.reasons[table] = reason = "its tiles must first be counted for each group"
            self._note("cut before", group, reason)

    def finish(self) -> Partition:
        while True:
            self._inliner = Inliner(self._program, self._cuts, may_cut=self._is_free)
            jobs, name, sizes = self._inliner.jobs, self._program.name, self._program.sizes
            if self._grant(request for job in jobs for request in row_groups.obstacles(job.store)):
                continue
            jobs = [job._replace(store=row_groups.by_groups(job.store)) for job in jobs]
            alone = [Group.of(name, job.store, sizes, is_copy=job.is_copy, merges=self._merges) for job in jobs]
            inner = {group.fuser.stages[x] for group in alone for x in group.fuser.fusion.nest.inner_products}
            if self._grant(request for group in alone for request in self._requests(group, inner)):
                continue
            if failed := [request for group in alone for request in group.fuser.requests]:
                if self._grant(x._replace(operand=x.or_else) for x in failed):
                    continue
                raise Error(f"{name} cannot be compiled: {failed[0].reason}; split it into two kernels")
            groups = grouped(jobs, alone, is_limited=self._is_free)
            wasteful = self._is_free and not self._is_batch_invariant
            if not (wasteful and self._grant(repeated_work([group.fuser for group in groups]))):
                return self._partition(*self._in_strips(jobs, groups))

    def _in_strips(self, jobs: list[Job], groups: list[Group]) -> tuple[list[Group], list[Memory]]:
        """The launches and the temporaries, with those of transient products in strips where that can be done."""
        temporaries, name, sizes = list(self._inliner.temporaries), self._program.name, self._program.sizes
        for stage, memory in self._inliner.memories.items() if self._transient else ():
            is_transient = memory in temporaries and not self._transient.isdisjoint(through_maps([stage]))
            if is_transient and (stripped := in_strips(jobs, memory, sizes)):
                alone = [Group.of(name, x.store, sizes, is_copy=x.is_copy, merges=self._merges) for x in stripped.jobs]
                if not any(group.fuser.requests for group in alone):
                    jobs, groups = stripped.jobs, grouped(stripped.jobs, alone, is_limited=self._is_free)
                    temporaries = [x for x in temporaries if x != memory] + stripped.temporaries
                    self._notes["a transient product is stored a strip at a time"] = None
        return groups, temporaries

    def _requests(self, group: Group, inner: set[Computed]) -> Iterator[Request]:
        """What another result makes of a chain's `inner` products will ride along in that chain's loop."""
        yield from group.fuser.requests
        if self._is_free and not group.fuser.requests:
            transient = {x for x, origins in self._inliner.origins.items() if not self._transient.isdisjoint(origins)}
            optional = cuts_that_pay(group.fuser, transient, is_batch_invariant=self._is_batch_invariant)
            yield from (x for x in optional if x.stage not in inner or group.fuser.fusion.nest.inner_products)

    def _grant(self, requests: Iterable[Request]) -> bool:
        """Whether there was a new one. What is cut off is looked at at once, or a chain would take a round a link."""
        pending, is_changed, earlier = list(requests), False, set(self._cuts.reasons)
        while pending:
            request = pending.pop()
            for origin in self._inliner.origins.get(request.stage, ()):
                if request.chunk:
                    if origin not in self._cuts.chunks:
                        self._cuts.chunks[origin], is_changed = request.chunk, True
                        self._note("split", origin, request.reason)
                    continue
                named = [origin] if request.operand is None else sources([origin.formulas[request.operand]])
                for stage in (self._narrowest(self._pickers.get(x, x), earlier) for x in named):
                    if stage not in self._cuts.reasons and not isinstance(stage, Scatter):
                        self._cuts.reasons[stage], is_changed = request.reason, True
                        self._note("cut after" if request.operand is None else "cut before", origin, request.reason)
                        if not self._pickers:
                            own = Group.of(self._program.name, self._inliner.store_of(stage), self._program.sizes)
                            pending += (x for x in own.fuser.requests if x.operand is not None)
        return is_changed

    def _narrowest(self, stage: Computed, in_vain: set[Computed]) -> Computed:
        """Among the maps that follow it and hide it from all else, up to one where a cut was `in_vain`."""
        best, is_of_rows = stage, type(stage) is Reduce  # those who load a row's result would each repeat the rest
        while len(own := self._readers[stage]) == 1 and isinstance(reader := own[0], Map):
            uses = [x for x in reads(reader.formulas) if x.value == stage]
            if uses != [read_whole(stage)] or reader.shape != stage.shape or reader in in_vain:
                break
            stage = reader
            best = stage if 8 <= stage.dtype.bits < best.dtype.bits + is_of_rows else best
        return best

    @cached_property
    def _readers(self) -> dict[Computed, list[Computed | None]]:
        return dict(readers(self._program))

    def _note(self, what: str, stage: Computed, reason: str) -> None:
        kind = _KINDS[type(stage)]
        self._notes[f"{what} a {kind}: {reason}{self._program.lines.get(stage, '')}"] = None

    def _partition(self, groups: list[Group], temporaries: list[Memory]) -> Partition:
        program, sizes = self._program, self._program.sizes.copy()
        for group in groups:
            sizes.absorb(group.fuser.sizes)
        lines = SourceLines(program, self._inliner)
        fusions = [replace(x.fuser.fusion, nest=lines.added_to(x.fuser), is_copy=x.is_copy) for x in groups]
        notes = list(self._notes)
        if len(fusions) > 1:
            notes += self._other_notes(fusions)
            # A call is refused before its first launch.
            checks = {check: None for x in fusions for check in x.nest.checks if check[0].stage <= Stage.LAUNCH}
            checks = {check: None for check in checks if not any(map(sizes.knows, check[0].variables))}
            fusions = [
                replace(x, nest=replace(x.nest, checks=(*{**checks, **dict.fromkeys(x.nest.checks)},))) for x in fusions
            ]
        if self._most_launches and sum(not x.is_copy for x in fusions) > self._most_launches:
            raise Error(f"{program.name} needs {len(fusions)} launches, and its schedule allows 1: {notes[0]}")
        if any(x.nest.all(Draw) for x in fusions) and (len(fusions) > 1 or not _is_simple(fusions[0])):
            raise Error("a Generator works only with products and element-wise arithmetic; give a seed in its place")
        return Partition(tuple(fusions), tuple(temporaries), tuple(notes), sizes)

    def _other_notes(self, fusions: list[Fusion]) -> list[str]:
        formulas = (x for store in self._program.stores for x in store.update.formulas)
        scatters = [stage for stage in stages_of(formulas) if isinstance(stage, Scatter) and not stage.replaces_all]
        notes = [
            f"cut at an update: the array is copied first, unless out= is that array{self._program.lines.get(x, '')}"
            for x in scatters
        ]
        notes += {f"cut: {reason}": None for reason in self._cuts.reasons.values() if "too long" in reason}
        return notes or ([] if self._notes else ["the results have no axes in common"])


def _is_simple(fusion: Fusion) -> bool:
    nest = fusion.nest
    in_operands = any(isinstance(var.value, Draw) for x in nest.operands for var in x.value.variables)
    return all(node in nest.products or isinstance(node, Load | Draw) for node in nest.nodes) and not in_operands
