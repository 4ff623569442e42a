"""What is sent to a worker, and what comes back. Workers keep nothing: the caller fills its own kernel cache."""

import pickle
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from tileroller.api.building import COMPILING, Built, adopt, find_cached, first_that_fits, generate_all, ranked
from tileroller.codegen import assembler
from tileroller.codegen.ptx.ptxas import for_driver, local_driver
from tileroller.codegen.stored import restore, store
from tileroller.errors import Error, Unfit
from tileroller.expr import subexpressions
from tileroller.plan.choosing.defaults import Choice
from tileroller.plan.problem import Problem
from tileroller.runtime import cache
from tileroller.schedule import Schedule
from tileroller.targets import find_target

Reply = dict[str, Any]  # plain data: "choice" and "codes", or "failure", or "refusal"


class WorkersUnusable(Error):
    """The workers can compile nothing at all."""


class Pool(Protocol):
    def replies(self, source: str, jobs: Sequence[bytes]) -> Iterator[tuple[int, Reply]]:
        """Each job's number and what `perform` makes of it, as they become ready."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class CompileJob:
    problem: Problem
    sizes: Mapping[str, int]
    target: str
    given: Schedule
    tuned: Schedule | None = None
    cuda_driver: int | None = field(default_factory=local_driver)  # the caller's, which has to load the cubin

    def choices(self) -> Iterator[Choice]:
        return ranked(self.problem, self.sizes, find_target(self.target), self.given, self.tuned)


def compile_all(pool: Pool, jobs: Sequence[CompileJob]) -> Iterator[tuple[int, Built | Error]]:
    """Each job's number and its kernel, or why there is none, as they become ready."""
    alike: dict[Hashable, list[int]] = defaultdict(list)  # jobs whose first choices have the same code
    for number, job in enumerate(jobs):
        outcome: Built | Error | None
        with COMPILING:
            try:
                outcome = find_cached(first := next(job.choices()))
            except Error as error:
                outcome = error
        if outcome:
            yield number, outcome
        else:
            alike[first.kernels].append(number)
    groups = list(alike.values())
    while groups:
        sent, groups = groups, []
        for position, reply in pool.replies(cache.SOURCE_DIGEST, [_packed(jobs[group[0]]) for group in sent]):
            served = sent[position]
            if reply.get("choice") != 0:  # their later choices may differ, so the others go again, each alone
                groups += [[number] for number in served[1:]]
                served = served[:1]
            yield from ((number, _outcome(jobs[number], reply)) for number in served)


def _packed(job: CompileJob) -> bytes:
    """The expressions go first, each after its arguments, so that pickle need not recurse down a long chain."""
    nest = job.problem.nest
    formulas = [*(x for node in nest.nodes for x in node.formulas), *(x for out in nest.outputs for x in out.formulas)]
    return pickle.dumps((subexpressions(formulas), job))


def _outcome(job: CompileJob, reply: Reply) -> Built | Error:
    if "refusal" in reply:
        raise WorkersUnusable(f"{reply['refusal']}; install the same tileroller everywhere")
    if "failure" in reply:
        return (Unfit if reply.get("is_unfit") else Error)(reply["failure"])
    with COMPILING:
        choice = next(islice(job.choices(), reply["choice"], None))
        return adopt(choice, [restore(*code) for code in reply["codes"]])


def perform(source: str, job: bytes) -> Reply:
    """Runs in the worker. Other releases call it too, so its name, its arguments and its refusal must stay."""
    if source != cache.SOURCE_DIGEST:
        return {"refusal": f"a worker has another version of tileroller, in {Path(__file__).parents[2]}"}
    with COMPILING:
        try:
            return _compiled(pickle.loads(job)[1])
        except Exception as error:  # a fault of the compiler's must not end the other jobs
            return {"failure": explained(error), "is_unfit": isinstance(error, Unfit)}


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


def _compiled(job: CompileJob) -> Reply:
    with for_driver(job.cuda_driver):
        assembles = assembler(find_target(job.target)) is not None
        place, codes = first_that_fits(
            job.choices(), lambda choice: [store(code, needs_binary=assembles) for code in generate_all(choice)]
        )
    return {"choice": place, "codes": codes}
