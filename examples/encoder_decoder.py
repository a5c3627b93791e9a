"""An encoder-decoder transformer learns to reverse strings of digits of any length up to six.

Run it with `python examples/encoder_decoder.py`, and check its shapes with `mypy`.
"""

from __future__ import annotations

from typing import Final, Generic, TypeVar

import dimtensor as dt
from dimtensor import Const, Dim, Dyn, IntTensor, Size, Tensor, nn

B = TypeVar("B")  # strings
S = TypeVar("S")  # the source's length
T = TypeVar("T")  # the target's length
V = TypeVar("V")  # tokens
D = TypeVar("D")  # width
H = TypeVar("H")  # heads

PAD: Final = 10  # the tokens below it are the digits
START: Final = 11
TOKENS: Final = 12
LONGEST: Final = 6


class Batch(Dim): ...


class Translator(nn.Module, Generic[V, D, H]):
    def __init__(self, tokens: Size[V], width: Size[D], heads: Size[H]) -> None:
        self.embed = nn.Embedding(tokens, width)
        self.positions = nn.SinusoidalPositions(width, base=20.0)
        self.transformer = nn.Transformer(width, heads, 1, 2, 2 * width, 0.0, norm_first=True)
        self.head = nn.Linear(width, tokens)

    def __call__(self, source: IntTensor[B, S], target: IntTensor[B, T]) -> Tensor[B, T, V]:
        """The logits of the token that follows each of `target`."""
        hidden = self.transformer(
            self.positions(self.embed(source)),
            self.positions(self.embed(target)),
            src_key_mask=source != PAD,
            causal=True,
        )
        return self.head(hidden)

    def translate(self, source: IntTensor[B, S], length: int) -> IntTensor[B, Dyn]:
        """Decode greedily. With the caches, each step computes only the newest position."""
        present, decoder = source != PAD, self.transformer.decoder
        memory = self.transformer.encoder(self.positions(self.embed(source)), key_mask=present)
        caches = [nn.KVCache() for _ in decoder.layers]
        memory_caches = [nn.KVCache() for _ in decoder.layers]
        tokens: list[IntTensor[B, Const[1]]] = [dt.full((source.dims[0], 1), START)]
        for position in range(length):
            x = self.positions(self.embed(tokens[-1]), position)
            x = decoder(
                x, memory, memory_key_mask=present, caches=caches, memory_caches=memory_caches
            )
            tokens.append(self.head(x).argmax(axis=-1))
        return dt.concat(tokens[1:], axis=1)


def draw(count: Size[B]) -> tuple[IntTensor[B, Const[6]], IntTensor[B, Const[6]]]:
    """Strings of digits and their reversals, both padded at the end."""
    digits = dt.random.integers(0, PAD, (count, LONGEST))
    mirrored = dt.random.integers(0, LONGEST, (count, 1)) - dt.arange(LONGEST)[None, :]
    reversal = dt.take_along_axis(digits, dt.maximum(mirrored, 0), axis=1)
    return dt.where(mirrored >= 0, digits, PAD), dt.where(mirrored >= 0, reversal, PAD)


def spell(tokens: IntTensor[S]) -> str:
    return "".join(str(int(token)) for token in tokens if token < PAD)


def main(steps: int = 400) -> float:
    """Train, and return the share of new strings that are reversed without a fault."""
    dt.random.seed(0)
    model = Translator(TOKENS, width=32, heads=4)
    optimizer = dt.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(steps):
        source, target = draw(Batch(32))
        shifted = dt.concat([dt.full((source.dims[0], 1), START), target[:, :-1]], axis=1)
        with dt.Tape() as tape:
            loss = nn.cross_entropy(model(source, shifted), target)
        optimizer.lr = 5e-3 * min(1, 2 * (1 - step / steps))
        optimizer.step(tape.gradients(loss).clip_norm(1.0))
        if step % 50 == 0:
            print(f"step {step:3}: loss {float(loss):.3f}")

    source, target = draw(Batch(200))
    guess = model.eval().translate(source, LONGEST)
    for row in range(3):
        print(f"{spell(source[row])} -> {spell(guess[row])}")
    accuracy = float((guess == target).all(axis=1).mean())
    print(f"{accuracy:.0%} of new strings are reversed without a fault")
    return accuracy


if __name__ == "__main__":
    main()
