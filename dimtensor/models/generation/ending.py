"""When a row is finished: at an end token, or at a token that completes a stop string."""

from __future__ import annotations

from dimtensor.models.generation.options import Options

UNFINISHED = "\N{REPLACEMENT CHARACTER}"  # what the bytes of a part of a character decode to

_LONGEST_CHARACTER = 4  # in bytes, each of which may be a token


class Ending:
    """As in transformers, a stop string may begin in the prompt, unless `replies` are wanted."""

    def __init__(self, options: Options, end_tokens: list[int], replies: bool) -> None:
        self.tokens, self.strings = end_tokens, options.get("stop_strings") or ()
        self.tokenizer = options.get("tokenizer")
        self.replies = replies
        longest = max((len(string.encode()) for string in self.strings), default=0)
        self.reach = longest + 2 * _LONGEST_CHARACTER

    def __call__(self, row: list[int], token: int, new: int) -> bool:
        """Whether `token` ends `row`, whose last `new` tokens were generated."""
        if token in self.tokens:
            return True
        if not self.strings:
            return False
        if self.replies:
            row = row[len(row) - new :]
        # Half a character, at either end, can spoil the text of all the bytes next to it.
        starts = [row[-self.reach :][cut:] for cut in range(_LONGEST_CHARACTER)]
        whole = (x for x in starts if not self._text([*x, token]).startswith(UNFINISHED))
        recent = next(whole, starts[0])
        after = self._text([*recent, token])
        if not any(string in after for string in self.strings):
            return False
        earlier = (self._text(recent[:end]) for end in range(len(recent), 0, -1))
        old = len(next((text for text in earlier if after.startswith(text)), ""))
        return any(string in after[max(0, old - len(string) + 1) :] for string in self.strings)

    def _text(self, tokens: list[int]) -> str:
        assert self.tokenizer is not None
        return self.tokenizer.decode(tokens, skip_special_tokens=False)
