"""`numpy.fft`."""

from __future__ import annotations

from typing import Any

from dimtensor.analysis.libraries.numpy.conventions import like, numpy, position, vector, within
from dimtensor.analysis.libraries.table import Shape
from dimtensor.shapes.rules import fourier
from dimtensor.shapes.rules.basics import as_size, listed
from dimtensor.shapes.spec import Kind, Spec
from dimtensor.shapes.unknown import SOMETHING, Extent, Undecided


def _enter(last: fourier.Length, stems: str, only_1d: str = "") -> None:
    def transform(a: Spec, s: Any, axes: Any) -> Spec:
        positions = [] if axes is None else [position(axis, a.rank) for axis in listed(axes)]
        # NumPy goes over an axis as often as it is named, and over none if none is.
        if 0 in a.dims or not a.rank or len(set(positions)) < len(positions) or () in (s, axes):
            raise Undecided
        return fourier.over_axes(last)(like(a, Kind.ANY), s, positions or None)

    def names(suffix: str) -> str:
        return within("fft", " ".join(stem + suffix for stem in stems.split()))

    @numpy.function(f"{names('')} {within('fft', only_1d)}")
    def over_one(a: Spec, n: Extent | None = None, axis: Any = -1, norm: Any = None) -> Spec:
        return transform(a, None if n is None else [as_size(n)], [axis])

    @numpy.function(names("2"))
    def over_two(a: Spec, s: Shape | None = None, axes: Any = (-2, -1), norm: Any = None) -> Spec:
        return transform(a, s, axes)

    @numpy.function(names("n"))
    def over_all(a: Spec, s: Shape | None = None, axes: Any = None, norm: Any = None) -> Spec:
        return transform(a, s, axes)


_enter(fourier.whole, "fft ifft")
_enter(fourier.halved, "rfft", "ihfft")
_enter(fourier.doubled, "irfft", "hfft")


@numpy.function("fft.fftfreq")
def fftfreq(n: Extent, d: Any = 1) -> Spec:
    return vector(Kind.FLOAT, as_size(n))


@numpy.function("fft.rfftfreq")
def rfftfreq(n: Extent, d: Any = 1) -> Spec:
    return vector(Kind.FLOAT, as_size(n) // 2 + 1)


@numpy.function("fft.fftshift fft.ifftshift")
def shift(x: Spec, axes: Any = None) -> Spec:
    for axis in [] if axes is None or axes is SOMETHING else listed(axes):
        position(axis, x.rank)
    return like(x)
