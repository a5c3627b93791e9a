import dataclasses
import json
import re

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import GPT2, Bert, BertConfig, GPT2Config, Llama, LlamaConfig, RopeScaling
from tests.models import tiny

MODELS = {"gpt2": GPT2, "bert": Bert, "llama": Llama}
IDS = [5, 36, 0, 11, 11, 2, 19]

each_kind = pytest.mark.parametrize("kind", MODELS)


def load(folder, kind, tensors=None, **settings):
    return MODELS[kind].from_pretrained(tiny.write(folder, kind, tensors, **settings))


def assert_computes(model, kind, tensors=None):
    result = model(dt.asarray([IDS]))
    assert result.dtype == dt.float32
    np.testing.assert_allclose(np.asarray(result)[0], tiny.expected(kind, IDS, tensors), atol=1e-4)


@each_kind
def test_a_pretrained_model_is_in_eval_mode_with_dyn_sizes(tmp_path, kind):
    model = load(tmp_path, kind)
    assert_computes(model, kind)
    assert not any(module.training for module in model.modules())
    assert model.config.hidden_size == tiny.WIDTH
    assert model(dt.asarray([IDS])).dims[-1].is_dyn


@pytest.mark.parametrize(
    ("kind", "respell"),
    [
        ("gpt2", lambda key: f"transformer.{key}"),
        ("bert", lambda key: "bert." + key.replace("Norm.weight", "Norm.gamma")),
        ("bert", lambda key: key.replace("Norm.bias", "Norm.beta")),
        ("llama", lambda key: key.removeprefix("model.")),
        ("gpt2", lambda key: f"module.transformer.{key}"),
        ("llama", lambda key: f"_orig_mod.module.{key}"),
        ("llama", lambda key: key.replace(".mlp.", "._orig_mod.mlp.")),
        ("gpt2", lambda key: key.replace(".weight", "._orig_mod.weight")),
    ],
)
def test_other_spellings_of_the_keys(tmp_path, kind, respell):
    tensors = {respell(key): value for key, value in tiny.weights(kind).items()}
    assert_computes(load(tmp_path, kind, tensors), kind)


@each_kind
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_16_bit_matrices_keep_their_size_unless_widened(tmp_path, kind, dtype):
    narrow = {key: value.astype(dtype) for key, value in tiny.weights(kind).items()}
    exact = {key: value.astype(np.float32) for key, value in narrow.items()}
    model = load(tmp_path, kind, narrow)
    assert_computes(model, kind, exact)
    assert all(p.dtype == (dtype if p.ndim == 2 else np.float32) for p in model.parameters())
    wide = MODELS[kind].from_pretrained(tmp_path, dtype=dt.float32)
    assert_computes(wide, kind, exact)
    assert all(p.dtype == dt.float32 for p in wide.parameters())


def test_dtype_can_narrow_the_matrices(tmp_path):
    model = GPT2.from_pretrained(tiny.write(tmp_path, "gpt2"), dtype=dt.float16)
    rounded = {k: v.astype("f2" if v.ndim == 2 else "f4") for k, v in tiny.weights("gpt2").items()}
    assert_computes(model, "gpt2", rounded)
    with pytest.raises(TypeError, match="dtype must be"):
        GPT2.from_pretrained(tmp_path, dtype=dt.int8)


@each_kind
def test_a_model_that_was_saved_here_loads_again(tmp_path, kind):
    nn.save(load(tmp_path, kind), tmp_path / "model.safetensors")
    assert_computes(MODELS[kind].from_pretrained(tmp_path), kind)


def test_a_tied_head_is_the_embedding(tmp_path):
    tensors = tiny.weights("llama")
    with pytest.raises(nn.CheckpointError, match=r"tied: .* differ"):
        load(tmp_path, "llama", tensors, tie_word_embeddings=True)
    del tensors["lm_head.weight"]
    with pytest.raises(nn.CheckpointError, match=r"missing: head\.weight"):
        load(tmp_path, "llama", tensors)
    model = load(tmp_path, "llama", tensors, tie_word_embeddings=True)
    assert model.head.weight is model.tokens.weight
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    assert_computes(model, "llama", tensors)


def test_biases_in_llamas_mlp(tmp_path):
    tensors = tiny.weights("llama")
    for key in [key for key in tensors if ".mlp." in key]:
        tensors[key.replace("weight", "bias")] = tensors[key][:, 0].copy()
    assert_computes(load(tmp_path, "llama", tensors, mlp_bias=True), "llama", tensors)


