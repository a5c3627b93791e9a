"""Reads the config.json that transformers writes, and refuses what the models do not implement."""

from __future__ import annotations

import dataclasses
import json
from typing import Any, Literal

import dimtensor as dt
from dimtensor import Dyn
from dimtensor.models.config import LAYER_TYPES, BertConfig, GPT2Config, LlamaConfig, RopeScaling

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
_DEFAULT_SIZES = {
    "gpt2": (50257, 768, 12, 12, 1024),
    "bert": (30522, 768, 12, 12, 512, 3072),
    "roberta": (50265, 768, 12, 12, 512, 3072),
    "xlm-roberta": (30522, 768, 12, 12, 512, 3072),
    "distilbert": (30522, 768, 12, 6, 512, 3072),
    "llama": (32000, 4096, 32, 32, 2048, 11008),
    "mistral": (32000, 4096, 32, 32, 131072, 14336),
    "qwen2": (151936, 4096, 32, 32, 32768, 22016),
    "qwen3": (151936, 4096, 32, 32, 32768, 22016),
}
_QWEN = {"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28}
# The settings that only some of the family read, and those with other defaults than Llama's.
_LLAMAS: dict[str, Json] = {
    "llama": {"attention_bias": False, "mlp_bias": False},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"attention_bias": False, "head_dim": 128},
}
_MOST_LAYERS = 100_000  # so that a mistaken count is refused quickly
_ROPE_BANDS = ("original_max_position_embeddings", "low_freq_factor", "high_freq_factor")

# The fields that a file has under other names.
GPT2_NAMES = {
    "hidden_size": "n_embd",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
    "max_position_embeddings": "n_positions",
    "intermediate_size": "n_inner",
    "layer_norm_eps": "layer_norm_epsilon",
    "embedding_dropout": "embd_pdrop",
    "attention_dropout": "attn_pdrop",
    "hidden_dropout": "resid_pdrop",
}
BERT_NAMES = {
    "attention_dropout": "attention_probs_dropout_prob",
    "hidden_dropout": "hidden_dropout_prob",
}
DISTILBERT_NAMES = {
    "hidden_size": "dim",
    "num_attention_heads": "n_heads",
    "num_hidden_layers": "n_layers",
    "intermediate_size": "hidden_dim",
    "hidden_dropout": "dropout",
    "classifier_dropout": "seq_classif_dropout",
}


def read_gpt2(file: Json) -> GPT2Config[Dyn, Dyn, Dyn]:
    _require(file, "scale_attn_weights", True)
    _require(file, "scale_attn_by_inverse_layer_idx", False)
    file = _in_our_names(file, GPT2_NAMES)
    common = _decoder(file, "gpt2")
    _refuse_windows(file, common["max_position_embeddings"])
    return GPT2Config(
        **common,
        **_given(file, "intermediate_size", "layer_norm_eps"),
        **_dropouts(file, "embedding_dropout", "attention_dropout", "hidden_dropout"),
        **_gelu(file, "activation_function"),
    )


def read_bert(file: Json) -> BertConfig[Dyn, Dyn, Dyn]:
    kind = file.get("model_type", "bert")
    if kind == "distilbert":
        _require(file, "is_causal", False)
        file = {"classifier_dropout": 0.2} | _in_our_names(file, DISTILBERT_NAMES)
        own = _gelu(file, "activation")
    else:
        _require(file, "position_embedding_type", "absolute")
        decoder = _require(file, "is_decoder", False, True)
        causal = _require(file, "is_causal", decoder, not decoder)
        if causal and not decoder:  # transformers would then be causal only without padding
            raise ValueError("is_causal = true needs is_decoder = true as well")
        file = _in_our_names(file, BERT_NAMES)
        own = _given(file, "type_vocab_size", "layer_norm_eps") | _gelu(file, "hidden_act")
        own["is_causal"] = causal
    common, pad = _common(file, kind), file.get("pad_token_id", 1 if "roberta" in kind else 0)
    return BertConfig(
        **common,
        **own,
        **_dropouts(file, "attention_dropout", "hidden_dropout"),
        **_given(file, "classifier_dropout"),
        pad_token_id=_padding(pad, common["vocab_size"]),
        model_type=kind,
    )


