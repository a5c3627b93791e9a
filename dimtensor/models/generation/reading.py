"""Feeds a decoder rows of tokens as they grow."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import BoolTensor, Dyn, IntTensor, Tensor, nn
from dimtensor.models.config import DecoderConfig

_PIECE = 128  # the most tokens of a prompt that are read at once, which bounds the activations


class Model(Protocol):
    """What generation needs of a model. `Decoder` says what each of these does."""

    @property
    def config(self) -> DecoderConfig[Dyn, Dyn, Dyn]: ...
    @property
    def head(self) -> nn.Linear[Dyn, Dyn]: ...
    @property
    def generation_defaults(self) -> dict[str, Any]: ...
    def modules(self) -> Iterable[nn.Module]: ...
    def new_cache(self, capacity: int) -> Any: ...
    def hidden_states(self, ids: Any, *, key_mask: Any, cache: Any) -> object: ...
    def next_logits(self, ids: Any, *, key_mask: Any, cache: Any) -> Tensor[Dyn, Dyn]: ...


class Reader:
    """`rows` holds the tokens so far, and the cache what the model has read of them."""

    def __init__(
        self,
        model: Model,
        prompts: list[list[int]],
        device: Any,
        capacity: int,
        use_cache: bool,
    ) -> None:
        self.model, self.device, self.capacity = model, device, capacity
        self.rows = [list(prompt) for prompt in prompts]
        self.rereads = not (use_cache or model.config.is_causal)  # else it would change nothing
        self.training = [module for module in model.modules() if module.training]
        self._start()

    def _start(self) -> None:
        """Have whole rows read next, padded on the left."""
        ids = np.zeros((len(self.rows), max(map(len, self.rows))), np.int64)
        real = np.zeros(ids.shape, np.bool_)
        for place, row in enumerate(self.rows):
            ids[place, -len(row) :] = row
            real[place, -len(row) :] = True
        self.cache = self.model.new_cache(self.capacity)
        self.ids: IntTensor[Dyn, Dyn] = as_tensor(ids, self.device)
        self.key_mask: BoolTensor[Dyn, Dyn] | None = (
            None if real.all() else dt.asarray(real, device=self.device)
        )

    def append(self, tokens: list[int]) -> None:
        for row, token in zip(self.rows, tokens, strict=True):
            row.append(token)
        self.ids, self.key_mask = as_tensor([[token] for token in tokens], self.device), None
        if self.rereads:
            self._start()

    def keep(self, places: list[int]) -> None:
        """Go on with these rows, which may be named more than once."""
        if places != list(range(len(self.rows))):
            self.rows = [list(self.rows[place]) for place in places]
            self.cache = self.cache._of_rows(as_tensor(places, self.device))

    def logits(self) -> NDArray[np.floating]:
        """Read what is new, with dropout off, and give the next token's logits `[B, V]`."""
        try:  # for one step at a time, as the caller may train between two
            _set_training(self.training, False)
            return np.asarray(self._read().detach())
        finally:
            _set_training(self.training, True)

    def _read(self) -> Tensor[Dyn, Dyn]:
        ids, key_mask = self.ids, self.key_mask
        # Pieces of nearly one size reuse each other's memory.
        piece = math.ceil(ids.shape[1] / math.ceil(ids.shape[1] / _PIECE))
        while ids.shape[1] > piece and self.model.config.is_causal:
            mask = None if key_mask is None else key_mask[:, :piece]
            self.model.hidden_states(ids[:, :piece], key_mask=mask, cache=self.cache)
            ids, key_mask = ids[:, piece:], None if key_mask is None else key_mask[:, piece:]
        return self.model.next_logits(ids, key_mask=key_mask, cache=self.cache)


def as_tensor(tokens: object, device: Any) -> IntTensor:
    made: IntTensor = dt.asarray(np.array(tokens, np.int64))
    return made if device == "cpu" else made.to_device(device)


def _set_training(modules: list[nn.Module], training: bool) -> None:
    for module in modules:
        module.training = training