def test_both_spellings_of_rope_settings(tmp_path):
    scaling = {"factor": 8.0, "low_freq_factor": 2.0, "high_freq_factor": 3.0}
    scaling["original_max_position_embeddings"] = 16
    old = load(tmp_path, "llama", rope_theta=7.0, rope_scaling=scaling | {"type": "llama3"})
    new = scaling | {"rope_type": "llama3", "rope_theta": 7.0}
    assert load(tmp_path, "llama", rope_theta=None, rope_parameters=new).config == old.config
    assert (old.config.rope_theta, old.config.rope_scaling) == (7.0, RopeScaling(**scaling))


def test_end_tokens_come_from_the_generation_config_first(tmp_path):
    assert load(tmp_path, "llama", eos_token_id=2).config.eos_token_id == 2
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 9]}))
    assert Llama.from_pretrained(tmp_path).config.eos_token_id == (2, 9)


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx = "),
        ("gpt2", {"activation_function": "mish"}, 'activation_function = "mish" is not impl'),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", {"n_head": 7}, "hidden_size, 24, must be a multiple of num_attention_heads, 7"),
        ("gpt2", {"n_head": 0}, "num_attention_heads must be a positive int"),
        ("gpt2", {"n_embd": "24"}, "hidden_size must be a positive int, not '24'"),
        ("gpt2", {"vocab_size": None}, "does not give vocab_size"),
        ("gpt2", {"model_type": "bert"}, "a 'bert' model, not 'gpt2'; use Bert"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("gpt2", {"n_positions": 10**30}, "gives sizes that cannot be built"),
        ("bert", {"is_causal": True}, "is_causal = true needs is_decoder"),
        ("llama", {"is_causal": "false"}, "is_causal must be true or false"),
        ("gpt2", {"sliding_window": 8}, "sliding_window = 8"),
        ("llama", {"attention_chunk_size": 8}, "attention_chunk_size = 8"),
        ("llama", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("llama", {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}, "per_layer_config"),
        ("llama", {"transformers_weights": "../model.safetensors"}, "in the model's folder"),
        ("llama", {"transformers_weights": "adapter_model.bin"}, "is no safetensors file"),
        ("llama", {"transformers_weights": "b.safetensors"}, "b.safetensors, which is missing"),
        ("gpt2", {"configuration_files": ["config.4.0.json"]}, "4.0.json, which is missing"),
        ("bert", {"model_type": "mpnet"}, "a 'mpnet' model; dimtensor.models has gpt2, "),
        ("bert", {"model_type": "roberta", "pad_token_id": None}, "positions from pad_token_id"),
        ("bert", {"model_type": "distilbert", "activation": "relu"}, 'activation = "relu"'),
        ("llama", {"model_type": "mistral", "is_causal": False}, "sliding_window without is_c"),
        ("llama", {"model_type": "mistral", "sliding_window": 0}, "sliding_window must be a pos"),
        ("llama", {"model_type": "mistral", "layer_types": ["moe"] * 2}, "layer_types must be"),
        ("llama", {"model_type": "qwen2", "layer_types": ["sliding_attention"] * 2}, "layer_types"),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 2}}, 'rope_type = "yarn"'),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 2}}, "low_freq_factor"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"head_dim": 7}, "head_dim"),
        ("llama", {"tie_word_embeddings": "false"}, "must be true or false"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_hidden_layers": 10**9}, "1000000000 layers"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_in_one_line(tmp_path, kind, settings, cause):
    with pytest.raises(nn.CheckpointError, match=re.escape(cause)) as refusal:
        load(tmp_path, kind, **settings)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("kind", "settings", "causal"),
    [
        ("gpt2", {"is_causal": False}, False),
        ("llama", {"is_causal": False}, False),
        ("llama", {"is_causal": True, "sliding_window": tiny.CONTEXT}, True),
        ("bert", {"is_decoder": True}, True),
        ("bert", {"is_decoder": True, "is_causal": False}, False),
    ],
)
def test_which_tokens_a_token_sees(tmp_path, kind, settings, causal):
    result = load(tmp_path, kind, **settings)(dt.asarray([IDS]))[0]
    wanted = getattr(tiny, kind)(tiny.weights(kind), IDS, causal=causal)
    np.testing.assert_allclose(np.asarray(result), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "still"),
    [
        ("bert", {}, {0}),
        ("bert", {"pad_token_id": None}, set()),
        ("llama", {}, set()),
        ("llama", {"pad_token_id": 11}, {11}),
        ("llama", {"pad_token_id": -1}, {36}),
        ("llama", {"pad_token_id": 32000}, set()),
    ],
)
def test_the_pad_tokens_embedding_gets_no_gradient(tmp_path, kind, settings, still):
    model = load(tmp_path, kind, **settings)
    assert_computes(model, kind)
    with dt.Tape() as tape:
        loss = (model(dt.asarray([IDS])) ** 2).sum()
    rows = np.asarray(tape.gradients(loss)[model.tokens.weight]).any(axis=1)
    assert set(np.flatnonzero(rows)) == set(IDS) - still
    fresh = np.asarray(MODELS[kind](model.config).tokens.weight)
    assert set(np.flatnonzero(~fresh.any(axis=1))) == still


