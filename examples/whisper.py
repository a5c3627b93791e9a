"""Whisper ("Robust Speech Recognition via Large-Scale Weak Supervision"), with OpenAI's weights.

    espeak-ng -w speech.wav "Hello, how are you today?"
    python examples/whisper.py speech.wav

`dimtensor shapes examples/whisper.py` shows its shapes.
"""

from __future__ import annotations

import json
import math
import sys
import wave
from dataclasses import dataclass, fields
from typing import Final, TypeVar

import numpy as np
from tokenizers import Tokenizer

import dimtensor as dt
from dimtensor import Const, Dyn, IntTensor, Size, Tensor, models, nn

B = TypeVar("B")  # clips of 30 seconds
M = TypeVar("M")  # mel bands
S = TypeVar("S")  # the encoder's positions, one for two frames of the spectrogram
T = TypeVar("T")  # the text's length
D = TypeVar("D")  # width
V = TypeVar("V")  # vocabulary

RATE: Final = 16_000  # samples in a second
CLIP: Final = 30 * RATE
WINDOW: Final = 400
HOP: Final = 160


@dataclass
class Config:
    num_mel_bins: int = 80
    vocab_size: int = 51865
    d_model: int = 384
    max_source_positions: int = 1500
    encoder_attention_heads: int = 6
    encoder_ffn_dim: int = 1536
    encoder_layers: int = 4
    max_target_positions: int = 448
    decoder_attention_heads: int = 6
    decoder_ffn_dim: int = 1536
    decoder_layers: int = 4


def mel_filters(bands: Size[M]) -> Tensor[M, Const[201]]:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz, at 15 mels."""
    step = math.log(6.4) / 27
    mels = dt.linspace(0, 15 + math.log(RATE / 2000) / step, bands + 2)
    edges = dt.where(mels < 15, mels * 1000 / 15, 1000 * dt.exp(step * (mels - 15)))[:, None]
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = dt.fft.rfftfreq(WINDOW, 1 / RATE)[None, :]
    triangles = dt.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return dt.maximum(triangles, 0) * 2 / (high - low)


def log_mel(clips: Tensor[B, Const[480_000]], bands: Size[M]) -> Tensor[B, M, Const[3000]]:
    """The spectrogram in bels, down to 80 dB below each clip's peak, and scaled to about 1."""
    spectra = dt.stft(clips, WINDOW, HOP, window=dt.hanning(WINDOW + 1)[:-1])
    power = mel_filters(bands) @ abs(spectra[:, :, :-1]) ** 2
    bels = dt.log10(dt.maximum(power, 1e-10))
    return dt.maximum(bels, bels.max(axis=(1, 2), keepdims=True) - 8) / 4 + 1


