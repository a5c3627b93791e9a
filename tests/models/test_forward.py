import copy
import pickle

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import GPT2, Bert, BertConfig, GPT2Config, Llama, LlamaConfig
from tests.models import tiny


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


IDS = np.array([[5, 36, 0, 11, 11, 2, 19], [7, 7, 1, 30, 4, 8, 3]])


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, atol=1e-4)


def expected(model, ids):
    return tiny.expected(type(model).__name__.lower(), ids)


def test_names_reach_the_logits(decoder):
    ids = dt.asarray(IDS).realize(dt.IntTensor[Batch, Seq])
    assert [dim.name for dim in decoder(ids).dims] == ["Batch", "Seq", None]
    assert [dim.name for dim in decoder(ids, key_mask=ids > 0).dims] == ["Batch", "Seq", None]
    assert decoder.generate(ids, max_new_tokens=2).dims[0].name == "Batch"
    assert_close(decoder.next_logits(ids), [expected(decoder, row)[-1] for row in IDS])


@pytest.mark.parametrize("hidden", [[], [0, 1], [5, 6], [0, 3], [4]])
def test_padding_anywhere_changes_nothing_with_or_without_a_cache(decoder, hidden):
    mask = np.ones(IDS.shape, bool)
    mask[1, hidden] = False
    cache, pieces = decoder.new_cache(), []
    for part in np.s_[:3, 3:4, 4:]:
        key_mask = None if mask[:, part].all() else dt.asarray(mask[:, part])
        pieces.append(decoder(dt.asarray(IDS[:, part]), key_mask=key_mask, cache=cache))
    assert cache.length == 7
    for logits in (dt.concat(pieces, axis=1), decoder(dt.asarray(IDS), key_mask=dt.asarray(mask))):
        for row, real in enumerate(mask):
            assert_close(np.asarray(logits)[row, real], expected(decoder, IDS[row, real]))


def test_next_logits_are_those_of_the_last_token_that_is_not_padding(decoder):
    mask = np.array([[0, 1, 1, 1, 0, 0, 0], [0, 0, 1, 0, 1, 1, 1]], bool)
    ids = dt.asarray(IDS).realize(dt.IntTensor[Batch, Seq])
    logits = decoder.next_logits(ids, key_mask=dt.asarray(mask))
    assert logits.dims[0].name == "Batch"
    assert_close(logits, [expected(decoder, IDS[row, real])[-1] for row, real in enumerate(mask)])


def test_a_refused_call_leaves_the_cache_as_it_was(decoder):
    cache = decoder.new_cache()
    decoder(dt.asarray(IDS[:1, :6]), cache=cache)
    with pytest.raises(dt.ShapeError, match="cache holds a batch of 1"):
        decoder(dt.asarray(IDS[:, 6:]), cache=cache)
    with pytest.raises(IndexError, match="99"):
        decoder(dt.asarray([[99]]), key_mask=dt.asarray([[False]]), cache=cache)
    with pytest.raises(dt.ShapeError, match="33 tokens are past the context length of 32"):
        decoder(dt.zeros((1, 27), dtype=dt.int64), cache=cache)
    logits = decoder.next_logits(dt.asarray(IDS[:1, 6:]), cache=cache)
    assert_close(logits[0], expected(decoder, IDS[0])[-1])


@pytest.mark.parametrize("start", [0, 1, 3])
def test_bert_on_a_batch_of_pairs_that_is_padded_on_either_side(tmp_path, start):
    model = Bert.from_pretrained(tiny.write(tmp_path, "bert"))
    mask, types = np.arange(7) < [[7], [4]], (np.arange(7) >= [[3], [2]]).astype(int)
    mask[1] = np.roll(mask[1], start)
    states = model(dt.asarray(IDS), key_mask=dt.asarray(mask), token_type_ids=dt.asarray(types))
    for row, real in enumerate(mask):
        wanted = tiny.bert(tiny.weights("bert"), IDS[row, real], types[row, real])
        assert_close(np.asarray(states)[row, real], wanted)


