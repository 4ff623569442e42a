"""How long each candidate takes, in nanoseconds.

Tiles are computed in rounds. A round lasts as long as the slowest of the matrix units, LDS, the copy engine, the cache
and memory need for it, and then for its epilogue, unless another team hides that. The constants of this account are
fitted to timings, and `Fit` has them.

All candidates are estimated at once: `c` is a `Candidate` whose fields are arrays.
"""

from tileroller.plan.choosing.model.estimates import estimate
from tileroller.plan.choosing.model.fit import Fit, current_fit
from tileroller.plan.choosing.model.loop import Sizes

__all__ = ["Fit", "Sizes", "current_fit", "estimate"]
