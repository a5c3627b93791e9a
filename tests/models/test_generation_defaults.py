"""What a checkpoint says of generating. tests/heavy compares each setting with transformers."""

import itertools
import json

import numpy as np
import pytest

import dimtensor as dt
from dimtensor.models import Llama
from tests.models import tiny

PROMPTS = [[5, 36, 0, 11], [7], [2, 19]]
WEIGHTS = tiny.weights("llama")


def load(folder, config=(), **settings):
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return Llama.from_pretrained(tiny.write(folder, "llama", **dict(config)))


def greedy(prompt, count, move=lambda logits, row: None, causal=True):
    row = list(prompt)
    for _ in range(count):
        move(logits := tiny.llama(WEIGHTS, row, causal)[-1], row)
        row.append(int(logits.argmax()))
    return row


def penalize(logits, row):
    logits[row] *= np.where(logits[row] < 0, 3.0, 1 / 3.0)


def ban_pairs(logits, row):
    logits[[b for a, b in itertools.pairwise(row) if a == row[-1]]] = -np.inf


def ban_evens(logits, row):
    logits[::2] = -np.inf


def favour(logits, row):
    logits[9] += -50 if row[-1] == 9 else 50


@pytest.mark.parametrize(
    ("name", "value", "move"),
    [
        ("repetition_penalty", 3.0, penalize),
        ("no_repeat_ngram_size", 2, ban_pairs),
        ("suppress_tokens", list(range(0, 37, 2)), ban_evens),
        ("bad_words_ids", [[token] for token in range(0, 37, 2)], ban_evens),
        ("sequence_bias", [[[9], 50.0], [[9, 9], -100.0]], favour),
    ],
)
def test_a_setting_is_followed_unless_the_call_says_otherwise(tmp_path, name, value, move):
    steered, plain = ([greedy(p, 20, *how) for p in PROMPTS] for how in ([move], []))
    assert steered != plain
    model = load(tmp_path, **{name: value})
    assert model.generate(PROMPTS, max_new_tokens=20) == steered
    assert model.generate(PROMPTS, max_new_tokens=20, **{name: None}) == plain
    assert load(tmp_path).generate(PROMPTS, max_new_tokens=20, **{name: value}) == steered


def test_least_lengths_and_forced_tokens(tmp_path):
    ends = list(range(1, 37))
    model = load(tmp_path, eos_token_id=ends, min_new_tokens=3, suppress_tokens=[99])
    assert model.generate([[7]], max_new_tokens=3) == [[7, 0, 0, 0]]
    rows = model.generate(PROMPTS, max_new_tokens=1, min_length=3)
    assert rows == [greedy(PROMPTS[0], 1), [7, 0], [2, 19, 0]]
    model = load(tmp_path, forced_bos_token_id=4, forced_eos_token_id=6)
    assert model.generate([[7]], max_new_tokens=4) == [[*greedy([7, 4], 2), 6]]


def test_a_checkpoint_may_ask_for_sampling(tmp_path):
    def tokens(model, **options):
        return model.generate(PROMPTS, max_new_tokens=10, seed=1, **options)

    plain, likeliest = load(tmp_path), [greedy(prompt, 10) for prompt in PROMPTS]
    model = load(tmp_path, do_sample=True, temperature=3.0, top_k=4)
    assert tokens(model) == tokens(plain, temperature=3.0, top_k=4) != likeliest
    assert tokens(model, top_k=None) == tokens(plain, temperature=3.0) != tokens(model)
    assert tokens(model, temperature=0) == likeliest
    assert tokens(model, num_beams=2) == tokens(plain, num_beams=2)
    assert tokens(load(tmp_path, num_beams=2), temperature=3.0) == tokens(plain, temperature=3.0)
    assert tokens(load(tmp_path, temperature=3.0, top_p=7, top_k=-1)) == likeliest
    assert load(tmp_path, do_sample=True).generation_defaults == {"temperature": 1, "top_k": 50}


def test_a_wide_search_finds_the_likeliest_continuation(tmp_path):
    def log_probabilities(row):
        logits = tiny.llama(WEIGHTS, row)[-1]
        return logits - np.log(np.exp(logits).sum())

    wanted = []
    for prompt in PROMPTS:
        seconds = np.array([log_probabilities([*prompt, token]) for token in range(37)])
        wanted.append(divmod(int((log_probabilities(prompt)[:, None] + seconds).argmax()), 37))
    model = load(tmp_path, num_beams=37)
    rows = model.generate(PROMPTS, max_new_tokens=2)
    assert [tuple(row[-2:]) for row in rows] == wanted
    assert rows != model.generate(PROMPTS, max_new_tokens=2, num_beams=1)
    steps = [step.tolist() for step in model.stream(PROMPTS, max_new_tokens=2)]
    assert list(zip(*steps, strict=True)) == wanted
    assert model.generate(dt.asarray([[7]]), max_new_tokens=0).tolist() == [[7]]


def test_a_model_that_sees_ahead_reads_its_whole_prompt_at_once(tmp_path):
    prompts = [*PROMPTS, np.random.default_rng(0).integers(37, size=200).tolist()]
    config = {"is_causal": False, "max_position_embeddings": 300}
    for count, settings in ((1, {}), (4, {"use_cache": False})):
        rows = load(tmp_path, config, **settings).generate(prompts, max_new_tokens=count)
        assert rows == [greedy(prompt, count, causal=False) for prompt in prompts]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("guidance_scale", 2.0),
        ("stop_strings", ["\n"]),
        ("penalty_alpha", 0.6),
        ("watermarking_config", {"bias": 2.0}),
        ("repetition_penalty", "high"),
        ("bad_words_ids", [[99]]),
        ("sequence_bias", {"(1,)": 2.0}),
        ("num_beams", "4"),
        ("suppress_tokens", "abc"),
    ],
)
def test_a_setting_that_cannot_be_followed_stops_only_generation(tmp_path, name, value):
    model = load(tmp_path, **{name: value})
    with pytest.raises(ValueError, match=rf"{name}.*del model.generation_defaults\['{name}'\]"):
        model.generate([[7]], max_new_tokens=3)
    del model.generation_defaults[name]
    assert model.generate([[7]], max_new_tokens=3) == [greedy([7], 3)]


def test_settings_that_do_nothing_are_dropped(tmp_path):
    idle = {"do_sample": False, "num_beams": 1, "num_beam_groups": 1, "temperature": 1.0}
    idle |= {"top_p": 1.0, "min_length": 0, "bad_words_ids": None, "guidance_scale": 1}
    idle |= {"max_length": 2, "max_new_tokens": 1, "use_cache": True, "chat_format": "x", "seed": 3}
    assert load(tmp_path, **idle).generation_defaults == {}


@pytest.mark.parametrize("num_beams", [1, 2])
def test_options_that_leave_no_token(tmp_path, num_beams):
    with pytest.raises(ValueError, match="rule out every token"):
        load(tmp_path).generate(
            [[7]], max_new_tokens=2, suppress_tokens=range(37), num_beams=num_beams
        )
