"""Writes a Llama in llama.cpp's format. It has no tokenizer, as both sides are given token ids."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np

from dimtensor import Dyn
from dimtensor.models import Llama


def write(model: Llama[Dyn, Dyn, Dyn], path: Path) -> None:
    """The matrices are written as bfloat16."""
    config = model.config
    if config.model_type != "llama" or config.rope_scaling or config.attention_bias:
        raise ValueError("only a plain Llama, without biases or scaled positions, can be written")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(int(config.hidden_size))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(int(config.num_attention_heads))
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_vocab_size(int(config.vocab_size))
    writer.add_tokenizer_model("none")
    for name, values in _weights(model).items():
        if values.ndim == 2:
            data = values.astype(ml_dtypes.bfloat16, copy=False).view(np.uint8)
            writer.add_tensor(f"{name}.weight", data, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(f"{name}.weight", values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _weights(model: Llama[Dyn, Dyn, Dyn]) -> dict[str, Any]:
    found: dict[str, Any] = {"token_embd": model.tokens.weight, "output_norm": model.norm.weight}
    if not model.config.tie_word_embeddings:
        found["output"] = model.head.weight
    for i, block in enumerate(model.blocks):
        attention, mlp = block.attention, block.mlp
        size, width = int(attention.head_dim), int(attention.embed_dim)
        cuts = [width, width + int(attention.num_kv_heads) * size]
        q, k, v = np.split(np.asarray(attention.in_proj_weight), cuts)
        parts = {
            "attn_norm": block.attention_norm.weight,
            "attn_q": _interleaved(q, size),
            "attn_k": _interleaved(k, size),
            "attn_v": v,
            "attn_output": attention.out_proj.weight,
            "ffn_norm": block.mlp_norm.weight,
            "ffn_gate": mlp.gate_proj.weight,
            "ffn_up": mlp.up_proj.weight,
            "ffn_down": mlp.down_proj.weight,
        }
        found |= {f"blk.{i}.{name}": weight for name, weight in parts.items()}
    return {name: np.asarray(weight) for name, weight in found.items()}


def _interleaved(rows: Any, head_size: int) -> Any:
    """llama.cpp turns neighbouring features of a head, and not its two halves."""
    return rows.reshape(-1, 2, head_size // 2, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
