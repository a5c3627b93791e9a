"""A Llama with the sizes of Llama 3.2 1B and random weights, beside llama.cpp."""

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import dimtensor as dt
from benchmarks import llama
from benchmarks.cache import cached
from benchmarks.timing import Settings
from dimtensor import Dyn, nn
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
    folder = cached("random-llama-1b", save)

    def load(bits: Any) -> Llama[Dyn, Dyn, Dyn]:
        """In the formats that `nn.quantize` gives the whole model, but without its example."""
        model = Llama.from_pretrained(folder)
        for block in model.blocks:
            nn.quantize(block, bits)
        nn.quantize(model.head, 8)
        return model

    llama.compare("Llama 1B", folder, load, (8, 4), STEPS, settings)
