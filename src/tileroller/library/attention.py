"""`attention`, which is a kernel like any user's. Arrays are [batch, heads, length, dim]."""

import math
from functools import reduce
from operator import and_
from typing import NamedTuple

from tileroller.api.kernel import kernel
from tileroller.library.attention_arguments import check_arrays, check_options
from tileroller.numerics.types import f32, i32
from tileroller.tracing import functions as tr
from tileroller.tracing.array import Array, ArrayOrNumber


@kernel
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    window: ArrayOrNumber | None = None,
    scale: ArrayOrNumber | None = None,
    softcap: ArrayOrNumber | None = None,
    sinks: Array | None = None,
    mask: Array | None = None,
    lengths: Array | None = None,
    page_table: Array | None = None,
    query_ends: Array | None = None,
    key_ends: Array | None = None,
    return_lse: bool = False,
) -> Array | tuple[Array, Array]:
    """softmax(q @ k.T * scale) @ v, over the keys that each query may see. A row with no key gives 0."""
    keys = check_arrays(q, k, v, sinks, mask, lengths, page_table, query_ends, key_ends)
    window, scale, softcap = check_options(causal, window, scale, softcap, return_lse)
    k, v, lengths, first_keys = _sequences(k, v, lengths, page_table, key_ends)
    heads, rows, dim = q.shape[1:]
    if mask is not None:
        mask = tr.broadcast_to(mask, (q.shape[0], heads, rows, keys))

    i = tr.arange(rows)[:, None]
    queries: Array | int = rows
    if query_ends is not None:
        blocks = _blocks_of(query_ends, rows)
        q, mask = blocks.of_rows(q), None if mask is None else blocks.of_rows(mask)
        k, v = k[blocks.sequence], v[blocks.sequence]
        lengths, first_keys = (None if x is None else x[blocks.sequence] for x in (lengths, first_keys))
        lengths = tr.where(blocks.places[:, 0] < blocks.queries, k.shape[2] if lengths is None else lengths, 0)
        i, queries = blocks.places[:, None, :, None], _each(blocks.queries)
    j = tr.arange(k.shape[2])
    if mask is not None and first_keys is not None:
        mask = tr.take_along_axis(mask, _each(first_keys) + j, axis=3, fill=0)
    k, v = (tr.repeat(x, heads // x.shape[1], axis=1).astype(q.dtype) for x in (k, v))

    if scale is None:
        scale = dim**-0.5 if dim else 1.0
    scores = (q @ k.T).astype(f32)
    scores = scores * scale if softcap is None else tr.tanh(scores * (scale / softcap)) * softcap
    is_seen = []
    if mask is not None and mask.dtype.kind == "b":
        is_seen.append(mask)
    elif mask is not None:
        scores = scores + mask.astype(f32)
    if lengths is not None:
        is_seen.append(j < _each(lengths))
        v = tr.where(j[:, None] < _each(lengths), v, 0)  # or else 0 times a NaN there would reach the result
    own_key = i + ((k.shape[2] if lengths is None else _each(lengths)) - queries)
    if causal or window is not None:
        is_seen.append(j <= own_key)
    if window is not None:
        is_seen.append(j > own_key - tr.minimum(window, k.shape[2]).astype(i32))
    if is_seen:
        scores = tr.where(reduce(and_, is_seen), scores, -math.inf)

    result, lse = _weighted_mean(scores, v, None if sinks is None else sinks[:, None, None].astype(f32))
    if query_ends is not None:
        result, lse = blocks.to_rows(result, 0), blocks.to_rows(lse, -math.inf)
    return (result, lse[..., 0]) if return_lse else result


def _weighted_mean(scores: Array, v: Array, sinks: Array | None) -> tuple[Array, Array]:
    """With the log-sum-exp of the scores."""
    largest = scores.max(axis=-1, keepdims=True) if scores.shape[-1] else scores.sum(axis=-1, keepdims=True)
    largest = largest if sinks is None else tr.maximum(largest, sinks)
    centre = tr.where(largest == -math.inf, 0, largest)
    weights = tr.exp(scores - centre)
    total = weights.sum(axis=-1, keepdims=True)
    total = total if sinks is None else total + tr.exp(sinks - centre)
    result = (weights.astype(v.dtype) @ v) * tr.where(total == 0, 0, 1 / total)
    return result.astype(v.dtype), tr.where(total == 0, -math.inf, centre + tr.log(total))


def _each(numbers: Array) -> Array:
    """One for each item of the batch."""
    return numbers[:, None, None, None]


def _starts(ends: Array) -> Array:
    return tr.pad(ends, (1, 0))[:-1]


def _sequences(
    k: Array, v: Array, lengths: Array | None, page_table: Array | None, key_ends: Array | None
) -> tuple[Array, Array, Array | None, Array | None]:
    """Keys and values with a sequence for each item of the batch, as views. Then their lengths, and any offsets."""
    if key_ends is not None:
        total, ends = k.shape[2], tr.clip(key_ends, 0, k.shape[2]).astype(i32)
        starts = _starts(ends)
        padded = (tr.pad(x[0], ((0, 0), (0, total), (0, 0))) for x in (k, v))
        k, v = (tr.sliding_window_view(x, total, axis=1).transpose(1, 0, 3, 2)[starts] for x in padded)
        return k, v, ends - starts, starts
    keys = k.shape[2] if page_table is None else page_table.shape[1] * k.shape[2]
    if lengths is not None:
        lengths = tr.clip(lengths, 0, keys).astype(i32)
    if page_table is not None:
        (batch, pages), (_, heads, page_size, _) = page_table.shape, k.shape
        if lengths is not None:  # the numbers of pages that are not in use may be anything
            page_table = tr.where(tr.arange(pages) * page_size < lengths[:, None], page_table, 0)
        k, v = (x[page_table].swapaxes(1, 2).reshape(batch, heads, keys, x.shape[3]) for x in (k, v))
    return k, v, lengths, None


class _Blocks(NamedTuple):
    """Packed queries, cut into blocks that each belong to one sequence. They take the place of the batch."""

    sequence: Array  # of each block
    queries: Array  # that it has in all
    places: Array  # of the block's rows in it
    rows: Array  # and in the packed array
    block_of_row: Array  # -1 past the last sequence
    place_of_row: Array

    def of_rows(self, packed: Array) -> Array:
        return tr.take(packed[0], self.rows, axis=1, fill=0).swapaxes(0, 1)

    def to_rows(self, blocks: Array, fill: float) -> Array:
        rows = blocks[tr.maximum(self.block_of_row, 0), :, self.place_of_row].swapaxes(0, 1)
        return tr.where(self.block_of_row[:, None] < 0, fill, rows)[None]


def _blocks_of(query_ends: Array, rows: int) -> _Blocks:
    count = query_ends.shape[0]
    size = 128 if rows >= 32 * count else 16
    ends = tr.clip(query_ends, 0, rows).astype(i32)
    starts = _starts(ends)
    own_blocks = (tr.maximum(ends - starts, 0) + size - 1) // size
    block_ends = tr.cumsum(own_blocks, 0)
    first_blocks = block_ends - own_blocks

    block = tr.arange(rows // size + count)  # no fewer than are needed
    sequence = tr.minimum((block_ends <= block[:, None]).sum(axis=1), count - 1)
    places = ((block - first_blocks[sequence]) * size)[:, None] + tr.arange(size)

    row = tr.arange(rows)
    owner = tr.minimum((ends <= row[:, None]).sum(axis=1), count - 1)
    place = row - starts[owner]
    block_of_row = tr.where(row < ends[-1], first_blocks[owner] + place // size, -1)
    return _Blocks(
        sequence, (ends - starts)[sequence], places, starts[sequence][:, None] + places, block_of_row, place % size
    )
