"""SmolLM2-135M with 16, 8 and 4 bits a weight, beside llama.cpp.

llama.cpp is fed its tokens, and keeps a 16-bit cache. dimtensor's time includes choosing each
token, and its cache is float32.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dimtensor as dt
from benchmarks import ggml, limits, text
from benchmarks.timing import OURS, WARM_UP, Settings, per_step, race, repeated, report
from dimtensor import Dyn, nn
from dimtensor.models import Llama

NAME = "HuggingFaceTB/SmolLM2-135M"
PROMPT, SHORT_PROMPT = 256, 16

# Each side rounds in its own way, so their logits can only be alike. By the bits of a weight:
LEAST_CORRELATION = {16: 0.9995, 8: 0.995, 4: 0.85}
WORST_PLACE = {16: 2, 8: 10, 4: 1000}  # of any of our greedy tokens, among the peer's likeliest

Loader = Callable[[Any], Llama[Dyn, Dyn, Dyn]]
"""Gives our model with so many bits a weight."""


def smollm(bits: Any) -> Llama[Dyn, Dyn, Dyn]:
    model = Llama.from_pretrained(NAME)
    return model if bits == 16 else nn.quantize(model, bits)


class Match:
    """One model at one size of weight, on both sides."""

    def __init__(self, name: str | Path, load: Loader, bits: int, settings: Settings) -> None:
        self.bits, self.settings = bits, settings
        self.theirs = [ggml.Model(name, kind) for kind in ggml.KINDS[bits]]
        self.ours = load(bits)

    def contexts(self, room: int) -> list[ggml.Context]:
        return [
            ggml.Context(model, room, self.settings.threads, flash=flash)
            for model in self.theirs
            for flash in (False, True)
        ]

    def check_logits(self, ours: Any, context: ggml.Context) -> None:
        correlation = np.corrcoef(np.asarray(ours), context.logits())[0, 1]
        if not correlation >= LEAST_CORRELATION[self.bits]:
            raise AssertionError(f"{context}: its logits and ours correlate by {correlation:.4f}")

    def check_tokens(self, ours: list[int], context: ggml.Context, last: int) -> None:
        """`context` has read the prompt up to its `last` token, and reads on."""
        places = []
        for token, following in zip([last, *ours], ours, strict=False):
            context.read(ggml.Batch([token]))
            (logits,) = context.logits()
            places.append(int(np.sum(~(logits <= logits[following]))))
        if max(places) > WORST_PLACE[self.bits]:
            raise AssertionError(f"{context}: so many tokens are likelier than ours: {places}")

    def prompt(self, work: str, ids: list[int]) -> None:
        model, tensor, batch = self.ours, dt.asarray([ids]), ggml.Batch(ids)

        def ours() -> Any:
            return model.next_logits(tensor, cache=model.new_cache(len(ids)))

        def theirs(context: ggml.Context) -> None:
            context.truncate()
            context.read(batch)

        turns, logits = {OURS: repeated(ours)}, ours()
        for context in self.contexts(len(ids)):
            theirs(context)
            self.check_logits(logits, context)
            turns[str(context)] = repeated(functools.partial(theirs, context))
        products = len(ids) * limits.block_products(model) + 2 * model.head.weight.size
        attention = limits.attention_flops(model, 1, len(ids), causal=True)
        if self.bits == 16:
            share = limits.of_arithmetic(attention + products)
        else:
            share = limits.of_arithmetic(attention, products)
        report(work, race(turns, self.settings.rounds), share)

    def decoding(self, work: str, ids: list[int], steps: int) -> None:
        """The prompt is read once. Each turn goes back to its end, and makes `steps` tokens."""
        model, cache = self.ours, self.ours.new_cache(len(ids) + steps + 1)

        def ours() -> Callable[[], Any]:
            tokens = model.stream([ids], max_new_tokens=steps + 1, eos_token_id=(), cache=cache)
            next(tokens)
            return tokens.__next__

        def theirs(context: ggml.Context, batches: Sequence[ggml.Batch]) -> Callable[[], None]:
            context.truncate(len(ids) - 1)
            unread = iter(batches)
            context.read(next(unread))
            return lambda: context.read(next(unread))

        model.generate([ids[:SHORT_PROMPT]], max_new_tokens=WARM_UP, eos_token_id=())
        (row,) = model.generate([ids], max_new_tokens=steps + 1, eos_token_id=(), cache=cache)
        batches = [ggml.Batch([token]) for token in row[len(ids) - 1 :]]
        turns = {OURS: per_step(ours, steps)}
        for context in self.contexts(len(row)):
            context.start_with(ids[:-1])
            self.check_tokens(row[len(ids) :], context, ids[-1])
            turns[str(context)] = per_step(functools.partial(theirs, context, batches), steps)
        read = limits.weight_bytes(model) + limits.cache_bytes(model, len(ids) + steps // 2)
        report(work, race(turns, self.settings.rounds), limits.of_bandwidth(read))


def compare(
    label: str, name: str | Path, load: Loader, sizes: Sequence[int], steps: int, settings: Settings
) -> None:
    print(ggml.describe())
    ids = text.tokens(NAME, PROMPT)
    for bits in sizes:
        decoding = f"{label}, {bits} bits, decoding"
        prompt = f"{label}, {bits} bits, a prompt of {PROMPT} tokens"
        if not (settings.wants(decoding) or settings.wants(prompt)):
            continue
        match = Match(name, load, bits, settings)
        if settings.wants(decoding):
            match.decoding(decoding, ids[:SHORT_PROMPT], steps)
        if settings.wants(prompt):
            match.prompt(prompt, ids)
        del match  # before the next one is loaded


def run(settings: Settings) -> None:
    compare("SmolLM2", NAME, smollm, (16, 8, 4), 48, settings)
