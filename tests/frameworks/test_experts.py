"""Converting the experts of transformers' models."""

import copy
import pickle

import pytest
from machines import GPU_MARKS, capturing

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from tiny_models import assert_same_state, quantized_weights, tiny  # noqa: E402

from tileroller.pytorch import Experts, convert, load  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:convert leaves")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def experts_of(model):
    return model.model.layers[0].mlp.experts


def routed(device, dtype=torch.bfloat16):
    weights, chosen = torch.rand(5, 4, device=device).topk(2)
    return torch.randn(5, 64, device=device, dtype=dtype), chosen, weights


def converted_and_dense(kind, device, format, options, **changes):
    experts = experts_of(tiny(kind, torch.bfloat16, **changes)).to(device)
    dense = copy.deepcopy(experts).float()
    assert convert(experts, format, **options, target="sm_90a" if device == "cpu" else None) == [""]
    for name in ("gate_up_proj", "down_proj"):
        values, weight = getattr(experts, name).dequantize(), getattr(dense, name)
        assert (values - weight).norm() < 0.15 * weight.norm()
        weight.data = values
    return experts, dense


def assert_near(got, dense, x, *routing):
    wanted = dense(x.float(), *routing)
    assert got.dtype == x.dtype
    assert (got - wanted).norm() < 0.01 * wanted.norm()


@pytest.mark.parametrize(
    ("kind", "format", "options", "changes"),
    [
        ("gpt_oss", "mxfp4", {}, {}),
        ("mixtral", "int4", {"block": 32, "zero_points": True}, {"hidden_act": "gelu_pytorch_tanh"}),
    ],
)
def test_experts_compute_what_the_dense_ones_do(device, compiled, kind, format, options, changes):
    experts, dense = converted_and_dense(kind, device, format, options, **changes)
    inputs = routed(device)
    with torch.no_grad():
        assert_near(y := experts(*inputs), dense, *inputs)
        for run in (compiled(experts), pickle.loads(pickle.dumps(experts))):
            assert torch.equal(run(*inputs), y)
    inputs[0].requires_grad_()
    (wanted,) = torch.autograd.grad(dense(inputs[0].float(), *inputs[1:]).sum(), inputs[0])
    for run in (experts, compiled(experts)):
        (found,) = torch.autograd.grad(run(*inputs).sum(), inputs[0])
        errors = (found - wanted).norm(dim=1) / wanted.norm(dim=1)
        assert (errors > 0.02).sum() <= 1  # a rounding may carry a value past a clamp


@pytest.mark.parametrize(
    "format", [pytest.param(x, marks=GPU_MARKS) for x in ("mxfp4", "nvfp4", "int4", "int8", "e4m3")]
)
@pytest.mark.parametrize("kind", ["gpt_oss", "qwen3_moe"])
@torch.no_grad()
def test_a_captured_graph_replays_with_another_routing(kind, format):
    experts, dense = converted_and_dense(kind, "cuda", format, {})
    inputs = routed("cuda")
    with capturing(graph := torch.cuda.CUDAGraph()):
        y = experts(*inputs)
    for old, new in zip(inputs, routed("cuda"), strict=True):
        old.copy_(new)
    graph.replay()
    assert_near(y, dense, *inputs)


@pytest.mark.parametrize("kind", [pytest.param(x, marks=GPU_MARKS) for x in ("gpt_oss", "qwen3_moe")])
@torch.no_grad()
def test_a_whole_model_compiles(kind):
    torch.compiler.reset()
    model, tokens = tiny(kind, torch.bfloat16, num_experts_per_tok=4).cuda(), torch.arange(8, device="cuda")[None]
    convert(model, "int4", block=32)
    got, wanted = (run(tokens, use_cache=False).logits for run in (torch.compile(model, fullgraph=True), model))
    assert (got - wanted).norm() < 0.03 * wanted.norm()


@pytest.mark.parametrize(
    ("kind", "format", "options"),
    [
        ("gpt_oss", "mxfp4", {}),
        ("deepseek_v3", "e4m3", {"block": (16, 32)}),
        ("mixtral", "int4", {"block": 32, "zero_points": True}),
        ("qwen3_moe", "nvfp4", {}),
        ("qwen3_moe", "int8", {}),
    ],
)
def test_converted_experts_are_saved_and_loaded(tmp_path, kind, format, options):
    model = tiny(kind, torch.bfloat16)
    model.model.norm.float().weight.data.uniform_()  # which transformers would round as it loads
    dense_state = copy.deepcopy(model.state_dict())
    assert "model.layers.0.mlp.experts" in convert(model, format, **options)
    model.save_pretrained(tmp_path)
    assert_same_state(loaded := load(tmp_path), model)
    assert type(experts_of(loaded)) is Experts
    for state in (model.state_dict(), dense_state):
        with torch.device("meta"):
            other = tiny(kind, torch.bfloat16)
        convert(other, format, **options)
        other.load_state_dict(state, assign=True)
        assert_same_state(other, model)


def test_experts_that_convert_leaves():
    model = tiny("mixtral", hidden_act="tanh")
    with pytest.warns(UserWarning, match="gate_up_proj and 1 more: .* an activation that tileroller does not know"):
        convert(model)
    convert(skipped := tiny("mixtral"), skip=["model.layers.0.mlp.experts"])
    assert "no multiple of 32" in str(convert(odd := tiny("mixtral", intermediate_size=48)).left)
    assert not any("experts" in key for each in (model, skipped, odd) for key in quantized_weights(each))
