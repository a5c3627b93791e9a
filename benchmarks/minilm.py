"""The MiniLM sentence encoder in float32, beside ONNX Runtime. No row is padded."""

import functools
from typing import Any

import numpy as np

import dimtensor as dt
from benchmarks import limits, onnx_graphs
from benchmarks.timing import OURS, Settings, check_agreement, race, repeated, report
from dimtensor.models import Bert

NAME = "sentence-transformers/all-MiniLM-L6-v2"
ONNX = "ONNX Runtime"


def encode(session: Any, feed: dict[str, Any]) -> Any:
    return session.run(None, feed)[0]


def run(settings: Settings) -> None:
    model = Bert.from_pretrained(NAME)
    sessions = {
        f"{ONNX}: {attention}": onnx_graphs.bert(model, attention, settings.threads)
        for attention in ("Attention", "MultiHeadAttention")
    }
    for batch, length, target in ((1, 16, 1.4), (32, 128, 1.1)):
        ids = np.random.default_rng(0).integers(0, model.config.vocab_size, (batch, length))
        feed = {"ids": ids.astype(np.int32), "types": np.zeros(ids.shape, np.int32)}
        work = {name: functools.partial(encode, one, feed) for name, one in sessions.items()}
        work[OURS] = functools.partial(model, dt.asarray(ids))
        check_agreement({name: f() for name, f in work.items()}, 1e-3)
        share = limits.of_arithmetic(limits.block_flops(model, batch, length, causal=False))
        times = race({name: repeated(f) for name, f in work.items()}, settings.rounds)
        report(f"MiniLM, {batch} x {length} tokens", times, {ONNX: target}, share)
