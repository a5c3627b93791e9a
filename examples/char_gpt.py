"""Train a small character-level GPT on a text file, plot its loss, and print a sample.

    python examples/char_gpt.py [TEXT_FILE]

Without a file it reads the language reference that comes with Python. Stop it with Ctrl-C; the same
command then goes on to the numbers that an unbroken run gives. It needs the `examples` extra.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import signal
import sys
import threading
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from pydoc_data.topics import topics
from typing import Generic, TypeVar

import numpy as np
from matplotlib.figure import Figure
from tqdm import tqdm

import dimtensor as dt
from dimtensor import Dim, Dyn, IntTensor, Size, Tensor, nn

B = TypeVar("B")
S = TypeVar("S")
V = TypeVar("V")
D = TypeVar("D")
H = TypeVar("H")

SAVE_EVERY = 100


class Batch(Dim): ...


class Seq(Dim): ...


class Block(nn.Module, Generic[D, H]):
    def __init__(self, width: Size[D], heads: Size[H], dropout: float) -> None:
        self.norm1 = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def __call__(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        x = x + self.dropout(self.attention(self.norm1(x), causal=True))
        return x + self.dropout(self.down(nn.gelu(self.up(self.norm2(x)))))


class CharGPT(nn.Module, Generic[V, D, H]):
    def __init__(
        self,
        vocab: Size[V],
        width: Size[D],
        heads: Size[H],
        *,
        layers: int,
        context: int,
        dropout: float,
    ) -> None:
        self.context = context
        self.tokens = nn.parameter(0.02 * dt.random.randn(vocab, width))
        self.positions = nn.parameter(0.02 * dt.random.randn(context, width))
        self.blocks = [Block(width, heads, dropout) for _ in range(layers)]
        self.norm = nn.LayerNorm(width)

    def __call__(self, ids: IntTensor[B, S]) -> Tensor[B, S, V]:
        x = nn.embedding(ids, self.tokens) + nn.embedding(dt.arange(ids.dims[1]), self.positions)
        for block in self.blocks:
            x = block(x)
        return nn.linear(self.norm(x), self.tokens)  # the head is tied to the embedding

    def sample(self, prompt: list[int], length: int, temperature: float = 0.8) -> list[int]:
        ids = list(prompt)
        for _ in range(length):
            logits = self(dt.asarray([ids[-self.context :]], dtype=dt.int64))
            ids.append(int(dt.random.categorical(logits[0, -1] / temperature)))
        return ids


class Trainer:
    """A model, with all else that decides its next step."""

    def __init__(self, text: str, options: argparse.Namespace) -> None:
        dt.random.seed(options.seed)
        self.alphabet = sorted(set(text))
        codes = {character: code for code, character in enumerate(self.alphabet)}
        self.ids: IntTensor[Dyn] = dt.asarray([codes[c] for c in text], dtype=dt.int64)
        self.model = CharGPT(
            len(self.alphabet),
            options.width,
            options.heads,
            layers=options.layers,
            context=options.context,
            dropout=options.dropout,
        )
        matrices = [p for p in self.model.parameters() if p.ndim > 1]
        vectors = [p for p in self.model.parameters() if p.ndim == 1]
        self.optimizer = dt.optim.AdamW(
            [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}],
            lr=options.lr,
            betas=(0.9, 0.99),
            weight_decay=0.1,
        )
        self.schedule = dt.optim.cosine_schedule(
            options.lr,
            total_steps=options.steps,
            warmup_steps=options.steps // 20,
            final_lr=options.lr / 10,
        )
        self.batches = dt.optim.Batches(len(text) - options.context, Batch(options.batch))

    def next_batch(self) -> tuple[IntTensor[Batch, Seq], IntTensor[Batch, Seq]]:
        """Windows of the text, and the same windows one character later."""
        places = next(self.batches)[:, None] + dt.arange(Seq(self.model.context))
        return self.ids[places], self.ids[places + 1]

    def step(self) -> float:
        ids, targets = self.next_batch()
        with dt.Tape() as tape:
            loss = nn.cross_entropy(self.model(ids), targets)
        self.optimizer.lr = self.schedule(self.optimizer.steps)
        self.optimizer.step(tape.gradients(loss).clip_norm(1.0))
        return float(loss)

    def save(self, path: Path) -> None:
        nn.save(self.model, path, optimizer=self.optimizer, batches=self.batches)

    def load(self, path: Path) -> None:
        nn.load(self.model, path, optimizer=self.optimizer, batches=self.batches)


def train(trainer: Trainer, steps: int, folder: Path) -> list[float]:
    """Go on from the folder's checkpoint until `steps` or Ctrl-C. Returns every step's loss."""
    checkpoint, log = folder / "checkpoint.safetensors", folder / "losses.json"
    losses: list[float] = []
    if checkpoint.exists():
        trainer.load(checkpoint)
        losses = json.loads(log.read_text())[: trainer.optimizer.steps]
        print(f"Resuming from step {len(losses)}.")
    with deferred_interrupt() as stop, tqdm(initial=len(losses), total=steps, unit="step") as bar:
        finished = len(losses) >= steps
        while not finished:
            losses.append(trainer.step())
            bar.set_postfix(loss=f"{np.mean(losses[-20:]):.3f}", refresh=False)
            bar.update()
            finished = stop.is_set() or len(losses) == steps
            if finished or len(losses) % SAVE_EVERY == 0:
                # The log goes first: one that runs ahead of the checkpoint is cut on resuming.
                (draft := log.with_suffix(".tmp")).write_text(json.dumps(losses))
                draft.replace(log)
                trainer.save(checkpoint)
    return losses


@contextmanager
def deferred_interrupt() -> Generator[threading.Event, None, None]:
    """In this block Ctrl-C only sets a flag, so that no step is left half done."""
    stop = threading.Event()
    usual = signal.signal(signal.SIGINT, lambda *_: stop.set())
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, usual)


def plot(losses: list[float], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    steps = np.arange(1, len(losses) + 1)
    window = max(1, len(losses) // 40)
    smooth = np.convolve(losses, np.ones(window) / window, "valid")
    axes.plot(steps, losses, color="C0", alpha=0.3, linewidth=0.8, label="each batch")
    axes.plot(steps[: len(smooth)] + (window - 1) / 2, smooth, label=f"mean of {window}")
    axes.set(title="Training loss", xlabel="step", ylabel="cross-entropy (nats a character)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=120)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", nargs="?", type=Path, help="a UTF-8 text file")
    for name, kind, default, meaning in (
        ("out", Path, Path("char_gpt_run"), "the folder for the checkpoint and the plot"),
        ("steps", positive, 1500, "training steps in all"),
        ("batch", positive, 12, "windows of text in a step"),
        ("context", positive, 64, "characters in a window"),
        ("width", positive, 128, "features for each character"),
        ("heads", positive, 4, "attention heads, which must divide the width"),
        ("layers", positive, 4, "transformer blocks"),
        ("dropout", float, 0.05, "the share of each branch that is dropped"),
        ("lr", float, 2e-3, "the peak learning rate"),
        ("seed", int, 0, "fixes weights, batches and dropout"),
        ("sample", positive, 400, "characters to write at the end"),
    ):
        parser.add_argument(f"--{name}", type=kind, default=default, help=f"{meaning} ({default})")
    return parser.parse_args(arguments)


def read_text(options: argparse.Namespace) -> str:
    try:
        text: str = (
            options.text.read_text("utf-8-sig") if options.text else "".join(topics.values())
        )
    except UnicodeDecodeError as error:
        raise ValueError(f"{options.text} is not UTF-8 text: {error}") from None
    if len(text) < (least := options.context + options.batch):
        raise ValueError(f"the text has {len(text)} characters, and one batch needs {least}")
    return text


def claim_folder(text: str, options: argparse.Namespace) -> None:
    """Make the output folder. One that holds another run's checkpoint is refused."""
    free = ("out", "sample", "steps")
    settings = {name: value for name, value in vars(options).items() if name not in free}
    settings["text"] = hashlib.sha256(text.encode()).hexdigest()
    record = options.out / "settings.json"
    if (options.out / "checkpoint.safetensors").exists():
        earlier = json.loads(record.read_text())
        if changed := ", ".join(name for name in settings if earlier.get(name) != settings[name]):
            raise ValueError(
                f"{options.out} holds a run with another {changed}; choose a new --out"
            )
    else:
        options.out.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(settings, indent=2))


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    try:
        text = read_text(options)
        trainer = Trainer(text, options)
        claim_folder(text, options)
        losses = train(trainer, options.steps, options.out)
    except (OSError, ValueError) as error:
        sys.exit(f"char_gpt: {error}")
    plot(losses, options.out / "loss.png")
    print(f"Loss {losses[0]:.2f} -> {np.mean(losses[-20:]):.2f}; see {options.out / 'loss.png'}")
    if len(losses) < options.steps:
        print(f"Stopped after step {len(losses)}. Run the same command to go on.")
        return
    ids = trainer.model.eval().sample([trainer.alphabet.index(text[0])], options.sample)
    print("\nSample:\n" + "".join(trainer.alphabet[code] for code in ids))


if __name__ == "__main__":
    main()
