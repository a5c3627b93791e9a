"""A compiled block of primitive ops beside the same block of layers, and a large summary."""

from __future__ import annotations

import functools
import math
import multiprocessing
import time
from typing import Any

import dimtensor as dt
from benchmarks.memory import status
from benchmarks.timing import OURS, Settings, check_agreement, race, repeated, report
from dimtensor import nn
from dimtensor.models import Llama, LlamaConfig

WIDTH, HEADS = 768, 12


class Batch(dt.Dim): ...


class Seq(dt.Dim): ...


class Layers(nn.Module):
    """GPT-2's block."""

    def __init__(self) -> None:
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, HEADS)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def __call__(self, x: Any) -> Any:
        x = x + self.attention(self.norm1(x), causal=True)
        return x + self.down(nn.gelu(self.up(self.norm2(x)), "tanh"))


class Primitives(nn.Module):
    """The same block as formulas, on copies of its weights, which are stored as `[In, Out]`."""

    def __init__(self, layers: Layers) -> None:
        named = layers.state_dict().items()
        self.weights = {name: nn.parameter(p.T if p.ndim == 2 else p) for name, p in named}

    def norm(self, x: Any, name: str) -> Any:
        centred = x - x.mean(axis=-1, keepdims=True)
        spread = dt.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5)
        return centred / spread * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def linear(self, x: Any, prefix: str) -> Any:
        return x @ self.weights[f"{prefix}weight"] + self.weights[f"{prefix}bias"]

    def __call__(self, x: Any) -> Any:
        b, s, d = x.shape
        parts = dt.split(self.linear(self.norm(x, "norm1"), "attention.in_proj_"), 3, axis=-1)
        q, k, v = (part.reshape(b, s, HEADS, d // HEADS).swapaxes(1, 2) for part in parts)
        places = dt.arange(s)
        scores = dt.where(places[:, None] >= places, q @ k.mT / math.sqrt(d // HEADS), -math.inf)
        mixed = (dt.softmax(scores) @ v).swapaxes(1, 2).reshape(b, s, d)
        x = x + self.linear(mixed, "attention.out_proj.")
        h = self.linear(self.norm(x, "norm2"), "up.")
        h = 0.5 * h * (1 + dt.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
        return x + self.linear(h, "down.")


def block(settings: Settings) -> None:
    dt.random.seed(0)
    layers = Layers().eval()
    for p in layers.parameters():  # so that a bias or a norm's weight that is lost would show
        p[...] = p + dt.random.normal(0.0, 0.02, p.shape)
    blocks: dict[str, Any] = {OURS: dt.compile(Primitives(layers)), "nn layers": layers}
    for length in (16, 128, 1024):
        x = dt.random.normal(0.0, 1.0, (Batch(1), Seq(length), WIDTH))
        check_agreement({name: model(x) for name, model in blocks.items()}, 1e-3)
        turns = {name: repeated(functools.partial(model, x)) for name, model in blocks.items()}
        work = f"A compiled block of primitive ops, {length} tokens"
        report(work, race(turns, settings.rounds))


def large_summary() -> str:
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=8192,
        num_attention_heads=64,
        num_key_value_heads=8,
        intermediate_size=28672,
        num_hidden_layers=80,
        max_position_embeddings=8192,
    )
    start = time.perf_counter()
    with nn.uninitialized():
        model = Llama(config)
    summary = nn.summary(model, dt.spec((Batch, Seq), dtype=dt.int64))
    lines = len(str(summary).splitlines())
    return (
        f"building and summarising {summary.parameters / 1e9:.1f} billion parameters, in {lines} "
        f"lines: {time.perf_counter() - start:.2f} s, "
        f"{status('VmHWM') / 1e6:.0f} MB for the whole process"
    )


def run(settings: Settings) -> None:
    block(settings)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(large_summary), flush=True)
