"""`generate` on a model of the user's own, going on from a cache, and stop strings."""

import copy
import dataclasses
import functools
import itertools
import json

import numpy as np
import pytest

import dimtensor as dt
from dimtensor import nn
from dimtensor.models import Llama, generate, generation_defaults, stream
from tests.models import tiny

V, D = 5, 12


class Translator(nn.Module):
    def __init__(self):
        dt.random.seed(3)
        self.tokens, self.positions = nn.Embedding(V, D), nn.Embedding(16, D)
        self.decoder = nn.TransformerDecoder(nn.TransformerDecoderLayer(D, 3, 7, 0.5), 2)
        self.head = nn.Linear(D, V)
        self.read = []

    def __call__(self, ids, memory, caches=None, memory_caches=None):
        self.read.append(ids.shape[1])
        past = caches[0].length if caches else 0
        x = self.tokens(ids) + self.positions(dt.arange(ids.shape[1]) + past)
        x = self.decoder(x, memory, caches=caches, memory_caches=memory_caches, causal=True)
        return 3 * self.head(x)


def caches():
    return [nn.KVCache(), nn.KVCache()]


def memories(count):
    return dt.asarray(3 * np.random.default_rng(1).normal(size=(count, 4, D)), dtype=dt.float32)


def log_probabilities(row, memory):
    logits = Translator().eval()(dt.asarray([row]), memory[None])
    return np.asarray(dt.log_softmax(logits[0], axis=-1))


def greedy(row, memory, count):
    for _ in range(count):
        row = [*row, int(log_probabilities(row, memory)[-1].argmax())]
    return row


@pytest.mark.parametrize("prompts", [[[0], [0], [0]], [[0, 2], [1], [3, 4]]])
def test_greedy_tokens_with_and_without_caches(prompts):
    model, memory = Translator(), memories(3)
    wanted = [greedy(prompt, memory[row], 5) for row, prompt in enumerate(prompts)]
    assert len({tuple(row[-5:]) for row in wanted}) > 1
    assert generate(model, prompts, memory, max_new_tokens=5) == wanted
    model.read.clear()
    assert generate(model, prompts, memory, caches(), caches(), max_new_tokens=5) == wanted
    assert set(model.read[2:]) == {1}
    assert model.training


def test_a_wide_search_finds_the_likeliest_continuation():
    model, memory = Translator().eval(), memories(2)
    rows = np.array([[0, *rest] for rest in itertools.product(range(V), repeat=3)])
    wanted = []
    for one in memory:
        logits = model(dt.asarray(rows[:, :-1]), dt.broadcast_to(one, (len(rows), 4, D)))
        scores = np.take_along_axis(
            np.asarray(dt.log_softmax(logits, axis=-1)), rows[:, 1:, None], 2
        )
        wanted.append(rows[scores.sum((1, 2)).argmax()].tolist())
    for state in ((), (caches(),), (caches(), caches())):
        assert generate(model, [[0], [0]], memory, *state, max_new_tokens=3, num_beams=25) == wanted


def test_a_search_that_samples():
    shares = np.array([0.22, 0.21, 0.2, 0.19, 0.18])
    logits = dt.asarray(np.log(shares)[None] / 2)
    options = {"max_new_tokens": 1, "num_beams": 2, "temperature": 0.5, "seed": 0}
    rows = generate(lambda ids: logits, [[0]] * 600, **options)
    # It draws four of the five tokens and keeps the best, which is token 0 unless that is left.
    orders = (shares[list(order)] for order in itertools.permutations(range(1, 5)))
    left = sum(np.prod(x / (1 - np.cumsum(x) + x)) for x in orders)
    assert np.bincount(np.array(rows)[:, 1]) / 600 == pytest.approx([1 - left, left], abs=0.04)
    assert generate(lambda ids: logits, [[0]] * 30, top_k=3, **options) == [[0, 0]] * 30


def test_each_beam_keeps_its_own_cache_in_any_container():
    @dataclasses.dataclass
    class State:
        memory: dt.Tensor
        caches: dict

    def step(ids, state):
        return model(ids, state.memory, **state.caches)[:, -1]

    model, memory, ids = Translator(), memories(3), dt.asarray([[0], [1], [2]])
    state = State(memory, {"memory_caches": caches(), "caches": caches()})
    found = generate(step, ids, state, max_new_tokens=9, num_beams=3)
    assert found.tolist() == generate(model, ids, memory, max_new_tokens=9, num_beams=3).tolist()
    assert found.tolist() != generate(model, ids, memory, max_new_tokens=9).tolist()


