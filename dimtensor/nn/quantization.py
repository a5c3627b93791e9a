"""Weights in 8 bits."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from dimtensor.core.access import before_write
from dimtensor.core.parameter import Parameter
from dimtensor.nn.dense import Linear
from dimtensor.nn.module import Module
from dimtensor.nn.sequences.attention import MultiheadAttention

__all__ = ["quantize"]

M = TypeVar("M", bound=Module)


def quantize(model: M, /) -> M:
    """Round the matrices of the linear and attention layers to 8.5 bits a weight, in place.

    Every 32 weights of a row share a scale, and each is one of 255 levels. The native kernels keep
    them at that size, and still compute in float32. To all other code they are float32 tensors, and
    one that is changed afterwards goes back to full size.

    >>> layer = dt.nn.Linear(2, 1, bias=False)
    >>> layer.weight[...] = dt.asarray([[127.0, 1.3]])
    >>> dt.nn.quantize(layer).weight.tolist()
    [[127.0, 1.0]]
    """
    if not isinstance(model, Module):
        raise TypeError(f"quantize: expected a Module, got {type(model).__name__}")
    matrices = {
        id(x)
        for layer in model.modules()
        if isinstance(layer, Linear | MultiheadAttention)
        for x in layer._members().values()
    }
    chosen = {
        name: x
        for name, x in model.named_parameters()
        if id(x) in matrices and isinstance(x, Parameter) and x.ndim == 2
    }
    for name, x in chosen.items():  # all are checked before any is changed
        if x._spec.xp is not np:
            raise NotImplementedError(
                f"quantize: {x._spec.xp.title} cannot do this, as only the native kernels read "
                'int8 weights; model.to_device("cpu") moves a model to NumPy'
            )
        if x.dtype.itemsize > 4:
            raise TypeError(f"quantize: {name} is {x.dtype}; call model.astype(dt.float32) first")
        if not np.isfinite(x._data).all():
            raise ValueError(f"quantize: {name} holds NaN or an infinity")
    for x in chosen.values():
        before_write(x)
        x._round_to_int8()
    return model
