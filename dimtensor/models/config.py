"""The sizes and settings of each model. Fields have the names that transformers gives them."""

from __future__ import annotations

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, TypeVar

from dimtensor import ShapeError, Size

V = TypeVar("V")  # vocabulary
D = TypeVar("D")  # width
H = TypeVar("H")  # heads

LAYER_TYPES = ("full_attention", "sliding_attention")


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
        if self._heads_share_the_width():
            _check_multiple(self, "hidden_size", "num_attention_heads")

    def _heads_share_the_width(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class DecoderConfig(Config[V, D, H]):
    """What every model that generates has."""

    tie_word_embeddings: bool = True
    eos_token_id: int | tuple[int, ...] | None = None
    is_causal: bool = True  # whether a token sees only those before it


@dataclass(frozen=True, kw_only=True)
class GPT2Config(DecoderConfig[V, D, H]):
    """The sizes of a `GPT2`. `intermediate_size` is four times the width, unless it is given."""

    model_type: ClassVar[str] = "gpt2"

    intermediate_size: int | None = None
    gelu_approximation: Literal["none", "tanh"] = "tanh"
    layer_norm_eps: float = 1e-5
    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    hidden_dropout: float = 0.0


@dataclass(frozen=True, kw_only=True)
class BertConfig(Config[V, D, H]):
    """The sizes of a `Bert`. `model_type` says which of the family it is.

    RoBERTa, and XLM-RoBERTa likewise, numbers its positions from `pad_token_id + 1`. DistilBERT has
    no token types, and no dropout after attention. Each has its own head for a whole text.
    """

    intermediate_size: int
    type_vocab_size: int = 2
    gelu_approximation: Literal["none", "tanh"] = "none"
    layer_norm_eps: float = 1e-12
    attention_dropout: float = 0.0
    hidden_dropout: float = 0.0
    is_causal: bool = False  # whether a token sees only those before it
    pad_token_id: int | None = None  # looking up its embedding adds nothing to the gradient
    classifier_dropout: float | None = None  # `hidden_dropout`, unless it is given
    model_type: Literal["bert", "roberta", "xlm-roberta", "distilbert"] = "bert"

    def __post_init__(self) -> None:
        super().__post_init__()
        pad = self.pad_token_id
        if self.is_roberta and (pad is None or pad < 0 or self.max_tokens < 1):
            raise ValueError(
                f"{self.model_type} counts positions from pad_token_id, which must be a token "
                f"less than max_position_embeddings - 1, not {pad}"
            )

    @property
    def is_roberta(self) -> bool:
        return self.model_type in ("roberta", "xlm-roberta")

    @property
    def max_tokens(self) -> int:
        """The length of the longest input."""
        unused = (self.pad_token_id or 0) + 1 if self.is_roberta else 0
        return int(self.max_position_embeddings - unused)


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
    """The sizes of a `Llama`. Each head has its own keys, unless `num_key_value_heads` is given.

    `model_type` says which of the family it is. Qwen2 has biases on its queries, keys and values,
    and Qwen3 normalises each head's queries and keys.
    """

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
    head_dim: int | None = None  # the width divided by the heads, unless it is given
    sliding_window: int | None = None  # how many tokens a token sees, itself included
    layer_types: tuple[str, ...] | None = None  # which layers have the window, if not all
    model_type: Literal["llama", "mistral", "qwen2", "qwen3"] = "llama"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_key_value_heads is not None:
            _check_multiple(self, "num_attention_heads", "num_key_value_heads")
        if self.layer_types is not None:
            if len(self.layer_types) != self.num_hidden_layers:
                raise ValueError(f"layer_types must list all {self.num_hidden_layers} layers")
            if "sliding_attention" in self.layer_types and self.sliding_window is None:
                raise ValueError(
                    "layer_types has sliding_attention, but there is no sliding_window"
                )
        if self.sliding_window is not None and not self.is_causal:
            raise ValueError("a sliding_window without is_causal is not implemented")

    def _heads_share_the_width(self) -> bool:
        return self.head_dim is None or self.model_type == "llama"

    def window(self, layer: int) -> int | None:
        """The window of one layer, if it has one that is shorter than the context."""
        slides = self.layer_types is None or self.layer_types[layer] == "sliding_attention"
        size = self.sliding_window
        return size if slides and size and size < self.max_position_embeddings else None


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
    if name == "layer_types":
        known = isinstance(value, tuple | list) and all(kind in LAYER_TYPES for kind in value)
        return None if known else f"a tuple of {' and '.join(map(repr, LAYER_TYPES))}"
    if annotation.startswith("Literal"):
        choices = annotation.removeprefix("Literal[").removesuffix("]").split(", ")
        return None if isinstance(value, str) and f"'{value}'" in choices else " or ".join(choices)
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
