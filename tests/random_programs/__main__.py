"""PYTHONPATH=tests python -m random_programs structured 0 1000"""

import argparse
import traceback
from importlib import import_module

from random_programs import target_of

parser = argparse.ArgumentParser(description="Check random programs against NumPy.")
parser.add_argument("kind", choices=["elementwise", "structured", "chains"])
parser.add_argument("first", type=int, help="seed")
parser.add_argument("count", type=int)
parser.add_argument("--target", help="by default six take turns; the local GPU's own runs on it")
options = parser.parse_args()

fault = import_module(f"random_programs.{options.kind}").fault
mismatches = refusals = 0
for done, seed in enumerate(range(options.first, options.first + options.count), 1):
    try:
        found = fault(seed, options.target or target_of(seed))
    except Exception:
        found = traceback.format_exc(-4)
    if found == "refused":
        refusals += 1
    elif found:
        mismatches += 1
        print(f"seed {seed}:\n{found}\n", flush=True)
    if done % 500 == 0 or done == options.count:
        print(f"{done} programs: {mismatches} mismatches, {refusals} refusals", flush=True)
raise SystemExit(mismatches > 0)
