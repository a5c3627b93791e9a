"""The sizes and settings of each model. Fields have the names that transformers gives them."""

from __future__ import annotations

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from dimtensor import ShapeError, Size

V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
H = TypeVar("H")  # heads


@dataclass(frozen=True, kw_only=True)
class Config(Generic[V, D, H]):
    """What every model has. A model takes its type parameters from its config."""

    vocab_size: Size[V]
    hidden_size: Size[D]
    num_attention_heads: Size[H]
    num_hidden_layers: int
    max_position_embeddings: int
    initializer_range: float = 0.02

    def __post_init__(self) -> None:
        _check_fields(self)
        _check_multiple(self, "hidden_size", "num_attention_heads")


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Config[V, D, H]):
    """What every model that generates has."""

    tie_word_embeddings: bool = True
    eos_token_id: int | tuple[int, ...] | None = None
    is_causal: bool = True  # whether a token sees only those before it


@dataclass(frozen=True, kw_only=True)
class GPT2Config(DecoderConfig[V, D, H]):
    """The sizes of a `GPT2`. `intermediate_size` is four times the width, unless it is given."""

    intermediate_size: int | None = None
    gelu_approximation: Literal["none", "tanh"] = "tanh"
    layer_norm_eps: float = 1e-5
    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    hidden_dropout: float = 0.0


@dataclass(frozen=True, kw_only=True)
class BertConfig(Config[V, D, H]):
    """The sizes of a `Bert`."""

    intermediate_size: int
    type_vocab_size: int = 2
    gelu_approximation: Literal["none", "tanh"] = "none"
    layer_norm_eps: float = 1e-12
    attention_dropout: float = 0.0
    hidden_dropout: float = 0.0
    is_causal: bool = False  # whether a token sees only those before it
    pad_token_id: int | None = None  # looking up its embedding adds nothing to the gradient


@dataclass(frozen=True, kw_only=True)
class RopeScaling:
    """Stretches rotary positions over a context that is `factor` times as long.

    Every frequency is divided by `factor`, unless `original_max_position_embeddings` is given.
    Then, as in Llama 3, one that turns more than `high_freq_factor` times in the original context
    is kept, one that turns fewer than `low_freq_factor` times is divided, and the rest are blended.
    """

    factor: float
    original_max_position_embeddings: int | None = None
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0

    def __post_init__(self) -> None:
        _check_fields(self)
        if self.low_freq_factor >= self.high_freq_factor:
            raise ValueError("low_freq_factor must be less than high_freq_factor")

    def scale(self, frequency: float) -> float:
        """The stretched form of a frequency, in radians per position."""
        turns = (self.original_max_position_embeddings or 0) * frequency / math.tau
        kept = (turns - self.low_freq_factor) / (self.high_freq_factor - self.low_freq_factor)
        kept = min(1.0, max(0.0, kept))
        return kept * frequency + (1 - kept) * frequency / self.factor


@dataclass(frozen=True, kw_only=True)
class LlamaConfig(DecoderConfig[V, D, H]):
    """The sizes of a `Llama`. Each head has its own keys, unless `num_key_value_heads` is given."""

    intermediate_size: int
    num_key_value_heads: int | None = None
    tie_word_embeddings: bool = False
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    rope_scaling: RopeScaling | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    attention_dropout: float = 0.0
    pad_token_id: int | None = None  # looking up its embedding adds nothing to the gradient

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_key_value_heads is not None:
            _check_multiple(self, "num_attention_heads", "num_key_value_heads")


def _check_fields(config: Config[V, D, H] | RopeScaling) -> None:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if need := _unmet_need(field.name, str(field.type), value):
            raise ValueError(f"{field.name} must be {need}, not {value!r}")


def _unmet_need(name: str, annotation: str, value: object) -> str | None:
    """What a field must hold, if `value` is not that."""
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if value is None and annotation.endswith("None"):
        return None
    if name == "eos_token_id":
        tokens = value if isinstance(value, tuple | list) else (value,)
        return None if all(isinstance(t, numbers.Integral) for t in tokens) else "one or more ints"
    if name == "pad_token_id":
        return None if isinstance(value, numbers.Integral) else "an int"
    if name == "rope_scaling":
        return None if isinstance(value, RopeScaling) else "a RopeScaling"
    if name == "gelu_approximation":
        return None if value in ("none", "tanh") else "'none' or 'tanh'"
    if name.endswith("dropout"):
        return None if 0 <= number <= 1 else "a probability"
    if annotation.startswith(("Size", "int")):
        return None if isinstance(value, numbers.Integral) and number > 0 else "a positive int"
    if annotation == "float":
        return None if 0 < number < math.inf else "a positive number"
    return "true or false" if annotation == "bool" and not isinstance(value, bool) else None


def _check_multiple(config: object, whole: str, part: str) -> None:
    a, b = getattr(config, whole), getattr(config, part)
    if a % b:
        raise ShapeError(f"{whole}, {a}, must be a multiple of {part}, {b}")
