"""The report, in Markdown. It is meant to be made public, so it names neither the user nor the machine."""

import getpass
import os
import re
import socket
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from tileroller.cli.check.subject import CheckSetting, Outcome, Status, Times, Title
from tileroller.targets import find_target

Outcomes = Mapping[Title, Outcome]
_MOST_LINES, _LONGEST_LINE = 8, 400
_FOLDERS = re.compile(r"(?<![\w.])/(?:[^/\s:'\"]+/)+")


def tally(outcomes: Iterable[Outcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])


def speed(times: Times) -> str:
    own = f"{times.own:.1f} µs"
    return own if times.peer is None else f"{own}, and PyTorch {times.peer:.1f} µs"


def abridged(detail: str) -> str:
    """An assembler may object to every line."""
    lines = [line[:_LONGEST_LINE] for line in detail.splitlines()]
    return "\n".join(lines if len(lines) <= _MOST_LINES else [*lines[: _MOST_LINES - 2], "…", lines[-1]])


def markdown(setting: CheckSetting, outcomes: Outcomes) -> str:
    target = find_target(setting.target)
    assumed = (
        f"waves of {target.wave_size}, {target.lds_bytes} bytes of LDS, {target.unit_registers} registers and "
        f"{target.unit_threads} threads in a compute unit"
    )
    sections = [
        f"# tileroller check: {setting.target}",
        f"**{tally(outcomes.values())}.** It ran on {_anonymous(setting.where)}.",
        _table(["What", "Is"], [*setting.versions.items(), (f"assumed of {target}", assumed)]),
        *_failures(outcomes),
        *_speeds(outcomes),
        *_facts(outcomes),
        *_notes(outcomes),
    ]
    return "\n\n".join(sections) + "\n"


def _failures(outcomes: Outcomes) -> list[str]:
    sections = [
        f"**{outcome.status}** {_anonymous(str(title))}\n\n````text\n{_detail(outcome)}\n````"
        for title, outcome in outcomes.items()
        if outcome.status.is_failure
    ]
    return ["## Failures", "Later checks rest on earlier ones, so start with the first.", *sections] if sections else []


def _speeds(outcomes: Outcomes) -> list[str]:
    rows = []
    for title, (_, _, times) in outcomes.items():
        if times:
            peer = (
                ["", "", ""]
                if times.peer is None
                else [title.peer, f"{times.peer:.1f}", f"{times.peer / times.own:.2f}"]
            )
            rows.append([title.case, f"{times.own:.1f}", *peer])
    return ["## Speed", _table(["Formula", "µs", "Beside", "µs", "Its time over ours"], rows)] if rows else []


def _facts(outcomes: Outcomes) -> list[str]:
    by_fact = defaultdict(list)
    for title, outcome in outcomes.items():
        by_fact[title.fact].append(outcome)
    return ["## Checks", _table(["Of", "Outcomes"], [(_anonymous(fact), tally(own)) for fact, own in by_fact.items()])]


def _notes(outcomes: Outcomes) -> list[str]:
    lines = [
        f"- {_anonymous(str(title))}: {outcome.status}; {' '.join(_detail(outcome).split())}"
        for title, outcome in outcomes.items()
        if outcome.detail and not outcome.status.is_failure
    ]
    return ["## Notes", "\n".join(lines)] if lines else []


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _detail(outcome: Outcome) -> str:
    return abridged(_anonymous(outcome.detail))


def _anonymous(text: str) -> str:
    """For words that are not our own, such as a driver's. Of a path only the last part stays."""
    if len(home := os.path.expanduser("~")) > 1:
        text = text.replace(home, "/home")  # it may have spaces
    text, host = _FOLDERS.sub("…/", text), socket.gethostname()
    private = {host: "HOST", host.partition(".")[0]: "HOST"}
    with suppress(KeyError, OSError):  # a container's user may have no name
        private[getpass.getuser()] = "USER"
    for name, stand_in in private.items():
        text = re.sub(rf"(?<![a-zA-Z0-9]){re.escape(name)}(?![a-zA-Z0-9])", stand_in, text) if name else text
    return text
