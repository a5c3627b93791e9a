"""What a replay does with a cache, and with the numbers and shapes that follow from its length."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dimtensor.core.growing import Growing
from dimtensor.matmul.attention import attention, fast_attention


class OtherPath(Exception):
    """The trace does not hold at this length. The replay has left no mark."""


def is_same(a: Any, b: Any) -> bool:
    """Whether two dims have one size and one name."""
    return isinstance(a, int) and type(a) is type(b) and a == b


def compute(function: Callable[..., Any], *operands: Any) -> tuple[Any]:
    return (function(*operands),)


def expect(answer: Any, function: Callable[..., Any], *operands: Any) -> None:
    if function(*operands) != answer:
        raise OtherPath


def length(cache: Growing) -> tuple[int]:
    return (cache._length,)


def held(cache: Growing) -> tuple[Any, ...]:
    return cache._tensors()


def append(cache: Growing, keys: Any, values: Any) -> tuple[Any, ...]:
    """Not by its method: what a subclass does there is in the trace already."""
    cache._extend(keys, values)
    return cache._tensors()


def extend(cache: Growing, keys: Any, values: Any) -> None:
    cache._extend(keys, values)


def cached_attention(cache: Growing, q: Any, keys: Any, values: Any, **options: Any) -> Any:
    """Attention to all that the cache holds, once these are appended."""
    return attention(q, *append(cache, keys, values), **options)


def _launch(cache: Any, q: Any, keys: Any, values: Any, **options: Any) -> Any:
    room, filled = cache.member("_room", count=2), cache.member("_length")
    return fast_attention(q, keys, values, cache=(room, filled), **options)


cached_attention.fast = _launch  # type: ignore[attr-defined]
