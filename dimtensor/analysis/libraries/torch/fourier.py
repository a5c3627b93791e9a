"""`torch.fft`, and `stft`."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.table import Shape, Sizes
from dimtensor.analysis.libraries.torch.conventions import (
    flag,
    like,
    positions,
    ranked,
    torch,
    unless_empty,
    within,
)
from dimtensor.shapes.algebra import floor_div
from dimtensor.shapes.rules import fourier
from dimtensor.shapes.rules.basics import as_size, need_rank
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import UNKNOWN, Extent, Undecided


def _enter_transforms(names: str, length: fourier.Length) -> None:
    def suffixed(suffix: str) -> str:
        return within("fft", " ".join(name + suffix for name in names.split()))

    @torch.function(suffixed("n"))
    def over_axes(input: Spec, s: Shape | None = None, dim: Any = None, norm: Any = None) -> Spec:
        unless_empty(input)
        if (not input.rank and dim is None) or dim in ((), []):
            raise Undecided  # there is nothing to transform
        need_rank(input, 1)
        axes = None if dim is None else positions(dim, input.rank)
        return fourier.over_axes(length)(like(input, Kind.ANY), s, axes)

    @torch.function(suffixed("2"))
    def over_two(
        input: Spec, s: Shape | None = None, dim: Any = (-2, -1), norm: Any = None
    ) -> Spec:
        return over_axes(input, s, dim)

    @torch.function(suffixed(""))
    def over_one(input: Spec, n: Sizes = None, dim: Any = -1, norm: Any = None) -> Spec:
        return over_axes(input, None if n is None else (n,), [dim])


_enter_transforms("fft ifft", fourier.whole)
_enter_transforms("rfft ihfft", fourier.halved)
_enter_transforms("irfft hfft", fourier.doubled)


@torch.function("fft.fftshift fft.ifftshift")
def shift(input: Spec, dim: Any = None) -> Spec:
    if isinstance(dim, int):
        positions(dim, input.rank)
    return like(input)


@torch.function("fft.fftfreq")
def fftfreq(n: Extent, d: Any = 1, **_: Any) -> Spec:
    return Spec([as_size(n)], Kind.FLOAT)


@torch.function("fft.rfftfreq")
def rfftfreq(n: Extent, d: Any = 1, **_: Any) -> Spec:
    return Spec([as_size(n) // 2 + 1], Kind.FLOAT)


@torch.function("stft", method=True)
def stft(
    input: Spec,
    n_fft: Extent,
    hop_length: Sizes = None,
    win_length: Any = None,
    window: Any = None,
    center: Any = True,
    *,
    pad_mode: Any = None,
    normalized: Any = False,
    onesided: Any = None,
    return_complex: Any = True,
) -> Spec:
    *batch, length = ranked(input, 1, 2)
    if flag(center):
        length += n_fft // 2 * 2
    frames = floor_div(length - n_fft, n_fft // 4 if hop_length is None else hop_length) + 1
    if onesided is None:
        kind = max(x.kind for x in (input, window) if isinstance(x, Spec))
        onesided = UNKNOWN if kind is Kind.ANY else kind < Kind.COMPLEX
    bins = n_fft // 2 + 1 if flag(onesided) else n_fft
    dims = [*batch, bins, as_size(frames)]
    return Spec(dims, Kind.COMPLEX) if flag(return_complex) else Spec([*dims, 2], Kind.FLOAT)
