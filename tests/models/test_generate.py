import numpy as np
import pytest

import dimtensor as dt
from dimtensor.models import GPT2, GPT2Config, Llama
from dimtensor.models.generation.sampling import Sampler
from tests.models import tiny

PROMPTS = [[5, 36, 0, 11], [7], [2, 19]]
SAMPLING = {"temperature": 1.5, "top_k": 20, "top_p": 0.95}


def greedy(model, prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(tiny.expected(type(model).__name__.lower(), tokens)[-1].argmax()))
    return tokens


def test_greedy_tokens(decoder):
    wanted = [greedy(decoder, prompt, 8) for prompt in PROMPTS]
    assert decoder.generate(PROMPTS, max_new_tokens=8) == wanted
    assert decoder.generate(dt.asarray(PROMPTS[:1]), max_new_tokens=8).tolist() == wanted[:1]
    assert decoder.generate(dt.asarray(PROMPTS[:1]), max_new_tokens=0).tolist() == PROMPTS[:1]
    assert len(decoder.generate([[1]], max_new_tokens=31)[0]) == tiny.CONTEXT


def test_prompts_that_are_read_in_pieces(tmp_path):
    model = Llama.from_pretrained(tiny.write(tmp_path, "llama", max_position_embeddings=600))
    rng = np.random.default_rng(0)
    prompts = [rng.integers(tiny.VOCABULARY, size=n).tolist() for n in (513, 3, 300)]
    assert model.generate(prompts, max_new_tokens=2) == [greedy(model, p, 2) for p in prompts]


def test_a_tensor_may_be_padded_on_either_side(decoder):
    ids = dt.asarray([[5, 36, 0, 11], [-1, -1, -1, 7], [2, 19, -1, -1]])
    tokens = decoder.generate(ids, key_mask=ids >= 0, max_new_tokens=5)
    assert tokens[:, :4].tolist() == ids.tolist()
    assert tokens[:, 4:].tolist() == [greedy(decoder, prompt, 5)[-5:] for prompt in PROMPTS]


def test_a_prompt_gets_the_same_samples_in_a_batch_as_alone(decoder):
    def sample(prompts, seed):
        return decoder.generate(prompts, max_new_tokens=10, seed=seed, **SAMPLING)

    assert sample(PROMPTS, 3) == [sample([prompt], 3)[0] for prompt in PROMPTS]
    assert sample(PROMPTS, 3) != sample(PROMPTS, 4)
    first, repeat = sample([[7], [7]], 3)
    assert first != repeat
    dt.random.seed(1)
    unseeded = sample(PROMPTS, None)
    assert sample(PROMPTS, None) != unseeded
    dt.random.seed(1)
    assert sample(PROMPTS, None) == unseeded


def test_end_tokens_and_streaming(decoder):
    options = {"max_new_tokens": 12, "seed": 0, **SAMPLING}
    free = [row[-12:] for row in decoder.generate(PROMPTS, **options)]
    ends = [free[0][1], free[1][5], free[2][3]]
    cut = [row[: 1 + min(row.index(end) for end in ends if end in row)] for row in free]
    assert len(set(map(len, cut))) > 1
    ended = decoder.generate(PROMPTS, eos_token_id=ends, **options)
    assert ended == [prompt + new for prompt, new in zip(PROMPTS, cut, strict=True)]
    steps = [step.tolist() for step in decoder.stream(PROMPTS, eos_token_id=ends, **options)]
    longest = max(map(len, cut))
    assert np.transpose(steps).tolist() == [row + row[-1:] * (longest - len(row)) for row in cut]


def test_the_configs_end_token_is_the_default(tmp_path):
    first = int(tiny.expected("gpt2", [7])[-1].argmax())
    model = GPT2.from_pretrained(tiny.write(tmp_path, "gpt2", eos_token_id=first))
    assert model.generate([[7]], max_new_tokens=5) == [[7, first]]
    assert model.generate([[7]], max_new_tokens=5, eos_token_id=()) == [greedy(model, [7], 5)]