def test_a_step_goes_on_from_its_caches():
    model, memory, held = Translator(), memories(1), (caches(), caches())
    [row] = generate(model, [[0]], memory, *held, max_new_tokens=3)
    model.read.clear()
    tokens = stream(model, [[*row, 2, 1]], memory, *held, max_new_tokens=2)
    assert [int(token[0]) for token in tokens] == greedy([*row, 2, 1], memory[0], 2)[-2:]
    assert model.read == [3, 1]
    with pytest.raises(ValueError, match="caches hold 7 tokens, and a prompt has only 1"):
        generate(model, [[0]], memory, *held, max_new_tokens=3)


def count(ids, *_):
    return dt.eye(V)[(ids + 1) % V]


@pytest.mark.parametrize(
    ("step", "inputs", "options", "error", "cause"),
    [
        (count, [dt.zeros((2, 3))], {}, dt.ShapeError, "1 prompts, but an input has the shape"),
        (count, [object()], {}, TypeError, "cannot pick the rows of a object"),
        (count, [nn.KVCache()], {}, ValueError, "none of the caches went from 0 to 1"),
        (lambda ids, seen: seen.append(ids), [[]], {}, ValueError, "has changed a list"),
        (lambda ids: (count(ids), None), [], {}, TypeError, "tensor of logits, not a tuple"),
        (lambda ids: count(ids)[0, 0], [], {}, dt.ShapeError, r"returned \(5,\)"),
        (count, [], {"eos_token_id": 5}, IndexError, "outside the vocabulary of 5"),
        (count, [], {"defaults": {"max_time": 1}}, ValueError, r"del defaults\['max_time'\]"),
        (count, [], {"stop_strings": "a"}, ValueError, "pass the model's tokenizer="),
        (count, [], {"stop_strings": ["a", ""]}, ValueError, "none empty"),
        (3, [], {}, TypeError, "step must be a function"),
    ],
)
def test_a_step_that_cannot_be_served(step, inputs, options, error, cause):
    with pytest.raises(error, match=cause):
        generate(step, [[0]], *inputs, max_new_tokens=3, **options)


def test_a_cache_that_is_hidden_in_the_step_is_refused():
    model, memory, own = Translator(), memories(1), caches()
    bound = functools.partial(model, memory=memory, caches=caches())
    for step in (lambda ids: model(ids, memory, own), bound):
        with pytest.raises(ValueError, match="pass the caches among the inputs"):
            generate(step, [[0]], max_new_tokens=3)


def test_the_defaults_of_any_checkpoint(tmp_path):
    (tmp_path / "config.json").write_text('{"vocab_size": 5, "eos_token_id": 4}')
    (tmp_path / "generation_config.json").write_text(json.dumps({"suppress_tokens": [2, 99]}))
    defaults = generation_defaults(tmp_path)
    assert defaults == {"suppress_tokens": [2], "eos_token_id": [4]}
    rows = generate(count, [[0], [3]], max_new_tokens=3, defaults=defaults)
    assert rows == [[0, 1, 0, 1], [3, 4]]


def test_the_encoders_options_look_at_the_source():
    options = {"max_new_tokens": 3, "encoder_no_repeat_ngram_size": 2}
    rows = generate(count, [[0], [0]], source_ids=[[1, 2], [4, 4]], **options)
    assert rows == [[0, 1, 0, 1], [0, 1, 2, 3]]


class Pieces:
    """A tokenizer of bytes, in which one broken character spoils all, as in SentencePiece's."""

    def __init__(self, *pieces):
        self.pieces = pieces

    def decode(self, ids, skip_special_tokens):
        data = b"".join(self.pieces[i] for i in ids)
        text = data.decode(errors="replace")
        return "\ufffd" * len(data) if "\ufffd" in text else text


