"""Each setting of config.json and generation_config.json against transformers, on tiny models."""

import json

import numpy as np
import pytest
import torch
import transformers

import dimtensor as dt
from dimtensor.models import GPT2, Bert, Llama
from dimtensor.models.generation.decoders import DecoderSource
from dimtensor.models.generation.loop import Generation
from dimtensor.models.generation.options import Options
from dimtensor.models.loading import config_json, generation_json
from tests.models import tiny

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 0.5, "high_freq_factor": 2.0}
ORIGINAL = "original_max_position_embeddings"
GELUS = ("gelu", "gelu_python", "gelu_fast", "gelu_accurate", "gelu_python_tanh")
PROMPTS = [[5, 36, 0, 11, 5, 36], [7], [2, 19], [30, 30, 8]]
ENDS = [3, 12, 17, 23, 28, 33]  # so many that rows do end
NEW = 14


def load(cls, folder):
    auto = transformers.AutoModel if cls is Bert else transformers.AutoModelForCausalLM
    return cls.from_pretrained(folder), auto.from_pretrained(folder)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        *((GPT2, {"activation_function": name}) for name in GELUS),
        (GPT2, {"layer_norm_epsilon": 0.1, "layer_norm_eps": 0.5, "intermediate_size": 7}),
        (GPT2, {"is_causal": False, "pad_token_id": 5}),
        (GPT2, {"reorder_and_upcast_attn": True, "num_attention_heads": 2}),
        (Bert, {"is_decoder": True}),
        (Bert, {"is_decoder": True, "is_causal": False}),
        (Bert, {"is_causal": False, "hidden_act": "gelu_new", "layer_norm_eps": 0.1}),
        (Bert, {"pad_token_id": 5, "chunk_size_feed_forward": 4, "sliding_window": 4}),
        (Llama, {"is_causal": False}),
        (Llama, {"pad_token_id": 5, "pretraining_tp": 2, "sliding_window": tiny.CONTEXT}),
        (Llama, {"rope_scaling": LLAMA3 | {ORIGINAL: 24}}),
        (Llama, {"rope_scaling": LLAMA3 | {ORIGINAL: 24}, ORIGINAL: 8}),
        (Llama, {"rope_parameters": LLAMA3 | {"rope_theta": 9.0}}),
        (Llama, {"rope_scaling": {"type": "linear", "factor": 3.0}}),
        (Llama, {"rope_scaling": {"rope_type": "dynamic", "factor": 3.0}}),
        (Llama, {"dtype": "float64"}),
    ],
)
def test_outputs_and_gradients(tmp_path, cls, settings):
    ours, theirs = load(cls, tiny.write(tmp_path, cls.__name__.lower(), **settings))
    rng = np.random.default_rng(0)
    ids = rng.integers(tiny.VOCABULARY, size=(2, tiny.CONTEXT))
    ids[:, 1:3] = 0, 5
    for mask in (np.ones(ids.shape, bool), np.arange(tiny.CONTEXT) < [[tiny.CONTEXT], [9]]):
        wanted = theirs(torch.tensor(ids), attention_mask=torch.tensor(mask))[0]
        weights = (rng.normal(size=wanted.shape) * mask[..., None]).astype(np.float32)
        with dt.Tape() as tape:
            result = ours(dt.asarray(ids), key_mask=dt.asarray(mask))
            loss = (result * dt.asarray(weights)).sum()
        assert result.dtype == wanted.detach().numpy().dtype
        np.testing.assert_allclose(np.asarray(result)[mask], wanted.detach()[mask], atol=1e-4)
        table = theirs.get_input_embeddings().weight
        [grad] = torch.autograd.grad(wanted, table, torch.tensor(weights).to(wanted))
        found = np.asarray(tape.gradients(loss)[ours.tokens.weight])
        np.testing.assert_allclose(found, grad, atol=2e-3)


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (GPT2, {"tie_word_embeddings": False, "n_inner": None}),
        (Llama, {"attention_bias": True, "mlp_bias": True}),
        (Llama, {"rope_scaling": LLAMA3 | {ORIGINAL: 24}}),
        (Llama, {"num_key_value_heads": 1, "tie_word_embeddings": True, "rms_norm_eps": 0.1}),
    ],
)
def test_sharded_checkpoints_that_transformers_writes(tmp_path, cls, settings):
    kind = cls.__name__.lower()
    config = transformers.AutoConfig.for_model(kind, **tiny.CONFIGS[kind] | settings)
    theirs = transformers.AutoModelForCausalLM.from_config(config).eval()
    torch.manual_seed(0)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    theirs.save_pretrained(tmp_path, max_shard_size="10KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    ids = torch.randint(tiny.VOCABULARY, (2, tiny.CONTEXT))
    logits = cls.from_pretrained(tmp_path)(dt.asarray(ids.numpy()))
    np.testing.assert_allclose(np.asarray(logits), theirs(ids).logits.detach(), atol=1e-4)


@pytest.mark.parametrize("kind", ["gpt2", "bert", "llama"])
def test_sizes_that_a_file_leaves_out(kind):
    ours, theirs = getattr(config_json, f"read_{kind}")({}), transformers.AutoConfig.for_model(kind)
    for name in tiny.SIZES:
        assert getattr(ours, name) == getattr(theirs, name, None)


def write(folder, generation, kind="llama", **settings):
    tiny.write(folder, kind, **settings)
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder


def tokens_of(theirs, prompts=PROMPTS, new=NEW, **options):
    rows = (torch.tensor([prompt]) for prompt in prompts)
    return [
        theirs.generate(row, attention_mask=torch.ones_like(row), max_new_tokens=new, **options)[
            0
        ].tolist()
        for row in rows
    ]


STEERING = [
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 0.5},
    {"encoder_repetition_penalty": 3.0},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2, "repetition_penalty": 0.2},
    {"encoder_no_repeat_ngram_size": 1, "min_new_tokens": NEW},
    {"encoder_no_repeat_ngram_size": 2, "sequence_bias": [[[30], 9.0]]},
    {"suppress_tokens": [*range(0, 37, 2), 99]},
    {"begin_suppress_tokens": list(range(25))},
    {"begin_suppress_tokens": list(range(25)), "forced_bos_token_id": 4},
    {"bad_words_ids": [[3], [1], *([a, b] for a in range(37) for b in range(a % 2, 37, 2))]},
    {"sequence_bias": [[[9], 1.5], [[9, 9], -9.0], [[5, 36, 4], 9.0], [[7, 1], 9.0]]},
    {"min_length": 12},
    {"min_new_tokens": 9, "min_length": 15},
    {"forced_eos_token_id": 1, "min_new_tokens": NEW},
    {"exponential_decay_length_penalty": [1, 1.6]},
    {"exponential_decay_length_penalty": [0, 1.6], "min_new_tokens": 4},
]
SEARCH = [
    {"num_beams": 2},
    {"num_beams": 4, "length_penalty": 2.0},
    {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True},
    {"num_beams": 3, "length_penalty": 1.5, "early_stopping": "never"},
    {"num_beams": 3, "length_penalty": -0.5, "num_return_sequences": 2},
    {"num_beams": 3, "repetition_penalty": 2.0, "renormalize_logits": True},
    *(settings | {"num_beams": 3} for settings in STEERING),
]


