"""The files that go with a model's weights: its tokenizer's, and those of sentence-transformers."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import TypeAlias

from dimtensor.models.loading import hub

Contents: TypeAlias = dict[str, bytes]  # by path within the model's folder
Finder: TypeAlias = Callable[[str], Path | None]

_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "tokenizer.model", "sentencepiece.bpe.model"),
    *("tekken.json", "chat_template.jinja", "chat_template.json"),
)
_TEMPLATES = "additional_chat_templates"
_MODULES = "modules.json"
_FAMILIES = ("bert", "roberta", "distilbert", "xlm-roberta")  # older files are named for theirs
ENCODER_SETTINGS = [f"sentence_{family}_config.json" for family in _FAMILIES]


def tokenizer(find: Finder) -> Contents:
    found = _read(find, *_TOKENIZER)
    if config := find("tokenizer_config.json"):
        templates = sorted((config.parent / _TEMPLATES).glob("*.jinja"))
        found |= _read(find, *(f"{_TEMPLATES}/{path.name}" for path in templates))
    return found


def sentences(find: Finder) -> Contents:
    """modules.json lists the folders of the steps that follow the encoder."""
    if not (found := _read(find, _MODULES)):
        return found
    try:
        steps = [(str(step["path"]), str(step["type"])) for step in json.loads(found[_MODULES])]
    except (ValueError, TypeError, KeyError):
        steps = []  # whoever reads the file says what is wrong with it
    for path, kind in steps:
        if hub.is_inside(path) and (folder := PurePosixPath(path)).parts:
            found |= _read(find, f"{folder}/config.json")
            if not kind.endswith(("Pooling", "Normalize")):
                weights = _read(find, f"{folder}/model.safetensors")
                found |= weights or _read(find, f"{folder}/pytorch_model.bin")
    encoder = next(filter(None, (_read(find, name) for name in ENCODER_SETTINGS)), {})
    return found | encoder | _read(find, "config_sentence_transformers.json")


def _read(find: Finder, *names: str) -> Contents:
    return {name: path.read_bytes() for name in names if (path := find(name))}


GROUPS = {"tokenizer": tokenizer, "sentence-transformers": sentences}
"""The files of a group make sense only together."""
