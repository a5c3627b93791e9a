"""A vision transformer learns to tell four shapes apart in noisy pictures.

Run it with `python examples/vision_transformer.py`, and check its shapes with `mypy`.
"""

from __future__ import annotations

from typing import Final, Generic, TypeVar

import dimtensor as dt
from dimtensor import Const, Dim, Div, IntTensor, Mul, Size, Tensor, nn

B = TypeVar("B")  # pictures
C = TypeVar("C")  # channels
R = TypeVar("R")  # a picture's side, in pixels
P = TypeVar("P")  # a patch's side
D = TypeVar("D")  # width
H = TypeVar("H")  # heads
N = TypeVar("N")  # classes

SIDE: Final = 12
SHAPES: Final = ("a row", "a column", "a square", "a diagonal")


class Batch(Dim): ...


class VisionTransformer(nn.Module, Generic[C, R, P, D, H, N]):
    def __init__(
        self,
        channels: Size[C],
        side: Size[R],
        patch: Size[P],
        width: Size[D],
        heads: Size[H],
        classes: Size[N],
        depth: int = 2,
    ) -> None:
        patches = (side // patch) * (side // patch)
        self.to_patches = nn.Conv2d(channels, width, patch, stride=patch)
        self.positions: Tensor[Mul[Div[R, P], Div[R, P]], D] = nn.parameter(
            0.02 * dt.random.randn(patches, width)
        )
        self.class_token = nn.parameter(dt.zeros((1, 1, width)))
        self.blocks = [
            nn.TransformerEncoderLayer(width, heads, 2 * width, 0.0, "gelu", norm_first=True)
            for _ in range(depth)
        ]
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, classes)

    def __call__(self, pictures: Tensor[B, C, R, R]) -> Tensor[B, N]:
        patches = dt.flatten(self.to_patches(pictures), 2).swapaxes(1, 2) + self.positions
        batch, _, width = patches.dims
        x = dt.concat([dt.broadcast_to(self.class_token, (batch, 1, width)), patches], axis=1)
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x[:, 0]))


def draw(count: Size[B]) -> tuple[Tensor[B, Const[1], Const[12], Const[12]], IntTensor[B]]:
    """Pictures of one shape each, at a random place, and the index of each in SHAPES."""
    labels = dt.random.integers(0, len(SHAPES), (count,))
    y = dt.arange(SIDE)[:, None] - dt.random.integers(3, SIDE - 3, (count, 1, 1))
    x = dt.arange(SIDE)[None, :] - dt.random.integers(3, SIDE - 3, (count, 1, 1))
    reach = dt.maximum(abs(x), abs(y))
    kind = labels[:, None, None]
    lines = ((kind == 0) & (y == 0)) | ((kind == 1) & (x == 0)) | ((kind == 3) & (x == y))
    ink = (lines & (reach <= 3)) | ((kind == 2) & (reach <= 1))
    return ink[:, None] + 0.1 * dt.random.randn(count, 1, SIDE, SIDE), labels


def main(steps: int = 200) -> float:
    """Train, and return the accuracy on new pictures."""
    dt.random.seed(0)
    model = VisionTransformer(channels=1, side=SIDE, patch=4, width=32, heads=4, classes=4)
    optimizer = dt.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(1, steps + 1):
        pictures, labels = draw(Batch(32))
        with dt.Tape() as tape:
            loss = nn.cross_entropy(model(pictures), labels)
        optimizer.step(tape.gradients(loss).clip_norm(1.0))
        if step % 25 == 0:
            print(f"step {step:3}: loss {float(loss):.3f}")

    pictures, labels = draw(Batch(400))
    accuracy = float((model.eval()(pictures).argmax(axis=-1) == labels).mean())
    print(f"{accuracy:.0%} of new pictures are told right")
    return accuracy


if __name__ == "__main__":
    main()
