"""A traced function as data."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from tileroller.expr import TRUE, Expr, rewrite, variable
from tileroller.expr.algebra import READ
from tileroller.program.sizes import Sizes
from tileroller.program.source_lines import SourceLine
from tileroller.program.stages import (
    Computed,
    Contract,
    Map,
    Memory,
    Reduce,
    Scan,
    Scatter,
    Transient,
    Update,
    positions,
    reads,
)
from tileroller.program.walking import postorder

StageT = TypeVar("StageT", bound=Computed)


def value_name(parameter: str) -> str:
    """Of an argument, at launch. The compiler's own names have no $, or add a dot and more to one of these."""
    return "$" + parameter.replace("%", "%25").replace(".", "%2E")


def label(tensor: str) -> str:
    """What the user calls it. Arguments are marked with $, and results are out0, out1 and so on."""
    name = tensor.partition(".view")[0]
    if name.startswith("out"):
        return "the result" if name == "out0" else f"out[{name[3:]}]"
    return unquote(name[1:]) if name.startswith("$") else "a temporary"


class Store(NamedTuple):
    memory: Memory
    update: Update


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    arguments: tuple[Memory, ...]
    stores: tuple[Store, ...]  # one for each result
    sizes: Sizes
    lines: Mapping[Computed, str]  # where the user wrote each reduction and product, as the end of a message
    source_lines: Mapping[Computed, SourceLine] = field(default_factory=dict)  # for the assembly

    def __str__(self) -> str:
        names: dict[object, str] = {}

        def spelled(x: Expr) -> Expr:
            if x.op != READ:
                return x
            guard = "" if x.args[0] is TRUE else f" if {x.args[0]}"
            return variable(f"{names.get(x.value, x.value)}[{', '.join(map(str, x.args[1:]))}{guard}]", x.dtype)

        def text(x: Expr) -> str:
            return str(rewrite(self.sizes.resolve(x), spelled))

        def assignment(name: str, update: Update) -> str:
            guard = "" if update.guard is TRUE else f" if {text(update.guard)}"
            return f"{name}[{', '.join(map(text, update.indices))}] = {text(update.value)}{guard}"

        lines = [f"{m.name}: {m.dtype}[{', '.join(map(text, m.shape))}]" for m in self.arguments]
        for stage in stages_of(x for store in self.stores for x in store.update.formulas):
            names[stage] = name = f"v{len(names)}"
            formula = " * ".join(map(text, stage.formulas if isinstance(stage, Contract) else [stage.element]))
            match stage:
                case Reduce():
                    formula = f"{stage.combine.replace('add', 'sum')}({formula} for k < {text(stage.length)})"
                case Contract():
                    formula = f"contract({formula} for k < {text(stage.length)})"
                case Scan():
                    formula = f"scan({formula} along i{-stage.dimension})"
            lines.append(f"{name}[{', '.join(map(str, positions(stage.shape)))}] = {formula}")
            if isinstance(stage, Scatter):
                lines.append(assignment(name, stage.update))
        return "\n".join([*lines, *(assignment(memory.name, update) for memory, update in self.stores)])


def sources(formulas: Iterable[Expr]) -> list[Computed]:
    return list(dict.fromkeys(x.value for x in reads(formulas) if isinstance(x.value, Computed)))


@lru_cache(maxsize=4096)
def sources_of(stage: Computed) -> list[Computed]:
    return sources(stage.formulas)


def stages_in(formulas: Iterable[Expr], kind: type[StageT]) -> list[StageT]:
    return [stage for stage in stages_of(formulas) if isinstance(stage, kind)]


def stages_of(
    formulas: Iterable[Expr], sources_of: Callable[[Computed], list[Computed]] = sources_of
) -> list[Computed]:
    """All that they need, each after those that it reads."""
    return postorder(sources(formulas), sources_of)


def through_maps(stages: Iterable[Computed]) -> dict[Computed, None]:
    """These, and all that the maps among them are made of, element by element."""
    found, pending = dict[Computed, None](), list(stages)
    while pending:
        if (stage := pending.pop()) not in found:
            found[stage] = None
            pending += sources_of(stage) if isinstance(stage, Map) else ()
    return found


def transient_products(stages: Iterable[Computed]) -> set[Computed]:
    return {x for x in through_maps(x for x in stages if isinstance(x, Transient)) if isinstance(x, Contract)}


def with_all_they_need(formulas: Sequence[Expr]) -> list[Expr]:
    return [*formulas, *(x for stage in stages_of(formulas) for x in stage.formulas)]


def memories_read(formulas: Sequence[Expr]) -> set[str]:
    return {x.value.name for x in reads(with_all_they_need(formulas)) if isinstance(x.value, Memory)}
