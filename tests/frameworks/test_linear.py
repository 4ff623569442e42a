"""The quantised `Linear`, its stored state, and `convert`."""

import copy
import io
import json

import pytest

import tileroller as tr

torch = pytest.importorskip("torch")
nn = torch.nn

from tileroller.pytorch import Linear, convert  # noqa: E402


@pytest.fixture
def dense(tensor):
    """Every MX format holds these weights exactly."""
    layer = nn.Linear(32, 16)
    layer.weight, layer.bias = (nn.Parameter(tensor(*shape, dtype=torch.bfloat16)) for shape in [(16, 32), (16,)])
    return layer


@pytest.fixture
def x(tensor):
    return tensor(2, 4, 32, dtype=torch.bfloat16)


def converted(model, format="mxfp4"):
    convert(model := copy.deepcopy(model), format)
    return model


def text(saved):
    return torch.tensor(list(json.dumps(saved).encode()), dtype=torch.uint8)


@pytest.mark.parametrize("format", ["mxfp4", "mxfp6_e2m3", "MXFP8_E4M3"])
def test_it_computes_what_the_dense_layer_does(dense, x, format):
    layer = converted(dense, format)
    assert type(layer) is Linear
    assert torch.equal(layer(x), dense(x))


FORMS = [
    ("int4", {"block": 16, "zero_points": True}),
    ("int8", {}),
    ("e4m3", {"block": (8, 16)}),
    ("e5m2", {}),
    ("nvfp4", {}),
]


@pytest.mark.parametrize(("format", "options"), FORMS)
def test_the_other_formats(dense, x, device, compiled, format, options):
    dense.weight.data *= torch.rand_like(dense.weight)
    convert(layer := copy.deepcopy(dense), format, **options)
    values = tr.quantize(dense.weight.detach(), format, **options).dequantize()
    assert torch.equal(layer.weight.dequantize(), values)
    with torch.no_grad():
        y = layer(x)
        torch.testing.assert_close(y.float(), x.float() @ values.T + dense.bias, rtol=0.01, atol=0.06)
        assert torch.equal(compiled(layer)(x), y)
    for state in (layer.state_dict(), dense.state_dict()):
        for made_on in (device, "meta"):
            other = Linear(32, 16, device=made_on, dtype=torch.bfloat16, format=format, **options)
            other.load_state_dict(state, assign=made_on == "meta")
            torch.testing.assert_close(other.state_dict(), layer.state_dict(), rtol=0, atol=0)
    assert torch.equal(layer.half().bfloat16().cpu().weight.dequantize(), values.cpu())  # no cast rounds a scale


def version_2():
    arrays = {
        "data": torch.tensor([[0x21, 0xF7] + [0] * 14], dtype=torch.uint8),
        "scales": torch.tensor([[2, 3]], dtype=torch.float16),
        "zeros": torch.tensor([[0, 1]], dtype=torch.int8),
        "outer_scale": torch.tensor([[0.5]]),
        "order": torch.arange(32, dtype=torch.int32).flip(0),
    }
    types = {"data": "uint8", "scales": "float16", "zeros": "int8", "outer_scale": "float32", "order": "int32"}
    described = text({"version": 2, "format": "int4", "layout": "checkpoint", "block": 16, "arrays": types})
    return {f"weight_{part}": array for part, array in arrays.items()} | {"weight_format": described}


def test_version_2_is_read_for_good():
    """The state decides the block, and which arrays there are."""
    layer = Linear(32, 1, bias=False, format="int4")
    empty = copy.deepcopy(layer.state_dict())
    layer.load_state_dict(version_2())
    assert layer.weight.dequantize().tolist() == [[-1.5] * 16 + [0] * 12 + [-1, 7, 2, 1]]
    layer.load_state_dict(empty)
    torch.testing.assert_close(layer.state_dict(), empty, rtol=0, atol=0)
    assert json.loads(bytes(Linear(32, 1).state_dict()["weight_format"].tolist()))["version"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_zeros": None}, "has no weight_zeros"),
        ({"weight_order": None}, "has no weight_order"),
        ({"weight_scales": torch.ones(1, 2).bfloat16()}, "was saved as float16"),
    ],
)
def test_a_lost_or_rounded_array_is_noticed(change, message):
    state = {key: value for key, value in (version_2() | change).items() if value is not None}
    with pytest.raises(tr.Error, match=message):
        Linear(32, 1, bias=False, format="int4").load_state_dict(state, strict=False)


