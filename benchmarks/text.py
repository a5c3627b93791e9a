"""Real text: the language reference that comes with Python."""

import re
from pydoc_data.topics import topics
from typing import Any

from tokenizers import Tokenizer

TEXT = " ".join(" ".join(dict.fromkeys(topics.values())).split())


def _tokenizer(name: str) -> Any:
    tokenizer = Tokenizer.from_pretrained(name)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def tokens(tokenizer: str, count: int) -> list[int]:
    ids: list[int] = _tokenizer(tokenizer).encode(TEXT[: 10 * count]).ids
    return ids[:count]


def sentences(tokenizer: str, count: int) -> list[list[int]]:
    """The tokens of sentences that hold only words, spread evenly through the text."""
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z, ]{40,200}\.", TEXT)))
    encoder = _tokenizer(tokenizer)
    return [encoder.encode(found[i * len(found) // count]).ids for i in range(count)]
