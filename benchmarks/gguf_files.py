"""Writes a Llama and its tokenizer in llama.cpp's format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from dimtensor import Dyn
from dimtensor.models import Llama


def write(model: Llama[Dyn, Dyn, Dyn], tokenizer: Any, kind: str, path: Path) -> None:
    """`kind` is the format of the matrices: "F16", "BF16" or "Q8_0". The head must be tied."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(int(config.hidden_size))
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(int(config.num_attention_heads))
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    _add_tokenizer(writer, json.loads(tokenizer.to_str())["model"])
    for name, values in _weights(model).items():
        form = gguf.GGMLQuantizationType[kind if values.ndim == 2 else "F32"]
        data = gguf.quants.quantize(values.astype(np.float32), form)
        writer.add_tensor(f"{name}.weight", data, raw_dtype=form)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, bpe: dict[str, Any]) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)
    writer.add_add_bos_token(False)


def _weights(model: Llama[Dyn, Dyn, Dyn]) -> dict[str, Any]:
    found: dict[str, Any] = {"token_embd": model.tokens.weight, "output_norm": model.norm.weight}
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