def test_inputs_of_any_rank(dense, x):
    layer = converted(dense)
    for part in (x[0], x[0, 0], x[:0], x.transpose(0, 1)):
        assert torch.equal(layer(part), dense(part))


@pytest.mark.parametrize("in_graph", [False, True])
def test_the_input_and_bias_have_gradients(dense, x, compiled, in_graph):
    layer, _ = converted(dense), x.requires_grad_()
    got = torch.autograd.grad((compiled(layer) if in_graph else layer)(x).sum(), [x, layer.bias])
    torch.testing.assert_close(got, torch.autograd.grad(dense(x).sum(), [x, dense.bias]), rtol=0, atol=0)


def test_a_graph_follows_sizes_and_new_weights(dense, x, compiled, tensor):
    layer = converted(dense)
    run = compiled(layer)
    with torch.inference_mode():
        for rows in (x, x[:, :3], x[:, :2]):
            assert torch.equal(run(rows), dense(rows))
    dense.weight.data = -dense.weight.data
    layer.load_state_dict(dense.state_dict())
    with torch.inference_mode():
        assert torch.equal(run(x), dense(x))


@pytest.mark.parametrize("made_on", ["here", "cpu", "meta"])
def test_the_state_survives_a_file(dense, x, device, made_on):
    torch.save(converted(dense).state_dict(), file := io.BytesIO())
    layer = Linear(32, 16, device=device if made_on == "here" else made_on, dtype=torch.bfloat16)
    layer.load_state_dict(torch.load(io.BytesIO(file.getvalue()), map_location="cpu"), assign=made_on == "meta")
    assert torch.equal(layer.to(device)(x), dense(x))


def test_the_state_survives_safetensors(dense, x, device, tmp_path):
    files = pytest.importorskip("safetensors.torch")
    files.save_file(converted(dense, "mxfp6_e2m3").state_dict(), tmp_path / "layer")
    layer = Linear(32, 16, device=device, dtype=torch.bfloat16, format="mxfp6_e2m3")
    layer.load_state_dict(files.load_file(tmp_path / "layer"))
    assert torch.equal(layer(x), dense(x))


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "sm_90a"])
def test_a_state_from_another_gpu(dense, x, device, target):
    q = tr.quantize(dense.weight.detach().float().cpu().numpy(), "mxfp4").relayout(target)
    state = {"weight_data": torch.from_numpy(q.data), "weight_scales": torch.from_numpy(q.scales), "bias": dense.bias}
    layer = Linear(32, 16, device=device, dtype=torch.bfloat16)
    layer.load_state_dict(state | {"weight_format": text({"version": 1, "format": "mxfp4", "layout": q.layout})})
    assert torch.equal(layer(x), dense(x))


