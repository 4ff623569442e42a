"""`load` on quantised checkpoints, against transformers' own model with the dequantised weights."""

import json
import subprocess
import sys

import pytest
from machines import GPU_MARKS

import tileroller as tr

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from checkpoint_writers import (  # noqa: E402
    PROJECTION,
    SCHEMES,
    gptq,
    quantize_by_compressed_tensors,
    save,
    write_checkpoint,
)
from safetensors.torch import load_file  # noqa: E402
from tiny_models import TOKENS, assert_same_state, quantized_weights, tiny  # noqa: E402

from tileroller.pytorch import Experts, Linear, load  # noqa: E402

STACKS = r"experts\.(gate_up|down)_proj$"
CASES = [
    ("qwen3_moe", "gptq"),
    ("mixtral", "awq"),
    ("deepseek_v3", "fp8"),
    ("gpt_oss", "gpt-oss"),
    ("qwen3_moe", "modelopt"),
    ("mixtral", "fp8 by tensor"),
    ("deepseek_v3", "compressed-tensors"),
    ("llama", "gptq_v2"),
]


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def checkpoint(tmp_path):
    """Gives its folder. The dequantised model is in `dense` beside it."""

    def write(kind, scheme, pattern=None, shards=1, fused=False, **changes):
        tiny(kind, **changes).save_pretrained(tmp_path / "dense", save_original_format=not fused)
        pattern = pattern or (STACKS if fused or kind == "gpt_oss" else PROJECTION)
        write_checkpoint(tmp_path / "dense", tmp_path / "quantised", scheme, pattern, shards)
        return tmp_path / "quantised"

    return write


def dequantised(folder, dtype=torch.float32):
    options = {"dtype": dtype, "experts_implementation": "eager"}
    return transformers.AutoModelForCausalLM.from_pretrained(folder.parent / "dense", **options)


def assert_same_weights(model, dense):
    state, wanted = model.state_dict() | quantized_weights(model), dense.state_dict()
    torch.testing.assert_close({key: state[key].to(x.dtype) for key, x in wanted.items()}, wanted, rtol=0, atol=0)


@pytest.mark.parametrize(("kind", "scheme"), CASES)
def test_each_weight_is_the_checkpoints_and_survives_saving(checkpoint, tmp_path, kind, scheme):
    model = load(folder := checkpoint(kind, scheme, shards=3), target="sm_90a")
    assert_same_weights(model, dequantised(folder))
    layer = model.model.layers[0]
    assert kind == "llama" or type(layer.mlp.experts) is Experts
    assert type(layer.self_attn.o_proj) is (torch.nn.Linear if kind == "gpt_oss" else Linear)
    assert type(model.lm_head) is torch.nn.Linear
    model.save_pretrained(tmp_path / "again", max_shard_size="20KB")
    assert_same_state(load(tmp_path / "again", target="sm_90a"), model)
    with pytest.raises(ValueError, match=r"tileroller\.pytorch\.load"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "again")


def logits_error(model, dense, tokens):
    got, wanted = (run(tokens, use_cache=False).logits.float() for run in (model, dense))
    return (got - wanted).norm() / wanted.norm()


@pytest.mark.parametrize(("kind", "scheme"), CASES[:5])
def test_logits(checkpoint, kind, scheme):
    folder = checkpoint(kind, scheme, pattern=None if kind == "gpt_oss" else r"experts\..*\.weight$")
    assert logits_error(load(folder, target="sm_90a").half(), dequantised(folder).half(), TOKENS) < 2e-3


@pytest.mark.parametrize("dtype", [pytest.param(x, marks=GPU_MARKS) for x in ("float32", "bfloat16", "float16")])
@pytest.mark.parametrize(("kind", "scheme"), CASES)
def test_logits_on_the_gpu(checkpoint, kind, scheme, dtype):
    """Every expert is chosen, so that no rounding can change the routing."""
    folder, dtype = checkpoint(kind, scheme, num_experts_per_tok=4), getattr(torch, dtype)
    model, dense = load(folder).to("cuda", dtype), dequantised(folder).cuda()
    assert logits_error(model, dense, TOKENS.cuda()) < (1e-4 if dtype == torch.float32 else 0.04)
    assert model.generate(TOKENS.cuda(), min_new_tokens=2, max_new_tokens=2).shape == (1, 10)


def test_experts_that_are_stored_fused(checkpoint):
    folder = checkpoint("qwen3_moe", "fp8", fused=True, hidden_size=256, moe_intermediate_size=128)
    assert_same_weights(model := load(folder), dequantised(folder))
    assert model.model.layers[0].mlp.experts.gate_up_proj.block == (128, 128)


