"""What a decoder has read, kept between its calls."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, ShapeError, nn
from dimtensor.system.interrupts import Uninterrupted

B = TypeVar("B")  # batch
S = TypeVar("S")  # new tokens

PADDING = -1


class DecoderCache:
    """What a `Decoder` has read of one batch so far. Make one with `new_cache`."""

    _HOLDS_CACHES = True  # `compile` looks into it, as into a dataclass

    def __init__(self, layers: int, capacity: int) -> None:
        self._layers = [nn.KVCache(capacity) for _ in range(layers)]
        self._tokens = nn.KVCache(capacity)  # the ids, or `PADDING`, as keys and values of size 1
        self._padded = False

    @property
    def length(self) -> int:
        """The number of tokens in each row, padding included."""
        return self._tokens.length

    def __copy__(self) -> DecoderCache:
        """A cache that continues by itself, as a beam of a search does."""
        fork = DecoderCache(0, 0)
        fork._layers = [copy.copy(layer) for layer in self._layers]
        fork._tokens, fork._padded = copy.copy(self._tokens), self._padded
        return fork

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Release 0.1.0 pickled the ids of each call, and a mask."""
        vars(self).update(state)
        if "_ids" in state:
            ids, mask = vars(self).pop("_ids"), vars(self).pop("_key_mask")
            self._tokens, self._padded = nn.KVCache(), False
            if ids:
                self._note(dt.concat(ids, axis=1), mask)

    def truncate(self, length: int = 0) -> None:
        """Keep only the first `length` tokens of each row. Once empty, it takes any batch again."""
        with nn.KVCache.transaction(*self._layers, self._tokens):
            for cache in (*self._layers, self._tokens):
                cache.truncate(length)
        self._padded = self._padded and length > 0

    def reorder(self, rows: IntTensor[B] | Sequence[int]) -> None:
        """Keep these rows of the batch, as beam search does. A row may be named more than once."""
        if self.length:
            places: IntTensor = dt.asarray(rows, device=self._tokens.keys.device)
            with Uninterrupted():  # a transaction would hold every layer twice
                for cache in (*self._layers, self._tokens):
                    cache.reorder(places)

    def _note(
        self, ids: IntTensor[B, S], key_mask: BoolTensor[B, S] | None
    ) -> BoolTensor[B, Dyn] | None:
        """Take in tokens. It gives the mask over all that it holds, if any of them needs one."""
        marked = ids.astype(dt.int64)
        if key_mask is not None:
            marked, self._padded = dt.where(key_mask, marked, PADDING), True
        marked = marked[:, None, :, None]
        try:
            held, _ = self._tokens.append(marked, marked)
        except ShapeError:
            if (batch := len(self._tokens.keys)) == len(ids):
                raise
            raise ShapeError(
                f"the cache holds a batch of {batch}, but ids has {len(ids)}"
            ) from None
        return held[:, 0, :, 0] != PADDING if self._padded else None