@pytest.mark.parametrize("settings", STEERING + SEARCH, ids=lambda settings: "-".join(settings))
def test_tokens(tmp_path, settings):
    ours, theirs = load(Llama, write(tmp_path, {"eos_token_id": ENDS} | settings))
    wanted = tokens_of(theirs)
    for row, prompt in zip(wanted, PROMPTS, strict=True):  # a search pads its shorter results
        ends = (i + 1 for i in range(len(prompt), len(row)) if row[i] in ENDS)
        del row[next(ends, len(row)) :]
    assert ours.generate(PROMPTS, max_new_tokens=NEW) == wanted
    del ours.generation_defaults[next(iter(settings))]  # which must have had a say
    assert ours.generate(PROMPTS, max_new_tokens=NEW) != wanted


@pytest.mark.parametrize("cls", [GPT2, Llama])
@pytest.mark.parametrize("settings", [{}, {"use_cache": False}, {"num_beams": 2}])
def test_tokens_of_a_model_that_sees_ahead(tmp_path, cls, settings):
    context = {"n_positions": tiny.CONTEXT} if cls is GPT2 else {"max_position_embeddings": 300}
    prompts = PROMPTS + [np.random.default_rng(0).integers(37, size=200).tolist()] * (cls is Llama)
    folder = write(tmp_path, settings, cls.__name__.lower(), is_causal=False, **context)
    ours, theirs = load(cls, folder)
    assert ours.generate(prompts, max_new_tokens=NEW) == tokens_of(theirs, prompts)


