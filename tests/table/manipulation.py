import math

import numpy as np

import dimtensor as dt
from dimtensor.ops.shaping.axes import transpose_matrix
from tests.table.row import Row, call


def array(draw, min_rank=0, max_rank=3, **options):
    return draw.array(draw.shape(min_rank, max_rank, **options), "biffc")


def with_axes(count, min_rank=1):
    def make(draw):
        x = array(draw, min_rank)
        return call(x, *(draw.axis(x.ndim) for _ in range(count)))

    return make


def order(draw, rank):
    return tuple(int(axis) - draw.choice(0, rank) for axis in draw.rng.permutation(rank))


def permuted(draw, optional=False):
    x = array(draw, 0, 4)
    return call(x) if optional and draw.choice(True, False) else call(x, order(draw, x.ndim))


def moved(draw):
    x = array(draw, 1, 4)
    count = draw.integer(1, x.ndim)
    ends = [order(draw, x.ndim)[:count] for _ in range(2)]
    return call(x, *(axes[0] if count == 1 else axes for axes in ends))


def new_axes(draw):
    x, count = array(draw), draw.integer(1, 2)
    axes = order(draw, x.ndim + count)[:count]
    return x, axes[0] if count == 1 else axes


def squeezed(draw):
    x, axes = new_axes(draw)
    return call(np.expand_dims(x, axes), axes)


def reshaped(draw):
    x = array(draw)
    shape = [int(size) for size in draw.rng.permutation([*x.shape, 1])]
    if x.size:
        shape[: draw.integer(0, 2)] = [-1]
    return call(x, tuple(shape))


def flatten(x, start_axis=0, end_axis=-1):
    first, last = start_axis % max(x.ndim, 1), end_axis % max(x.ndim, 1) + 1
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:last]), *x.shape[last:])


def flattened(draw):
    x = array(draw, 0, 4)
    return call(x, *sorted(draw.integer(0, x.ndim - 1) for _ in range(min(x.ndim, 2))))


def stretched(draw):
    shape = draw.shape()
    return call(draw.array(draw.broadcastable(shape)), shape)


def several(draw):
    shape = draw.shape()
    return call(*(draw.array(draw.broadcastable(shape), "if") for _ in range(draw.integer(0, 3))))


def flipped(draw):
    x = array(draw)
    return call(x, draw.axes(x.ndim))


def rolled(draw):
    x = array(draw, 1)
    axes = draw.axes(x.ndim) or None
    shifts = tuple(draw.integer(-7, 7) for _ in axes) if isinstance(axes, tuple) else 1
    return call(x, draw.choice(shifts, draw.integer(-7, 7)), axes)


def repeated(draw):
    x = array(draw)
    axis = draw.choice(None, draw.axis(x.ndim)) if x.ndim else None
    counts = draw.array((x.size if axis is None else x.shape[axis],), "i", low=0, high=4)
    return call(x, draw.choice(draw.size(), counts, counts.tolist() or 2), axis=axis)


