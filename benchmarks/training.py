"""One AdamW step of a small GPT, with clipping, compiled and as written, beside PyTorch eager."""

from __future__ import annotations

import copy
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import dimtensor as dt
from benchmarks import limits
from benchmarks.timing import OURS, Settings, check_agreement, race, repeated, report, show_seconds
from dimtensor import Dyn, nn
from dimtensor.models import GPT2, GPT2Config

LAYERS, WIDTH, HEADS, VOCABULARY, BATCH, CONTEXT = 4, 128, 4, 65, 12, 64
LR = 1e-3
PEER, WRITTEN = "PyTorch: fused AdamW", "as written"


def our_step(
    model: GPT2[Dyn, Dyn, Dyn], text: Any, wrap: Callable[[Any], Any] = lambda step: step
) -> Callable[[], float]:
    optimizer = dt.optim.AdamW(model.parameters(), lr=LR)
    batches = itertools.cycle(text)

    @wrap
    def learn(ids: Any, targets: Any) -> Any:
        with dt.Tape() as tape:
            loss = nn.cross_entropy(model(ids), targets)
        optimizer.step(tape.gradients(loss).clip_norm(1.0))
        return loss

    def step() -> float:
        batch = dt.asarray(next(batches))
        return float(learn(batch[:, :-1], batch[:, 1:]))

    return step


def torch_logits(w: dict[str, Any], ids: Any, approximate: str) -> Any:
    def norm(x: Any, name: str) -> Any:
        return functional.layer_norm(x, (WIDTH,), w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x: Any, name: str) -> Any:
        return functional.linear(x, w[f"{name}weight"], w[f"{name}bias"])

    x = functional.embedding(ids, w["tokens.weight"]) + w["positions.weight"]
    for block in (f"blocks.{i}" for i in range(LAYERS)):
        qkv = linear(norm(x, f"{block}.attention_norm"), f"{block}.attention.in_proj_")
        q, k, v = (t.view(BATCH, CONTEXT, HEADS, -1).transpose(1, 2) for t in qkv.chunk(3, -1))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + linear(y.transpose(1, 2).reshape(x.shape), f"{block}.attention.out_proj.")
        y = linear(norm(x, f"{block}.mlp_norm"), f"{block}.mlp.up_proj.")
        x = x + linear(functional.gelu(y, approximate=approximate), f"{block}.mlp.down_proj.")
    return functional.linear(norm(x, "norm"), w["tokens.weight"])


def torch_step(model: GPT2[Dyn, Dyn, Dyn], text: Any) -> Callable[[], float]:
    named = model.named_parameters()
    weights = {name: torch.tensor(np.array(p), requires_grad=True) for name, p in named}
    optimizer = torch.optim.AdamW(weights.values(), lr=LR, fused=True)
    batches = itertools.cycle(text)

    def step() -> float:
        batch = torch.from_numpy(next(batches))
        ids, targets = batch[:, :-1], batch[:, 1:].flatten()
        optimizer.zero_grad()
        logits = torch_logits(weights, ids, model.config.gelu_approximation)
        loss = functional.cross_entropy(logits.flatten(0, 1), targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0, foreach=True)
        optimizer.step()
        return float(loss.item())

    return step


def run(settings: Settings) -> None:
    torch.set_num_threads(settings.threads)
    dt.random.seed(0)
    config = GPT2Config(
        vocab_size=dt.dyn(VOCABULARY),
        hidden_size=dt.dyn(WIDTH),
        num_attention_heads=dt.dyn(HEADS),
        num_hidden_layers=LAYERS,
        max_position_embeddings=CONTEXT,
        gelu_approximation="none",  # PyTorch's faster form
    )
    model = GPT2(config)
    # Many batches: one that is learned by heart leads to subnormal numbers, which are slow.
    text = np.random.default_rng(0).integers(0, VOCABULARY, (500, BATCH, CONTEXT + 1))
    steps = {
        PEER: torch_step(model, text),
        WRITTEN: our_step(copy.deepcopy(model), text),
        OURS: our_step(model, text, dt.compile),
    }
    losses = {name: [steps[name]() for _ in range(5)] for name in (PEER, WRITTEN)}
    start = time.perf_counter()
    first = steps[OURS]()
    print(f"The first compiled step, with its trace: {show_seconds(time.perf_counter() - start)}")
    check_agreement(losses | {OURS: [first, *(steps[OURS]() for _ in range(4))]}, 1e-3)
    forward = limits.block_flops(model, BATCH, CONTEXT, causal=True)
    share = limits.of_arithmetic(3 * (forward + 2 * BATCH * CONTEXT * WIDTH * VOCABULARY))
    times = race({name: repeated(step) for name, step in steps.items()}, settings.rounds)
    report("A small GPT, a compiled training step", times, share)
    report(
        "A small GPT, a training step as written", {PEER: times[PEER], OURS: times[WRITTEN]}, share
    )
