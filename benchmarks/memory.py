"""Peak resident memory. Each case runs in a process of its own, on Linux."""

from __future__ import annotations

import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path

import dimtensor as dt
from benchmarks.timing import Settings
from dimtensor.models import GPT2, Llama, LlamaConfig

MIB = 1 << 20


def status(field: str) -> int:
    """The bytes that are resident now ("VmRSS"), or were at most ("VmHWM")."""
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) << 10


def loading_and_generating() -> str:
    model = GPT2.from_pretrained("openai-community/gpt2")
    weights, ratios = sum(p.nbytes for p in model.parameters()), []
    for prompt in (32, 512, 1000):
        model.generate([list(range(prompt))], max_new_tokens=24)
        ratios.append(f"{status('VmHWM') / weights:.2f} after a prompt of {prompt}")
    return f"GPT-2, the whole process over its weights: {', '.join(ratios)}"


def quantizing_on_load() -> str:
    model = Llama.from_pretrained("HuggingFaceTB/SmolLM2-135M", bits=4)
    floats = sum(p.nbytes for p in model.parameters()) / MIB
    return f"SmolLM2 loaded in 4 bits: {status('VmHWM') / MIB:.0f} MiB (in float32: {floats:.0f})"


def long_attention() -> str:
    x = dt.ones((1, 4, 16384, 64))
    before = status("VmRSS")
    dt.attention(x, x, x, causal=True)
    extra = (status("VmHWM") - before - x.nbytes) / MIB
    return f"attention over 16,384 tokens: {extra:.0f} MiB beyond its result (scores: 4096 MiB)"


def long_decoding() -> str:
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        num_attention_heads=4,
        num_key_value_heads=2,
        intermediate_size=128,
        num_hidden_layers=2,
        max_position_embeddings=10_001,
    )
    model, marks = Llama(config), []
    for _ in range(10):
        model.generate([[1]], max_new_tokens=1000, temperature=1.0)
        marks.append(status("VmRSS"))
    tokens = model.stream([[1]], max_new_tokens=10_000, temperature=1.0)
    most = max(status("VmRSS") for count, _ in enumerate(tokens) if count % 100 == 0)
    return (
        f"10,000 decoded tokens: {(marks[-1] - marks[0]) / MIB:+.1f} MiB from the first text of "
        f"1,000 to the tenth; {(most - marks[-1]) / MIB:+.1f} MiB in one text, whose cache holds 5"
    )


def broadcasting() -> str:
    x, row = dt.ones((4096, 4096)), dt.ones(4096)
    before = status("VmRSS")
    result = x * dt.broadcast_to(row, x.dims)
    return f"x * broadcast_to(y, big): {(status('VmHWM') - before) / result.nbytes:.2f} results"


def run(settings: Settings) -> None:
    cases: list[Callable[[], str]] = [
        loading_and_generating,
        quantizing_on_load,
        long_attention,
        long_decoding,
        broadcasting,
    ]
    for case in cases:
        spawn = multiprocessing.get_context("spawn")
        with spawn.Pool(1, dt.set_num_threads, (settings.threads,)) as pool:
            print(pool.apply(case), flush=True)
