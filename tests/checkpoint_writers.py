"""Random layers, packed as each format's description says. A writer gives the tensors and the weight they mean."""

import json
import re
from functools import partial

import numpy as np
import torch

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def words(fields, bits):
    """Along the last axis, lowest bits first."""
    fields = np.asarray(fields).astype(np.uint32).reshape(*fields.shape[:-1], -1, 32 // bits)
    return torch.from_numpy((fields << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32))


def random_scales(shape, size, dtype):
    return ((torch.rand(shape) + 0.5) * size).to(dtype)


def spread(scales, rows, columns, shape):
    return scales.float().repeat_interleave(rows, -2).repeat_interleave(columns, -1)[..., : shape[-2], : shape[-1]]


def integer_layer(n, k, bits, group, symmetric, reordered, dtype):
    """Unsigned codes [N, K], zero points and scales [N, G], each column's group, and the weight."""
    index = torch.arange(k) // (k if group == -1 else group)
    if reordered:  # alike for layers with as many inputs, as it is for a gate and an up projection
        index = index[torch.randperm(k, generator=torch.Generator().manual_seed(k))]
    shape, middle = (n, int(index.max()) + 1), 2 ** (bits - 1)
    codes, scales = torch.randint(2**bits, (n, k)), random_scales(shape, 0.2 / middle, dtype)
    zeros = torch.full(shape, middle) if symmetric else torch.randint(1, 2**bits, shape)
    return codes, zeros, scales, index.int(), (codes - zeros[:, index]) * scales[:, index].float()


def gptq(n, k, bits=4, group=32, symmetric=False, reordered=False, offset=1):
    codes, zeros, scales, index, weight = integer_layer(n, k, bits, group, symmetric, reordered, torch.float16)
    qweight, qzeros = words(codes, bits).T, words(zeros.T - offset, bits)
    return {"qweight": qweight, "qzeros": qzeros, "scales": scales.T, "g_idx": index}, weight


def awq(n, k, group=32):
    codes, zeros, scales, _, weight = integer_layer(n, k, 4, group, False, False, torch.float16)
    columns = torch.arange(n).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    return {"qweight": words(codes[columns].T, 4), "qzeros": words(zeros[columns].T, 4), "scales": scales.T}, weight


def packed(n, k, bits=4, group=32, symmetric=False, reordered=False):
    codes, zeros, scales, index, weight = integer_layer(n, k, bits, group, symmetric, reordered, torch.bfloat16)
    tensors = {"weight_packed": words(codes, bits), "weight_scale": scales, "weight_shape": torch.tensor([n, k])}
    if not symmetric:
        tensors["weight_zero_point"] = words(zeros.T, bits).T
    return tensors | ({"weight_g_idx": index} if reordered else {}), weight


def fp8(n, k, block=(128, 128), name="weight_scale_inv", experts=()):
    """A block of None gives one scale without axes."""
    codes, (rows, columns) = (64 * torch.randn(*experts, n, k)).to(torch.float8_e4m3fn), block or (n, k)
    scales = random_scales((*experts, -(-n // rows), -(-k // columns)), 0.002, torch.float32)
    weight = codes.float() * spread(scales, rows, columns, (n, k))
    return {"weight": codes, name: scales if block else scales.reshape(experts)}, weight


def fp4(shape):
    codes = torch.randint(16, shape)
    return (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8), E2M1[codes]


def nvfp4(n, k):
    (data, values), outer = fp4((n, k)), random_scales((), 0.0005, torch.float32)
    scales = random_scales((n, k // 16), 100, torch.float8_e4m3fn)
    tensors = {"weight": data, "weight_scale": scales, "weight_scale_2": outer, "input_scale": torch.ones(())}
    return tensors, values * spread(scales, 1, 16, (n, k)) * outer


def gpt_oss(n, k, experts=()):
    (data, values), scales = fp4((*experts, n, k)), torch.randint(121, 124, (*experts, n, k // 32))
    tensors = {"blocks": data.view(*experts, n, -1, 16), "scales": scales.to(torch.uint8)}
    return tensors, values * spread(2.0 ** (scales - 127), 1, 32, (n, k))


_PACKED_GROUP = {"targets": ["Linear"], "weights": {"strategy": "group", "group_size": 32, "symmetric": False}}
# A writer, and its quantization_config.
SCHEMES = {
    "gptq": (partial(gptq, reordered=True), {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}),
    "gptq_v2": (partial(gptq, bits=8, offset=0), {"quant_method": "gptq", "bits": 8, "checkpoint_format": "gptq_v2"}),
    "awq": (awq, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}),
    "compressed-tensors": (packed, {"quant_method": "compressed-tensors", "config_groups": {"0": _PACKED_GROUP}}),
    "fp8": (fp8, {"quant_method": "fp8", "weight_block_size": [128, 128]}),
    "fp8 by tensor": (partial(fp8, block=None, name="weight_scale"), {"quant_method": "fp8"}),
    "modelopt": (nvfp4, {"quant_method": "modelopt", "quant_algo": "NVFP4"}),
    "gpt-oss": (gpt_oss, {"quant_method": "mxfp4"}),
}
PROJECTION = r"(proj|_mqa|\.w[123])\.weight$"


def write_checkpoint(dense_folder, folder, scheme, pattern=PROJECTION, shards=1):
    """The layers that match get random codes. `dense_folder` is rewritten with the values that those mean."""
    from safetensors.torch import load_file

    write, settings = SCHEMES[scheme]
    dense, tensors = {key: x.clone() for key, x in load_file(dense_folder / "model.safetensors").items()}, {}
    for key, x in dense.items():
        if not re.search(pattern, key):
            tensors[key] = x
        elif x.ndim == 2:
            parts, dense[key] = write(*x.shape)
            tensors |= {key.removesuffix("weight") + part: array for part, array in parts.items()}
        else:  # all experts in one, which gpt-oss's dense model has transposed
            turn = (lambda x: x.mT) if scheme == "gpt-oss" else (lambda x: x)
            parts, weight = write(*turn(x).shape[1:], experts=x.shape[:1])
            dense[key] = turn(weight)
            tensors |= {f"{key}_{part}".replace("_weight", ""): array for part, array in parts.items()}
    save(dense_folder, dense)
    save(folder, tensors, shards)
    config = json.loads((dense_folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))


def save(folder, tensors, shards=1):
    """Keys are dealt out in turn, so a layer's parts are in different shards."""
    from safetensors.torch import save_file

    folder.mkdir(exist_ok=True)
    names = [f"model-{i}.safetensors" for i in range(shards)] if shards > 1 else ["model.safetensors"]
    places = {key: names[i % shards] for i, key in enumerate(tensors)}
    for name in names:
        save_file({key: x.contiguous() for key, x in tensors.items() if places[key] == name}, folder / name)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@torch.no_grad()
def quantize_by_compressed_tensors(model, preset, changes=None, ignore=()):
    """That package leaves choosing the scales to another, so each block's extremes choose them here."""
    from compressed_tensors import quantization
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = args = quantization.QuantizationArgs(**dict(scheme.weights) | (changes or {}))
    config = quantization.QuantizationConfig(config_groups={"0": scheme}, ignore=list(ignore))
    quantization.apply_quantization_config(model, config)
    for layer in (module for module in model.modules() if hasattr(module, "weight_scale")):
        (n, k), outer = layer.weight.shape, None
        block = args.block_structure or ((n, k) if args.strategy == "tensor" else (1, args.group_size or k))
        largest = partial(torch.nn.functional.max_pool2d, kernel_size=block, ceil_mode=True)
        low, high = -largest(-layer.weight[None])[0], largest(layer.weight[None])[0]
        if hasattr(layer, "weight_global_scale"):
            outer = layer.weight_global_scale.copy_(generate_gparam(low.min(), high.max()))
        for name, x in zip(
            ("weight_scale", "weight_zero_point"), calculate_qparams(low, high, args, outer), strict=True
        ):
            if hasattr(layer, name):
                getattr(layer, name).copy_(x.view_as(getattr(layer, name)))
