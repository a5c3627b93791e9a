"""Turns text into tokens, so that what spells a control token in it stays text.

Text goes to the model's tokenizer as it is. Only if a control token comes of it is it read again,
by a twin of that tokenizer, in which the control tokens are spelled in a way that no text knows.
"""

from __future__ import annotations

import functools
import json
import re
import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from dimtensor.text.files import Json, named_tokens, spelling

Text: TypeAlias = str | tuple[str, str]

_BARRED = re.compile(r"<[|\uff5c].+[|\uff5c]>")  # as in <|user|>, which not every file marks
_BRACKETED = re.compile(r"<.+>|\[.+\]")


class Row(NamedTuple):
    ids: list[int]
    types: list[int]  # 1 on the second text of a pair, for a model that tells them apart


class Tokenizer:
    """`controls` has the id of each control token, by its spelling."""

    def __init__(self, backend: Any, settings: Json, template: str = "") -> None:
        backend.no_padding()
        backend.no_truncation()
        backend.encode_special_tokens = False
        self.backend, self.settings = backend, settings
        added = backend.get_added_tokens_decoder()
        self.special = {token.content for token in added.values() if token.special}
        extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens")
        extra = extra.values() if isinstance(extra, dict) else extra or ()
        self.special |= {*named_tokens(settings).values(), *map(spelling, extra)}
        spellings = {token.content for token in added.values()} | self.special
        self.controls: dict[str, int] = {
            x: place
            for x in spellings
            if x in self.special
            or _BARRED.fullmatch(x)
            or (x in template and _BRACKETED.fullmatch(x))
            # One character, or white space, has no other spelling.
            if len(x.strip()) > 1 and (place := backend.token_to_id(x)) is not None
        }
        longest_first = sorted(self.controls, key=len, reverse=True)
        self.pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        # Text that has no tokens rightly becomes this one.
        unknown = getattr(backend.model, "unk_token", None)
        unknown = unknown or named_tokens(settings).get("unk_token", "<unk>")
        self._unknown = unknown if unknown in self.controls else None
        self._ids = {place for x, place in self.controls.items() if x != unknown}
        self._secret = secrets.token_hex(16)

    def encode(self, texts: Sequence[Text], start: str = "") -> list[Any]:
        """With the tokens that the model wants around a text. `start` may have control tokens."""
        plain = [start + text if isinstance(text, str) else text for text in texts]
        encodings: list[Any] = self.backend.encode_batch_fast(plain)
        around = [self._controls_of(self.backend.encode(*x).ids) for x in ([start], ["", ""])]
        for place, (text, encoding) in enumerate(zip(texts, encodings, strict=True)):
            parts = [text] if isinstance(text, str) else text
            if self._differs(encoding.ids, around[len(parts) - 1], "".join(parts)):
                encodings[place] = self._twin.encode(self._disguised(start) + parts[0], *parts[1:])
        return encodings

    def encode_marked(self, text: str, mark: str) -> list[int]:
        """A spelling is its control token, unless it is broken by `mark`, which is left out."""
        plain = text.replace(mark, "")
        ids: list[int] = self.backend.encode(plain, add_special_tokens=False).ids
        meant = self._controls_of([self.controls[x] for x in self.pattern.findall(text)])
        if self._differs(ids, meant, plain):
            disguised = self._disguised(text).replace(mark, "")
            ids = self._twin.encode(disguised, add_special_tokens=False).ids
        return ids

    def row(self, encoding: Any, limit: int) -> Row:
        """Cut to `limit` as transformers cuts: the longer text of a pair loses tokens first."""
        ids, types = encoding.ids, encoding.type_ids
        if len(ids) <= limit:
            return Row(ids, types)
        around = encoding.special_tokens_mask
        own = [place for place, added in enumerate(around) if not added]
        owners = encoding.sequence_ids
        parts = [[place for place in own if (owners[place] or 0) == part] for part in (0, 1)]
        room, (short, long) = limit - len(ids) + len(own), sorted(parts, key=len)
        if room < 1:
            raise ValueError(f"a limit of {limit} tokens leaves no room for text")
        left = self.settings.get("truncation_side") == "left"
        kept = [place for place, added in enumerate(around) if added]
        least = min(len(short), room // 2)
        for part, count in ((short, least), (long, room - least)):
            kept += part[len(part) - count :] if left else part[:count]
        kept.sort()
        return Row([ids[place] for place in kept], [types[place] for place in kept])

    def decode(self, ids: list[int], /, *, skip_special_tokens: bool) -> str:
        return str(self.backend.decode(ids, skip_special_tokens=skip_special_tokens))

    def _controls_of(self, ids: list[int]) -> list[int]:
        return list(filter(self._ids.__contains__, ids))

    def _differs(self, ids: list[int], meant: list[int], text: str) -> bool:
        return self._controls_of(ids) != meant or bool(self._unknown and self._unknown in text)

    def _disguise(self, control: str) -> str:
        return f"<{self._secret}{self.controls[control]}>"

    def _disguised(self, text: str) -> str:
        return self.pattern.sub(lambda found: self._disguise(found[0]), text)

    @functools.cached_property
    def _twin(self) -> Any:
        """The vocabulary changes too, as a Unigram model finds control tokens there by itself."""
        whole = json.loads(self.backend.to_str())
        model, names = whole["model"], {x: self._disguise(x) for x in self.controls}
        for token in whole["added_tokens"]:
            if token["content"] in names:
                token.update(content=names[token["content"]], normalized=False, single_word=False)
        if isinstance(model["vocab"], dict):
            model["vocab"] = {names.get(x, x): place for x, place in model["vocab"].items()}
        else:
            model["vocab"] = [[names.get(x, x), score] for x, score in model["vocab"]]
        if "merges" in model:
            skip = len(model.get("continuing_subword_prefix") or "")
            merges = model["merges"]
            model["merges"] = [
                [a, b] for a, b in merges if names.keys().isdisjoint((a, b, a + b[skip:]))
            ]
        if model.get("unk_token") in names:
            model["unk_token"] = names[model["unk_token"]]
        return type(self.backend).from_str(json.dumps(whole))


def check_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not the {type(text).__name__} {text!r:.40}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(
            f"{what} has half a character, {text[error.start]!a}, at {error.start}; "
            "decode its source with errors='replace'"
        ) from None
    return str.__str__(text)


def longest_input(model: object, asked: int | None, stated: object) -> int:
    """The most tokens that a text may have: those `asked` for or `stated`, within the model's."""
    config = getattr(model, "config", None)
    most = getattr(config, "max_tokens", None) or getattr(config, "max_position_embeddings", None)
    if asked is not None:
        if not isinstance(asked, int) or not 0 < asked <= (most or asked):
            span = f"from 1 to the model's {most}" if most else "a positive int"
            raise ValueError(f"max_length must be {span}, not {asked!r}")
        return asked
    # transformers writes 1e30 for a length that it does not know.
    limits = [int(x) for x in (most, stated) if isinstance(x, int | float) and 0 < x < 2**31]
    if not limits:
        raise ValueError("neither the model nor its tokenizer states a limit; pass max_length=")
    return min(limits)
