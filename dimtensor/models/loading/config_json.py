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
    "gelu_accurate": "tanh",
    "gelu_python_tanh": "tanh",
    "gelu_pytorch_tanh": "tanh",
}
_SIZES = (
    "vocab_size",
    "hidden_size",
    "num_attention_heads",
    "num_hidden_layers",
    "max_position_embeddings",
    "intermediate_size",
)
# What transformers takes for each of those, when a file leaves it out.
_GPT2_SIZES = (50257, 768, 12, 12, 1024)
_BERT_SIZES = (30522, 768, 12, 12, 512, 3072)
_LLAMA_SIZES = (32000, 4096, 32, 32, 2048, 11008)
_ROPE_BANDS = ("original_max_position_embeddings", "low_freq_factor", "high_freq_factor")


def read_gpt2(file: Json) -> GPT2Config[Dyn, Dyn, Dyn]:
    _require(file, "scale_attn_weights", True)
    _require(file, "scale_attn_by_inverse_layer_idx", False)
    sizes = _renamed(
        file,
        hidden_size="n_embd",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
        max_position_embeddings="n_positions",
    )
    others = _renamed(
        file,
        intermediate_size="n_inner",
        layer_norm_eps="layer_norm_epsilon",
        embedding_dropout="embd_pdrop",
        attention_dropout="attn_pdrop",
        hidden_dropout="resid_pdrop",
    )
    file = sizes | file | others  # transformers reads both names of a size, but not our others
    return GPT2Config(
        **_decoder(file, _GPT2_SIZES),
        **_given(file, "intermediate_size", "layer_norm_eps"),
        **_dropouts(file, "embedding_dropout", "attention_dropout", "hidden_dropout"),
        **_gelu(file, "activation_function"),
    )


def read_bert(file: Json) -> BertConfig[Dyn, Dyn, Dyn]:
    _require(file, "position_embedding_type", "absolute")
    decoder = _require(file, "is_decoder", False, True)
    causal = _require(file, "is_causal", decoder, not decoder)
    if causal and not decoder:  # transformers would then be causal only on rows without padding
        raise ValueError("is_causal = true needs is_decoder = true as well")
    file = file | _renamed(
        file, attention_dropout="attention_probs_dropout_prob", hidden_dropout="hidden_dropout_prob"
    )
    common = _common(file, _BERT_SIZES)
    return BertConfig(
        **common,
        **_given(file, "type_vocab_size", "layer_norm_eps"),
        **_dropouts(file, "attention_dropout", "hidden_dropout"),
        **_gelu(file, "hidden_act"),
        is_causal=causal,
        pad_token_id=_padding(file.get("pad_token_id", 0), common["vocab_size"]),
    )


def read_llama(file: Json) -> LlamaConfig[Dyn, Dyn, Dyn]:
    _require(file, "hidden_act", "silu", "swish")
    _require(file, "rope_interleaved", False)
    common, rope = _decoder(file, _LLAMA_SIZES), _rope_settings(file)
    config = LlamaConfig(
        **common,
        **_given(file, "num_key_value_heads", "rms_norm_eps", "attention_bias", "mlp_bias"),
        **_given(file, "attention_dropout"),
        **_given(rope, "rope_theta"),
        rope_scaling=_rope_scaling(rope, common["max_position_embeddings"]),
        pad_token_id=_padding(file.get("pad_token_id"), common["vocab_size"]),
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
    if inner.keys() == {"factor", *_ROPE_BANDS}:  # the fields of a RopeScaling
        inner = inner | {"rope_type": "llama3" if inner[_ROPE_BANDS[0]] else "linear"}
    outer = _given(file, "rope_theta", "partial_rotary_factor") | _renamed(inner, rope_type="type")
    return outer | _given(inner, *inner) | _given(file, "original_max_position_embeddings")


def _rope_scaling(rope: Json, context: int) -> RopeScaling | None:
    _require(rope, "partial_rotary_factor", 1.0)
    kind = _require(rope, "rope_type", "default", "dynamic", "linear", "llama3")
    if kind in ("default", "dynamic"):  # the two differ only past the context length
        return None
    rope = {"original_max_position_embeddings": context} | rope
    return RopeScaling(**_needed(rope, "factor", *(_ROPE_BANDS if kind == "llama3" else ())))


def _common(file: Json, default_sizes: tuple[int, ...]) -> Json:
    _require(file, "add_cross_attention", False)
    _require(file, "pruned_heads", {})
    _require(file, "quantization_config", None)
    _require(file, "per_layer_config", {})
    defaults = dict(zip(_SIZES, default_sizes, strict=False))
    sizes = _needed(defaults | file, *defaults)
    dims = {key: dt.dyn(size) if type(size) is int else size for key, size in sizes.items()}
    return dims | _given(file, "initializer_range")


def _decoder(file: Json, default_sizes: tuple[int, ...]) -> Json:
    """Whatever the model, transformers' cache forgets tokens by a window or a layer's type."""
    common = _common(file, default_sizes)
    context = common["max_position_embeddings"]
    for key in ("sliding_window", "attention_chunk_size"):
        if not (type(file.get(key)) is int and isinstance(context, int) and file[key] >= context):
            _require(file, key, None)
    kinds = file.get("layer_types")
    for kind in kinds if isinstance(kinds, list) else [kinds]:
        _require({"layer_types": kind}, "layer_types", "full_attention")
    _require(file, "kv_sharing_modes", None)
    return common | _given(file, "tie_word_embeddings", "eos_token_id", "is_causal")


def _gelu(file: Json, key: str) -> Json:
    if file.get(key) is None:
        return _given(file, "gelu_approximation")
    return {"gelu_approximation": _GELUS[_require(file, key, *_GELUS)]}


def _dropouts(file: Json, *keys: str) -> Json:
    return {key: file.get(key, 0.1) for key in keys}


def _padding(token: object, vocab_size: object) -> int | None:
    """Published configs have pad tokens that are outside the vocabulary, and so pad nothing."""
    if isinstance(token, int) and isinstance(vocab_size, int) and -vocab_size <= token < vocab_size:
        return token
    return None


def _given(file: Json, *keys: str) -> Json:
    """The settings that the file has, out of these."""
    values = {key: file[key] for key in keys if file.get(key) is not None}
    return {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}


def _needed(file: Json, *keys: str) -> Json:
    if missing := [key for key in keys if file.get(key) is None]:
        raise ValueError(f"it does not give {', '.join(missing)}")
    return _given(file, *keys)


def _renamed(file: Json, **old_names: str) -> Json:
    return {new: file[old] for new, old in old_names.items() if old in file}


def _require(file: Json, key: str, default: Any, *others: Any) -> Any:
    """The value of an option of which only these values are implemented."""
    value = default if file.get(key) is None else file[key]
    if value != default and value not in others:
        known = " or ".join(dict.fromkeys(map(json.dumps, (default, *others))))
        raise ValueError(f"{key} = {json.dumps(value)} is not implemented, only {known}")
    return value