@pytest.mark.parametrize("num_beams", [1, 2])
@pytest.mark.parametrize(
    ("prompt", "stop", "wanted"),
    [
        ([0], "stop", [0, 1, 2]),  # it begins in the prompt, and ends within a token
        ([0, 1, 2], "stop", [0, 1, 2, 3, 4, 0, 1, 2]),  # one that the prompt has does not count
        ([0], ["never", "é"], [0, 1, 2, 3, 4]),
        ([3, 4] * 9 + [3], "éé", [3, 4] * 10),
        ([0], "zz", [0, 1, 2, 3, 4, 0, 1]),
    ],
)
def test_stop_strings(prompt, stop, wanted, num_beams):
    options = {"tokenizer": Pieces(b"las", b"t", b"opper", b"\xc3", b"\xa9"), "stop_strings": stop}
    options |= {"max_new_tokens": 6, "num_beams": num_beams, "length_penalty": 0}
    assert generate(lambda ids: 20 * count(ids), [prompt], **options) == [wanted]


def test_a_row_that_a_string_has_stopped_is_filled_with_the_end_token():
    options = {"tokenizer": Pieces(b"a", b"b", b"c", b"d", b"e"), "stop_strings": "b"}
    rows = generate(count, dt.asarray([[0], [1]]), max_new_tokens=9, eos_token_id=4, **options)
    assert rows.tolist() == [[0, 1, 4, 4], [1, 2, 3, 4]]


@pytest.mark.parametrize("options", [{}, {"num_beams": 3}, {"repetition_penalty": 2.0}])
def test_a_cache_changes_only_how_much_is_read(decoder, monkeypatch, options):
    cache, read = decoder.new_cache(), []
    transform = type(decoder).transform

    def counting(self, ids, *rest):
        read.append(ids.shape[1])
        return transform(self, ids, *rest)

    monkeypatch.setattr(type(decoder), "transform", counting)
    decoder(dt.asarray([[5, 6, 7]]), cache=cache)
    [first] = decoder.generate([[5, 6, 7, 8]], max_new_tokens=4, cache=cache, **options)
    assert read[:2] == [3, 1]
    turns = [([*first, 9], 5 if "num_beams" in options else 2), ([5, 6, 1, 2], 2), ([5, 6], 1)]
    for prompt, unread in turns:
        read.clear()
        rows = decoder.generate([prompt], max_new_tokens=4, cache=cache, **options)
        assert read[0] == unread
        assert rows == decoder.generate([prompt], max_new_tokens=4, **options)
    with pytest.raises(ValueError, match="give each whole conversation"):
        decoder.generate([[9]], max_new_tokens=1, cache=cache)


def test_a_step_may_wrap_a_bundled_decoder(decoder):
    prompts, options = [[5, 6, 7], [8]], {"max_new_tokens": 5, "num_beams": 3}
    found = generate(lambda ids, c: decoder(ids, cache=c), prompts, decoder.new_cache(), **options)
    assert found == decoder.generate(prompts, **options)


def test_a_batch_goes_on_from_a_cache(decoder):
    cache = decoder.new_cache()
    rows = decoder.generate([[5, 6, 7], [8]], max_new_tokens=3, cache=cache)
    for prompts in ([[*row, 2] for row in rows], [[*rows[0], 2], [*rows[1], 2, 3, 4, 5]]):
        found = decoder.generate(prompts, max_new_tokens=3, cache=copy.copy(cache))
        assert found == decoder.generate(prompts, max_new_tokens=3)


def test_two_streams_may_take_turns_with_one_cache(tmp_path):
    model, prompts = Llama.from_pretrained(tiny.write(tmp_path, "llama")), [[5, 6, 7], [5, 9, 1]]
    cache = model.new_cache()
    streams = [model.stream([prompt], max_new_tokens=5, cache=cache) for prompt in prompts]
    found = [[int(a[0]), int(b[0])] for a, b in zip(*streams, strict=True)]
    assert found == np.array(model.generate(prompts, max_new_tokens=5))[:, 3:].T.tolist()


def test_a_stream_follows_the_mode_that_is_set_between_its_steps():
    def step(ids):
        modes.append(layer.training)
        return dt.eye(V)[ids]

    modes, layer = [], nn.Dropout()
    for training in (True, False):
        layer.train(training)
        tokens = stream(step, [[0]], max_new_tokens=2)
        next(tokens)
        layer.train(not training)
        next(tokens)
        assert layer.training is not training
    assert modes == [False] * 4