def test_a_config_may_name_the_weights_and_another_config(tmp_path):
    other = {key: -value for key, value in tiny.weights("gpt2").items()}
    save_file(other, tmp_path / "tuned.safetensors")
    named = tiny.CONFIGS["gpt2"] | {"transformers_weights": "tuned.safetensors"}
    assert_computes(load(tmp_path, "gpt2", **named), "gpt2", other)
    (tmp_path / "config.4.2.0.json").write_text(json.dumps(named))
    versions = ["config.4.2.0.json", "config.4.0.0.json", "config.9.0.0.json"]
    assert_computes(load(tmp_path, "gpt2", configuration_files=versions), "gpt2", other)


def test_a_float64_model_stays_so(tmp_path):
    tensors = {key: value.astype(float) / 3 for key, value in tiny.weights("gpt2").items()}
    model = load(tmp_path, "gpt2", tensors, dtype="float64")
    assert model.tokens.weight.tolist() == tensors["wte.weight"].tolist()
    assert GPT2.from_pretrained(tmp_path, dtype=dt.float32).tokens.weight.dtype == dt.float32


@pytest.mark.parametrize(
    "config",
    [
        GPT2Config(**tiny.SIZES, gelu_approximation="none", layer_norm_eps=0.1, is_causal=False),
        BertConfig(**tiny.SIZES, gelu_approximation="tanh", hidden_dropout=0.3),
        LlamaConfig(**tiny.SIZES, rope_scaling=RopeScaling(factor=2.0), pad_token_id=3),
        LlamaConfig(
            **tiny.SIZES, rope_scaling=RopeScaling(factor=2.0, original_max_position_embeddings=8)
        ),
    ],
)
def test_a_config_that_was_written_from_its_own_fields(tmp_path, config):
    cls = MODELS[type(config).__name__.removesuffix("Config").lower()]
    nn.save(cls(config), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(dataclasses.asdict(config)))
    assert cls.from_pretrained(tmp_path).config == config


def test_what_only_other_code_could_apply_is_refused_unless_left_out(tmp_path):
    ids = dt.asarray([[1, 2, 3]])
    expected = load(tmp_path, "llama", auto_map={"AutoTokenizer": "words.Other"})(ids).tolist()
    with pytest.raises(nn.CheckpointError, match=r"code of its own .* plain=True"):
        load(tmp_path, "llama", auto_map={"AutoModel": "modeling.Other"})
    (tmp_path / "adapter_config.json").write_text("{}")
    assert Llama.from_pretrained(tmp_path, plain=True)(ids).tolist() == expected
    with pytest.raises(nn.CheckpointError, match=r"has a PEFT adapter.* plain=True"):
        load(tmp_path, "llama")
    (tmp_path / "config.json").unlink()
    with pytest.raises(nn.CheckpointError, match="is a PEFT adapter"):
        Llama.from_pretrained(tmp_path)


def test_weights_that_disagree_with_the_config(tmp_path):
    with pytest.raises(nn.CheckpointError, match=r"wte.weight is \(37, 24\), but tokens.* \(99"):
        load(tmp_path, "gpt2", vocab_size=99)
    with pytest.raises(nn.CheckpointError, match=r"unexpected: h\.1\."):
        load(tmp_path, "gpt2", n_layer=1)


def test_a_folder_that_is_not_a_model(tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no folder"):
        GPT2.from_pretrained(tmp_path / "absent")
    with pytest.raises(nn.CheckpointError, match=r"has no config\.json"):
        GPT2.from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(nn.CheckpointError, match="not valid JSON"):
        GPT2.from_pretrained(tmp_path)
    with pytest.raises(NotADirectoryError, match="name the folder"):
        GPT2.from_pretrained(tmp_path / "config.json")
