"""T5 ("Exploring the Limits of Transfer Learning") translates, with Google's weights.

Run it with `python examples/t5.py "translate English to German: Good morning."`, and see its
shapes with `dimtensor shapes examples/t5.py`.
"""

from __future__ import annotations

import json
import math
import sys
from dataclasses import dataclass, fields
from typing import TypeVar

from tokenizers import Tokenizer

import dimtensor as dt
from dimtensor import BoolTensor, Const, Dyn, IntTensor, Tensor, models, nn

B = TypeVar("B")  # texts
S = TypeVar("S")  # the source's length
T = TypeVar("T")  # the target's length
D = TypeVar("D")  # width
H = TypeVar("H")  # heads
V = TypeVar("V")  # vocabulary

PAD, END = 0, 1  # the decoder starts from PAD


@dataclass
class Config:
    vocab_size: int = 32128
    d_model: int = 512
    d_kv: int = 64
    d_ff: int = 2048
    num_heads: int = 8
    num_layers: int = 6
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6


class RelativeBias(nn.Module):
    """For each head, a learned score for the distance from a query to a key."""

    def __init__(self, config: Config, both_ways: bool) -> None:
        self.both_ways = both_ways
        self.buckets = config.relative_attention_num_buckets // (2 if both_ways else 1)
        self.farthest = config.relative_attention_max_distance
        self.scores = nn.Embedding(config.relative_attention_num_buckets, config.num_heads)

    def bucket(self, distance: IntTensor[T, S]) -> IntTensor[T, S]:
        """Half of the buckets hold one distance each, and the others ever wider ranges."""
        near = self.buckets // 2
        share = dt.log(dt.maximum(distance, near) / near) / math.log(self.farthest / near)
        far = near + (share * (self.buckets - near)).astype(dt.int64)
        return dt.where(distance < near, distance, dt.minimum(far, self.buckets - 1))

    def __call__(self, queries: IntTensor[T], keys: IntTensor[S]) -> Tensor[Const[1], H, T, S]:
        ahead = keys[None, :] - queries[:, None]
        if self.both_ways:
            buckets = self.bucket(abs(ahead)) + self.buckets * (ahead > 0)
        else:
            buckets = self.bucket(dt.maximum(-ahead, 0))
        return self.scores(buckets).transpose(2, 0, 1)[None]


def norm(config: Config) -> nn.RMSNorm:
    return nn.RMSNorm(config.d_model, config.layer_norm_epsilon)


def attention(config: Config) -> nn.MultiheadAttention:
    return nn.MultiheadAttention(
        config.d_model, config.num_heads, bias=False, head_dim=config.d_kv, scale=1.0
    )


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        self.norm = norm(config)
        self.up = nn.Linear(config.d_model, config.d_ff, bias=False)
        self.down = nn.Linear(config.d_ff, config.d_model, bias=False)

    def __call__(self, x: Tensor[B, S, D]) -> Tensor[B, S, D]:
        return x + self.down(nn.relu(self.up(self.norm(x))))


class EncoderBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        self.norm, self.attention = norm(config), attention(config)
        self.feed_forward = FeedForward(config)

    def __call__(
        self, x: Tensor[B, S, D], real: BoolTensor[B, S], bias: Tensor[Const[1], H, S, S]
    ) -> Tensor[B, S, D]:
        x = x + self.attention(self.norm(x), key_mask=real, bias=bias)
        return self.feed_forward(x)


class DecoderBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        self.norm, self.attention = norm(config), attention(config)
        self.cross_norm, self.cross_attention = norm(config), attention(config)
        self.feed_forward = FeedForward(config)

    def __call__(
        self,
        x: Tensor[B, T, D],
        memory: Tensor[B, S, D],
        real: BoolTensor[B, S],
        bias: Tensor[Const[1], H, T, Dyn],
        cache: nn.KVCache,
        memory_cache: nn.KVCache,
    ) -> Tensor[B, T, D]:
        x = x + self.attention(self.norm(x), bias=bias, causal=True, cache=cache)
        query = self.cross_norm(x)
        x = x + self.cross_attention(query, memory, key_mask=real, memory_cache=memory_cache)
        return self.feed_forward(x)


