"""Reads the config.json that transformers writes, and refuses what the models do not implement."""

from __future__ import annotations

import json
from typing import Any, Literal

import dimtensor as dt
from dimtensor import Dyn
from dimtensor.models.config import BertConfig, GPT2Config, LlamaConfig, RopeScaling

Json = dict[str, Any]

_GELUS: dict[str, Literal["none", "tanh"]] = {
    "gelu": "none",
    "gelu_python": "none",
    "gelu_new": "tanh",
    "gelu_fast": "tanh",
    "gelu_pytorch_tanh": "tanh",
}
_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_attention_heads",
    "num_hidden_layers",
    "max_position_embeddings",
)


def read_gpt2(file: Json) -> GPT2Config[Dyn, Dyn, Dyn]:
    _require(file, "scale_attn_weights", True)
    _require(file, "scale_attn_by_inverse_layer_idx", False)
    file = _respelled(
        file,
        hidden_size="n_embd",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
        max_position_embeddings="n_positions",
        intermediate_size="n_inner",
        layer_norm_eps="layer_norm_epsilon",
    )
    return GPT2Config(
        **_common(file),
        **_given(file, "intermediate_size", "layer_norm_eps"),
        **_given(file, "tie_word_embeddings", "eos_token_id"),
        gelu_approximation=_GELUS[_require(file, "activation_function", "gelu_new", *_GELUS)],
        embedding_dropout=file.get("embd_pdrop", 0.1),
        attention_dropout=file.get("attn_pdrop", 0.1),
        hidden_dropout=file.get("resid_pdrop", 0.1),
    )


def read_bert(file: Json) -> BertConfig[Dyn, Dyn, Dyn]:
    _require(file, "position_embedding_type", "absolute")
    _require(file, "is_decoder", False)
    return BertConfig(
        **_common(file, "intermediate_size"),
        **_given(file, "type_vocab_size", "layer_norm_eps"),
        gelu_approximation=_GELUS[_require(file, "hidden_act", *_GELUS)],
        attention_dropout=file.get("attention_probs_dropout_prob", 0.1),
        hidden_dropout=file.get("hidden_dropout_prob", 0.1),
    )


def read_llama(file: Json) -> LlamaConfig[Dyn, Dyn, Dyn]:
    _require(file, "hidden_act", "silu", "swish")
    _require(file, "rope_interleaved", False)
    _require(file, "sliding_window", None)
    rope = _rope_settings(file)
    config = LlamaConfig(
        **_common(file, "intermediate_size"),
        **_given(file, "num_key_value_heads", "rms_norm_eps", "attention_bias", "mlp_bias"),
        **_given(file, "attention_dropout", "tie_word_embeddings", "eos_token_id"),
        **_given(rope, "rope_theta"),
        rope_scaling=_rope_scaling(rope),
    )
    head_dim = config.hidden_size // config.num_attention_heads
    if file.get("head_dim") not in (None, head_dim):
        raise ValueError(
            f"head_dim = {json.dumps(file['head_dim'])} is not implemented: the heads must share "
            f"the width, so that it is hidden_size / num_attention_heads = {int(head_dim)}"
        )
    return config


def _rope_settings(file: Json) -> Json:
    """transformers 5 has rope_parameters where 4 had rope_theta and rope_scaling."""
    key = "rope_scaling" if file.get("rope_scaling") else "rope_parameters"
    inner = file.get(key) or {}
    if not isinstance(inner, dict) or any(isinstance(value, dict) for value in inner.values()):
        raise ValueError(f"{key} must be one object of settings, not {json.dumps(inner)}")
    outer = _given(file, "rope_theta", "partial_rotary_factor", "original_max_position_embeddings")
    return outer | _respelled(inner, rope_type="type")


def _rope_scaling(rope: Json) -> RopeScaling | None:
    _require(rope, "partial_rotary_factor", 1.0)
    kind = _require(rope, "rope_type", "default", "linear", "llama3")
    if kind == "default":
        return None
    bands = ("original_max_position_embeddings", "low_freq_factor", "high_freq_factor")
    return RopeScaling(**_needed(rope, "factor", *(bands if kind == "llama3" else ())))


def _common(file: Json, *more_sizes: str) -> Json:
    _require(file, "add_cross_attention", False)
    _require(file, "pruned_heads", {})
    _require(file, "quantization_config", None)
    sizes = _needed(file, *_SIZES, *more_sizes)
    dims = {key: dt.dyn(size) if type(size) is int else size for key, size in sizes.items()}
    return dims | _given(file, "initializer_range")


def _given(file: Json, *keys: str) -> Json:
    """The settings that the file has, out of these."""
    values = {key: file[key] for key in keys if file.get(key) is not None}
    return {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}


def _needed(file: Json, *keys: str) -> Json:
    if missing := [key for key in keys if file.get(key) is None]:
        raise ValueError(f"it does not give {', '.join(missing)}")
    return _given(file, *keys)


def _respelled(file: Json, **old_names: str) -> Json:
    return {new: file[old] for new, old in old_names.items() if old in file} | file


def _require(file: Json, key: str, default: Any, *others: Any) -> Any:
    """The value of an option of which only these values are implemented."""
    value = default if file.get(key) is None else file[key]
    if value != default and value not in others:
        known = " or ".join(dict.fromkeys(map(json.dumps, (default, *others))))
        raise ValueError(f"{key} = {json.dumps(value)} is not implemented, only {known}")
    return value