def test_dropout_is_off_while_generating_and_on_again_after():
    model = GPT2(GPT2Config(**tiny.SIZES, hidden_dropout=0.5, initializer_range=0.5))
    tokens = model.generate(PROMPTS, max_new_tokens=8)
    assert all(module.training for module in model.modules())
    assert model.eval().generate(PROMPTS, max_new_tokens=8) == tokens


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0.1, 0.4, 0.05, 0.3, 0.15]),
        ({"temperature": 0.5}, [0.01, 0.16, 0.0025, 0.09, 0.0225]),
        ({"temperature": 1e-320}, [0, 1, 0, 0, 0]),
        ({"top_k": 3}, [0, 0.4, 0, 0.3, 0.15]),
        ({"top_k": 99, "top_p": 1.0}, [0.1, 0.4, 0.05, 0.3, 0.15]),
        ({"top_p": 0.75}, [0, 0.4, 0, 0.3, 0.15]),
        ({"min_p": 0.3}, [0, 0.4, 0, 0.3, 0.15]),
        ({"epsilon_cutoff": 0.2}, [0, 0.4, 0, 0.3, 0]),
        ({"typical_p": 0.2}, [0, 0, 0, 0.3, 0]),
        ({"top_p": 1e-30}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 0.4, 0, 0.3, 0]),
    ],
)
def test_the_distribution_of_samples(options, weights):
    sample = Sampler([[0]], {"temperature": 1.0, "seed": 0} | options)
    logits = np.log(np.float32([[0.1, 0.4, 0.05, 0.3, 0.15]]))
    shares = np.bincount([sample(logits)[0] for _ in range(2000)], minlength=5) / 2000
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.035)
    assert not shares[np.equal(weights, 0)].any()


def test_logits_that_are_not_numbers_give_no_token():
    with pytest.raises(FloatingPointError, match="not finite"):
        Sampler([[0]], {})(np.float32([[0, np.nan, 1]]))


@pytest.mark.parametrize(
    ("ids", "options", "error", "cause"),
    [
        ([[1], []], {}, ValueError, "prompt 1 is empty"),
        ([], {}, ValueError, "one or more lists"),
        ([1, 2], {}, ValueError, "one or more lists"),
        ("Hello", {}, TypeError, "not text"),
        (np.array([[1]]), {}, TypeError, "use dt.asarray"),
        ([[1, 37]], {}, IndexError, "token id 37, which is outside the vocabulary of 37"),
        ([[-1]], {}, IndexError, "token id -1"),
        ([[1.5]], {}, TypeError, "token ids are integers"),
        ([[1] * 30], {}, dt.ShapeError, "context length of 32; lower max_new_tokens to 2"),
        ([[1] * 33], {}, dt.ShapeError, "context length of 32; shorten the prompt"),
        ([[1]], {"max_new_tokens": -1}, ValueError, "max_new_tokens"),
        ([[1]], {"temperature": -1.0}, ValueError, "temperature"),
        ([[1]], {"temperature": float("nan")}, ValueError, "temperature"),
        ([[1]], {"top_k": 0}, ValueError, "top_k"),
        ([[1]], {"top_p": 1.5}, ValueError, "top_p"),
        ([[1]], {"eos_token_id": 37}, IndexError, "eos_token_id"),
        ([[1]], {"suppress_tokens": [37]}, IndexError, "suppress_tokens"),
        ([[1]], {"bad_words_ids": [1, 2]}, ValueError, "lists of tokens"),
        ([[1]], {"repetition_penalty": 0}, ValueError, "repetition_penalty must be above 0"),
        ([[1]], {"do_sample": True}, TypeError, "no option do_sample"),
    ],
)
def test_a_wrong_request_is_refused_before_any_work(ids, options, error, cause):
    model = GPT2(GPT2Config(**tiny.SIZES))
    with pytest.raises(error, match=cause):
        model.stream(ids, **{"max_new_tokens": 3} | options)  # which has not begun to run