def test_config_json_has_a_say_only_without_a_generation_config(tmp_path):
    results = []
    for _ in range(2):
        ours, theirs = load(GPT2, tiny.write(tmp_path, "gpt2", no_repeat_ngram_size=1))
        results.append(ours.generate(PROMPTS, max_new_tokens=NEW))
        assert results[-1] == tokens_of(theirs)
        (tmp_path / "generation_config.json").write_text("{}")
    assert results[0] != results[1]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"top_k": 0, "temperature": 0.6},
        {"top_k": 7, "top_p": 0.8, "temperature": 1.4},
        {"top_p": 0.0},
        {"min_p": 0.2},
        {"top_h": 0.5, "temperature": 2.0},
        {"top_h": 0.9, "top_k": 9},
        {"typical_p": 0.4},
        {"epsilon_cutoff": 0.03},
        {"epsilon_cutoff": 0.99},
        {"eta_cutoff": 0.05},
        {"top_p": 0.95, "min_p": 0.05, "typical_p": 0.9, "eta_cutoff": 0.1, "min_new_tokens": 1},
    ],
    ids=str,
)
def test_the_distribution_that_is_sampled(tmp_path, settings):
    config = transformers.LlamaConfig(**tiny.SIZES | {"vocab_size": 130, "initializer_range": 0.3})
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    settings = settings | {"do_sample": True, "eos_token_id": ENDS}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    ours, theirs = load(Llama, tmp_path)
    for prompt in PROMPTS:
        scores = theirs.generate(
            torch.tensor([prompt]),
            max_new_tokens=1,
            output_scores=True,
            return_dict_in_generate=True,
        ).scores[0][0]
        run = Generation(DecoderSource(ours), [prompt], None, 1, {})
        logits = np.asarray(ours.next_logits(dt.asarray([prompt])))[0]
        tokens, weights = run.sample.candidates(run.steer(logits, prompt, 0, prompt))
        shares = np.bincount(tokens, weights / weights.sum(), 130)
        np.testing.assert_allclose(shares, scores.softmax(0), atol=1e-5)


# These change how transformers works or what else it returns, but not the tokens of a row.
NO_SAY = """
    max_length max_new_tokens num_return_sequences pad_token_id bos_token_id decoder_start_token_id
    output_attentions output_hidden_states output_scores output_logits return_dict_in_generate
    cache_implementation cache_config max_cache_len prefill_chunk_size low_memory compile_config
    disable_compile continuous_batching_config use_mtp speculation_type prompt_lookup_num_tokens
    max_matching_ngram_size is_assistant num_assistant_tokens num_assistant_tokens_schedule
    assistant_confidence_threshold assistant_early_exit assistant_lookbehind target_lookbehind
    assistant_ensemble_weight transformers_version _from_model_config
"""


def test_every_setting_that_transformers_has_is_accounted_for():
    known = {*Options.__optional_keys__, *generation_json._NOT_IMPLEMENTED, *NO_SAY.split()}
    known |= {"do_sample", "diversity_penalty"}  # the second is for num_beam_groups
    assert not transformers.GenerationConfig().to_dict().keys() - known
