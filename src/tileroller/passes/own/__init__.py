"""Running a user's pass. What the built-in ones have assumed is then withdrawn, or else the edit is refused."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

from tileroller.errors import Error, GraphError
from tileroller.expr import Stage
from tileroller.graph import operations as ops
from tileroller.graph.hypergraph import Tag
from tileroller.graph.kernel_graph import KernelGraph
from tileroller.graph.rewrite import apply_pass
from tileroller.graph.verify import verify
from tileroller.passes.own.edits import Edits
from tileroller.passes.own.ranges import faults_of_range, keep_in_range
from tileroller.passes.own.rules import broken_rules, withdraw_assumptions
from tileroller.passes.own.slips import explained, refusing_equality_with_numbers

UserPass = Callable[[KernelGraph], KernelGraph | None]


def name_of(own: UserPass) -> str:
    return getattr(own, "__name__", "your own")


def run_own(graph: KernelGraph, own: UserPass, values: Mapping[str, int]) -> KernelGraph:
    """`values` has the launch-time values that are known, with which its indices are tried."""
    try:
        with refusing_equality_with_numbers():
            edited = apply_pass(graph, name_of(own), own)
    except Exception as error:
        raise GraphError(f"in pass {name_of(own)}: {explained(error)}") from error
    verify(edited)
    edits = Edits(graph, edited)
    with blaming(blame([own]), "the check of its edits"):
        for fault in (*broken_rules(edits), *faults_of_range(edits, values)):
            raise GraphError(fault)
        withdraw_assumptions(edits)
        keep_in_range(edits)
        _hand_checks_to_host(edited)
    return edited


def _hand_checks_to_host(graph: KernelGraph) -> None:
    """It makes those at the head of the kernel. One under a condition, or in a loop along an axis, may not apply."""
    control = graph.control

    def always_runs(tag: Tag) -> bool:
        if isinstance(control[tag], ops.ForLoop):
            return graph.coordinates.axis(graph.mapper.one(tag, "counter")) is None
        return not isinstance(control[tag], ops.Conditional)

    found = control.descendants(graph.kernel, ops.Assert)
    checks = [tag for tag in found if control.get(tag, ops.Assert).condition.stage <= Stage.LAUNCH]
    checks = [tag for tag in checks if all(map(always_runs, control.ancestors(tag)))]
    control.insert_before(next(tag for tag in graph.body() if tag not in checks), *checks)


def blame(passes: Iterable[UserPass]) -> str:
    """How an error starts that follows them."""
    names = " and ".join(map(name_of, passes))
    return names and f"after pass {names}"


@contextmanager
def blaming(start: str, work: str) -> Iterator[None]:
    """The compiler's own graphs never fail, so a fault comes of a user's edits, if `start` names any."""
    try:
        yield
    except Exception as error:
        if not start:
            raise
        if isinstance(error, Error):
            cause = re.sub(r"^after pass \w+: ", "", str(error))
            raise type(error)(f"{start}: {cause}") from None
        raise GraphError(
            f"{start}: {work} needs the graph in the form that the built-in passes leave ({type(error).__name__}: "
            f"{error}); keep to the edits that the manual lists, or make them later"
        ) from error
