"""The models against the transformers library, on real weights and on unusual configs."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import GPT2, Bert, Llama

TEXTS = ["The quick brown fox jumps over the lazy dog, and then", "Paris is", "1, 2, 3, 4,"]


def assert_close(ours, theirs, tolerance=1e-3):
    np.testing.assert_allclose(np.asarray(ours), theirs.detach().numpy(), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    ("cls", "name"),
    [
        (GPT2, "distilbert/distilgpt2"),
        (GPT2, "openai-community/gpt2"),
        (Llama, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_decoders(cls, name):
    try:
        ours = cls.from_pretrained(name)
    except (FileNotFoundError, ConnectionError) as error:
        if cls is Llama:  # test_model_configs.py covers the same code with tiny models
            pytest.skip(f"the hub does not serve {name}: {error}")
        raise
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompts = transformers.AutoTokenizer.from_pretrained(name)(TEXTS)["input_ids"]
    ids = [[token for prompt in prompts for token in prompt]]
    assert_close(ours(dt.asarray(ids)), theirs(torch.tensor(ids)).logits)
    # Over a long text, float32 rounding alone moves transformers' own logits by 2e-3.
    long = [prompts[0] * 16]
    assert_close(ours(dt.asarray(long)), theirs(torch.tensor(long)).logits, 1e-2)
    alone = [theirs.generate(torch.tensor([p]), max_new_tokens=16) for p in prompts]
    assert ours.generate(prompts, max_new_tokens=16) == [row[0].tolist() for row in alone]


@pytest.mark.parametrize(
    "name", ["sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"]
)
def test_encoders_on_a_padded_batch_of_pairs(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(TEXTS, TEXTS[1:] + TEXTS[:1], padding=True, return_tensors="pt")
    ids, mask, types = (
        dt.asarray(batch[key].numpy()) for key in ("input_ids", "attention_mask", "token_type_ids")
    )
    states = Bert.from_pretrained(name)(ids, key_mask=mask != 0, token_type_ids=types)
    assert_close(states, transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state)


def test_pytorch_and_dimtensor_read_each_others_tied_weights(tmp_path):
    ours = nn.Sequential(nn.Embedding(7, 3), nn.LayerNorm(3), nn.Linear(3, 7))
    theirs = torch.nn.Sequential(
        torch.nn.Embedding(7, 3), torch.nn.LayerNorm(3), torch.nn.Linear(3, 7)
    )
    for model in (ours, theirs):
        model[2].weight = model[0].weight
    path, ids = tmp_path / "model.safetensors", [1, 6]
    nn.save(ours, path)
    safetensors.torch.load_model(theirs, path)
    assert_close(ours(dt.asarray(ids)), theirs(torch.tensor(ids)), 1e-5)
    torch.nn.init.normal_(theirs[0].weight)
    safetensors.torch.save_model(theirs, path)
    nn.load(ours, path)
    assert_close(ours(dt.asarray(ids)), theirs(torch.tensor(ids)), 1e-5)


PEAK = """
import pathlib, re, dimtensor as dt
model = dt.models.GPT2.from_pretrained("openai-community/gpt2")
model.generate([list(range(512))], max_new_tokens=16)
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(int(peak) * 1024 / sum(4 * p.size for p in model.parameters()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory_of_gpt2():
    assert float(subprocess.check_output([sys.executable, "-c", PEAK], text=True)) < 1.3
