import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def float32_by_default(function):
    return lambda *args, dtype=None, **kwargs: function(*args, dtype=dtype or "f4", **kwargs)


def any_dtype(draw):
    return draw.choice({}, {"dtype": draw.dtype("bifc")})


def shaped(draw):
    return call(draw.choice(draw.shape(), draw.size(), list(draw.shape())), **any_dtype(draw))


def like(draw):
    return call(draw.array(dtype="bifc"), **any_dtype(draw))


def data(draw):
    shape, dtype = draw.shape(), draw.dtype("bifc")
    nested = [[draw.array(shape, dtype) for _ in range(2)] for _ in range(draw.size(1))]
    return call(draw.choice(draw.array(shape, dtype), nested))


def filled(draw):
    shape = draw.shape()
    return call(shape, draw.choice(True, 3, 0.5, 2j, draw.array(draw.broadcastable(shape))))


def full(shape, value):
    return np.full(shape, value, {float: "f4", complex: "c8"}.get(type(value)))


def filled_like(draw):
    x = draw.array()
    return call(x, draw.choice(3, 0.5, draw.array(draw.broadcastable(x.shape))))


def bounds(draw):
    start, stop = draw.integer(-5, 5), draw.integer(-5, 9)
    return call(*(start, stop, draw.choice(1, 2, -1, -3, 0.75))[: draw.integer(1, 3)])


def arange(*args):
    result = np.arange(*args)
    return result.astype("f4") if result.dtype.kind == "f" else result


def spaced(draw, tensors=False):
    ends = [draw.array((), np.dtype("f8")) if tensors else draw.integer(-3, 3) / 2 for _ in "ab"]
    return call(*ends, draw.size(), endpoint=draw.choice(True, False))


def linspace(start, *args, **kwargs):
    found = np.linspace(start, *args, **kwargs, dtype=(dtype := getattr(start, "dtype", "f4")))
    return (found[0], found[1].astype(dtype)) if kwargs["retstep"] else found


def logspace(start, *args, **kwargs):
    return np.logspace(start, *args, **kwargs, dtype=getattr(start, "dtype", "f4"))


def matrix(draw):
    return call(draw.size(), draw.choice(None, draw.size()), draw.integer(-3, 3), **any_dtype(draw))


def vectors(draw):
    arrays = [draw.array((draw.size(),), "if") for _ in range(draw.integer(0, 3))]
    return call(*arrays, indexing=draw.choice("xy", "ij"), sparse=draw.choice(False, True))


def ratios(draw):
    sign = draw.choice(1, -1)
    ends = [sign * draw.array((), np.dtype("f8"), low=0.5) for _ in "ab"]
    return call(*map(np.asarray, ends), draw.size(), endpoint=draw.choice(True, False))


def with_step(draw):
    made = spaced(draw, draw.choice(True, False))
    return call(*made.args, **made.kwargs, retstep=made.args[2] > 1 and draw.choice(True, False))


def least_rank(draw):
    return call(*data(draw).args, ndmin=draw.integer(0, 4))


def picks(draw):
    return call(*(draw.array((draw.size(),), "bi") for _ in range(draw.integer(1, 3))))


def ix(*vectors):
    return np.ix_(*(v if v.dtype == bool else v.astype(int) for v in vectors))


def a_range(draw):
    return draw.choice(
        slice(draw.size()), slice(-1, draw.size(), 2), slice(0, 1, 3j), slice(0, 2, 0.5)
    )


def ranges(draw):
    return call(draw.choice(a_range(draw), tuple(a_range(draw) for _ in range(draw.integer(1, 3)))))


def pieces(draw):
    rest = draw.shape(0, 1)
    arrays = [draw.array((draw.size(), *rest), np.dtype("f8")) for _ in range(draw.integer(1, 2))]
    return call((*arrays, *([] if rest else [2, slice(1, draw.size() + 1)])))


def columns(draw):
    rows, dtype = draw.size(), draw.dtype("if")
    return call(tuple(draw.array((rows, *draw.shape(0, 1)), dtype) for _ in range(2)))


def grid(name):
    """NumPy's grid, with float32 for its floats."""

    def narrowed(x):
        return x.astype("f4") if x.dtype.kind == "f" else x

    def reference(key):
        found = getattr(np, name)[key]
        return narrowed(found) if isinstance(found, np.ndarray) else tuple(map(narrowed, found))

    return reference


