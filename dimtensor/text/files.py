"""Reads a model's tokenizer, and the settings that go with it, as transformers writes them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeAlias

from dimtensor.models.loading import hub
from dimtensor.nn import CheckpointError
from dimtensor.nn.checkpoints.files import read_json

Json: TypeAlias = dict[str, Any]
Name: TypeAlias = str | os.PathLike[str]

_BERT_TOKENS = {
    f"{name}_token": f"[{name.upper()}]" for name in ("unk", "sep", "pad", "cls", "mask")
}
_ROBERTA_TOKENS = {f"{name}_token": f"<{name}>" for name in ("unk", "pad", "mask")}
_ROBERTA_TOKENS |= {"cls_token": "<s>", "sep_token": "</s>"}
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json")
_NORMALIZER = {  # a setting of a BERT tokenizer, and its name in the tokenizers package
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


class Files:
    """The files that go with a model: those that the user names, or else the model's own."""

    def __init__(self, model: object, tokenizer: object) -> None:
        if isinstance(model, str | os.PathLike) or not callable(model):
            raise TypeError(f"{model!r} is not a model; from_pretrained loads one by its name")
        origin = getattr(model, "_origin", None)
        self.folders: list[hub.Folder | hub.HubModel] = [origin.files] if origin else []
        self.given: Any = tokenizer
        if isinstance(tokenizer, str | os.PathLike):
            self.folders.insert(0, hub.locate(tokenizer, None))
            self.given = None
        elif tokenizer is None and not origin:
            raise ValueError(
                "this model does not come from from_pretrained, so give its tokenizer too: "
                "a name on the hub, a folder or a tokenizers.Tokenizer"
            )

    def path(self, name: str, *, of_tokenizer: bool = False) -> Path | None:
        """The parts of a tokenizer all come from one folder."""
        for folder in self.folders[:1] if of_tokenizer else self.folders:
            try:
                if path := folder.file(name):
                    return path
            except ConnectionError:  # a tokenizer that is in the cache serves as it was downloaded
                if not (of_tokenizer and any(map(folder.on_disk, _VOCABULARIES))):
                    raise
        return None

    def json(self, name: str, *, of_tokenizer: bool = False) -> Json:
        path = self.path(name, of_tokenizer=of_tokenizer)
        return read_json(path) if path else {}

    def tokenizer(self) -> tuple[Any, Json]:
        """A `tokenizers.Tokenizer` that is ours alone, and what tokenizer_config.json says."""
        tokenizers = hub.import_extra("tokenizers", "dimtensor.text")
        settings = self.json("tokenizer_config.json", of_tokenizer=True)
        if "added_tokens_decoder" not in settings:
            settings |= self.json("special_tokens_map.json", of_tokenizer=True)
        if (given := self.given) is not None:
            if hasattr(given, "backend_tokenizer"):  # it is transformers'
                names = (
                    "chat_template",
                    "model_max_length",
                    "truncation_side",
                    "model_input_names",
                )
                settings = {name: getattr(given, name) for name in names} | given.special_tokens_map
                given = given.backend_tokenizer
            if not hasattr(given, "to_str"):
                kind = type(given).__name__
                raise TypeError(f"tokenizer must be a name, a folder or a Tokenizer, not a {kind}")
            return tokenizers.Tokenizer.from_str(given.to_str()), settings
        try:
            backend, settings = self._read(tokenizers, settings)
        except (OSError, CheckpointError):
            raise
        except Exception as reason:  # the package raises no narrower class
            raise CheckpointError(f"the model's tokenizer cannot be read: {reason}") from None
        _follow(tokenizers, backend, settings)
        return backend, settings

    def _read(self, tokenizers: Any, settings: Json) -> tuple[Any, Json]:
        def find(name: str) -> str | None:
            return str(path) if (path := self.path(name, of_tokenizer=True)) else None

        if whole := find("tokenizer.json"):
            return tokenizers.Tokenizer.from_file(whole), settings
        config = self.json(hub.CONFIG, of_tokenizer=True)
        kind = settings.get("tokenizer_class") or config.get("tokenizer_class")
        kind = str(kind or config.get("model_type") or "bert").lower()
        kind = kind.removesuffix("fast").removesuffix("tokenizer")
        if kind in ("bert", "distilbert") and (vocabulary := find("vocab.txt")):
            settings = _BERT_TOKENS | settings
            made = tokenizers.BertWordPieceTokenizer(
                vocabulary, **{name: spelling(settings[name]) for name in _BERT_TOKENS}
            )
        elif kind in ("gpt2", "roberta") and (merges := find("merges.txt")):
            made = tokenizers.ByteLevelBPETokenizer(find("vocab.json"), merges)
            if kind == "roberta":
                settings = _ROBERTA_TOKENS | settings
                ends = (spelling(settings[name]) for name in ("sep_token", "cls_token"))
                made.post_processor = tokenizers.processors.RobertaProcessing(
                    *((end, made.token_to_id(end)) for end in ends)
                )
            else:
                settings = {"eos_token": "<|endoftext|>"} | settings
        else:
            raise CheckpointError(
                "the model has no tokenizer.json; name a model that has its tokenizer, as in "
                "Classifier(model, 'google-bert/bert-base-uncased'), or save one with transformers"
            )
        added = self.json("added_tokens.json", of_tokenizer=True)
        listed = {str(place): {"content": token} for token, place in added.items()}
        return tokenizers.Tokenizer.from_str(made.to_str()), {
            "added_tokens_decoder": listed
        } | settings


def _follow(tokenizers: Any, backend: Any, settings: Json) -> None:
    """Where the settings differ from the tokenizer's own file, they hold."""
    if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
        for name in _NORMALIZER.keys() & settings.keys():
            setattr(backend.normalizer, _NORMALIZER[name], settings[name])
    spaced = settings.get("add_prefix_space")
    if spaced is not None and isinstance(
        backend.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel
    ):
        backend.pre_tokenizer.add_prefix_space = spaced
    known = backend.get_added_tokens_decoder()
    listed = {int(place): x for place, x in (settings.get("added_tokens_decoder") or {}).items()}
    for place in sorted(listed.keys() - known.keys()):
        backend.add_tokens([tokenizers.AddedToken(**listed[place])])
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    named = (x for x in named_tokens(settings).values() if backend.token_to_id(x) is not None)
    backend.add_special_tokens([token for token in named if token not in added])


def spelling(token: str | Json) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def named_tokens(settings: Json) -> dict[str, str]:
    """`eos_token` and its kin."""
    named = ((name, x) for name, x in settings.items() if name.endswith("_token"))
    return {name: spelling(x) for name, x in named if isinstance(x, str | dict)}
