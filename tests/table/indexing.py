import math

import numpy as np

import dimtensor as dt
from dimtensor.ops.indexing.keys import getitem, setitem, unindex
from tests.table.row import Row, call


def a_slice(draw):
    start, stop = (draw.choice(None, draw.integer(-6, 6)) for _ in range(2))
    return draw.choice(slice(None), slice(start, stop, draw.choice(None, None, 1, 2, -1, -2)))


def entries(draw, shape, common):
    """The entries of a key for all of `shape`. Its int arrays stretch to `common`."""
    if not shape:
        return []
    size, used, options = shape[0], 1, [a_slice(draw)] * 2
    if size:
        picks = draw.array(draw.broadcastable(common), "i", low=-size, high=size)
        options += [draw.integer(-size, size - 1), picks, picks.tolist() if picks.size else picks]
    entry = draw.choice(*options)
    if draw.integer(0, 5) == 0:
        mask = np.zeros(shape[: draw.integer(1, 2)], bool)
        if mask.size >= common[-1]:
            mask.flat[draw.rng.permutation(mask.size)[: common[-1]]] = True
            entry, used = mask, mask.ndim
    return [entry, *entries(draw, shape[used:], common)]


def a_key(draw, shape):
    """Any valid key: ints, slices, None, an Ellipsis, int arrays, lists and masks."""
    common = draw.shape(1, 2)
    first, last = sorted(draw.integer(0, len(shape)) for _ in range(2))
    key = draw.choice(
        entries(draw, shape, common),
        entries(draw, shape[:last], common),
        [*entries(draw, shape[:first], common), ..., *entries(draw, shape[last:], common)],
    )
    for _ in range(draw.choice(0, 0, 1, 2)):
        key.insert(draw.integer(0, len(key)), draw.choice(None, None, None, True))
    return key[0] if len(key) == 1 and draw.choice(True, False) else tuple(key)


def indexed(draw):
    x = draw.array(draw.shape(0, 4), "biff")
    return call(x, a_key(draw, x.shape))


def assigned(draw):
    x, key = indexed(draw).args
    value = draw.array(draw.broadcastable(np.shape(x[key])), x.dtype)
    return call(x.copy(), key, draw.choice(value, value, 1))


def assign(x, key, value):
    result = x.copy()
    result[key] = value
    return result


def scattered(draw):
    x = draw.array(draw.shape(0, 4))
    key = a_key(draw, x.shape)
    return call(draw.array(np.shape(x[key]), x.dtype), x.shape, key)


def add_at(values, shape, key):
    total = np.zeros(math.prod(shape), values.dtype)
    positions = np.arange(math.prod(shape)).reshape(shape)[key]
    for position, value in zip(np.ravel(positions), values.flat, strict=True):
        total[position] += value
    return total.reshape(shape)


def taken(draw):
    x = draw.array(draw.shape(1, least=1), "if")
    axis = draw.choice(None, draw.axis(x.ndim))
    size = x.size if axis is None else x.shape[axis]
    picks = draw.array(draw.shape(0, 2), "i", low=-size, high=size)
    return call(x, draw.choice(picks, picks.tolist()) if picks.size else picks, axis=axis)


def gathered(draw):
    shape = draw.shape(1, least=1)
    axis = draw.axis(len(shape))
    ours, theirs = ([draw.choice(n, n, 1) for n in shape] for _ in range(2))
    theirs[axis] = draw.size()
    picks = draw.array(theirs, "i", low=-ours[axis], high=ours[axis])
    return call(draw.array(ours, "if"), picks, axis=axis)


ROWS = [
    Row(getitem, lambda x, key: x[key], indexed, ("nd[int_bs, None]", "Tensor[B, S, Const[1], D]")),
    Row(setitem, assign, assigned, ("bsd.__setitem__(0, sd)", "None")),
    Row(unindex, add_at, scattered, ("nd[0]", "Tensor[D]")),
    Row(dt.take, np.take, taken, ("dt.take(nd, int_bs, axis=0)", "Tensor[B, S, D]")),
    Row(
        dt.take_along_axis,
        np.take_along_axis,
        gathered,
        ("dt.take_along_axis(bd, int_bs)", "Tensor[B, S]"),
    ),
]
