"""Discrete Fourier transforms: the Array API's extension.

`n` or `s` crops or pads the signal first. `norm` names the direction that is scaled by `1 / n`;
"ortho" scales both by its root. Of the transforms, `rfft` and those from real to real have
gradients.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from dimtensor._missing import module_hooks
from dimtensor.core.dtypes import DTypeLike
from dimtensor.core.namespace import Array, Namespace
from dimtensor.core.op import Does, Grad, op
from dimtensor.core.promotion import as_float
from dimtensor.core.tensor import AnyTensor, Count, Data, Tensor
from dimtensor.shapes.rules import fourier as rules

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

if not TYPE_CHECKING:  # a checker would take any name for found
    __getattr__, __dir__ = module_hooks(__name__)

_Norm = Literal["backward", "ortho", "forward"]
_OTHER_WAY: dict[_Norm, _Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _axes(x: Array, s: Any, axes: Any) -> tuple[int, ...]:
    """With `s` alone, they are the last ones."""
    return tuple(range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes)


def _irfftn_dtype(promoted: Any, x: Any, s: Any, axes: Any, **_: Any) -> Any:
    """Over several axes it passes through complex numbers, of which none has 16-bit parts."""
    return np.float32 if promoted.itemsize == 2 and len(_axes(x, s, axes)) > 1 else promoted


def _several(xp: Namespace, name: str, x: Array, s: Any, axes: Any, norm: _Norm) -> AnyTensor:
    axes = _axes(x, s, axes)
    if s is not None:
        s = [x.shape[axis] if size == -1 else size for size, axis in zip(s, axes, strict=True)]
    return getattr(xp.fft, name)(as_float(xp, x), s=s, axes=axes, norm=norm)  # type: ignore[no-any-return]


def _irfftn_gradient(xp: Any, g: Tensor, x: Tensor, s: Any, axes: Any, norm: _Norm) -> Any:
    axes = _axes(x, s, axes)
    result = xp.real(xp.fft.rfftn(g, axes=axes, norm=_OTHER_WAY[norm]))
    # Every frequency but 0 and the Nyquist one stands for its mirror image too.
    last = axes[-1] % x.ndim
    index = xp.arange(result.shape[last]).reshape((-1,) + (1,) * (x.ndim - 1 - last))
    result = xp.where((index == 0) | (2 * index == g.shape[last]), result, 2 * result)
    read = tuple(slice(min(sizes)) for sizes in zip(x.shape, result.shape, strict=True))
    gradient = xp.zeros(x.shape, dtype=result.dtype)
    gradient[read] = result[read]
    return gradient


def _irfft_gradient(xp: Any, g: Tensor, x: Tensor, axis: int, norm: _Norm) -> Any:
    return _irfftn_gradient(xp, g, x, None, [axis], norm)


def _hfft_gradient(xp: Any, g: Tensor, x: Tensor, axis: int, norm: _Norm) -> Any:
    return _irfftn_gradient(xp, g, x, None, [axis], _OTHER_WAY[norm])


@op(rules.over_axis(rules.whole), Does.COMPUTE, grad=Grad.MISSING)
def fft(
    xp: Namespace, x: Data, /, n: Count | None = None, axis: int = -1, norm: _Norm = "backward"
) -> AnyTensor:
    """The transform along `axis`."""
    return xp.fft.fft(as_float(xp, x), n=n, axis=axis, norm=norm)


@op(rules.over_axis(rules.whole), Does.COMPUTE, grad=Grad.MISSING)
def ifft(
    xp: Namespace, x: Data, /, n: Count | None = None, axis: int = -1, norm: _Norm = "backward"
) -> AnyTensor:
    """The inverse of `fft`."""
    return xp.fft.ifft(as_float(xp, x), n=n, axis=axis, norm=norm)


def _rfft_gradient(xp: Any, g: Tensor, x: Tensor, n: Any, axis: int, norm: _Norm) -> Any:
    """The transform's matrix is symmetric, so it is its own transpose."""
    length = x.shape[axis]
    points = length if n is None else int(n)
    back = xp.moveaxis(xp.real(xp.fft.fft(g, n=points, axis=axis, norm=norm)), axis, 0)
    widths = [(0, max(length - points, 0))] + [(0, 0)] * (x.ndim - 1)
    return xp.moveaxis(xp.pad(back[: min(length, points)], widths), 0, axis)


@op(rules.over_axis(rules.halved), Does.COMPUTE, grad={"x": _rfft_gradient}, complex_grad=True)
def rfft(
    xp: Namespace, x: Data, /, n: Count | None = None, axis: int = -1, norm: _Norm = "backward"
) -> AnyTensor:
    """The first `n // 2 + 1` frequencies of a real signal; the others mirror them.

    >>> dt.fft.rfft(dt.zeros((Batch(2), 16))).dims
    (Batch(2), Const(9))
    """
    return xp.fft.rfft(as_float(xp, x), n=n, axis=axis, norm=norm)


@op(rules.over_axis(rules.doubled), Does.COMPUTE, grad={"x": _irfft_gradient})
def irfft(
    xp: Namespace, x: Data, /, n: Count | None = None, axis: int = -1, norm: _Norm = "backward"
) -> AnyTensor:
    """The inverse of `rfft`. By default it makes `2 * (m - 1)` points of `m` frequencies."""
    return xp.fft.irfft(as_float(xp, x), n=n, axis=axis, norm=norm)


