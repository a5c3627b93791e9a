"""A config in the words of transformers' config.json. `config_json` reads it back."""

from __future__ import annotations

import dataclasses

from dimtensor import Dyn
from dimtensor.models.config import BertConfig, GPT2Config, LlamaConfig
from dimtensor.models.loading.config_json import BERT_NAMES, DISTILBERT_NAMES, GPT2_NAMES, Json

_GELUS = {"none": "gelu", "tanh": "gelu_new"}


def write_gpt2(config: GPT2Config[Dyn, Dyn, Dyn]) -> Json:
    file = _spelled(dataclasses.asdict(config), GPT2_NAMES)
    file["activation_function"] = _GELUS[file.pop("gelu_approximation")]
    return _without(file, is_causal=True) | {"model_type": config.model_type}


def write_bert(config: BertConfig[Dyn, Dyn, Dyn]) -> Json:
    file = dataclasses.asdict(config)
    activation = _GELUS[file.pop("gelu_approximation")]
    if config.model_type == "distilbert":
        del file["type_vocab_size"]
        if config.classifier_dropout is None:
            file["classifier_dropout"] = config.hidden_dropout
        file = _without(file, layer_norm_eps=1e-12, is_causal=False)
        return _spelled(file, DISTILBERT_NAMES) | {"activation": activation}
    return _spelled(file, BERT_NAMES | {"is_causal": "is_decoder"}) | {"hidden_act": activation}


def write_llama(config: LlamaConfig[Dyn, Dyn, Dyn]) -> Json:
    file = _without(dataclasses.asdict(config), is_causal=True) | {"hidden_act": "silu"}
    if config.model_type != "llama":
        file = _without(file, attention_bias=False, mlp_bias=False)
    file["head_dim"] = config.head_dim or config.hidden_size // config.num_attention_heads
    file["num_key_value_heads"] = config.num_key_value_heads or config.num_attention_heads
    if scaling := config.rope_scaling:  # as transformers 4 has it, which 5 reads too
        file["rope_scaling"] = dataclasses.asdict(scaling) | {"rope_type": "llama3"}
        if scaling.original_max_position_embeddings is None:
            file["rope_scaling"] = {"factor": scaling.factor, "rope_type": "linear"}
    windows = [config.window(layer) for layer in range(config.num_hidden_layers)]
    file["sliding_window"] = config.sliding_window if any(windows) else None
    file["layer_types"] = ["sliding_attention" if size else "full_attention" for size in windows]
    if config.model_type in ("qwen2", "qwen3"):
        return file | {"use_sliding_window": any(windows)}
    if len(set(windows)) == 1:
        del file["layer_types"]
    return _without(file, sliding_window=None) if config.model_type == "llama" else file


def _spelled(fields: Json, names: dict[str, str]) -> Json:
    return {names.get(field, field): value for field, value in fields.items()}


def _without(file: Json, **usual: object) -> Json:
    """Less the settings that have these values, which go without saying."""
    return {key: value for key, value in file.items() if key not in usual or value != usual[key]}