def test_version_1_is_read_for_good():
    layer = Linear(32, 1, bias=False)
    data = torch.tensor([[0x21, 0xF7] + [0] * 14], dtype=torch.uint8)
    state = {"weight_data": data, "weight_scales": torch.tensor([[128]], dtype=torch.uint8)}
    layer.load_state_dict(state | {"weight_format": text({"version": 1, "format": "mxfp4", "layout": "checkpoint"})})
    q = tr.Quantized(layer.weight.data.numpy(), layer.weight.scales.numpy(), layer.format, layout=layer.weight.layout)
    assert q.dequantize().tolist() == [[1, 2, 12, -12] + [0] * 28]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_format": text({"version": 3})}, "version 3"),
        ({"weight_format": text({"version": 2})}, "does not describe a weight"),
        ({"weight_format": text({"version": 1, "format": "mxfp8_e4m3"})}, "says mxfp8_e4m3"),
        ({"weight_format": text({"version": 1, "format": "mxfp4", "layout": "other"})}, "no layout 'other'"),
        ({"weight_format": torch.ones(128)}, "does not describe a weight"),
        ({"weight_format": None}, "has no weight_format"),
        ({"weight_data": torch.zeros(16, 16)}, "give bytes"),
        (Linear(64, 16).state_dict(), r"shape \(16, 64\)"),
    ],
)
def test_a_wrong_state_changes_nothing(dense, change, message):
    layer = converted(dense)
    before = copy.deepcopy(layer.state_dict())
    state = {key: value for key, value in (Linear(32, 16).state_dict() | change).items() if value is not None}
    with pytest.raises(tr.Error, match=message):
        layer.load_state_dict(state)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    "state",
    [
        {"weight": torch.ones(16, 32).to(torch.float8_e4m3fn), "weight_scale": torch.tensor(1e-3)},
        {"weight": torch.ones(16, 32).to(torch.float8_e5m2)},  # its scale may be in the next shard
        {"weight": torch.ones(16, 32).bfloat16(), "weight_scale_inv": torch.ones(1, 1)},
        {"weight": torch.ones(16, 32), "scale_weight": torch.ones(())},
        {"weight": torch.ones(16, 32, dtype=torch.int8), "SCB": torch.ones(16)},
        {"weight": torch.ones(16, 32), "weight.absmax": torch.ones(16)},
        {"weight": torch.ones(16, 32).to_sparse()},
    ],
)
def test_a_weight_that_is_not_dense_is_refused(dense, state):
    model = converted(nn.Sequential(dense))
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(tr.Error, match=r"0\.weight is not dense"):
        model.load_state_dict({f"0.{key}": value for key, value in state.items()}, strict=False)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_layers_that_are_not_dense_are_not_converted():
    from torch.nn.utils import prune

    model = nn.ModuleDict({name: nn.Linear(32, 8) for name in ("plain", "fp8", "scaled", "pruned", "offloaded")})
    model.fp8.to(torch.float8_e4m3fn)
    model.scaled.register_buffer("weight_scale", torch.ones(()))
    prune.identity(model.pruned, "weight")
    model.offloaded.forward = model.offloaded.forward
    with pytest.warns(UserWarning, match="leaves 80.0% of the model's weights dense"):
        assert convert(model) == ["plain"]


def test_absent_weights_are_listed():
    missing = Linear(32, 16, bias=False).load_state_dict({}, strict=False).missing_keys
    assert sorted(missing) == ["weight_data", "weight_format", "weight_scales"]