@pytest.fixture(params=[(GPT2, GPT2Config), (Bert, BertConfig), (Llama, LlamaConfig)])
def fresh(request):
    dt.random.seed(0)
    model, config = request.param
    return model(config(**tiny.SIZES))


@pytest.mark.parametrize(
    ("ids", "key_mask", "error", "cause"),
    [
        ([1, 2], None, dt.ShapeError, r"must be \(batch, tokens\), not \(2,\); add a batch axis"),
        ([[1.0]], None, TypeError, "ids must hold integers, not float32"),
        (np.zeros((1, 0), int), None, dt.ShapeError, "is empty"),
        ([[0] * 33], None, dt.ShapeError, "33 tokens are past the context length of 32"),
        ([[37]], None, IndexError, "37"),
        ([[-1]], None, IndexError, "-1"),
        ([[1, 2]], [[1, 0]], TypeError, "key_mask must hold bools"),
        ([[1, 2], [3, 4]], [[True, False]], dt.ShapeError, "must have the shape of ids"),
    ],
)
def test_wrong_input(fresh, ids, key_mask, error, cause):
    with pytest.raises(error, match=cause):
        fresh(dt.asarray(ids), key_mask=key_mask and dt.asarray(key_mask))


def test_a_model_built_from_a_config_learns(fresh):
    ids = dt.asarray(IDS)
    targets = (ids + 1) % tiny.WIDTH
    optimizer, losses = dt.optim.AdamW(fresh.parameters(), lr=2e-2), []
    for _ in range(25):
        with dt.Tape() as tape:
            loss = nn.cross_entropy(fresh(ids), targets)
        grads = tape.gradients(loss)
        optimizer.step(grads)
        losses.append(float(loss))
    assert all(np.asarray(grads[p]).any() for p in fresh.parameters())
    assert losses[0] < 4.5  # near the loss of a uniform guess
    assert losses[-1] < losses[0] / 5


def test_a_model_survives_pickling_and_generates_under_a_tape(decoder):
    tokens = decoder.generate([[1, 2]], max_new_tokens=4)
    assert pickle.loads(pickle.dumps(decoder)).generate([[1, 2]], max_new_tokens=4) == tokens
    with dt.Tape():
        assert decoder.generate([[1, 2]], max_new_tokens=4) == tokens


def test_a_copy_of_a_cache_goes_its_own_way(decoder):
    cache = decoder.new_cache()
    decoder(dt.asarray(IDS[:1, :5]), cache=cache)
    for fork in (copy.copy(cache), copy.deepcopy(cache)):
        decoder(dt.asarray([[9]]), cache=fork)
    logits = decoder.next_logits(dt.asarray(IDS[:1, 5:]), cache=cache)
    assert_close(logits[0], expected(decoder, IDS[0])[-1])


def test_float64(decoder, tmp_path):
    logits = type(decoder).from_pretrained(tmp_path, dtype=dt.float64)(dt.asarray(IDS))
    np.testing.assert_allclose(np.asarray(logits)[0], expected(decoder, IDS[0]), atol=1e-10)


def test_padding_takes_up_none_of_a_sliding_window():
    dt.random.seed(0)
    settings = {"sliding_window": 3, "layer_types": ("sliding_attention", "full_attention")}
    model = Llama(LlamaConfig(**tiny.SIZES, **settings, initializer_range=0.3))
    real = np.array([[1, 1, 1, 0, 0, 1, 1], [0, 1, 1, 1, 1, 1, 1]], bool)
    ids, mask, cache = dt.asarray(IDS), dt.asarray(real), model.new_cache()
    parts = [model(ids[:, :5], key_mask=mask[:, :5], cache=cache)]
    parts += [model(ids[:, i : i + 1], cache=cache) for i in (5, 6)]
    for found in (dt.concat(parts, axis=1), model(ids, key_mask=mask)):
        for row, kept, logits in zip(IDS, real, np.asarray(found), strict=True):
            assert_close(logits[kept], model(dt.asarray(row[kept])[None])[0])
    assert dt.infer_shape(model, ids, key_mask=mask).shape == found.shape