def test_dense_experts_stay_dense_and_a_router_becomes_so(checkpoint):
    folder = checkpoint("mixtral", "gptq", r"(q_proj|\.gate)\.weight$", num_local_experts=8)
    assert_same_weights(model := load(folder), dequantised(folder))
    assert list(quantized_weights(model)) == ["model.layers.0.self_attn.q_proj.weight"]


@pytest.mark.parametrize("preset", ["W4A16_ASYM", "W8A8", "FP8_BLOCK", "NVFP4", "MXFP4A16"])
def test_a_folder_that_compressed_tensors_wrote(tmp_path, preset):
    package = pytest.importorskip("compressed_tensors")
    model = tiny("llama", torch.bfloat16, hidden_size=128, intermediate_size=256)
    quantize_by_compressed_tensors(model, preset, ignore=["lm_head", "re:.*k_proj"])
    compressor = package.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    weights = quantized_weights(load(tmp_path))
    compressor.decompress_model(model)
    assert len(weights) == 6
    for key, values in weights.items():  # it rounds to bf16, NVFP4 twice
        torch.testing.assert_close(values, model.state_dict()[key].float(), rtol=2**-7, atol=0)


def edit(folder, tensors=None, config=None, settings=None):
    state = {key: x.clone() for key, x in load_file(folder / "model.safetensors").items()} | (tensors or {})
    save(folder, {key: x for key, x in state.items() if x is not None})
    old = json.loads((folder / "config.json").read_text())
    old["quantization_config"] |= settings or {}
    (folder / "config.json").write_text(json.dumps(old | (config or {})))


Q, EXPERTS = "model.layers.0.self_attn.q_proj", "model.layers.0.mlp.experts"


def layer(name, *shape, **options):
    return {f"{name}.{part}": x for part, x in gptq(*shape, **options)[0].items()}


def test_what_other_writers_leave_in_a_folder(checkpoint):
    folder = checkpoint("qwen3_moe", "gptq")
    extras = {f"{Q}.bias": torch.zeros(64), f"{EXPERTS}.1.up_proj.bias": torch.zeros(32)}
    extras |= {f"{Q}.input_scale": torch.ones(1), "model.layers.0.self_attn.k_scale": torch.ones(1)}
    edit(folder, extras, {"quantization_config": None, "dtype": None, "attn_implementation": "someone/kernel"})
    (folder / "quantize_config.json").write_text(json.dumps({"bits": 4, "group_size": 32}))
    assert_same_weights(load(folder), dequantised(folder))


