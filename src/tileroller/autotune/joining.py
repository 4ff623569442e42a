"""Several launches as one set of formulas, in which what went through memory is a stage.

The program that was traced would not do for a reference: a rewrite may round in another place, unless a cut stops it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

from tileroller.expr import Expr, const, rewrite
from tileroller.expr.algebra import READ
from tileroller.program.program import Store, stages_of
from tileroller.program.stages import Computed, Map, Memory, Scatter, Update, read, read_whole


def joined(stores: Iterable[Store], results: Sequence[str]) -> list[Store]:
    """`stores` come in the order of their launches. Gives one for each of the `results`, which reads only arguments."""
    held: dict[str, Computed] = {}  # what each memory has in it so far
    twins: dict[Computed, Computed] = {}
    last: dict[str, Store] = {}

    def reread(x: Expr) -> Expr:
        if x.op != READ:
            return x
        source = held.get(x.value.name, x.value) if isinstance(x.value, Memory) else twins.get(x.value, x.value)
        return read(source, x.args[1:], x.args[0])

    def relinked(part: Any) -> Any:
        if isinstance(part, Computed | Update):
            return replace(part, **{field.name: relinked(getattr(part, field.name)) for field in fields(part)})
        if isinstance(part, tuple):
            return tuple(map(relinked, part))
        return rewrite(part, reread) if isinstance(part, Expr) else part

    for memory, original in stores:
        for stage in stages_of(original.formulas):
            twins[stage] = relinked(stage)
        update, before = relinked(original), held.get(memory.name)
        if update == Update.whole(memory.shape, update.value):
            held[memory.name] = Map(memory.shape, update.value)
        else:
            held[memory.name] = Scatter(memory.shape, read_whole(before) if before else const(0, memory.dtype), update)
        whole = Update.whole(memory.shape, read_whole(held[memory.name]))
        last[memory.name] = Store(memory, whole if before else update)
    return [last[name] for name in results]
