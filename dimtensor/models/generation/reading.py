"""What the decoding loop asks of a model: the logits that follow rows of tokens, as they grow."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Generator, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

import dimtensor as dt
from dimtensor import Dyn, IntTensor, Tensor, nn


class Reader(abc.ABC):
    """`rows` holds the tokens so far, and a subclass what its model has read of them."""

    def __init__(self, prompts: list[list[int]], modules: Iterable[nn.Module]) -> None:
        self.rows = [list(prompt) for prompt in prompts]
        self.modules = list(modules)

    def append(self, tokens: list[int]) -> None:
        for row, token in zip(self.rows, tokens, strict=True):
            row.append(token)

    def keep(self, places: list[int]) -> None:
        """Go on with these beams of one prompt, which may be named more than once."""
        if places != list(range(len(self.rows))):
            self._pick(places)
            self.rows = [list(self.rows[place]) for place in places]

    def logits(self, *, undisturbed: bool = False) -> NDArray[np.floating]:
        """Read what is new, with dropout off, and give the next token's logits `[B, V]`.

        It is `undisturbed` if none of the caller's code has run since the last time.
        """
        with evaluating(self.modules):  # for one step, as the caller may train between two
            return np.asarray(self._read().detach())

    @abc.abstractmethod
    def _pick(self, places: list[int]) -> None: ...

    @abc.abstractmethod
    def _read(self) -> Tensor[Dyn, Dyn]: ...


class Source(Protocol):
    """A model, with all that one call gave it besides the prompts."""

    @property
    def defaults(self) -> Mapping[str, Any]: ...
    @property
    def defaults_name(self) -> str:
        """How the user's code names `defaults`."""
        ...

    @property
    def end_tokens(self) -> list[int]:
        """Those that hold if no option names any."""
        ...

    @property
    def vocab_size(self) -> int | None:
        """None if only the first logits will tell."""

    @property
    def device(self) -> Any:
        """Where prompts go that come as lists."""

    def check(self, prompts: list[list[int]], max_new_tokens: int) -> None: ...
    def reader(
        self, prompts: list[list[int]], only: int | None, device: Any, room: int, use_cache: bool
    ) -> Reader:
        """For all the prompts, or `only` for one of them, with `room` for so many new tokens."""
        ...


def as_tensor(tokens: object, device: Any) -> IntTensor:
    made: IntTensor = dt.asarray(np.array(tokens, np.int64))
    return made if device == "cpu" else made.to_device(device)


@contextlib.contextmanager
def evaluating(modules: list[nn.Module]) -> Generator[None]:
    """These modules are in eval mode for the block, and then each as it was."""
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        yield
    finally:
        for module in training:
            module.training = True
