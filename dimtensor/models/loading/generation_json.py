"""Turns the generation_config.json that transformers writes into default options of `generate`.

Nothing is refused here, as a model is of use without generating. `generate` checks the values.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from dimtensor.models.generation.options import Options, as_list
from dimtensor.models.loading import hub
from dimtensor.models.loading.config_json import Json
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints.files import read_json

# These change the tokens that transformers gives. `generate` refuses them, as it lacks them.
_NOT_IMPLEMENTED = (
    "constraints",
    "dola_layers",
    "force_words_ids",
    "guidance_scale",
    "max_time",
    "num_beam_groups",
    "penalty_alpha",
    "token_healing",
    "watermarking_config",
)
# The values, besides null and [], with which a setting does nothing.
_OFF: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "length_penalty"), (1,)),
    **dict.fromkeys(("top_p", "typical_p", "guidance_scale", "use_cache"), (1,)),
    **dict.fromkeys(("num_beams", "num_beam_groups", "epsilon_cutoff", "eta_cutoff"), (0, 1)),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size"), (0,)),
    **dict.fromkeys(("min_length", "min_p", "penalty_alpha", "token_healing"), (0,)),
    **dict.fromkeys(("early_stopping", "remove_invalid_values", "renormalize_logits"), (False,)),
    "top_k": (0, -1),
}
_OF_A_CALL = {"eos_token_id", "seed", "tokenizer"}
_TOP_K = 50  # what transformers samples among, unless a file says otherwise


def generation_defaults(
    name_or_folder: str | os.PathLike[str], *, revision: str | None = None
) -> dict[str, Any]:
    """The options that come with a checkpoint of any architecture, for `generate`'s `defaults`."""
    files = hub.locate(name_or_folder, revision)
    paths = filter(None, map(files.file, (hub.CONFIG, "generation_config.json")))
    if not (found := list(map(read_json, paths))):
        raise CheckpointError(f"{name_or_folder} has no generation_config.json or {hub.CONFIG}")
    config, file = found[0], found[-1]
    size = config.get("vocab_size") or sys.maxsize
    end = config.get("eos_token_id") if file.get("eos_token_id") is None else file["eos_token_id"]
    ends = [token for token in as_list(end) if not isinstance(token, int) or 0 <= token < size]
    return read_defaults(file, size) | ({"eos_token_id": ends} if ends else {})


def read_defaults(file: Json, vocab_size: int) -> dict[str, Any]:
    """All but the end token, which is the config's."""
    file = {name: value for name, value in file.items() if value not in (None, [])}
    if file.get("do_sample"):
        file = {"temperature": 1.0, "top_k": _TOP_K} | file
    else:
        file.pop("temperature", None)
    if file.get("top_p") == 0:  # which keeps the likeliest token
        file |= {"top_p": 1, "top_k": 1}
    if file.get("force_bos_token_to_be_generated") and "bos_token_id" in file:
        file["forced_bos_token_id"] = file["bos_token_id"]
    if file.get("top_k") in (-1, 0, 1):  # contrastive search needs tokens to choose among
        file.pop("penalty_alpha", None)
    for name in ("suppress_tokens", "begin_suppress_tokens"):
        if isinstance(tokens := file.get(name), list):  # one that is no token is never chosen
            file[name] = [t for t in tokens if not isinstance(t, int) or 0 <= t < vocab_size]
    names = (Options.__optional_keys__ - _OF_A_CALL).union(_NOT_IMPLEMENTED)
    return {k: value for k, value in file.items() if k in names and value not in _OFF.get(k, ())}