def test_copies_and_casts(dense, x):
    layer = converted(dense)
    assert layer.weight.dtype == torch.bfloat16
    torch.save(layer, file := io.BytesIO())
    for twin in (copy.deepcopy(layer), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert torch.equal(twin(x), dense(x))
    assert (layer.float().weight.dtype, layer.weight.device) == (torch.float32, x.device)
    with pytest.raises(tr.Error, match="linear cannot read an MX weight"):
        nn.functional.linear(x, layer.weight)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_activations_of_other_types(dense, x, dtype):
    assert torch.equal(converted(dense).to(dtype)(x.to(dtype)), dense(x).to(dtype))


def test_what_convert_leaves_alone():
    shared, embedding, head = nn.Linear(32, 32), nn.Embedding(8, 32), nn.Linear(32, 8)
    head.weight = embedding.weight
    parts = {"first": shared, "again": shared, "odd": nn.Linear(33, 8), "embedding": embedding, "head": head}
    model = nn.ModuleDict(parts | {"kept": nn.Sequential(nn.Linear(32, 8)), "attention": nn.MultiheadAttention(32, 2)})
    for wrong in ({"skip": "kept"}, {"skip": ["absent"]}, {"format": "int3"}):
        with pytest.raises(tr.Error, match=r"skip is|unknown format"):
            convert(model, **wrong)
    with pytest.warns(UserWarning, match="in odd.weight: its layer's inputs are no multiple of 32"):
        names = convert(model, skip=["kept"])
    assert names == ["first"]
    reasons = {"odd.weight": "multiple", "embedding.weight": "embedding", "kept.0.weight": "skip"}
    reasons |= {"attention.in_proj_weight": "MultiheadAttention", "attention.out_proj.weight": "subclass"}
    assert names.left.keys() == reasons.keys()
    assert all(reasons[name] in reason for name, reason in names.left.items())
    assert [name for name, module in model.items() if isinstance(module, Linear)] == ["first", "again"]
    with pytest.raises(tr.Error, match="holds no"):
        convert(model, skip=["kept"])
    with pytest.raises(tr.Error, match="multiple of 32"):
        Linear(33, 8)


@pytest.mark.parametrize(
    "use",
    [
        lambda w, x: w @ x.mT,
        lambda w, x: x @ w.T,
        lambda w, x: torch.cat([x, w]),
        lambda w, x: torch.add(x, other=w),
        lambda w, x: w.float(),
        lambda w, x: 2 * w,
        lambda w, x: w[0],
    ],
)
def test_reading_a_weight_names_its_layer(dense, x, use):
    model = converted(nn.ModuleDict({"mixer": nn.Sequential(dense)}))
    with pytest.raises(tr.Error, match=r"that of mixer\.0.*skip=\['mixer\.0'"):
        use(model.mixer[0].weight, x)


def test_what_a_weight_is_good_for(dense, x, compiled):
    layer = converted(dense)
    assert not hasattr(layer.weight, "requires_grad")
    assert torch.equal(layer.weight.dequantize(), dense.weight.float())

    def product(x):
        return tr.matmul(x.to(layer.weight.dtype), layer.weight.T, layer.bias)

    for run in (product, compiled(product)):
        assert torch.equal(run(x), dense(x))
    with pytest.raises(tr.Error, match="use load_state_dict"):
        layer.weight.data = dense.weight


def test_the_type_of_the_result(dense, x, device):
    layer = converted(dense.float())
    assert layer(x.half()).dtype == torch.float16
    with torch.autocast(device, torch.bfloat16):
        assert layer(x.float()).dtype == dense(x.float()).dtype == torch.bfloat16


def test_a_layer_that_is_kept_wider_than_its_model_stays_so(dense, x):
    model = converted(nn.ModuleList([copy.deepcopy(dense).half(), dense.float()]))
    large = 16384 * x.half()
    assert model[0](large).dtype == torch.float16
    assert torch.equal(model[1](large), dense(large.float()))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_nested_input_is_refused(dense, x):
    with pytest.raises(tr.Error, match="a nested tensor"):
        converted(dense)(torch.nested.nested_tensor([x[0], x[1, :2]]))


def test_convert_keeps_hooks(dense, x):
    dense.register_forward_hook(lambda layer, inputs, result: -result)
    assert torch.equal(converted(dense)(x), dense(x))


def test_pytorchs_own_transformer(device, tensor):
    """In inference it would read the weights itself, and pass nested tensors."""
    dense = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 32, batch_first=True), 1).to(device, torch.bfloat16)
    for layer in (dense.layers[0].linear1, dense.layers[0].linear2):
        layer.weight.data = tensor(32, 32, dtype=torch.bfloat16) / 8
    x, padding = tensor(2, 4, 32, dtype=torch.bfloat16), torch.arange(4, device=device).expand(2, 4) > 2
    wanted = dense.eval()(x, src_key_padding_mask=padding)
    with torch.no_grad():
        torch.testing.assert_close(converted(dense)(x, src_key_padding_mask=padding), wanted, rtol=0.03, atol=0.05)


def test_eager_calls_follow_the_input_and_the_layer(dense, tensor):
    layer, other = converted(dense), copy.deepcopy(dense)
    whole = tensor(3, 4, 32, dtype=torch.bfloat16)
    inputs = [whole[:2], whole[1:], whole[:, :3], whole[0, :3], whole[0, 0], whole[:0], torch._neg_view(whole)]
    inputs += [whole[:, :1], whole[:, ::2], whole.transpose(0, 1), whole[:1, :1].expand(2, 3, 32)]

    def agree():
        with torch.no_grad():
            return all(torch.equal(layer(x), other(x)) for x in (*inputs, inputs[0]))

    assert agree()
    other.weight.data, other.bias.data = -other.weight.data, other.bias.data + 1
    layer.weight_data.data = converted(other).weight_data  # in place, as offloading does it
    layer.bias = nn.Parameter(other.bias.data.clone())
    assert agree()
    other.weight.data *= 2
    layer.weight_scales = converted(other).weight_scales
    assert agree()
    assert layer(inputs[0]).requires_grad  # for the bias, at sizes that are known without a gradient


def test_layers_that_are_alike_keep_their_own_weights(dense, x):
    other = copy.deepcopy(dense)
    other.weight.data.neg_()
    pairs = [(converted(each), each) for each in (dense, other)]
    with torch.no_grad():
        assert all(torch.equal(layer(x), wanted(x)) for layer, wanted in pairs * 3)
