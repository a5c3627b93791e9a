import numpy as np

import dimtensor as dt
from tests.table.reduction import floats
from tests.table.row import Row, call


def positions(draw, count):
    return np.cumsum(draw.rng.uniform(0.5, 2, count)).tolist()


def slopes(draw):
    f = draw.array(draw.shape(1, least=2), "iuf")
    axis = draw.axis(f.ndim)
    return draw.choice(
        call(f),
        call(f, *[0.5, 2, 3][: f.ndim]),
        call(f, 0.5, axis=axis),
        call(f, positions(draw, f.shape[axis]), axis=axis),
    )


def gradient(f, *args, **options):
    found = floats(np.gradient)(f, *args, **options)
    return tuple(found) if found.ndim > f.ndim else found


def areas(draw):
    y = draw.array(draw.shape(1), "if")
    axis = draw.axis(y.ndim)
    return draw.choice(call(y, dx=0.5), call(y, positions(draw, y.shape[axis]), axis=axis))


def polynomial(draw):
    x = draw.array(dtype="if")
    return call(draw.array((draw.size(1),), x.dtype), x)


def points(draw):
    x = np.linspace(-2, 2, 6) + draw.rng.uniform(0, 0.3, 6)
    return call(x, draw.array(draw.choice((6,), (6, 2)), x.dtype), draw.integer(0, 3))


def signals(draw):
    dtype = draw.dtype("ifc")
    a, v = (draw.array((draw.size(1),), dtype) for _ in range(2))
    return call(a, v, draw.choice("full", "same", "valid"))


def phases(draw):
    p = draw.array(draw.shape(1), low=-9, high=9)
    return call(p, axis=draw.axis(p.ndim), **draw.choice({}, {"period": 2.5}))


def bases(draw):
    x = draw.array((draw.size(),), draw.choice(np.dtype("f8"), "i"))
    return call(x, draw.choice(None, draw.size()), increasing=draw.choice(False, True))


def taper(name):
    return Row(
        getattr(dt, name),
        lambda size: getattr(np, name)(size).astype("f4"),
        lambda draw: call(draw.size()),
        (f"dt.{name}(size_n)", "Tensor[N]"),
    )


ROWS = [
    Row(dt.gradient, gradient, slopes, ("dt.gradient(bs)", "tuple[Tensor[B, S], Tensor[B, S]]")),
    Row(dt.trapezoid, floats(np.trapezoid), areas, ("dt.trapezoid(bs, s)", "Tensor[B]")),
    Row(dt.polyval, np.polyval, polynomial, ("dt.polyval(d, bs)", "Tensor[B, S]")),
    Row(dt.polyfit, np.polyfit, points, ("dt.polyfit(n, nd, 2)", "Tensor[Const[3], D]")),
    Row(dt.correlate, np.correlate, signals, ("dt.correlate(n, n)", "Tensor[Const[1]]")),
    Row(dt.unwrap, np.unwrap, phases, ("dt.unwrap(bs)", "Tensor[B, S]")),
    Row(dt.vander, np.vander, bases, ("dt.vander(n, 3)", "Tensor[N, Const[3]]")),
    *map(taper, ("blackman", "hamming", "hanning")),
]
