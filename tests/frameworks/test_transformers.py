"""Converting transformers' models, each tiny and random, and saving and loading them."""

import copy
import os
import subprocess
import sys
import warnings

import pytest

import tileroller as tr

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from tileroller.pytorch import Linear, convert, load  # noqa: E402

SIZES = {"hidden_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1, "num_hidden_layers": 1}
SIZES |= {"intermediate_size": 64, "vocab_size": 64}
TOKENS = torch.arange(3, 11)[None]


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def llama(**options):
    config = transformers.LlamaConfig(**SIZES, **options)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def t5():
    """Its feed-forward layers give more than f16 holds, as those of trained ones do."""
    sizes = {"vocab_size": 64, "d_model": 32, "d_kv": 32, "d_ff": 32, "num_layers": 1, "num_heads": 1}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).eval()
    for name, parameter in model.named_parameters():
        if "DenseReluDense" in name:
            parameter *= 1000
    return model


def dense_twin(dense, converted):
    """With the values that the quantised weights hold."""
    for name, module in converted.named_modules():
        if isinstance(module, Linear):
            dense.get_submodule(name).weight.copy_(module.weight.dequantize())
    return dense


def assert_same_state(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def test_a_language_model(device, compiled):
    model, tokens = llama().to(device), TOKENS.to(device)
    dense = copy.deepcopy(model)
    assert len(convert(model)) == 8
    wanted = dense_twin(dense, model)(tokens, use_cache=False).logits
    for run in (model, compiled(model)):
        torch.testing.assert_close(run(tokens, use_cache=False).logits, wanted, rtol=0.02, atol=0.005)


@pytest.mark.parametrize("way", ["converted", "compiled", "cast afterwards", "loaded"])
def test_an_f16_t5_stays_finite(device, compiled, tmp_path, way):
    t5().save_pretrained(tmp_path / "dense")
    dense = transformers.T5ForConditionalGeneration.from_pretrained(tmp_path / "dense", dtype=torch.float16).to(device)
    model, tokens = copy.deepcopy(dense), TOKENS.to(device)
    if way == "cast afterwards":
        convert(model.float())
        for name, module in model.half().named_modules():
            if name.endswith(".wo"):
                module.float()
    else:
        convert(model)
    if way == "loaded":
        model.save_pretrained(tmp_path / "converted")
        model = load(tmp_path / "converted").to(device)
    dense_twin(dense, model)
    runs = compiled(model) if way == "compiled" else model, dense
    got, wanted = (run(tokens, decoder_input_ids=tokens, use_cache=False).logits for run in runs)
    assert wanted.isfinite().all()
    torch.testing.assert_close(got, wanted, rtol=0.02, atol=0.02)


def test_convert_is_silent_about_embeddings_and_what_it_was_told_to_skip():
    with warnings.catch_warnings(action="error"):
        convert(llama(tie_word_embeddings=True), skip=["model.layers.0.mlp"])


@pytest.mark.filterwarnings("ignore:convert leaves")
def test_mamba_is_told_what_to_skip():
    config = transformers.MambaConfig(vocab_size=64, hidden_size=32, num_hidden_layers=1, time_step_rank=32)
    model, other = (transformers.MambaForCausalLM(config).bfloat16().eval() for _ in range(2))
    convert(model, target="gfx950")
    with pytest.raises(tr.Error, match=r"skip=\['backbone\.layers\.0\.mixer\.dt_proj'"):
        model(TOKENS)
    convert(other, skip=["backbone.layers.0.mixer.dt_proj"], target="gfx950")
    assert other(TOKENS).logits.isfinite().all()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("shard", ["50GB", "4KB"])
def test_load_gives_what_save_pretrained_wrote(tmp_path, tied, shard):
    model = llama(tie_word_embeddings=tied, attention_bias=True)
    model.generation_config.max_new_tokens = 5
    convert(model.model.layers[0].mlp, "mxfp6_e2m3", target="sm_90a")
    convert(model, skip=["model.layers.0.self_attn.o_proj"], target="sm_90a")
    model.save_pretrained(tmp_path, max_shard_size=shard)
    loaded = load(tmp_path, target="sm_90a")
    assert_same_state(loaded, model)
    assert torch.equal(loaded(TOKENS).logits, model(TOKENS).logits)
    assert (loaded.generation_config.max_new_tokens, loaded.training) == (5, False)
    loaded.save_pretrained(tmp_path, max_shard_size="4KB" if shard == "50GB" else "50GB")
    assert_same_state(load(tmp_path, target="sm_90a"), model)


@pytest.mark.filterwarnings("ignore:convert leaves")
def test_a_model_whose_checkpoints_have_other_names(tmp_path):
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(**SIZES))
    convert(model)
    model.save_pretrained(tmp_path)
    assert_same_state(load(tmp_path), model)


@pytest.mark.parametrize("part", ["", "model.layers.0.mlp"])
def test_from_pretrained_never_draws_weights_at_random(tmp_path, part):
    model = llama()
    convert(model.get_submodule(part))
    copy.deepcopy(model).save_pretrained(tmp_path)
    for loader in (transformers.AutoModelForCausalLM, transformers.AutoModel, transformers.LlamaForCausalLM):
        with pytest.raises(ValueError, match=r"tileroller\.pytorch\.load\(folder\)"):
            loader.from_pretrained(tmp_path)
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.LlamaForCausalLM.from_pretrained(tmp_path, config=model.config)


def test_nor_does_it_where_tileroller_is_not_imported(tmp_path):
    convert(model := llama())
    model.save_pretrained(tmp_path)
    program = "import sys, transformers; transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])"
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, env=environment)
    assert done.returncode
    assert "tileroller.pytorch.load(folder)" in done.stderr


def test_the_file_is_still_a_state(tmp_path):
    from safetensors.torch import load_file

    convert(model := llama())
    model.save_pretrained(tmp_path)
    other, state = llama(), load_file(tmp_path / "model.safetensors")
    with pytest.raises(RuntimeError, match="size mismatch"):
        other.load_state_dict(state, strict=False)
    convert(other)
    other.load_state_dict(state)
    assert_same_state(other, model)


def test_a_dense_model_with_the_same_config_is_saved_as_ever(tmp_path):
    convert(model := llama())
    model.save_pretrained(tmp_path)
    dense = transformers.LlamaForCausalLM(model.config)
    dense.save_pretrained(tmp_path)
    assert_same_state(transformers.AutoModelForCausalLM.from_pretrained(tmp_path), dense)


def test_a_folder_that_is_not_whole_is_refused(tmp_path):
    with pytest.raises(tr.Error, match=r"has no config\.json"):
        load(tmp_path)
    convert(model := llama())
    state = {key: value for key, value in model.state_dict().items() if "lm_head" not in key}
    model.save_pretrained(tmp_path, state_dict=state)
    with pytest.raises(tr.Error, match=r"has no lm_head\.weight"):
        load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(tr.Error, match="cannot be read"):
        load(tmp_path)
