"""`matmul` for a linear layer in eager mode, which must cost the host no more than `torch.nn.Linear` does.

It is the very call that `matmul` would make. But it is found by the input as it comes, with any leading dimensions, and
makes its result in the shape that the layer returns. That saves two views and most of the look at the weight.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import pairwise

import torch

from tileroller.api.calls import Call, keys_and_values
from tileroller.api.kernel import dispatcher_of
from tileroller.library.matmul import gemm
from tileroller.library.quantized import Quantized
from tileroller.numerics.types import as_dtype
from tileroller.pytorch.kept import KeptWeight, Snapshot
from tileroller.runtime import pytorch
from tileroller.runtime.device import Key, NeedsGradient

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_NO_BIAS = None, None
_dispatcher = cache(partial(dispatcher_of, gemm))
_element_type = cache(as_dtype)


def projected(
    input: torch.Tensor,
    weight: KeptWeight,
    buffers: Mapping[str, torch.Tensor],
    bias: torch.Tensor | None,
    dtype: torch.dtype,
    target: str | None,
) -> torch.Tensor:
    """None if it takes `matmul` itself, as a gradient, a copy of the input or a weight that was replaced does."""
    if type(input) not in _PLAIN or not (bias is None or type(bias) in _PLAIN):
        return None
    try:
        input_key, input_address = pytorch.key_and_address(input)
        seen = weight.snapshot(buffers)
        bias_key, bias_address = _NO_BIAS if bias is None else pytorch.key_and_address(bias)
    except NeedsGradient:
        return None
    if seen is None:
        return None
    form, _, parts, addresses, _ = seen
    calls = _dispatcher(target).calls
    if (call := calls.get(key := (form, input_key, bias_key, dtype))) is None:
        if (call := _prepared(input, input_key, weight.transposed, seen, bias, dtype, target)) is None:
            return None
        calls.add(key, call)
    values = [input_address, *addresses, bias_address, None, None, None]
    return call.run([input, *parts, bias, None, None, None], values)


def _prepared(
    input: torch.Tensor,
    key: Key,
    weight: Quantized,
    seen: Snapshot,
    bias: torch.Tensor | None,
    dtype: torch.dtype,
    target: str | None,
) -> Call | None:
    shape, weight_shape = key[0], seen.parts[0].shape
    if len(shape) < 2 or len(weight_shape) != 2 or not (input.is_contiguous() or _has_even_rows(shape, key[1])):
        return None
    rows, others = input.flatten(0, -2), (bias, None, None, result_type := _element_type(dtype))
    (rows_key, *other_keys), _, _ = keys_and_values([rows, *others])
    keys, parts = (rows_key, *seen.keys, *other_keys), [rows, *seen.parts, bias]
    call = _dispatcher(target).prepared((rows, weight, *others), keys, parts)
    return call.reshaped((*shape[:-1], weight_shape[0]), result_type) if call else None


def _has_even_rows(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """So that flattening them gives a view, at the same address."""
    steps = [(size, stride) for size, stride in zip(shape[:-1], strides[:-1], strict=True) if size != 1]
    return all(outer == size * inner for (_, outer), (size, inner) in pairwise(steps))
