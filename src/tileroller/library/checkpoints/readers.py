"""A reader for each scheme. A weight has N rows of K inputs, and G groups in each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tileroller.errors import Error
from tileroller.library.checkpoints.blocks import check_fixed_block, find_block, sorted_groups, with_all_axes
from tileroller.library.checkpoints.layer import FLOATS, Fields, Layer, Shape
from tileroller.library.checkpoints.words import AWQ_COLUMNS, awq_codes, signed_codes, unpacked
from tileroller.numerics import mx

_FP4 = "uint8", "float4_e2m1fn_x2"
_FP8 = {"float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"}
_E8M0 = "uint8", "float8_e8m0fnu"


def gptq(layer: Layer, zero_overflow: str | None = None) -> Fields:
    """Version 1 stores each zero point less one. Its writers disagree on what that makes of a 0."""
    fields, words, bits = _gptq_parts(layer)
    if zero_overflow == "carry":
        zeros = unpacked(words + np.int32(0x11111111 if bits == 4 else 0x01010101), bits)
    else:
        zeros = unpacked(words, bits) + 1
    if zero_overflow == "wrap":
        zeros %= 2**bits
    if zeros.max() == 2**bits and (zero_overflow is None or bits == 8):
        kept = ', or "keep" for 16, as AutoGPTQ reads it' if bits == 4 else ""
        raise Error(
            f'qzeros holds a {2**bits - 1}, which overflows when 1 is added; give zero_overflow="wrap" for 0, as '
            f'recent GPTQModel reads it, "carry" to add to the whole word, as older GPTQModel does{kept}'
        )
    return fields | _zeros(zeros.T - 2 ** (bits - 1))


def gptq_v2(layer: Layer) -> Fields:
    fields, words, bits = _gptq_parts(layer)
    return fields | _zeros(unpacked(words, bits).T - 2 ** (bits - 1))


def _gptq_parts(layer: Layer) -> tuple[Fields, NDArray[Any], int]:
    """qweight is [K · bits / 32, N], qzeros [G, N · bits / 32], and scales [G, N]."""
    words, zeros = layer.matrix("qweight", "int32"), layer.matrix("qzeros", "int32")
    scales = layer.matrix("scales", *FLOATS).T
    rows, groups = scales.shape
    if words.shape[1] != rows or len(zeros) != groups:
        raise layer.wrong_shape("scales", "needs a row for each of qzeros' rows, and a column for each of qweight's")
    bits = _bits(layer, "qzeros", zeros.shape[1], rows)
    columns = 32 * len(words) // bits
    block, order = _groups(layer, "scales", "g_idx" if "g_idx" in layer else None, scales, (rows, columns), ragged=True)
    data = signed_codes(words.T, bits, order)
    fields = {"data": data, "scales": scales, "format": f"int{bits}", "block": block, "order": order}
    return fields, zeros, bits


def awq(layer: Layer) -> Fields:
    """The GEMM packing: qweight is [K, N / 8], qzeros [G, N / 8], and scales [G, N]."""
    words, scales = layer.matrix("qweight", "int32"), layer.matrix("scales", *FLOATS).T
    rows, groups = scales.shape
    if 8 * words.shape[1] != rows or len(words) % 2:
        raise layer.wrong_shape("qweight", "is read only in the GEMM packing of 4 bits, [K, N / 8] beside [G, N]")
    zeros = unpacked(layer.take("qzeros", "int32", shape=(groups, rows // 8)), 4)
    zeros = zeros.reshape(groups, -1, 8)[..., np.argsort(AWQ_COLUMNS)].reshape(groups, rows).T
    block = find_block(layer, "scales", scales.shape, (rows, len(words)), ragged=False)
    return {"data": awq_codes(words), "scales": scales, "format": "int4", "block": block} | _zeros(zeros - 8)


def compressed_tensors(layer: Layer) -> Fields:
    if "weight_packed" not in layer and "weight" in layer:
        return _bytes(layer, "weight_scale", *_FP8, "int8")
    packed = layer.matrix("weight_packed", "int32", *_FP4, batched=True)
    if packed.dtype == np.int32:
        return _packed_integers(layer, packed)
    return _fp4(layer, packed, "weight_global_scale", divides=True)


def fp8(layer: Layer) -> Fields:
    """DeepSeek's weight_scale_inv multiplies too, despite its name."""
    return _bytes(layer, "weight_scale" if "weight_scale" in layer else "weight_scale_inv", *_FP8)


def modelopt(layer: Layer) -> Fields:
    weight = layer.matrix("weight", *_FP4, *_FP8, "int8", batched=True)
    if weight.dtype == np.uint8:
        return _fp4(layer, weight, "weight_scale_2", divides=False)
    return _bytes(layer, "weight_scale", *_FP8, "int8")


def gpt_oss(layer: Layer) -> Fields:
    blocks = layer.take("blocks", *_FP4)
    if blocks.ndim < 3 or blocks.shape[-1] != mx.BLOCK // 2 or not blocks.size:
        raise layer.wrong_shape("blocks", "needs [..., N, K / 32, 16]")
    data, scales = blocks.reshape(*blocks.shape[:-2], -1), layer.take("scales", *_E8M0)
    check_fixed_block(layer, "scales", scales, (*data.shape[:-1], 2 * data.shape[-1]), mx.BLOCK)
    return {"data": data, "scales": scales.view(np.uint8), "format": "mxfp4"}


