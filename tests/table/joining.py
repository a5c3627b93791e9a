import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def parts(draw, rank, axis=None, count=None):
    """Arrays that differ only along `axis`."""
    shape, dtype, arrays = list(draw.shape(rank, rank)), draw.dtype("biffc"), []
    for _ in range(count or draw.integer(1, 3)):
        if axis is not None:
            shape[axis] = draw.size()
        arrays.append(draw.array(shape, dtype))
    return draw.choice(list, tuple)(arrays)


def joined(draw, count=None):
    rank = draw.integer(1, 3)
    axis = draw.axis(rank)
    return call(parts(draw, rank, axis, count), axis=draw.choice(axis, axis, None))


def appended(draw):
    both = joined(draw, 2)
    return call(*both.args[0], **both.kwargs)


def stacked(draw):
    rank = draw.integer(0, 3)
    return call(parts(draw, rank), axis=draw.axis(rank + 1))


def differing_on(*axes):
    """For each rank from 0, the axis on which the inputs may differ."""

    def make(draw):
        rank = draw.integer(0, 3)
        return call(parts(draw, rank, axes[rank]))

    return make


def cut(min_rank=1, axis=None, equal=True):
    def make(draw):
        shape, count = list(draw.shape(min_rank)), draw.integer(1, 3)
        along = draw.axis(len(shape)) if axis is None else min(axis, len(shape) - 1)
        shape[along] *= count if equal else 1
        points = [draw.integer(-6, 6) for _ in range(draw.integer(0, 3))]
        cuts = draw.choice(count, count, points, np.array(sorted(map(abs, points)), int))
        return call(draw.array(shape, "if"), cuts, **({"axis": along} if axis is None else {}))

    return make


def unstacked(draw):
    x = draw.array(draw.shape(1), "if")
    return call(x, axis=draw.axis(x.ndim))


ROWS = [
    Row(dt.concat, np.concat, joined, ("dt.concat([sd, nd])", "Tensor[Add[S, N], D]")),
    Row(dt.append, np.append, appended, ("dt.append(s, 1.0)", "Tensor[Add[S, Const[1]]]")),
    Row(dt.stack, np.stack, stacked, ("dt.stack((bs, bs), axis=1)", "Tensor[B, Const[2], S]")),
    Row(
        dt.hstack,
        np.hstack,
        differing_on(None, 0, 1, 1),
        ("dt.hstack([bs, bd])", "Tensor[B, Add[S, D]]"),
    ),
    Row(
        dt.vstack,
        np.vstack,
        differing_on(None, None, 0, 0),
        ("dt.vstack([sd, d])", "Tensor[Add[S, Const[1]], D]"),
    ),
    Row(
        dt.dstack,
        np.dstack,
        differing_on(None, None, None, 2),
        ("dt.dstack([bs, bs])", "Tensor[B, S, Const[2]]"),
    ),
    Row(
        dt.column_stack,
        np.column_stack,
        differing_on(None, None, 1, 1),
        ("dt.column_stack([n, nd])", "Tensor[N, Add[D, Const[1]]]"),
    ),
    Row(dt.unstack, np.unstack, unstacked, ("dt.unstack(bsd, axis=1)[0]", "Tensor[B, D]")),
    Row(dt.split, np.split, cut(), ("dt.split(bd, 3, axis=-1)[2]", "Tensor[B, Div[D, Const[3]]]")),
    Row(
        dt.array_split,
        np.array_split,
        cut(equal=False),
        ("dt.array_split(nd, 2)[1]", "Tensor[FloorDiv[N, Const[2]], D]"),
    ),
    Row(dt.hsplit, np.hsplit, cut(1, 1), ("dt.hsplit(bs, [size_n])[0]", "Tensor[B, N]")),
    Row(dt.dsplit, np.dsplit, cut(3, 2), ("dt.dsplit(bsd, [size_n])[0]", "Tensor[B, S, N]")),
    Row(dt.vsplit, np.vsplit, cut(2, 0), ("dt.vsplit(sd, [size_n])[1]", "Tensor[Sub[S, N], D]")),
]
