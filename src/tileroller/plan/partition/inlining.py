"""A program under a set of cuts: stores whose formulas have no maps left in them, and read memory at the cuts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

from tileroller.expr import ONE, TRUE, ZERO, Expr, const, convert, rewrite, select
from tileroller.expr.algebra import READ
from tileroller.numerics.types import f16, f32, i32
from tileroller.plan.partition.splitting import split
from tileroller.plan.partition.weights import FOLD_STEPS, HEAVIEST_LAUNCH, Weight, own_weight, weight
from tileroller.program.program import Program, Store, sources, sources_of, stages_of
from tileroller.program.rewrites import find_repair, is_chosen, narrowed, only_term, summands, without_factor
from tileroller.program.stages import (
    DEPTH,
    Computed,
    Contract,
    Map,
    Memory,
    Reduce,
    RowGroup,
    Scan,
    Scatter,
    Shape,
    Update,
    at,
    combined,
    identity,
    position,
    read,
    read_whole,
    reads,
    zero_unless,
)

_FEW_TERMS = 16


class Job(NamedTuple):
    store: Store
    is_copy: bool = False  # of a whole argument, which a later job updates. It is not needed if that is done in place


@dataclass
class Cuts:
    """In terms of the program's own stages."""

    reasons: dict[Computed, str]  # these go to memory
    chunks: dict[Computed, int]  # these reductions are split into chunks of so many terms


