"""Gradients: what a tape returns, and an optimizer takes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVarTuple

import numpy as np

from dimtensor import _api as dt
from dimtensor import kernels
from dimtensor.autograd.staging import deferred
from dimtensor.core.namespace import Array
from dimtensor.core.parameter import Parameter
from dimtensor.core.tensor import Tensor

_Dims = TypeVarTuple("_Dims")

_BLOCK = 4096


class Gradients:
    """A gradient for each parameter and watched tensor: `grads[p]` has `p`'s dims and dtype.

    Gradients add, and multiply and divide by a number. Each of these, like clipping, gives new
    ones. Iteration, `len` and `in` cover the tensors that the loss depends on.

    The gradient of a 16-bit tensor is rounded only to be looked at: arithmetic, clipping and
    optimizers use it in float32.
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to `__rmul__`

    _factor = 1.0  # which `compile` leaves to the optimizer, in gradients that only that gets

    def __init__(
        self, pairs: Iterable[tuple[Tensor, Tensor]] = (), *, watched: Iterable[Tensor] = ()
    ) -> None:
        """Hold `(tensor, gradient)` pairs. The gradient of any other `watched` tensor is zero."""
        self._pairs = {id(x): (x, gradient) for x, gradient in pairs}
        self._watched = {id(x): x for x in watched}
        self._rounded: dict[int, Tensor] = {}  # as handed out, and so perhaps written to

    def __getitem__(self, x: Tensor[*_Dims], /) -> Tensor[*_Dims]:
        """The gradient of `x`. It is zero if the loss does not depend on `x`."""
        if id(x) in self._pairs:
            gradient = self._pairs[id(x)][1]
            if x.itemsize != 2 or gradient.dtype == x.dtype:
                return gradient
            if id(x) not in self._rounded:
                self._rounded[id(x)] = gradient.astype(x.dtype)
            return self._rounded[id(x)]
        if id(x) in self._watched or (isinstance(x, Parameter) and x.trainable):
            return dt.zeros_like(x)
        if isinstance(x, Parameter):
            raise KeyError("this parameter is frozen, so it has no gradient")
        raise KeyError("this is no parameter, and was not watched; call tape.watch(x) before use")

    def __setitem__(self, x: Tensor[*_Dims], gradient: Tensor[*_Dims], /) -> None:
        """Replace the gradient of `x`, as in `grads[p] *= mask`."""
        old = self[x]
        if not isinstance(gradient, Tensor):
            raise TypeError(f"a gradient must be a tensor, got {type(gradient).__name__}")
        dtype = dt.float32 if old.itemsize == 2 else old.dtype
        self._pairs[id(x)] = x, gradient.realize(old.dims).astype(dtype, copy=False)
        self._rounded.pop(id(x), None)

    def _unrounded(self, x: Tensor) -> Tensor:
        """The gradient of `x` in at least 32 bits, with any write to the rounded one."""
        gradient, shown = self._pairs[id(x)][1], self._rounded.get(id(x))
        if shown is not None and not dt.array_equal(gradient.astype(shown.dtype), shown):
            gradient = shown
        return gradient.astype(dt.float32) if gradient.itemsize == 2 else gradient

    def _unrounded_items(self) -> Iterator[tuple[Tensor, Tensor]]:
        return ((x, self._unrounded(x)) for x in self)

    def __contains__(self, x: object, /) -> bool:
        return id(x) in self._pairs

    def __iter__(self) -> Iterator[Tensor]:
        return (x for x, _ in self._pairs.values())

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        return f"<Gradients of {len(self)} tensors, norm {self.norm():.4g}>"

    def items(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each tensor with its gradient."""
        return ((x, self[x]) for x in self)

    def __add__(self, other: Gradients, /) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        sums = [
            (x, g + other._unrounded(x) if x in other else g) for x, g in self._unrounded_items()
        ]
        rest = [(x, other._unrounded(x)) for x in other if x not in self]
        return Gradients(sums + rest, watched={**self._watched, **other._watched}.values())

    def __radd__(self, other: int, /) -> Gradients:
        """Lets the built-in `sum`, which starts from 0, add gradients."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: Gradients, /) -> Gradients:
        return self + -other if isinstance(other, Gradients) else NotImplemented

    def __neg__(self) -> Gradients:
        return self * -1.0

    def __mul__(self, factor: float | Tensor[()], /) -> Gradients:
        scale = _number(factor)
        return self._map(lambda g: g * scale)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Tensor[()], /) -> Gradients:
        return self * (1 / _number(divisor))

    @deferred(gives=float)
    def norm(self) -> float:
        """The Euclidean norm of all the gradients, taken as one vector."""
        with np.errstate(over="ignore"):
            return math.hypot(*[_norm(g) for _, g in self._unrounded_items()])

    def clip_norm(self, max_norm: float) -> Gradients:
        """These gradients, scaled down if need be so that their `norm` is at most `max_norm`.

        PyTorch equivalent: `clip_grad_norm_`, whose factor `max_norm / (norm + 1e-6)` this uses.
        """
        if not max_norm >= 0:
            raise ValueError(f"clip_norm: max_norm must be 0 or more, got {max_norm}")
        return self * _clipping(self.norm(), max_norm)

    def clip_value(self, limit: float) -> Gradients:
        """These gradients, with each element clipped to `[-limit, limit]`."""
        if not limit >= 0:
            raise ValueError(f"clip_value: limit must be 0 or more, got {limit}")
        return self._map(lambda g: dt.clip(g, -limit, limit))

    def _map(self, function: Callable[[Tensor], Any]) -> Gradients:
        return Gradients(
            [(x, function(g)) for x, g in self._unrounded_items()], watched=self._watched.values()
        )


def _number(factor: float | Tensor[()]) -> float:
    return factor if type(factor) is float else _as_float(factor)


@deferred(gives=float)
def _as_float(factor: float | Tensor[()]) -> float:
    return float(factor)


@deferred(gives=float)
def _clipping(norm: float, max_norm: float) -> float:
    factor = float(max_norm / (norm + 1e-6))
    return 1.0 if factor >= 1 else factor


def root_of(squares: float) -> float | None:
    """None if the squares may have left their dtype's range."""
    return math.sqrt(squares) if 1e-30 < squares < math.inf else None


def _norm_on_device(gradient: Tensor) -> float:
    """`_norm` on the gradient's own device, from which only the result is fetched."""
    return root_of(float(dt.sum(gradient * gradient))) or _norm(gradient.to_device("cpu"))


def _sum_of_squares(flat: Array) -> float:
    """Blocks are added in double, as one long chain of floats drifts. `dot` would wake BLAS."""
    if (found := kernels.squares(flat)) is not None:
        return float(found)
    if flat.size <= 16 * _BLOCK:
        return float(np.einsum("i,i", flat, flat))
    whole = flat.size - flat.size % _BLOCK
    rows = flat[:whole].reshape(-1, _BLOCK)
    return float(np.einsum("ij,ij->i", rows, rows).sum(dtype=float)) + _sum_of_squares(flat[whole:])


def _norm(gradient: Tensor) -> float:
    if gradient._spec.xp is not np:
        return _norm_on_device(gradient)
    flat = gradient._data.reshape(-1)
    if root := root_of(_sum_of_squares(flat)):
        return root
    peak = float(np.abs(flat).max(initial=0))  # exploding gradients are what clipping is for
    return peak * float(np.linalg.norm(flat / peak)) if 0 < peak < math.inf else peak
