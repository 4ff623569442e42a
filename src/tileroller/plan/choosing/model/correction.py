"""The learned factor on the model's times. It sees a kernel's proportions and limits, and never a shape as such."""

from functools import lru_cache

import numpy as np

from tileroller.errors import Error
from tileroller.plan.choosing.candidates import Array
from tileroller.plan.choosing.model.fit import Fit
from tileroller.plan.choosing.model.loop import BOTH
from tileroller.plan.choosing.model.rounds import Rounds

REACH = 0.4  # of the factor's logarithm, so that it cannot go far wrong on a kind of kernel that it has not seen


def features(rounds: Rounds) -> Array:
    """Along the last axis."""
    traits, c, loop = rounds.traits, rounds.c, rounds.loop
    step, depth = loop.step(rounds.active), loop.steps * c.depth
    sizes = [c.rows, c.columns, c.depth, c.cluster_m, c.cluster_n, c.stages, c.waves, c.k_waves, traits.products]
    sizes += [rounds.time, rounds.count, rounds.pieces, loop.steps, rounds.sizes.batch, 1 + traits.work]
    plain = [c.swapped, c.teams, c.splits, c.streams, c.store_buffers, c.width % 16 > 0, c.width % 64 > 0]
    plain += [traits.promotes, traits.decoded is None, traits.is_ragged, any(traits.by_lanes), traits.has_windows]
    plain += [loop.merges, rounds.active / loop.units, rounds.count * rounds.epilogue / rounds.time]
    limits = loop.multiplying, loop.feeding, loop.copying, loop.waiting
    plain += [limit / step for limit in (*limits, rounds.active * loop.cache, rounds.active * loop.memory)]
    for i in BOTH:
        operand_bytes = loop.extents[i] * depth * traits.element_bytes[i]
        sizes += [loop.tile[i], loop.counts[i], loop.boxes[i], loop.slowness[i], traits.element_bytes[i], operand_bytes]
        plain += [traits.runs_along_k[i], loop.astride[i], loop.extents[i] / (loop.counts[i] * loop.tile[i])]
    columns = np.empty((len(sizes) + len(plain), *rounds.time.shape), np.float32)
    for column, values in zip(columns, [*map(np.log2, sizes), *plain], strict=True):
        column[:] = values
    return np.moveaxis(columns, 0, -1)


def corrected(fit: Fit, rounds: Rounds) -> Array:
    if not fit.correction:
        return rounds.time
    values = features(rounds)
    values = values.reshape(-1, values.shape[-1])
    try:
        for weights, biases in _layers(fit):
            values = np.tanh(values @ weights + biases)
        return np.asarray(rounds.time * np.exp(REACH * values.reshape(rounds.time.shape)))
    except ValueError:
        raise Error("the layers of the model in TILEROLLER_MODEL do not fit this release; fit it again") from None


@lru_cache(maxsize=4)
def _layers(fit: Fit) -> list[tuple[Array, Array]]:
    return [(np.array(x.weights, np.float32).T, np.array(x.biases, np.float32)) for x in fit.correction]
