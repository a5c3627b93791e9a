"""What `nn.quantize` costs in perplexity, on the language reference that comes with Python."""

import math
from pydoc_data.topics import topics

from tokenizers import Tokenizer

import dimtensor as dt
from benchmarks.timing import Settings
from dimtensor import Dyn, nn
from dimtensor.models import GPT2, Llama

WINDOWS, LENGTH = 8, 512


def perplexity(model: GPT2[Dyn, Dyn, Dyn] | Llama[Dyn, Dyn, Dyn], tokens: list[int]) -> float:
    """Over windows that are spread evenly through the text."""
    total = 0.0
    for window in range(WINDOWS):
        start = window * (len(tokens) - LENGTH) // WINDOWS
        ids = dt.asarray([tokens[start : start + LENGTH + 1]])
        total += float(nn.cross_entropy(model(ids[:, :-1]), ids[:, 1:]))
    return math.exp(total / WINDOWS)


def run(settings: Settings) -> None:
    text = " ".join(" ".join(dict.fromkeys(topics.values())).split())
    for load, name in (
        (GPT2.from_pretrained, "openai-community/gpt2"),
        (Llama.from_pretrained, "HuggingFaceTB/SmolLM2-135M"),
    ):
        try:
            model = load(name)
        except (FileNotFoundError, ConnectionError) as error:
            print(f"Not run: the hub does not serve {name}: {error}")
            continue
        tokens = Tokenizer.from_pretrained(name).encode(text).ids
        exact = perplexity(model, tokens)
        rounded = perplexity(nn.quantize(model), tokens)
        print(f"{name}: {exact:.3f}, and {rounded:.3f} in int8 ({rounded / exact - 1:+.2%})")
