"""`tileroller tune` and `tileroller build`."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import click

from tileroller.api.building import COMPILING, Built, Options, find_cached
from tileroller.api.kernel import Kernel
from tileroller.api.saved import Example, save
from tileroller.api.saved.c_names import distinct_c_spellings
from tileroller.api.tuned import tuned_schedule
from tileroller.api.tuner import CANDIDATES, MOST_CANDIDATES, TuningRequest, bench_for, progress_bars, tune_on
from tileroller.api.user_files import running
from tileroller.api.workers import MOST_WORKERS, CompileJob, Pool, WorkersUnusable, compile_all, explained, open_pool
from tileroller.autotune import results
from tileroller.autotune.bench import Crashed
from tileroller.cli.kernel_list import Entry, read_list
from tileroller.errors import Error
from tileroller.library.matmul import matmul
from tileroller.runtime import cache
from tileroller.schedule import Schedule
from tileroller.targets import Target, find_target

_LIST = click.argument("kernels", metavar="LIST.yaml", type=click.Path(path_type=Path))
_WORKERS = click.option(
    "--workers", type=click.IntRange(1, MOST_WORKERS), help="Local processes.  [default: one for each core, up to 16]"
)
_DASK = click.option("--dask", metavar="ADDRESS", help="Compile on the workers of this Dask scheduler instead.")


@click.command()
@_LIST
@click.option(
    "--candidates",
    type=click.IntRange(1, MOST_CANDIDATES),
    default=CANDIDATES,
    show_default=True,
    help="How many of the model's best schedules to measure.",
)
@click.option("--again", is_flag=True, help="Measure anew what is stored already.")
@_WORKERS
@_DASK
def tune(kernels: Path, candidates: int, again: bool, workers: int | None, dask: str | None) -> None:
    """Find the fastest schedule for each kernel of a list, on this machine's GPU.

    Later calls use the results. A search that is interrupted goes on where it stopped.
    """
    with _batch(lambda text: click.echo(text, err=True)) as batch:
        entries = read_list(kernels)
        if (path := results.location()) is None:
            raise Error("there is nowhere to keep the results; set TILEROLLER_TUNED to a file")
        results.read(path)  # a damaged file would fail every kernel
        bench = bench_for(None)
        with open_pool(workers, dask) as pool:
            for entry in entries:
                with batch.attempt(entry.name):
                    request, options = batch.request(entry), Options(schedule=entry.schedule)
                    click.echo(f"{entry.name}: {tune_on(bench, pool, request, options, candidates, again=again)}")
        click.echo(f"the results are in {path}")


@click.command()
@_LIST
@click.option("--target", "targets", metavar="NAME", multiple=True, required=True, help="May be given several times.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also save each kernel in this folder, as NAME.TARGET.tr.",
)
@_WORKERS
@_DASK
def build(kernels: Path, targets: tuple[str, ...], output: Path | None, workers: int | None, dask: str | None) -> None:
    """Compile a list of kernels into the kernel cache, ahead of time. It needs no GPU."""
    progress = progress_bars()
    with _batch(lambda text: progress.console.out(text, highlight=False)) as batch:
        entries, chosen = read_list(kernels), list(dict.fromkeys(map(find_target, targets)))
        if output is None and cache.folder() is None:
            raise Error("the kernel cache is off, so there is nowhere to keep the kernels; give --output")
        with open_pool(workers, dask) as pool, progress:
            _make_folder(output)
            orders: list[_Order] = []
            for entry, c_name in zip(entries, distinct_c_spellings([entry.name for entry in entries]), strict=True):
                with batch.attempt(entry.name):
                    example = batch.request(entry).example
                    for target in chosen:
                        jobs = _jobs(example, entry.schedule, target)
                        orders.append(_Order(f"{entry.name}.{target}", c_name, example, entry.schedule, jobs))
            task, kept = progress.add_task("building", total=len(orders)), 0
            for order, outcomes in _compiled(pool, orders):
                with batch.attempt(order.name):
                    _keep(order, outcomes, output)
                    kept += 1
                progress.advance(task)
        click.echo(f"built {kept} kernel{'s' * (kept != 1)} into {output or cache.folder()}")


def _make_folder(folder: Path | None) -> None:
    try:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from None


class _Order(NamedTuple):
    """One kernel of a list, for one target."""

    name: str
    c_name: str
    example: Example
    schedule: Schedule
    jobs: list[CompileJob]  # one for each launch


def _jobs(example: Example, given: Schedule, target: Target) -> list[CompileJob]:
    jobs = []
    with COMPILING:
        launches = example.signature.launches(given)
        for launch in launches.each:
            schedule = launches.schedule_for(launch, given)
            tuned = tuned_schedule(launch, None, target, schedule)
            jobs.append(CompileJob(launch.problem, launch.sizes, target.name, schedule, tuned))
    return jobs


def _compiled(pool: Pool, orders: Sequence[_Order]) -> Iterator[tuple[_Order, list[Built | Error]]]:
    """Each as soon as all its launches are ready."""
    places = [(number, launch) for number, order in enumerate(orders) for launch in range(len(order.jobs))]
    ready: dict[int, dict[int, Built | Error]] = defaultdict(dict)
    for job, outcome in compile_all(pool, [job for order in orders for job in order.jobs]):
        number, launch = places[job]
        ready[number][launch] = outcome
        if len(ready[number]) == len(orders[number].jobs):
            yield orders[number], [outcome for _, outcome in sorted(ready.pop(number).items())]


def _keep(order: _Order, outcomes: Sequence[Built | Error], folder: Path | None) -> None:
    if fault := next((x for x in outcomes if isinstance(x, Error)), None):
        raise fault
    all_built = [x for x in outcomes if isinstance(x, Built)]
    with COMPILING:
        if folder:
            contents = order.example.contents(Options(schedule=order.schedule), all_built)
            save(contents, folder / f"{order.name}.tr", order.c_name)
        elif lost := next((built for built in all_built if find_cached(built.choice) is None), None):
            lost.code.binary()  # says so if there is no assembler
            raise Error(
                f"cannot write to the kernel cache in {cache.folder()}{_cause(lost)}; "
                "set TILEROLLER_CACHE to another folder"
            )


def _cause(built: Built) -> str:
    """The cache keeps quiet about its faults, so we try to write as much there ourselves."""
    try:
        with TemporaryFile(dir=cache.folder()) as file:
            file.write(built.code.assembly.encode() + built.code.binary())
    except OSError as error:
        return f": {error.strerror}"
    return ""


class _Batch:
    """Goes on past a kernel that fails."""

    def __init__(self, say: Callable[[str], None], files: ExitStack) -> None:
        self._say, self._files = say, files
        self._variables: dict[Path, dict[str, Any]] = {}
        self.failed: list[str] = []

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        try:
            yield
        except (WorkersUnusable, Crashed):
            raise
        except Exception as error:  # a user's function may raise anything
            self._say(f"{name}: {explained(error)}")
            self.failed.append(name)

    def request(self, entry: Entry) -> TuningRequest:
        function = self._kernel(*entry.source) if entry.source else matmul
        return TuningRequest.of(function, (), entry.arguments, entry.out or None)

    def _kernel(self, path: Path, name: str) -> Kernel:
        if path not in self._variables:
            self._variables[path] = self._files.enter_context(running(path))
        kernels = {key: value for key, value in self._variables[path].items() if isinstance(value, Kernel)}
        if name not in kernels:
            raise Error(f"{path} has no @tileroller.kernel called {name!r}; it has {', '.join(kernels) or 'none'}")
        return kernels[name]


@contextmanager
def _batch(say: Callable[[str], None]) -> Iterator[_Batch]:
    try:
        with ExitStack() as files:
            yield (batch := _Batch(say, files))
    except Error as error:
        raise click.ClickException(str(error)) from None
    if batch.failed:
        raise click.ClickException(f"{len(batch.failed)} failed: {', '.join(batch.failed)}")
