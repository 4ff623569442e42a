"""Times tileroller beside its peers on the local GPU. A run of the whole suite rewrites the manual's figures."""

import argparse
import re
import sys
import time
import traceback

import torch

from benchmarks import latency, page, timing, triton_peer, warming
from benchmarks.case import WrongResult
from benchmarks.groups import GROUPS, HEADLINES, ON_REQUEST

ALL_GROUPS = GROUPS | ON_REQUEST


def parse_options():
    names = [*ALL_GROUPS, "latency"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(names)}")
    parser.add_argument("-k", "--cases", metavar="REGEX", help="only those whose names match; x stands for × too")
    parser.add_argument("--list", action="store_true", help="print the cases' names, and time nothing")
    parser.add_argument("--jobs", type=int, default=1, help="compile in so many processes first; each uses the GPU")
    parser.add_argument("--no-triton", action="store_true", help="leave out the Triton product")
    parser.add_argument("--sustained", action="store_true", help="time under the power cap, not after a rest")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(names):
        parser.error(f"there is no group {unknown.pop()}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    try:
        options.chosen = chosen_cases(options.groups or GROUPS, re.compile(options.cases or "", re.IGNORECASE))
    except re.error as error:
        parser.error(f"--cases is not a regular expression: {error}")
    if options.cases and not any(options.chosen.values()):
        parser.error(f"no case matches {options.cases}; --list prints their names")
    if not (options.list or torch.cuda.is_available()):
        parser.exit(1, "the benchmarks need a GPU\n")
    return options


def chosen_cases(groups, pattern):
    def matches(case):
        return pattern.search(case.name) or pattern.search(case.name.replace("×", "x"))

    return {name: list(filter(matches, ALL_GROUPS[name].cases())) for name in groups if name != "latency"}


def measure(group, cases, options):
    """A case that fails is reported, and has no row."""
    timer = timing.sustained if options.sustained or group.is_sustained else timing.rested
    for case in cases:
        try:
            times = timer(case.checked_candidates(None if options.no_triton else triton_peer.matmul))
        except WrongResult as error:
            print(f"  {case.name:52} WRONG: {error}")
        except Exception:
            print(f"  {case.name:52} FAILED\n{traceback.format_exc(limit=-3)}")
            torch.cuda.synchronize()  # raises if the GPU is of no more use to this process
        else:
            row = page.Row(case.name, case.peer_name, traffic=case.traffic, **times)
            print(f"  {row}")
            yield row


def main():
    options = parse_options()
    names = [(group, case.name) for group, cases in options.chosen.items() for case in cases]
    if options.list:
        print(*(f"{group:18} {name}" for group, name in names), sep="\n")
        return

    sys.stdout.reconfigure(line_buffering=True)
    print(f"{page.machine()}; ratios are the peer's time over ours")
    if options.jobs > 1:
        start = time.perf_counter()
        count = warming.warm(names, options.jobs, not options.no_triton)
        print(f"compiled {count} of {len(names)} cases in {time.perf_counter() - start:.0f} s")
    results = {}
    for name, cases in options.chosen.items():
        if rows := list(measure(ALL_GROUPS[name], cases, options)):
            results[ALL_GROUPS[name].title] = rows
            worst = min(row.ratio for row in rows)
            print(f"{name}, {len(rows)} of {len(cases)} cases: geometric mean {page.mean(rows):.3f}, worst {worst:.3f}")
    is_whole = not (options.groups or options.cases or options.sustained or options.no_triton)
    if "latency" in options.groups or not (options.groups or options.cases):
        latencies = latency.measure()
        print(*(f"  {figure}" for figure in latencies), sep="\n")
    if failures := len(names) - sum(map(len, results.values())):
        sys.exit(f"{failures} of {len(names)} cases failed")
    if is_whole:
        page.write(results, latencies, HEADLINES)


if __name__ == "__main__":
    main()
