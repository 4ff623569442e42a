"""All that a file holds."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tileroller.api.calls import schedule_values
from tileroller.api.report import Report, report
from tileroller.api.saved.interface import Array, Interface
from tileroller.codegen import Code
from tileroller.codegen.stored.schema import Json
from tileroller.expr import Expr
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.schedule import Schedule


@dataclass(frozen=True)
class Step:
    """A launch, with any aligning copies that go before it. Its formulas are over the values of a call."""

    schedule: Schedule
    code: Code
    values: Mapping[str, Expr]  # the sizes and strides that the code takes, by its own names for them
    views: Mapping[str, tuple[str, Expr]]  # the addresses that it takes inside arrays: which, and how many bytes in
    is_skipped: Expr
    copied: tuple[tuple[str, str], ...] = ()  # arguments and results. It is skipped if each pair has one address
    is_spare: bool = False  # it stands in for others, in calls that they do not suit
    graphs: tuple[KernelGraph, ...] = ()  # for the interpreter. No file has them

    @property
    def own_values(self) -> set[str]:
        """The names that its code may use beside addresses and numbers."""
        scratch = (tensor.name for tensor in self.code.launch.scratch)
        return {*self.values, *self.views, *schedule_values(self.schedule, lambda: None), *scratch}


@dataclass(frozen=True)
class Contents:
    interface: Interface
    steps: tuple[Step, ...]
    temporaries: Mapping[str, Expr]  # their bytes
    main: int = 0  # the step with the most work
    cuts: tuple[str, ...] = ()
    temporary_bytes: int = 0  # in the call that it was compiled for
    formula: Json = None  # for `formula.read_formula`. Older files have none

    @property
    def code(self) -> Code:
        return self.steps[self.main].code

    @property
    def schedule(self) -> Schedule:
        return self.steps[self.main].schedule

    @property
    def report(self) -> Report:
        usual = [step for step in self.steps if not step.is_spare]
        return report(usual, self.steps[self.main], self.cuts, self.temporary_bytes)

    @property
    def codes(self) -> list[Code]:
        """In the order of their launches."""
        return [code for step in self.steps for code in launches(step.code)]

    @property
    def loaded(self) -> list[Array]:
        """The arguments that some launch reads."""
        names = {base for step in self.steps for base, _ in step.views.values()}
        names = names.union(*(needed_values(step.code) for step in self.steps))
        return [array for array in self.interface.arguments if array.name in names]

    def with_schedule(self, schedule: Schedule) -> "Contents":
        """For the main step. It may differ only in what the code takes at launch."""
        steps = (replace(x, schedule=schedule) if i == self.main else x for i, x in enumerate(self.steps))
        return replace(self, steps=tuple(steps))


def launches(code: Code) -> list[Code]:
    return [*code.copies, code]


def needed_values(code: Code) -> set[str]:
    """The names of the launch-time values that it and its copies use."""
    return {var.value for part in launches(code) for x in _expressions(part) for var in x.variables}


def _expressions(code: Code) -> list[Expr]:
    """All that the host works out for one launch."""
    launch = code.launch
    found = [launch.grid, *(condition for condition, _ in launch.checks)]
    found += [tensor.scratch_bytes for tensor in launch.scratch if tensor.scratch_bytes is not None]
    for value in (argument.value for argument in launch.arguments):
        parts = [value] if isinstance(value, Expr) else [value.address, *value.sizes, *value.strides, value.rows]
        found += [part for part in parts if part is not None]
    return found