class Inliner:
    """Where a formula grows too long it adds cuts of its own, if it `may_cut`."""

    def __init__(self, program: Program, cuts: Cuts, *, may_cut: bool) -> None:
        self._program, self._sizes, self._cuts = program, program.sizes, cuts
        self._bodies: dict[Computed, Expr] = {}
        self._bounds: dict[Computed, Weight] = {}  # never less than a body's weight
        self.memories: dict[Computed, Memory] = {}
        self._results_left = dict.fromkeys(program.stores)
        self._partials: dict[Reduce, Memory] = {}
        self.origins: dict[Computed, list[Computed]] = {}  # of the stages that are left in the formulas
        self.temporaries: list[Memory] = []
        self.jobs: list[Job] = []
        formulas = [x for store in program.stores for x in store.update.formulas]
        order, place = stages_of(formulas), 0
        self._last_reader = {source: i for i, stage in enumerate(order) for source in sources_of(stage)}
        self._last_reader |= dict.fromkeys(sources(formulas), len(order))
        while place < len(order):
            if (stage := order[place]) not in self.memories:
                if may_cut and (heavy := self._too_heavy(order, place)):
                    cuts.reasons[heavy], place = "one kernel would be too long", order.index(heavy)
                    continue
                self._bodies[stage] = self._body(stage)
                if stage in cuts.reasons or isinstance(stage, Scatter):
                    self._cut(stage)
            place += 1
        self.jobs += [Job(Store(self._resolved(s.memory), self._update(s.update))) for s in self._results_left]

    def store_of(self, stage: Computed) -> Store:
        """What cutting there would add."""
        shape = tuple(map(self._sizes.resolve, stage.shape))
        return Store(Memory.dense("temp", stage.dtype, shape), Update.whole(shape, self._bodies[stage]))

    def _too_heavy(self, order: list[Computed], place: int) -> Computed | None:
        """Where to cut a stage that is too long: at the first value that is still needed and has half its weight."""
        stage = order[place]
        inlined = [source for source in sources_of(stage) if source not in self.memories]
        own, cut = (
            own_weight(stage.formulas),
            Weight(FOLD_STEPS * isinstance(stage, Reduce), len(sources_of(stage)) - len(inlined)),
        )
        bound = Weight(*map(sum, zip(own, cut, *(self._bounds[source] for source in inlined), strict=True)))
        if bound.exceeds(HEAVIEST_LAUNCH):
            bound = weight(map(self._formula, stage.formulas))
        self._bounds[stage] = bound
        if not inlined or not bound.exceeds(HEAVIEST_LAUNCH):
            return None
        kind = int(bound.steps <= HEAVIEST_LAUNCH.steps)
        live = (x for x in order[:place] if self._last_reader[x] >= place and x not in self.memories)
        needed = set(stages_of(stage.formulas))
        heavy = (x for x in live if x in needed and 2 * weight([self._bodies[x]])[kind] >= bound[kind])
        return next(heavy, max(inlined, key=lambda source: self._bounds[source][kind]))

    def _body(self, stage: Computed) -> Expr:
        element = self._formula(stage.element)
        if isinstance(stage, Contract) and (parts := summands(element)):
            first, second = (self._with_element(stage, part) * convert(weight, stage.dtype) for weight, part in parts)
            return first + second
        return self._with_element(stage, element)

    def _with_element(self, stage: Computed, element: Expr) -> Expr:
        resolve = self._sizes.resolve
        shape, given, finishes = tuple(map(resolve, stage.shape)), element, []
        new: Computed
        match stage:
            case Map() | Scatter():
                return element
            case Scan() if shape[stage.dimension] in (ZERO, ONE):
                return element
            case RowGroup():
                new = replace(stage, shape=shape, element=element, length=resolve(stage.length))
            case Reduce() | Contract() if resolve(stage.length) is ZERO:  # its terms may be anywhere in memory
                return identity(stage.combine if isinstance(stage, Reduce) else "add", stage.dtype)
            case Reduce() if _gathers_a_few(element, length := resolve(stage.length)) and stage.guard is TRUE:
                terms = (at(element, (), const(place)) for place in range(int(length)))
                return reduce(partial(combined, stage.combine), terms)
            case Reduce(combine="add") if (term := self._only_term(stage, element)) is not None:
                return term
            case Contract():
                (element, first), (other, second) = without_factor(element), without_factor(self._formula(stage.other))
                new, finishes = Contract(shape, element, other, resolve(stage.length), stage.common), [first, second]
            case Reduce():
                if stage.combine == "add":
                    element, finish = without_factor(element)
                    finishes = [finish]
                new = Reduce(shape, element, stage.combine, resolve(stage.length))
                if stage in self._cuts.chunks:
                    new = split(new, self._cuts.chunks[stage], self._sizes, self._stored_partial)
            case _:
                new = replace(stage, shape=shape, element=element)
        self.origins.setdefault(new, []).append(stage)
        body = total = read_whole(new)
        for finish in finishes:
            body = finish(body)
        is_sum = isinstance(new, Contract) or (isinstance(new, Reduce) and new.combine == "add")
        is_repaired = is_sum and find_repair("add", element)
        is_changed = body is not total or is_repaired
        if not (isinstance(stage, Reduce | Contract) and is_changed):
            return body
        # A sum without terms is 0, even if its factor or centre is NaN.
        length = resolve(stage.length)
        has_terms = TRUE if self._sizes.is_assumed(length > 0) else length > 0
        for term in (given, *map(self._formula, stage.formulas[1:])):
            has_terms &= self._is_ever_chosen(term, shape, length, stage)
        return select(has_terms, body, 0)

    def _only_term(self, stage: Reduce, element: Expr) -> Expr | None:
        term = only_term(element, self._sizes.resolve(stage.length)) if stage.guard is TRUE else None
        return term if term is not None and self._sizes.holds(stage.length <= i32.largest) else None

    def _is_ever_chosen(self, term: Expr, shape: Shape, length: Expr, origin: Computed) -> Expr:
        if DEPTH not in (test := is_chosen(term)).variables:
            return test
        own = tuple(size if position(d) in term.variables else ONE for d, size in enumerate(shape, -len(shape)))
        count = Reduce(own, select(test, const(1, f32), 0), "add", length)
        self.origins.setdefault(count, []).append(origin)
        return read_whole(count) > 0

    def _stored_partial(self, chunks: Reduce) -> Memory:
        if chunks not in self._partials:
            self._partials[chunks] = memory = self._temporary(chunks)
            self.jobs.append(Job(Store(memory, Update.whole(chunks.shape, read_whole(chunks)))))
        return self._partials[chunks]

    def _cut(self, stage: Computed) -> None:
        values = (read_whole(stage), *([stage.element] if isinstance(stage, Map) else []))
        wholes = [Update.whole(stage.shape, value) for value in values]
        result = next((s for s in self._results_left if s.update in wholes and not s.memory.indexing), None)
        if result:
            del self._results_left[result]
        memory = self.memories[stage] = self._resolved(result.memory) if result else self._temporary(stage)
        body = convert(self._bodies[stage], memory.dtype)
        is_copy = isinstance(stage, Scatter) and isinstance(body.value, Memory) and body is read_whole(body.value)
        is_copy = is_copy and bool(result) and body.value.shape == memory.shape and body.value.name.startswith("$")
        if not (isinstance(stage, Scatter) and stage.replaces_all):
            self.jobs.append(Job(Store(memory, Update.whole(memory.shape, body)), is_copy))
        if isinstance(stage, Scatter):
            self.jobs.append(Job(Store(memory, self._update(stage.update))))

    def _temporary(self, stage: Computed) -> Memory:
        dtype = f16 if stage.dtype.is_float and stage.dtype.bits < 8 else stage.dtype
        shape = tuple(map(self._sizes.resolve, stage.shape))
        self.temporaries.append(Memory.dense(f"temp{len(self.temporaries)}", dtype, shape))
        return self.temporaries[-1]

    def _resolved(self, memory: Memory) -> Memory:
        shape, strides = (tuple(map(self._sizes.resolve, sizes)) for sizes in (memory.shape, memory.strides))
        return replace(memory, shape=shape, strides=strides)

    def _update(self, update: Update) -> Update:
        shape, indices = tuple(map(self._sizes.resolve, update.shape)), tuple(map(self._formula, update.indices))
        return Update(shape, indices, self._formula(update.value), self._formula(update.guard))

    def _formula(self, x: Expr) -> Expr:
        return rewrite(self._sizes.resolve(x), self._inlined)

    def _inlined(self, x: Expr) -> Expr:
        if x.op == "narrowed":
            return narrowed(x.args[0], {})
        if x.op != READ:
            return x
        guard, *indices = x.args
        if isinstance(x.value, Memory):
            return read(self._resolved(x.value), indices, guard)
        if x.value not in self._bodies:  # it is inlined already, and has been laid bare by a simplification
            return x
        if x.value in self.memories:
            return convert(read(self.memories[x.value], indices, guard), x.dtype)
        return zero_unless(at(self._bodies[x.value], indices), guard)


def _gathers_a_few(term: Expr, length: Expr) -> bool:
    """A lane had better take so few loads one by one, than share them with others."""
    load = term.args[0] if term.op == "convert" else term
    is_gathered = load.op == READ and isinstance(load.value, Memory) and bool(reads(load.args[1:]))
    return is_gathered and length.op == "const" and int(length) <= _FEW_TERMS and not sources([term])


def readers(program: Program) -> Mapping[Computed, list[Computed | None]]:
    """None stands for a result."""
    formulas = [x for store in program.stores for x in store.update.formulas]
    found: dict[Computed, list[Computed | None]] = {stage: [None] for stage in sources(formulas)}
    for stage in stages_of(formulas):
        for source in sources_of(stage):
            found.setdefault(source, []).append(stage)
    return found
