"""The tensors that a model trains."""

from __future__ import annotations

import numpy as np

from dimtensor.core.tensor import Tensor


class Parameter(Tensor):
    """A float tensor that owns its storage. A tape tracks it while it is `trainable`."""

    __slots__ = ("trainable",)

    def __init__(self, value: Tensor) -> None:
        self._data = np.array(value._data, order="C")
        self._spec = value._spec
        self.trainable = True