def read_llama(file: Json) -> LlamaConfig[Dyn, Dyn, Dyn]:
    _require(file, "hidden_act", "silu", "swish")
    _require(file, "rope_interleaved", False)
    kind = file.get("model_type", "llama")
    file = _LLAMAS[kind] | file
    common, rope = _decoder(file, kind), _rope_settings(file)
    config: LlamaConfig[Dyn, Dyn, Dyn] = LlamaConfig(
        **common,
        **_given(file, "num_key_value_heads", "head_dim", "rms_norm_eps", "attention_dropout"),
        **_given(file, *_LLAMAS[kind].keys() & {"attention_bias", "mlp_bias"}),
        **_given(rope, "rope_theta"),
        rope_scaling=_rope_scaling(rope, common["max_position_embeddings"]),
        pad_token_id=_padding(file.get("pad_token_id"), common["vocab_size"]),
        model_type=kind,
    )
    if (config.head_dim or 0) * config.num_attention_heads == config.hidden_size:
        config = dataclasses.replace(config, head_dim=None)
    return dataclasses.replace(config, **_windows(file, config))


def _windows(file: Json, config: LlamaConfig[Dyn, Dyn, Dyn]) -> Json:
    """Mistral slides in every layer. Qwen does when told to, from `max_window_layers` on."""
    if config.model_type == "llama":
        _refuse_windows(file, config.max_position_embeddings)
        return {}
    found = _given(file, "sliding_window", "layer_types")
    if config.model_type != "mistral":
        if not _require(file, "use_sliding_window", False, True):
            found.pop("sliding_window", None)
        elif "layer_types" not in found and "sliding_window" in found:
            if type(first := file["max_window_layers"]) is not int:
                raise ValueError(f"max_window_layers must be an int, not {json.dumps(first)}")
            layers = range(config.num_hidden_layers)
            found["layer_types"] = tuple(LAYER_TYPES[i >= first] for i in layers)
    if "sliding_window" not in found:
        _refuse_windows(
            found | _given(file, "attention_chunk_size"), config.max_position_embeddings
        )
        return {}
    return found


def _refuse_windows(file: Json, context: object) -> None:
    """Whatever the model, transformers' cache forgets tokens by a window or a layer's type."""
    for key in ("sliding_window", "attention_chunk_size"):
        if not (type(file.get(key)) is int and isinstance(context, int) and file[key] >= context):
            _require(file, key, None)
    kinds = file.get("layer_types")
    for kind in kinds if isinstance(kinds, list | tuple) else [kinds]:
        _require({"layer_types": kind}, "layer_types", "full_attention")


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


def _common(file: Json, kind: str) -> Json:
    _require(file, "add_cross_attention", False)
    _require(file, "pruned_heads", {})
    _require(file, "quantization_config", None)
    _require(file, "per_layer_config", {})
    defaults = dict(zip(_SIZES, _DEFAULT_SIZES[kind], strict=False))
    sizes = _needed(defaults | file, *defaults)
    if type(layers := sizes["num_hidden_layers"]) is int and layers > _MOST_LAYERS:
        raise ValueError(f"it gives {layers} layers, and the most is {_MOST_LAYERS}")
    dims = {key: dt.dyn(size) if type(size) is int else size for key, size in sizes.items()}
    return dims | _given(file, "initializer_range")


def _decoder(file: Json, kind: str) -> Json:
    _require(file, "kv_sharing_modes", None)
    return _common(file, kind) | _given(file, "tie_word_embeddings", "eos_token_id", "is_causal")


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


def _in_our_names(file: Json, names: dict[str, str]) -> Json:
    """transformers reads our name for a size too, and prefers it. It reads none of our others."""
    found = _renamed(file, **names)
    return file | found | {key: file[key] for key in _SIZES[:-1] if key in file}


def _renamed(file: Json, **old_names: str) -> Json:
    return {new: file[old] for new, old in old_names.items() if old in file}


def _require(file: Json, key: str, default: Any, *others: Any) -> Any:
    """The value of an option of which only these values are implemented."""
    value = default if file.get(key) is None else file[key]
    if value != default and value not in others:
        known = " or ".join(dict.fromkeys(map(json.dumps, (default, *others))))
        raise ValueError(f"{key} = {json.dumps(value)} is not implemented, only {known}")
    return value
