"""Many candidates at many values of M, in a few milliseconds."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tileroller.plan.choosing.candidates import Array, Candidate, Traits
from tileroller.plan.choosing.model.fit import Fit
from tileroller.plan.choosing.model.loop import Sizes
from tileroller.plan.choosing.model.rounds import Rounds

_SHORTLIST = 64
_UNLISTED = 1.1  # beside the last on the shortlist


def estimate(traits: Traits, fit: Fit, options: Sequence[Candidate], sizes: Sizes) -> Array:
    """With a row for each candidate, and a column for each of `sizes.m`."""
    fields = fields_of(options)
    if len(options) <= _SHORTLIST or len(sizes.m) < 8:
        return Rounds(traits, fit, stacked(fields[:, :, None]), sizes).time
    # Candidates that differ only in their clusters follow each other, and the first speaks for all.
    others = np.delete(fields, [Candidate._fields.index(name) for name in ("cluster_m", "cluster_n")], 0)
    is_first = np.append(True, (others[:, 1:] != others[:, :-1]).any(0))
    rough = Rounds(traits, fit, stacked(fields[:, is_first, None]), sizes).time[np.cumsum(is_first) - 1]
    listed = np.argsort(rough, 0, kind="stable")[:_SHORTLIST]
    close = Rounds(traits, fit, stacked(fields[:, listed]), sizes).time
    times = rough * (_UNLISTED * close.min(0) / rough.min(0))
    np.put_along_axis(times, listed, close, 0)
    return np.asarray(times)


def fields_of(options: Sequence[Candidate]) -> Array:
    """A row for each field."""
    return np.fromiter(chain.from_iterable(options), np.float32).reshape(len(options), -1).T


def stacked(fields: Array) -> Any:
    return Candidate(*fields)
