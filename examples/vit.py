"""ViT ("An Image is Worth 16x16 Words") names what is in a photograph, with Google's weights.

Run it with `python examples/vit.py photo.jpg`, and see its shapes with
`dimtensor shapes examples/vit.py`.
"""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

import dimtensor as dt
from dimtensor import Const, Size, Tensor, models, nn

B = TypeVar("B")  # images
C = TypeVar("C")  # channels
R = TypeVar("R")  # an image's side, in pixels
S = TypeVar("S")  # tokens: one for the class, and one for each patch
D = TypeVar("D")  # width
N = TypeVar("N")  # classes


@dataclass
class Config:
    num_labels: int
    image_size: int = 224
    patch_size: int = 16
    num_channels: int = 3
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_attention_heads: int = 12
    num_hidden_layers: int = 12
    layer_norm_eps: float = 1e-12


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        self.norm1 = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.attention = nn.MultiheadAttention(config.hidden_size, config.num_attention_heads)
        self.norm2 = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.up = nn.Linear(config.hidden_size, config.intermediate_size)
        self.down = nn.Linear(config.intermediate_size, config.hidden_size)

    def __call__(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        x = x + self.attention(self.norm1(x))
        return x + self.down(nn.gelu(self.up(self.norm2(x))))


class ViT(nn.Module):
    def __init__(self, config: Config) -> None:
        width, patch = config.hidden_size, config.patch_size
        across = config.image_size // patch
        self.to_patches = nn.Conv2d(config.num_channels, width, patch, stride=patch)
        self.class_token = nn.parameter(dt.zeros((1, 1, width)))
        self.positions = nn.parameter(0.02 * dt.random.randn(1, 1 + across * across, width))
        self.blocks = [Block(config) for _ in range(config.num_hidden_layers)]
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.head = nn.Linear(width, config.num_labels)

    def __call__(self, images: Tensor[B, C, R, R]) -> Tensor[B, N]:
        patches = dt.flatten(self.to_patches(images), 2).swapaxes(1, 2)
        class_tokens = dt.repeat(self.class_token, images.dims[0], axis=0)
        x = dt.concat([class_tokens, patches], axis=1) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x[:, 0]))


LAYER = "vit.encoder.layer.*"
QKV = tuple(f"{LAYER}.attention.attention.{part}.*" for part in ("query", "key", "value"))
KEYS = nn.KeyMap(
    {
        "vit.embeddings.patch_embeddings.projection": "to_patches",
        "vit.embeddings.cls_token": "class_token",
        "vit.embeddings.position_embeddings": "positions",
        f"{LAYER}.layernorm_before": "blocks.*.norm1",
        QKV: "blocks.*.attention.in_proj_*",
        f"{LAYER}.attention.output.dense": "blocks.*.attention.out_proj",
        f"{LAYER}.layernorm_after": "blocks.*.norm2",
        f"{LAYER}.intermediate.dense": "blocks.*.up",
        f"{LAYER}.output.dense": "blocks.*.down",
        "vit.layernorm": "norm",
        "classifier": "head",
    }
)


def load(name: str) -> tuple[ViT, Config, list[str]]:
    """A model from the Hub or a folder, its config, and the name of each class."""
    folder = models.download(name)
    settings = json.loads((folder / "config.json").read_text())
    labels = [settings["id2label"][str(i)] for i in range(len(settings["id2label"]))]
    given = {field.name: settings[field.name] for field in fields(Config)[1:]}
    config = Config(len(labels), **given)
    with nn.uninitialized():
        model = ViT(config)
    nn.load(model, folder, rename=KEYS)
    return model.eval(), config, labels


def read_image(path: str | Path, side: Size[R]) -> Tensor[Const[3], R, R]:
    """An image as a square, channels first, from -1 to 1."""
    with Image.open(path) as image:
        upright = ImageOps.exif_transpose(image).convert("RGB")
    resized = upright.resize((side, side), Image.Resampling.BILINEAR)
    pixels = dt.asarray(np.asarray(resized)).realize((side, side, 3))
    return pixels.transpose(2, 0, 1) / 127.5 - 1


def main(path: str, name: str = "google/vit-base-patch16-224") -> None:
    model, config, labels = load(name)
    logits = model(read_image(path, config.image_size)[None])
    chances, classes = dt.top_k(dt.softmax(logits[0], axis=-1), 3)
    for chance, index in zip(chances, classes, strict=True):
        print(f"{float(chance):4.0%}  {labels[int(index)]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
