"""The rotation behind rotary positions."""

from __future__ import annotations

from typing import Any

from dimtensor import kernels
from dimtensor.core.facts import (
    like,
    per_result,
)
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, op
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.ops.fused import narrowed
from dimtensor.shapes.rules import layers as rules

__all__ = ["rotary"]


def _pairs(x: Array, interleaved: bool) -> tuple[Array, Array]:
    half = x.shape[-1] // 2
    return (x[..., ::2], x[..., 1::2]) if interleaved else (x[..., :half], x[..., half:])


def _turned_back(g: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    return rotary(g, cos, -sin, interleaved=interleaved)


def _angle_gradients(g: Any, x: Any, interleaved: bool) -> Any:
    (a, b), (ga, gb) = _pairs(x, interleaved), _pairs(g, interleaved)
    return ga * a + gb * b, gb * a - ga * b


def _kernel(x: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Any:
    return None if interleaved else kernels.rotary(x, cos, sin)


@op(
    rules.rotary,
    Does.COMPUTE,
    grad={
        "x": _turned_back,
        ("cos", "sin"): _angle_gradients,
    },
    fast=_kernel,
    cost=per_result,
    dtype=like("x"),
)
def rotary(
    xp: Namespace, x: Tensor, /, cos: Tensor, sin: Tensor, *, interleaved: bool = False
) -> AnyTensor:
    """Turn each pair of features of `x` `[*B, S, D]` by an angle.

    `cos` and `sin` are `[S, D/2]`, or have `x`'s rank, where leading axes of size 1 stretch.
    Feature `i` pairs with `i + D/2`, as in Llama; if `interleaved`, `2i` pairs with `2i + 1`.

    >>> dt.nn.rotary(dt.asarray([[1.0, 2.0]]), dt.zeros((1, 1)), dt.zeros((1, 1)) + 1).tolist()
    [[-2.0, 1.0]]
    """
    a, b = _pairs(x, interleaved)
    turned = [a * cos - b * sin, b * cos + a * sin]
    joined = xp.stack(turned, axis=-1) if interleaved else xp.concat(turned, axis=-1)
    return xp.reshape(narrowed(xp, joined, x), x.shape)
