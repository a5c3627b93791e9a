"""Runs a chat template in Jinja's sandbox, and keeps the messages' text apart from its own."""

from __future__ import annotations

import contextlib
import datetime
import itertools
import json
import re
import secrets
from collections.abc import Callable, Mapping, Set
from typing import Any, NoReturn

from dimtensor.models.loading.hub import import_extra
from dimtensor.nn import CheckpointError
from dimtensor.text.files import Files, Json, named_tokens
from dimtensor.text.tokens import Tokenizer, check_text

# transformers' own tag, which marks the assistant's words for training and writes nothing.
_GENERATION = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(?=\s*[-+]?%\})")


def read_templates(files: Files, settings: Json) -> dict[str, str]:
    """By name. There is a "default", and some models have another for "tool_use"."""
    if (files.given is None or not settings.get("chat_template")) and (
        path := files.path("chat_template.jinja", of_tokenizer=True)
    ):
        found = {"default": path.read_text(encoding="utf-8")}
        if path := files.path("additional_chat_templates/tool_use.jinja", of_tokenizer=True):
            found["tool_use"] = path.read_text(encoding="utf-8")
        return found
    stated = settings.get("chat_template")
    if isinstance(stated, list):
        stated = {entry["name"]: entry["template"] for entry in stated}
    found = stated if isinstance(stated, dict) else {"default": stated or ""}
    if not found.get("default"):
        raise CheckpointError(
            "Chat: the model has no chat template, so it may not be trained to chat; "
            "use its instruction-tuned version, or pass template="
        )
    return found


class Template:
    def __init__(self, source: str, tokenizer: Tokenizer) -> None:
        jinja = import_extra("jinja2", "Chat")
        environment = import_extra("jinja2.sandbox", "Chat").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(
            raise_exception=_refuse,
            strftime_now=lambda form: datetime.datetime.now().strftime(form),
            dict=lambda *items, **named: dict(*items, **named),  # the class has unbound methods
        )
        try:
            self.compiled = environment.from_string(_GENERATION.sub(r"\1with", source))
        except jinja.TemplateError as reason:
            raise CheckpointError(f"Chat: the chat template cannot be read: {reason}") from None
        self.tokenizer = tokenizer
        self.mark = str(secrets.randbits(128))  # digits, which no filter escapes or changes
        # Where a control token begins, or may do so together with the text that follows.
        starts = {x[:end] for x in tokenizer.controls for end in range(1, len(x))}
        self.starts, self.reach = starts, max(map(len, starts), default=0)
        signs = {x[0] for x in tokenizer.controls if not (x[0].isalnum() or x[0].isspace())}
        self.openers = re.compile("|".join(map(re.escape, signs)) or "(?!)")

    def encode(self, messages: list[Json], variables: Json) -> list[int]:
        """The ids of the conversation, up to where the assistant's reply begins."""
        mark = self.mark

        def render(kept: Set[str], wary: bool = False) -> str:
            def hide(value: Any, kept: Set[str] = frozenset()) -> Any:
                return plain(value, lambda text: self._broken(text, kept, wary))

            hidden = [hide(x, kept) if x["role"] == "assistant" else hide(x) for x in messages]
            return self._render(hidden, hide(variables))

        # A template may look for tags in earlier replies, as to drop what stood before </think>.
        replies = json.dumps([x for x in messages if x["role"] == "assistant"], ensure_ascii=False)
        tags = set(self.tokenizer.pattern.findall(replies)) - self.tokenizer.special
        text = render(set())
        unmarked = text.replace(mark, "")
        if sought := {tag for tag in tags if render({tag}).replace(mark, "") != unmarked}:
            text = render(sought)
        # A template that deletes a word, or lowers the case, can make a spelling of what was none.
        # So all that could open one is marked, unless that hides something which it looks for.
        with contextlib.suppress(ValueError):
            if (wary := render(sought, True)).replace(mark, "") == text.replace(mark, ""):
                text = wary
        return self.tokenizer.encode_marked(text, mark)

    def _broken(self, text: str, kept: Set[str], wary: bool) -> str:
        """`text`, with a mark behind the first character of each spelling of a control token."""
        end = len(text.rstrip())
        cuts = {i + 1 for i in range(max(0, end - self.reach), end) if text[i:end] in self.starts}
        if wary:
            cuts |= {found.end() for found in self.openers.finditer(text)}
        place = 0
        while found := self.tokenizer.pattern.search(text, place):
            place = found.start() + 1
            cuts.add(place)
            if found[0] in kept:
                cuts -= set(range(place, found.end()))
        spans = itertools.pairwise([0, *sorted(cuts), len(text)])
        return self.mark.join(text[a:b] for a, b in spans)

    def _render(self, messages: list[Json], variables: Json) -> str:
        usual: Json = {"add_generation_prompt": True, "tools": None, "documents": None}
        usual |= named_tokens(self.tokenizer.settings)
        try:
            return str(self.compiled.render(usual | variables, messages=messages))
        except Exception as reason:  # a template can raise whatever Python's operators do
            raise ValueError(f"Chat: the template refuses these messages: {reason}") from reason


def plain(value: Any, convert: Callable[[str], str] | None = None) -> Any:
    """A copy that has only JSON's types, as the sandbox lets a template call other objects."""
    if isinstance(value, str):
        return convert(value) if convert else check_text(value, "Chat: a message")
    if isinstance(value, Mapping):
        return {plain(key, convert): plain(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, convert) for item in value]
    if value is None or type(value) in (bool, int, float):
        return value
    raise TypeError(f"Chat: a template takes only what JSON can hold, not a {type(value).__name__}")


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)