@op(rules.over_axis(rules.doubled), Does.COMPUTE, grad={"x": _hfft_gradient})
def hfft(
    xp: Namespace, x: Data, /, n: Count | None = None, axis: int = -1, norm: _Norm = "backward"
) -> AnyTensor:
    """The real transform of a Hermitian signal, from its first half. Sizes are as in `irfft`."""
    return xp.fft.hfft(as_float(xp, x), n=n, axis=axis, norm=norm)


@op(rules.over_axis(rules.halved), Does.COMPUTE, grad=Grad.MISSING)
def ihfft(
    xp: Namespace, x: Data, /, n: Count | None = None, axis: int = -1, norm: _Norm = "backward"
) -> AnyTensor:
    """The inverse of `hfft`."""
    return xp.fft.ihfft(as_float(xp, x), n=n, axis=axis, norm=norm)


@op(rules.over_axes(rules.whole), Does.PICK, grad=Grad.MISSING)
def fftn(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> AnyTensor:
    """`fft` over `axes`, or over all axes."""
    return _several(xp, "fftn", x, s, axes, norm)


@op(rules.over_axes(rules.whole), Does.PICK, grad=Grad.MISSING)
def ifftn(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> AnyTensor:
    """The inverse of `fftn`."""
    return _several(xp, "ifftn", x, s, axes, norm)


@op(rules.over_axes(rules.halved), Does.COMPUTE, grad=Grad.MISSING)
def rfftn(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> AnyTensor:
    """`rfft` over the last of `axes`, and `fft` over the others."""
    return _several(xp, "rfftn", x, s, axes, norm)


@op(rules.over_axes(rules.doubled), Does.COMPUTE, grad={"x": _irfftn_gradient}, dtype=_irfftn_dtype)
def irfftn(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: _Norm = "backward",
) -> AnyTensor:
    """The inverse of `rfftn`."""
    return _several(xp, "irfftn", x, s, axes, norm)


@op(rules.over_axes(rules.whole), Does.PICK, grad=Grad.MISSING)
def fft2(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: _Norm = "backward",
) -> AnyTensor:
    """`fftn` over the last two axes."""
    return _several(xp, "fftn", x, s, axes, norm)


@op(rules.over_axes(rules.whole), Does.PICK, grad=Grad.MISSING)
def ifft2(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: _Norm = "backward",
) -> AnyTensor:
    """`ifftn` over the last two axes."""
    return _several(xp, "ifftn", x, s, axes, norm)


@op(rules.over_axes(rules.halved), Does.COMPUTE, grad=Grad.MISSING)
def rfft2(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: _Norm = "backward",
) -> AnyTensor:
    """`rfftn` over the last two axes."""
    return _several(xp, "rfftn", x, s, axes, norm)


@op(rules.over_axes(rules.doubled), Does.COMPUTE, grad={"x": _irfftn_gradient}, dtype=_irfftn_dtype)
def irfft2(
    xp: Namespace,
    x: Data,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: _Norm = "backward",
) -> AnyTensor:
    """`irfftn` over the last two axes."""
    return _several(xp, "irfftn", x, s, axes, norm)


def _frequencies(xp: Namespace, name: str, n: int, d: Any, dtype: Any) -> AnyTensor:
    spacing = as_float(xp, float(d) if isinstance(d, np.generic) else d)
    found = getattr(xp.fft, name)(n, d=1.0) / xp.asarray(d, dtype=xp.float64)
    return xp.astype(found, spacing.dtype if dtype is None else dtype)


def _spacing_gradient(g: Tensor, out: Tensor, d: Tensor) -> Tensor:
    return -(g * out).sum() / d


@op(rules.frequencies(rules.whole), Does.COMPUTE, grad={"d": _spacing_gradient})
def fftfreq(
    xp: Namespace,
    n: int,
    /,
    d: float | Tensor[()] = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> AnyTensor:
    """The frequency of each result of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(xp, "fftfreq", n, d, dtype)


@op(rules.frequencies(rules.halved), Does.COMPUTE, grad={"d": _spacing_gradient})
def rfftfreq(
    xp: Namespace,
    n: int,
    /,
    d: float | Tensor[()] = 1.0,
    *,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> AnyTensor:
    """The frequency of each result of `rfft`, for `n` samples that are `d` apart."""
    return _frequencies(xp, "rfftfreq", n, d, dtype)


@op(rules.shift, Does.COMPUTE, grad={"x": lambda xp, g, axes: xp.fft.ifftshift(g, axes=axes)})
def fftshift(xp: Namespace, x: Tensor, /, axes: int | Sequence[int] | None = None) -> AnyTensor:
    """Move the zero frequency to the middle of `axes`, or of all axes."""
    if not x.ndim or (isinstance(axes, Sequence) and not axes):
        return xp.asarray(x, copy=True)
    return xp.fft.fftshift(x, axes=axes)


@op(rules.shift, Does.COMPUTE, grad={"x": lambda xp, g, axes: xp.fft.fftshift(g, axes=axes)})
def ifftshift(xp: Namespace, x: Tensor, /, axes: int | Sequence[int] | None = None) -> AnyTensor:
    """The inverse of `fftshift`."""
    if not x.ndim or (isinstance(axes, Sequence) and not axes):
        return xp.asarray(x, copy=True)
    return xp.fft.ifftshift(x, axes=axes)
