import numpy as np

import dimtensor as dt
from tests.table.row import Row, call

NORMS = ("backward", "ortho", "forward")


def over_axis(kinds):
    def draw_call(draw):
        x = draw.array(draw.shape(1, 3, least=2), kinds)
        n = draw.choice(None, draw.integer(1, 9))
        return call(x, n=n, axis=draw.axis(x.ndim), norm=draw.choice(*NORMS))

    return draw_call


def over_axes(kinds):
    def draw_call(draw):
        x = draw.array(draw.shape(2, 3, least=2), kinds)
        axes = tuple(int(axis) for axis in draw.rng.permutation(x.ndim)[: draw.integer(1, 2)])
        sizes = tuple(draw.integer(1, 6) for _ in axes)
        given = draw.choice({}, {"axes": axes}, {"axes": axes, "s": sizes})
        return call(x, norm=draw.choice(*NORMS), **given)

    return draw_call


def shifts(draw):
    x = draw.array(draw.shape(1, 3), "ifc")
    return call(x, axes=draw.choice(None, draw.axis(x.ndim), (0,)))


def row(name, draw, expression, typed, reference=None):
    function, reference = getattr(dt.fft, name), reference or getattr(np.fft, name)
    return Row(function, reference, draw, (f"dt.fft.{name}{expression}", typed), 1e-4)


def frequencies(name, typed):
    return row(
        name,
        lambda draw: call(draw.integer(1, 9), d=draw.choice(1.0, 0.25, draw.array((), low=0.5))),
        "(8)",
        typed,
        lambda n, d: getattr(np.fft, name)(n, d).astype(getattr(d, "dtype", "f4")),
    )


SAME, HALF = "Tensor[B, S, D]", "Tensor[B, S, Const[5]]"

ROWS = [
    *(row(name, over_axis("fc"), "(bsd)", SAME) for name in ("fft", "ifft")),
    *(row(name, over_axis("f"), "(bsd, n=8)", HALF) for name in ("rfft", "ihfft")),
    *(row(name, over_axis("fc"), "(bsn, n=size_d)", SAME) for name in ("irfft", "hfft")),
    *(row(name, over_axes("fc"), "(bsd)", SAME) for name in ("fftn", "ifftn", "fft2", "ifft2")),
    *(row(name, over_axes("f"), "(bsd, (8,), (-1,))", HALF) for name in ("rfftn", "rfft2")),
    *(row(name, over_axes("fc"), "(bsn, (size_d,), (2,))", SAME) for name in ("irfftn", "irfft2")),
    frequencies("fftfreq", "Tensor[Const[8]]"),
    frequencies("rfftfreq", "Tensor[Const[5]]"),
    *(row(name, shifts, "(int_bs)", "IntTensor[B, S]") for name in ("fftshift", "ifftshift")),
]
