"""The options of `generate`: a call's own, over those that came with the model."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, cast

from dimtensor.dims import ShapeIndexError


class Detokenizer(Protocol):
    """A tokenizer of the tokenizers package, or of transformers."""

    def decode(self, ids: list[int], /, *, skip_special_tokens: bool) -> str: ...


class Options(TypedDict, total=False):
    """See docs/generation.md. The names are those of transformers, and None turns an option off."""

    temperature: float
    top_k: int | None
    top_p: float | None
    eos_token_id: int | Sequence[int] | None
    seed: int | None
    min_p: float | None
    top_h: float | None
    typical_p: float | None
    epsilon_cutoff: float | None
    eta_cutoff: float | None
    repetition_penalty: float | None
    no_repeat_ngram_size: int | None
    encoder_repetition_penalty: float | None
    encoder_no_repeat_ngram_size: int | None
    suppress_tokens: Sequence[int] | None
    begin_suppress_tokens: Sequence[int] | None
    bad_words_ids: Sequence[Sequence[int]] | None
    sequence_bias: Sequence[tuple[Sequence[int], float]] | None
    min_length: int | None
    min_new_tokens: int | None
    exponential_decay_length_penalty: tuple[int, float] | None
    forced_bos_token_id: int | None
    forced_eos_token_id: int | Sequence[int] | None
    remove_invalid_values: bool | None
    num_beams: int | None
    length_penalty: float | None
    early_stopping: bool | Literal["never"] | None
    renormalize_logits: bool | None
    use_cache: bool | None
    stop_strings: str | Sequence[str] | None
    tokenizer: Detokenizer | None


def _is_count(value: object, least: int = 0) -> bool:
    return (
        not isinstance(value, bool) and isinstance(value, numbers.Integral) and int(value) >= least
    )


# What a value must be, the test of that, and the options that it holds for.
_NEEDS: list[tuple[str, Callable[[Any], object], str]] = [
    ("0 or more", lambda x: 0 <= x < math.inf, "temperature"),
    ("above 0", lambda x: 0 < x < math.inf, "repetition_penalty encoder_repetition_penalty"),
    ("a number", math.isfinite, "length_penalty"),
    ("above 0 and at most 1", lambda x: 0 < x <= 1, "top_p top_h typical_p"),
    ("from 0 to 1", lambda x: 0 <= x <= 1, "min_p epsilon_cutoff eta_cutoff"),
    ("an int of 1 or more", lambda x: _is_count(x, 1), "top_k num_beams"),
    ("an int of 0 or more", _is_count, "max_new_tokens seed min_length min_new_tokens"),
    ("an int of 0 or more", _is_count, "no_repeat_ngram_size encoder_no_repeat_ngram_size"),
    ("a bool", lambda x: x in (True, False), "remove_invalid_values renormalize_logits use_cache"),
    ("a bool or 'never'", lambda x: x in (True, False, "never"), "early_stopping"),
    ("lists of tokens", lambda x: isinstance(x, Collection) and all(map(len, x)), "bad_words_ids"),
    (
        "a string or a list of them, and none empty",
        lambda x: isinstance(x, Collection) and x != "" and all(map(str.encode, x)),
        "stop_strings",
    ),
    ("a tokenizer, with a decode method", lambda x: hasattr(x, "decode"), "tokenizer"),
    (
        "pairs of a list of tokens and a bias",
        lambda x: isinstance(x, Sequence) and all(len(run) and b < math.inf for run, b in x),
        "sequence_bias",
    ),
    (
        "a number of tokens and a factor",
        lambda x: len(x) == 2 and _is_count(x[0]) and 0 < x[1] < math.inf,
        "exponential_decay_length_penalty",
    ),
]
_NEED_OF = {name: (need, test) for need, test, names in _NEEDS for name in names.split()}
_TOKEN_LISTS = (
    "eos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
)
_OF_SAMPLING = ("top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff")
_OF_SEARCH = ("length_penalty", "early_stopping", "renormalize_logits", "num_beam_groups")


def settled(given: Options, defaults: Mapping[str, Any], origin: str, vocab_size: int) -> Options:
    """The options that are on, checked. Each that names tokens is a list, if only of one."""
    if unknown := given.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise TypeError(f"generate: there is no option {min(unknown)}, only {known}")
    options = {name: _checked(name, x, vocab_size) for name, x in given.items() if x is not None}
    _check_tokenizer(options)
    for name, value in _inherited(given, defaults).items():
        try:
            if name not in Options.__optional_keys__:
                raise ValueError(f"generate: {name} = {value!r} is not implemented")
            options[name] = _checked(name, value, vocab_size)
            _check_tokenizer(options)
        except (ValueError, TypeError, IndexError) as error:
            raise ValueError(
                f"{error}. The model came with it; `del {origin}[{name!r}]` goes without it"
            ) from None
    return cast(Options, options)


def _check_tokenizer(options: Mapping[str, Any]) -> None:
    if options.get("stop_strings") and "tokenizer" not in options:
        raise ValueError("generate: stop_strings are text, so pass the model's tokenizer= too")


def _inherited(given: Options, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that still have a say. A call that asks to sample, or to search, does so."""
    kept = {name: x for name, x in defaults.items() if name not in given and x is not None}
    if given.get("temperature"):
        kept.pop("num_beams", None)
    if (given.get("num_beams") or 1) > 1:
        kept.pop("temperature", None)
    samples = (kept | given).get("temperature")
    searches = (kept | given).get("num_beams") not in (None, 1)
    idle = [
        *(() if samples else _OF_SAMPLING),
        *(() if searches else _OF_SEARCH),
        *(["penalty_alpha"] if samples or searches else ()),  # it takes greedy decoding's place
        *(["min_new_tokens"] if "min_length" in given else ()),
    ]
    return {name: x for name, x in kept.items() if name not in idle}


def check(name: str, value: object) -> None:
    need, test = _NEED_OF[name]
    try:
        met = test(value)
    except (TypeError, ValueError):
        met = False
    if not met:
        raise ValueError(f"generate: {name} must be {need}, not {value!r}")


def _checked(name: str, value: Any, vocab_size: int) -> Any:
    if name in _TOKEN_LISTS:
        check_tokens(tokens := as_list(value), name, vocab_size)
        return tokens
    check(name, value)
    if name == "stop_strings":
        return [value] if isinstance(value, str) else list(value)
    if name in ("bad_words_ids", "sequence_bias"):
        for entry in value:
            check_tokens(entry if name == "bad_words_ids" else entry[0], name, vocab_size)
        return list(value)
    return value


def check_tokens(tokens: Iterable[object], place: str, vocab_size: int) -> None:
    for token in tokens:
        if isinstance(token, bool) or not isinstance(token, numbers.Integral):
            raise TypeError(f"generate: {place} holds {token!r}, but token ids are integers")
        if not 0 <= int(token) < vocab_size:
            raise ShapeIndexError(
                f"generate: {place} holds the token id {token}, "
                f"which is outside the vocabulary of {vocab_size}"
            )


def as_list(tokens: Any) -> list[int]:
    """No token, one, or several in a container or an array."""
    if hasattr(tokens, "reshape"):
        return list(tokens.reshape(-1).tolist())
    return list(tokens) if isinstance(tokens, Iterable) else [tokens] * (tokens is not None)
