"""Shuffled batches that keep their types, and can be resumed."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sized
from typing import Generic, Literal, TypeVar, overload

import numpy as np

from dimtensor.core.namespace import Array
from dimtensor.core.tensor import IntTensor, Tensor, tensor
from dimtensor.dims import ConstDim, Dim, Dyn, DynDim, Size
from dimtensor.optim.state import checked_state
from dimtensor.system.generator import GENERATOR

B = TypeVar("B")


class Batches(Generic[B]):
    """The row numbers of each batch of `count` examples. Index any number of tensors with them.

    >>> images, labels = dt.zeros((10, 28, 28)), dt.arange(10)
    >>> for rows in dt.optim.Batches(len(images), Batch(4)):
    ...     print(images[rows].dims, labels[rows].dims)
    (Batch(4), Const(28), Const(28)) (Batch(4),)
    (Batch(4), Const(28), Const(28)) (Batch(4),)

    A loop runs to the end of the current epoch, and each epoch has an order of its own. `next`
    gives one batch, and never runs out.

    Args:
        drop_last: Whether to leave out an epoch's short last batch, so that all have `batch_size`.
            By default it is left out only of shuffled epochs, where it is other rows each time.
            If it may be kept, the batch axis is Dyn to a type checker.
        seed: Fixes the orders. By default it is drawn from `dimtensor.random`.
    """

    @overload
    def __init__(
        self,
        count: int,
        batch_size: Size[B],
        *,
        shuffle: bool = True,
        drop_last: Literal[True],
        seed: int | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        count: int,
        batch_size: Size[B],
        *,
        shuffle: Literal[True] = True,
        seed: int | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self: Batches[Dyn],
        count: int,
        batch_size: int,
        *,
        shuffle: bool = True,
        drop_last: bool | None = None,
        seed: int | None = None,
    ) -> None: ...

    def __init__(
        self,
        count: int,
        batch_size: int,
        *,
        shuffle: bool = True,
        drop_last: bool | None = None,
        seed: int | None = None,
    ) -> None:
        if isinstance(count, Sized) and np.ndim(count):
            raise TypeError("Batches: pass len(data), and index the data with each batch of rows")
        self._count, self._size = int(operator.index(count)), int(operator.index(batch_size))
        if self._count < 1 or self._size < 1:
            raise ValueError(f"Batches: cannot make batches of {batch_size} of {count} examples")
        self._by_default = drop_last is None
        if drop_last is None:
            drop_last = shuffle or self._count % self._size == 0
        if drop_last and count < batch_size:
            raise ValueError(
                f"Batches: {count} examples fill no batch of {batch_size}; pass drop_last=False"
            )
        dim = type(batch_size) if isinstance(batch_size, Dim) else ConstDim
        self._dim = DynDim if dim is ConstDim and not drop_last else dim
        self._shuffle, self._drop_last = shuffle, drop_last
        if seed is None:
            seed = int(GENERATOR.integers(2**63)) if shuffle else 0
        self._seed = seed % 2**63
        self._taken = 0
        self._orders: dict[int, Array] = {}  # the current epoch's alone

    @property
    def epoch(self) -> int:
        """How many epochs have been handed out in full."""
        return self._taken // len(self)

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return self._count // self._size if self._drop_last else -(-self._count // self._size)

    def __iter__(self) -> Iterator[IntTensor[B]]:
        epoch = self.epoch
        while self.epoch == epoch:
            yield next(self)

    def __next__(self) -> IntTensor[B]:
        epoch, position = divmod(self._taken, len(self))
        if epoch not in self._orders:
            rng = np.random.default_rng([self._seed, epoch])
            self._orders = {epoch: (rng.permutation if self._shuffle else np.arange)(self._count)}
        rows = self._orders[epoch][position * self._size :][: self._size]
        self._taken += 1
        return tensor(rows.copy(), (self._dim(len(rows)),))

    def state_dict(self) -> dict[str, Tensor]:
        """The seed and the position, with the settings that give them their meaning."""
        return {key: tensor(array) for key, array in self._state().items()}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Go on from a `state_dict`. If that was made for other batches, nothing is changed."""
        own = self._state()
        given = checked_state("Batches", own, state)
        # A state that dropped the last batch also fits unshuffled batches that were not told.
        takes_over = self._by_default and bool(given["drop_last"])
        for key in ("count", "batch_size", "shuffle", *(() if takes_over else ["drop_last"])):
            if given[key] != own[key]:
                raise ValueError(f"Batches: the state has {key}={given[key]}, not {own[key]}")
        self._drop_last = bool(given["drop_last"])
        self._seed, self._taken, self._orders = int(given["seed"]), int(given["taken"]), {}

    def _state(self) -> dict[str, Array]:
        sizes = {"count": self._count, "batch_size": self._size}
        switches = {"shuffle": self._shuffle, "drop_last": self._drop_last}
        numbers = {**sizes, **switches, "seed": self._seed, "taken": self._taken}
        return {key: np.array(number, np.int64) for key, number in numbers.items()}
