"""`linear_cross_entropy`, which is a kernel like any user's."""

from tileroller.api.kernel import kernel
from tileroller.numerics.types import working_type
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array
from tileroller.tracing.groups import required
from tileroller.tracing.recording import refuse, sizes


@kernel
def linear_cross_entropy(x: Array, w: Array, targets: Array, *, ignore_index: Array | int = -100) -> Array:
    """The loss of each row of the logits x @ w.T, which are never all held. It is 0 where the target is ignored."""
    _check(x, w, targets, ignore_index)
    words, counts = w.shape[0], targets != ignore_index
    is_known = ~counts | ((targets >= 0) & (targets < words))
    targets = required(targets, is_known, "a target must be a row of w, or ignore_index")
    logits = x @ w.T
    logits = tr.transient(logits.astype(working_type(logits.dtype)))
    own: Array = tr.where(targets[..., None] == tr.arange(words), logits, 0)
    return tr.where(counts, tr.logsumexp(logits, -1) - own.sum(-1), 0)


def _check(x: Array, w: Array, targets: Array, ignore_index: Array | int) -> None:
    if not (isinstance(x, Array) and x.ndim and x.dtype.is_float):
        refuse(f"x is {x!r:.60}; give floats, as [..., hidden]")
    if not (isinstance(w, Array) and w.ndim == 2 and sizes().unify(w.sizes[1], x.sizes[-1])):
        refuse(f"w is {w!r:.60}, and x is {x!r}; give w as [words, hidden]")
    is_fit = isinstance(targets, Array) and targets.dtype.is_integer and targets.ndim == x.ndim - 1
    if not (is_fit and all(map(sizes().unify, targets.sizes, x.sizes))):
        refuse(f"targets is {targets!r:.60}, and x is {x!r}; give one integer for each row of x")
    if isinstance(ignore_index, Array) and (ignore_index.ndim or not ignore_index.dtype.is_integer):
        refuse(f"ignore_index is {ignore_index!r}; give one integer")
