"""Where each row takes its value from its own group, the group becomes a dimension of the launch.

    out[i, j] = f(product[group(i), i, j])     becomes     out[i, j] = f(product[g, i, j]), if row i is in group g

That is a batch of products like any other. The pass `cut_at_groups` leaves out the tiles that store nothing.
"""

from collections.abc import Iterable, Iterator

from tileroller.expr import ONE, TRUE, ZERO, Expr, convert, rewrite
from tileroller.numerics.types import i32, index
from tileroller.plan.partition.fusing import Request
from tileroller.program.program import Store, sources_of, stages_of
from tileroller.program.stages import Computed, Contract, Memory, Position, RowGroup, Update, position, read, reads


def _groups_in(formulas: Iterable[Expr]) -> list[Expr]:
    return [x for x in reads(formulas) if isinstance(x.value, RowGroup)]


def obstacles(store: Store) -> Iterator[Request]:
    """To `by_groups`. A cut that is asked for at a `RowGroup` is made at what that picks."""
    update = store.update
    for stage in stages_of(update.formulas):
        for number, formula in enumerate(stage.formulas):
            if inner := _groups_in([formula]):
                reason = "a product, sum or scan of its rows cannot be in the same launch"
                yield Request(stage, reason, number) if isinstance(stage, Contract) else Request(inner[0].value, reason)
    own = _groups_in(update.formulas)
    for x in own:
        (guard, row), first = x.args, own[0]
        is_whole = isinstance(row.value, Position) and update.shape[row.value.dimension] is x.value.shape[0]
        is_whole = is_whole or (row is ZERO and x.value.shape[0] is ONE)
        if guard is not TRUE or not is_whole or row is not first.args[1] or x.value.table != first.value.table:
            yield Request(x.value, "its rows are used in another order")


def by_groups(store: Store) -> Store:
    update = store.update
    if not (own := _groups_in(update.formulas)):
        return store
    row, table, count = own[0].args[1], own[0].value.table, own[0].value.length + ONE
    assert isinstance(table, Memory)
    group = ZERO if count is ONE else position(-len(update.shape) - 1)
    known = {convert(x, index): group for x in own}
    *indices, value, guard = (rewrite(x, lambda same: same, dict(known)) for x in update.formulas)
    start, end = (read(table, [ZERO, group + step]) for step in (0, 1))
    guard &= (start <= convert(row, i32)) & (convert(row, i32) < end)
    groups = None if row is ZERO or group is ZERO else (table, row.value.dimension)
    return Store(store.memory, Update((count, *update.shape), tuple(indices), value, guard, groups))


def pickers(stages: Iterable[Computed]) -> dict[Computed, Computed]:
    """For each `RowGroup`, and each stage that has a row for every group: the stage that picks from those."""
    found: dict[Computed, Computed] = {}
    for stage in stages:
        for group in _groups_in(stage.formulas):
            picked = [x.value for x in reads(stage.formulas) if convert(group, index) in set(x.args)]
            pending = [x for x in picked if isinstance(x, Computed)]
            found[group.value] = stage
            while pending:
                found[each := pending.pop()] = stage
                pending += (x for x in sources_of(each) if x.shape == each.shape and not isinstance(each, Contract))
    return found
