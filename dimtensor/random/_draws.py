"""The ops that draw random numbers, from `rng` or else from the library's own stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from dimtensor.backends.devices import checked
from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.tensor import AnyTensor, BoolTensor, IntTensor, Operand, ShapeLike, Tensor
from dimtensor.ops.constructors.data import as_operand
from dimtensor.shapes.rules import sampling as rules
from dimtensor.shapes.rules.basics import listed
from dimtensor.shapes.spec import Kind
from dimtensor.system.generator import GENERATOR

__all__ = [
    "bernoulli",
    "categorical",
    "choice",
    "integers",
    "normal",
    "permutation",
    "rand",
    "randint",
    "randn",
    "random",
    "shuffle",
    "standard_normal",
    "uniform",
]


class Stream:
    """The base of `dt.random.Generator`, which holds one of NumPy's."""

    _source: np.random.Generator


Rng: TypeAlias = Stream | np.random.Generator | None
Values: TypeAlias = "Operand | Sequence[float]"


def stream(rng: Rng) -> np.random.Generator:
    """The generator that an `rng=` argument stands for."""
    if isinstance(rng, Stream):
        return rng._source
    if rng is not None and not hasattr(rng, "bit_generator"):
        raise TypeError(f"rng must be a generator, not {rng!r}; pass dt.random.default_rng(seed)")
    return GENERATOR if rng is None else rng


def shape_of(size: Any, *parameters: Any) -> tuple[int, ...]:
    if size is None:
        shapes = [np.shape(p) for p in parameters if not isinstance(p, int | float | None)]
        return np.broadcast_shapes(*shapes) if shapes else ()
    return tuple(map(int, listed(size)))


def float_dtype(dtype: Any, *parameters: Any) -> np.dtype[Any]:
    """`dtype`, or else that of the parameters that are float tensors, or else float32."""
    dtypes = [p.dtype for p in parameters if hasattr(p, "dtype") and not isinstance(p, np.generic)]
    floats = [d for d in dtypes if d.kind == "f"] or [np.float32]
    found: np.dtype[Any] = np.result_type(*floats) if dtype is None else np.dtype(dtype)
    return found


