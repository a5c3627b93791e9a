"""What `nn.quantize` costs in exactness, beside llama.cpp on the same tokens.

Perplexity moves by luck with any rounding. The KL divergence from the float32 model does not.
"""

from __future__ import annotations

import functools
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from tokenizers import Tokenizer

import dimtensor as dt
from benchmarks import ggml
from benchmarks.text import TEXT
from benchmarks.timing import Settings
from dimtensor import models, nn

MODELS = (
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
)
WINDOWS, LENGTH = 4, 512

Logits = Callable[[list[int]], Any]


def texts() -> dict[str, str]:
    licence = Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text()
    return {"Python's reference": TEXT, "Python's licence": " ".join(licence.split())}


def logits_of(model: Any) -> Logits:
    return lambda ids: model(dt.asarray([ids]))[0]


def rounded_as_q4_0(model: Any) -> Any:
    """For GPT-2, which `ggml` cannot convert. The head gets Q8_0, where llama.cpp gives it less."""
    values = {key: np.asarray(x) for key, x in model.state_dict().items()}
    for key, x in values.items():
        if x.ndim == 2 and key != "positions.weight":
            kind = gguf.GGMLQuantizationType["Q8_0" if key == "tokens.weight" else "Q4_0"]
            x[...] = gguf.quants.dequantize(gguf.quants.quantize(x, kind), kind)
    return model


def contenders(name: str) -> Iterator[tuple[str, Logits]]:
    yield "8 bits", logits_of(models.from_pretrained(name, bits=8))
    yield "4 bits", logits_of(model := models.from_pretrained(name, bits=4))
    if not isinstance(model, models.Llama):
        yield "Q4_0's rounding", logits_of(rounded_as_q4_0(models.from_pretrained(name)))
        return
    for kind in "Q8_0", "Q4_0":
        peer, threads = ggml.Model(name, kind), dt.get_num_threads()
        yield f"llama.cpp {kind}", functools.partial(ggml.all_logits, peer, threads=threads)


def scores(logits: dict[str, Logits], tokens: list[int]) -> Iterator[tuple[str, float, float]]:
    """The perplexity and the divergence from the first, over windows spread through the text."""
    totals = {name: np.zeros(2) for name in logits}
    for window in range(WINDOWS):
        start, exact = window * (len(tokens) - LENGTH) // WINDOWS, None
        ids, following = tokens[start : start + LENGTH], tokens[start + 1 : start + LENGTH + 1]
        for name, total in totals.items():
            logs = np.asarray(nn.log_softmax(dt.asarray(logits[name](ids)), axis=-1))
            exact = exact or (logs, np.exp(logs))
            total[0] -= logs[np.arange(LENGTH), following].mean()
            total[1] += (exact[1] * (exact[0] - logs)).sum(axis=-1).mean()
    return ((name, np.exp(x[0] / WINDOWS), x[1] / WINDOWS) for name, x in totals.items())


def run(settings: Settings) -> None:
    for name in MODELS:
        try:
            logits = {"float32": logits_of(models.from_pretrained(name))} | dict(contenders(name))
        except (FileNotFoundError, ConnectionError) as error:
            print(f"Not run: the hub does not serve {name}: {error}")
            continue
        for title, text in texts().items():
            print(f"{name}, on {title}:")
            rows = list(scores(logits, Tokenizer.from_pretrained(name).encode(text).ids))
            for contender, perplexity, divergence in rows:
                change = f"{perplexity / rows[0][1] - 1:+.2%}"
                print(f"  {contender:16} {perplexity:7.3f} {change:>8}   KL {divergence:.4f}")
