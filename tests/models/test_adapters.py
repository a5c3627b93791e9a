"""PEFT's files. tests/heavy/test_peft.py holds them against PEFT itself."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import dimtensor as dt
from dimtensor import models, nn
from tests.models import tiny
from tests.models.test_hub import hub as hub

IDS = dt.asarray([[3, 1, 4, 1, 5]])
QUERIES = "base_model.model.model.layers.0.self_attn.q_proj"


@pytest.fixture
def saved(tmp_path):
    """Gives a fresh base, and the logits that go with the adapter in `tmp_path / "adapter"`."""
    base = tiny.write(tmp_path / "base", "llama")
    model = models.from_pretrained(base)
    lora = nn.LoRA(model, rank=2, alpha=3, whole="head")
    dt.random.seed(0)
    for x in lora.parameters():
        x += 0.1 * dt.random.normal(size=x.shape)
    models.save_adapter(lora, tmp_path / "adapter")
    return lambda **options: models.from_pretrained(base, **options), model(IDS)


def test_from_the_hub_where_it_has_no_config(saved, hub):
    fresh, expected = saved
    for _ in range(2):  # the second time from the cache
        lora = models.load_adapter(model := fresh(), "tests/adapter")
        np.testing.assert_allclose(model(IDS), expected, atol=1e-5)
    assert hub.downloads == ["adapter_config.json", "adapter_model.safetensors"]
    assert len(lora.parameters()) == len(model.parameters(trainable=True)) == 4 * tiny.LAYERS + 1


def test_a_narrow_base_rounds_nothing_that_was_trained(saved, tmp_path):
    lora = models.load_adapter(saved[0](dtype=dt.float16), tmp_path / "adapter")
    assert {x.dtype for x in lora.parameters()} == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"use_dora": True, "novelty": 1}, {}, "use_dora = True is not supported\n.*novelty = 1"),
        ({"r": 3}, {}, r"q_proj.lora_A.weight is \(2, 24\) of float32, not \(3, 24\)"),
        ({"lora_alpha": "16"}, {}, "lora_alpha of .* cannot be '16'"),
        ({"alpha_pattern": {"(": 1}}, {}, "adapter_config.json of"),
        ({"modules_to_save": 3}, {}, "modules_to_save = 3"),
        ({}, {f"{QUERIES}.lora_B.weight": None}, "missing: .*q_proj.lora_B.weight"),
        ({}, {"base_model.model.lm_head.weight": None}, "missing: lm_head.weight"),
        ({}, {"base_model.model.lm_head.weight": (40, 24)}, r"lm_head.weight is \(40, 24\)"),
        ({}, {"base_model.model.score.weight": (2, 24)}, "unexpected: score.weight"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(saved, tmp_path, settings, tensors, message):
    config, weights = sorted((tmp_path / "adapter").iterdir())
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    arrays = load_file(weights) | {k: v and np.ones(v, np.float32) for k, v in tensors.items()}
    save_file({key: x for key, x in arrays.items() if x is not None}, weights)
    model = saved[0]()
    before = model(IDS)
    with pytest.raises(nn.CheckpointError, match=message):
        models.load_adapter(model, tmp_path / "adapter")
    assert not model.parameters(trainable=False)
    np.testing.assert_allclose(model(IDS), before, atol=1e-6)


def test_a_models_folder_is_not_written_into(saved, tmp_path):
    with pytest.raises(FileExistsError, match="holds a model"):
        models.save_adapter(nn.LoRA(saved[0]()), tmp_path / "base")


def test_attention_in_a_model_of_ones_own_needs_names(tmp_path):
    def build():
        dt.random.seed(0)
        return nn.Sequential(nn.MultiheadAttention(8, 4, num_kv_heads=1))

    lora, x = nn.LoRA(model := build(), "in_proj"), dt.random.randn(1, 3, 8)
    lora.parameters()[1][...] = dt.random.randn(12, 8)
    with pytest.raises(ValueError, match="rename="):
        models.save_adapter(lora, tmp_path)
    keys = nn.KeyMap({("q.*", "k.*", "v.*"): "0.in_proj_*"})
    models.save_adapter(lora, tmp_path, rename=keys)
    models.load_adapter(again := build(), tmp_path, rename=keys)
    np.testing.assert_allclose(again(x), model(x), atol=1e-5)
