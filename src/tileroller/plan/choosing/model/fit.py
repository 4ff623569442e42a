"""All that the model has learned of one GPU, and the file that holds it."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from tileroller.errors import Error

BUILT_IN = Path(__file__).with_name("hopper.json")
_Positive = Annotated[float, msgspec.Meta(gt=0)]
_Count = Annotated[int, msgspec.Meta(ge=8)]


class Constants(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Times are in nanoseconds. A loss is a part of the whole."""

    # Speeds, for each nanosecond
    products: _Positive  # of 16-bit operands, in a compute unit that has the chip's power to itself
    copy_bytes: _Positive  # into a compute unit
    cache_bytes: _Positive
    memory_bytes: _Positive
    close: _Positive  # what two equal limits lose
    close_cache: _Positive  # if one is the cache

    # The matrix units and LDS
    busy: _Positive  # what the clock loses when all units draw power
    power: _Positive  # and for each byte from the cache
    chain: _Positive  # the least for an instruction that adds to the result of the one before
    setting_out: _Positive  # columns that an instruction loses
    odd_width: _Positive  # its loss if its width is no multiple of 16
    decoding: _Positive  # for 64 rows of one k
    decoding_column: _Positive  # and for each column beside them
    few_decoders: _Positive  # and with fewer than three waves
    decoding_turn: _Positive  # for each such wave to begin a turn
    decoded: _Positive  # what an instruction loses whose operand is decoded
    lone_promotion: _Positive  # what a wave loses that promotes its sums, with no other to overlap that
    streamed: _Positive  # what Stream-K's loop loses
    streamed_promotion: _Positive  # and more if it promotes its sums
    lds_read: _Positive  # for each byte
    lds_write: _Positive

    # The copy engine and the cache
    step: _Positive  # to go round the ring
    box: _Positive  # to issue one
    latency: _Positive  # from freeing a stage until it is full again
    narrow: _Positive  # what the missing part of a short row costs, beside a whole panel's row
    clipped: _Positive  # what a row that ends in zeros adds to its work, beside a whole panel's row
    clipped_cache: _Positive  # and to the cache's
    one_vector: _Positive  # how much more if it has only one vector
    window_step: _Positive  # for lanes that work out the addresses of windows
    window_row: _Positive
    straddling: _Positive  # what the engine loses on a row that lies across two cache lines
    straddling_cache: _Positive  # and the cache
    neighbours: _Positive  # compute units with whose requests one's own can merge
    clustered: _Positive  # the same for clusters
    parting: _Positive  # how they fall out of step with each further round

    # Memory
    reread: _Positive  # what it loses on an operand that many read
    merged_reread: _Positive  # and if those are neighbours
    kept_bytes: _Positive  # an operand of this size is found in the cache every other time
    drift: _Positive  # of what is not, the part that is read again by workgroups that start in step
    apart: _Positive  # and by those that do not
    short_runs: _Positive  # on an operand of which a tile takes just one cache line at each k
    uneven: _Positive  # when few workgroups read at all
    lone: _Positive  # and when some of them have a link to themselves, and others share one

    # Before and after the loop
    start: _Positive  # from the launch to the first operands
    cluster: _Positive  # and for each doubling of a cluster
    block: _Positive  # to hand one block of the result to the engine
    one_buffer: _Positive  # what that loses if each must wait for the one before
    swapped_bytes: _Positive  # and with swapped operands if it is of bytes, which no instruction transposes
    operation: _Positive  # for each element, where two consumers share them
    ragged_element: _Positive  # if the lanes must store it
    loaded_byte: _Positive  # that they load for it
    swapped_loads: _Positive  # what those lose with the operands swapped
    fetched_byte: _Positive  # that the engine fetches for it instead
    fetching: _Positive  # to wait for that, in each lap of its buffers after the first
    summing: _Positive  # for each doubling of the waves that share out K
    swapped_random: _Positive  # how much longer it takes to draw random words with the operands swapped
    unhidden: _Positive  # how far an epilogue holds the other team up
    unhidden_random: _Positive  # and how much further those words do
    unhidden_loads: _Positive  # and those loads

    # Stream-K
    streaming: _Positive  # to find a workgroup's pieces
    meeting: _Positive  # at each level of the tree
    received_byte: _Positive
    sent_byte: _Positive  # of all the chip's partial sums
    two_ends: _Positive  # fix-ups, where a workgroup's share starts and ends inside tiles


class Fit(msgspec.Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    version: Literal[1]
    gpu: str
    units: tuple[_Count, _Count, _Count, _Count]  # the compute units that clusters of 1, 2, 4 and 8 can fill
    constants: Constants


@cache
def current_fit() -> Fit:
    """The same for the whole process, since choices are remembered."""
    return read_fit(os.environ.get("TILEROLLER_MODEL") or BUILT_IN)


def read_fit(path: str | Path) -> Fit:
    try:
        return msgspec.json.decode(Path(path).expanduser().read_bytes(), type=Fit)
    except (OSError, msgspec.DecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise Error(f"cannot read the model in {path}: {cause}; fit it again, or unset TILEROLLER_MODEL") from None