def test_experts_with_and_without_zeros_and_orders(checkpoint):
    folder, (tensors, weight) = checkpoint("qwen3_moe", "gptq"), gptq(64, 64, symmetric=True)
    plain = {"gate_proj": slice(32), "up_proj": slice(32, 64)}
    columns = {
        "qweight": lambda s: s,
        "scales": lambda s: s,
        "qzeros": lambda s: slice((s.start or 0) // 8, s.stop // 8),
    }
    for name, rows in plain.items():
        parts = {part: tensors[part][:, pick(rows)] for part, pick in columns.items()} | {"g_idx": tensors["g_idx"]}
        edit(folder, {f"{EXPERTS}.0.{name}.{part}": x.clone() for part, x in parts.items()})
    wanted = dequantised(folder).get_submodule(EXPERTS).gate_up_proj
    wanted[0] = weight
    assert torch.equal(load(folder).get_submodule(EXPERTS).gate_up_proj.dequantize(), wanted)


ROTATION = {"config_groups": {"R4": {"apply": [{"targets": ["Linear"], "location": "input"}]}}}
WHOLE_EXPERT = dict.fromkeys(layer(f"{EXPERTS}.2.up_proj", 8, 32))


@pytest.mark.parametrize(
    ("scheme", "change", "message"),
    [
        ("gptq", {"settings": {"quant_method": "bitsandbytes"}}, "quant_method is 'bitsandbytes'"),
        ("gptq", {"settings": {"checkpoint_format": "marlin"}}, "checkpoint_format is 'marlin'"),
        ("gptq", {"settings": {"bits": 3}}, "bits is 3"),
        ("gptq", {"settings": {"group_size": 16}}, "has groups of 32"),
        ("gptq", {"config": {"quantization_config": None}}, "has no quantization_config"),
        ("gptq", {"config": {"quantization_config": "gptq"}}, "malformed"),
        ("gptq", {"config": {"vocab_size": 65}}, r"lm_head\.weight has shape"),
        ("gptq", {"config": {"architectures": ["Mine"]}}, "no model of transformers' own"),
        ("gptq", {"tensors": {f"{Q}.g_idx": None}}, "q_proj cannot be loaded: g_idx is missing"),
        ("gptq", {"tensors": {f"{Q}.scales": None}}, "q_proj cannot be loaded: scales is missing"),
        ("gptq", {"tensors": {f"{Q}.bias": torch.ones(64)}}, "has no bias"),
        ("gptq", {"tensors": {f"{Q}.rotation.weight": torch.eye(64)}}, "rotation.weight, which .* has no place"),
        ("gptq", {"tensors": {"model.norm.weight": None}}, r"has no model\.norm\.weight"),
        ("gptq", {"tensors": layer(Q, 64, 32)}, r"q_proj has a weight of shape \(64, 32\)"),
        ("gptq", {"tensors": layer("model.extra", 8, 32)}, "model.extra, which is no layer"),
        ("gptq", {"tensors": layer(f"{EXPERTS}.4.up_proj", 32, 64)}, "has 4 experts"),
        ("gptq", {"tensors": layer(f"{EXPERTS}.1.up_proj", 32, 64)}, "columns in different groups"),
        ("gptq", {"tensors": layer(f"{EXPERTS}.1.down_proj", 64, 32, bits=8)}, "number 1 is int8"),
        ("gptq", {"tensors": WHOLE_EXPERT}, r"up projection of .*experts\.2 is missing"),
        ("awq", {"settings": {"version": "gemv"}}, "version is 'gemv'"),
        ("modelopt", {"settings": {"quant_algo": "NVFP4_AWQ"}}, "quant_algo is 'nvfp4_awq'"),
        ("compressed-tensors", {"settings": {"format": "marlin-24"}}, "format is 'marlin-24'"),
        ("compressed-tensors", {"settings": {"sparsity_config": {"format": "sparse-bitmask"}}}, "sparsity_config"),
        ("compressed-tensors", {"settings": {"transform_config": ROTATION}}, "transform_config"),
        ("compressed-tensors", {"tensors": {f"{Q}.weight_zero_point": None}}, "weight_zero_point is missing"),
        ("fp8", {"tensors": {f"{Q}.weight_scale_inv": None}}, "weight_scale_inv is missing"),
    ],
)
def test_what_is_refused(checkpoint, scheme, change, message):
    edit(folder := checkpoint("qwen3_moe", scheme), **change)
    with pytest.raises(tr.Error, match=message):
        load(folder)


def test_a_quantised_embedding_and_a_lost_shard_are_refused(checkpoint):
    folder = checkpoint("llama", "fp8", r"embed_tokens\.weight$", shards=2)
    with pytest.raises(tr.Error, match="embed_tokens, which is no linear layer"):
        load(folder)
    (folder / "model-1.safetensors").unlink()
    with pytest.raises(tr.Error, match=r"model-1\.safetensors"):
        load(folder)


MEASURE = """
import re, sys
from pathlib import Path
from tileroller.pytorch import load

def status(name):
    return 1024 * int(re.search(rf"{name}:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

load(sys.argv[1])  # for the imports
before = status("VmRSS")
model = load(sys.argv[2])
print(status("VmHWM") - before, sum(x.nbytes for x in model.state_dict().values()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_is_the_model_and_less_than_a_shard(checkpoint, tmp_path):
    small, large, shards = checkpoint("qwen3_moe", "gptq"), tmp_path / "large", 6
    sizes = {"hidden_size": 1024, "moe_intermediate_size": 512, "num_experts": 64, "num_hidden_layers": 2}
    with torch.device("meta"):
        model = tiny("qwen3_moe", torch.float16, **sizes)
    tensors = {key: torch.ones(x.shape, dtype=x.dtype) for key, x in model.state_dict().items() if "experts" not in key}
    wide, tall = gptq(512, 1024, reordered=True)[0], gptq(1024, 512, reordered=True)[0]
    for name in (f"model.layers.{i}.mlp.experts.{expert}" for i in range(2) for expert in range(64)):
        for projection, parts in {"gate_proj": wide, "up_proj": wide, "down_proj": tall}.items():
            tensors |= {f"{name}.{projection}.{part}": x.clone() for part, x in parts.items()}
    save(large, dict(sorted(tensors.items(), key=lambda item: item[1].nbytes)), shards)
    model.config.update({"quantization_config": SCHEMES["gptq"][1], "architectures": [type(model).__name__]})
    model.config.save_pretrained(large)
    done = subprocess.run([sys.executable, "-c", MEASURE, small, large], capture_output=True, text=True, check=True)
    peak, size = map(int, done.stdout.split())
    print(f"peak {peak}, model {size}")
    assert size < 140e6  # of 420 MB dense
    assert peak < size + max(file.stat().st_size for file in large.glob("*.safetensors"))