def _normal(rng: Rng, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    drawn: Any = np.promote_types(dtype, np.float32)  # NumPy draws no 16-bit floats
    return stream(rng).standard_normal(shape, drawn).astype(dtype, copy=False)


def _unit(rng: Rng, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if dtype.itemsize >= 4:
        return stream(rng).random(shape, dtype)
    # Rounding a wider float could give 1, so draw from the 16-bit grid itself.
    steps = 2048 if dtype == np.float16 else 256
    return np.asarray(stream(rng).integers(steps, size=shape) / steps, dtype)


def _affine(xp: Namespace, noise: Array, scale: Any, shift: Any) -> AnyTensor:
    """`noise * scale + shift`, in the dtype of `noise`."""
    scale, shift = (xp.asarray(value, dtype=noise.dtype) for value in (scale, shift))
    if xp is NUMPY:  # the noise is ours to write to
        return xp.add(xp.multiply(noise, scale, out=noise), shift, out=noise)
    return xp.add(xp.multiply(xp.asarray(noise), scale), shift)


@op(rules.draws(Kind.FLOAT), Does.DRAW, grad=Grad.ZERO)
def standard_normal(
    xp: Namespace,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Normal draws with mean 0 and standard deviation 1."""
    return xp.asarray(_normal(rng, shape_of(size), float_dtype(dtype)))


@op(rules.draws(Kind.FLOAT), Does.DRAW, grad=Grad.ZERO)
def random(
    xp: Namespace,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Uniform draws from `[0, 1)`."""
    return xp.asarray(_unit(rng, shape_of(size), float_dtype(dtype)))


@op(rules.sizes, Does.DRAW, grad=Grad.ZERO)
def randn(
    xp: Namespace, *size: Any, dtype: DTypeLike | None = None, rng: Rng = None, device: Any = None
) -> AnyTensor:
    """`standard_normal`, with one argument for each size: `randn(b, d)` is `[B, D]`."""
    shape = shape_of(size[0] if len(size) == 1 else size)
    return xp.asarray(_normal(rng, shape, float_dtype(dtype)))


@op(rules.sizes, Does.DRAW, grad=Grad.ZERO)
def rand(
    xp: Namespace, *size: Any, dtype: DTypeLike | None = None, rng: Rng = None, device: Any = None
) -> AnyTensor:
    """`random`, with one argument for each size: `rand(b, d)` is `[B, D]`."""
    shape = shape_of(size[0] if len(size) == 1 else size)
    return xp.asarray(_unit(rng, shape, float_dtype(dtype)))


def _check_scale(xp: Namespace, scale: Any) -> None:
    if scale < 0 if isinstance(scale, int | float) else xp.any(xp.less(scale, 0)):
        raise ValueError("normal: scale cannot be negative")


@op(rules.draws(Kind.FLOAT, "loc", "scale"), Does.DRAW, grad=Grad.DERIVED)
def normal(
    xp: Namespace,
    loc: Values = 0.0,
    scale: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Normal draws with mean `loc` and standard deviation `scale`, to which gradients flow.

    The shape is `size`, or else the one that `loc` and `scale` broadcast to.
    """
    scale = checked(xp, scale, _check_scale)
    noise = _normal(rng, shape_of(size, loc, scale), float_dtype(dtype, loc, scale))
    return _affine(xp, noise, scale, loc)


@op(rules.draws(Kind.FLOAT, "low", "high"), Does.DRAW, grad=Grad.DERIVED)
def uniform(
    xp: Namespace,
    low: Values = 0.0,
    high: Values = 1.0,
    size: ShapeLike | None = None,
    *,
    dtype: DTypeLike | None = None,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Uniform draws between `low` and `high`, to which gradients flow."""
    noise = _unit(rng, shape_of(size, low, high), float_dtype(dtype, low, high))
    low, high = (xp.asarray(bound, dtype=noise.dtype) for bound in (low, high))
    return _affine(xp, noise, xp.subtract(high, low), low)


@op(rules.draws(Kind.INT, "low", "high"), Does.DRAW, grad=Grad.ZERO)
def integers(
    xp: Namespace,
    low: int | Tensor,
    high: int | Tensor | None = None,
    size: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
    *,
    endpoint: bool = False,
    rng: Rng = None,
    device: Any = None,
) -> IntTensor:
    """Ints from `low` up to `high`, or from 0 up to `low`. The bound is drawn only if `endpoint`.

    >>> dt.random.integers(0, 10, (Batch(2), Seq(4))).dims
    (Batch(2), Seq(4))
    """
    source: Any = stream(rng)
    shape = shape_of(size, low, high)
    return xp.asarray(source.integers(low, high, shape, dtype or np.int64, endpoint))


randint = integers


@op(rules.draws(Kind.BOOL, "p"), Does.DRAW, grad=Grad.ZERO)
def bernoulli(
    xp: Namespace,
    p: Values = 0.5,
    size: ShapeLike | None = None,
    *,
    rng: Rng = None,
    device: Any = None,
) -> BoolTensor:
    """Booleans that are True with probability `p`."""
    chance = np.asarray(p)
    if not np.all((chance >= 0) & (chance <= 1)):
        raise ValueError("bernoulli: p must lie between 0 and 1")
    return xp.asarray(stream(rng).random(shape_of(size, p)) < chance)


@op(rules.categorical, Does.DRAW, grad=Grad.ZERO)
def categorical(xp: Namespace, logits: Tensor, /, axis: int = -1, *, rng: Rng = None) -> IntTensor:
    """One class for each line of `logits`, by its softmax: `[*B, V]` gives `[*B]`.

    A class whose logit is `-inf` is never drawn. For probabilities `p`, pass `log(p)`.
    """
    scores = np.moveaxis(np.asarray(logits, np.float64), axis, -1)
    top = scores.max(axis=-1, keepdims=True)
    if not np.isfinite(top).all():
        raise ValueError("categorical: a line of logits holds NaN or inf, or nothing but -inf")
    totals = np.cumsum(np.exp(scores - top), axis=-1)
    marks = stream(rng).random(top.shape) * totals[..., -1:]
    return xp.asarray(np.count_nonzero(totals <= marks, axis=-1), dtype=xp.int64)


def _items(xp: Namespace, x: Any) -> Array:
    items = as_operand(xp, x)
    return items if items.ndim else xp.arange(int(x))


@op(rules.permutation, Does.DRAW, grad=Grad.DERIVED)
def permutation(
    xp: Namespace,
    x: int | Tensor | Sequence[Any],
    /,
    axis: int = 0,
    *,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """A copy of `x` shuffled along `axis`. A size `N` gives the ints below it, `[N]`."""
    items = _items(xp, x)
    return xp.take(items, xp.asarray(stream(rng).permutation(items.shape[axis])), axis=axis)


@op(rules.shuffle, Does.WRITE, grad=Grad.MISSING)
def shuffle(xp: Namespace, x: Tensor, /, axis: int = 0, *, rng: Rng = None) -> AnyTensor:
    """Shuffle `x` along `axis`, in place, and return it."""
    data: Array = x
    data[...] = xp.take(x, xp.asarray(stream(rng).permutation(x.shape[axis])), axis=axis)
    return xp.asarray(data)


@op(rules.choice, Does.DRAW, grad=Grad.DERIVED)
def choice(
    xp: Namespace,
    a: int | Tensor | Sequence[Any],
    size: ShapeLike | None = None,
    replace: bool = True,
    p: Tensor | Sequence[float] | None = None,
    *,
    axis: int = 0,
    rng: Rng = None,
    device: Any = None,
) -> AnyTensor:
    """Items of `a` along `axis`, or ints below `a`, each with its probability in `p`.

    `size` takes the place of that axis: `[N, D]` and a size `K` give `[K, D]`.
    """
    chances = None if p is None else np.asarray(p.detach() if isinstance(p, Tensor) else p)
    source, shape = stream(rng), shape_of(size)
    if isinstance(a, int | np.integer):
        return xp.asarray(source.choice(a, shape, replace, chances))
    items = _items(xp, a)
    picks = source.choice(items.shape[axis], shape, replace, chances)
    return xp.take(items, xp.asarray(picks), axis=axis)
