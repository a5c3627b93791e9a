"""How transformers lays out each model's checkpoint, and what its keys are called here."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from dimtensor.models.loading import config_json
from dimtensor.nn.checkpoints.key_matching import Faults, renamed
from dimtensor.nn.checkpoints.stored import Stored

C = TypeVar("C")

_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # of DataParallel and torch.compile
_PROJECTION = re.compile(r"(.*\.attention)\.q_proj\.(weight|bias)")


@dataclass(frozen=True)
class Format(Generic[C]):
    """Keys that `nn.save` wrote match none of the patterns, so such a file loads as well."""

    model_type: str
    read_config: Callable[[config_json.Json], C]
    unused: str  # matches the keys that the model has no use for
    renames: Mapping[str, str]  # patterns and their replacements, applied in order
    transposed: str | None = None  # matches the keys of matrices that are stored as (in, out)

    def translate(self, tensors: Mapping[str, Stored], faults: Faults) -> dict[str, Stored]:
        """The tensors in the model's own layout, under the model's own keys."""
        upright = {
            key: stored.transposed()
            for key, stored in tensors.items()
            if self.transposed and re.search(self.transposed, _WRAPPERS.sub("", key))
        }
        return _with_projections_joined(renamed({**tensors, **upright}, self._rename, faults))

    def _rename(self, key: str) -> str | None:
        key = _WRAPPERS.sub("", key)
        if re.search(self.unused, key):
            return None
        for pattern, replacement in self.renames.items():
            key = re.sub(pattern, replacement, key)
        return key


def _with_projections_joined(tensors: dict[str, Stored]) -> dict[str, Stored]:
    """Attention projects queries, keys and values at once. Parts that do not fit stay apart."""
    for match in filter(None, map(_PROJECTION.fullmatch, list(tensors))):
        layer, kind = match.groups()
        keys = [f"{layer}.{part}_proj.{kind}" for part in "qkv"]
        if all(key in tensors and tensors[key].shape for key in keys):
            q, k, v = (tensors[key].shape for key in keys)
            if k == v and q[1:] == k[1:] and all("float" in tensors[key].dtype for key in keys):
                tensors[f"{layer}.in_proj_{kind}"] = Stored.joined([tensors.pop(n) for n in keys])
    return tensors


GPT2 = Format(
    "gpt2",
    config_json.read_gpt2,
    unused=r"\.attn\.(masked_)?bias$|^multiple_choice_head\.",
    transposed=r"\.c_(attn|proj|fc)\.weight$",
    renames={
        r"^transformer\.": "",
        r"^wte\.": "tokens.",
        r"^wpe\.": "positions.",
        r"^h\.": "blocks.",
        r"\.ln_1\.": ".attention_norm.",
        r"\.attn\.c_attn\.": ".attention.in_proj_",
        r"\.attn\.c_proj\.": ".attention.out_proj.",
        r"\.ln_2\.": ".mlp_norm.",
        r"\.mlp\.c_fc\.": ".mlp.up_proj.",
        r"\.mlp\.c_proj\.": ".mlp.down_proj.",
        r"^ln_f\.": "norm.",
        r"^lm_head\.": "head.",
    },
)

BERT = Format(
    "bert",
    config_json.read_bert,
    unused=r"^(bert\.)?(pooler|cls|classifier|qa_outputs)\.|\.(position|token_type)_ids$",
    renames={
        r"^bert\.": "",
        r"\.gamma$": ".weight",
        r"\.beta$": ".bias",
        r"^embeddings\.word_embeddings\.": "tokens.",
        r"^embeddings\.token_type_embeddings\.": "token_types.",
        r"^embeddings\.position_embeddings\.": "positions.",
        r"^embeddings\.LayerNorm\.": "norm.",
        r"^encoder\.layer\.": "blocks.",
        r"\.self\.(q|k|v)(uery|ey|alue)\.": r".\1_proj.",
        r"\.attention\.output\.dense\.": ".attention.out_proj.",
        r"\.attention\.output\.LayerNorm\.": ".attention_norm.",
        r"\.intermediate\.dense\.": ".mlp.up_proj.",
        r"\.output\.dense\.": ".mlp.down_proj.",
        r"\.output\.LayerNorm\.": ".mlp_norm.",
    },
)

LLAMA = Format(
    "llama",
    config_json.read_llama,
    unused=r"\.inv_freq$",
    renames={
        r"^model\.": "",
        r"^embed_tokens\.": "tokens.",
        r"^layers\.": "blocks.",
        r"\.input_layernorm\.": ".attention_norm.",
        r"\.self_attn\.": ".attention.",
        r"\.o_proj\.": ".out_proj.",
        r"\.post_attention_layernorm\.": ".mlp_norm.",
        r"^lm_head\.": "head.",
    },
)