def _packed_integers(layer: Layer, words: NDArray[Any]) -> Fields:
    """weight_packed is [N, K · bits / 32]. Zero points are packed along N, or in older files not at all."""
    shape = tuple(layer.take("weight_shape", "int64", "int32", shape=(words.ndim,)).tolist())
    if shape[:-1] != words.shape[:-1] or shape[-1] < 1:
        raise layer.wrong_shape("weight_packed", f"needs the rows of weight_shape, which says {shape}")
    bits = _bits(layer, "weight_packed", words.shape[-1], shape[-1])
    scales = with_all_axes(layer, "weight_scale", layer.take("weight_scale", *FLOATS), shape)
    # Its writer leaves -1 there unless it reorders.
    is_reordered = "weight_g_idx" in layer and (layer.take("weight_g_idx", "int32", "int64") != -1).any()
    block, order = _groups(layer, "weight_scale", "weight_g_idx" if is_reordered else None, scales, shape, ragged=False)
    fields = {"data": signed_codes(words, bits, order), "scales": scales, "format": f"int{bits}", "block": block}
    if "weight_zero_point" in layer and layer.take("weight_zero_point", "int32", "int8").dtype == np.int32:
        *batch, rows, groups = scales.shape
        packed = layer.take("weight_zero_point", "int32", shape=(*batch, -(-rows * bits // 32), groups))
        zeros = unpacked(packed.mT, bits).mT[..., :rows, :] - 2 ** (bits - 1)
        return fields | {"order": order} | _zeros(zeros)
    return fields | {"order": order} | _plain_zeros(layer, scales, shape)


def _bytes(layer: Layer, scale_name: str, *types: str) -> Fields:
    """A code of 8 bits for each element, with scales by tensor, row or block."""
    weight = layer.matrix("weight", *types, batched=True)
    format, data = _FP8.get(weight.dtype.name, "int8"), weight.view(np.uint8)
    scales = layer.take(scale_name, *FLOATS, *(() if format == "int8" else _E8M0))
    if scales.dtype.name in _E8M0:
        if scales.dtype == np.uint8 or scales.shape == (*weight.shape[:-1], weight.shape[-1] // mx.BLOCK):
            check_fixed_block(layer, scale_name, scales, weight.shape, mx.BLOCK)
            return {"data": data, "scales": scales.view(np.uint8), "format": f"mxfp8_{format}"}
        scales = scales.astype(np.float32)  # which holds them exactly
    if layer.scheme == "modelopt" and weight.ndim == 2 and scales.ndim == 4 and scales.shape[1::2] == (1, 1):
        scales = scales[:, 0, :, 0]
    scales = with_all_axes(layer, scale_name, scales, weight.shape)
    block = find_block(layer, scale_name, scales.shape, weight.shape, ragged=True)
    fields = {"data": data, "scales": scales, "format": format, "block": block}
    if format == "int8":
        return fields | _plain_zeros(layer, scales, weight.shape)
    if "weight_zero_point" in layer and layer.take("weight_zero_point", *_FP8, *FLOATS).astype(np.float32).any():
        raise Error("weight_zero_point is not 0, and fp8 has no zero points")
    return fields


def _fp4(layer: Layer, data: NDArray[Any], global_name: str, *, divides: bool) -> Fields:
    """NVFP4, or MXFP4, which has no global scale."""
    shape = (*data.shape[:-1], 2 * data.shape[-1])
    scales = layer.take("weight_scale", "float8_e4m3fn", *(() if global_name in layer else _E8M0))
    is_mx = scales.dtype.name in _E8M0
    check_fixed_block(layer, "weight_scale", scales, shape, mx.BLOCK if is_mx else 16)
    fields = {"data": data, "scales": scales.view(np.uint8), "format": "mxfp4" if is_mx else "nvfp4"}
    if is_mx:
        return fields
    outer = with_all_axes(layer, global_name, layer.take(global_name, *FLOATS), shape).astype(np.float32)
    if outer.shape[-2:] not in ((1, 1), (shape[-2], 1)):
        raise layer.wrong_shape(global_name, "needs one for each matrix")
    if divides and not outer.all():
        raise Error(f"{global_name} is 0, and the weight is divided by it")
    return fields | {"outer_scale": 1 / outer if divides else outer}


def _bits(layer: Layer, name: str, words: int, elements: int) -> int:
    bits = 32 * words / elements
    if bits not in (4, 8):
        raise layer.wrong_shape(name, f"is read with 4 or 8 bits to a code, and this gives {bits:.3g} bits")
    return int(bits)


def _groups(
    layer: Layer, name: str, index_name: str | None, scales: NDArray[Any], shape: Shape, *, ragged: bool
) -> tuple[int | tuple[int, int] | None, NDArray[Any] | None]:
    """The block, and the order of the columns."""
    if index_name is None:
        return find_block(layer, name, scales.shape, shape, ragged=ragged), None
    if scales.shape[:-1] != shape[:-1]:
        raise layer.wrong_shape(name, f"needs one for each row and group, since there is a {index_name}")
    size, order = sorted_groups(layer, index_name, scales.shape[-1], shape[-1])
    return (size if scales.shape[-1] > 1 else None), order


def _plain_zeros(layer: Layer, scales: NDArray[Any], shape: Shape) -> Fields:
    if "weight_zero_point" not in layer:
        return {}
    zeros = with_all_axes(layer, "weight_zero_point", layer.take("weight_zero_point", "int8"), shape)
    if zeros.shape != scales.shape:
        raise layer.wrong_shape("weight_zero_point", "needs one for each scale")
    return _zeros(zeros)


def _zeros(zeros: NDArray[Any]) -> Fields:
    """A product is faster without them."""
    return {"zeros": zeros.astype(np.int8)} if zeros.any() else {}
