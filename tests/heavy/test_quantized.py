"""Real models at 8 and 4 bits."""

from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers

import dimtensor as dt
from dimtensor import models, nn, text
from tests.nn.quantized import bits_of


def divergence(exact, logits):
    p, q = (np.asarray(nn.log_softmax(x[0], axis=-1)) for x in (exact, logits))
    return (np.exp(p) * (p - q)).sum(axis=-1).mean()


def ids_for(name):
    words = " ".join(topics["execmodel"].split())[:2000]
    return dt.asarray([transformers.AutoTokenizer.from_pretrained(name)(words).input_ids[:128]])


def test_4_bits_are_closer_than_the_rounding_of_q4_0():
    name = "HuggingFaceTB/SmolLM2-135M"
    model, ids = models.from_pretrained(name, dtype=dt.float32), ids_for(name)
    exact = model(ids)
    for x in (x for block in model.blocks for x in block.parameters() if x.ndim == 2):
        groups = np.asarray(x).reshape(-1, 32)
        steps = np.take_along_axis(groups, abs(groups).argmax(axis=1)[:, None], axis=1) / -8
        groups[...] = np.clip(np.rint(groups / steps), -8, 7) * steps.astype(np.float16)
    ours = divergence(exact, models.from_pretrained(name, bits=4)(ids))
    assert ours < 0.85 * divergence(exact, model(ids))


def test_8_bits_spare_the_head_of_gpt2():
    ids = ids_for(name := "openai-community/gpt2")
    exact = (model := models.from_pretrained(name))(ids)
    assert divergence(exact, nn.quantize(model)(ids)) < 0.003  # 0.01 if all inputs count alike


def test_transformers_loads_the_floats_and_refuses_the_levels(tmp_path):
    embed = text.Embedder.from_pretrained("sentence-transformers/all-MiniLM-L6-v2", bits=4)
    embed.model.save_pretrained(tmp_path)
    weight = transformers.AutoModel.from_pretrained(tmp_path).encoder.layer[0].output.dense.weight
    ours = embed.model.to_device("torch").blocks[0].mlp.down_proj.weight
    assert torch.equal(weight, ours.unwrap())
    embed.model.save_pretrained(tmp_path, quantized=True)
    with pytest.raises(OSError, match=r"model\.safetensors"):
        transformers.AutoModel.from_pretrained(tmp_path)
    back = text.Embedder.from_pretrained(tmp_path)
    assert bits_of(back.model) == bits_of(embed.model.to_device("cpu"))
    np.testing.assert_array_equal(back(["A cat sat."]), embed(["A cat sat."]))
