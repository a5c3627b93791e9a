"""Replies to a conversation."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, Unpack

from dimtensor import ShapeError, models
from dimtensor.models.generation.decoders import DecoderSource
from dimtensor.models.generation.loop import Generation
from dimtensor.models.generation.options import Options, check
from dimtensor.models.generation.sampling import Seen
from dimtensor.models.generation.steps import StepSource
from dimtensor.models.loading.pretrained import Precision
from dimtensor.text import batching
from dimtensor.text.files import Files, Json, Name, named_tokens
from dimtensor.text.pieces import decoded, until
from dimtensor.text.template import Template, plain, read_templates
from dimtensor.text.tokens import Tokenizer, longest_input

Messages: TypeAlias = str | Sequence[Mapping[str, Any]]

_BATCH_TOKENS = 4096  # of prompts and replies together, which bounds the cache
_REPLY_SHARE = 4  # without max_new_tokens, truncating keeps one part in so many free for the reply
_INSTRUCTIONS = ("system", "developer")


class Chat:
    """Maps messages, as `[{"role": "user", "content": "Hello"}]`, to the assistant's reply.

    Args:
        model: A `Decoder`, or any module from ids `[B, S]` to logits, which runs without a cache.
        tokenizer: A name on the hub, a folder or a `tokenizers.Tokenizer`. By default it is that
            of the checkpoint that the model came from.
        template: Jinja source, in place of the model's own chat template.
        max_length: The most tokens that the messages and the reply may have together.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        tokenizer: object = None,
        *,
        template: str | None = None,
        max_length: int | None = None,
    ) -> None:
        files = Files(model, tokenizer)
        backend, settings = files.tokenizer()
        sources = {"default": template} if template else read_templates(files, settings)
        self.model, self._tokenizer = model, Tokenizer(backend, settings, "".join(sources.values()))
        self._templates = {name: Template(x, self._tokenizer) for name, x in sources.items()}
        stated = None if isinstance(model, models.Decoder) else settings.get("model_max_length")
        self.max_length = longest_input(model, max_length, stated)

    @classmethod
    def from_pretrained(
        cls,
        name_or_folder: Name,
        *,
        template: str | None = None,
        max_length: int | None = None,
        dtype: Precision = None,
        bits: int | None = None,
        revision: str | None = None,
        plain: bool = False,
    ) -> Chat:
        """Load a decoder with its tokenizer, its chat template and its defaults for generating."""
        model = models.from_pretrained(
            name_or_folder, dtype=dtype, bits=bits, revision=revision, plain=plain
        )
        if not isinstance(model, models.Decoder):
            raise TypeError(f"Chat: {name_or_folder} is a {type(model).__name__}, not a decoder")
        return cls(model, template=template, max_length=max_length)

    def __call__(
        self,
        messages: Messages,
        *,
        max_new_tokens: int | None = None,
        truncate: bool = False,
        variables: Mapping[str, Any] | None = None,
        cache: models.DecoderCache | None = None,
        progress: bool = True,
        **options: Unpack[Options],
    ) -> str:
        """The reply, without its end token or stop string.

        Args:
            messages: The conversation so far. A string is one message of the user's.
            max_new_tokens: By default the reply may fill the context.
            truncate: Whether to drop the oldest turns, and then the end of the last message, if
                there is no room for them.
            variables: For the template, such as `tools` or `enable_thinking`.
            cache: From `new_cache`. Earlier turns that it holds are not read again.
            options: Those of `generate`, such as `temperature` and `stop_strings`.
        """
        ids = self._fitted(messages, max_new_tokens, truncate, variables)
        run = self._generation([ids], max_new_tokens, cache, options)
        tokens = []
        with batching.progress_bar(None, "tokens", progress) as bar:
            for [token] in run.steps():
                tokens.append(token)
                bar.update()
        return "".join(self._text(run, tokens))

    def stream(
        self,
        messages: Messages,
        *,
        max_new_tokens: int | None = None,
        truncate: bool = False,
        variables: Mapping[str, Any] | None = None,
        cache: models.DecoderCache | None = None,
        **options: Unpack[Options],
    ) -> Iterator[str]:
        """The reply in pieces of whole characters, as they are generated."""
        ids = self._fitted(messages, max_new_tokens, truncate, variables)
        run = self._generation([ids], max_new_tokens, cache, options)
        return self._text(run, (token for [token] in run.steps()))

    def batch(
        self,
        conversations: Iterable[Messages],
        *,
        max_new_tokens: int,
        truncate: bool = False,
        variables: Mapping[str, Any] | None = None,
        progress: bool = True,
        **options: Unpack[Options],
    ) -> list[str]:
        """The reply to each conversation. Those of like length are run together."""
        count = batching.count_of(conversations, "Chat: conversations")
        check("max_new_tokens", max_new_tokens)

        def prompts(start: int) -> Iterator[list[int]]:
            for place, messages in itertools.islice(enumerate(conversations), start, None):
                try:
                    yield self._fitted(messages, max_new_tokens, truncate, variables)
                except (ValueError, TypeError) as error:
                    error.add_note(f"in conversation {place}")
                    raise

        seen: Seen = Counter()
        replies: list[str] = []
        with batching.progress_bar(count, "replies", progress) as bar:
            for window in batching.windows(prompts(0), len):
                if count and not replies:  # find a bad one before hours are spent on the others
                    for _ in prompts(len(window)):
                        pass
                found = {}
                lengths = [len(ids) + max_new_tokens for ids in window]
                for places in batching.batches(lengths, _BATCH_TOKENS):
                    rows = [window[place] for place in places]
                    run = self._generation(rows, max_new_tokens, None, options, seen)
                    for place, row in zip(places, run.as_lists(), strict=True):
                        found[place] = "".join(self._text(run, row[len(window[place]) :]))
                    bar.update(len(places))
                replies += map(found.pop, range(len(window)))
        return replies

    def encode(
        self, messages: Messages, *, variables: Mapping[str, Any] | None = None
    ) -> list[int]:
        """The ids that the model is given for these messages."""
        given = plain(variables or {})
        name = "tool_use" if given.get("tools") and "tool_use" in self._templates else "default"
        return self._templates[name].encode(_checked(messages), given)

    def new_cache(self) -> models.DecoderCache:
        """A cache for the turns of one conversation. It is out of date once the weights change."""
        if not isinstance(self.model, models.Decoder):
            raise TypeError("Chat: only a model that is a Decoder has a cache")
        return self.model.new_cache()

    def _fitted(
        self,
        messages: Messages,
        new: int | None,
        truncate: bool,
        variables: Mapping[str, Any] | None,
    ) -> list[int]:
        """The ids of as much of the conversation as leaves room for the reply."""
        if new is not None:
            check("max_new_tokens", new)
        limit, turns = self.max_length, _checked(messages)
        ids = self.encode(turns, variables=variables)
        room = limit - (max(1, limit // _REPLY_SHARE * truncate) if new is None else new)
        if len(ids) > room and truncate:
            kept = _shortened(turns, lambda x: len(self.encode(x, variables=variables)) <= room)
            ids = self.encode(kept, variables=variables)
        if len(ids) > room:
            fix = "shorten the system message" if truncate else "pass truncate=True to drop text"
            fix = f"lower max_new_tokens, or {fix}" if len(ids) < limit else fix
            raise ShapeError(
                f"Chat: messages of {len(ids)} tokens and {limit - room} new ones are past the "
                f"limit of {limit}; {fix}"
            )
        return ids

    def _generation(
        self,
        prompts: list[list[int]],
        new: int | None,
        cache: models.DecoderCache | None,
        options: Options,
        seen: Seen | None = None,
    ) -> Generation:
        source: DecoderSource | StepSource
        if isinstance(self.model, models.Decoder):
            self.model._check_cache(cache)
            source = DecoderSource(self.model, cache)
            if cache is not None and not source.continues(prompts):
                cache.truncate()  # a template may open with a message that has been dropped
        else:
            source = StepSource(self.model, (), None)
        end = named_tokens(self._tokenizer.settings).get("eos_token")
        if not source.end_tokens and end in self._tokenizer.controls:
            source.end_tokens = [self._tokenizer.controls[end]]
        new = self.max_length - len(prompts[0]) if new is None else new
        options = {**options, "tokenizer": self._tokenizer}
        return Generation(source, prompts, None, new, options, replies=True, seen=seen)

    def _text(self, run: Generation, tokens: Iterable[int]) -> Iterator[str]:
        words = (token for token in tokens if token not in run.ends.tokens)
        return until(decoded(words, self._tokenizer), run.ends.strings)


def _checked(messages: Messages) -> list[Json]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    form = 'a list of messages, as [{"role": "user", "content": "Hello"}]'
    if not isinstance(messages, list | tuple):
        raise TypeError(f"Chat: messages must be {form}, not a {type(messages).__name__}")
    if not messages:
        raise ValueError(f"Chat: there is nothing to reply to; give {form}")
    turns = []
    for place, message in enumerate(plain(messages)):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise TypeError(f"Chat: message {place} has no role; give {form}")
        # Templates ask whether a message has tool_calls, but whether its content is none.
        turn = {key: x for key, x in message.items() if x is not None or key == "content"}
        if isinstance(parts := turn.get("content"), list):
            if not all(isinstance(x, dict) and isinstance(x.get("text"), str) for x in parts):
                raise TypeError(f"Chat: message {place} has a part that is not text")
            turn["content"] = "".join(part["text"] for part in parts)
        if not isinstance(turn.get("content"), str | None if "tool_calls" in turn else str):
            raise TypeError(f"Chat: the content of message {place} must be a string")
        turns.append(turn)
    return turns


def _shortened(turns: list[Json], fits: Callable[[list[Json]], bool]) -> list[Json]:
    """Less the oldest exchanges, and if need be the last message's end. Instructions stay."""
    starts = [place for place, turn in enumerate(turns) if turn["role"] == "user"] or [0]

    def since(start: int) -> list[Json]:
        return [x for place, x in enumerate(turns) if place >= start or x["role"] in _INSTRUCTIONS]

    first = bisect.bisect_left(starts, True, key=lambda start: fits(since(start)))
    if first < len(starts):
        return since(starts[first])
    *earlier, last = since(starts[-1])
    text = last.get("content") or ""

    def cut(length: int) -> list[Json]:
        return [*earlier, last | {"content": text[:length]}]

    too_long = bisect.bisect_left(range(len(text)), True, lo=1, key=lambda n: not fits(cut(n)))
    return cut(max(1, too_long - 1))
