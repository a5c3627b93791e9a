"""`generate` and `stream`, for a decoder or an encoder-decoder of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, Unpack, overload

from dimtensor import Dyn, IntTensor
from dimtensor.models.generation.loop import Generation
from dimtensor.models.generation.options import Options
from dimtensor.models.generation.steps import StepSource

B = TypeVar("B")
S = TypeVar("S")


@overload
def generate(
    step: Callable[..., object],
    ids: IntTensor[B, S],
    /,
    *inputs: object,
    max_new_tokens: int,
    defaults: Mapping[str, Any] | None = None,
    source_ids: list[list[int]] | None = None,
    **options: Unpack[Options],
) -> IntTensor[B, Dyn]: ...


@overload
def generate(
    step: Callable[..., object],
    ids: list[list[int]],
    /,
    *inputs: object,
    max_new_tokens: int,
    defaults: Mapping[str, Any] | None = None,
    source_ids: list[list[int]] | None = None,
    **options: Unpack[Options],
) -> list[list[int]]: ...


def generate(
    step: Callable[..., object],
    ids: IntTensor[B, S] | list[list[int]],
    /,
    *inputs: object,
    max_new_tokens: int,
    defaults: Mapping[str, Any] | None = None,
    source_ids: list[list[int]] | None = None,
    **options: Unpack[Options],
) -> IntTensor[B, Dyn] | list[list[int]]:
    """As `Decoder.generate`, with the logits that `step(tokens, *inputs)` gives.

    >>> def count(ids):
    ...     return dt.eye(5)[(ids + 1) % 5]
    >>> generate(count, [[0], [3, 1]], max_new_tokens=9, eos_token_id=4)
    [[0, 1, 2, 3, 4], [3, 1, 2, 3, 4]]

    Args:
        step: Maps tokens `[B, T]` to logits `[B, T, V]`, or to the last of them, `[B, V]`. Dropout
            is off meanwhile in the modules that it is, belongs to or names.
        ids: The prompts. That of an encoder-decoder is its start token.
        inputs: All else that has a row for each prompt: tensors, such as an encoder's output, and
            `nn.KVCache`s, or lists, tuples, dicts and dataclasses of them. With a cache among
            them, the step gets only the tokens that it has not read, and otherwise whole rows.
        defaults: Options for which the call gives none, as from `generation_defaults`.
        source_ids: What an encoder has read, for the options that begin with `encoder_`.
    """
    source = StepSource(step, inputs, defaults)
    run = Generation(source, ids, None, max_new_tokens, options, source_ids)
    return run.as_lists() if isinstance(ids, list | tuple) else run.appended_to(ids)


def stream(
    step: Callable[..., object],
    ids: IntTensor[B, S] | list[list[int]],
    /,
    *inputs: object,
    max_new_tokens: int,
    defaults: Mapping[str, Any] | None = None,
    source_ids: list[list[int]] | None = None,
    **options: Unpack[Options],
) -> Iterator[IntTensor[B]]:
    """As `generate`, but yields the next token of every row as soon as it is chosen."""
    source = StepSource(step, inputs, defaults)
    return Generation(source, ids, None, max_new_tokens, options, source_ids).as_tensors(ids)
