"""SmolLM2-135M decoding after a long prompt, where it reads more of cache than of weights."""

from benchmarks import ggml, llama, text
from benchmarks.timing import Settings

LENGTH, STEPS, BITS = 4000, 32, 8


def run(settings: Settings) -> None:
    work = f"SmolLM2, {BITS} bits, decoding after {LENGTH:,} tokens"
    if settings.wants(work):
        print(ggml.describe())
        match = llama.Match(llama.NAME, llama.smollm, BITS, settings)
        match.decoding(work, text.tokens(llama.NAME, LENGTH), STEPS)
