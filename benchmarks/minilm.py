"""The MiniLM sentence encoder, beside ONNX Runtime and OpenVINO. No row is padded."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

import dimtensor as dt
from benchmarks import limits, onnx_graphs, openvino_graphs, text
from benchmarks.timing import OURS, Settings, check_agreement, race, repeated, report
from dimtensor import Dyn, nn
from dimtensor.models import Bert

NAME = "sentence-transformers/all-MiniLM-L6-v2"
ONNX, EAGER = "ONNX Runtime", "dimtensor without compile"
SIZES = (1, 16), (32, 128)
ATTENTIONS = "Attention", "MultiHeadAttention"
SENTENCES = 100

Encoder = Callable[[Any], Callable[[], Any]]
"""Takes token ids `[B, S]`, off the clock, and returns what gives their hidden states."""


def our_encoders(model: Bert[Dyn, Dyn, Dyn]) -> dict[str, Encoder]:
    def encoder(run: Any) -> Encoder:
        return lambda ids: functools.partial(run, dt.asarray(ids))

    return {OURS: encoder(dt.compile(model)), EAGER: encoder(model)}


def onnx_encoder(graph: Any, threads: int) -> Encoder:
    session = onnx_graphs.session(graph, threads)

    def encoder(ids: Any) -> Callable[[], Any]:
        feed = {"ids": ids.astype(np.int32), "types": np.zeros(ids.shape, np.int32)}
        return lambda: session.run(None, feed)[0]

    return encoder


def in_float32(model: Bert[Dyn, Dyn, Dyn], threads: int) -> dict[str, Encoder]:
    encoders = our_encoders(model)
    for attention in ATTENTIONS:
        encoders[f"{ONNX}: {attention}"] = onnx_encoder(onnx_graphs.bert(model, attention), threads)
    for name, fused in (("ScaledDotProductAttention", True), ("attention as a formula", False)):
        encoders[f"OpenVINO: {name}"] = functools.partial(
            openvino_graphs.bert, model, threads=threads, fused=fused
        )
    return encoders


def in_8_bits(
    exact: Bert[Dyn, Dyn, Dyn], model: Bert[Dyn, Dyn, Dyn], threads: int
) -> dict[str, Encoder]:
    encoders = our_encoders(model)
    for attention, scale in itertools.product(ATTENTIONS, ("tensor", "channel")):
        graph = onnx_graphs.bert_in_int8(exact, "MiniLM", attention, scale)
        encoders[f"{ONNX}: {attention}, a scale for each {scale}"] = onnx_encoder(graph, threads)
    return encoders


def cosines(expected: Any, found: Any) -> Any:
    """Of the embeddings of each row, which are the means of its hidden states."""
    a, b = (np.asarray(states, np.float64).mean(axis=1) for states in (expected, found))
    return np.sum(a * b, axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def check_cosines(expected: Any, outputs: dict[str, Any]) -> None:
    for name, output in outputs.items():
        least = cosines(expected, output).min()
        if not least >= (0.999 if name.startswith(OURS) else 0.9):
            raise AssertionError(f"{name}: a cosine to float32 of {least:.4f}")


def print_cosines(exact: Bert[Dyn, Dyn, Dyn], encoders: dict[str, Encoder]) -> None:
    """Each sentence is read alone, so that it need share no scale with another."""
    sentences = [np.array([ids]) for ids in text.sentences(NAME, SENTENCES)]
    expected = [exact(dt.asarray(ids)) for ids in sentences]
    print(f"MiniLM, 8 bits, cosine to float32 on {SENTENCES} sentences: mean, least")
    for name, encoder in encoders.items():
        if name == EAGER:
            continue
        found = [cosines(x, encoder(ids)()) for x, ids in zip(expected, sentences, strict=True)]
        print(f"  {np.mean(found):.5f}, {np.min(found):.5f}  {name}")


def compare(bits: int, settings: Settings) -> None:
    label = "float32" if bits == 32 else f"{bits} bits"
    names = {size: "MiniLM, {}, {} x {} tokens".format(label, *size) for size in SIZES}
    if not (wanted := {size: name for size, name in names.items() if settings.wants(name)}):
        return
    exact, model = Bert.from_pretrained(NAME), Bert.from_pretrained(NAME)
    if bits == 32:
        encoders = in_float32(model, settings.threads)
    else:
        encoders = in_8_bits(exact, nn.quantize(model), settings.threads)
        print_cosines(exact, encoders)

    for (batch, length), name in wanted.items():
        ids = np.reshape(text.tokens(NAME, batch * length), (batch, length))
        work = {contestant: encoder(ids) for contestant, encoder in encoders.items()}
        for _ in range(3):  # the first calls of a size trace and plan it
            work[OURS]()
        outputs = {contestant: f() for contestant, f in work.items()}
        if bits == 32:
            check_agreement(outputs, 1e-3)
            share = limits.of_arithmetic(limits.block_flops(model, batch, length, causal=False))
        else:
            check_cosines(exact(dt.asarray(ids)), outputs)
            attention = limits.attention_flops(model, batch, length, causal=False)
            share = limits.of_arithmetic(attention, ids.size * limits.block_products(model))
        times = race({n: repeated(f) for n, f in work.items()}, settings.rounds)
        report(name, times, limits.tighter(share, limits.of_bandwidth(limits.weight_bytes(model))))


def run(settings: Settings) -> None:
    compare(32, settings)
    compare(8, settings)
