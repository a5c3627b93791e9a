"""Which tensors with no axes are values, as NumPy's scalars are, and which are storage.

`total += x` must not write into a value: the list that `total` was appended to would change too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

_STORAGE = frozenset(
    f"dimtensor.ops.{family}"
    for family in ("axes", "casting", "creation", "data", "joining", "manipulation", "realizing")
)
"""The families whose ops make storage or view it. Any other op computes a value."""


def gives_scalars(body: Callable[..., Any]) -> bool:
    """Whether an op's results with no axes are values."""
    return body.__module__ not in _STORAGE


def is_scalar(x: object) -> bool:
    """Whether `x` is a value, which `+=` replaces, and which can be the key of a dict."""
    return getattr(x, "_scalar", False)
