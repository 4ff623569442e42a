"""Reading one layer of a quantised checkpoint. Each reader gives the arguments of its `Quantized`."""

from collections.abc import Callable, Mapping
from functools import partial

from tileroller.errors import Error
from tileroller.library.checkpoints import readers
from tileroller.library.checkpoints.layer import Fields, Layer
from tileroller.runtime.device import FrameworkArray

_READERS: dict[str, Callable[[Layer], Fields]] = {
    "gptq": readers.gptq,
    "gptq_v2": readers.gptq_v2,
    "awq": readers.awq,
    "compressed-tensors": readers.compressed_tensors,
    "fp8": readers.fp8,
    "modelopt": readers.modelopt,
    "gpt-oss": readers.gpt_oss,
}


def read_layer(tensors: Mapping[str, FrameworkArray], scheme: str, block: object, zero_overflow: str | None) -> Fields:
    if not isinstance(scheme, str) or scheme not in _READERS:
        raise Error(f"unknown scheme {scheme!r}; use one of {', '.join(_READERS)}")
    read = _READERS[scheme]
    if zero_overflow is not None:
        if scheme != "gptq" or zero_overflow not in ("keep", "wrap", "carry"):
            raise Error(f"zero_overflow is {zero_overflow!r}; only the scheme gptq takes it, as keep, wrap or carry")
        read = partial(readers.gptq, zero_overflow=zero_overflow)
    layer = Layer(tensors, scheme, block)
    return layer.finish(read(layer))
