"""Times tileroller beside its peers on the local GPU. With no group named, it rewrites docs/performance.md."""

import argparse

import torch

from benchmarks import latency, page, timing, triton_peer
from benchmarks.groups import GROUPS, ON_REQUEST


def measure(group, is_sustained):
    timer = timing.sustained if is_sustained or group.is_sustained else timing.rested
    for case in group.cases():
        row = page.Row(case.name, case.peer_name, **timer(case.checked_candidates(triton_peer.matmul)))
        second = f"  Triton {row.triton:9.1f} µs" if row.triton else ""
        print(f"  {row.name:52} {row.ours:9.1f} µs  {row.peer_name} {row.peer:9.1f} µs  {row.ratio:.3f}{second}")
        yield row


def main():
    groups = GROUPS | ON_REQUEST
    names = [*groups, "latency"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(names)}")
    parser.add_argument("--sustained", action="store_true", help="time under the power cap, not after a rest")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(names):
        parser.error(f"there is no group {unknown.pop()}")
    if not torch.cuda.is_available():
        parser.exit(1, "the benchmarks need a GPU\n")

    print(f"{page.machine()}; ratios are the peer's time over ours")
    results, latencies = {}, {}
    for name in options.groups or [*GROUPS, "latency"]:
        if name == "latency":
            latencies = latency.measure()
            print(*(f"  {what}: {figure}" for what, figure in latencies.items()), sep="\n")
        elif rows := list(measure(groups[name], options.sustained)):
            results[groups[name].title] = rows
            print(f"{name}: geometric mean {page.mean(rows):.3f}, worst {min(row.ratio for row in rows):.3f}")
    if not (options.groups or options.sustained):
        page.write(results, latencies)


if __name__ == "__main__":
    main()