ROWS = [
    Row(dt.asarray, np.asarray, data, ("dt.asarray(int_bs)", "IntTensor[B, S]")),
    Row(dt.array, np.array, least_rank, ("dt.array(bs, dtype=dt.int32)", "IntTensor[B, S]")),
    Row(
        dt.zeros,
        float32_by_default(np.zeros),
        shaped,
        ("dt.zeros((size_d, 3))", "Tensor[D, Const[3]]"),
    ),
    Row(
        dt.ones,
        float32_by_default(np.ones),
        shaped,
        ("dt.ones(size_d, dtype=dt.bool)", "BoolTensor[D]"),
    ),
    Row(
        dt.empty,
        float32_by_default(np.empty),
        lambda draw: call((*draw.shape(), 0), **any_dtype(draw)),  # no values to compare
        ("dt.empty(bsd.shape)", "Tensor[B, S, D]"),
    ),
    Row(dt.full, full, filled, ("dt.full((size_s, size_d), 1)", "IntTensor[S, D]")),
    Row(dt.zeros_like, np.zeros_like, like, ("dt.zeros_like(int_bs)", "IntTensor[B, S]")),
    Row(dt.ones_like, np.ones_like, like, ("dt.ones_like(bs, dtype=dt.bool)", "BoolTensor[B, S]")),
    Row(
        dt.empty_like,
        np.empty_like,
        lambda draw: call(draw.array((*draw.shape(), 0), "bifc"), **any_dtype(draw)),
        ("dt.empty_like(bsd)", "Tensor[B, S, D]"),
    ),
    Row(dt.full_like, np.full_like, filled_like, ("dt.full_like(bs, 2)", "Tensor[B, S]")),
    Row(dt.arange, arange, bounds, ("dt.arange(size_n, size_n + size_s)", "IntTensor[S]")),
    Row(
        dt.linspace,
        linspace,
        with_step,
        ("dt.linspace(0, 1, size_n)", "Tensor[N]"),
    ),
    Row(
        dt.logspace,
        logspace,
        lambda draw: spaced(draw, draw.choice(True, False)),
        ("dt.logspace(0, 1, 5)", "Tensor[Const[5]]"),
    ),
    Row(dt.eye, float32_by_default(np.eye), matrix, ("dt.eye(size_d)", "Tensor[D, D]")),
    Row(
        dt.identity,
        float32_by_default(np.identity),
        lambda draw: call(draw.size(), **any_dtype(draw)),
        ("dt.identity(size_d)", "Tensor[D, D]"),
    ),
    Row(dt.tri, float32_by_default(np.tri), matrix, ("dt.tri(size_s, size_n)", "Tensor[S, N]")),
    Row(dt.meshgrid, np.meshgrid, vectors, ("dt.meshgrid(s, d)[0]", "Tensor[D, S]")),
    Row(dt.geomspace, np.geomspace, ratios, ("dt.geomspace(1, 10, size_n)", "Tensor[N]")),
    Row(
        dt.indices,
        np.indices,
        lambda draw: call(draw.shape()),
        ("dt.indices(bs.shape)", "IntTensor[Const[2], B, S]"),
    ),
    Row(dt.ix_, ix, picks, ("bs[dt.ix_(int_n, int_d)]", "Tensor[N, D]")),
    Row(
        dt.mgrid.__getitem__,
        grid("mgrid"),
        ranges,
        ("dt.mgrid[:size_n, 0:size_d]", "IntTensor[Const[2], N, D]"),
    ),
    Row(
        dt.ogrid.__getitem__,
        grid("ogrid"),
        ranges,
        ("dt.ogrid[:size_n, :3][0]", "IntTensor[N, Const[1]]"),
    ),
    Row(dt.r_.__getitem__, np.r_.__getitem__, pieces, ("dt.r_[0, n]", "Tensor[Add[N, Const[1]]]")),
    Row(
        dt.c_.__getitem__,
        np.c_.__getitem__,
        columns,
        ("dt.c_[n, nd]", "Tensor[N, Add[D, Const[1]]]"),
    ),
]
