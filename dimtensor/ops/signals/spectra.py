"""The short-time Fourier transform."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dimtensor.core.namespace import NUMPY, Array, Namespace
from dimtensor.core.op import Does, Grad, op, op_of
from dimtensor.core.tensor import AnyTensor, Tensor
from dimtensor.dims import ShapeError
from dimtensor.ops.fused import widened
from dimtensor.ops.shaping.manipulation import pad
from dimtensor.shapes.algebra import at_least
from dimtensor.shapes.cases import truth
from dimtensor.shapes.rules.basics import need_rank, unify
from dimtensor.shapes.rules.layers import floats, of_rank
from dimtensor.shapes.rules.windows import per_axis
from dimtensor.shapes.spec import Kind, Spec, show

__all__ = ["stft"]


def _size(value: Any, name: str, default: Any = None) -> Any:
    return per_axis(default if value is None else value, 1, name)[0]


def _rule(
    x: Any,
    n_fft: Any,
    hop_length: Any,
    win_length: Any,
    window: Any,
    center: Any,
    return_complex: Any,
    **_: Any,
) -> Spec:
    need_rank(floats(x), 1)
    *batch, length = x.dims
    points = _size(n_fft, "n_fft")
    hop, span = (
        _size(hop_length, "hop_length", points // 4),
        _size(win_length, "win_length", points),
    )
    if window is not None:
        (given,) = of_rank(floats(window, "the window"), "points", "the window")
        unify(
            given, span, f"the window's size and {'n_fft' if win_length is None else 'win_length'}"
        )
    if at_least(span, points + 1):
        raise ShapeError(f"win_length {show(span)} is more than n_fft {show(points)}")
    padded = length + 2 * (points // 2) if truth(center) else length
    if at_least(points, padded + 1) or length == 0:
        raise ShapeError(f"n_fft is {show(points)}, but the signal has {show(length)} samples")
    dims = (*batch, points // 2 + 1, (padded - points) // hop + 1)
    return Spec(dims, Kind.COMPLEX) if truth(return_complex) else Spec((*dims, 2), Kind.FLOAT)


def _padded(xp: Namespace, x: Array, before: int, after: int, mode: str = "constant") -> Array:
    return op_of(pad).body(xp, x, [(0, 0)] * (x.ndim - 1) + [(before, after)], mode)


def _frames(xp: Namespace, x: Array, points: int, hop: int) -> Array:
    """`[*B, frames, points]`."""
    if xp is NUMPY:
        return np.lib.stride_tricks.sliding_window_view(x, points, -1)[..., ::hop, :]
    places = np.arange(0, x.shape[-1] - points + 1, hop)[:, None] + np.arange(points)
    flat = xp.take(x, xp.asarray(places.ravel(), device=x.device), axis=-1)
    return xp.reshape(flat, (*x.shape[:-1], *places.shape))


@op(
    _rule,
    Does.COMPUTE,
    grad=Grad.DERIVED,
    dtype=lambda promoted, **_: np.result_type(promoted, np.float32),
)
def stft(
    xp: Namespace,
    x: Tensor,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    *,
    return_complex: bool = True,
) -> AnyTensor:
    """The spectrum of each frame of real signals `[*B, L]`, as `[*B, n_fft // 2 + 1, frames]`.

    PyTorch equivalent: `torch.stft`, whose `hann_window(n)` is `dt.hanning(n + 1)[:-1]`.

    Args:
        n_fft: The samples in a frame.
        hop_length: The samples from one frame to the next, by default `n_fft // 4`.
        win_length: The size of `window`, by default `n_fft`. A shorter one is centred in the frame.
        window: What each frame is multiplied by, by default ones.
        center: Whether to pad both ends by `n_fft // 2`, so that frame `t` has its middle at
            `t * hop_length`. An even `n_fft` then gives `L // hop_length + 1` frames.
        pad_mode: A mode of `pad`.
        normalized: Whether to divide by the root of `n_fft`.
        return_complex: If False, the real and imaginary parts lie along a last axis of 2.

    >>> dt.stft(dt.zeros((Batch(2), 1600)), 400, 160).dims
    (Batch(2), Const(201), Const(11))
    """
    points, signal = int(n_fft), widened(xp, x)
    span = points if win_length is None else int(win_length)
    if center:
        signal = _padded(xp, signal, points // 2, points // 2, pad_mode)
    if window is None:
        window = xp.ones(span, dtype=signal.dtype, device=signal.device)
    margin = (points - span) // 2
    weights = _padded(xp, widened(xp, window), margin, points - span - margin)
    if normalized:
        weights = weights / math.sqrt(points)
    frames = _frames(xp, signal, points, points // 4 if hop_length is None else int(hop_length))
    spectra = xp.matrix_transpose(xp.fft.rfft(frames * weights, axis=-1))
    return spectra if return_complex else xp.stack([xp.real(spectra), xp.imag(spectra)], axis=-1)
