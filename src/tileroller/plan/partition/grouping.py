"""Which stores share a launch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise, product

from tileroller.expr import ONE, TRUE, ZERO, Expr, substitute
from tileroller.plan.nest import along
from tileroller.plan.partition.chain_fusing import fuse
from tileroller.plan.partition.domains import Domain, choose_domain, embeddings, is_packed, unmerged
from tileroller.plan.partition.fusing import Fuser, Placed
from tileroller.plan.partition.inlining import Job
from tileroller.plan.partition.weights import HEAVIEST_LAUNCH, weight
from tileroller.program.program import Store, memories_read
from tileroller.program.sizes import Sizes, count
from tileroller.program.stages import Computed, Contract, Shape, at, positions, reads


@dataclass(frozen=True)
class Group:
    domain: Domain
    stores: tuple[Placed, ...]
    fuser: Fuser
    is_copy: bool = False

    @staticmethod
    def of(name: str, store: Store, sizes: Sizes, *, is_copy: bool = False, merges: bool = True) -> "Group":
        store = unmerged(store, known := sizes.copy())
        domain = choose_domain(store, known, merges=merges)
        stores = (Placed(store, domain.places),)
        return Group(domain, stores, fuse(name, domain.extents, stores, known), is_copy)

    def with_stores(self, stores: tuple[Placed, ...], sizes: Sizes, *, is_limited: bool) -> "Group | None":
        if is_limited and weight(x for placed in stores for x in placed.store.update.formulas).exceeds(HEAVIEST_LAUNCH):
            return None
        fuser = fuse(self.fuser.fusion.nest.name, self.domain.extents, stores, sizes)
        return None if fuser.requests else replace(self, stores=stores, fuser=fuser)


def grouped(jobs: Sequence[Job], alone: Sequence[Group], *, is_limited: bool) -> list[Group]:
    """In the order of their launches. Each store goes as early as it can."""
    levels = _levels(jobs)
    launches = []
    for _, numbers in groupby(sorted(range(len(jobs)), key=levels.__getitem__), levels.__getitem__):
        waiting = list(_side_by_side([alone[number] for number in numbers]))
        groups: list[Group] = []
        for new in sorted(waiting, key=lambda group: -group.fuser.sizes.of(count(group.domain.shape))):
            joined = ((i, both) for i, old in enumerate(groups) for both in _joined(old, new, is_limited=is_limited))
            if found := next(joined, None):
                groups[found[0]] = found[1]
            else:
                groups.append(new)
        launches += groups
    return launches


def _levels(jobs: Sequence[Job]) -> list[int]:
    """Each comes after those that write what it touches, and after those that read what it writes."""
    written, touched, levels = Counter[str](), Counter[str](), []
    for (memory, update), _ in jobs:
        names = memories_read(update.formulas)
        levels.append(level := max([touched[memory.name], *(written[name] for name in names)]) + 1)
        written[memory.name] = level
        touched |= Counter(dict.fromkeys([memory.name, *names], level))
    return levels


def _joined(old: Group, new: Group, *, is_limited: bool) -> Iterator[Group]:
    if old.is_copy == new.is_copy and len(new.stores) == 1:
        store = new.stores[0].store
        ways = embeddings(store.update.shape, old.domain, old.fuser.sizes)
        for places, sizes in chain(ways, _by_a_common_product(store, old)):
            if is_packed(store.memory) and along("n") not in places[-1].variables:
                continue
            both = old.with_stores((*old.stores, Placed(store, places)), sizes, is_limited=is_limited)
            if both and not (is_limited and _chains(both) > max(_chains(old), _chains(new))):
                yield both


def _by_a_common_product(store: Store, group: Group) -> Iterator[tuple[tuple[Expr, ...], Sizes]]:
    """If both have each of its elements once, in whatever order of dimensions."""
    first, sizes = group.stores[0], group.fuser.sizes
    for own, other in product(reads([store.update.value]), reads([first.store.update.value])):
        is_common = isinstance(own.value, Contract) and own.value == other.value and first.guard is TRUE
        if is_common and _is_permuted(own, store.update.shape) and _is_permuted(other, first.store.update.shape):
            places = {x: at(y, first.places) for x, y in zip(own.args[1:], other.args[1:], strict=True)}
            yield tuple(places.get(x, ZERO) for x in positions(store.update.shape)), sizes.copy()


def _is_permuted(each: Expr, shape: Shape) -> bool:
    pairs = (zip(*own, strict=True) for own in ((each.args[1:], each.value.shape), (positions(shape), shape)))
    read, written = (Counter(pair for pair in own if pair[1] is not ONE) for own in pairs)
    return read == written


def _chains(group: Group) -> int:
    """Each has a loop and sums of its own, so two in one launch share nothing but its registers."""
    return len(group.fuser.fusion.nest.chain_axes)


def _side_by_side(groups: Sequence[Group]) -> Iterator[Group]:
    """Results that are made of neighbouring columns of one product take their places along n in that order."""
    by_product: dict[Computed, list[Group]] = {}
    for group in groups:
        if len(group.fuser.first_columns) == 1:
            by_product.setdefault(next(iter(group.fuser.first_columns)), []).append(group)
    merged = [(parts, whole) for parts in by_product.values() if len(parts) > 1 and (whole := _concatenated(parts))]
    yield from (whole for _, whole in merged)
    yield from (group for group in groups if not any(group is part for parts, _ in merged for part in parts))


def _concatenated(parts: list[Group]) -> Group | None:
    sizes = parts[0].fuser.sizes.copy()
    for part in parts:
        sizes.absorb(part.fuser.sizes)

    def start(part: Group) -> Expr:
        return sizes.resolve(*part.fuser.first_columns.values())

    def end(part: Group) -> Expr:
        return start(part) + sizes.resolve(part.domain.extents["n"])

    parts = sorted(parts, key=lambda part: sizes.of(start(part)))
    for left, right in pairwise(parts):
        own, other = left.domain.extents, right.domain.extents
        if own.keys() != other.keys() or not all(sizes.unify(own[axis], other[axis]) for axis in own if axis != "n"):
            return None
        if not sizes.unify(end(left), start(right)):
            return None
    stores = []
    for part in parts:
        place, (store, places, _) = along("n") + start(parts[0]) - start(part), part.stores[0]
        is_inside = place >= ZERO if part is parts[-1] else (place >= ZERO) & (place < end(part) - start(part))
        stores.append(Placed(store, tuple(substitute(x, {along("n"): place}) for x in places), is_inside))
    extents = parts[0].domain.extents | {"n": end(parts[-1]) - start(parts[0])}
    domain = Domain(extents, tuple(extents.values()), tuple(map(along, extents)))
    return replace(parts[0], domain=domain).with_stores(tuple(stores), sizes, is_limited=False)
