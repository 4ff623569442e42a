"""The command."""

import os
from collections.abc import Callable
from contextlib import closing
from functools import partial
from itertools import count
from operator import methodcaller
from pathlib import Path
from textwrap import indent

import click

from tileroller.api.user_files import check_destination, write_file
from tileroller.api.workers.isolated import Died, Isolated, TimedOut
from tileroller.cli.check import report
from tileroller.cli.check.running import HOST_SECONDS, Runner
from tileroller.cli.check.saved import SavedSubject
from tileroller.cli.check.subject import Checkable, CheckSetting, Outcome, Status, Title
from tileroller.cli.check.suite import Suite
from tileroller.errors import Error

FAILED, UNUSABLE, INTERRUPTED = 1, 2, 130
_REPORT = "tileroller-check"


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option("--target", metavar="NAME", help="[default: the file's, or the local GPU's, or gfx950]")
@click.option("--only", metavar="TEXT", help="Run only the checks whose lines have this text.")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help=f"A new file for the report.  [default: {_REPORT}.md, and none for a FILE]",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=click.IntRange(1, 10**6),
    default=120,
    show_default=True,
    help="After which a kernel counts as hung.",
)
def check(file: Path | None, target: str | None, only: str | None, output: Path | None, timeout: int) -> None:
    """Check and time kernels on this machine's GPU, or else check them on the emulator or the interpreter.

    Without a FILE these are kernels that cover what tileroller assumes of the hardware, and it writes a report to
    paste into a bug. A FILE is a saved kernel, or assembly from a kernel's save("NAME.s"), which you may have edited.

    Exit codes: 0 all is right, 1 a wrong result, a fault or a hang, 2 nothing could be checked.
    """
    if file and only is not None:
        raise click.UsageError("--only chooses among the built-in checks, and a FILE is one check; leave one out")
    make: Callable[[], Checkable] = partial(SavedSubject, file, target) if file else partial(Suite, target)
    try:
        if output:
            _check_is_new(output)
        with closing(Isolated(make, HOST_SECONDS)) as worker:
            setting: CheckSetting = worker.call(methodcaller("setting"), HOST_SECONDS)
            outcomes = _run_all(Runner(worker, timeout), setting, only or "")
    except Error as error:
        has_crashed = isinstance(error, Died | TimedOut)
        click.echo(f"Error: {'the worker does not start: ' * has_crashed}{error}", err=True)
        raise SystemExit(FAILED if has_crashed else UNUSABLE) from None
    except KeyboardInterrupt:
        click.echo("\nInterrupted; no report is written.", err=True)
        raise SystemExit(INTERRUPTED) from None
    click.echo(report.tally(outcomes.values()))
    if output or not file:
        _write(report.markdown(setting, outcomes), output)
    statuses = {outcome.status for outcome in outcomes.values()}
    if any(status.is_failure for status in statuses):
        raise SystemExit(FAILED)
    if statuses == {Status.SKIPPED}:
        raise SystemExit(UNUSABLE)


def _run_all(runner: Runner, setting: CheckSetting, only: str) -> dict[Title, Outcome]:
    chosen = {number: title for number, title in enumerate(setting.titles) if only.lower() in str(title).lower()}
    if not chosen:
        facts = "\n".join(dict.fromkeys(f"  {title.fact}" for title in setting.titles))
        raise Error(f"no check for {setting.target} has {only!r} in its line; they are of:\n{facts}")
    click.echo(f"Checking {setting.target} on {setting.where}.")
    outcomes: dict[Title, Outcome] = {}
    for place, (number, title) in enumerate(chosen.items(), 1):
        click.echo(f"[{place}/{len(chosen)}] {title} ... ", nl=False)  # first, in case it takes the machine down
        try:
            outcome = outcomes[title] = runner.run(number, title)
        except Error as error:  # a GPU that has hung may serve no other process either
            outcomes[title] = Outcome(Status.ERROR, f"no new worker starts: {error}")
            click.echo(f"{Status.ERROR}\n{indent(outcomes[title].detail, '    ')}")
            return {x: outcomes.get(x, Outcome(Status.SKIPPED, "there was no worker")) for x in chosen.values()}
        click.echo(f"{outcome.status}, {report.speed(outcome.times)}" if outcome.times else outcome.status)
        if outcome.detail:
            click.echo(indent(report.abridged(outcome.detail), "    "))
    return outcomes


def _check_is_new(path: Path) -> None:
    check_destination(path)
    if os.path.lexists(path):
        raise Error(f"{path} exists already; remove it, or name another file")


def _write(text: str, output: Path | None) -> None:
    """A report that has taken minutes to make is printed, if it cannot be kept."""
    numbered = (Path(f"{_REPORT}-{number}.md" if number > 1 else f"{_REPORT}.md") for number in count(1))
    path = output or next(path for path in numbered if not os.path.lexists(path))
    try:
        _check_is_new(path)
        write_file(path, text.encode(errors="replace"))
    except Error as error:
        click.echo(f"note: {error}; the report follows", err=True)
        click.echo(f"\n{text}", nl=False)
    else:
        click.echo(f"wrote {click.format_filename(path)}")