class T5(nn.Module):
    def __init__(self, config: Config) -> None:
        self.embed = nn.Embedding(config.vocab_size, config.d_model)
        self.encoder_bias = RelativeBias(config, both_ways=True)
        self.encoder = [EncoderBlock(config) for _ in range(config.num_layers)]
        self.encoder_norm = norm(config)
        self.decoder_bias = RelativeBias(config, both_ways=False)
        self.decoder = [DecoderBlock(config) for _ in range(config.num_layers)]
        self.decoder_norm = norm(config)

    def encode(self, source: IntTensor[B, S], real: BoolTensor[B, S]) -> Tensor[B, S, D]:
        places = dt.arange(source.dims[1])
        x, bias = self.embed(source), self.encoder_bias(places, places)
        for block in self.encoder:
            x = block(x, real, bias)
        return self.encoder_norm(x)

    def decode(
        self,
        target: IntTensor[B, T],
        memory: Tensor[B, S, D],
        real: BoolTensor[B, S],
        caches: list[nn.KVCache],
        memory_caches: list[nn.KVCache],
    ) -> Tensor[B, T, V]:
        """The logits of the token after each of `target`, which goes on from what is cached."""
        seen, length = caches[0].length, target.dims[1]
        bias = self.decoder_bias(seen + dt.arange(length), dt.arange(seen + length))
        x = self.embed(target)
        for block, cache, memory_cache in zip(self.decoder, caches, memory_caches, strict=True):
            x = block(x, memory, real, bias, cache, memory_cache)
        return nn.linear(self.decoder_norm(x) / math.sqrt(x.shape[-1]), self.embed.weight)

    def new_caches(self) -> tuple[list[nn.KVCache], list[nn.KVCache]]:
        return [nn.KVCache() for _ in self.decoder], [nn.KVCache() for _ in self.decoder]

    def __call__(self, source: IntTensor[B, S], target: IntTensor[B, T]) -> Tensor[B, T, V]:
        real = source != PAD
        return self.decode(target, self.encode(source, real), real, *self.new_caches())


OWN, CROSS = "*.block.*.layer.0", "decoder.block.*.layer.1"
KEYS = nn.KeyMap(
    {
        "shared": "embed",
        "*.block.0.layer.0.SelfAttention.relative_attention_bias": "*_bias.scores",
        "*.final_layer_norm": "*_norm",
        f"{OWN}.layer_norm": "*.*.norm",
        tuple(f"{OWN}.SelfAttention.{part}.*" for part in "qkv"): "*.*.attention.in_proj_*",
        f"{OWN}.SelfAttention.o": "*.*.attention.out_proj",
        f"{CROSS}.layer_norm": "decoder.*.cross_norm",
        tuple(
            f"{CROSS}.EncDecAttention.{p}.*" for p in "qkv"
        ): "decoder.*.cross_attention.in_proj_*",
        f"{CROSS}.EncDecAttention.o": "decoder.*.cross_attention.out_proj",
        f"{CROSS}.EncDecAttention.relative_attention_bias": None,  # saved, but never used
        "encoder.block.*.layer.1.layer_norm": "encoder.*.feed_forward.norm",
        "encoder.block.*.layer.1.DenseReluDense.wi": "encoder.*.feed_forward.up",
        "encoder.block.*.layer.1.DenseReluDense.wo": "encoder.*.feed_forward.down",
        "decoder.block.*.layer.2.layer_norm": "decoder.*.feed_forward.norm",
        "decoder.block.*.layer.2.DenseReluDense.wi": "decoder.*.feed_forward.up",
        "decoder.block.*.layer.2.DenseReluDense.wo": "decoder.*.feed_forward.down",
    }
)


def load(name: str = "google-t5/t5-small") -> tuple[T5, Tokenizer]:
    """A model and its tokenizer, from the Hub or a folder."""
    folder = models.download(name, "tokenizer.json")
    settings = json.loads((folder / "config.json").read_text())
    config = Config(**{f.name: settings.get(f.name, f.default) for f in fields(Config)})
    with nn.uninitialized():
        model = T5(config)
    nn.load(model, folder, rename=KEYS)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_padding(pad_id=PAD)
    return model.eval(), tokenizer


def answer(model: T5, tokenizer: Tokenizer, texts: list[str], num_beams: int = 4) -> list[str]:
    """Each text starts with its task, such as "summarize: "."""
    rows = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    source = dt.asarray(rows).realize((len(rows), len(rows[0])))
    real = source != PAD
    inputs = model.encode(source, real), real, *model.new_caches()
    start = [[PAD] for _ in texts]
    tokens = models.generate(
        model.decode, start, *inputs, max_new_tokens=200, eos_token_id=END, num_beams=num_beams
    )
    return [tokenizer.decode(row) for row in tokens]


if __name__ == "__main__":
    texts = sys.argv[1:] or ["translate English to German: The house is wonderful."]
    print(*answer(*load(), texts), sep="\n")
