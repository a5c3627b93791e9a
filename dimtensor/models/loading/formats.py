"""For each `model_type` of transformers: the model that runs it, and what its keys are called."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dimtensor.models.loading import config_json, config_writing
from dimtensor.models.loading.config_json import Json
from dimtensor.nn import KeyMap

# The tasks, by the ends of the names of transformers' classes.
STATES, LOGITS = "Model", "ForCausalLM"
SEQUENCES, TOKENS = "ForSequenceClassification", "ForTokenClassification"

POOLER = "pooler.dense"

Table = Mapping[str | tuple[str, ...], str]  # the rows of a KeyMap


@dataclass(frozen=True)
class Format:
    model: str  # our class
    stem: str  # the start of the names of transformers' classes
    prefix: str  # of the body's keys, in a model that has a head
    read_config: Callable[[Json], Any]
    write_config: Callable[[Any], Json]
    body: Table
    heads: Mapping[str, Mapping[str, str]]  # by task
    unused: tuple[str, ...]
    transposed: tuple[str, ...] = ()
    pooled: bool = False  # whether transformers' model without a head has a pooler

    def architecture(self, task: str) -> str:
        return "GPT2LMHeadModel" if self.model == "GPT2" else self.stem + task

    def key_map(self, task: str, *, prefixed: bool = True) -> KeyMap:
        start = f"{self.prefix}." if prefixed and task != STATES else ""
        inside = "encoder." if task in (SEQUENCES, TOKENS) else ""
        table: dict[Any, str | None] = {at + key: None for at in ("", start) for key in self.unused}
        for theirs, ours in self.body.items():
            parts = (theirs,) if isinstance(theirs, str) else theirs
            table[tuple(start + part for part in parts)] = inside + ours
        for key, ours in self.heads[task].items():
            table[(start + key if key == POOLER else key,)] = ours
        return KeyMap(table, transposed=[start + key for key in self.transposed])


def unnamed_labels(count: int) -> tuple[str, ...]:
    """What transformers calls labels that were given no names."""
    return tuple(f"LABEL_{i}" for i in range(count))


def _blocks(start: str, projections: tuple[str, ...], others: Mapping[str, str]) -> Table:
    """The rows for every block. `projections` are of the queries, the keys and the values."""
    joined = tuple(f"{start}.*.{name}.*" for name in projections)
    return {
        joined: "blocks.*.attention.in_proj_*",
        **{f"{start}.*.{theirs}": f"blocks.*.{ours}" for theirs, ours in others.items()},
    }


_GPT2 = Format(
    "GPT2",
    "GPT2",
    "transformer",
    config_json.read_gpt2,
    config_writing.write_gpt2,
    body={
        "wte": "tokens",
        "wpe": "positions",
        "ln_f": "norm",
        **_blocks(
            "h",
            ("attn.c_attn",),
            {
                "ln_1": "attention_norm",
                "attn.c_proj": "attention.out_proj",
                "ln_2": "mlp_norm",
                "mlp.c_fc": "mlp.up_proj",
                "mlp.c_proj": "mlp.down_proj",
            },
        ),
    },
    heads={LOGITS: {"lm_head": "head"}},
    unused=("h.*.attn.bias", "h.*.attn.masked_bias", "multiple_choice_head"),
    transposed=("h.*.*.c_*.weight",),
)

_LLAMA = Format(
    "Llama",
    "Llama",
    "model",
    config_json.read_llama,
    config_writing.write_llama,
    body={
        "embed_tokens": "tokens",
        "norm": "norm",
        **_blocks(
            "layers",
            ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            {
                "input_layernorm": "attention_norm",
                "self_attn.q_norm": "attention.q_norm",
                "self_attn.k_norm": "attention.k_norm",
                "self_attn.o_proj": "attention.out_proj",
                "post_attention_layernorm": "mlp_norm",
                "mlp": "mlp",
            },
        ),
    },
    heads={LOGITS: {"lm_head": "head"}},
    unused=("rotary_emb.inv_freq", "layers.*.self_attn.rotary_emb.inv_freq"),
)

_EMBEDDINGS: Table = {
    "embeddings.word_embeddings": "tokens",
    "embeddings.token_type_embeddings": "token_types",
    "embeddings.position_embeddings": "positions",
    "embeddings.LayerNorm": "norm",
}
_BERT = Format(
    "Bert",
    "Bert",
    "bert",
    config_json.read_bert,
    config_writing.write_bert,
    body={
        **_EMBEDDINGS,
        **_blocks(
            "encoder.layer",
            ("attention.self.query", "attention.self.key", "attention.self.value"),
            {
                "attention.output.dense": "attention.out_proj",
                "attention.output.LayerNorm": "attention_norm",
                "intermediate.dense": "mlp.up_proj",
                "output.dense": "mlp.down_proj",
                "output.LayerNorm": "mlp_norm",
            },
        ),
    },
    heads={
        STATES: {},
        SEQUENCES: {POOLER: "pooler", "classifier": "head"},
        TOKENS: {"classifier": "head"},
    },
    unused=(
        *("embeddings.position_ids", "embeddings.token_type_ids", "pooler"),
        *("cls", "lm_head", "vocab_*", "pre_classifier", "classifier", "qa_outputs"),
    ),
    pooled=True,
)
_ROBERTA = dataclasses.replace(
    _BERT,
    stem="Roberta",
    prefix="roberta",
    heads={**_BERT.heads, SEQUENCES: {"classifier.dense": "pooler", "classifier.out_proj": "head"}},
)
_DISTILBERT = dataclasses.replace(
    _BERT,
    stem="DistilBert",
    prefix="distilbert",
    body={
        **_EMBEDDINGS,
        **_blocks(
            "transformer.layer",
            ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
            {
                "attention.out_lin": "attention.out_proj",
                "sa_layer_norm": "attention_norm",
                "ffn.lin1": "mlp.up_proj",
                "ffn.lin2": "mlp.down_proj",
                "output_layer_norm": "mlp_norm",
            },
        ),
    },
    heads={**_BERT.heads, SEQUENCES: {"pre_classifier": "pooler", "classifier": "head"}},
    pooled=False,
)

FORMATS = {
    "gpt2": _GPT2,
    "llama": _LLAMA,
    "mistral": dataclasses.replace(_LLAMA, stem="Mistral"),
    "qwen2": dataclasses.replace(_LLAMA, stem="Qwen2"),
    "qwen3": dataclasses.replace(_LLAMA, stem="Qwen3"),
    "bert": _BERT,
    "roberta": _ROBERTA,
    "xlm-roberta": dataclasses.replace(_ROBERTA, stem="XLMRoberta"),
    "distilbert": _DISTILBERT,
}
