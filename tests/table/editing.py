import numpy as np

import dimtensor as dt
from tests.table.indexing import a_slice
from tests.table.manipulation import alone, array, order
from tests.table.row import Row, call
from tests.table.sampling import OnCopies


def turned(draw):
    x = array(draw, 2)
    return call(x, draw.integer(-4, 4), order(draw, x.ndim)[:2])


def line(draw):
    x = draw.array(draw.shape(1, least=1), "iff")
    axis = draw.choice(None, draw.axis(x.ndim))
    return x, axis, x.size if axis is None else x.shape[axis]


def deleted(draw):
    x, axis, size = line(draw)
    picks = draw.array((draw.size(),), "i", low=-size, high=size)
    options = a_slice(draw), draw.integer(-size, size - 1), picks, picks.tolist()
    return call(x, draw.choice(*options, draw.array((size,), "b")), axis)


def inserted(draw):
    x, axis, size = line(draw)
    item = () if axis is None else np.delete(x.shape, axis).tolist()
    values = draw.array(draw.broadcastable((draw.size(), *item)), x.dtype)
    return call(x, draw.integer(-size, size), draw.choice(values, values, 1), axis)


def sets(draw):
    dtype = draw.dtype("biuf")
    return call(draw.array(dtype=dtype), draw.array(dtype=dtype))


def triangle(draw):
    return call(draw.size(), draw.integer(-2, 2), draw.choice(None, draw.size()))


def unravelled(draw):
    shape = draw.shape(1, least=1)
    return call(draw.array(draw.shape(least=1), "i", low=0, high=np.prod(shape)), shape)


def ascending(function):
    return lambda *args: np.sort(function(*args))


ROWS = [
    Row(dt.fliplr, np.fliplr, alone(2), ("dt.fliplr(bsd)", "Tensor[B, S, D]")),
    Row(dt.flipud, np.flipud, alone(1), ("dt.flipud(int_n)", "IntTensor[N]")),
    Row(dt.rot90, np.rot90, turned, ("dt.rot90(bsd)", "Tensor[S, B, D]")),
    Row(dt.delete, np.delete, deleted, ("dt.delete(nd, 0, axis=1)", "Tensor[N, Sub[D, Const[1]]]")),
    Row(
        dt.insert,
        np.insert,
        inserted,
        ("dt.insert(nd, 0, n, axis=1)", "Tensor[N, Add[D, Const[1]]]"),
    ),
    Row(dt.union1d, ascending(np.union1d), sets, ("dt.union1d(int_n, int_s)", "IntTensor[Dyn]")),
    Row(dt.intersect1d, np.intersect1d, sets, ("dt.intersect1d(int_n, int_s)", "IntTensor[Dyn]")),
    Row(
        dt.setdiff1d,
        ascending(np.setdiff1d),
        sets,
        ("dt.setdiff1d(int_n, int_s)", "IntTensor[Dyn]"),
    ),
    Row(dt.tril_indices, np.tril_indices, triangle, ("dt.tril_indices(3)[0]", "IntTensor[Dyn]")),
    Row(dt.triu_indices, np.triu_indices, triangle, ("dt.triu_indices(3)[1]", "IntTensor[Dyn]")),
    Row(
        dt.unravel_index,
        np.unravel_index,
        unravelled,
        ("dt.unravel_index(int_n, bs.shape)[1]", "IntTensor[N]"),
    ),
]


def filled(x, value):
    x = x.copy()
    np.fill_diagonal(x, value)
    return x


def diagonal_values(draw):
    x = draw.array(draw.shape(2, 2), "if")
    return OnCopies((x, draw.choice(7, draw.array((min(x.shape),), x.dtype))))


def put(x, indices, values, axis):
    x = x.copy()
    np.put_along_axis(x, indices, values, axis)
    return x


def along_lines(draw):
    x = draw.array(draw.shape(1, least=1), "if")
    indices = np.argmax(x, axis := draw.axis(x.ndim), keepdims=True)
    return OnCopies((x, indices, draw.choice(7, draw.array(indices.shape, x.dtype)), axis))


ROWS += [
    Row(
        dt.put_along_axis, put, along_lines, ("dt.put_along_axis(bd, int_bs, 0, 1)", "Tensor[B, D]")
    ),
    Row(dt.fill_diagonal, filled, diagonal_values, ("dt.fill_diagonal(dd, d)", "Tensor[D, D]")),
]
