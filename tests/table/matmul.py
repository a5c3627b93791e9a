import numpy as np

import dimtensor as dt
from tests.table.row import Row, call


def factors(draw, kinds="bifc"):
    batch, dtype = draw.shape(0, 2), draw.dtype(kinds)
    m, k, n = draw.size(), draw.size(), draw.size()
    left = draw.choice((k,), *[(*draw.broadcastable(batch), m, k)] * 3)
    right = draw.choice((k,), *[(*draw.broadcastable(batch), k, n)] * 3)
    return call(draw.array(left, dtype), draw.array(right, dtype))


def gemm_call(draw):
    a, b = factors(draw, "f").args
    wider = [draw.size() if size == 1 else size for size in (a @ b).shape]
    z = draw.choice(None, *[draw.array(draw.broadcastable((2, *wider)), a.dtype)] * 3)
    return call(a, b, z, alpha=draw.choice(1.0, -0.5), beta=draw.choice(1.0, 0.0, 2.0))


def gemm(a, b, z, alpha, beta):
    return alpha * (a @ b) + (0 if z is None else beta * z)


def attention_call(draw):
    batch, groups, dtype = draw.shape(0, 2), draw.integer(1, 2), draw.dtype()
    heads = groups * draw.integer(1, 3)
    queries, keys, width = draw.size(), draw.size(), draw.size(1)

    def like_scores():
        shape = draw.choice((queries, keys), (*batch, heads, queries, keys))
        return [draw.choice(size, size, 1) for size in shape]

    return call(
        draw.array((*batch, heads, queries, width), dtype, low=-1, high=1),
        draw.array((*batch, groups, keys, width), dtype),
        draw.array((*batch, groups, keys, draw.size()), dtype),
        mask=draw.choice(None, draw.array(like_scores(), "b")),
        key_mask=draw.choice(None, None, draw.array((*batch, keys), "b")),
        bias=draw.choice(None, draw.array(like_scores(), dtype)),
        causal=draw.choice(False, True),
        scale=draw.choice(None, 0.7),
        window=draw.choice(None, None, 1, 2),
    )


def attention(q, k, v, mask=None, key_mask=None, bias=None, causal=False, scale=None, window=None):
    """One query at a time, over just the keys that it attends to."""
    shape = (*q.shape[:-1], k.shape[-2])
    allowed = np.broadcast_to(True if mask is None else mask, shape)
    if key_mask is not None:
        allowed = allowed & key_mask[..., None, None, :]
    if causal:
        allowed = allowed & np.tri(*shape[-2:], shape[-1] - shape[-2], dtype=bool)
    if window:
        own = np.arange(shape[-1] - shape[-2], shape[-1])[:, None]
        allowed = allowed & (abs(own - np.arange(shape[-1])) < window)
    bias = np.broadcast_to(0 if bias is None else bias, shape)
    out = np.zeros((*q.shape[:-1], v.shape[-1]), q.dtype)
    for at in np.ndindex(q.shape[:-1]):
        group = (*at[:-2], at[-2] // (q.shape[-3] // k.shape[-3]))
        if (seen := allowed[at]).any():
            scores = k[group][seen].astype("f8") @ q[at] * (scale or q.shape[-1] ** -0.5)
            weights = np.exp(scores + bias[at][seen])
            out[at] = weights @ v[group][seen] / weights.sum()
    return out


def sharing(shapes, **options):
    """Two arrays of one dtype, whose shapes are made from one size that they share."""

    def draw_call(draw):
        dtype = draw.dtype("ifc")
        return call(*(draw.array(shape, dtype) for shape in shapes(draw, draw.size())), **options)

    return draw_call


def tensordot_call(draw):
    (m, n), dtype = draw.shape(2, 2), draw.dtype("if")
    a = draw.array((*draw.shape(0, 1), m, n), dtype)
    if draw.choice(False, True):
        return call(a, draw.array((m, n, *draw.shape(0, 1)), dtype))
    return call(a, draw.array((n, draw.size(), m), dtype), axes=((-1, -2), (0, 2)))


def vecdot_shapes(draw, k):
    batch = draw.shape(0, 2)
    return [(*draw.broadcastable(batch), k, 2) for _ in range(2)]


ROWS = [
    Row(dt.matmul, np.matmul, factors, ("dt.matmul(bsd, dh)", "Tensor[B, S, H]")),
    Row(dt.gemm, gemm, gemm_call, ("dt.gemm(sd, dh, bsh)", "Tensor[B, S, H]")),
    Row(
        dt.attention,
        attention,
        attention_call,
        ("dt.attention(bhsd, bhnd, bhnd, key_mask=bool_bn)", "Tensor[B, H, S, D]"),
    ),
    Row(dt.tensordot, np.tensordot, tensordot_call, ("dt.tensordot(bsd, sdh)", "Tensor[B, H]")),
    Row(
        dt.dot,
        np.dot,
        sharing(lambda d, k: [(*d.shape(0, 2), k), d.choice((), (k,), (*d.shape(0, 1), k, 2))]),
        ("dt.dot(bd, ndh)", "Tensor[B, N, H]"),
    ),
    Row(
        dt.inner,
        np.inner,
        sharing(lambda d, k: [(*d.shape(0, 2), k), (*d.shape(0, 2), k)]),
        ("dt.inner(bd, nd)", "Tensor[B, N]"),
    ),
    Row(
        dt.outer,
        np.outer,
        sharing(lambda d, k: [(k,), (d.size(),)]),
        ("dt.outer(int_b, int_d)", "IntTensor[B, D]"),
    ),
    Row(
        dt.vecdot, np.vecdot, sharing(vecdot_shapes, axis=-2), ("dt.vecdot(bsd, d)", "Tensor[B, S]")
    ),
    Row(
        dt.kron,
        np.kron,
        sharing(lambda d, k: [d.shape(0, 2), d.shape(0, 2)]),
        ("dt.kron(bs, hd)", "Tensor[Mul[B, H], Mul[S, D]]"),
    ),
]
