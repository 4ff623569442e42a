"""Times tileroller beside its peers on the local GPU: `python -m benchmarks [GROUP...]`."""

import argparse
from statistics import geometric_mean

import torch

from benchmarks import timing
from benchmarks.groups import GROUPS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--sustained", action="store_true", help="time under the power cap, not after a rest")
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"there is no group {unknown.pop()}")
    if not torch.cuda.is_available():
        parser.exit(1, "the benchmarks need a GPU\n")

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; ratios are the peer's time over ours")
    for group in options.groups or GROUPS:
        ratios = []
        for case in GROUPS[group]():
            times = (timing.sustained if options.sustained else timing.rested)(case.checked_candidates())
            ratios.append(times["peer"] / times["ours"])
            print(
                f"  {case.name:50} {times['ours']:9.1f} µs  {case.peer_name} {times['peer']:9.1f} µs  {ratios[-1]:.3f}"
            )
        print(f"{group}: geometric mean {geometric_mean(ratios):.3f}, worst {min(ratios):.3f}", flush=True)


if __name__ == "__main__":
    main()
