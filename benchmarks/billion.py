"""A Llama with the sizes of Llama 3.2 1B and random weights, beside llama.cpp."""

from pathlib import Path

import ml_dtypes
import numpy as np

import dimtensor as dt
from benchmarks import llama
from benchmarks.cache import cached
from benchmarks.timing import Settings
from dimtensor import nn
from dimtensor.models import Llama, LlamaConfig

STEPS = 16
DRAWN = 10_000_019  # weights, which are then repeated: a prime, so that no two rows are the same


def save(folder: Path) -> None:
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        num_attention_heads=32,
        num_key_value_heads=8,
        intermediate_size=8192,
        num_hidden_layers=16,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    with nn.uninitialized():
        model = Llama(config).astype(ml_dtypes.bfloat16)
    rng = np.random.default_rng(0)
    drawn = rng.normal(0, config.initializer_range, DRAWN).astype(ml_dtypes.bfloat16)
    for p in model.parameters():
        if p.ndim == 2:
            p[...] = dt.asarray(np.resize(np.roll(drawn, rng.integers(DRAWN)), p.shape))
        else:
            p[...] = 1
    model.save_pretrained(folder)


def run(settings: Settings) -> None:
    llama.compare("Llama 1B", cached("random-llama-1b", save), (8, 4), STEPS, settings)
