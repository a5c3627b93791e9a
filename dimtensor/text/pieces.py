"""Turns a reply's tokens into text as they come."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from dimtensor.models.generation.ending import UNFINISHED
from dimtensor.models.generation.options import Detokenizer


def decoded(tokens: Iterable[int], tokenizer: Detokenizer) -> Iterator[str]:
    """Whole characters only. One that the last token leaves unfinished is dropped."""
    # A token's text depends on what it follows, as the first one loses its space.
    before: list[int] = []
    waiting: list[int] = []
    text = ""
    for token in tokens:
        waiting.append(token)
        known = len(tokenizer.decode(before, skip_special_tokens=True))
        text = tokenizer.decode(before + waiting, skip_special_tokens=True)[known:]
        if text and not text.endswith(UNFINISHED):
            yield text
            before, waiting, text = waiting, [], ""
    if text := text.rstrip(UNFINISHED):
        yield text


def until(pieces: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The text before the first stop string. What may be the start of one is held back."""
    held = ""
    for piece in pieces:
        held += piece
        if found := [place for stop in stops if (place := held.find(stop)) >= 0]:
            held = held[: min(found)]
            break
        risky = (i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in stops))
        if safe := next(risky, len(held)):
            yield held[:safe]
            held = held[safe:]
    if held:
        yield held
