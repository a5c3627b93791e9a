"""What a model is given: the checks made before it does any work, and ids that it makes up."""

from __future__ import annotations

import random
from typing import TypeVar

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, ShapeError, Tensor

B = TypeVar("B")
S = TypeVar("S")


def check_inputs(
    model: object, ids: object, key_mask: object = None, token_type_ids: object = None
) -> None:
    """`ids` is a matrix of integers, and the others, where given, have its dims."""
    name = model if isinstance(model, str) else type(model).__name__
    ids = _holding(name, "ids", ids, "integral")
    if ids.ndim != 2:
        fix = "; add a batch axis with ids[None]" if ids.ndim == 1 else ""
        raise ShapeError(f"{name}: ids must be (batch, tokens), not {_show(ids)}{fix}")
    if 0 in ids.shape:
        raise ShapeError(f"{name}: ids {_show(ids)} is empty; give at least one token")
    others = (("key_mask", key_mask, "bool"), ("token_type_ids", token_type_ids, "integral"))
    for label, value, kind in others:
        if value is not None:
            other = _holding(name, label, value, kind)
            try:
                other.realize(ids.dims)
            except ShapeError:
                found = f"{label} {_show(other)} must have the shape of ids, {_show(ids)}"
                raise ShapeError(f"{name}: {found}") from None


def check_context(model: object, tokens: int, limit: int) -> None:
    if tokens > limit:
        name = type(model).__name__
        raise ShapeError(f"{name}: {tokens} tokens are past the context length of {limit}")


def positions_of(ids: IntTensor[B, S], start: int = 0) -> IntTensor[B, S]:
    """`start`, `start + 1` and so on, in every row."""
    counts = dt.arange(ids.dims[1], device=ids.device)
    return dt.broadcast_to(counts + start if start else counts, ids.dims)


def first_unmasked(key_mask: BoolTensor[B, S]) -> IntTensor[B]:
    """Where each row's text starts, after any padding."""
    return dt.argmax(key_mask.astype(dt.int32), axis=1)


def _holding(name: str, label: str, value: object, kind: str) -> Tensor:
    if not isinstance(value, Tensor):
        found = type(value).__name__
        raise TypeError(f"{name}: {label} must be a tensor, not a {found}; use dt.asarray")
    if not isinstance(value, BoolTensor if kind == "bool" else IntTensor):
        need = f"bools (as `{label} != 0` gives)" if kind == "bool" else "integers"
        raise TypeError(f"{name}: {label} must hold {need}, not {value.dtype}")
    return value


def _show(x: Tensor) -> str:
    return f"({', '.join(dim.label() for dim in x.dims)}{',' * (x.ndim == 1)})"


def made_up_text(vocab_size: int, context: int) -> IntTensor[Dyn, Dyn]:
    """Ids with Zipf's frequencies, less the lowest, which in most vocabularies are bytes or marks.

    It is no language, but moves the layers' inputs along the same few directions as one does.
    """
    lowest, draws = max(1, vocab_size // 400), random.Random(0)
    ids = [
        [int(lowest * (vocab_size / lowest) ** draws.random()) % vocab_size for _ in range(32)]
        for _ in range(4)
    ]
    rows: IntTensor[Dyn, Dyn] = dt.asarray([row[:context] for row in ids])
    return rows
