"""What `attention` refuses. Each message names the argument."""

from tileroller.numerics.types import bf16, f16, f32
from tileroller.tracing.array import Array, array
from tileroller.tracing.recording import refuse
from tileroller.tracing.value import Value, as_value, checked, only_element

_TYPES = (f16, bf16, f32)


def check_arrays(
    q: Array,
    k: Array,
    v: Array,
    sinks: Array | None,
    mask: Array | None,
    lengths: Array | None,
    page_table: Array | None,
    query_ends: Array | None,
    key_ends: Array | None,
) -> int:
    """Returns how many keys the mask has."""
    for name, x in (("q", q), ("k", k), ("v", v)):
        _require(name, x, isinstance(x, Array) and x.ndim == 4, "give an array of [batch, heads, length, dim]")
    _require("q", q, q.dtype in _TYPES, "give f16, bf16 or f32")
    for name, x in (("k", k), ("v", v)):
        is_fp8 = x.dtype.is_float and x.dtype.bits == 8
        _require(name, x, x.dtype is q.dtype or is_fp8, f"give it the type of q, {q.dtype}, or fp8")
    _require("k", k, k.shape[3] == q.shape[3], "its dim must be that of q, {!r}", q)
    _require("v", v, v.shape[:3] == k.shape[:3], "all but its dim must be as in k, {!r}", k)
    heads = q.shape[1]
    _require("k", k, k.shape[1] > 0 and heads % k.shape[1] == 0, "its heads must divide those of q, {!r}", q)
    if sinks is not None:
        _require(
            "sinks", sinks, _is_array(sinks, "f", 1) and sinks.shape[0] == heads, "give a float for each head of q"
        )

    batch, source = q.shape[0], "q"
    if query_ends is not None:
        _require_ends("query_ends", query_ends, "q", q)
        batch, source = query_ends.shape[0], "query_ends"
    each = f"for each sequence of {source}, which has {{!r}}"
    if key_ends is not None:
        if lengths is not None or page_table is not None:
            refuse("key_ends says where each sequence's keys are; leave out lengths and page_table")
        _require_ends("key_ends", key_ends, "k", k)
        _require("key_ends", key_ends, key_ends.shape[0] == batch, f"give one {each}", batch)
    elif page_table is not None:
        is_table = _is_array(page_table, "iu", 2) and page_table.shape[0] == batch
        _require("page_table", page_table, is_table, f"give a row of integers {each}", batch)
        _require("k", k, k.shape[0] > 0, "with page_table it needs a page")
    else:
        _require("k", k, k.shape[0] == batch, f"give keys {each}; or else page_table or key_ends", batch)
    if lengths is not None:
        _require(
            "lengths",
            lengths,
            _is_array(lengths, "iu", 1) and lengths.shape[0] == batch,
            f"give an integer {each}",
            batch,
        )

    keys = k.shape[2] if page_table is None else page_table.shape[1] * k.shape[2]
    if mask is not None:
        shape = (*q.shape[:3], keys)
        is_mask = isinstance(mask, Array) and 0 < mask.ndim <= 4 and mask.dtype.kind in "bf"
        pairs = zip(reversed(mask.shape), reversed(shape), strict=False) if is_mask else ()
        fits = is_mask and all(own == wanted or own == 1 for own, wanted in pairs)
        _require("mask", mask, fits, "give booleans or floats that broadcast to {}", shape)
    return keys


def check_options(
    causal: object, window: object, scale: object, softcap: object, return_lse: object
) -> tuple[Array | None, Array | None, Array | None]:
    """Returns the numbers."""
    for name, flag in (("causal", causal), ("return_lse", return_lse)):
        _require(name, flag, isinstance(flag, bool), "use True or False")
    numbers = []
    for name, given, kinds in (("window", window, "iu"), ("scale", scale, "iuf"), ("softcap", softcap, "iuf")):
        if given is not None:
            value = as_value(given) if isinstance(given, Value | int | float) and not isinstance(given, bool) else None
            is_number = value is not None and value.dtype.kind in kinds and value.has_one_element
            _require(name, given, is_number, "give a number" if "f" in kinds else "give a whole number")
            value = only_element(as_value(given))
            if name != "scale":
                element = checked(value.element, value.element > 0, f"{name} must be positive; leave it out for none")
                value = Value(value.sizes, value.dtype, element, value.strength)
            given = array(value) if name == "window" else array(value).astype(f32)
        numbers.append(given)
    return numbers[0], numbers[1], numbers[2]


def _is_array(x: object, kinds: str, rank: int) -> bool:
    return isinstance(x, Array) and x.ndim == rank and x.dtype.kind in kinds


def _require_ends(name: str, ends: Array, packed_name: str, packed: Array) -> None:
    _require(name, ends, _is_array(ends, "iu", 1) and ends.shape[0] > 0, "give the integer end of each sequence")
    _require(packed_name, packed, packed.shape[0] == 1, f"with {name} its sequences lie end to end, in a batch of 1")


def _require(name: str, given: object, holds: bool, advice: str, *details: object) -> None:
    """The `details` are spelled only for a refusal. A trace that has spelled a size cannot serve another."""
    if not holds:
        refuse(f"{name} is {given!r:.80}; {advice.format(*details)}")
