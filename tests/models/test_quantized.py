"""Pretrained models that are quantized as they load, and folders that keep them so."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

import dimtensor as dt
from dimtensor import models, nn
from dimtensor.kernels._runtime import runtime
from tests.models import tiny
from tests.models.test_save_pretrained import TOKENIZER, has, put
from tests.nn.quantized import bits_of, is_small, values_of

KINDS = ["gpt2", "bert", "llama"]
IDS = dt.asarray([[5, 1, 30, 7, 2]])


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("kind", KINDS)
def test_loading_gives_what_quantizing_would_on_either_path(tmp_path, monkeypatch, kind, bits):
    loaded = models.from_pretrained(tiny.write(tmp_path, kind), bits=bits)
    assert is_small(loaded) and bits in bits_of(loaded).values()
    expected = values_of(loaded), bits_of(loaded)
    monkeypatch.setattr(runtime, "native", None)
    later = nn.quantize(type(loaded).from_pretrained(tmp_path), bits=bits)
    assert (values_of(later), bits_of(later)) == expected


@pytest.mark.parametrize(("stored", "dtype"), [(ml_dtypes.bfloat16, None), ("f4", dt.float16)])
def test_a_dtype_comes_first(tmp_path, stored, dtype):
    tiny.write(tmp_path, "gpt2", {k: x.astype(stored) for k, x in tiny.weights("gpt2").items()})
    later = nn.quantize(models.from_pretrained(tmp_path, dtype=dtype), bits=4)
    assert values_of(models.from_pretrained(tmp_path, dtype=dtype, bits=4)) == values_of(later)


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="from_pretrained: bits must be 8 or 4, not 16"):
        models.from_pretrained(tiny.write(tmp_path, "llama"), bits=16)
    with pytest.raises(TypeError, match="float64 cannot be quantized"):
        models.from_pretrained(tmp_path, dtype=dt.float64, bits=8)
    with pytest.raises(ValueError, match="no weight is quantized"):
        models.from_pretrained(tmp_path).save_pretrained(tmp_path, quantized=True)


def test_which_matrices_keep_8_bits(tmp_path):
    def wide(model):
        return {name for name, bits in bits_of(model).items() if bits == 8}

    llama, gpt2 = (models.from_pretrained(tiny.write(tmp_path / k, k), bits=4) for k in KINDS[::-2])
    assert wide(llama) == {"head.weight"} and bits_of(llama)["tokens.weight"] == 4
    assert wide(gpt2) == {"tokens.weight", "positions.weight"}
    folder = tiny.write(tmp_path / "bert", "bert")
    new = models.SequenceClassifier.from_pretrained(folder, labels=["a", "b"], bits=4)
    assert all(name.startswith("encoder.") for name in bits_of(new))  # the head is yet to train
    assert {"head.weight", "pooler.weight"} < wide(nn.quantize(new, bits=4))
    new.save_pretrained(tmp_path / "classifier", quantized=True)
    assert values_of(models.from_pretrained(tmp_path / "classifier")) == values_of(new)


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_at_its_own_size_and_one_for_transformers(tmp_path, kind):
    source, out = put(tiny.write(tmp_path / "source", kind), TOKENIZER), tmp_path / "out"
    model = models.from_pretrained(source, bits=4)
    model.save_pretrained(out)
    assert is_small(model)
    floats = load_file(out / "model.safetensors")
    assert {x.dtype for x in floats.values()} == {np.dtype(np.float32)}
    theirs = {key.removeprefix("transformer."): x for key, x in floats.items()}
    expected = tiny.expected(kind, IDS[0].tolist(), theirs)
    assert abs(np.asarray(model(IDS)[0]) - expected).max() < 0.1 * expected.std()
    for name, x in models.from_pretrained(out, bits=4).state_dict().items():
        np.testing.assert_array_equal(x, model.state_dict()[name])

    model.save_pretrained(out, quantized=True)
    assert [path.name for path in out.glob("*.safetensors")] == ["model.dimtensor.safetensors"]
    back = models.from_pretrained(out)
    assert is_small(back) and has(out, TOKENIZER)
    assert (values_of(back), bits_of(back)) == (values_of(model), bits_of(model))
    assert bits_of(models.from_pretrained(out, bits=8)) == bits_of(model)
    assert not bits_of(models.from_pretrained(out, dtype=dt.float32))

    back.save_pretrained(out)
    assert [path.name for path in out.glob("*.safetensors")] == ["model.safetensors"]
    np.testing.assert_equal(load_file(out / "model.safetensors"), floats)


@pytest.mark.skipif(runtime.native is None, reason="NumPy rounds too slowly for so large a table")
def test_not_even_the_largest_matrix_is_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(nn.quantization, "_BLOCK_WEIGHTS", 1 << 16)
    table = np.ones((400_000, tiny.WIDTH), np.float32)
    tensors = tiny.weights("llama") | {"model.embed_tokens.weight": table, "lm_head.weight": table}
    tiny.write(tmp_path, "llama", tensors, vocab_size=len(table), tie_word_embeddings=True)
    tracemalloc.start()
    try:
        model = models.from_pretrained(tmp_path, bits=4)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert is_small(model) and peak < 0.6 * table.nbytes


def test_a_new_head_on_a_quantized_classifier_keeps_its_pooler(tmp_path):
    load = models.SequenceClassifier.from_pretrained
    model = load(tiny.write(tmp_path, "bert"), labels=["a", "b"], bits=4)
    model.pooler.weight[...] = dt.random.normal(size=model.pooler.weight.shape)
    model.save_pretrained(tmp_path, quantized=True)
    assert values_of(load(tmp_path, labels=["x", "y", "z"]).pooler) == values_of(model.pooler)


def test_weights_of_the_other_kind_are_never_taken_for_the_new_ones(tmp_path):
    model = models.from_pretrained(tiny.write(tmp_path, "gpt2"), bits=8)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(FileExistsError, match=r"pytorch_model\.bin"):
        model.save_pretrained(tmp_path, quantized=True)
    model.save_pretrained(out := tmp_path / "out", quantized=True)
    (tmp_path / "model.safetensors").rename(out / "model.safetensors")
    for load in models.from_pretrained, lambda folder: nn.load(model, folder):
        with pytest.raises(nn.CheckpointError, match="holds both"):
            load(out)
    model.save_pretrained(out)
    assert not bits_of(models.from_pretrained(out))


@pytest.mark.skipif(runtime.native is None, reason="only the kernels round a layer's input")
@pytest.mark.parametrize("kind", [models.GPT2, models.Llama])
def test_a_prompt_has_the_same_logits_in_a_batch_as_alone(kind):
    config = models.GPT2Config if kind is models.GPT2 else models.LlamaConfig
    sizes = {"hidden_size": 128, "intermediate_size": 160, "max_position_embeddings": 64}
    model = kind(config(vocab_size=50, num_hidden_layers=2, num_attention_heads=4, **sizes))
    nn.quantize(model.eval(), bits=4)

    def logits(ids, mask=None):
        cache = model.new_cache()
        first = model.next_logits(ids, key_mask=mask, cache=cache)
        return np.stack([first, model.next_logits(ids[:, -1:], cache=cache)], axis=1)

    ids, lengths = dt.random.randint(0, 50, (4, 40)), [40, 1, 6, 23]
    together = logits(ids, dt.arange(40) >= 40 - dt.asarray(lengths)[:, None])
    for i, length in enumerate(lengths):
        np.testing.assert_array_equal(together[i], logits(ids[i : i + 1, -length:])[0])
