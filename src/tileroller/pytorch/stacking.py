"""Joining weights that were quantised one by one, without changing a value."""

from collections.abc import Iterable, Iterator, Sequence
from math import gcd

import torch

from tileroller.errors import Error
from tileroller.library.quantized import Quantized

_OPTIONAL = "zeros", "order"  # which a reader leaves out where they change nothing


def concatenated(matrices: Sequence[Quantized], names: Sequence[str]) -> Quantized:
    """One below the other, as a gate and an up projection are. They have the checkpoint's layout, and one shape."""
    first = matrices[0]
    if len(matrices) == 1:
        return first
    for q, name in zip(matrices, names, strict=True):
        if _form(q) != _form(first):
            raise Error(f"{names[0]} is {_form(first)}, and {name} is {_form(q)}; one product needs them alike")
        if not torch.equal(_part(q, "order"), _part(first, "order")):
            raise Error(f"{names[0]} and {name} have their columns in different groups; one product needs them alike")
    rows = first.shape[0]
    height, width = first.block if isinstance(first.block, tuple) else (1, first.block)
    height = height if first.block else rows // len(first.scales)
    shared = gcd(height, rows) if first.block else 1  # no block may reach across the seam

    def joined(part: str, repeats: int, length: int) -> torch.Tensor | None:
        if all(getattr(q, part) is None for q in matrices):
            return None
        return torch.cat([_part(q, part).repeat_interleave(repeats, 0)[:length] for q in matrices])

    return Quantized(
        torch.cat([q.data for q in matrices]),
        joined("scales", height // shared, rows // shared),
        first.format,
        block=(shared, width) if shared > 1 and width else width,
        zeros=joined("zeros", height // shared, rows // shared),
        outer_scale=None if first.outer_scale is None else torch.cat([q.outer_scale.expand(rows, 1) for q in matrices]),
        order=first.order,
    )


def stacked(matrices: Iterable[Quantized], count: int, name: str) -> Quantized:
    """Along a new first axis. Each is copied in as it comes, so they are never all in memory twice."""
    arrays: dict[str, torch.Tensor] = {}
    first = None
    for index, q in enumerate(matrices):
        first = first or q
        if _form(q) != _form(first):
            raise Error(f"of {name}, number 0 is {_form(first)}, and number {index} is {_form(q)}; they must be alike")
        for part, array in q.arrays().items():
            if part not in arrays:
                shape = count, *torch.atleast_2d(array).shape
                arrays[part] = _neutral(q, part).expand(shape).clone() if part in _OPTIONAL else array.new_empty(shape)
            arrays[part][index] = array
    assert first is not None
    return Quantized(**arrays, format=first.format, block=first.block, layout=first.layout)


def unstacked(q: Quantized) -> Iterator[Quantized]:
    """Views of its matrices."""
    for index in range(q.shape[0]):
        arrays = {part: x[index % len(x)] if x.ndim > 2 else x for part, x in q.arrays().items()}
        yield Quantized(**arrays, format=q.format, block=q.block, layout=q.layout)


def _neutral(q: Quantized, part: str) -> torch.Tensor:
    if part == "zeros":
        return torch.zeros_like(q.scales, dtype=torch.int8)
    return torch.arange(q.shape[-1], dtype=torch.int32, device=q.data.device)


def _part(q: Quantized, part: str) -> torch.Tensor:
    return _neutral(q, part) if getattr(q, part) is None else getattr(q, part)


def _form(q: Quantized) -> str:
    arrays = [(part, x) for part in ("scales", "outer_scale") if (x := getattr(q, part)) is not None]
    shown = " and ".join(f"{part} of {x.dtype}{list(x.shape)}" for part, x in arrays)
    return f"{q.format}{list(q.shape)} with {shown}" + (f", in blocks of {q.block}" if q.block else "")
