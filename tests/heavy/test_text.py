"""dimtensor.text, and generation with a user's own model, against transformers."""

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

import dimtensor as dt
from dimtensor import models
from dimtensor.text import Chat, Classifier, Embedder
from tests.models import tiny
from tests.text.tiny import byte_level

TEXTS = ["A fine film!", "", " Über  naïve café 😀\n", "dull " * 30, "東京 is <b>big</b> [1]"]


def outputs(cls, name, *texts, **options):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(*texts, padding=True, truncation=True, return_tensors="pt", **options)
    with torch.no_grad():
        return cls.from_pretrained(name)(**inputs), inputs["attention_mask"]


def test_embeddings():
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [*TEXTS, "many words " * 200]
    result, mask = outputs(transformers.AutoModel, name, texts, max_length=256)
    wanted = torch.nn.functional.normalize((result.last_hidden_state * mask[..., None]).sum(1))
    assert_allclose(Embedder.from_pretrained(name)(texts, truncate=True), wanted, atol=1e-5)


def test_reranking():
    name, queries = "cross-encoder/ms-marco-MiniLM-L6-v2", ["Is the film good?"] * len(TEXTS)
    result, _ = outputs(transformers.AutoModelForSequenceClassification, name, queries, TEXTS)
    found = Classifier.from_pretrained(name)(zip(queries, TEXTS, strict=True))
    assert_allclose(found, result.logits.sigmoid(), rtol=1e-3)


def test_a_chat():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        chat = Chat.from_pretrained(name)
    except (FileNotFoundError, ConnectionError) as reason:
        pytest.skip(str(reason))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    messages, cache = [], chat.new_cache()
    for text in ("Name a colour.", " And  one more 😀\n"):
        messages.append({"role": "user", "content": text})
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert chat.encode(messages) == ids
        row = theirs.generate(torch.tensor([ids]), max_new_tokens=8)[0, len(ids) :]
        reply = "".join(chat.stream(messages, max_new_tokens=8, cache=cache))
        assert reply == tokenizer.decode(row, skip_special_tokens=True)
        messages.append({"role": "assistant", "content": reply})


@pytest.mark.parametrize("num_beams", [1, 3])
def test_stop_strings(tmp_path, num_beams):
    torch.manual_seed(0)
    sizes = tiny.SIZES | {"vocab_size": 262, "initializer_range": 0.5, "eos_token_id": 258}
    theirs = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).eval()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=byte_level())
    theirs.generation_config.stop_strings = [*"abcdefghijklmnop", "<|to", "b>"]
    theirs.save_pretrained(tmp_path)
    options = {"max_new_tokens": 16, "num_beams": num_beams, "tokenizer": tokenizer}
    prompts = np.random.default_rng(0).integers(256, size=(8, 3)).tolist()
    wanted = [theirs.generate(torch.tensor([row]), **options)[0].tolist() for row in prompts]
    assert len(set(map(len, wanted))) > 2
    assert models.from_pretrained(tmp_path).generate(prompts, **options) == wanted


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.5},
        {"num_beams": 3, "length_penalty": 2.0, "no_repeat_ngram_size": 2, "min_length": 4},
        {"encoder_no_repeat_ngram_size": 1, "encoder_repetition_penalty": 2.0},
    ],
    ids=str,
)
def test_an_encoder_decoder(tmp_path, options):
    def step(ids, memory):
        ids, memory = (torch.tensor(np.asarray(x)) for x in (ids, memory))
        return dt.asarray(theirs(encoder_outputs=(memory,), decoder_input_ids=ids).logits.numpy())

    torch.manual_seed(0)
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5}
    config = transformers.BartConfig(vocab_size=13, **sizes, encoder_ffn_dim=8, decoder_ffn_dim=8)
    theirs = transformers.BartForConditionalGeneration(config).eval().requires_grad_(False)
    theirs.generation_config.update(**options, forced_bos_token_id=0)
    theirs.save_pretrained(tmp_path)
    sources = torch.randint(3, 13, (3, 5))
    memory = dt.asarray(theirs.get_encoder()(sources).last_hidden_state.numpy())
    given = {"defaults": models.generation_defaults(tmp_path), "source_ids": sources.tolist()}
    found = models.generate(step, [[2]] * 3, memory, max_new_tokens=9, **given)
    assert found == [theirs.generate(row[None], max_new_tokens=9)[0].tolist() for row in sources]