def padded(draw):
    mode = draw.choice("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    x = array(draw, 1, least=int(mode != "constant"))
    pairs = [(draw.integer(0, 7), draw.integer(0, 2)) for _ in range(x.ndim)]
    options = {"constant_values": draw.integer(0, 1)} if mode == "constant" else {}
    return call(x, draw.choice(pairs, pairs[0], pairs[:1], draw.size()), mode, **options)


def offset(min_rank, max_rank):
    return lambda draw: call(array(draw, min_rank, max_rank), draw.integer(-3, 3))


def diagonal(draw):
    x = array(draw, 2, 4)
    return call(x, draw.integer(-3, 3), *order(draw, x.ndim)[:2])


def alone(min_rank=0, max_rank=3):
    return lambda draw: call(array(draw, min_rank, max_rank))


ROWS = [
    Row(
        dt.reshape, np.reshape, reshaped, ("dt.reshape(bsd, (-1, size_d))", "Tensor[Mul[B, S], D]")
    ),
    Row(dt.flatten, flatten, flattened, ("dt.flatten(bsd, 1)", "Tensor[B, Mul[S, D]]")),
    Row(dt.ravel, np.ravel, alone(), ("dt.ravel(int_bs)", "IntTensor[Mul[B, S]]")),
    Row(dt.swapaxes, np.swapaxes, with_axes(2), ("dt.swapaxes(bsd, 0, -1)", "Tensor[D, S, B]")),
    Row(
        dt.permute_dims,
        np.permute_dims,
        permuted,
        ("dt.permute_dims(bsd, (2, 0, 1))", "Tensor[D, B, S]"),
    ),
    Row(
        dt.transpose,
        np.transpose,
        lambda draw: permuted(draw, optional=True),
        ("dt.transpose(bsd)", "Tensor[D, S, B]"),
    ),
    Row(
        dt.matrix_transpose,
        np.matrix_transpose,
        alone(2, 4),
        ("dt.matrix_transpose(bsd)", "Tensor[B, D, S]"),
    ),
    Row(transpose_matrix, np.transpose, alone(2, 2), ("sd.T", "Tensor[D, S]")),
    Row(dt.moveaxis, np.moveaxis, moved, ("dt.moveaxis(bsd, 0, -1)", "Tensor[S, D, B]")),
    Row(
        dt.expand_dims,
        np.expand_dims,
        lambda draw: call(*new_axes(draw)),
        ("dt.expand_dims(bs, axis=1)", "Tensor[B, Const[1], S]"),
    ),
    Row(dt.squeeze, np.squeeze, squeezed, ("dt.squeeze(bs[:, None], 1)", "Tensor[B, S]")),
    Row(dt.atleast_1d, np.atleast_1d, alone(), ("dt.atleast_1d(bs)", "Tensor[B, S]")),
    Row(dt.atleast_2d, np.atleast_2d, alone(), ("dt.atleast_2d(d)", "Tensor[Const[1], D]")),
    Row(dt.atleast_3d, np.atleast_3d, alone(), ("dt.atleast_3d(bs)", "Tensor[B, S, Const[1]]")),
    Row(
        dt.broadcast_to,
        np.broadcast_to,
        stretched,
        ("dt.broadcast_to(d, bsd.shape)", "Tensor[B, S, D]"),
    ),
    Row(
        dt.broadcast_arrays,
        np.broadcast_arrays,
        several,
        ("dt.broadcast_arrays(int_d, sd)[0]", "IntTensor[S, D]"),
    ),
    Row(dt.flip, np.flip, flipped, ("dt.flip(bsd, axis=1)", "Tensor[B, S, D]")),
    Row(dt.roll, np.roll, rolled, ("dt.roll(int_bs, 1, axis=1)", "IntTensor[B, S]")),
    Row(dt.repeat, np.repeat, repeated, ("dt.repeat(bs, size_h, axis=0)", "Tensor[Mul[B, H], S]")),
    Row(
        dt.tile,
        np.tile,
        lambda draw: call(array(draw), draw.choice(draw.shape(0, 2), draw.size())),
        ("dt.tile(bs, (size_h, 1))", "Tensor[Mul[H, B], S]"),
    ),
    Row(dt.pad, np.pad, padded, ("dt.pad(bs, ((0, 0), (1, size_n - 1)))", "Tensor[B, Add[S, N]]")),
    Row(dt.tril, np.tril, offset(2, 3), ("dt.tril(bool_sd)", "BoolTensor[S, D]")),
    Row(dt.triu, np.triu, offset(2, 3), ("dt.triu(bsd, k=size_n + 1)", "Tensor[B, S, D]")),
    Row(dt.diag, np.diag, offset(1, 2), ("dt.diag(d)", "Tensor[D, D]")),
    Row(dt.diagonal, np.diagonal, diagonal, ("dt.diagonal(ssd)", "Tensor[D, S]")),
    Row(dt.trace, np.trace, diagonal, ("dt.trace(dd)", "Tensor[()]")),
]