class Encoder(nn.Module):
    def __init__(self, config: Config) -> None:
        width, heads, inner = config.d_model, config.encoder_attention_heads, config.encoder_ffn_dim
        self.conv1 = nn.Conv1d(config.num_mel_bins, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.positions = nn.Embedding(config.max_source_positions, width).freeze()  # sinusoids
        block = nn.TransformerEncoderLayer(width, heads, inner, 0.0, "gelu", norm_first=True)
        self.blocks = nn.TransformerEncoder(block, config.encoder_layers, nn.LayerNorm(width))

    def __call__(self, mels: Tensor[B, M, Const[3000]]) -> Tensor[B, Const[1500], D]:
        x = nn.gelu(self.conv2(nn.gelu(self.conv1(mels))))
        return self.blocks(x.swapaxes(1, 2) + self.positions.weight)


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        width, heads, inner = config.d_model, config.decoder_attention_heads, config.decoder_ffn_dim
        self.tokens = nn.Embedding(config.vocab_size, width)
        self.positions = nn.Embedding(config.max_target_positions, width)
        block = nn.TransformerDecoderLayer(width, heads, inner, 0.0, "gelu", norm_first=True)
        self.blocks = nn.TransformerDecoder(block, config.decoder_layers, nn.LayerNorm(width))

    def __call__(
        self,
        text: IntTensor[B, T],
        audio: Tensor[B, S, D],
        caches: list[nn.KVCache] | None = None,
        memory_caches: list[nn.KVCache] | None = None,
    ) -> Tensor[B, T, V]:
        """The logits of the token after each of `text`, which goes on from what is cached."""
        seen = caches[0].length if caches else 0
        x = self.tokens(text) + self.positions(seen + dt.arange(text.dims[1]))
        x = self.blocks(x, audio, causal=True, caches=caches, memory_caches=memory_caches)
        return nn.linear(x, self.tokens.weight)


class Whisper(nn.Module):
    def __init__(self, config: Config) -> None:
        self.config = config
        self.encoder = Encoder(config)
        self.decoder = Decoder(config)

    def listen(self, clips: Tensor[B, Const[480_000]]) -> Tensor[B, Const[1500], D]:
        return self.encoder(log_mel(clips, self.config.num_mel_bins))

    def __call__(self, clips: Tensor[B, Const[480_000]], text: IntTensor[B, T]) -> Tensor[B, T, V]:
        return self.decoder(text, self.listen(clips))


def attention_keys(theirs: str, ours: str) -> dict[str | tuple[str | None, ...], str]:
    q, k, v = (f"{theirs}.{part}_proj" for part in "qkv")
    return {
        (f"{q}.weight", f"{k}.weight", f"{v}.weight"): f"{ours}.in_proj_weight",
        (f"{q}.bias", None, f"{v}.bias"): f"{ours}.in_proj_bias",  # the keys have no bias
        f"{theirs}.out_proj": f"{ours}.out_proj",
    }


KEYS = nn.KeyMap(
    {
        "model.encoder": "encoder",
        "model.decoder.embed_tokens": "decoder.tokens",
        "model.*.embed_positions": "*.positions",
        "model.*.layer_norm": "*.blocks.norm",
        **attention_keys("model.*.layers.*.self_attn", "*.blocks.layers.*.self_attn"),
        **attention_keys("model.*.layers.*.encoder_attn", "*.blocks.layers.*.multihead_attn"),
        "model.*.layers.*.fc*": "*.blocks.layers.*.linear*",
        "model.*.layers.*.self_attn_layer_norm": "*.blocks.layers.*.norm1",
        "model.encoder.layers.*.final_layer_norm": "encoder.blocks.layers.*.norm2",
        "model.decoder.layers.*.encoder_attn_layer_norm": "decoder.blocks.layers.*.norm2",
        "model.decoder.layers.*.final_layer_norm": "decoder.blocks.layers.*.norm3",
    }
)


def load(name: str) -> tuple[Whisper, Tokenizer]:
    """A model and its tokenizer, from the Hub or a folder."""
    folder = models.download(name, "tokenizer.json")
    settings = json.loads((folder / "config.json").read_text())
    config = Config(**{field.name: settings[field.name] for field in fields(Config)})
    with nn.uninitialized():
        model = Whisper(config)
    nn.load(model, folder, rename=KEYS)
    return model.eval(), Tokenizer.from_file(str(folder / "tokenizer.json"))


def read_clips(path: str) -> Tensor[Dyn, Const[480_000]]:
    """A WAV file in mono at 16 kHz, cut into clips. Silence fills the last."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2 or not file.getnframes():
            raise ValueError(f"{path} must hold samples of 16 bits")
        rate, channels = file.getframerate(), file.getnchannels()
        data = np.frombuffer(file.readframes(file.getnframes()), np.int16)
    samples = (dt.asarray(data).reshape(-1, channels) / 32768).mean(axis=1)
    length = len(samples) * RATE // rate
    resampled = dt.fft.irfft(dt.fft.rfft(samples, norm="forward"), length, norm="forward")
    return dt.pad(resampled, (0, -length % CLIP)).reshape(-1, CLIP)


def transcribe(path: str, language: str = "en", name: str = "openai/whisper-tiny") -> str:
    model, tokenizer = load(name)
    task = f"<|startoftranscript|><|{language}|><|transcribe|><|notimestamps|>"
    prompt = tokenizer.encode(task, add_special_tokens=False).ids
    room = model.config.max_target_positions - len(prompt)
    defaults = models.generation_defaults(name)
    text = ""
    for clip in read_clips(path):
        audio = model.listen(clip[None])
        caches = [[nn.KVCache() for _ in range(model.config.decoder_layers)] for _ in range(2)]
        (tokens,) = models.generate(
            model.decoder, [prompt], audio, *caches, max_new_tokens=room, defaults=defaults
        )
        text += tokenizer.decode(tokens)
    return text.strip()


if __name__ == "__main__":
    print(transcribe(*sys.argv[1:]))
