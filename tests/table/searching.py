import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def ordering(draw):
    x = draw.array(draw.shape(1), "biuff")
    return call(x, draw.choice(None, draw.axis(x.ndim)), descending=draw.choice(True, False))


def argsort(x, axis, descending):
    return np.argsort(x.astype(float) * (-1 if descending else 1), axis, stable=True)


def sort(x, axis, descending):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def best(draw):
    shape = list(draw.shape(1))
    axis = draw.axis(len(shape))
    shape[axis] *= draw.choice(1, 6)
    k = min(draw.size(), shape[axis])
    return call(draw.array(shape, "iuff"), k, axis, largest=draw.choice(True, False))


def top_k(x, k, axis, largest):
    indices = np.take(argsort(x, axis, largest), np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def keys(draw):
    shape = draw.shape(1)
    several = [draw.array(shape, "bif") for _ in range(draw.integer(1, 3))]
    return call(draw.choice(tuple(several), draw.array((2, *shape), "i")), draw.axis(len(shape)))


def pivots(draw):
    """Distinct values, and enough positions that only one order is right."""
    shape = draw.shape(1, least=1)
    x = draw.rng.permutation(np.prod(shape)).reshape(shape).astype(draw.dtype("if"))
    axis = draw.choice(None, draw.axis(x.ndim))
    size = x.size if axis is None else shape[axis]
    return call(x, -2 if size == 3 else list(range(0, size, 2)), axis)


def points(draw):
    x, y, weights = (draw.array((6,), np.dtype("f8"), low=0.5) for _ in range(3))
    bins = draw.choice(draw.size(1), (2, 3), [0, 1.5, 3], ([0, 2.5, 3], 2))
    options = {"density": draw.choice(True, False), "weights": draw.choice(None, weights)}
    return call(x, y, bins, draw.choice(None, [(0, 3), (0, 4)]), **options)


def any_array(min_rank=0):
    return lambda draw: call(draw.array(draw.shape(min_rank), "biuf"))


def ascending(draw, dtype, least=0):
    return np.sort(draw.array((draw.size(least),), dtype))


def searched(draw):
    table = draw.array((draw.size(),), "if")
    options = draw.choice({}, {"sorter": np.argsort(table)})
    values = draw.choice(draw.array(dtype="if"), 1, 0.5)
    side = draw.choice("left", "right")
    return call(table if options else np.sort(table), values, side=side, **options)


def binned(draw):
    edges = ascending(draw, "if", 1)[:: draw.choice(1, -1)]
    return call(draw.array(dtype="if"), edges, right=draw.choice(True, False))


def members(draw):
    among = draw.choice(draw.array(dtype="if"), [0, 2], 1)
    return call(draw.array(dtype="i"), among, invert=draw.choice(True, False))


def distinct(*names):
    """The reference for the results with these flags of `np.unique`."""
    flags = {f"return_{name}": True for name in names}
    return lambda x: np.unique(x, **flags) if names else np.array(sorted(set(x.flat)), x.dtype)


def unique_call(draw):
    x = draw.array(draw.shape(1, least=1), "biuf")
    flags = {f"return_{name}": draw.choice(True, False) for name in ("index", "inverse", "counts")}
    return call(x, **flags, axis=draw.choice(None, draw.axis(x.ndim)))


def counted(draw):
    x = draw.array((draw.size(),), "iu", low=0, high=5)
    return call(x, draw.choice(None, draw.array(x.shape)), minlength=draw.size())


def bincount(x, weights, minlength):
    return np.bincount(x, weights, minlength).astype(int if weights is None else weights.dtype)


def histogram_call(draw):
    x = draw.array(draw.shape(least=1), "f")
    bins = draw.choice(draw.size(1), np.array([-3, -1, 0.5, 3], x.dtype))
    span = draw.choice(None, (-3, 3))
    weights = draw.choice(None, draw.array(x.shape, x.dtype, low=0.5))
    return call(x, bins, span, density=draw.choice(True, False), weights=weights)


def histogram(x, *args, **kwargs):
    counts, edges = np.histogram(x, *args, **kwargs)
    return counts.astype(x.dtype) if kwargs["density"] else counts, edges


def classes(draw):
    count = draw.size(1)
    return call(draw.array(dtype="iu", low=0, high=count), count)


def interpolated(draw):
    points = ascending(draw, "f", 1)
    ends = {side: draw.choice(None, 7.0) for side in ("left", "right")}
    values = draw.array(points.shape, points.dtype)
    return call(draw.array(dtype=points.dtype), points, values, **ends)


def convolved(draw):
    dtype = draw.dtype("ifc")
    pair = (draw.array((draw.size(1),), dtype) for _ in range(2))
    return call(*pair, mode=draw.choice("full", "same", "valid"))


ROWS = [
    Row(dt.sort, sort, ordering, ("dt.sort(bs)", "Tensor[B, S]")),
    Row(dt.argsort, argsort, ordering, ("dt.argsort(bs, axis=0)", "IntTensor[B, S]")),
    Row(dt.lexsort, np.lexsort, keys, ("dt.lexsort((n, int_n))", "IntTensor[N]")),
    Row(dt.partition, np.partition, pivots, ("dt.partition(bs, 1)", "Tensor[B, S]")),
    Row(dt.argpartition, np.argpartition, pivots, ("dt.argpartition(bs, -2)", "IntTensor[B, S]")),
    Row(
        dt.histogram2d,
        np.histogram2d,
        points,
        ("dt.histogram2d(n, n, (size_d, 3))[0]", "Tensor[D, Const[3]]"),
    ),
    Row(dt.top_k, top_k, best, ("dt.top_k(bd, size_n).indices", "IntTensor[B, N]")),
    Row(dt.nonzero, np.nonzero, any_array(1), ("dt.nonzero(bs)[1]", "IntTensor[Dyn]")),
    Row(dt.flatnonzero, np.flatnonzero, any_array(), ("dt.flatnonzero(bs)", "IntTensor[Dyn]")),
    Row(dt.argwhere, np.argwhere, any_array(), ("dt.argwhere(bs)", "IntTensor[Dyn, Const[2]]")),
    Row(dt.searchsorted, np.searchsorted, searched, ("dt.searchsorted(n, bs)", "IntTensor[B, S]")),
    Row(dt.digitize, np.digitize, binned, ("dt.digitize(bs, n)", "IntTensor[B, S]")),
    Row(dt.isin, np.isin, members, ("dt.isin(int_bs, int_n)", "BoolTensor[B, S]")),
    Row(dt.unique_values, distinct(), any_array(), ("dt.unique_values(int_bs)", "IntTensor[Dyn]")),
    Row(
        dt.unique_counts,
        distinct("counts"),
        any_array(),
        ("dt.unique_counts(bs).counts", "IntTensor[Dyn]"),
    ),
    Row(
        dt.unique_inverse,
        distinct("inverse"),
        any_array(),
        ("dt.unique_inverse(bs).inverse_indices", "IntTensor[B, S]"),
    ),
    Row(
        dt.unique_all,
        distinct("index", "inverse", "counts"),
        any_array(),
        ("dt.unique_all(bs).values", "Tensor[Dyn]"),
    ),
    Row(dt.unique, np.unique, unique_call, ("dt.unique(nd, axis=0)", "Tensor[Dyn, D]")),
    Row(dt.bincount, bincount, counted, ("dt.bincount(int_n)", "IntTensor[Dyn]")),
    Row(
        dt.histogram,
        histogram,
        histogram_call,
        ("dt.histogram(bs, size_n)[1]", "Tensor[Add[N, Const[1]]]"),
    ),
    Row(
        dt.one_hot,
        lambda indices, count: np.eye(count, dtype="f4")[indices],
        classes,
        ("dt.one_hot(int_bs, size_n)", "Tensor[B, S, N]"),
    ),
    Row(
        dt.interp,
        lambda x, *args, **kwargs: np.interp(x, *args, **kwargs).astype(x.dtype),
        interpolated,
        ("dt.interp(bs, n, n)", "Tensor[B, S]"),
    ),
    Row(
        dt.convolve,
        np.convolve,
        convolved,
        ("dt.convolve(s, n)", "Tensor[Sub[Add[S, N], Const[1]]]"),
    ),
]
