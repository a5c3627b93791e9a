"""GPT-2 in float32, beside ONNX Runtime and transformers.

Prefill fills a cache and gives the last position's logits. Decoding is greedy.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

import dimtensor as dt
from benchmarks import limits, onnx_graphs
from benchmarks.timing import (
    OURS,
    WARM_UP,
    Settings,
    check_agreement,
    per_step,
    race,
    repeated,
    report,
)
from dimtensor import Dyn
from dimtensor.models import GPT2

NAME = "openai-community/gpt2"
PROMPT, STEPS = 32, 48
ONNX, TORCH = "ONNX Runtime", "transformers"

Reader = Callable[[Any], Any]
"""Adds token ids `[1, S]` to its cache, and returns the logits of the next."""


def our_reader(model: GPT2[Dyn, Dyn, Dyn], room: int) -> Reader:
    cache = model.new_cache(room)
    return lambda ids: model.next_logits(dt.asarray(ids), cache=cache)


def torch_reader(model: Any, room: int) -> Reader:
    cache = transformers.DynamicCache()

    def read(ids: Any) -> Any:
        with torch.inference_mode():
            result = model(torch.from_numpy(ids), past_key_values=cache, logits_to_keep=1)
        return result.logits[:, -1].numpy()

    return read


def onnx_feed(ids: Any, past: int) -> dict[str, Any]:
    total = past + ids.shape[1]
    lengths = {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
    return {"tokens": ids, "positions": np.arange(past, total)[None], **lengths}


class InPlace:
    """ONNX Runtime with its cache allocated once, and bound as both input and output."""

    def __init__(self, session: Any) -> None:
        self.session, self.past = session, 0
        self.bind = functools.cache(self._bind)

    def _bind(self, room: int) -> tuple[Any, Any, list[Any]]:
        binding, (logits, *presents) = self.session.io_binding(), self.session.get_outputs()
        pasts = [x for x in self.session.get_inputs() if "room" in x.shape]
        shapes = [(1, logits.shape[-1]), *((*x.shape[:2], room, x.shape[3]) for x in pasts)]
        arrays = [np.zeros(shape, np.float32) for shape in shapes]
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays))
        for output, value in zip([logits, *presents], values, strict=True):
            binding.bind_ortvalue_output(output.name, value)
        for past, value in zip(pasts, values[1:], strict=True):
            binding.bind_ortvalue_input(past.name, value)
        return binding, arrays[0], values

    def reader(self, room: int) -> Reader:
        self.past = 0
        binding, logits, _ = self.bind(room)

        def read(ids: Any) -> Any:
            feed = onnx_feed(ids, self.past)
            for name, value in feed.items():
                binding.bind_cpu_input(name, value)
            self.session.run_with_iobinding(binding)
            self.past += ids.shape[1]
            return logits

        return read


def prefill(new_reader: Callable[[int], Reader], ids: Any) -> Any:
    return new_reader(ids.shape[1])(ids)


def greedy(new_reader: Callable[[int], Reader], ids: Any) -> Iterator[Any]:
    read = new_reader(PROMPT + STEPS + 1)
    while True:
        ids = np.asarray(read(ids)).argmax(axis=-1)[:, None]
        yield ids[:, 0]


def after_the_prompt(stream: Callable[[], Iterator[Any]]) -> Callable[[], Any]:
    tokens = stream()
    next(tokens)
    return tokens.__next__


Readers = dict[str, Callable[[int], Reader]]


def prompt(
    work: str, model: GPT2[Dyn, Dyn, Dyn], readers: Readers, ids: Any, settings: Settings
) -> None:
    calls: dict[str, Callable[[], Any]] = {
        name: functools.partial(prefill, reader, ids) for name, reader in readers.items()
    }
    session = onnx_graphs.session(onnx_graphs.gpt2(model, "Attention"), settings.threads)
    feed = onnx_feed(ids, 0)
    calls[f"{ONNX}: Attention"] = lambda: session.run(None, feed)[0]
    check_agreement({name: call() for name, call in calls.items()}, 1e-3)
    times = race({name: repeated(call) for name, call in calls.items()}, settings.rounds)
    flops = limits.block_flops(model, 1, ids.size, causal=True) + 2 * model.head.weight.size
    report(work, times, limits.of_arithmetic(flops))


def decoding(
    work: str, model: GPT2[Dyn, Dyn, Dyn], readers: Readers, ids: Any, settings: Settings
) -> None:
    model.generate(dt.asarray(ids), max_new_tokens=WARM_UP, eos_token_id=())
    streams = {name: functools.partial(greedy, reader, ids) for name, reader in readers.items()}
    streams[OURS] = functools.partial(
        model.stream, dt.asarray(ids), max_new_tokens=STEPS + 1, eos_token_id=()
    )
    starts = {name: functools.partial(after_the_prompt, s) for name, s in streams.items()}
    steps = {name: start() for name, start in starts.items()}
    check_agreement({name: [int(f()[0]) for _ in range(STEPS)] for name, f in steps.items()}, 0)
    times = race({name: per_step(start, STEPS) for name, start in starts.items()}, settings.rounds)
    read = limits.weight_bytes(model) + limits.cache_bytes(model, PROMPT + STEPS // 2)
    report(work, times, limits.of_bandwidth(read))


def run(settings: Settings) -> None:
    rows = {f"GPT-2, float32, a prompt of {n} tokens": (prompt, n) for n in (128, 512)}
    rows["GPT-2, float32, decoding"] = decoding, PROMPT
    if not (rows := {work: row for work, row in rows.items() if settings.wants(work)}):
        return
    torch.set_num_threads(settings.threads)
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore", FutureWarning)  # older releases have only `past_key_values`
    model = GPT2.from_pretrained(NAME)
    reference = transformers.GPT2LMHeadModel.from_pretrained(NAME).eval()
    session = onnx_graphs.session(onnx_graphs.gpt2(model, "GroupQueryAttention"), settings.threads)
    readers: Readers = {
        OURS: functools.partial(our_reader, model),
        f"{ONNX}: GroupQueryAttention": InPlace(session).reader,
        TORCH: functools.partial(torch_reader, reference),
    }
    ids = np.random.default_rng(0).integers(0, model.config.vocab_size, (1, 512))
    for work, (compare, length) in rows.items():
        compare(work, model, readers, ids[:, :length], settings)
