"""Runs each class of one of transformers' models on a tiny random config."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

BATCH, LENGTH, TARGET, LABELS = 2, 7, 13, 17
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 19}
IMAGE = {"image_size": 55, "patch_size": 11, "num_channels": 7, "encoder_stride": 11}
TOKENS = {"vocab_size": 23, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SEQUENCES = {**TOKENS, "decoder_start_token_id": 1}

CONFIGS: dict[str, dict[str, Any]] = {
    "llama": LAYERS
    | TOKENS
    | {"num_attention_heads": 15, "num_key_value_heads": 5, "head_dim": 22, "hidden_size": 15 * 29},
    "bert": LAYERS | TOKENS | {"hidden_size": 3 * 5, "max_position_embeddings": 29},
    "vit": LAYERS | IMAGE | {"hidden_size": 3 * 13},
    "whisper": SEQUENCES
    | {f"{side}_layers": 2 for side in ("encoder", "decoder")}
    | {f"{side}_attention_heads": 3 for side in ("encoder", "decoder")}
    | {"encoder_ffn_dim": 19, "decoder_ffn_dim": 29, "d_model": 3 * 10, "num_mel_bins": 11}
    | {"max_source_positions": 31, "max_target_positions": 37, "classifier_proj_size": 41},
    "t5": SEQUENCES | {"d_model": 11, "d_kv": 5, "d_ff": 19, "num_layers": 2, "num_heads": 3},
    "swin": IMAGE
    | {"image_size": 110, "encoder_stride": 22, "embed_dim": 3 * 13, "window_size": 5}
    | {"depths": [2, 2], "num_heads": [3, 3]},
}
VARIANTS: dict[str, dict[str, Any]] = {
    "bert": {"is_decoder": True, "add_cross_attention": True},
    "whisper": {"use_weighted_layer_sum": True, "mask_feature_prob": 0.5, "mask_feature_length": 3}
    | {"apply_spec_augment": True},
    "t5": {"feed_forward_proj": "gated-gelu"},
    "swin": {"use_absolute_embeddings": True},
}


def trials(name: str) -> Iterator[Callable[[], None]]:
    """Calls that may run: a head takes only one of the shapes of labels."""
    module = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    for cls in (getattr(module, one) for one in module.__all__):
        if issubclass(cls, transformers.PreTrainedModel) and "forward" in vars(cls):
            for labels in ((BATCH,), (BATCH, LENGTH), (BATCH, TARGET), None):
                yield functools.partial(_run, name, cls, labels, False)
            yield functools.partial(_run, name, cls, None, True)


def _run(name: str, cls: Any, labels: tuple[int, ...] | None, is_variant: bool) -> None:
    torch.manual_seed(0)
    settings = CONFIGS[name] | (VARIANTS.get(name, {}) if is_variant else {})
    config = cls.config_class(**settings, num_labels=LABELS, attn_implementation="eager")
    model = cls(config).train(is_variant)
    inputs = _inputs(name, config, is_variant)
    if cls.__name__.endswith("MultipleChoice"):
        inputs = {
            key: torch.stack([inputs[key]] * 11, 1) for key in ("input_ids", "attention_mask")
        }
    if labels:
        targets = ("labels", "start_positions", "end_positions")
        inputs |= dict.fromkeys(targets, torch.ones(labels, dtype=torch.long))
        inputs["next_sentence_label"] = torch.ones(BATCH, dtype=torch.long)
    if "MaskedImage" in cls.__name__:
        patches = (config.image_size // config.patch_size) ** 2
        inputs["bool_masked_pos"] = torch.rand(BATCH, patches) < 0.5
    taken = inspect.signature(model.forward).parameters
    model(**{key: value for key, value in inputs.items() if key in taken})


def _inputs(name: str, config: Any, is_variant: bool) -> dict[str, Any]:
    if name in ("vit", "swin"):
        side = config.image_size
        pixels = torch.rand(BATCH, config.num_channels, side, side * (3 if is_variant else 1))
        return {"pixel_values": pixels, "interpolate_pos_encoding": is_variant}
    tokens, targets = (torch.randint(3, 23, (BATCH, n)) for n in (LENGTH, TARGET))
    tokens[:, -1] = config.eos_token_id
    inputs = {"input_ids": tokens, "decoder_input_ids": targets}
    if name == "whisper":
        frames = 2 * config.max_source_positions
        return inputs | {"input_features": torch.rand(BATCH, config.num_mel_bins, frames)}
    if name == "bert" and is_variant:
        inputs["encoder_hidden_states"] = torch.rand(BATCH, TARGET, config.hidden_size)
    return inputs | {"attention_mask": torch.ones(BATCH, LENGTH, dtype=torch.long)}
