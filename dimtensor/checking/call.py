"""What an axis string may ask of the call that is being checked, beyond the value at hand."""

from __future__ import annotations

import contextlib
import functools
import numbers
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dimtensor.core.tensor import Tensor

_BRACES = re.compile(r"\{([^{}]*)\}")


@dataclass
class Call:
    """`names` are what `{size}` may use, and `leaf` is the place in a PyTree that `?n` is tied to.

    A verdict rests on the keys of the values and on the expressions in `read`. One that rests on
    anything more is `fleeting`, and is not remembered.
    """

    names: Mapping[str, Any]
    leaf: str = ""
    read: set[str] = field(default_factory=set)
    fleeting: bool = False

    def fill(self, word: str) -> str:
        """`word` with the value of each expression in braces."""
        self.read.update(_BRACES.findall(word))
        return _BRACES.sub(lambda found: number(found[1], self.names), word)


def number(source: str, names: Mapping[str, Any]) -> str:
    """The value of an expression in braces, as text."""
    try:
        value = eval(_compiled(source), {}, names)
    except Exception as error:
        raise TypeError(f"the axis {{{source}}} has no value: {error}") from error
    if isinstance(value, Tensor) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | numbers.Real):  # the text is evaluated, so no str may enter it
        raise TypeError(f"the axis {{{source}}} is {type(value).__name__}, not a number")
    return str(value)


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> Any:
    return compile(source, "<axis>", "eval")


CALL: ContextVar[Call] = ContextVar("dimtensor_checked_call")


@contextlib.contextmanager
def calling(names: Mapping[str, Any]) -> Iterator[Call]:
    """Let the checks in the block see `names`."""
    token = CALL.set(call := Call(names))
    try:
        yield call
    finally:
        CALL.reset(token)
