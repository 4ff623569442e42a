"""Choosing some of a test's cases so that they differ as much as they can."""

from collections import Counter
from itertools import combinations
from math import ceil
from zlib import crc32


def sample(cases, share):
    """The names of that share of `cases`, which maps each name to its parameters.

    Each next case has the most values that none has had yet, and then the pairs and triples that have been rarest.
    """
    combined = {name: _combinations(parameters) for name, parameters in cases.items()}
    left, seen, chosen = sorted(cases, key=lambda name: crc32(name.encode())), Counter(), []

    def staleness(name):
        values, pairs, triples = ([seen[each] for each in group] for group in combined[name])
        return -values.count(0), sum(pairs), sum(triples), sum(values)

    for _ in range(ceil(share * len(cases))):
        chosen.append(best := min(left, key=staleness))
        left.remove(best)
        for group in combined[best]:
            seen.update(group)
    return chosen


def _combinations(parameters):
    values = [f"{name}={value!r}" for name, value in parameters.items()]
    return [list(combinations(values, count)) for count in (1, 2, 3)]
