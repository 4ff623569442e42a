"""Fits the model that chooses schedules for Hopper to a GPU: first `measure`, and then `fit`."""

import argparse
import lzma
import os
import random
import sys
from pathlib import Path

import msgspec
import torch

from benchmarks.model import fitting, timings
from benchmarks.model.measure import measured
from tileroller.files import write_atomically
from tileroller.plan.choosing.model import fit as model
from tileroller.runtime import cache


def measure(options):
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("measuring needs a Hopper GPU")
    if cache.folder() is None:
        sys.exit("measuring needs the kernel cache; do not set TILEROLLER_CACHE to off")
    gpu, lines = torch.cuda.get_device_name(), []
    if options.timings.exists() and (other := read(options.timings)[0].gpu) != gpu:
        sys.exit(f"{options.timings} is from {other}, and this is {gpu}; name another file")
    options.timings.touch()  # or else a missing folder would be noticed only at the end
    try:
        for line in measured(random.getrandbits(32), options.seconds, options.jobs):
            lines.append(line)
    finally:
        timings.append(options.timings, lines)
    print(f"added {sum(len(line.times) for line in lines)} timings of {len(lines)} workloads to {options.timings}")


def fit(options):
    lines = read(options.timings)
    if len(lines) < 100:
        sys.exit(f"{options.timings} has {len(lines)} workloads, and a fit needs some hundreds; measure for longer")
    seen, unseen = map(fitting.Table, fitting.split(lines))
    print(f"fitting to {len(seen.times)} timings of {len(seen.lines)} workloads")
    start = model.read_fit(model.BUILT_IN).constants
    verdict = fitting.verdict(unseen, fitting.fitted(seen, start))
    print(f"the loss against the best that was measured, on {len(unseen.lines)} other workloads: {verdict}")
    whole = fitting.fitted(fitting.Table(lines), start)
    write_atomically(options.model, msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n")


def read(path):
    try:
        return timings.read(path)
    except (OSError, ValueError, lzma.LZMAError, msgspec.DecodeError) as error:
        sys.exit(f"cannot read {path}: {error}")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model", description=__doc__)
    commands = parser.add_subparsers(required=True)
    measuring = commands.add_parser("measure", help="time random products on the local GPU, and add them to a file")
    measuring.add_argument("timings", type=Path)
    measuring.add_argument("--seconds", type=float, default=600)
    measuring.add_argument("--jobs", type=int, default=max(os.cpu_count() - 2, 1), help="processes that compile")
    measuring.set_defaults(run=measure)
    fitter = commands.add_parser("fit", help="write a model. It needs no GPU")
    fitter.add_argument("timings", type=Path)
    fitter.add_argument("model", type=Path)
    fitter.set_defaults(run=fit)
    options = parser.parse_args()
    options.run(options)


if __name__ == "__main__":
    main()
